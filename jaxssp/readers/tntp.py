"""The network files of github.com/bstabler/TransportationNetworks."""

import collections
import re
from collections.abc import Iterable

import numpy as np

from jaxssp.readers.delimited import Cells
from jaxssp.readers.headers import plain

# The format fixes this order, whatever the comment above the rows calls the fields.
FIELDS = (
    *("init_node", "term_node", "capacity", "length", "free_flow_time"),
    *("b", "power", "speed", "toll", "link_type"),
)

_TAG = re.compile(r"\s*<([^>]+)>(.*)")
_FIRST_TAGS = re.compile(r"\s*<\s*(NUMBER OF \w+|FIRST THRU NODE|END OF METADATA)\s*>", re.I)
_MEASURE = re.compile(r"capacity|length|time|fftt", re.I)
_IN_ORDER = re.compile(r"capacity.*length.*(time|fftt)", re.I)


def is_tntp(top: Iterable[str]) -> bool:
    return any(map(_FIRST_TAGS.match, top))


def read_tntp(path: str, text: Iterable[str]) -> Cells:
    tags, comment, rows, lines = {}, "", [], []
    for number, line in enumerate(text, 1):
        if tag := _TAG.match(line):
            tags[" ".join(tag[1].upper().split())] = tag[2].strip()
        elif line.lstrip().startswith("~"):
            if not rows and len(_MEASURE.findall(line)) >= len(_MEASURE.findall(comment)):
                comment = line.strip().strip("~;").strip()
        elif row := line.strip().removesuffix(";").strip():
            rows.append(row)
            lines.append(number)
    if len(rows) < (expected := _whole_number(path, tags, "NUMBER OF LINKS") or 1):
        raise ValueError(
            f"{path} has {len(rows):,} links, fewer than its <NUMBER OF LINKS>, {expected:,}"
        )

    ((width, _),) = collections.Counter(len(row.split()) for row in rows).most_common(1)
    cells = []
    for number, row in zip(lines, rows, strict=True):
        # Only tabs can show which field is blank.
        fields = row.split() if len(row.split()) == width else row.split("\t")
        if len(fields) != width or ";" in row:
            raise ValueError(
                f"{path}, line {number} is not one link of {width} fields, as others are: "
                f"{row!r:.80}"
            )
        cells += fields
    table = np.array(cells, object).reshape(-1, width).T
    titles = _titles(path, comment, width)
    columns = [table[i] for i in titles.values()]
    first_thru_node = _whole_number(path, tags, "FIRST THRU NODE")
    return Cells(list(titles), columns, np.array(lines), "\t", first_thru_node=first_thru_node)


def _titles(path: str, comment: str, width: int) -> dict[str, int]:
    """Each field's index, by the comment's title for it and by its standard one."""
    splits = (re.split(gap, comment) for gap in (r"\s*\t\s*", r"\s{2,}", r"\s+"))
    own = next((split for split in splits if len(split) == width), [])
    titles = {title: i for i, title in enumerate(own)}
    if not _MEASURE.search(comment) or _IN_ORDER.search(comment):
        taken = set(map(plain, own))
        return titles | {f: i for i, f in enumerate(FIELDS[:width]) if plain(f) not in taken}
    if not own:
        raise ValueError(
            f"{path}: the fields {comment!r:.200} are not in TNTP's order: put tabs between their "
            "names, one name for each field"
        )
    return titles


def _whole_number(path: str, tags: dict[str, str], tag: str) -> int | None:
    if tag not in tags:
        return None
    if not (found := re.fullmatch(r"(-?\d{1,18})\s*(~.*)?", tags[tag])):
        raise ValueError(f"{path}: <{tag}> must be a whole number, not {tags[tag]!r:.60}")
    return int(found[1])
