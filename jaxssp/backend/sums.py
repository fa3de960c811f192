"""Running sums that do not drift. Plain float32 sums lose more than the regret is worth."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxssp.backend.control import when
from jaxssp.core.types import PyTree

SETTLE_EVERY = 32


class Compensated(NamedTuple):
    """The sum `settled + recent`, of arrays or of pytrees of them.

    Terms are added to `recent`, which stays small and so rounds finely. Settling moves into
    `settled` what it can hold, and leaves the exact remainder.
    """

    settled: PyTree
    recent: PyTree

    @classmethod
    def starting_at(cls, first: PyTree) -> Self:
        return cls(first, jax.tree.map(jnp.zeros_like, first))

    @property
    def total(self) -> PyTree:
        return jax.tree.map(jnp.add, self.settled, self.recent)

    def plus(self, term: PyTree) -> "Compensated":
        return Compensated(self.settled, jax.tree.map(jnp.add, self.recent, term))

    def settle(self) -> "Compensated":
        total = self.total
        return Compensated(total, jax.tree.map(_remainder, self.settled, self.recent, total))

    def settle_at_times(self, terms: Int[Array, " R"]) -> "Compensated":
        """Settle once in `SETTLE_EVERY` terms, which is as accurate as always, and far cheaper."""
        return when((terms % SETTLE_EVERY == 0).any(), Compensated.settle, self)


def _remainder(a: Array, b: Array, rounded: Array) -> Array:
    """Knuth's two-sum: `a + b - rounded`, exactly. A logit of -inf has none."""
    b_kept = rounded - a
    return jnp.where(jnp.isinf(a), 0, (a - (rounded - b_kept)) + (b - b_kept))
