"""The intersection of all past confidence balls: equation 4 of FPOP's paper, exactly."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.control import when
from jaxssp.core.checks import default_float
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.solvers import covering
from jaxssp.solvers.balls import Seen, frequencies
from jaxssp.solvers.covering import Vertex
from jaxssp.solvers.optimism import WHOLE_SIMPLEX
from jaxssp.solvers.values import Table, greedy

# A row of K slots has 2^K floors.
MOST_SLOTS = 16
MOST_FLOORS = 2**27


class Intersections(NamedTuple):
    """Each row's floors (see `covering`), and its last solution, from which the next one starts."""

    floors: Float[Array, "L U rows R"]
    # Whether a row's set excludes anything.
    binding: Bool[Array, "L rows R"]
    # Its arrays have the layers first, and `rows R` last.
    vertices: Vertex
    plans: Int[Array, " R"]
    mean_iterations: Float[Array, " R"]
    # How many balls were left out, because they had no point in common with their row's set.
    refused: Int[Array, " R"]

    @classmethod
    @standard_promotion()
    def whole(cls, dynamics: Dynamics) -> Self:
        """For one run: sets that allow everything."""
        (depth, states, actions), slots = dynamics.shape, dynamics.slots
        _check_size(dynamics.shape, slots)
        nothing, zero = jnp.zeros((slots, 1), default_float()), jnp.zeros((), jnp.int32)
        floors = jnp.where(jnp.arange(2**slots)[:, None] == 0, -1, nothing[0])
        floors, binding, vertices = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (depth, *x.shape[:-1], states * actions)),
            (floors, nothing[0] > 0, Vertex.chain(nothing)),
        )
        return cls(floors, binding, vertices, zero, zero.astype(default_float()), zero)

    def renewed(self, seen: Seen, ended: Bool[Array, " R"]) -> "Intersections":
        """Cut down by the newest balls, in the runs whose epoch has ended."""
        radius = jnp.minimum(seen.newest(ended), WHOLE_SIMPLEX)
        is_new = radius < WHOLE_SIMPLEX

        def cut_if_due(k: Array, sets: Intersections) -> Intersections:
            return when(is_new[k].any(), _cut_layer, sets, k, seen, radius, is_new)

        return lax.fori_loop(0, len(radius), cut_if_due, self)

    def planned(self, rewards: Table, dynamics: Dynamics) -> tuple["Intersections", Array, Array]:
        """These sets with their new solutions, the optimistic actions, and whether it worked."""

        def step(
            next_values: Array, layer: Layer, rewards: Array, last: Vertex, k: Array
        ) -> PyTree:
            best = jnp.where(layer.next_real, next_values, -jnp.inf).max(axis=0)
            gaps = layer.by_slot(jnp.where(layer.next_real, best - next_values, 0))
            gaps = _by_row(jnp.broadcast_to(gaps, (*rewards.shape[:2], *gaps.shape[2:])))
            start, binding = jax.tree.map(_flat, last).or_chain(gaps), _flat(self.binding[k])
            stale = binding & ~start.feasible
            idle = covering.Outcome(start, 0 * start.subsets[0], 0 * start.determinant)
            found = lax.cond(
                stale.any(),
                lambda: covering.solve(_flat(self.floors[k]), gaps, start, stale),
                lambda: idle,
            )
            loss = jnp.where(binding, (gaps * found.vertex.kept).sum(axis=0), 0)
            values, chosen = greedy(layer, rewards - loss.reshape(rewards.shape))
            return values, (chosen, _unflat(found, rewards.shape[-1]))

        table = jnp.where(dynamics.stacked.available, rewards, 0)
        inputs = dynamics.stacked, table, self.vertices, jnp.arange(len(table))
        _, (chosen, found) = layers.backward(step, jnp.zeros_like(table[0, :, 0]), *inputs)
        # A set that was barely not empty may miss a floor by a little more at another vertex.
        solved = found.deficit <= math.sqrt(jnp.finfo(table.dtype).eps)
        plans, iterations = self.plans + 1, found.iterations.sum(axis=(0, 1))
        mean = self.mean_iterations + (iterations - self.mean_iterations) / plans
        warmed = self._replace(vertices=found.vertex, plans=plans, mean_iterations=mean)
        return warmed, chosen, solved.all(axis=(0, 1))


def _cut_layer(
    sets: Intersections, k: Array, seen: Seen, radius: Array, is_new: Array
) -> Intersections:
    runs, old = is_new.shape[-1], _flat(sets.floors[k])
    center = _by_row(frequencies(seen.moves[k], seen.visits[k]))
    floors = jnp.maximum(old, covering.ball_floors(center, radius[k].ravel()))
    # Nearly always the new centre lies in the old set, which shows that something is left.
    doubtful = is_new[k].ravel() & (covering.subset_sums(center) < old)[1:].any(axis=0)
    # Any costs tell whether there is a solution. These have no ties to stall on.
    costs = jnp.sqrt(jnp.arange(2, len(center) + 2, dtype=old.dtype))[:, None] + 0 * center
    found = covering.solve(floors, costs, Vertex.chain(costs), doubtful)
    empty = doubtful & ~found.vertex.feasible
    taken = is_new[k].ravel() & ~empty
    floors, empty, taken = _unflat((jnp.where(taken, floors, old), empty, taken), runs)
    feasible = sets.vertices.feasible
    return sets._replace(
        floors=layers.put(sets.floors, k, floors),
        binding=layers.put(sets.binding, k, sets.binding[k] | taken),
        vertices=sets.vertices._replace(feasible=layers.put(feasible, k, feasible[k] & ~taken)),
        refused=sets.refused + empty.sum(axis=0, dtype=jnp.int32),
    )


def _check_size(shape: tuple[int, int, int], slots: int) -> None:
    if slots > MOST_SLOTS or math.prod(shape) * 2**slots > MOST_FLOORS:
        raise ValueError(
            'confidence="intersection" keeps 2^K numbers for each pair, where a row has up to K '
            f"next states. It allows K up to {MOST_SLOTS} and {MOST_FLOORS:,} numbers, but this "
            f'MDP has K = {slots} and {math.prod(shape):,} pairs: use confidence="nested"'
        )


def _by_row(slots: Array) -> Array:
    """`[S, A, K, R]` as `[K, N]`."""
    return jnp.moveaxis(slots, 2, 0).reshape(slots.shape[2], -1)


def _flat(array: Array) -> Array:
    """With the rows of all runs on one axis."""
    return array.reshape(*array.shape[:-2], -1)


def _unflat(tree: PyTree, runs: int) -> PyTree:
    return jax.tree.map(lambda array: array.reshape(*array.shape[:-1], -1, runs), tree)
