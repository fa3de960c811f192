"""Backward recursions: the value of a policy, and the best policy."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.arrays import (
    first_entry,
    first_index,
    indices_along,
    max_over,
    rough_max_over,
    stored,
    sum_of,
    sum_over,
)
from jaxssp.backend.calls import Common, Role, batched, batched_as
from jaxssp.backend.kernel import fenced
from jaxssp.backend.layers import Layered, Layout
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.model.unrolling import EVALUATING, PLANNING

Pairs: TypeAlias = Layered[Float[Array, "S A R"]]
Table: TypeAlias = Float[Array, "L S A *R"]

# How far from 1 a policy's row may sum.
POLICY_TOLERANCE = 1e-4
# Over more layers than this, rounding adds up to more than 1e-5 of a value, and is corrected.
LONG_HORIZON = 1000
# A sum of probabilities that is within so many roundings of 1 is 1.
ROUNDINGS = 16


class Score(NamedTuple):
    """A policy's value from the start, and the first state in which it is no distribution."""

    value: Float[Array, "*R"]
    # A flat index into `[L, S]`, or -1.
    flawed_state: Int[Array, "*R"]
    # There, the least probability if that is negative, and else their sum.
    flaw: Float[Array, "*R"]


# For functions of `(dynamics, policy, rewards, ...)` whose first result is `policy_values`'s.
scoring = batched_as(common=Common("score", arguments=3, results=len(Score._fields)))
giving_policy = batched_as(Role.GIVES_POLICY)


class _Ahead(NamedTuple):
    """The next layer's values, and over a long horizon what rounding took from them."""

    values: Float[Array, "S R"]
    correction: Float[Array, "S R"] | None

    @classmethod
    def terminal(cls, dynamics: Dynamics, runs: int) -> "_Ahead":
        nothing = dynamics.terminal_values(runs)
        return cls(nothing, nothing if dynamics.layout.depth > LONG_HORIZON else None)

    @property
    def total(self) -> Float[Array, "S R"]:
        return self.values if self.correction is None else self.values + self.correction

    def surplus(self, layer: Layer, rewards: Array, rough: Array) -> Float[Array, "S A R"]:
        """`r + P V_next - rough`, summed in small numbers only."""
        gaps = layer.by_slot(self.values) - rough[:, None, None]
        gaps += 0 if self.correction is None else layer.by_slot(self.correction)
        return rewards + sum_of(jnp.multiply, layer.probabilities, gaps, axis=2)


def action_values(
    layer: Layer, rewards: Float[Array, "S A R"], next_values: Float[Array, "S_next R"]
) -> Float[Array, "S A R"]:
    return rewards + layer.expect_once(next_values)


def greedy(
    layer: Layer, q: Float[Array, "S A R"]
) -> tuple[Float[Array, "S R"], Float[Array, "S R"]]:
    """Each state's largest action value, and the first action that has it, as a float."""
    scores = jnp.where(layer.playable, q, -jnp.inf)
    values = stored(max_over(scores, axis=1))
    return values, stored(
        first_index(layer.playable & (scores == values[:, None]), axis=1).astype(q.dtype)
    )


def greedy_policy(dynamics: Dynamics, actions: Layered[Array], valid: Array | bool = True) -> Table:
    """The actions of `greedy` as a policy. It is NaN unless `valid`, and where none is best."""

    def chosen(available: Array, action: Array) -> Array:
        taken = (indices_along(available, 1) == action[:, None]).astype(action.dtype)
        exists = (valid & (action < available.shape[1]))[:, None]
        return jnp.where(available, jnp.where(exists, taken, jnp.nan), 0)

    return dynamics.layout.join(layers.derived(chosen, dynamics.layers.available, actions))


def as_policy(dynamics: Dynamics, weights: Pairs, valid: Bool[Array, " R"] | bool = True) -> Table:
    """Layered probabilities as a policy. It is NaN unless `valid`."""

    def masked(available: Array, weights: Array) -> Array:
        return jnp.where(available, jnp.where(valid, weights, jnp.nan), 0)

    return dynamics.layout.join(layers.derived(masked, dynamics.layers.available, weights))


def beyond_rounding(excess: Array) -> Array:
    """0 where `excess` is only the rounding of a sum near 1. The derivative is left as it is."""
    is_small = jnp.abs(excess) <= ROUNDINGS * jnp.finfo(excess.dtype).eps
    return excess - lax.stop_gradient(jnp.where(is_small, excess, 0))


def _flaws(layer: Layer, policy: Float[Array, "S A R"]) -> Float[Array, "S R"]:
    least = -rough_max_over(-policy, axis=1)  # a NaN shows in the sum
    is_padding = layer.playable[:, 0] & ~layer.available[:, 0]
    return jnp.where(is_padding, 1, jnp.where(least < 0, least, sum_over(policy, axis=1)))


def _first_flaw(layout: Layout, flaws: Layered[Float[Array, "S R"]]) -> tuple[Array, Array]:
    packed = fenced(layout.pack(flaws))
    found, place, flaw = first_entry(~(jnp.abs(packed - 1) <= POLICY_TOLERANCE), packed)
    numbers = jnp.arange(layout.depth * max(layout.widths), dtype=jnp.int32)
    states = layout.pack(layout.split(numbers.reshape(layout.depth, -1)))
    return jnp.where(found, states.at[place].get(mode="clip"), -1), flaw


def policy_values(
    dynamics: Dynamics,
    policy: Table,
    rewards: Table,
    then: Callable[..., PyTree],
    *inputs: PyTree,
    into: PyTree = None,
    clean: Callable[[Layer, Array], Array] | None = None,
) -> tuple[Score, PyTree]:
    """A policy's score, and `then(q, values, *inputs)` for each layer, which may go `into` arrays.

    Rewards count as 0 where they are not `clean`.
    """

    def step(ahead: _Ahead, layer: Layer, policy: Array, rewards: Array, *own: PyTree) -> PyTree:
        policy = jnp.where(layer.available, policy, 0)
        rewards = rewards if clean is None else jnp.where(clean(layer, rewards), rewards, 0)
        q = action_values(layer, rewards, ahead.total)
        here = _Ahead(stored(sum_over(policy * q, axis=1)), None)
        if ahead.correction is not None:
            rough = lax.stop_gradient(here.values)
            correction = sum_over(policy * ahead.surplus(layer, rewards, rough), axis=1)
            here = _Ahead(rough, correction + beyond_rounding(sum_over(policy, axis=1) - 1) * rough)
        flaws = _flaws(layer, lax.stop_gradient(policy))
        flaws = flaws if into is None else jnp.broadcast_to(flaws, here.values.shape)
        return here, (flaws, then(q, here.total, *own))

    layout, runs = dynamics.layout, dynamics.runs_with(policy, rewards, inputs)
    if into is not None:
        into = jnp.zeros((*dynamics.shape[:2], runs), dynamics.start.dtype), into
    tables = dynamics.layers, layout.source(policy), layout.source(rewards), *inputs
    first, (flaws, rest) = layers.backward(
        step, _Ahead.terminal(dynamics, runs), *tables, into=into
    )
    return Score(dynamics.from_start(first.total), *_first_flaw(layout, flaws)), rest


@scoring
def evaluated(dynamics: Dynamics, policy: Table, rewards: Table) -> tuple[Score, Array, Table]:
    """A policy's score, values and action values. A reward of -inf counts as 0."""

    def is_clean(layer: Layer, rewards: Array) -> Array:
        return layer.available & (rewards != -jnp.inf)

    dynamics = dynamics.suited_to(policy, EVALUATING)
    score, (q, values) = policy_values(
        dynamics, policy, rewards, lambda *both: both, clean=is_clean
    )
    return score, dynamics.layout.join(values), dynamics.layout.join(q)


@scoring
def scored(dynamics: Dynamics, policy: Table, rewards: Table) -> Score:
    """The rewards must be finite, even at pairs that do not exist."""
    return policy_values(dynamics.suited_to(policy, EVALUATING), policy, rewards, lambda *_: ())[0]


@batched
def planned(
    dynamics: Dynamics, rewards: Table, *, often: bool = True
) -> tuple[Array, Array, Table]:
    """The best value from the start, the states' values, and the best policy.

    A state whose value is -inf counts as 0 for those before it. Work that is not done `often` is
    not worth a long compilation.
    """
    dynamics = dynamics.suited_to(rewards, PLANNING) if often else dynamics

    def step(ahead: _Ahead, layer: Layer, rewards: Array) -> PyTree:
        rewards = jnp.where(layer.available, rewards, 0)
        values, chosen = greedy(layer, action_values(layer, rewards, ahead.total))
        here = _Ahead(jnp.where(values == -jnp.inf, 0, values), None)
        if ahead.correction is not None:
            rough = lax.stop_gradient(here.values)
            correction, chosen = greedy(layer, ahead.surplus(layer, rewards, rough))
            here, values = (
                _Ahead(rough, jnp.where(values == -jnp.inf, 0, correction)),
                rough + correction,
            )
        return here, (values, chosen)

    layout, last = dynamics.layout, _Ahead.terminal(dynamics, dynamics.runs_with(rewards))
    first, (values, chosen) = layers.backward(step, last, dynamics.layers, layout.source(rewards))
    return dynamics.from_start(first.total), layout.join(values), greedy_policy(dynamics, chosen)


@giving_policy
def leading(dynamics: Dynamics, rewards: Table) -> Table:
    """The best policy, found so that rounding breaks no tie."""
    dynamics = dynamics.suited_to(rewards, PLANNING)

    def step(next_values: Array, layer: Layer, rewards: Array) -> tuple[Array, Array]:
        # Measured from the best, equal values are all exactly 0.
        best = max_over(jnp.where(layer.next_real, next_values, -jnp.inf), axis=0)
        rewards = jnp.where(layer.available, rewards, 0)
        return greedy(layer, action_values(layer, rewards, next_values - best))

    last = dynamics.terminal_values(dynamics.runs_with(rewards))
    _, chosen = layers.backward(step, last, dynamics.layers, dynamics.layout.source(rewards))
    return greedy_policy(dynamics, chosen)
