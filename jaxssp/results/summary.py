"""Means over seeds, with their confidence intervals."""

import json

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

SAME_FOR_ALL = "all seeds give the same result"
ONE_SEED = "one seed gives no interval"


def summarize(results: xr.Dataset, *, level: float = 0.95) -> pd.DataFrame:
    """A row for each learner and point of a sweep, about the last recorded episode.

    `regret` is the mean over `seeds`, and `low` to `high` its Student's t interval at this
    `level`. `best` is the learner with the least mean at the same point, and `difference` the
    mean excess over it. Seeds share their rewards, so `difference_low` to `difference_high` is
    taken from the differences seed by seed. An interval is NaN where the seeds do not vary, and
    `note` says so.
    """
    regret = final_regret(results)
    noise = rounding_of(results).sel(episode=regret["episode"])
    mean, low, high = mean_and_interval(regret, level, noise)
    best = mean.argmin("learner")
    paired = regret - regret.isel(learner=best, drop=True).reset_coords(drop=True)
    difference, least, most = mean_and_interval(paired, level, noise.max("learner"))
    seeds = regret.sizes["seed"]
    columns = {
        "seeds": xr.full_like(mean, seeds, dtype=int),
        "regret": mean,
        "low": low,
        "high": high,
        "best": best.copy(data=regret["learner"].values[best.values]),
        "difference": difference,
        "difference_low": least,
        "difference_high": most,
        "note": xr.where(low.isnull(), ONE_SEED if seeds == 1 else SAME_FOR_ALL, ""),
    }
    return pd.DataFrame(
        {
            name: column.broadcast_like(mean).transpose(*mean.dims).to_series()
            for name, column in columns.items()
        }
    )


def regret_of(results: xr.Dataset, variable: str = "regret") -> xr.DataArray:
    """By learner, swept setting, seed and episode, also where `sel` has dropped a dimension."""
    if not isinstance(results, xr.Dataset) or variable not in results:
        raise TypeError(
            f"results must be the Dataset that simulate or load returned, not "
            f"{type(results).__name__}"
        )
    values = results[variable]
    for name in ("learner", "seed", "episode"):
        if name not in values.coords:
            raise ValueError(
                f"the results have no {name} left: select from them, but do not reduce"
            )
        values = values if name in values.dims else values.expand_dims(name)
    if values.size == 0:
        raise ValueError("the selection from the results is empty")
    return values.transpose("learner", ..., "seed", "episode")


def final_regret(results: xr.Dataset) -> xr.DataArray:
    regret = regret_of(results)
    return regret.isel(episode=int(regret["episode"].values.argmax()))


def swept_settings(results: xr.Dataset) -> list[str]:
    return [str(name) for name in regret_of(results).dims[1:-2]]


def has_switches(results: xr.Dataset) -> bool:
    return bool(json.loads(results.attrs.get("experiment", "{}")).get("switches"))


def regret_name(results: xr.Dataset) -> str:
    return "dynamic regret" if has_switches(results) else "regret"


def rounding_of(results: xr.Dataset) -> xr.DataArray:
    """How far rounding alone can set two seeds apart."""
    reward = regret_of(results, "reward" if "reward" in results else "regret")
    largest = np.maximum(reward.max("seed"), -reward.min("seed"))
    return largest * np.finfo(results.attrs.get("precision", "float64")).eps


def mean_and_interval(
    values: xr.DataArray, level: float, noise: xr.DataArray | float = 0.0
) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """The mean over seeds and its interval, which is NaN where they differ by `noise` at most."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    if values.isnull().any():
        raise ValueError("the regret has missing values: select learners and seeds that were run")
    seeds, mean = values.sizes["seed"], values.mean("seed", skipna=False)
    freedom = max(seeds - 1, 1)
    error = values.std("seed", skipna=False) / np.sqrt(freedom)
    varies = values.max("seed") - values.min("seed") > noise
    half = (stdtrit(freedom, (1 + level) / 2) * error).where(varies)
    return mean, mean - half, mean + half
