"""Odd names, damaged files, full disks and files that another program holds."""

import errno
import os
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import jaxssp as js
from jaxssp.cli import main

EXPERIMENT = """
episodes = 4
learners = ["Uniform"]
problem = { name = "chain", layers = 1 }
adversary = { name = "Switching", every = 2 }
"""


def simulate(name="Uniform", **options):
    mdp, adversary = js.problems.chain(1), js.adversaries.Switching(2)
    return js.simulate(mdp, {name: js.Uniform()}, adversary, episodes=4, **options)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("error::xarray.SerializationWarning")
@pytest.mark.parametrize(
    "text", ["η", "a\0%00b", "a\0", "\udc80", "", ".", "a b", "%", "a/b", "__values__"], ids=ascii
)
def test_any_text_comes_back(text):
    diagnostic = xr.Dataset(
        {text: ("learner", [1.0, 2.0], {"note": text}), "failure": ("learner", [text, "50%25"])},
        {"learner": [text, "other"]},
        {"experiment": text, "notes": [text, "more"]},
    )
    swept = xr.Dataset({"regret": ((text,), [1.0, 2.0])}, {text: [text, "other"]})
    for results in (diagnostic, swept, swept.isel({text: 1})):
        js.save(results, "results.nc")
        loaded = js.load("results.nc")
        xr.testing.assert_identical(loaded, results.assign_attrs(format_version=1))
        assert [[*x] for x in loaded.indexes.values()] == [[*x] for x in results.indexes.values()]


def test_a_learner_with_a_nul_in_its_name_is_saved_and_merged():
    js.save(simulate("a\0b"), "results.nc")
    merged = js.merge([js.load("results.nc"), simulate("a\0b", seeds=[1])])
    assert merged.regret.sel(learner="a\0b").shape == (2, 4)


def test_other_readers_see_plain_names_and_checksums():
    js.save(xr.Dataset({"regret": ("η", [1.0, 2.0])}, {"η": ["50%", "é"]}), "results.nc")
    plain = xr.load_dataset("results.nc", engine="h5netcdf")
    assert plain["η"].values.tolist() == ["50%", "é"]
    assert plain["regret"].encoding["fletcher32"]
    with h5py.File("results.nc", "r+") as file:
        file.attrs["note"] = "added later"
    assert js.load("results.nc").attrs["note"] == "added later"


def test_a_flipped_bit_anywhere_is_refused():
    results, path = simulate(), Path("results.nc")
    js.save(results, path)
    good = path.read_bytes()
    telling = [results.regret.values.tobytes(), b"Uniform", b'"episodes": 4']
    anywhere = np.random.default_rng(0).integers(len(good) - 64, size=300)
    for place in [*map(good.index, telling), *anywhere, len(good) - 1]:
        damaged = bytearray(good)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"results\.nc is damaged"):
            js.load(path)


@pytest.mark.parametrize("name", ["results.nc", "summary.csv", "resolved.toml", "regret.png"])
def test_a_full_disk_names_the_file(name, monkeypatch):
    def fill_up(descriptor):
        if any(Path("out").glob(f".{name}.*")):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_up)
    Path("small.toml").write_text(EXPERIMENT)
    result = CliRunner().invoke(main, ["run", "small.toml", "--out", "out"])
    assert result.exit_code == 1
    assert f"Error: {Path('out', name)}: No space left on device" in result.output
    assert not any(Path().glob("out/.*"))


@pytest.fixture
def hold(monkeypatch):
    """Have a file that exists resist so many replacements, as an open one does on Windows."""
    replace = os.replace

    def hold(name, times):
        refusals = iter(range(times))

        def resist(source, target):
            is_held = Path(target).name == name and Path(target).exists()
            if is_held and next(refusals, None) is not None:
                raise PermissionError(errno.EACCES, "Access is denied", str(source))
            replace(source, target)

        monkeypatch.setattr(os, "replace", resist)

    monkeypatch.setattr(time, "sleep", lambda _: None)
    return hold


def test_a_held_file_is_waited_for_and_else_the_new_one_is_kept_beside_it(hold):
    js.save(simulate("first"), "results.nc")
    hold("results.nc", 3)
    js.save(simulate("second"), "results.nc")
    hold("results.nc", 1000)
    with pytest.raises(OSError, match=r"open in another program.* results\.nc\.new: 'results\.nc'"):
        js.save(simulate("third"), "results.nc")
    found = {name: js.load(name).learner.item() for name in os.listdir()}
    assert found == {"results.nc": "second", "results.nc.new": "third"}


def test_a_held_checkpoint_does_not_end_the_run(hold):
    hold("running-0.checkpoint.npz", 1000)
    with pytest.warns(UserWarning, match="open in another program.* The run goes on"):
        results = simulate(checkpoint="saved")
    assert results.identical(simulate())
    hold("running-0.checkpoint.npz", 0)
    assert results.identical(simulate(checkpoint="saved"))
