"""BiCGSTAB (van der Vorst 1992) for a batch of runs.

JAX's own version treats a batch as one system, so that one run could spoil the others, and it does
not tell whether it succeeded.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxssp.core.types import PyTree

MOST_RESTARTS = 10
# `relax` gives BiCGSTAB so many steps at a time, and gives up after so many tries.
STEPS_PER_TRY, MOST_TRIES = 200, 40
MOST_PLAIN_STEPS = 2**14

Operator = Callable[[Float[Array, "X R"]], Float[Array, "X R"]]


class _Iterate(NamedTuple):
    solution: Float[Array, "X R"]
    residual: Float[Array, "X R"]
    # What the next direction keeps of this one, but for a factor that needs the next residual.
    kept: Float[Array, "X R"]


def magnitude(array: Float[Array, "... R"]) -> Float[Array, " R"]:
    """Each run's largest entry, or the nearest number by which it is safe to divide."""
    largest = jnp.abs(array).reshape(-1, array.shape[-1]).max(axis=0)
    limits = jnp.finfo(array.dtype)
    return jnp.clip(largest, 16 * limits.tiny, limits.max / 16)


def solve(apply: Operator, target: Float[Array, "X R"], condition: int) -> Float[Array, "X R"]:
    """Solve `apply(x) = target`, given eigenvalues in `[1, condition]`. A run that fails is NaN."""
    scale = magnitude(target)
    target = target / scale
    goal = (1e-11 if target.dtype == jnp.float64 else 1e-5) ** 2 * _dot(target, target)
    # Rounding keeps the true residual above the one that the recurrence tracks.
    enough = goal * (10 + condition / 4) ** 2
    most_steps = 20 + 10 * math.isqrt(condition)

    def restart(carry: PyTree) -> PyTree:
        count, solution, residual = carry
        unsolved = _dot(residual, residual) > enough
        solution += _descend(apply, jnp.where(unsolved, residual, 0), goal, most_steps).solution
        return count + 1, solution, target - apply(solution)

    _, solution, residual = lax.while_loop(
        lambda carry: (carry[0] < MOST_RESTARTS) & (_dot(carry[2], carry[2]) > enough).any(),
        restart,
        (0, jnp.zeros_like(target), target),
    )
    return solution * jnp.where(_dot(residual, residual) <= enough, scale, jnp.nan)


def approach(apply: Operator, target: Float[Array, "X R"]) -> Float[Array, "X R"]:
    """As `relax`, but with one try, and a plain step if that does not lower the residual."""
    scale = magnitude(target)
    target /= scale
    found = _descend(apply, target, 1e-6 * _dot(target, target), STEPS_PER_TRY).solution
    left = target - apply(found)
    return scale * jnp.where(_dot(left, left) < _dot(target, target), found, target / 2)


def relax(
    apply: Operator, target: Float[Array, "X R"], guess: Float[Array, "X R"] | None = None
) -> Float[Array, "X R"]:
    """Solve `apply(x) = target`, given eigenvalues within 1 of 1. A run that fails is NaN.

    BiCGSTAB refines the solution until little is left to correct. On a long chain without
    randomness it can break down, and then plain steps, which always converge, go in between.
    """
    eps = float(jnp.finfo(target.dtype).eps)

    def attempt(carry: PyTree) -> PyTree:
        count, x, active = carry
        residual = target - apply(x)
        scale = magnitude(residual)
        is_exact = scale <= eps * (magnitude(x) + magnitude(target))
        wanted = jnp.where(active, residual / scale, 0)
        goal = eps * _dot(wanted, wanted)
        last = _descend(apply, wanted, goal, STEPS_PER_TRY)
        left = wanted - apply(last.solution)
        helps = _dot(left, left) <= _dot(wanted, wanted) / 4
        x += jnp.where(helps, scale * last.solution, 0)
        is_small = scale * magnitude(last.solution) <= 8 * math.sqrt(eps) * magnitude(x)
        is_reached = helps & (_dot(last.residual, last.residual) <= goal)
        active &= ~((is_reached & is_small) | (is_exact & ~helps))
        is_stuck = active & ~is_reached
        steps = (
            jnp.minimum(STEPS_PER_TRY << jnp.minimum(count, 10), MOST_PLAIN_STEPS) * is_stuck.any()
        )
        x = lax.fori_loop(
            0, steps, lambda _, x: x + jnp.where(is_stuck, 0.9 * (target - apply(x)), 0), x
        )
        return count + 1, x, active & jnp.isfinite(scale)

    first = (
        jnp.int32(0),
        jnp.zeros_like(target) if guess is None else guess,
        jnp.ones(target.shape[-1], bool),
    )
    _, x, active = lax.while_loop(
        lambda carry: (carry[0] < MOST_TRIES) & carry[2].any(), attempt, first
    )
    return jnp.where(active | ~jnp.isfinite(magnitude(target) + target.sum(axis=0)), jnp.nan, x)


def _descend(apply: Operator, target: Array, goal: Array, most_steps: int) -> _Iterate:
    """Step until the squared residual is within `goal`, or the recurrence breaks down."""

    def step(carry: tuple[int, Bool[Array, " R"], _Iterate]) -> PyTree:
        count, active, last = carry
        overlap = _dot(target, last.residual)
        direction = last.residual + overlap * last.kept
        image = apply(direction)
        slope = _dot(target, image)
        halfway = last.residual - overlap / slope * image
        turned = apply(halfway)
        length = _dot(turned, turned)
        damping = _dot(turned, halfway) / jnp.where(length > 0, length, 1)
        new = _Iterate(
            last.solution + overlap / slope * direction + damping * halfway,
            halfway - damping * turned,
            (direction / damping - image) / slope,
        )
        error = _dot(new.residual, new.residual)
        active &= jnp.isfinite(error)
        new = jax.tree.map(lambda a, b: jnp.where(active, a, b), new, last)
        return count + 1, active & (error > goal), new

    nothing = jnp.zeros_like(target)
    first = 0, _dot(target, target) > goal, _Iterate(nothing, target, nothing)
    last = lax.while_loop(lambda carry: (carry[0] < most_steps) & carry[1].any(), step, first)
    return last[2]


def _dot(a: Float[Array, "X R"], b: Float[Array, "X R"]) -> Float[Array, " R"]:
    return (a * b).sum(axis=0)
