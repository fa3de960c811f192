"""Regret against the episode."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from jaxssp.core.checks import check_choice, suggestion
from jaxssp.plot import style
from jaxssp.results.summary import (
    has_switches,
    mean_and_interval,
    regret_name,
    regret_of,
    swept_settings,
)

if TYPE_CHECKING:
    from jaxssp.parts.bounds import Bound

LEVELS = {"seeds": 0.9, "interval": 0.95}


def regret(
    results: xr.Dataset,
    *,
    ax: Axes | None = None,
    log: bool = False,
    band: str = "seeds",
    level: float | None = None,
    bounds: Mapping[str, "Bound"] | None = None,
) -> Axes:
    """The mean regret over seeds, with a line for each learner and point of a sweep.

    Args:
        results: What `simulate` returned, or a selection from it.
        ax: Where to draw; by default, a new figure.
        log: Whether both axes are logarithmic. That of regret is a symmetric log if some mean is
            not positive, so that no point is dropped.
        band: "seeds" for the range that holds the middle seeds, or "interval" for the confidence
            interval of the mean.
        level: The share of the seeds, by default 0.9, or the confidence, by default 0.95.
        bounds: What `learner.bound(...)` returned, by the learner's name in the results.
    """
    check_choice("band", band, list(LEVELS))
    level = LEVELS[band] if level is None else level
    values = regret_of(results).sortby("episode")
    bands = _bands(values, band, level)
    lines = style.lines_of(values, swept_settings(results))
    names = [str(name) for name in values["learner"].values]
    for name in set(bounds or ()) - set(names):
        raise ValueError(f"bounds: no learner is called {name!r}; {suggestion(name, names)}")
    if bounds and has_switches(results):
        raise ValueError(
            "bounds are against the best fixed policy, but these results have switches"
        )

    ax = style.axes_or_new(ax)
    entries, colours = style.legend_entries(ax), {}
    episodes = values["episode"].values
    for label, place in lines:
        line = style.draw_mean(ax, episodes, [part.sel(place) for part in bands], label)
        entries.append((line, label))
        colours.setdefault(place["learner"], line.get_color())
    last = int(results.attrs.get("episodes", episodes[-1]))
    for name, bound in (bounds or {}).items():
        entries.append(_draw_bound(ax, name, bound, (episodes[0], last), colours[name]))

    if log:
        ax.set_xscale("log")
        style.use_log_regret(ax)
    ax.set_xlabel("episode")
    ax.set_ylabel(f"{regret_name(results)}\n{_caption(values.sizes['seed'], band, level)}")
    ax.grid(alpha=0.25)
    style.show_legend(
        ax, entries, style.KNOWLEDGE if "knows_transitions" in values.coords else None
    )
    return ax


def _bands(values: xr.DataArray, band: str, level: float) -> list[xr.DataArray]:
    mean, low, high = mean_and_interval(values, level)
    if band == "seeds":
        low, high = (values.quantile((1 + side * level) / 2, "seed") for side in (-1, 1))
    return [mean, low, high]


def _caption(seeds: int, band: str, level: float) -> str:
    if seeds == 1:
        return "one seed"
    if band == "seeds":
        return f"mean and middle {100 * level:g}% of {seeds:,} seeds"
    return f"mean of {seeds:,} seeds, {100 * level:g}% interval"


def _draw_bound(
    ax: Axes, name: str, bound: "Bound", span: tuple[int, int], colour: ColorType
) -> tuple[Line2D, str]:
    """A bound speaks of the last episode alone: a mark there, and a level to guide the eye."""
    if not hasattr(bound, "holds"):
        raise TypeError(f"bounds[{name!r}] must be what learner.bound(...) returned, not {bound!r}")
    if bound.value is None:
        return Line2D([], [], linestyle=""), textwrap.fill(
            f"{name} has no bound: {bound.reason}", 48
        )
    label = f"{name}: bound {bound.holds}"
    look = {"color": colour, "linestyle": ":", "marker": "v", "markevery": [1]}
    return ax.plot(span, [float(bound.value)] * 2, label=label, **look)[0], label
