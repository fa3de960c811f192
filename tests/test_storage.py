import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from cases import chain

import jaxssp as js
from jaxssp.adversaries import Switching
from jaxssp.runner import record

# Written by the first version with each format. Never replace these files: add new ones.
STORED = Path(__file__).parent / "stored"


def simulate(seeds=3, every=4, **options):
    learners = {"=a/b é%2F": js.MDPExp3(), "007": js.Uniform()}
    sweep = {"=a/b é%2F.eta": [0.1, 0.5]}
    return js.simulate(
        chain(2),
        learners,
        Switching(every),
        episodes=12,
        seeds=seeds,
        record=3,
        sweep=sweep,
        **options,
    )


def test_results_come_back_whole(tmp_path):
    results, path = simulate(policies=True), tmp_path / "new folder" / "results.nc"
    js.save(results, path)
    assert js.load(path).identical(results)
    js.save(js.load(path).isel(seed=[1]), str(path))
    assert js.load(path).identical(results.isel(seed=[1]))
    assert [file.name for file in path.parent.iterdir()] == ["results.nc"]


def test_a_failed_save_keeps_the_old_file(tmp_path):
    results, path = simulate(), tmp_path / "results.nc"
    js.save(results, path)
    with pytest.raises(TypeError):
        js.save(results.assign_attrs(note={"not": "storable"}), path)
    assert js.load(path).identical(results)


def test_files_that_are_not_ours_are_refused(tmp_path):
    path = tmp_path / "results.nc"
    with pytest.raises(FileNotFoundError):
        js.load(path)
    for write, message in [
        (lambda: path.write_text("seed,regret"), "not a netCDF file"),
        (lambda: xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf"), "did not write it"),
        (
            lambda: xr.Dataset(attrs={"format_version": 2}).to_netcdf(path, engine="h5netcdf"),
            "upgrade",
        ),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            js.load(path)


def test_merged_parts_are_the_whole(tmp_path):
    js.save(simulate([5, 0, 2]), tmp_path / "part.nc")
    merged, whole = js.merge([js.load(tmp_path / "part.nc"), simulate([1, 3, 4])]), simulate(6)
    xr.testing.assert_allclose(merged, whole, atol=1e-5)
    assert merged.attrs["experiment"] == whole.attrs["experiment"]


def test_merge_refuses_overlaps_and_mixtures():
    first, second = simulate([0, 1, 2]), simulate([3, 4, 5])
    for other, message in [
        (simulate([2, 3, 4]), "seed 2 is in entries 0 and 1"),
        (simulate([3, 4, 5], every=5), "adversary.every was 4 and is 5"),
        (second.assign_attrs(stream_version=2), "stream_version was 1 and is 2"),
        (second.isel(episode=[0]), "coordinates.episode"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.merge([first, other])


def test_results_of_format_1_still_open():
    stored = js.load(STORED / "results-1.nc")
    xr.testing.assert_allclose(stored, simulate(), atol=1e-5)
    assert js.merge([stored, simulate([3, 4, 5])]).sizes["seed"] == 6


def test_a_checkpoint_of_format_1_still_opens(tmp_path, monkeypatch):
    """In it, the first learner has finished and the second is half way."""
    shutil.copytree(STORED / "checkpoint-1", tmp_path, dirs_exist_ok=True)
    with np.load(next(tmp_path.glob("finished-*"))) as file:
        assert file["0/runs"].tolist() == [*range(6)]
    monkeypatch.setattr(record, "__version__", "a later one")
    with pytest.warns(UserWarning, match="3 unfinished runs .* finished runs are kept"):
        resumed = simulate(checkpoint=tmp_path)
    xr.testing.assert_allclose(resumed, js.load(STORED / "results-1.nc"), atol=1e-5)
    for path in tmp_path.glob("finished-*"):
        with np.load(path) as file:
            assert (STORED / "checkpoint-1" / path.name).exists() or b'"job": 0' not in file[
                "header"
            ].tobytes()
