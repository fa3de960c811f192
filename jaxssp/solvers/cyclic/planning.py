"""The best policy, and the derivative of its values."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxssp.backend.arrays import (
    any_over,
    first_index,
    indices_along,
    sum_over,
)
from jaxssp.backend.calls import batched
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree
from jaxssp.model.chain import Chain
from jaxssp.solvers.cyclic import reach
from jaxssp.solvers.cyclic.policy_iteration import Best, earned_by, searched, walk_of
from jaxssp.solvers.cyclic.walks import Tours, Walk, gains_and_bias
from jaxssp.solvers.transforms import keeping_its_rule, on_run_axis
from jaxssp.solvers.values import Table


@batched
def planned(chain: Chain, rewards: Table) -> tuple[Array, Array, Table]:
    """The best value from the start, the states' values, and the best policy.

    They are NaN if the search fails, or a reward on a shortest path is above 0.
    """
    best, safe = _best_among(chain, rewards, chain.available & (rewards[0] != -jnp.inf))
    values = best.values
    if chain.kind == "continuing":
        values -= Tours.of(walk_of(chain, safe, best.actions)).gains(values)
    is_lost = chain.layer.next_real & ~any_over(safe, axis=1)
    value = sum_over(chain.start * best.worth, axis=0)
    value = jnp.where(any_over(is_lost & (chain.start > 0), axis=0), -jnp.inf, value)
    poison = jnp.where(best.found, 1, jnp.nan)
    values = poison * jnp.where(is_lost, -jnp.inf, values)
    return poison * value, values[None], _policy(chain, best, safe)


@batched
def best_value(chain: Chain, rewards: Table) -> Float[Array, " R"]:
    """`planned`'s value, for finite rewards."""
    best = _best_among(chain, rewards, chain.available)[0]
    return jnp.where(best.found, 1, jnp.nan) * sum_over(chain.start * best.worth, axis=0)


@batched
def best_advantages(chain: Chain, rewards: Table) -> Table:
    """`r + P V - V` for the best values `V`, or bias, and finite rewards. It is -inf if unsafe."""
    best, safe = _best_among(chain, rewards, chain.available)
    found = jnp.where(safe, rewards[0] + chain.change(best.values), -jnp.inf)
    return jnp.where(best.found, found, jnp.nan)[None]


@batched
def leading(chain: Chain, rewards: Table) -> Table:
    """`planned`'s policy, for finite rewards."""
    return _policy(chain, *_best_among(chain, rewards, chain.available))


def _best_among(chain: Chain, rewards: Table, allowed: Array) -> tuple[Best, Array]:
    safe = reach.safe_pairs(jax.lax.stop_gradient(chain), allowed)
    return _best(chain, jnp.where(safe, rewards[0], 0), safe), safe


def _policy(chain: Chain, best: Best, safe: Array) -> Table:
    actions = jnp.where(any_over(safe, axis=1), best.actions, first_index(chain.available, axis=1))
    taken = (indices_along(safe, 1) == actions[:, None]).astype(chain.stops.dtype)
    return jnp.where(chain.available, jnp.where(best.found, taken, jnp.nan), 0)[None]


@jax.custom_jvp
def _best(chain: Chain, rewards: Array, safe: Array) -> Best:
    return on_run_axis(searched, chain, rewards, safe)


@_best.defjvp
@standard_promotion()
def _best_jvp(primals: PyTree, tangents: PyTree) -> tuple[Best, Best]:
    """The best policy stays as it is."""
    best, safe = keeping_its_rule(_best, primals[1], *primals), primals[2]

    def evaluation(chain: Chain, rewards: Array) -> tuple[Array, Array]:
        walk, earned = walk_of(chain, safe, best.actions), earned_by(rewards, best.actions)
        if chain.kind == "continuing":
            return gains_and_bias(walk, earned)
        values = Walk.of(walk, ~any_over(safe, axis=1)).totals(earned)
        return values, values

    worth, values = jax.jvp(evaluation, primals[:2], tangents[:2])[1]
    still = jax.custom_derivatives.zero_from_primal(best)
    return best, still._replace(worth=worth, values=values)
