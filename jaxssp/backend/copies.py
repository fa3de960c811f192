"""JAX's copies of NumPy arrays, which go stale when an array is changed in place.

JAX converts an array once, to 32 bits if need be, and reuses that copy for as long as any cached
trace holds it. It ignores both the array's contents and `jax_enable_x64`, and `jax.clear_caches`
does not reach it (`_canonicalize_ndarray_dtype` in jax/_src/abstract_arrays.py).
"""

import weakref
from collections.abc import Iterable

import jax
import numpy as np


def forget_stale_copies(values: Iterable[object]) -> None:
    """Have JAX read these arrays again, if they no longer are what it made of them."""
    for array in values:
        if not isinstance(array, np.ndarray) or not _is_stale(array):
            continue
        # JAX drops the copy when the array dies, which it hears of through a weak reference.
        for reference in _references_of_jax(array):
            reference.__callback__(reference)
        if _is_stale(array):
            raise ValueError(
                f"a NumPy array of shape {array.shape} was changed in place, and JAX still uses "
                "its earlier values: assign a new array instead"
            )


def is_copied(array: np.ndarray) -> bool:
    """Whether JAX narrows this array. Otherwise its traces share the array's memory."""
    return array.dtype.kind in "iufc" and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype


def _references_of_jax(array: np.ndarray) -> list[weakref.ref[np.ndarray]]:
    """jaxlib's callbacks are made with nanobind. Those of Python code must be left alone."""
    found = weakref.getweakrefs(array)
    return [x for x in found if type(getattr(x, "__callback__", None)).__module__ == "nanobind"]


def _is_stale(array: np.ndarray) -> bool:
    if not _references_of_jax(array):
        return False
    with jax.ensure_compile_time_eval():
        seen = np.asarray(jax.device_put(array))
    with np.errstate(over="ignore"):
        due = np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
    return seen.dtype != due.dtype or not np.array_equal(seen, due, equal_nan=True)
