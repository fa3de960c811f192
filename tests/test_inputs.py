"""Masks, pandas' NA and wide integers in users' arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxssp.core.inputs import plain_array

ROW = np.ma.array([1, 7], mask=[False, True])


@pytest.mark.parametrize(
    "value",
    [
        ROW,
        ROW.astype(np.float32),
        ROW.astype(bool),
        [[ROW]],
        [1, np.ma.masked],
        [1, pd.NA],
        (1, None),
        pd.Series([1, None], dtype="Int64"),
        pd.Series([True, None], dtype="boolean"),
        pd.DataFrame({"a": [1.0], "b": pd.array([None], dtype="Float64")}),
    ],
)
def test_what_is_missing_becomes_nan(value):
    array = plain_array(value)
    assert type(array) is np.ndarray
    np.testing.assert_array_equal(array.ravel(), [1, np.nan])


@pytest.mark.parametrize("value", [[3 * 10**9], np.array([3 * 10**9], np.uint64), 3 * 10**9])
def test_wide_integers_do_not_wrap(value):
    assert jnp.asarray(plain_array(value)).item() == 3e9


def test_other_arrays_are_not_copied(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (3,))
    for array in (mapped, np.ones(3), np.ones(3, bool), np.ones(3, np.int8), jnp.arange(3)):
        assert plain_array(array) is array
    assert jax.grad(lambda x: plain_array([[x, 2 * x], [1, 2]]).sum())(1.0) == 3
