"""Regret bounds."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import ArrayLike

EVERY_RUN = "on every run"
IN_THE_MEAN = "in the mean"


class Bound(NamedTuple):
    """An upper bound on the regret against the best fixed policy, or the reason there is none.

    Attributes:
        value: The bound, or None.
        holds: "on every run", against any adversary, or "in the mean" over seeds, against one that
            is not adaptive. With cycles, it may name a further condition. None where `value` is.
        reason: Why `value` is None.
    """

    value: float | None
    holds: str | None
    reason: str = ""

    @classmethod
    def none(cls, reason: str) -> Self:
        """No bound, for this reason."""
        return cls(None, None, reason)


NO_BOUND_FOR_A_LEADER = Bound.none(
    "without noise, a leader has linear regret on alternating rewards"
)


def trade_off(
    distance: ArrayLike, eta: ArrayLike | None, variation: ArrayLike, holds: str
) -> Bound:
    """The usual `distance / eta + eta variation`, summed over layers if these have one each."""
    distance, rate, variation = np.broadcast_arrays(distance, np.asarray(eta), variation)
    if ((rate == 0) & (distance > 0)).any():
        return Bound.none("with eta = 0 nothing is learnt")
    return Bound(float((distance / np.where(rate > 0, rate, 1) + rate * variation).sum()), holds)
