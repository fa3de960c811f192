"""Sampling an episode's path."""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from jaxssp.backend import layers
from jaxssp.backend.arrays import SHORT_AXIS, first_index, per_run, spread
from jaxssp.backend.calls import batched
from jaxssp.backend.control import apart
from jaxssp.backend.kernel import fenced
from jaxssp.backend.lookup import entry_at, flat_index
from jaxssp.backend.products import add_at
from jaxssp.core import random
from jaxssp.core.checks import float_array
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP, check_kind
from jaxssp.model.unrolling import EVALUATING
from jaxssp.solvers.transforms import pure_function
from jaxssp.solvers.values import Table


class Path(NamedTuple):
    """The state and the action in each layer."""

    states: Int[Array, "L *runs"]
    actions: Int[Array, "L *runs"]


@pure_function
def sample_path(mdp: MDP, policy: Float[ArrayLike, "L S A"], key: PRNGKeyArray) -> Path:
    """One episode's states and actions under `policy`. On a continuing MDP that is one step."""
    check_kind("sample_path", mdp, "layered", "continuing")
    table = jnp.where(mdp.available, float_array("policy", policy, mdp.shape, "L, S, A"), 0)
    return sampled(Dynamics.of_any(mdp), table, random.from_jax(key), 0)


def entries_on(path: Path, table: Shaped[Array, "L S A R"]) -> Shaped[Array, "L R"]:
    """The entries of a table along each run's path."""
    return entry_at(table, None, *spread(path, table))


def added_on(
    path: Path, table: Shaped[Array, "L S A ... R"], amounts: Array, *slot: Array
) -> Array:
    """The table with `amounts` added along each run's path."""
    rows = flat_index(table, None, path.states, path.actions, *slot)
    flat = table.reshape(-1, table.shape[-1])
    amounts = jnp.broadcast_to(jnp.asarray(amounts, table.dtype), rows.shape)
    return add_at(flat, rows, amounts, distinct=True).reshape(table.shape)


def sampled(dynamics: Dynamics, policy: Table, keys: random.Keys, episode: ArrayLike) -> Path:
    """The path in this episode. The policy must be 0 at the pairs that do not exist."""
    return sampled_onward(dynamics, policy, keys, episode)[0]


@batched
def sampled_onward(
    dynamics: Dynamics, policy: Table, keys: random.Keys, episode: ArrayLike
) -> tuple[Path, Int[Array, " R"]]:
    """As `sampled`, with the state that follows."""
    dynamics = dynamics.suited_to(policy, EVALUATING)
    layout, runs = dynamics.layout, dynamics.runs_with(policy, keys, episode)
    draws = apart(functools.partial(random.uniform, shape=(2 * layout.depth + 1,)), keys, episode)
    draws = per_run(draws, runs)
    # An action for every state costs less than looking up the policy along the way.
    chosen = layout.join(fenced(layers.each(_choose, layout.source(policy), draws[1::2])))

    def step(place: tuple[Array, Array], draw: Array) -> tuple[tuple[Array, Array], Path]:
        k, state = place
        action = entry_at(chosen, k, state)
        slot = _choose(dynamics.row(k, state, action), draw)
        return (k + 1, dynamics.state_in_slot(k, state, action, slot)), Path(state, action)

    first = _choose(per_run(dynamics.start, runs), draws[0])
    (_, following), path = lax.scan(step, (jnp.int32(0), first), draws[2::2])
    return path, following


def _choose(weights: Shaped[Array, "*rows N R"], draw: Float[Array, " R"]) -> Int[Array, "*rows R"]:
    """Invert the distribution function. Rounding can never select an entry of weight 0."""
    weights = lax.stop_gradient(weights).astype(draw.dtype)
    if weights.shape[-2] <= SHORT_AXIS:
        *partial, total = itertools.accumulate(jnp.unstack(weights, axis=-2))
        target = draw * total
        return sum((x <= target for x in partial), jnp.zeros(target.shape, jnp.int32))
    # Summed as a tree, the partial sums need not be monotone.
    partial = jnp.where(weights > 0, jnp.cumsum(weights, axis=-2), 0)
    return first_index(partial > draw * partial.max(axis=-2, keepdims=True), axis=-2)
