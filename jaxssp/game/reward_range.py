"""The bounds of an adversary's rewards: checked if given, and otherwise inferred."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxssp.core.checks import default_float, is_traced
from jaxssp.core.types import EitherArray
from jaxssp.model.mdp import MDP

# A range of rewards must hold at least this many floats.
FEWEST_LEVELS = 100

_by_former_rule = contextvars.ContextVar("by_former_rule", default=False)


def earning_pairs(mdp: MDP) -> Bool[Any, "L S A"]:
    """The pairs whose rewards count, in any MDP of a stack."""
    return (mdp.available & ~mdp.added[..., None]).reshape(-1, *mdp.shape).any(axis=0)


def checked_bounds(owner: str, bounds: tuple[float, float]) -> tuple[float, float]:
    if is_traced(bounds):
        low, high = bounds
        return low, high
    pair = np.asarray(bounds)
    if (
        pair.shape != (2,)
        or pair.dtype.kind not in "iuf"
        or not -np.inf < pair[0] < pair[1] < np.inf
    ):
        raise ValueError(f"{owner}'s bounds must be two finite numbers, low < high, not {bounds!r}")
    return float(pair[0]), float(pair[1])


def check_resolution(what: str, low: float | EitherArray, high: float | EitherArray) -> None:
    """Refuse a range so narrow for its size that rounding would wipe out the differences in it."""
    precision = np.finfo(default_float())
    if high - low < FEWEST_LEVELS * precision.eps * max(-low, high):
        raise ValueError(
            f"{what} run from {low:.12g} to {high:.12g}, and {precision.dtype} cannot tell "
            "so narrow a range apart: subtract a constant from the rewards, or enable float64"
        )


def default_bounds(
    table: Float[ArrayLike, "..."], mask: Bool[EitherArray, "..."]
) -> tuple[Float[Any, ""], Float[Any, ""]]:
    """(0, 1) or else (-1, 0) if the values fit; otherwise their range, of width 1 if constant.

    A tighter range would tell the learner how far apart the rewards are. Values that are not finite
    are left out here, and refused in the episode that meets them.
    """
    xp = jnp if is_traced(table, mask) else np
    rows = xp.asarray(table).reshape(-1, *mask.shape)
    low, high = np.inf, -np.inf
    slab = len(rows) if xp is jnp else max(2**22 // mask.size, 1)
    for first in range(0, len(rows), slab):
        values = rows[first : first + slab].astype(float)
        counted = mask & xp.isfinite(values)
        low = xp.minimum(low, values.min(where=counted, initial=np.inf))
        high = xp.maximum(high, values.max(where=counted, initial=-np.inf))
    if xp is np and high > low:
        check_resolution("the rewards", low, high)
    gains, losses = (low >= 0) & (high <= 1), (low >= -1) & (high <= 0)
    if _by_former_rule.get():
        gains, losses = (low > high) | (gains & (high - low >= 0.1 - 1e-7)), False
    floor = xp.where(gains, 0.0, xp.where(losses, -1.0, low))
    return floor, xp.where(gains | losses | (high == low), floor + 1, high)


@contextlib.contextmanager
def former_rule() -> Iterator[None]:
    """Infer bounds as 0.1.0 did, whose checkpoints do not record them."""
    token = _by_former_rule.set(True)
    try:
        yield
    finally:
        _by_former_rule.reset(token)
