"""Masks, pandas' NA and wide integers in users' arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxssp as js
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


def masked(values):
    """With the last entry masked."""
    values = np.array(values, float)
    return np.ma.array(values, mask=np.arange(values.size).reshape(values.shape) == values.size - 1)


def looping(transitions=None, **options):
    transitions = np.full((2, 1, 2), 0.5) if transitions is None else transitions
    return js.MDP.unroll(transitions, layout="state-first", horizon=2, **{"start": 0} | options)


LINK = pd.DataFrame({"from": ["a"], "to": ["b"]})
PRICES = masked([1, 2, 3])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: js.problems.investment(PRICES, 1), r"prices\[2\] is nan"),
        (lambda: js.problems.battery(list(PRICES), 1, 1), r"prices\[2\] is nan"),
        (lambda: js.problems.control(PRICES, 0, 1, 2, 1), r"targets\[2\] is nan"),
        (lambda: js.problems.control([1], np.ma.masked, 1, 2, 1), "must be finite"),
        (lambda: js.problems.inventory(3, list(PRICES), horizon=1), r"costs\[2\] is nan"),
        (lambda: js.problems.inventory(3, 1, masked([0.5, 0.5])), r"demand\[1\] is nan"),
        (lambda: js.problems.routing(LINK, "a", "b", times=[masked([1])]), "is nan"),
        (lambda: js.MDP.from_layers([masked([[[0.5, 0.5]]])]), "state 1 is nan"),
        (lambda: looping(list(masked(np.full((2, 1, 2), 0.5)))), "state 1 is nan"),
        (lambda: looping([sparse.csr_array([[1, 0]]), masked([[0, 1]])]), "state 1 is nan"),
        (lambda: looping(start=masked([0.5, 0.5])), "state 1 is nan"),
        (lambda: looping(start=np.ma.masked), "start must be a whole number"),
        (lambda: looping(available=masked([[1], [1]])), "must hold booleans"),
        (lambda: looping().with_transitions([masked(np.ones((2, 1, 2)))] * 2), "is nan"),
        (lambda: js.read_rewards({0: 1, 1: np.ma.masked}, looping()), "is missing"),
        (lambda: js.read_rewards({0: 1}, looping(), default=np.ma.masked), "one number"),
        (lambda: js.problems.battery(pd.date_range("2026", periods=24)), "holds datetime"),
    ],
)
def test_a_masked_entry_is_refused_as_nan_is(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_table_shows_masks_and_spreads_pairs_over_the_layers():
    table = looping().to_frame(x=masked([[3], [4]]), n=np.ones((2, 2), int))
    np.testing.assert_array_equal(table.x, [3, np.nan, 3, np.nan])
    assert table.n.dtype == int


def test_large_whole_prices_keep_their_value():
    mdp, market = js.problems.battery(np.array([5, 3 * 10**9]), 1, 2)
    assert js.simulate(mdp, js.Uniform(), market).bounds[1] == pytest.approx(3e9, 1e-5)
