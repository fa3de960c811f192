"""Final regret against the settings of a sweep."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxssp.core.checks import suggestion
from jaxssp.plot import style
from jaxssp.results.summary import final_regret, mean_and_interval, regret_name, swept_settings

MOST_TICKS = 12
MOST_NUMBERED_CELLS = 64


def sweep(
    results: xr.Dataset,
    setting: str | None = None,
    *,
    ax: Axes | None = None,
    log: bool = False,
    level: float = 0.95,
) -> Axes:
    """The mean final regret, with its confidence interval, against one swept setting.

    `setting` may be left out if there is only one. Any others give a line for each value. Its
    axis is logarithmic if its values are positive and span a factor of 10, and that of regret if
    `log` is set.
    """
    values, settings = final_regret(results), swept_settings(results)
    (setting,) = _chosen(results, setting=setting)
    is_numeric = values[setting].dtype.kind in "iuf"
    values = values.sortby(setting) if is_numeric else values
    bands = mean_and_interval(values, level)
    lines = style.lines_of(values, [name for name in settings if name != setting])

    ax = style.axes_or_new(ax)
    entries, labels = style.legend_entries(ax), values[setting].values
    x = labels if is_numeric else np.arange(len(labels))
    for i, (label, place) in enumerate(lines):
        marker = style.MARKERS[1 + i // (len(style.COLOURS) - 1) % (len(style.MARKERS) - 1)]
        band = [part.sel(place) for part in bands]
        entries.append((style.draw_mean(ax, x, band, label, marker=marker, markevery=1), label))

    if not is_numeric:
        ax.set_xticks(x, [style.value_text(label) for label in labels], **style.AS_TYPED)
    elif 0 < 10 * x[0] <= x[-1]:
        ax.set_xscale("log")
    if log:
        style.use_log_regret(ax)
    ax.set_xlabel(setting, **style.AS_TYPED)
    ax.set_ylabel(_caption(results))
    ax.grid(alpha=0.25)
    style.show_legend(
        ax, entries, style.KNOWLEDGE if "knows_transitions" in values.coords else None
    )
    return ax


def heatmap(
    results: xr.Dataset,
    x: str | None = None,
    y: str | None = None,
    *,
    learner: str | None = None,
    ax: Axes | None = None,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """One learner's mean final regret over two swept settings.

    `x`, `y` and `learner` may be left out where there is no choice. `limits` are the ends of the
    colour scale, for maps that are to be compared.
    """
    values = final_regret(results)
    x, y = _chosen(results, x=x, y=y)
    names = [str(name) for name in values["learner"].values]
    if learner is None and len(names) > 1:
        raise ValueError(f"a heat map shows one learner: give learner=, one of {', '.join(names)}")
    if learner is not None and learner not in names:
        raise ValueError(f"no learner is called {learner!r}; {suggestion(learner, names)}")
    learner = learner or names[0]
    mean = values.sel(learner=learner).mean("seed", skipna=False)
    for name in set(mean.dims) - {x, y}:
        if mean.sizes[name] > 1:
            raise ValueError(f"a heat map shows two settings: choose one {name} with results.sel")
        mean = mean.isel({name: 0})
    mean = mean.sortby([name for name in (x, y) if mean[name].dtype.kind in "iuf"]).transpose(y, x)

    ax = style.axes_or_new(ax)
    image = ax.imshow(mean.values, origin="lower", aspect="auto", cmap="viridis", clim=limits)
    ax.figure.colorbar(image, ax=ax, label=_caption(results))
    if mean.size <= MOST_NUMBERED_CELLS:
        for (row, column), value in np.ndenumerate(mean.values):
            colour = "white" if np.asarray(image.norm(value)) < 0.6 else "black"
            ax.text(column, row, f"{value:.4g}", color=colour, ha="center", va="center", size=8)
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        ticks = np.arange(0, mean.sizes[name], -(-mean.sizes[name] // MOST_TICKS))
        texts = [style.value_text(value) for value in mean[name].values[ticks]]
        axis.set_ticks(ticks, texts, **style.AS_TYPED)
        axis.set_label_text(name, **style.AS_TYPED)
    if max(len(text.get_text()) for text in ax.get_xticklabels()) * len(ax.get_xticks()) > 40:
        ax.tick_params(axis="x", labelrotation=90)
    ax.set_title(learner, **style.AS_TYPED)
    return ax


def _chosen(results: xr.Dataset, **given: str | None) -> list[str]:
    """The swept settings to show: those given, and the rest if there is no choice."""
    settings = swept_settings(results)
    named = [name for name in given.values() if name is not None]
    for name in set(named) - set(settings):
        raise ValueError(f"no setting {name!r} was swept; {suggestion(name, settings)}")
    if len(set(named)) < len(named):
        raise ValueError(f"{' and '.join(given)} must be different settings")
    left, wanted = [name for name in settings if name not in named], len(given) - len(named)
    if len(left) > wanted:
        left = [name for name in left if results.sizes[name] > 1]
    if wanted and len(left) != wanted:
        raise ValueError(
            f"{' and '.join(given)} must name what was swept, and the results sweep "
            f"{', '.join(settings) or 'nothing'}"
        )
    return [left.pop(0) if name is None else name for name in given.values()]


def _caption(results: xr.Dataset) -> str:
    return f"mean {regret_name(results)} after {int(results['episode'].max()):,} episodes"
