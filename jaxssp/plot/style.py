"""What the plots share: colours, axes, and text that shows as it was typed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from jaxtyping import Shaped
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Keyword arguments for Matplotlib, each of a type of its own.
Look: TypeAlias = dict[str, Any]

# Okabe and Ito's colours, which people with colour blindness tell apart. Yellow is faint, so last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = ("", "o", "s", "^", "D")
MOST_LINES = (len(COLOURS) - 1) * len(MARKERS)
MOST_INSIDE = 8
MOST_IN_COLUMN = 18
KNOWLEDGE = "solid: knows the transitions\ndashed: does not"
# Matplotlib would otherwise read what lies between two $ as mathematics.
AS_TYPED: Look = {"parse_math": False, "usetex": False}

_MEAN = "jaxssp mean"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only here, since it chooses a back end

    return pyplot.subplots(layout="constrained")[1]


def value_text(value: object) -> str:
    value = np.asarray(value).item()
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def point_text(point: Mapping[str, object]) -> list[str]:
    return [f"{name}={value_text(value)}" for name, value in point.items()]


def settings_that_matter(values: xr.DataArray, settings: list[str]) -> list[str]:
    """A learner that lacks a swept setting is repeated along it."""
    return [name for name in settings if not (values == values.isel({name: 0}, drop=True)).all()]


def lines_of(values: xr.DataArray, settings: list[str]) -> list[tuple[str, dict[str, object]]]:
    """A label and a selection for each learner, at each point of these settings that it has."""

    def lines() -> Iterator[tuple[str, dict[str, object]]]:
        for name in values["learner"].values:
            own = settings_that_matter(values.sel(learner=name), settings)
            first = {setting: values[setting].values[0] for setting in settings}
            for chosen in itertools.product(*(values[setting].values for setting in own)):
                point = dict(zip(own, chosen, strict=True))
                yield ", ".join([str(name), *point_text(point)]), first | point | {"learner": name}

    found = list(itertools.islice(lines(), MOST_LINES + 1))
    if len(found) > MOST_LINES and settings:
        raise ValueError(
            f"that would be more than {MOST_LINES} lines: choose some, as in "
            f"results.sel({{{settings[0]!r}: {values[settings[0]].values[0].item()!r}}})"
        )
    return list(lines())


def draw_mean(
    ax: Axes, x: Shaped[np.ndarray, " N"], band: list[xr.DataArray], label: str, **style: Any
) -> Line2D:
    """A line in the next colour, dashed if the learner does not know the transitions."""
    mean, low, high = band
    turn, colour = divmod(sum(line.get_gid() == _MEAN for line in ax.lines), len(COLOURS) - 1)
    style = {
        "color": COLOURS[colour],
        "linestyle": "-" if mean.coords.get("knows_transitions", True) else "--",
        "marker": MARKERS[turn % len(MARKERS)] or ("o" if len(x) == 1 else ""),
        "markevery": max(len(x) // 10, 1),
        "markersize": 4,
    } | style
    ax.fill_between(x, low.values, high.values, color=style["color"], alpha=0.2, linewidth=0)
    return ax.plot(x, mean.values, label=label, gid=_MEAN, **style)[0]


def legend_entries(ax: Axes) -> list[tuple[Artist | None, str]]:
    """What these axes already explain."""
    if (legend := ax.get_legend()) is None:
        return list(zip(*ax.get_legend_handles_labels(), strict=True))
    labels = [text.get_text() for text in legend.texts]
    return list(zip(legend.legend_handles, labels, strict=True))


def show_legend(
    ax: Axes, entries: Sequence[tuple[Artist | None, str]], title: str | None, beside: bool = False
) -> None:
    """Handles are passed by hand, since Matplotlib skips labels that start with an underscore."""
    handles, labels = zip(*entries, strict=True)
    style: Look = {"title_fontsize": "small", "alignment": "left", "frameon": False}
    if beside or len(entries) > MOST_INSIDE:
        style |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
        style |= {"ncols": -(-len(entries) // MOST_IN_COLUMN)}
    for text in ax.legend(handles, labels, title=title, **style).texts:
        text.set(**AS_TYPED)


def use_log_regret(ax: Axes) -> None:
    """A log scale, or a symmetric one if that would drop a point of some line."""
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    if (values > 0).all():
        ax.set_yscale("log")
        return
    sizes = np.abs(values[values != 0])
    # A value that is 0 but for rounding must not stretch the axis over many empty decades.
    smallest = max(sizes.min(), 1e-4 * sizes.max()) if sizes.size else 1.0
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))
