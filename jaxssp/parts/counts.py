"""The moves that a learner has seen, the model that they suggest, and epochs."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend import control, layers
from jaxssp.backend.arrays import indices_along, spread, sum_of, sum_over
from jaxssp.backend.calls import batched
from jaxssp.backend.kernel import after, fenced
from jaxssp.core.types import Number
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.model.task import Task, dynamics_of
from jaxssp.model.unrolling import PLANNING
from jaxssp.parts.arguments import OFF_THE_MDP, Visits, by_layer, checked_path, table
from jaxssp.parts.status import Status
from jaxssp.solvers.balls import frequencies
from jaxssp.solvers.paths import Path, added_on, entries_on
from jaxssp.solvers.values import Table, giving_policy, greedy, greedy_policy


class Counts(NamedTuple):
    """How often each pair was visited and each move made, as integers.

    Their model has the rows `M / N`. A row that was never visited is uniform over the next layer.

    Attributes:
        visits: `N`, for each pair.
    """

    visits: Int[Array, "L S A"]
    # In the slots of the MDP's storage, which changes no result: a state without one is never seen.
    moves: Int[Array, "L S A K"]
    status: Status

    @classmethod
    def none(cls, task: Task, *, dense: bool = False) -> Self:
        """No visits. With `dense`, they take more memory, and accept moves that the MDP lacks."""
        moves = jnp.zeros((*task.shape, dynamics_of(task, dense=dense).slots), jnp.int32)
        return cls(jnp.zeros(task.shape, jnp.int32), moves, Status.watching_for(OFF_THE_MDP))

    def observe(self, task: Task, path: Visits, counted: Bool[ArrayLike, ""] = True) -> "Counts":
        """With this episode's path added, if it is to be `counted`."""
        return _observed(self.dynamics(task), self, *checked_path(task, path), counted)

    def frequencies(self, task: Task) -> Float[Array, "L S A S"]:
        """`M / max(1, N)`, for each next state."""
        return _frequencies(self.dynamics(task), self)

    def greedy(
        self, task: Task, rewards: Float[ArrayLike, "L S A"], ceiling: Number = math.inf
    ) -> Float[Array, "L S A"]:
        """The policy that is greedy on `Q = min(ceiling, r + P V_next)` under their model."""
        tables = table("rewards", task, rewards), by_layer("ceiling", task, ceiling)
        return _greedy(self.dynamics(task), self, *tables)

    def dynamics(self, task: Task) -> Dynamics:
        return dynamics_of(task, dense=self.moves.shape[3] == task.shape[1])


class Epochs(NamedTuple):
    """Counts, cut into epochs. One ends when a pair's visits in it reach `max(1, N)`.

    Attributes:
        number: The present epoch, from 1.
        counts: Of all episodes so far.
        before: The counts before this epoch, which hold that `N`.
    """

    number: Int[Array, ""]
    counts: Counts
    before: Counts

    @classmethod
    def first(cls, task: Task, *, dense: bool = False) -> Self:
        """The start of the first epoch. `dense` is as for `Counts`."""
        counts = Counts.none(task, dense=dense)
        return cls(jnp.ones((), jnp.int32), counts, counts)

    def observe(self, task: Task, path: Visits) -> tuple["Epochs", Bool[Array, ""]]:
        """With this episode's path added, and whether that ended an epoch."""
        counts = self.counts.observe(task, path)
        before, ended = _next_epoch(self.before, counts, checked_path(task, path)[0])
        return Epochs(self.number + ended.astype(jnp.int32), counts, before), ended


class Estimate(NamedTuple):
    """One layer of the counts' model, or, with layered fields, all of them."""

    visits: Int[Array, "S A R"]
    moves: Int[Array, "S A K R"]
    ceiling: Float[Array, " R"]

    @classmethod
    def of(cls, dynamics: Dynamics, counts: Counts, ceiling: Float[Array, "L R"]) -> Self:
        limit = jnp.where(counts.status.ok, ceiling, jnp.nan)
        return cls(dynamics.layout.split(counts.visits), dynamics.layout.split(counts.moves), limit)

    def action_values(self, layer: Layer, rewards: Array, next_values: Array) -> Array:
        by_slot, real = layer.by_slot(next_values), layer.next_real.astype(next_values.dtype)
        # Divided only after the sum, so that an episode changes only its path's counts.
        total = fenced(sum_of(jnp.multiply, self.moves[:, :, : by_slot.shape[2]], by_slot, axis=2))
        evenly = fenced(sum_over(real * next_values, axis=0) / sum_over(real, axis=0))
        mean = jnp.where(self.visits > 0, total / jnp.maximum(self.visits, 1), evenly)
        return fenced(jnp.where(layer.available, jnp.minimum(self.ceiling, rewards + mean), 0))


def ends_epoch(path: Path, visits: Array, before: Array) -> Bool[Array, " R"]:
    earlier = entries_on(path, before)
    return (entries_on(path, visits) - earlier >= jnp.maximum(earlier, 1)).any(axis=0)


@batched
def _observed(
    dynamics: Dynamics, counts: Counts, path: Path, exists: Array, counted: ArrayLike
) -> Counts:
    counts, path = spread((counts, path), dynamics, exists, counted)
    slots = dynamics.slot_of_state(None, *path, jnp.roll(path.states, -1, axis=0))
    slots = jnp.where(indices_along(slots, 0) == len(slots) - 1, 0, slots)
    status = counts.status.requiring(exists & (slots < dynamics.slots).all(axis=0))
    slots, one = jnp.where(status.ok, slots, 0), jnp.asarray(counted, jnp.int32)
    return Counts(
        added_on(path, counts.visits, one), added_on(path, counts.moves, one, slots), status
    )


@batched
def _next_epoch(before: Counts, counts: Counts, path: Path) -> tuple[Counts, Array]:
    before, counts, path = spread((before, counts, path))
    ended = ends_epoch(path, counts.visits, before.visits)
    visits, moves = control.when(ended.any(), _caught_up, before[:2], counts[:2], ended)
    return Counts(visits, moves, counts.status), ended


def _caught_up(
    old: tuple[Array, Array], new: tuple[Array, Array], ended: Array
) -> tuple[Array, Array]:
    def take(old: Array, due: Array, new: Array) -> Array:
        return jnp.where(due[..., None, :], new, old)

    due = ended & (new[0] > old[0])
    moves = control.wherever(due.any(axis=-1), 0, take, old[1], due, new[1])
    return jnp.where(ended, new[0], after(moves, old[0])), moves


@batched
def _frequencies(dynamics: Dynamics, counts: Counts) -> Float[Array, "L S A S R"]:
    moves, targets = counts.moves, dynamics.stacked.successors
    if targets is not None:
        states = jnp.arange(dynamics.shape[1])[:, None, None]
        # Whatever follows the last layer is state 0.
        targets = jnp.where(indices_along(moves, 0) == len(moves) - 1, 0, targets)
        moves = sum_over(
            jnp.where(targets[:, :, :, None] == states, moves[:, :, :, None], 0), axis=4
        )
    return jnp.where(counts.status.ok, frequencies(moves, counts.visits), jnp.nan)


@giving_policy
def _greedy(dynamics: Dynamics, counts: Counts, rewards: Table, ceiling: Array) -> Table:
    def step(
        next_values: Array, layer: Layer, rewards: Array, seen: Estimate
    ) -> tuple[Array, Array]:
        return greedy(layer, seen.action_values(layer, rewards, next_values))

    dynamics = dynamics.suited_to(rewards, PLANNING)
    last = dynamics.terminal_values(dynamics.runs_with(counts, rewards, ceiling))
    inputs = (
        dynamics.layers,
        dynamics.layout.source(rewards),
        Estimate.of(dynamics, counts, ceiling),
    )
    return greedy_policy(dynamics, layers.backward(step, last, *inputs)[1], counts.status.ok)
