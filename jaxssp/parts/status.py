"""How a learner reports a failure."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxssp.backend.calls import batched
from jaxssp.core.checks import as_float
from jaxssp.core.settings import Settings


class Status(Settings):
    """Whether all has gone well. Keep it anywhere in a learner's state.

    Once it is not `ok`, `simulate` raises a `SimulationError` that gives `failure` as the cause,
    and `run` returns NaN. The parts that can fail hold their own.
    """

    failure: str
    ok: Bool[Array, ""]

    @classmethod
    def watching_for(cls, failure: str, ok: Bool[ArrayLike, ""] = True) -> Self:
        """A new status."""
        return cls(failure, jnp.asarray(ok, bool))

    def requiring(self, condition: Bool[ArrayLike, ""]) -> "Status":
        """The status after one more check. A failure is final."""
        return Status(self.failure, self.ok & condition)


@batched
def nan_unless(condition: Bool[ArrayLike, "..."], values: ArrayLike) -> Float[Array, "..."]:
    """`values` as floats, with NaN where `condition` fails. Only that trips `jax_debug_nans`."""
    return jnp.where(condition, as_float(values), jnp.nan)
