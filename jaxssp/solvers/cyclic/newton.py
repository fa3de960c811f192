"""One step of Newton's method on the dual of the projection."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxssp.backend.arrays import max_over, sum_over
from jaxssp.backend.kernel import fenced
from jaxssp.model.chain import Chain
from jaxssp.solvers.cyclic.balance import Flows, Hessian, scale_of
from jaxssp.solvers.cyclic.elimination import States
from jaxssp.solvers.cyclic.walks import least_chance

# The share of a state's imbalance that is added to its diagonal.
DAMPING = 0.1
LEAPING_IMBALANCE = 0.1
# A leap leaves alone a set of states whose links to the others are weaker than this.
WEAKEST_IN_A_LEAP = 1e-5


class Step(NamedTuple):
    logs: Float[Array, "S A R"]
    values: States
    price: Float[Array, " R"]


class Move(NamedTuple):
    step: Step
    # The square root of the error that is left after it.
    size: Float[Array, " R"]
    gap: Float[Array, " R"]
    # The largest imbalance before it, and whether it is a leap.
    imbalance: Float[Array, " R"]
    leaps: Bool[Array, " R"]


def next_move(chain: Chain, logs: Array, usable: Array, price: Array, may_leap: Array) -> Move:
    """A step that changes no log by much more than 1 or, far from balance, a leap.

    A leap is Newton's step for the logs of the flows. It is exact along a chain of rare states,
    where steps would need as many turns as the logs must move, but it is not sure to help.
    """
    eps, scale = jnp.finfo(logs.dtype).eps, scale_of(chain, logs, usable)
    flows, (shares, log_total) = Flows.of(chain, logs, usable, scale), shares_of(logs, usable)
    imbalance = jnp.clip(flows.imbalance(chain), -80, 80)
    worst = max_over(jnp.abs(imbalance) - 8 * eps * jnp.abs(scale), axis=0)
    leaps = may_leap & (worst > LEAPING_IMBALANCE)
    # Undamped, a step grows by the factor of each state's imbalance along a chain of them.
    harmless = max(5 / len(logs), 4e-3)
    damping = jnp.where(
        leaps, 0, DAMPING * jnp.maximum(jnp.abs(jnp.expm1(-imbalance)) - harmless, 0)
    )
    flows, net = flows.in_logs(chain, imbalance, leaps)
    least = jnp.where(leaps, WEAKEST_IN_A_LEAP, least_chance(logs.dtype))
    hessian = Hessian.of(chain, flows, scale, least, damping)
    values, excess = hessian.balancing(net, rough=True), log_total - jnp.log(chain.cap)
    step = Step(chain.change(values), values, jnp.zeros_like(price))
    if chain.kind == "shortest_path":
        lever = lever_of(chain, hessian, values, rough=True)
        wanted = (excess + mean_under(shares, step.logs)) / jnp.maximum(
            mean_under(shares, lever.logs), eps
        )
        step = pulled(step, lever, jnp.where(leaps, 0, jnp.clip(wanted, -jnp.minimum(price, 1), 1)))
    moves = fenced(jnp.where(usable, step.logs, 0))
    size = largest_entry(jnp.abs(moves) - 8 * eps * jnp.abs(logs))
    is_usable = size < 1 / eps  # or else rounding has swamped the pivots
    step, moves = jax.tree.map(lambda x: jnp.where(is_usable, x, 0), (step, moves))
    size, leaps = jnp.where(is_usable, size, 1), leaps & is_usable
    length = jnp.where(leaps, 1, 1 / jnp.maximum(size, 1))
    # Shortened steps can starve a rare state, so what they do not cover is moved alone.
    covered = jnp.minimum(4 * largest_entry(jnp.abs(moves)), 1)
    alone = jnp.where(leaps, 0, imbalance - jnp.clip(imbalance, -covered, covered)) / 4
    values, price_step = fenced((length * step.values + alone, length * step.price))
    taken = Step(jnp.where(usable, chain.change(values) - price_step, 0), values, price_step)

    binds = (price > 0) & (chain.kind == "shortest_path")
    error = jnp.maximum(worst, jnp.where(binds, jnp.abs(excess), excess))
    # Newton's step leaves an error of about its square. A rough one says nothing of the error.
    size = jnp.maximum(size, error) if chain.window else jnp.sqrt(jnp.maximum(error, 0))
    return Move(taken, size, jnp.exp(log_total) * mean_under(shares, moves**2) / 2, worst, leaps)


def shares_of(logs: Array, usable: Array) -> tuple[Array, Float[Array, " R"]]:
    """The occupancy over its total, and the log of that total."""
    logs = jnp.where(usable, logs, -jnp.inf)
    top = fenced(jax.lax.stop_gradient(largest_entry(logs)))
    weights = fenced(jnp.exp(logs - top))
    total = fenced(mean_under(weights, 1))
    return weights / total, top + jnp.log(total)


def mean_under(shares: Array, x: Array | int) -> Float[Array, " R"]:
    return sum_over(fenced(sum_over(shares * x, axis=1)), axis=0)


def largest_entry(x: Float[Array, "S A R"]) -> Float[Array, " R"]:
    return max_over(fenced(max_over(x, axis=1)), axis=0)


def lever_of(chain: Chain, hessian: Hessian, balancing: States, *, rough: bool) -> Step:
    """What a unit of price takes from each log, once the flows are in balance again."""
    if chain.kind == "continuing":
        return Step(jnp.ones_like(chain.stops), 0 * balancing, -jnp.ones_like(balancing[0]))
    values = balancing + hessian.solve(hessian.flows.starting, rough=rough)
    return Step(1 + chain.change(values), values, -jnp.ones_like(balancing[0]))


def pulled(step: Step, lever: Step, price: Array) -> Step:
    return jax.tree.map(lambda x, y: x - price * y, step, lever)
