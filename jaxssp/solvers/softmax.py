"""Policies from logits."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxssp.backend.arrays import rough_max_over, stored, sum_over
from jaxssp.core.checks import default_float


class Softmax(NamedTuple):
    """The log of the normaliser is `top + log(norm)`."""

    policy: Float[Array, "S A R"]
    top: Float[Array, "S R"]
    norm: Float[Array, "S R"]


def softmax(logits: Float[Array, "S A R"]) -> Softmax:
    top = stored(rough_max_over(lax.stop_gradient(logits), axis=1))  # a NaN shows in the weights
    weights = jnp.exp(logits - top[:, None])
    norm = sum_over(weights, axis=1)
    return Softmax(weights / norm[:, None], top, norm)


def even_logits(allowed: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    """0 for the allowed actions and -inf for the others, whose probability stays exactly 0."""
    return jnp.where(allowed, 0, -jnp.inf).astype(default_float())
