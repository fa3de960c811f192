"""A running total."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.backend.branching import when
from jaxssp.backend.sums import SETTLE_EVERY, Compensated
from jaxssp.core.checks import as_float, check_shape


class Sum(NamedTuple):
    """A total of arrays that does not drift, as a plain one does after some 10^5 terms in float32.

    Attributes:
        terms: How many have been added.
    """

    digits: Compensated
    terms: Int[Array, ""]

    @classmethod
    def zeros(cls, shape: Sequence[int] = ()) -> Self:
        """An empty sum."""
        return cls.starting_at(jnp.zeros(shape))

    @classmethod
    def starting_at(cls, first: Float[ArrayLike, "..."]) -> Self:
        """A sum that has this value before its first term."""
        return cls(Compensated.starting_at(as_float(first)), jnp.zeros((), jnp.int32))

    @property
    def value(self) -> Float[Array, "..."]:
        """The total."""
        return self.digits.total

    def plus(self, term: Float[ArrayLike, "..."]) -> "Sum":
        """With one more term, of the sum's shape."""
        check_shape("a term of this Sum", jnp.shape(term), self.digits.recent.shape)
        digits, terms = self.digits.plus(as_float(term)), self.terms + 1
        return Sum(when(terms % SETTLE_EVERY == 0, digits.settle, digits), terms)
