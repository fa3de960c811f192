"""The fixed-point iteration behind the projection; docs/projection.md derives it.

The unknown is `u`, the log of the solution's state masses. A sweep turns a guess of it into a valid
occupancy with masses `mu`, and the iteration drives `f = log mu - u` to 0. It sees only one number
per state, so it serves any sweep.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, DTypeLike, Float, Int

from jaxssp.backend.arrays import max_over, sum_over
from jaxssp.backend.control import repeat
from jaxssp.core.types import PyTree

MASS_FLOOR = 1e-30
# The dual may rise by this much per layer before a step counts as an overshoot.
RISE_ALLOWED = 1e-5
# Overshoots below that go unseen, and can cycle. So where the gap is that small, the longest step
# halves with every so many sweeps in which the gap does not.
PATIENCE = 12

# (weights, change in u, runs still active) -> (re-centred weights, mu, change in the start's value)
Sweep = Callable[[PyTree, Array, Array], tuple[PyTree, Array, Array]]


class Guess(NamedTuple):
    """Where an iteration starts: at `log_mass + step`, with weights centred on `log_mass`."""

    log_mass: Float[Array, "X R"]
    step: Float[Array, "X R"]
    rate: Float[Array, " R"]


class Solution(NamedTuple):
    weights: PyTree
    log_mass: Float[Array, "X R"]
    mass: Float[Array, "X R"]
    rate: Float[Array, " R"]
    gap: Float[Array, " R"]
    sweeps: Int[Array, " R"]
    converged: Bool[Array, " R"]


class _Search(NamedTuple):
    step: Float[Array, "X R"]
    # The residual at the last accepted point.
    anchor: Float[Array, "X R"]
    # How far the dual has risen since then.
    rise: Float[Array, " R"]
    # The dual's second term, sum(exp(u) - mu).
    excess: Float[Array, " R"]
    # The gap when it last halved, and the sweeps since then.
    milestone: Float[Array, " R"]
    idle: Int[Array, " R"]
    polishing: Bool[Array, " R"]
    active: Bool[Array, " R"]


def gap_tolerance(depth: int, dtype: DTypeLike) -> float:
    """In float32, about 1e-4 in L1 per layer."""
    return depth * (1e-20 if dtype == jnp.float64 else 1e-8)


def residual_tolerance(dtype: DTypeLike) -> float:
    return 1e-9 if dtype == jnp.float64 else 1e-3


def most_sweeps(depth: int) -> int:
    return 5000 + 20 * depth


def duality_gap(mass: Float[Array, "X R"], log_mass: Float[Array, "X R"]) -> Float[Array, " R"]:
    """The KL divergence of the true masses from the guessed ones, free of cancellation."""
    residual, surplus = jnp.log(mass + MASS_FLOOR) - log_mass, jnp.exp(log_mass) - mass
    small = jnp.abs(residual) < 0.01
    return sum_over(jnp.where(small, mass * residual**2 / 2, mass * residual + surplus), axis=0)


def iterate(
    sweep: Sweep, weights: PyTree, guess: Guess, depth: int, tolerance: ArrayLike, *, polish: bool
) -> Solution:
    """Sweep until the duality gap is within `tolerance`. A run that has finished stays as it is.

    The gap ignores rarely visited states. With `polish`, go on until they have converged too.
    """

    def advance(carry: tuple[Solution, _Search]) -> tuple[Solution, _Search]:
        last, search = carry
        log_mass = last.log_mass + search.step
        # The sweep gets the step as it was rounded, so that rounding cannot add up.
        weights, mass, gain = sweep(last.weights, log_mass - last.log_mass, search.active)
        residual = jnp.log(mass + MASS_FLOOR) - log_mass
        gap, excess = duality_gap(mass, log_mass), sum_over(jnp.exp(log_mass) - mass, axis=0)
        rise = search.rise + gain + (excess - search.excess)
        gains = (gap < search.milestone / 2) | (gap > 100 * RISE_ALLOWED * depth)
        milestone, idle = (
            jnp.where(gains, gap, search.milestone),
            jnp.where(gains, 0, search.idle + 1),
        )
        watched = search._replace(rise=rise, milestone=milestone, idle=idle)
        rate, moved = _guarded_step(last, watched, mass, residual, depth)
        converged = gap <= tolerance
        if polish:
            moved = _polishing_step(search, moved, converged, residual, depth)
            converged &= max_over(jnp.abs(residual), axis=0) <= residual_tolerance(gap.dtype)
        # A GPU's sums have no fixed order, so a finished run is not judged again.
        gap = jnp.where(search.active, gap, last.gap)
        converged = jnp.where(search.active, converged, last.converged)
        sweeps = last.sweeps + search.active
        active = search.active & ~converged & ~jnp.isnan(gap) & (sweeps < most_sweeps(depth))
        rate = jnp.where(active, rate, last.rate)
        moved = moved._replace(step=jnp.where(active, moved.step, 0), excess=excess, active=active)
        return Solution(weights, log_mass, mass, rate, gap, sweeps, converged), moved

    nothing, zero = jnp.zeros_like(guess.step), jnp.zeros_like(guess.rate)
    no = jnp.zeros(zero.shape, bool)
    first = Solution(weights, guess.log_mass, nothing, guess.rate, zero, zero.astype(jnp.int32), no)
    search = _Search(guess.step, nothing, zero, zero, zero + jnp.inf, first.sweeps, no, ~no)
    return repeat(lambda carry: carry[1].active.any(), advance, (first, search))[0]


def _guarded_step(
    last: Solution, search: _Search, mass: Array, residual: Array, depth: int
) -> tuple[Array, _Search]:
    """A Barzilai-Borwein step if the dual did not rise, else a step back. `1/L` is always safe."""
    safe, is_first = 1 / depth, last.sweeps == 0
    drop = search.anchor - residual
    along = last.rate * sum_over(mass * search.anchor * drop, axis=0)
    norm = sum_over(mass * drop * drop, axis=0)
    longest = jnp.maximum(jnp.exp2(-(search.idle // PATIENCE).astype(norm.dtype)), safe)
    secant = jnp.where(is_first | (norm == 0), last.rate, jnp.clip(along / norm, safe, longest))
    accepted = is_first | (search.rise < RISE_ALLOWED * depth) | (last.rate <= safe)
    rate = jnp.where(accepted, secant, jnp.maximum(last.rate / 4, safe))
    anchor = jnp.where(accepted, residual, search.anchor)
    step = jnp.where(accepted, rate, rate - last.rate) * anchor
    rise = jnp.where(accepted, jnp.minimum(search.rise, 0) / 2, search.rise)
    return rate, search._replace(step=step, anchor=anchor, rise=jnp.where(is_first, 0, rise))


def _polishing_step(
    search: _Search, guarded: _Search, close: Array, residual: Array, depth: int
) -> _Search:
    """Once the gap has closed, take Nesterov's steps, which weigh all states alike."""
    momentum = (math.sqrt(depth) - 1) / (math.sqrt(depth) + 1)
    carried = jnp.where(search.polishing, search.step - search.anchor / depth, 0)
    step = residual / depth + momentum * (carried + residual / depth)
    polishing = search.polishing | close
    nesterov = guarded._replace(step=step, anchor=residual, polishing=polishing)
    return jax.tree.map(lambda new, old: jnp.where(polishing, new, old), nesterov, guarded)
