"""The library's own arithmetic broadcasts and mixes types, whatever a user forbids in theirs."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """A context, or a decorator, in which JAX promotes ranks and types as it does by default."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
