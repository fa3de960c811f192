"""The random stream: every draw is a hash of its run's seed, its purpose and its place.

So no draw depends on other runs, on batching, on the device or on the precision. The hash is
Threefry-2x32, as in JAX. It is spelt out here because JAX's CPU version is a loop that does not
fuse, and takes six times as long.
"""

import enum
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from jaxssp.core.checks import default_float, is_key
from jaxssp.core.types import PyTree

# Raise this with any change that alters a seed's draws.
STREAM_VERSION = 1

Keys = UInt32[Array, "2 *R"]


class Purpose(enum.IntEnum):
    """Large, so that no key collides with one that a user splits or folds from the same seed."""

    LEARNER = 0xF0000001
    PATH = 0xF0000002
    REWARDS = 0xF0000003
    USER = 0xF0000004


def threefry(keys: Keys, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    """Hash the counter `(first, second)` under each run's key (Salmon et al. 2011, 20 rounds)."""
    schedule = (keys[0], keys[1], keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    x = jnp.asarray(first).astype(jnp.uint32) + schedule[0]
    y = jnp.asarray(second).astype(jnp.uint32) + schedule[1]
    for group in range(1, 6):
        for shift in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = ((y << np.uint32(shift)) | (y >> np.uint32(32 - shift))) ^ x
        x = x + schedule[group % 3]
        y = y + schedule[(group + 1) % 3] + np.uint32(group)
    return x, y


def derive(keys: Keys, purpose: Purpose, index: ArrayLike = 0) -> Keys:
    return jnp.stack(threefry(keys, np.uint32(purpose), index))


def uniform(keys: Keys, step: ArrayLike, shape: Sequence[int]) -> Float[Array, "*shape R"]:
    """The table of draws numbered `step`: multiples of 2^-24 strictly between 0 and 1."""
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(*shape, 1)
    bits, _ = threefry(keys, step, places)
    return ((bits >> 8) | 1).astype(jnp.int32).astype(default_float()) * 2.0**-24


def from_jax(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """A JAX key of any kind as the two words of one run."""
    is_array = isinstance(key, jax.Array | np.ndarray)
    holds_keys = is_array and (is_key(key) or (key.dtype == np.uint32 and key.ndim > 0))
    if not holds_keys or jax.random.key_data(key).ndim != 1:
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}")
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def to_jax(words: UInt32[Array, "2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def plain_numbers(array: PyTree) -> PyTree:
    """An array of JAX keys as the words in them, and any other as it is."""
    return jax.random.key_data(array) if is_key(array) else array
