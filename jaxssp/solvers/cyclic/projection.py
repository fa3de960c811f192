"""The projection on the stationary or the flow polytope, by Newton's method on its dual."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import any_over, max_over, spread
from jaxssp.backend.control import repeat
from jaxssp.backend.kernel import fenced
from jaxssp.backend.sums import Compensated
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree
from jaxssp.model.chain import Chain
from jaxssp.solvers.cyclic.balance import Flows, Hessian, scale_of
from jaxssp.solvers.cyclic.elimination import States
from jaxssp.solvers.cyclic.newton import (
    Step,
    largest_entry,
    lever_of,
    mean_under,
    next_move,
    pulled,
    shares_of,
)
from jaxssp.solvers.cyclic.reach import usable_pairs
from jaxssp.solvers.cyclic.walks import least_chance
from jaxssp.solvers.softmax import softmax
from jaxssp.solvers.transforms import keeping_its_rule, on_run_axis

MOST_STEPS = 5000
# A tilt that upsets the balance by more than this, in logs, is halved until it does not. Each
# solution's change is then doubled, as the start for the next.
MOST_IMBALANCE = 3.0
DOUBLING_STEP = 0.3
# After a leap that did not help, there are about so many steps before the next.
LEAP_EVERY = 16


class Solution(NamedTuple):
    """Its logs are `w + P V_next - V - price`."""

    logs: Compensated
    values: States
    # The multiplier of the total mass.
    price: Float[Array, " R"]
    gap: Float[Array, " R"]
    steps: Int[Array, " R"]
    converged: Bool[Array, " R"]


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
        top = jax.lax.stop_gradient(largest_entry(jnp.where(usable, logs, -jnp.inf)))
    logs = jnp.where(usable, logs - top, 0)
    found = projected(chain, Compensated(jnp.zeros_like(logs), logs), usable, cold=True)
    if chain.kind == "discounted":
        found = found._replace(values=found.values + top / largest_entry(chain.stops))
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
    hessian = Hessian.of(chain, balanced, scale, least_chance(logs.dtype))
    shares, _ = shares_of(logs, usable)
    values = hessian.balancing(moved)
    step = Step(direct + chain.change(values), values, jnp.zeros_like(found.price))
    if chain.kind != "discounted":
        lever = lever_of(chain, hessian, jnp.zeros_like(scale), rough=False)
        slope = mean_under(shares, lever.logs)
        binds = (found.price > 0) | (chain.kind == "continuing")
        excess = mean_under(shares, step.logs) - tangents[0].cap / chain.cap
        step = pulled(step, lever, jnp.where(binds, excess / jnp.where(binds, slope, 1), 0))
    still = jax.custom_derivatives.zero_from_primal(found)
    change = still.logs._replace(recent=jnp.where(usable, step.logs, 0))
    return found, still._replace(logs=change, values=step.values, price=step.price)


class _Search(NamedTuple):
    found: Solution
    # The share of the tilt that is being projected.
    factor: Float[Array, " R"]
    active: Bool[Array, " R"]
    may_leap: Bool[Array, " R"]
    # The point and the imbalance before the last move. That is infinite unless it was a leap.
    before: Step
    imbalance: Float[Array, " R"]


def _solved(chain: Chain, weights: Compensated, usable: Array, cold: Array) -> Solution:
    dtype = weights.recent.dtype
    last_step = 1e-6 if dtype == jnp.float64 else 2e-3

    def advance(search: _Search) -> _Search:
        last, factor = search.found, search.factor
        here = Step(last.logs.recent, last.values, last.price)
        logs = fenced(weights.settled + here.logs)
        move = next_move(chain, logs, usable, last.price, search.may_leap)
        new = jax.tree.map(jnp.add, here, move.step)
        if chain.kind == "continuing":
            excess = shares_of(weights.settled + new.logs, usable)[1]
            new = Step(new.logs - jnp.where(usable, excess, 0), new.values, new.price + excess)
        undone = (search.imbalance < jnp.inf) & ~(move.imbalance < search.imbalance)
        new = jax.tree.map(lambda old, x: jnp.where(undone, old, x), search.before, new)
        size = jnp.where(undone | move.leaps, 1, move.size)
        converged = (factor == 1) & (size <= last_step)
        doubles = (factor < 1) & (size <= DOUBLING_STEP)
        growth = jnp.where(doubles, 2, 1).astype(dtype)
        recent, values, price = (growth * x for x in new)
        found = Solution(
            Compensated(None, recent), values, price, move.gap, last.steps + 1, converged
        )
        found = jax.tree.map(lambda a, b: jnp.where(search.active, a, b), found, last)
        active = search.active & ~converged & jnp.isfinite(size) & (found.steps < MOST_STEPS)
        leapt = move.leaps & ~undone
        bar = jnp.where(leapt, 0.99 * move.imbalance, jnp.inf)
        may_leap = leapt | doubles | (found.steps % LEAP_EVERY == 0)
        return _Search(found, growth * factor, active, may_leap, here, bar)

    logs = jnp.where(usable, weights.total, 0)
    flows = Flows.of(chain, logs, usable, scale_of(chain, logs, usable))
    imbalance = max_over(jnp.abs(flows.imbalance(chain)), axis=0)
    largest = largest_entry(jnp.abs(jnp.where(usable, weights.recent, 0)))
    distance = jnp.where(cold, largest, jnp.fmin(imbalance, largest)) / MOST_IMBALANCE
    factor = jnp.ldexp(jnp.ones_like(distance), -jnp.maximum(jnp.frexp(distance)[1], 0))
    zero, recent = jnp.zeros_like(factor), factor * jnp.where(usable, weights.recent, 0)
    here = Step(recent, 0 * logs[:, 0], zero)
    first = Solution(Compensated(None, recent), *here[1:], zero, zero.astype(jnp.int32), zero > 0)
    active = jnp.isfinite(largest) & any_over(any_over(usable, axis=1), axis=0)
    search = spread(_Search(first, factor, active, active, here, zero + jnp.inf))
    found = repeat(lambda search: search.active.any(), advance, search).found
    return found._replace(logs=Compensated(weights.settled, found.logs.recent))
