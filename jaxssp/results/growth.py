"""How fast regret grows: the slope of its logarithm, with a bootstrap interval."""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr
from jaxtyping import Float

from jaxssp.core.checks import check_number, suggestion, whole_number

Results = xr.Dataset | xr.DataArray


def growth_exponent(
    results: Results | Iterable[Results],
    *,
    over: str = "episode",
    worst_over: str | Sequence[str] = (),
    level: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> xr.Dataset:
    """Fit `mean regret = c T^exponent` by least squares in logs.

    Args:
        results: A list of `simulate`'s results, one for each horizon and with the same seeds, whose
            last episodes are used. A single result is fitted over all its recorded episodes: that
            describes one run's curve, with a learner that was tuned for its end alone.
        over: The dimension that holds `T`, or any other size, such as a number of layers.
        worst_over: Dimensions, such as a sweep's, along which the largest mean is taken.
        level: The coverage of the interval.
        resamples: How often the seeds are resampled. All horizons share each resample.
        seed: The resampling's own seed.

    Returns:
        `exponent` and its interval, `low` to `high`, by learner and any other dimension. The
        interval is NaN for a single seed, and infinite if the mean's sign is in doubt.

    Raises:
        ValueError: A mean regret is not positive, so that it has no logarithm.
    """
    check_number("level", level, positive=True, most=1)
    resamples = whole_number("resamples", resamples, least=100, most=10**6)
    worst = [worst_over] if isinstance(worst_over, str) else list(worst_over)
    regret = _regret(results) if isinstance(results, Results) else _last_regrets(results, worst)
    log_sizes = np.log(_sizes(regret, over, worst))
    means = regret.mean("seed", skipna=False).max(worst, skipna=False).transpose(..., over)
    _refuse_non_positive(means)

    table = regret.transpose(*means.dims, *worst, "seed").to_numpy().astype(float)
    table, seeds = table.reshape(*means.shape, -1, table.shape[-1]), table.shape[-1]
    rng = np.random.default_rng(whole_number("seed", seed, least=0, most=2**53))
    weights = (np.bincount(rng.integers(seeds, size=seeds), None, seeds) for _ in range(resamples))
    slopes = np.array([_slope(log_sizes, (table @ w).max(axis=-1)) for w in weights])
    # A resample that has no slope counts against both ends.
    low, high = (
        np.quantile(np.where(np.isnan(slopes), side * np.inf, slopes), q, axis=0, method="nearest")
        for side, q in ((-1, (1 - level) / 2), (1, (1 + level) / 2))
    )
    known = 1.0 if seeds > 1 else np.nan
    fit = {
        "exponent": _slope(log_sizes, means.to_numpy()),
        "low": known * low,
        "high": known * high,
    }
    cells = means.isel({over: 0}, drop=True)
    return xr.Dataset({k: (cells.dims, v) for k, v in fit.items()}, cells.coords, {"level": level})


def _regret(results: Results) -> xr.DataArray:
    if not isinstance(results, Results):
        raise TypeError(f"expected results of jaxssp.simulate, not {type(results).__name__}")
    return results["regret"] if isinstance(results, xr.Dataset) else results


def _last_regrets(results: Iterable[Results], worst: list[str]) -> xr.DataArray:
    # A grid of hard instances may be scaled with the horizon, so its labels need not agree.
    ends = [_regret(r).isel(episode=[-1]).drop_vars(worst, errors="ignore") for r in results]
    if not ends:
        raise ValueError("there are no results to fit")
    try:
        return xr.concat(ends, "episode", join="exact", coords="minimal", compat="equals")
    except ValueError as error:
        raise ValueError(f"the horizons need the same learners, seeds and sweep: {error}") from None


def _sizes(regret: xr.DataArray, over: str, worst: list[str]) -> Float[np.ndarray, " N"]:
    for name in ("seed", over, *worst):
        if name not in regret.dims:
            known = suggestion(name, map(str, regret.dims))
            raise ValueError(f"the regret has no dimension {name!r}; {known}")
    if len({"seed", over, *worst}) < 2 + len(worst):
        raise ValueError("over, worst_over and 'seed' must be different dimensions")
    sizes = regret[over].to_numpy()
    if sizes.dtype.kind not in "iuf" or not (sizes > 0).all() or len(set(sizes)) < 2:
        raise ValueError(f"a fit needs two or more positive values of {over!r}, not {sizes}")
    return sizes.astype(float)


def _refuse_non_positive(means: xr.DataArray) -> None:
    if (bad := ~((means > 0) & np.isfinite(means)).to_numpy()).any():
        index = np.argwhere(bad)[0]
        cell = means[tuple(index)]
        place = ", ".join(
            f"{d} = {means[d].item(i)!r}" for d, i in zip(means.dims, index, strict=True)
        )
        raise ValueError(
            f"the mean regret at {place} is {cell.item():g}, but a fit needs a positive one"
        )


def _slope(x: Float[np.ndarray, " N"], means: Float[np.ndarray, "*cells N"]) -> np.ndarray:
    """NaN where a mean is not positive."""
    centred = x - x.mean()
    return np.log(np.where(means > 0, means, np.nan)) @ centred / (centred @ centred)
