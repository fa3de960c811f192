"""Backward recursions: the value of a policy, and the best policy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxssp.backend.arrays import first_best, max_over, stored, sum_over
from jaxssp.model import layers
from jaxssp.model.dynamics import Dynamics, Layer, pair_input
from jaxssp.model.layers import Layered
from jaxssp.model.mdp import MDP

Pairs = Layered[Float[Array, "S A R"]]


class Evaluation(NamedTuple):
    value: Float[Array, ""]
    values: Float[Array, "L S"]
    action_values: Float[Array, "L S A"]


class Plan(NamedTuple):
    value: Float[Array, ""]
    values: Float[Array, "L S"]
    policy: Float[Array, "L S A"]


@jax.jit
def evaluate(
    mdp: MDP, policy: Float[ArrayLike, "L S A"], rewards: Float[ArrayLike, "L S A"]
) -> Evaluation:
    """A policy's expected total reward: `Q = r + P V_next` and `V = sum pi Q`."""
    inputs = pair_input(mdp, "policy", policy), pair_input(mdp, "rewards", rewards)
    value, (values, action_values) = policy_values(Dynamics.of(mdp), *inputs)
    return Evaluation(value[0], values[..., 0], action_values[..., 0])


@jax.jit
def plan(mdp: MDP, rewards: Float[ArrayLike, "L S A"]) -> Plan:
    """The best policy: `V = max_a (r + P V_next)`. Ties go to the lowest action."""
    table = pair_input(mdp, "rewards", rewards)
    value, (values, chosen) = best_values(Dynamics.of(mdp), table)
    return Plan(value[0], values[..., 0], greedy_policy(values, chosen))


def action_values(
    layer: Layer, rewards: Float[Array, "S A R"], next_values: Float[Array, "S_next R"]
) -> Float[Array, "S A R"]:
    return rewards + layer.expect_once(next_values)


def greedy(
    layer: Layer, q: Float[Array, "S A R"]
) -> tuple[Float[Array, "S R"], Bool[Array, "S A R"]]:
    """Each state's largest action value, and a mask of the action that has it."""
    scores = jnp.where(layer.playable, q, -jnp.inf)
    return stored(max_over(scores, axis=1)), first_best(scores, axis=1) & layer.available


def greedy_policy(
    values: Float[Array, "L S 1"], chosen: Bool[Array, "L S A 1"]
) -> Float[Array, "L S A"]:
    """One run's chosen actions as a policy, which is NaN where there was no best."""
    return jnp.where(jnp.isnan(values), jnp.nan, chosen[..., 0].astype(values.dtype))


def policy_values(dynamics: Dynamics, policy: Pairs, rewards: Pairs) -> tuple[Array, Any]:
    """The value from the start, and the layered state and action values."""

    def step(next_values: Array, layer: Layer, policy: Array, rewards: Array) -> Any:
        q = action_values(layer, rewards, next_values)
        values = sum_over(policy * q, axis=1)
        return values, (values, q)

    last = dynamics.terminal_values(dynamics.runs_with(policy, rewards))
    first, tables = layers.backward(step, last, dynamics.layers, policy, rewards)
    return dynamics.from_start(first), tables


def best_values(dynamics: Dynamics, rewards: Pairs) -> tuple[Array, Any]:
    """The best value from the start, and the layered state values and best actions."""

    def step(next_values: Array, layer: Layer, rewards: Array) -> Any:
        values, chosen = greedy(layer, action_values(layer, rewards, next_values))
        return values, (values, chosen)

    last = dynamics.terminal_values(dynamics.runs_with(rewards))
    first, tables = layers.backward(step, last, dynamics.layers, rewards)
    return dynamics.from_start(first), tables
