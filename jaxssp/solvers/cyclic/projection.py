"""The projection on the stationary or the flow polytope, by Newton's method on its dual."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import any_over, max_over, spread, sum_over
from jaxssp.backend.control import repeat
from jaxssp.backend.kernel import fenced
from jaxssp.backend.sums import Compensated
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree
from jaxssp.model.chain import Chain
from jaxssp.solvers.cyclic.balance import Flows, Hessian, scale_of
from jaxssp.solvers.cyclic.elimination import States
from jaxssp.solvers.cyclic.reach import usable_pairs
from jaxssp.solvers.cyclic.walks import least_chance
from jaxssp.solvers.softmax import softmax
from jaxssp.solvers.transforms import keeping_its_rule, on_run_axis

MOST_STEPS = 5000
# A tilt that upsets the balance by more than this, in logs, is halved until it does not. Each
# solution's change is then doubled, as the start for the next.
MOST_IMBALANCE = 3.0
DOUBLING_STEP = 0.3
DAMPING = 0.1
LEAPING_IMBALANCE = 0.1
# After a leap that did not help, there are about so many steps before the next.
LEAP_EVERY = 16
# A leap leaves alone a set of states whose links to the others are weaker than this.
WEAKEST_IN_A_LEAP = 1e-5


class Solution(NamedTuple):
    """Its logs are `w + P V_next - V - price`."""

    logs: Compensated
    values: States
    # The multiplier of the total mass.
    price: Float[Array, " R"]
    gap: Float[Array, " R"]
    steps: Int[Array, " R"]
    converged: Bool[Array, " R"]


class _Step(NamedTuple):
    logs: Float[Array, "S A R"]
    values: States
    price: Float[Array, " R"]


def projected(chain: Chain, logs: Compensated, usable: Array, *, cold: bool) -> Solution:
    """Project `exp(logs)` on the `usable` pairs. Unless `cold`, `logs.settled` is a solution.

    The derivative is that of the exact solution.
    """
    return _projected(chain, logs, usable, jnp.full(1, cold))


def projected_afresh(chain: Chain, log_weights: Array) -> tuple[Solution, Bool[Array, "S A R"]]:
    """The solution, and the pairs that have mass in it. A weight of -inf forbids its pair."""
    usable = usable_pairs(jax.lax.stop_gradient(chain), chain.available & (log_weights != -jnp.inf))
    logs, top = jnp.where(usable, log_weights, 0), 0
    if chain.kind != "shortest_path":  # the total mass is fixed, so a constant only costs digits
        top = jax.lax.stop_gradient(_largest(jnp.where(usable, logs, -jnp.inf)))
    logs = jnp.where(usable, logs - top, 0)
    found = projected(chain, Compensated(jnp.zeros_like(logs), logs), usable, cold=True)
    if chain.kind == "discounted":
        found = found._replace(values=found.values + top / _largest(chain.stops))
    is_lost = (chain.start > 0) & ~any_over(usable, axis=1) & (chain.kind != "continuing")
    return found._replace(converged=found.converged & ~any_over(is_lost, axis=0)), usable


def policy_of_logs(chain: Chain, logs: Array, usable: Array) -> Float[Array, "S A R"]:
    """It is uniform in the states that have no mass."""
    allowed = jnp.where(any_over(usable, axis=1)[:, None], usable, chain.available)
    is_empty = ~chain.layer.next_real[:, None]
    logits = jnp.where(allowed | is_empty, jnp.where(usable, logs, 0), -jnp.inf)
    return jnp.where(chain.available, softmax(logits).policy, 0)


@jax.custom_jvp
def _projected(chain: Chain, logs: Compensated, usable: Array, cold: Array) -> Solution:
    return on_run_axis(_solved, chain, logs, usable, cold)


@_projected.defjvp
@standard_promotion()
def _projected_jvp(primals: PyTree, tangents: PyTree) -> tuple[Solution, Solution]:
    chain, _, usable, _ = primals
    found = keeping_its_rule(_projected, primals[1].recent, *primals)
    logs = found.logs.total
    scale = scale_of(chain, logs, usable)

    def tilt(chain: Chain, weights: Compensated) -> Array:
        return jnp.where(usable, weights.total + chain.change(found.values), 0)

    def flows(chain: Chain, logs: Array) -> Flows:
        return Flows.of(chain, logs, usable, scale)

    direct = jax.jvp(tilt, primals[:2], tangents[:2])[1]
    balanced, moved = jax.jvp(flows, (chain, logs), (tangents[0], direct))
    hessian, (shares, _) = (
        Hessian.of(chain, balanced, scale, least_chance(logs.dtype)),
        _shares(logs, usable),
    )
    values = hessian.balancing(moved)
    step = _Step(direct + chain.change(values), values, jnp.zeros_like(found.price))
    if chain.kind != "discounted":
        lever = _lever(chain, hessian, jnp.zeros_like(scale), rough=False)
        slope = _mean(shares, lever.logs)
        binds = (found.price > 0) | (chain.kind == "continuing")
        excess = _mean(shares, step.logs) - tangents[0].cap / chain.cap
        step = _pulled(step, lever, jnp.where(binds, excess / jnp.where(binds, slope, 1), 0))
    still = jax.custom_derivatives.zero_from_primal(found)
    change = still.logs._replace(recent=jnp.where(usable, step.logs, 0))
    return found, still._replace(logs=change, values=step.values, price=step.price)


def _shares(logs: Array, usable: Array) -> tuple[Array, Float[Array, " R"]]:
    """The occupancy over its total, and the log of that total."""
    logs = jnp.where(usable, logs, -jnp.inf)
    top = fenced(jax.lax.stop_gradient(_largest(logs)))
    weights = fenced(jnp.exp(logs - top))
    total = fenced(_mean(weights, 1))
    return weights / total, top + jnp.log(total)


def _mean(shares: Array, x: Array | int) -> Float[Array, " R"]:
    return sum_over(fenced(sum_over(shares * x, axis=1)), axis=0)


def _largest(x: Float[Array, "S A R"]) -> Float[Array, " R"]:
    return max_over(fenced(max_over(x, axis=1)), axis=0)


def _lever(chain: Chain, hessian: Hessian, balancing: States, *, rough: bool) -> _Step:
    """What a unit of price takes from each log, once the flows are in balance again."""
    if chain.kind == "continuing":
        return _Step(jnp.ones_like(chain.stops), 0 * balancing, -jnp.ones_like(balancing[0]))
    values = balancing + hessian.solve(hessian.flows.starting, rough=rough)
    return _Step(1 + chain.change(values), values, -jnp.ones_like(balancing[0]))


def _pulled(step: _Step, lever: _Step, price: Array) -> _Step:
    return jax.tree.map(lambda x, y: x - price * y, step, lever)


class _Move(NamedTuple):
    step: _Step
    # The square root of the error that is left after it.
    size: Float[Array, " R"]
    gap: Float[Array, " R"]
    # The largest imbalance before it, and whether it is a leap.
    imbalance: Float[Array, " R"]
    leaps: Bool[Array, " R"]


def _newton(chain: Chain, logs: Array, usable: Array, price: Array, may_leap: Array) -> _Move:
    """A step that changes no log by much more than 1 or, far from balance, a leap.

    A leap is Newton's step for the logs of the flows. It is exact along a chain of rare states,
    where steps would need as many turns as the logs must move, but it is not sure to help.
    """
    eps, scale = jnp.finfo(logs.dtype).eps, scale_of(chain, logs, usable)
    flows, (shares, log_total) = Flows.of(chain, logs, usable, scale), _shares(logs, usable)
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
    step = _Step(chain.change(values), values, jnp.zeros_like(price))
    if chain.kind == "shortest_path":
        lever = _lever(chain, hessian, values, rough=True)
        wanted = (excess + _mean(shares, step.logs)) / jnp.maximum(_mean(shares, lever.logs), eps)
        step = _pulled(
            step, lever, jnp.where(leaps, 0, jnp.clip(wanted, -jnp.minimum(price, 1), 1))
        )
    moves = fenced(jnp.where(usable, step.logs, 0))
    size = _largest(jnp.abs(moves) - 8 * eps * jnp.abs(logs))
    is_usable = size < 1 / eps  # or else rounding has swamped the pivots
    step, moves = jax.tree.map(lambda x: jnp.where(is_usable, x, 0), (step, moves))
    size, leaps = jnp.where(is_usable, size, 1), leaps & is_usable
    length = jnp.where(leaps, 1, 1 / jnp.maximum(size, 1))
    # Shortened steps can starve a rare state, so what they do not cover is moved alone.
    covered = jnp.minimum(4 * _largest(jnp.abs(moves)), 1)
    alone = jnp.where(leaps, 0, imbalance - jnp.clip(imbalance, -covered, covered)) / 4
    values, price_step = fenced((length * step.values + alone, length * step.price))
    taken = _Step(jnp.where(usable, chain.change(values) - price_step, 0), values, price_step)

    binds = (price > 0) & (chain.kind == "shortest_path")
    error = jnp.maximum(worst, jnp.where(binds, jnp.abs(excess), excess))
    # Newton's step leaves an error of about its square. A rough one says nothing of the error.
    size = jnp.maximum(size, error) if chain.window else jnp.sqrt(jnp.maximum(error, 0))
    return _Move(taken, size, jnp.exp(log_total) * _mean(shares, moves**2) / 2, worst, leaps)


class _Search(NamedTuple):
    found: Solution
    # The share of the tilt that is being projected.
    factor: Float[Array, " R"]
    active: Bool[Array, " R"]
    may_leap: Bool[Array, " R"]
    # The point and the imbalance before the last move. That is infinite unless it was a leap.
    before: _Step
    imbalance: Float[Array, " R"]


def _solved(chain: Chain, weights: Compensated, usable: Array, cold: Array) -> Solution:
    dtype = weights.recent.dtype
    last_step = 1e-6 if dtype == jnp.float64 else 2e-3

    def advance(search: _Search) -> _Search:
        last, factor = search.found, search.factor
        here = _Step(last.logs.recent, last.values, last.price)
        logs = fenced(weights.settled + here.logs)
        move = _newton(chain, logs, usable, last.price, search.may_leap)
        new = jax.tree.map(jnp.add, here, move.step)
        if chain.kind == "continuing":
            excess = _shares(weights.settled + new.logs, usable)[1]
            new = _Step(new.logs - jnp.where(usable, excess, 0), new.values, new.price + excess)
        undone = (search.imbalance < jnp.inf) & ~(move.imbalance < search.imbalance)
        new = jax.tree.map(lambda old, x: jnp.where(undone, old, x), search.before, new)
        size = jnp.where(undone | move.leaps, 1, move.size)
        converged, doubles = (
            (factor == 1) & (size <= last_step),
            (factor < 1) & (size <= DOUBLING_STEP),
        )
        growth = jnp.where(doubles, 2, 1).astype(dtype)
        recent, values, price = (growth * x for x in new)
        found = Solution(
            Compensated(None, recent), values, price, move.gap, last.steps + 1, converged
        )
        found = jax.tree.map(lambda a, b: jnp.where(search.active, a, b), found, last)
        active = search.active & ~converged & jnp.isfinite(size) & (found.steps < MOST_STEPS)
        leapt = move.leaps & ~undone
        bar = jnp.where(leapt, 0.99 * move.imbalance, jnp.inf)
        return _Search(
            found,
            growth * factor,
            active,
            leapt | doubles | (found.steps % LEAP_EVERY == 0),
            here,
            bar,
        )

    logs = jnp.where(usable, weights.total, 0)
    flows = Flows.of(chain, logs, usable, scale_of(chain, logs, usable))
    imbalance = max_over(jnp.abs(flows.imbalance(chain)), axis=0)
    largest = _largest(jnp.abs(jnp.where(usable, weights.recent, 0)))
    distance = jnp.where(cold, largest, jnp.fmin(imbalance, largest)) / MOST_IMBALANCE
    factor = jnp.ldexp(jnp.ones_like(distance), -jnp.maximum(jnp.frexp(distance)[1], 0))
    zero, recent = jnp.zeros_like(factor), factor * jnp.where(usable, weights.recent, 0)
    here = _Step(recent, 0 * logs[:, 0], zero)
    first = Solution(Compensated(None, recent), *here[1:], zero, zero.astype(jnp.int32), zero > 0)
    active = jnp.isfinite(largest) & any_over(any_over(usable, axis=1), axis=0)
    search = spread(_Search(first, factor, active, active, here, zero + jnp.inf))
    found = repeat(lambda search: search.active.any(), advance, search).found
    return found._replace(logs=Compensated(weights.settled, found.logs.recent))
