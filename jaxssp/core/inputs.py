"""Users' arrays, without what NumPy or JAX would silently drop or wrap."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

_NUMBERS = frozenset({bool, int, float})


def plain_array(value: object) -> np.ndarray | jax.Array:
    """`value` as an array that keeps its numbers on the way into JAX.

    Masked entries and pandas' NA become NaN, at any depth of lists. 64-bit integers become float64,
    since JAX would wrap them to 32 bits. Any other array keeps its dtype and is not copied, so a
    memory map stays one. JAX arrays and tracers pass through.

    Raises:
        ValueError: If the rows are ragged.
        TypeError: If an entry is an object that is no number.
    """
    if isinstance(value, jax.Array | Tracer):
        return value
    if isinstance(value, list | tuple) and not _NUMBERS.issuperset(map(type, value)):
        rows = [plain_array(row) for row in value]
        if any(isinstance(row, Tracer) for row in rows):
            return jnp.asarray(rows)
        value = rows
    array = value if isinstance(value, np.memmap) else np.asarray(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        array = np.where(np.ma.getmaskarray(value), np.nan, array)
    if array.dtype == object:
        import pandas as pd  # slow to import, and only here can its NA be

        return np.where(pd.isna(array), np.nan, array).astype(np.float64)
    is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize == 8
    return np.asarray(array, np.float64) if is_wide_integer else array
