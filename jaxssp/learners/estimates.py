"""The transitions as they were counted."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxssp.backend.arrays import sum_of
from jaxssp.backend.kernel import fenced
from jaxssp.model.dynamics import Layer
from jaxssp.model.task import BatchTask


class Estimate(NamedTuple):
    """One layer of `M / N`, or, with layered fields, all of them.

    The division is left until after the sum, so that an episode changes only its path's counts.
    """

    moves: Int[Array, "S A K R"]
    visits: Int[Array, "S A R"]

    @classmethod
    def of(
        cls, task: BatchTask, moves: Int[Array, "L S A K R"], visits: Int[Array, "L S A R"]
    ) -> Self:
        return cls(*map(task.dynamics.layout.split, (moves, visits)))

    def expect(self, layer: Layer, values: Float[Array, "S_next R"]) -> Float[Array, "S A R"]:
        """The mean of `values` over each row's moves, or 0 if it has none."""
        by_slot = layer.by_slot(values)
        total = sum_of(jnp.multiply, self.moves[:, :, : by_slot.shape[2]], by_slot, axis=2)
        return fenced(total) / self.divisor(values)

    def divisor(self, like: Float[Array, "..."]) -> Float[Array, "S A R"]:
        """`max(1, N)`."""
        return jnp.maximum(self.visits, 1).astype(like.dtype)

    def error(self, like: Float[Array, "..."]) -> Float[Array, "S A R"]:
        """`1 / sqrt(max(1, N))`."""
        return fenced(lax.rsqrt(fenced(self.divisor(like))))
