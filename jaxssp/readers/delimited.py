"""The header and the cells of a CSV file."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from jaxssp.readers import headers
from jaxssp.readers.headers import Titles
from jaxssp.readers.numerals import is_numeral

DELIMITERS = ",;\t|"


class Cells(NamedTuple):
    header: list[str]
    columns: list[Shaped[np.ndarray, " N"]]
    # Each row's line in the file, or its index in a DataFrame.
    lines: Shaped[np.ndarray, " N"]
    # None for a DataFrame.
    delimiter: str | None
    # The line of a second table's header. The rows end above it.
    next_table: int | None = None
    # TNTP's nodes below this one are zones.
    first_thru_node: int | None = None


def read_delimited(path: str, top: list[str], rest: Iterable[str], required: Titles) -> Cells:
    """`top` is the first lines, among which the header is."""
    above, delimiter, header = _find_header(path, top, required)
    below = _split("".join(top[above : above + 1]), delimiter)
    if not any(map(is_numeral, below)):
        header = headers.told_apart(header, below)
    headers.places(path, header, required, {})

    width, lines, cells, next_table = len(header), [], [], None
    named = max(i for i, cell in enumerate(header) if cell) + 1
    rows = _numbered_rows(path, itertools.chain(top[above:], rest), above, delimiter)
    # In a lone column an empty line may be a missing value, so it is kept.
    for line, row in rows if width == 1 else _first_table(rows, required):
        if row is None:
            next_table = line
            break
        if len(row) > named and "".join(row[named:]).strip():
            raise ValueError(
                f"{path}, line {line} has more cells than the header's {named}: put quotes "
                f"around a cell that holds {delimiter!r}"
            )
        cells += row if len(row) == width else (row + [""] * width)[:width]
        lines.append(line)
    while width == 1 and cells and not cells[-1].strip():
        del cells[-1], lines[-1]
    columns = list(np.array(cells, object).reshape(-1, width).T)
    return Cells(header, columns, np.array(lines), delimiter, next_table)


def _find_header(path: str, top: list[str], required: Titles) -> tuple[int, str, list[str]]:
    """The first of the widest lines among those that name the most required columns."""
    best, found = (0, 0), None
    for number, line in enumerate(top, 1):
        if found and best[0] == len(required) and len(found[2]) > 1:
            cells = _split(line, found[1])
            # The rows have begun, so any wider header is another table's.
            if len(cells) == len(found[2]) and any(map(is_numeral, cells[1:])):
                break
        for delimiter in DELIMITERS:
            cells = _split(line, delimiter)
            score = headers.count_named(cells, required), sum(map(bool, cells))
            if score > best:
                best, found = score, (number, delimiter, cells)
    if found is None:
        raise ValueError(f"{path} is empty")
    # With one column a comma can only be part of a number.
    return (found[0], "\t", found[2]) if len(found[2]) == 1 else found


def _split(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[: 2**16]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _numbered_rows(
    path: str, text: Iterable[str], above: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            yield line, row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; check its quotes") from None


def _first_table(
    rows: Iterable[tuple[int, list[str]]], required: Titles
) -> Iterator[tuple[int, list[str] | None]]:
    """The rows that are not empty. The header of a second table is given as None."""
    # Words below an empty row: the next table's title, or a closing note, or else rows.
    held, is_apart, last = [], False, [""]
    for line, row in rows:
        if not "".join(row).strip():
            is_apart = True
        elif is_apart and headers.count_named(row, required) == len(required):
            yield line, None
        elif is_apart and _is_prose(row):
            held.append((line, row))
        else:
            yield from held
            yield line, row
            held, is_apart, last = [], False, row
    # Below dates or numbers, a lone cell of words cannot be a row.
    if _is_prose(last[:1]) or any("".join(row[1:]).strip() for _, row in held):
        yield from held


def _is_prose(row: Sequence[str]) -> bool:
    return not row[0].strip()[:1].isdigit() and not any(is_numeral(cell.strip()) for cell in row)
