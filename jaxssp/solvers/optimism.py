"""Extended dynamic programming: the best policy under the best model in a set of L1 balls.

From the appendix of Neu, György and Szepesvári (2012). A row moves up to half its radius of mass to
the best next state, and takes it from the worst. With `g` each next state's shortfall from the
best, what the row still loses is the largest `sum_i p_i min(g_i, t) - t radius / 2` over thresholds
`t`. That is the dual of the row's linear program, and needs no sorting.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.arrays import (
    first_best,
    indices_along,
    max_of,
    max_over,
    spread,
    stored,
    sum_of,
)
from jaxssp.backend.calls import batched
from jaxssp.backend.control import wherever
from jaxssp.backend.kernel import fenced
from jaxssp.core.checks import float_array, reward_table
from jaxssp.core.settings import evolve
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.model.mdp import MDP, check_kind
from jaxssp.solvers.transforms import pure_function
from jaxssp.solvers.values import Pairs, Table, greedy, greedy_policy

# No two distributions are further apart in L1, so a ball this wide holds them all.
WHOLE_SIMPLEX = 2.0
# A centre whose sum is further than this from 1 is no distribution.
CENTER_TOLERANCE = 1e-2
# Rows up to this long try every threshold; longer ones search for the best.
MOST_THRESHOLDS = 16


class Balls(NamedTuple):
    center: Float[Array, "L S A K R"]
    radius: Float[Array, "L S A R"]
    # Whether a layer has a ball that excludes anything. If not, its centres are never read.
    binding: Bool[Array, "L R"]


class OptimisticPlan(NamedTuple):
    """What `plan_optimistic` returns: as a `Plan`, with the transitions that attain its value."""

    value: Float[Array, ""]
    values: Float[Array, "L S"]
    policy: Float[Array, "L S A"]
    transitions: Float[Array, "L S A S"]


@pure_function
def plan_optimistic(
    mdp: MDP,
    rewards: Float[ArrayLike, "*L S A"],
    center: Float[ArrayLike, "L S A S"],
    radius: Float[ArrayLike, "L S A"],
) -> OptimisticPlan:
    """The best policy and transitions, with each row within `radius` of `center` in L1.

    Only the MDP's layers, actions and start are used. A centre is ignored in the last layer and
    where the radius is at least 2. Elsewhere, one that is no distribution over the real next
    states, or a negative radius, gives NaN.
    """
    check_kind("plan_optimistic", mdp, "layered")
    dynamics = Dynamics.of(evolve(mdp, probabilities=None, support=None, successors=None))
    available, next_real = dynamics.stacked.available, dynamics.stacked.next_real
    table = jnp.where(available, reward_table("rewards", rewards, mdp.shape), 0)
    balls = _users_balls(
        dynamics.stacked,
        float_array("center", center, (*mdp.shape, mdp.shape[1]), "L, S, A, S"),
        float_array("radius", radius, mdp.shape, "L, S, A"),
    )
    value, values, policy = _optimistic_plan(dynamics, table, balls)
    values = jnp.where(available.any(axis=2), values, 0)
    policy = jnp.where(jnp.isnan(values[..., None]), jnp.nan, policy)
    next_values = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
    rows = jax.vmap(_best_rows)(jnp.where(next_real, next_values, -jnp.inf), *balls[:2])
    return OptimisticPlan(value, values, policy, jnp.where(available[..., None], rows, 0))


@batched
def _optimistic_plan(
    dynamics: Dynamics, rewards: Table, balls: Balls
) -> tuple[Array, Array, Array]:
    value, (values, chosen) = optimistic_values(dynamics, rewards, spread(balls, dynamics, rewards))
    return value, values, greedy_policy(dynamics, chosen)


def optimistic_values(dynamics: Dynamics, rewards: Pairs, balls: Balls) -> tuple[Array, PyTree]:
    """The optimistic value from the start, and the layered state values and best actions."""
    runs, binding = dynamics.runs_with(rewards, balls), balls.binding.any(axis=1)

    def step(carry: PyTree, layer: Layer, rewards: Array, k: Array | int) -> PyTree:
        # Values are carried less a common offset, which leaves more digits for their differences.
        next_values, offset = carry
        best = stored(max_over(jnp.where(layer.next_real, next_values, -jnp.inf), axis=0))
        shortfall = jnp.where(layer.next_real, best - next_values, 0)
        states = len(rewards)
        slots = len(shortfall) if layer.successors is None else dynamics.slots

        def loss() -> Array:
            center, radius = layers.at((balls.center, balls.radius), k)
            return least_loss(layer, shortfall, center[:states, :, :slots], radius[:states])

        def no_loss() -> Array:
            return jnp.zeros((*rewards.shape[:2], runs), rewards.dtype)

        values, chosen = greedy(layer, rewards - lax.cond(binding[k], loss, no_loss))
        return (values, offset + best), (values + offset + best, chosen)

    last = dynamics.terminal_values(runs)
    inputs = dynamics.layers, rewards, dynamics.layout.numbers()
    (first, offset), tables = layers.backward(step, (last, last[0]), *inputs)
    return dynamics.from_start(first) + offset, tables


def least_loss(
    layer: Layer,
    shortfall: Float[Array, "S_next R"],
    center: Float[Array, "S A K R"],
    radius: Float[Array, "S A R"],
) -> Float[Array, "S A R"]:
    """How far below the best next value each row's mean stays, at the best point of its ball."""

    def mean_capped(center: Array, gaps: Array, t: Array) -> Array:
        # Unlike `minimum`, this is one instruction. A NaN gap still shows, as a threshold.
        return sum_of(lambda p, g: p * jnp.where(g < t, g, t), center, gaps, axis=2)

    def loss_at(thresholds: PyTree, center: Array, gaps: Array, radius: Array) -> Array:
        losses = (mean_capped(center, gaps, t) - t * (radius / 2) for t in thresholds)
        return jnp.where(radius >= WHOLE_SIMPLEX, 0, functools.reduce(jnp.maximum, losses, 0.0))

    gaps = layer.by_slot(shortfall)
    if center.shape[2] <= MOST_THRESHOLDS:
        return loss_at(jnp.unstack(gaps, axis=2), center, gaps, radius)

    def searched(_: Array, center: Array, gaps: Array, ranks: Array, radius: Array) -> Array:
        t = _threshold(gaps, ranks, center, 1 - radius / 2, len(shortfall))
        return loss_at([t], center, gaps, radius)

    binds = (radius < WHOLE_SIMPLEX).any(axis=(1, 2))
    rows = center, gaps, _ranks(layer, shortfall), radius
    return wherever(binds, 0, searched, jnp.zeros_like(radius), *rows)


def best_threshold(
    layer: Layer,
    shortfall: Float[Array, "S_next R"],
    center: Float[Array, "S A K R"],
    kept: Float[Array, "S A R"],
) -> Float[Array, "S A R"]:
    """The shortfall of the worst state that keeps some mass, by bisection on the states' ranks."""
    gaps = layer.by_slot(shortfall)
    return _threshold(gaps, _ranks(layer, shortfall), center, kept, len(shortfall))


def _ranks(layer: Layer, shortfall: Float[Array, "S_next R"]) -> Int[Array, "#S #A K R"]:
    better = sum_of(lambda x: (x < shortfall).astype(jnp.int32), shortfall[:, None], axis=0)
    return layer.by_slot(fenced(better))


def _threshold(gaps: Array, ranks: Array, center: Array, kept: Array, states: int) -> Array:
    bits = (states - 1).bit_length()

    def refine(bit: Array, rank: Array) -> Array:
        further = rank + (1 << (bits - 1 - bit)).astype(rank.dtype)
        better = sum_of(lambda p, r: jnp.where(r < further, p, 0), center, ranks, axis=2)
        return jnp.where(better < kept, further, rank)

    rank = lax.fori_loop(0, bits, refine, jnp.zeros(kept.shape, ranks.dtype))
    return fenced(max_of(lambda g, r: jnp.where(r <= rank, g, 0), gaps, ranks, axis=2))


def _users_balls(stacked: Layer, center: Array, radius: Array) -> Balls:
    is_last = indices_along(radius, 0) == len(radius) - 1
    radius = jnp.where(stacked.available & ~is_last, radius, WHOLE_SIMPLEX)
    free = radius >= WHOLE_SIMPLEX
    center = jnp.where(stacked.next_real[:, None, None] & ~free[:, :, :, None], center, 0)
    total = jnp.where(free, 1, center.sum(axis=3))
    valid = (jnp.abs(total - 1) <= CENTER_TOLERANCE) & (center >= 0).all(axis=3) & (radius >= 0)
    center = center / jnp.where(valid, total, jnp.nan)[:, :, :, None]
    return Balls(center, radius, (~free).any(axis=(1, 2)))


def _best_rows(
    next_values: Float[Array, " S"], center: Float[Array, "S A S"], radius: Float[Array, "S A"]
) -> Float[Array, "S A S"]:
    """The rows that attain the optimistic value: the best states keep their mass."""
    order = jnp.argsort(next_values, descending=True, stable=True)
    ranked = center[..., order]
    room = 1 - radius[..., None] / 2 - (jnp.cumsum(ranked, axis=-1) - ranked)
    kept = jnp.clip(room, 0, ranked)[..., jnp.argsort(order)]
    return kept + first_best(next_values, axis=0) * (1 - kept.sum(axis=-1, keepdims=True))
