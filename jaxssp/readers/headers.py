"""Which of a table's columns are the ones that a reader wants."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from jaxssp.core.checks import suggestion
from jaxssp.model.labels import as_label
from jaxssp.readers.spelling import is_one_slip

# Our name for each column, and the titles that it may have in a file, the preferred one first.
Titles: TypeAlias = Mapping[str, Sequence[str]]

# Shorter titles are one slip away from too many other words.
SHORTEST_MISSPELT = 6


def plain(title: str) -> str:
    """A title without what differs between typists: "Next State" is "next_state"."""
    return re.sub(r"[\s_-]+", "", as_label(title)).casefold()


def count_named(cells: Sequence[str], wanted: Titles) -> int:
    """How many of the wanted columns a row has the titles of."""
    present = set(map(plain, cells))
    return sum(not present.isdisjoint(map(plain, titles)) for titles in wanted.values())


def told_apart(header: Sequence[str], below: Sequence[str]) -> list[str]:
    """Titles that repeat take the header's next row too, as in "Close ABC" and "Close XYZ"."""
    counts = collections.Counter(header)
    return [
        f"{title} {second}".strip() if title and counts[title] > 1 else title
        for title, second in zip(header, itertools.chain(below, itertools.repeat("")), strict=False)
    ]


def places(name: str, header: Sequence[str], required: Titles, optional: Titles) -> dict[str, int]:
    """The index of each wanted column that the header has."""
    plains, found = [plain(cell) for cell in header], {}
    for column, titles in {**required, **optional}.items():
        title = next((title for title in titles if plain(title) in plains), None)
        if title is None:
            continue
        alike = [i for i, cell in enumerate(plains) if cell == plain(title)]
        first, *more = [i for i in alike if header[i] == title] or alike
        if more:
            raise ValueError(f"{name} has {1 + len(more)} columns called {title!r}")
        if first not in found.values():
            found[column] = first
        elif column in required:
            raise ValueError(f"{name}: the column {title!r} is named for two purposes")
    others = [cell for i, cell in enumerate(header) if cell and i not in found.values()]
    for column, (title, *_) in required.items():
        if column not in found:
            seen = f"its columns are {', '.join(map(repr, header))}"[:300]
            hint = suggestion(title, others)
            raise ValueError(f"{name} has no column {title!r}; {hint if '?' in hint else seen}")
    # Leaving out a misspelt optional column would silently change the problem.
    for (column, (title, *_)), cell in itertools.product(optional.items(), others):
        if column not in found and _is_misspelt(plain(cell), plain(title)):
            raise ValueError(f"{name} has a column {cell!r}: call it {title!r}, or remove it")
    return found


def _is_misspelt(cell: str, title: str) -> bool:
    return cell == f"{title}s" or (len(title) >= SHORTEST_MISSPELT and is_one_slip(cell, title))
