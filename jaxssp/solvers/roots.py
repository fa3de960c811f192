"""The largest step at which a growing cost stays within a limit, for a batch of runs."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.control import repeat
from jaxssp.core.types import PyTree

MOST_TRIALS = 100

# (point, the last point, the last result) -> (cost, work done, result)
Trial = Callable[[Array, Array, PyTree], tuple[Array, Array, PyTree]]


class Root(NamedTuple):
    point: Float[Array, " R"]
    value: Float[Array, " R"]
    result: PyTree
    work: Int[Array, " R"]
    found: Bool[Array, " R"]


class _Search(NamedTuple):
    following: Float[Array, " R"]
    # Whether that point comes from the safeguard, and not from a secant.
    forced: Bool[Array, " R"]
    # The last trial; its miss is the log of its cost over the cost aimed at.
    point: Float[Array, " R"]
    miss: Float[Array, " R"]
    result: PyTree
    # The smallest point known to cost too much.
    high: Float[Array, " R"]
    active: Bool[Array, " R"]


def largest_within(trial: Trial, limit: Array, first: Array, cap: float, blank: PyTree) -> Root:
    """The point up to `cap` whose cost is `limit` or a hair less: 1e-3 of it, or 1e-7 in float64.

    Secant steps on log-log axes, kept safe by bisection. `blank` is the result before the first
    trial, and a cost of NaN ends the run's search.
    """
    slack = 1e-7 if first.dtype == jnp.float64 else 1e-3
    precision = jnp.finfo(first.dtype)
    aim = jnp.maximum(limit * (1 - slack / 2), precision.tiny)

    def advance(carry: tuple[int, Root, _Search]) -> tuple[int, Root, _Search]:
        count, best, last = carry
        point = last.following
        cost, work, result = trial(point, last.point, last.result)
        within = last.active & (cost <= limit)
        best = _where(within, Root(point, cost, result, best.work, best.found), best)
        low, high = best.point, jnp.where(within, last.high, point)
        close = (cost >= limit * (1 - slack)) | (point == cap)
        # A cost's own error can close the bracket beside the root. Only a cliff keeps doing so.
        shut, is_early = high <= low * (1 + 4 * precision.eps), count < MOST_TRIALS // 2
        high = jnp.where(shut & is_early, low * (1 + slack), high)
        found = last.active & ((within & close) | (shut & ~is_early))
        best = best._replace(work=best.work + work * last.active, found=best.found | found)

        miss = jnp.log(jnp.maximum(cost, precision.tiny) / aim)
        following, forced = _next_point(last, miss, low, high)
        active = last.active & ~found & ~jnp.isnan(cost)
        following = jnp.where(active, jnp.minimum(following, cap), point)
        return count + 1, best, _Search(following, forced, point, miss, result, high, active)

    first, zero = jnp.clip(first, precision.eps, cap), jnp.zeros_like(first)
    nothing = Root(zero, zero, blank, zero.astype(jnp.int32), zero.astype(bool))
    search = _Search(
        first, nothing.found, first, zero + jnp.inf, blank, zero + jnp.inf, ~nothing.found
    )
    return repeat(
        lambda carry: (carry[0] < MOST_TRIALS) & carry[2].active.any(),
        advance,
        (0, nothing, search),
    )[1]


def _next_point(last: _Search, miss: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Secant steps while they halve the miss, which they do not on cliffs and plateaus."""
    point = last.following
    slope = (miss - last.miss) / jnp.log(point / last.point)
    # A short step's cost is quadratic.
    slope = jnp.where(jnp.isfinite(slope) & (slope > 0), slope, 2)
    secant = point * jnp.exp(jnp.clip(-miss / slope, -4, 16))
    is_gaining = last.forced | (2 * jnp.abs(miss) < jnp.abs(last.miss))
    forced = ~(is_gaining & (low < secant) & (secant < high))
    safe = jnp.select([low == 0, high == jnp.inf], [high / 4, low * 4], jnp.sqrt(low * high))
    return jnp.where(forced, safe, secant), forced


def _where(condition: Bool[Array, " R"], new: Root, old: Root) -> Root:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
