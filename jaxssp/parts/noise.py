"""Random tables that cost little, and can be drawn again from their number."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from jaxssp.backend.calls import batched
from jaxssp.backend.control import apart
from jaxssp.backend.kernel import fenced
from jaxssp.core import random


class Noise(NamedTuple):
    """A numbered sequence of random tables. On a CPU it is several times faster than `jax.random`.

    A draw depends on the key, the table's number and the place in it, and not on the precision.
    """

    words: UInt32[Array, "2"]

    @classmethod
    def of(cls, key: PRNGKeyArray) -> Self:
        """The sequence of this key."""
        return cls(random.from_jax(key))

    def fork(self, number: Int[ArrayLike, ""] = 0) -> "Noise":
        """An independent sequence."""
        return Noise(derived(self.words, number, purpose=random.Purpose.REWARDS))

    def uniform(self, number: Int[ArrayLike, ""], shape: Sequence[int]) -> Float[Array, "..."]:
        """Table `number`: multiples of 2^-24, strictly between 0 and 1."""
        return _table(self.words, number, shape=tuple(shape), exponential=False)

    def exponential(self, number: Int[ArrayLike, ""], shape: Sequence[int]) -> Float[Array, "..."]:
        """Minus the log of table `number`: exponential draws with mean 1."""
        return _table(self.words, number, shape=tuple(shape), exponential=True)


@batched
def derived(keys: random.Keys, index: ArrayLike, *, purpose: random.Purpose) -> random.Keys:
    return random.derive(keys, purpose, index)


@batched
def _table(
    keys: random.Keys, number: ArrayLike, *, shape: tuple[int, ...], exponential: bool
) -> Array:
    def draw(keys: random.Keys, number: Array) -> Array:
        # Flat, so that one run's draws fill whole vectors too.
        draws = random.uniform(keys, number, (math.prod(shape),))
        return -jnp.log(fenced(draws)) if exponential else draws

    draws = apart(draw, keys, number)
    return draws.reshape(*shape, draws.shape[-1])
