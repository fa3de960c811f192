"""The bounds of an adversary's rewards: checked if given, and otherwise inferred."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxssp.core.checks import default_float, is_traced
from jaxssp.model.mdp import MDP

# A range of rewards must hold at least this many floats.
FEWEST_LEVELS = 100


def earning_pairs(mdp: MDP) -> Bool[Any, "L S A"]:
    """The pairs whose rewards count, in any MDP of a stack."""
    return (mdp.available & ~mdp.added[..., None]).reshape(-1, *mdp.shape).any(axis=0)


def checked_bounds(owner: str, bounds: Any) -> Any:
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


def check_resolution(what: str, low: Any, high: Any) -> None:
    """Refuse a range so narrow for its size that rounding would wipe out the differences in it."""
    precision = np.finfo(default_float())
    if high - low < FEWEST_LEVELS * precision.eps * max(-low, high):
        raise ValueError(
            f"{what} run from {low:.12g} to {high:.12g}, and {precision.dtype} cannot tell "
            "so narrow a range apart: subtract a constant from the rewards, or enable float64"
        )


def default_bounds(table: Any, mask: Any) -> Any:
    """(0, 1) if the values fit and span a tenth of it; else their range, of width 1 if constant.

    Values that are not finite are left out here, and refused in the episode that meets them.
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
    # The slack lets 0.3 - 0.2 count as a tenth.
    unit = (low > high) | ((low >= 0) & (high <= 1) & (high - low >= 0.1 - 1e-7))
    return xp.where(unit, 0.0, low), xp.where(unit, 1.0, xp.where(high > low, high, low + 1))
