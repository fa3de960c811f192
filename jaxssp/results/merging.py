"""Joining the results of a job array."""

import json
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from jaxssp.results import comparison
from jaxssp.results.comparison import Experiment

# These may differ between the parts; the result lists all that occur.
CIRCUMSTANCES = ("platform", "jaxssp_version", "jax_version")


def merge(results: Iterable[xr.Dataset]) -> xr.Dataset:
    """Join the results of one experiment for disjoint seeds, in order of seed."""
    parts = [results] if isinstance(results, xr.Dataset) else list(results)
    if not parts:
        raise ValueError("there are no results to merge")
    for i, part in enumerate(parts):
        if (
            not isinstance(part, xr.Dataset)
            or "experiment" not in part.attrs
            or "seed" not in part.dims
        ):
            raise TypeError(f"entry {i} is not what simulate or load returned, with its seeds")
    _check_one_experiment(parts)
    seeds = np.sort(np.concatenate([part["seed"].values for part in parts]))
    repeated = seeds[1:][seeds[1:] == seeds[:-1]]
    if repeated.size:
        holders = [str(i) for i, part in enumerate(parts) if repeated[0] in part["seed"].values]
        raise ValueError(f"seeds overlap: seed {repeated[0]} is in entries {' and '.join(holders)}")

    order = {name: parts[0][name] for name in parts[0].xindexes if str(name) != "seed"}
    parts = [part.sel(order) for part in parts]
    merged = xr.concat(
        parts, "seed", data_vars="minimal", coords="minimal", compat="equals", join="exact"
    )
    for name in CIRCUMSTANCES:
        met = {value for part in parts for value in part.attrs[name].split(", ")}
        merged.attrs[name] = ", ".join(sorted(met))
    experiments = [json.loads(part.attrs["experiment"]) for part in parts]
    merged.attrs["experiment"] = json.dumps(comparison.joined(experiments))
    return merged.sortby("seed")


def _check_one_experiment(parts: Sequence[xr.Dataset]) -> None:
    """Compare all pairs, since two parts may each agree with a third that records less."""
    distinct: dict[int, Experiment] = {}
    by_source = False
    for j, later in enumerate(map(_experiment, parts)):
        for i, earlier in distinct.items():
            bounds = [_bounds(parts[i], earlier, later), _bounds(parts[j], later, earlier)]
            if "bounds" in earlier and "bounds" not in later:
                bounds.reverse()
            if changed := comparison.conflicts(earlier, later) or comparison.bounds_conflict(
                *bounds
            ):
                raise ValueError(f"entries {i} and {j} are different experiments: {changed}")
            by_source |= comparison.is_judged_by_source(earlier, later)
        if later not in distinct.values():
            distinct[j] = later
    if by_source:
        warnings.warn(f"Some of these results are from {comparison.BY_SOURCE}", stacklevel=3)


def _bounds(results: xr.Dataset, experiment: Experiment, other: Experiment) -> object:
    """As used. Results of 0.1.0 keep only the widest of a sweep, but the other part may know."""
    if "bounds" in experiment:
        return experiment["bounds"]
    given = experiment["adversary"].get("bounds") and "adversary.bounds" not in experiment["sweep"]
    former = None if given else other.get(comparison.FORMER_BOUNDS)
    return former or np.asarray(results.attrs["bounds"]).tolist()


def _experiment(results: xr.Dataset) -> Experiment:
    """With what is left of each dimension, since a part may have been sliced."""
    kept = {
        str(name): sorted(np.atleast_1d(results[name].values).tolist())
        for name in results.coords
        if name != "seed"
    }
    selection = {"coordinates": kept, "variables": sorted(map(str, results.data_vars))}
    stream = {"stream_version": int(results.attrs["stream_version"])}
    return json.loads(results.attrs["experiment"]) | stream | selection
