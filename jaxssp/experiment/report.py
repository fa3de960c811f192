"""The summary as text, for a terminal and for a spreadsheet."""

import math
from pathlib import Path

import pandas as pd
import xarray as xr

from jaxssp.plot.style import value_text
from jaxssp.results.summary import regret_name

MOST_ROWS = 60


def summary_text(results: xr.Dataset, summary: pd.DataFrame) -> str:
    seeds, settings = results.sizes["seed"], list(summary.index.names)[1:]
    episodes = int(results["episode"].max())
    title = f"{regret_name(results).capitalize()} after {episodes:,} episodes"
    title += f": the mean of {seeds:,} seeds, and its 95% interval" if seeds > 1 else ""
    rows = [["learner", *map(str, settings), "regret", "", "above the best", ""]]
    if len(summary) > MOST_ROWS:
        title += f"\nEach learner at its lowest regret; summary.csv has all {len(summary):,} rows"
        summary = summary.loc[summary.groupby("learner", sort=False)["regret"].idxmin()]
    low, high = results.attrs["bounds"]
    title += f"\nThe rewards' bounds: {low:g} to {high:g}"
    # Four figures of the largest mean, and as many decimals all the way down.
    decimals = max(3 - math.floor(math.log10(max(map(abs, summary["regret"])) or 1)), 1)

    def with_interval(mean: float, low: float, high: float) -> list[str]:
        half = (high - low) / 2
        shown = f"{half:,.{decimals}f}" if half >= 10**-decimals else f"{half:.1g}"
        return [f"{mean:z,.{decimals}f}", "" if math.isnan(half) else f"+- {shown}"]

    for place, row in zip(summary.index, summary.to_dict("records"), strict=True):
        learner, *point = place if settings else [place]
        own = with_interval(row["regret"], row["low"], row["high"])
        own[1] = f"({row['note']})" if row["note"] else own[1]
        paired = with_interval(row["difference"], row["difference_low"], row["difference_high"])
        paired = ["best", ""] if learner == row["best"] else paired
        rows.append([str(learner), *map(value_text, point), *own, *paired])
    return "\n".join([title, "", *_aligned(rows, "<" * (1 + len(settings)) + "><><")])


def _aligned(rows: list[list[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def write_csv(summary: pd.DataFrame, path: Path) -> None:
    # A swept setting may be called like a column.
    table = summary.reset_index(allow_duplicates=True)
    table.map(_inert).rename(columns=_inert).to_csv(path, index=False)


def _inert(cell: object) -> object:
    """A spreadsheet would run text with one of these starts, but not after an apostrophe."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula else cell
