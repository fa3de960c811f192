"""The pictures in the output folder."""

import math
from collections.abc import Iterator

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxssp import plot
from jaxssp.model.mdp import MDP
from jaxssp.plot import style
from jaxssp.results.summary import final_regret, swept_settings
from jaxssp.solvers.flows import occupancy

MOST_PANELS = 24


def figures(results: xr.Dataset, mdp: MDP | None) -> Iterator[tuple[str, Figure]]:
    """Each file's name and figure."""
    settings = swept_settings(results)
    results = results.isel({name: 0 for name in settings if results.sizes[name] == 1})
    settings = swept_settings(results)
    best, title = _at_best_settings(results)

    figure, (ax,) = _panels(1)
    plot.regret(best, ax=ax).set_title(title, size="medium", **style.AS_TYPED)
    yield "regret.png", figure
    if len(settings) == 1:
        figure, (ax,) = _panels(1)
        plot.sweep(results, ax=ax)
        yield "sweep.png", figure
    elif len(settings) == 2:
        yield "sweep.png", _heatmaps(results)
    if mdp is not None and "policy" in results:
        yield "policies.png", _policies(best, mdp)


def _panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    size = (7.0, 4.4) if count == 1 else (5.5 * columns, 3.8 * rows)
    figure = Figure(size, dpi=130, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _at_best_settings(results: xr.Dataset) -> tuple[xr.Dataset, str]:
    """Each learner at its own best point of a sweep, named after it, and a title that says so."""
    settings = swept_settings(results)
    if not settings:
        return results, ""
    # Regrets against different adversaries are not to be compared.
    fixed = {name: results[name].values[0] for name in settings if name.startswith("adversary.")}
    results = results.sel(fixed, drop=True)
    chosen: list[xr.Dataset] = []
    for name in results["learner"].values:
        own = results.sel(learner=[name])
        mean = final_regret(own).mean("seed")
        own = own.isel({dim: int(i) for dim, i in mean.argmin(...).items() if dim != "learner"})
        matter = style.settings_that_matter(mean, [s for s in settings if s not in fixed])
        label = ", ".join([str(name), *style.point_text({key: own[key] for key in matter})])
        chosen.append(own.drop_vars(settings, errors="ignore").assign_coords(learner=[label]))
    words = ["each learner at its best settings"] if len(fixed) < len(settings) else []
    return xr.concat(chosen, "learner"), ", ".join([*words, *style.point_text(fixed)])


def _heatmaps(results: xr.Dataset) -> Figure:
    names = results["learner"].values[:MOST_PANELS]
    figure, axes = _panels(len(names))
    means = final_regret(results).mean("seed")
    limits = float(means.min()), float(means.max())
    for name, ax in zip(names, axes, strict=True):
        plot.heatmap(results, learner=str(name), ax=ax, limits=limits)
    return figure


def _policies(results: xr.Dataset, mdp: MDP) -> Figure:
    """For the first seed, since a mean of policies is not what any run plays."""
    names, seed = results["learner"].values[: MOST_PANELS // 2], int(results["seed"][0])
    figure, axes = _panels(2 * len(names), columns=2)
    for name, left, right in zip(names, axes[::2], axes[1::2], strict=True):
        policy = results["policy"].sel(learner=name, seed=seed).values
        plot.policy(mdp, policy, ax=left)
        plot.occupancy(mdp, occupancy(mdp, policy), ax=right)
        left.set_title(f"{name}: final policy of seed {seed}", size="medium", **style.AS_TYPED)
        right.set_title("its occupancy", size="medium")
    return figure
