"""Results and checkpoints of 0.1.0, which inferred other bounds and recorded no traces."""

import ast
import re
import shutil
from pathlib import Path

import pytest
import released_cases
import xarray as xr
from released_cases import CASES, own

import jaxssp as js
from jaxssp.runner import blocks

STORED = Path(__file__).parent / "stored" / "released-0.1.0"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def released(tmp_path):
    """A case's results. Its checkpoint is then in `tmp_path`."""

    def load(name):
        shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
        return js.load(tmp_path / "results.nc")

    return load


def resumed(call, folder, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks.Block, "advance", lambda _: pytest.fail("a finished run was redone"))
        return call(*arguments, seeds=2, checkpoint=folder)


@pytest.mark.parametrize("name", ["wide", "long-roads"])
def test_those_whose_bounds_stay_resume_and_merge(name, released, tmp_path):
    stored, call = released(name), CASES[name]
    assert resumed(call, tmp_path, {}).equals(stored)
    assert js.merge([stored, call({}, seeds=[2, 3])]).sizes["seed"] == 4


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("narrow", (0.5, 0.59)),
        ("losses", (-0.6, -0.4)),
        ("routing", (-0.4, -0.2)),
        ("control", (-0.3, 0)),
    ],
)
def test_the_others_name_the_bounds_that_continue_them(name, bounds, released, tmp_path):
    stored, call = released(name), CASES[name]
    later, named = call({}, seeds=[2, 3]), set()
    for refused in (
        lambda: js.merge([stored, later]),
        lambda: js.merge([later, stored]),
        lambda: call({}, seeds=2, checkpoint=tmp_path),
    ):
        with pytest.raises(ValueError, match="different experiment") as error:
            refused()
        named.add(ast.literal_eval(re.search(r"bounds=(\(.*\))", str(error.value))[1]))
    (given,) = ({"bounds": pair} for pair in named)
    assert given["bounds"] == pytest.approx(bounds, abs=0.021 * (name == "control"))

    assert resumed(call, tmp_path, given).equals(stored)
    xr.testing.assert_allclose(call(given, seeds=2), stored, atol=1e-6)
    merged = js.merge([stored, call(given, seeds=[2, 3])])
    with pytest.raises(ValueError, match="bounds was"):
        js.merge([merged, call({}, seeds=[4, 5])])
    assert js.merge([stored.isel(seed=[0]), stored.isel(seed=[1])]).identical(stored)


@pytest.mark.parametrize("given", [{}, {"bounds": (-2, 0)}])
def test_a_sweep_is_refused_if_the_bounds_differ_at_any_point(given, released, tmp_path):
    stored, call = released("swept-roads"), CASES["swept-roads"]
    later = call(given, seeds=[2, 3])
    assert later.attrs["bounds"].tolist() == stored.attrs["bounds"].tolist()
    with pytest.raises(ValueError, match="no one `bounds=` serves"):
        js.merge([stored, later])
    with pytest.raises(ValueError, match="no one `bounds=` serves"):
        call(given, seeds=2, checkpoint=tmp_path)


def test_users_classes_are_compared_by_source_with_a_warning(released, tmp_path, monkeypatch):
    stored = released("own")
    with pytest.warns(UserWarning, match="compared by their source"):
        assert resumed(own, tmp_path).equals(stored)
    with pytest.warns(UserWarning, match="compared by their source"):
        assert js.merge([stored, own(seeds=[2, 3])]).sizes["seed"] == 4
    monkeypatch.setattr(released_cases, "GREED", 3.0)
    with pytest.raises(ValueError, match=r"learners\.Greedy\.source"):
        own(seeds=2, checkpoint=tmp_path)
