"""Confidence sets of dense rows, and the row in a set that is nearest to some weights `z` in KL.

In a ball or a box, that row is `z` times a factor that is clipped entry by entry. All of it is done
in logs, since a weight far below float32's range may have to be lifted back into the set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxssp.backend.arrays import max_over, sum_over
from jaxssp.core.types import PyTree
from jaxssp.solvers.iteration import MASS_FLOOR
from jaxssp.solvers.optimism import WHOLE_SIMPLEX

# The weights of states that do not exist have the log -inf.
Rows = Float[Array, "S A S_next R"]
PerRow = Float[Array, "S A 1 R"]


class Nearest(NamedTuple):
    # ln(p / z)
    lift: Rows
    # sum p ln(z / p). It is computed in its dual form, in which rounding in `p` does not count.
    value: PerRow


class Ball(NamedTuple):
    """The distributions within `radius` of `center` in L1."""

    center: Rows
    radius: PerRow

    def excludes(self, rows: Rows) -> Bool[Array, "S A 1 R"]:
        return (_sum(jnp.abs(rows - self.center)) > self.radius) & (self.radius < WHOLE_SIMPLEX)

    def on_boundary(self, log_z: Rows, plain: PerRow, outside: Array) -> Nearest:
        """`p = min(max(center, c1 z), c2 z)`: half the radius is gained, and half is lost."""
        to_center, half = _log_ratio(self.center, log_z), self.radius / 2
        gain = _Clipping(self.center, jnp.inf, to_center, jnp.inf, self.center, half)
        loss = _Clipping(0.0, self.center, -jnp.inf, to_center, self.center, -half)
        c1 = gain.log_factor(log_z, jnp.where(outside, -jnp.inf, plain), plain)
        c2 = loss.log_factor(log_z, plain, jnp.where(outside, jnp.inf, plain))
        lift = jnp.clip(to_center, c1, c2)
        return Nearest(lift, half * (c2 - c1) - c1 - _sum(self.center * (lift - c1)))


class Box(NamedTuple):
    """The distributions with each entry from `low` to `high`."""

    low: Rows
    high: Rows

    def excludes(self, rows: Rows) -> Bool[Array, "S A 1 R"]:
        return _max(jnp.maximum(self.low - rows, rows - self.high)) > 0

    def on_boundary(self, log_z: Rows, plain: PerRow, outside: Array) -> Nearest:
        """`p = clip(c z, low, high)`, with the `c` that makes it sum to 1."""
        to_low = _log_ratio(self.low, log_z)
        to_high = _log_ratio(jnp.maximum(self.high, MASS_FLOOR), log_z, missing=jnp.inf)
        reach = jnp.where(outside, jnp.inf, 0)
        clipping = _Clipping(self.low, self.high, to_low, to_high, 0.0, 1.0)
        c = clipping.log_factor(log_z, plain - reach, plain + reach)
        lift = jnp.clip(c, to_low, to_high)
        return Nearest(lift, -c - _sum(jnp.where(lift > c, self.low, self.high) * (lift - c)))


def nearest(sets: Ball | Box, log_z: Rows) -> Nearest:
    """A row that its set allows is only normalised. Early in a run, that is all of them."""
    z, plain = _normalised(log_z)
    inside, outside = Nearest(jnp.broadcast_to(plain, z.shape), -plain), sets.excludes(z)
    if z.shape[2] == 1:
        return inside

    def clipped() -> Nearest:
        found = sets.on_boundary(log_z, plain, outside)
        return jax.tree.map(lambda a, b: jnp.where(outside, a, b), found, inside)

    return lax.cond(outside.any(), clipped, lambda: inside)


class _Clipping(NamedTuple):
    """The equation `sum(clip(c z, low, high) - base) = surplus`, for the factor `c`."""

    low: PyTree
    high: PyTree
    # The log factors at which each entry meets its limits.
    to_low: PyTree
    to_high: PyTree
    base: PyTree
    surplus: PyTree

    def log_factor(self, log_z: Rows, least: PerRow, most: PerRow) -> PerRow:
        """Solve it between `least` and `most`, by Bitran and Hax's pegging.

        Solve as if the entries not yet pegged had no limits, see to which side clipping moves the
        sum, and peg the entries beyond that side. It is exact after a pass per entry at worst.
        """

        def peg(carry: PyTree) -> PyTree:
            last, least, most, _ = carry
            at_low, at_high = self.to_low > most, self.to_high < least
            free = ~at_low & ~at_high
            pegged = jnp.where(at_low, self.low, jnp.where(at_high, self.high, 0))
            # A weight of exactly 0 could never return.
            rest = jnp.maximum(self.surplus + _sum(self.base - pegged), MASS_FLOOR)
            free_logs = jnp.where(free, log_z, -jnp.inf)
            shares, to_one = _normalised(free_logs)
            none_free = jnp.isneginf(_max(free_logs))
            c = jnp.clip(jnp.where(none_free, last, jnp.log(rest) + to_one), least, most)
            wanted = rest * shares
            too_much = _sum(jnp.where(free, jnp.clip(wanted, self.low, self.high) - wanted, 0)) > 0
            beyond = free & jnp.where(too_much, self.to_low > c, self.to_high < c)
            return c, jnp.where(too_much, least, c), jnp.where(too_much, c, most), beyond.any()

        start = jnp.clip(0, least, most), least, most, jnp.array(True)
        return lax.while_loop(lambda carry: carry[-1], peg, start)[0]


def _sum(rows: Rows) -> PerRow:
    return sum_over(rows, axis=2)[:, :, None]


def _max(rows: Rows) -> PerRow:
    return max_over(rows, axis=2)[:, :, None]


def _normalised(log_z: Rows) -> tuple[Rows, PerRow]:
    """The weights as a distribution, and the log of the factor that makes them one."""
    top = _max(log_z)
    weights = jnp.exp(log_z - top)
    norm = _sum(weights)
    return weights / norm, -top - jnp.log(norm)


def _log_ratio(limit: Rows, log_z: Rows, missing: float = -jnp.inf) -> Rows:
    return jnp.where(jnp.isneginf(log_z), missing, jnp.log(limit) - log_z)
