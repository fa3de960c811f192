"""A table of links between nodes: a plain one, GMNS's link.csv, or a TNTP network."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxssp.readers.headers import plain
from jaxssp.readers.sheet import Sheet, Source

# Plain tables, then GMNS, then TNTP.
TAILS = ("from", "from_node_id", "init_node")
HEADS = ("to", "to_node_id", "term_node")
TIMES = ("time", "free_flow_time", "length")
DIRECTIONS = {
    "directed": ("directed", "is_directed"),
    "one_way": ("one_way", "is_one_way"),
    "two_way": ("two_way", "is_two_way", "bidirectional", "undirected", "both_ways"),
}


class Links(NamedTuple):
    """`E` directed links between `N` nodes. A row that runs both ways gives two."""

    sheet: Sheet
    names: list[str]
    tails: Int[np.ndarray, " E"]
    heads: Int[np.ndarray, " E"]
    rows: Int[np.ndarray, " E"]
    # A route may start or end at a zone, but not pass through it.
    is_zone: Bool[np.ndarray, " N"]
    # For each row; None if they were not asked for.
    times: Float[np.ndarray, " R"] | None


def read_links(
    source: Source,
    titles: dict[str, str | None],
    *,
    timed: bool,
    decimal: str | None,
    encoding: str,
) -> Links:
    """`titles` has the user's own for "tail", "head", "time" and "speed", or None."""
    required = {"tail": TAILS, "head": HEADS} | ({"time": TIMES} if timed else {})
    given = {column: (str(title),) for column, title in titles.items() if title is not None}
    required |= {column: given[column] for column in given if timed or column in required}
    sheet = Sheet.read(source, required, DIRECTIONS, decimal=decimal, encoding=encoding)
    times = _times(sheet, is_named="time" in given) if timed else None
    _check_uses(sheet)
    (tails, heads), names = sheet.nodes("tail", "head")
    is_zone = np.zeros(len(names), bool)
    if sheet.cells.first_thru_node is not None:
        is_zone[[tails, heads]] = sheet.numbers("tail", "head") < sheet.cells.first_thru_node
    back = np.flatnonzero(_runs_back(sheet, tails, heads) & (tails != heads))
    tails, heads = np.append(tails, heads[back]), np.append(heads, tails[back])
    return Links(sheet, names, tails, heads, np.append(np.arange(len(sheet)), back), is_zone, times)


def _times(sheet: Sheet, is_named: bool) -> Float[np.ndarray, " R"]:
    if not is_named and plain(sheet.title("time")) == "length":
        if plain(sheet.title("tail")) != "fromnodeid":
            raise ValueError(f"{sheet.name} has no column 'time'; name one, as in time='length'")
        # GMNS has no times. Its speeds are optional, and may be blank throughout.
        for place in sheet.spare("free_speed") if "speed" not in sheet.columns else ():
            with_speed = sheet.naming("speed", place)
            sheet = with_speed if any(with_speed.distinct("speed")[1]) else sheet
    time, *speed = sheet.numbers(*(c for c in ("time", "speed") if c in sheet.columns))
    sheet.refuse_any(time < 0, "time", "is negative")
    if not speed:
        return time
    sheet.refuse_any(speed[0] <= 0, "speed", "must be above 0")
    return time / speed[0]


def _runs_back(
    sheet: Sheet, tails: Int[np.ndarray, " R"], heads: Int[np.ndarray, " R"]
) -> Bool[np.ndarray, " R"]:
    """Which rows also stand for a link from their head to their tail."""
    if not any(any(sheet.distinct(c)[1]) for c in DIRECTIONS if c in sheet.columns):
        _check_no_direction(sheet)
    two_way = sheet.flags("two_way", False) | ~sheet.flags("one_way", True)
    # Exports of OpenStreetMap mark a street as two-way, and yet give each direction a row.
    count = max(tails.max(), heads.max()) + 1
    has_own_row = np.isin(heads * count + tails, (tails * count + heads)[two_way])
    return ~sheet.flags("directed", True) | (two_way & ~has_own_row)


def _check_no_direction(sheet: Sheet) -> None:
    """In such columns 0 may mean both ways, and -1 backwards, but programs differ."""
    for title, doubtful in (("dir_flag", ["0"]), ("direction", ["0", "-1", "2", "both"])):
        for place in sheet.spare(title, "dir" if title == "direction" else title):
            marked = sheet.naming(title, place)
            codes, texts = marked.distinct(title)
            is_doubtful = pd.Index(texts).str.lower().isin(doubtful)[codes]
            fix = "add a column 'directed', which is false where a link runs both ways"
            marked.refuse_any(is_doubtful, title, f"may change the link's direction: {fix}")


def _check_uses(sheet: Sheet) -> None:
    """GMNS keeps roads, footpaths and rails in one table, and no traveller may take them all."""
    for place in sheet.spare("allowed_uses"):
        marked, shared = sheet.naming("uses", place), None
        codes, texts = marked.distinct("uses")
        for i, text in enumerate(texts):
            uses = set(re.findall(r"[^\s,;]+", text.lower()))
            if uses and "all" not in uses:
                shared = uses if shared is None else shared & uses
                fix = "keep the links of one use, or remove the column"
                if not shared:
                    problem = f"has no use in common with the links above: {fix}"
                    marked.refuse(int(np.argmax(codes == i)), "uses", problem)
