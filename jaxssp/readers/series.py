"""One column of numbers."""

import re

import numpy as np
from jaxtyping import Float

from jaxssp.core.checks import check_choice
from jaxssp.readers.dates import DATE
from jaxssp.readers.numerals import is_numeral
from jaxssp.readers.sheet import ENCODING, Sheet, Source
from jaxssp.readers.timeline import SKIPPED, rows_in_time_order
from jaxssp.readers.timestamps import find_timestamps

SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average)\b", re.IGNORECASE)
MOST_HEADER_ROWS = 10


def read_series(
    path: Source,
    column: str,
    *,
    missing: str = "error",
    order: str = "time",
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> Float[np.ndarray, " N"]:
    """One numeric column of a table, oldest value first.

    Args:
        path: A CSV file, which may be compressed, or a DataFrame.
        column: The column's title.
        missing: What to do about a blank value, or a step that the times skip or repeat. "error"
            refuses it. "previous" repeats the value before a gap, and keeps the first row of a
            repeated time. "drop" leaves gaps out.
        order: "time" sorts the rows by their dates or times, if they have any. "file" keeps the
            rows as they are, and reads no dates.
        decimal: "." or ",". It is needed only where the numbers do not show which.
        encoding: The file's encoding.

    Returns:
        The values, in float64.

    Raises:
        ValueError: If a value or a date cannot be read in exactly one way. It names the line.
    """
    check_choice("missing", missing, ("error", "previous", "drop"))
    check_choice("order", order, ("time", "file"))
    column = str(column)
    wanted = {column: [column]}
    sheet = Sheet.read(path, wanted, {}, decimal=decimal, encoding=encoding, first_table=True)
    is_file = sheet.cells.delimiter is not None
    sheet = _below_header(sheet, column) if is_file else sheet
    (values,) = sheet.numbers(column, gaps=True)
    if is_file and sheet.places[column] > 0:
        _refuse_notes(sheet)
    if np.isnan(values).all():
        raise ValueError(f"{sheet.name}: the column {column!r} has no numbers")
    if missing == "error":
        fix = "give missing='previous' or missing='drop'"
        sheet.refuse_any(np.isnan(values), column, f"is missing: {fix}")

    stamps = find_timestamps(sheet) if order == "time" else None
    rows = np.arange(len(sheet)) if stamps is None else rows_in_time_order(stamps, missing)
    values = np.where(rows == SKIPPED, np.nan, values[rows])
    known = ~np.isnan(values)
    if missing == "previous" and not known[0]:
        sheet.refuse(rows[0], column, "is missing, and has no previous value: give missing='drop'")
    return values[known] if missing == "drop" else values[known][np.cumsum(known) - 1]


def _below_header(sheet: Sheet, column: str) -> Sheet:
    """Without the header's further rows, such as tickers or units, above dated or numbered rows."""
    columns = sheet.cells.columns
    dated = (i for i in sheet.spare() if DATE.search(columns[i][-1][:100]))
    place = next(dated, 0 if sheet.places[column] else None)
    keys = () if place is None else columns[place][: MOST_HEADER_ROWS + 1]
    for row, (key, cell) in enumerate(zip(keys, sheet.columns[column], strict=False)):
        if any(map(str.isdigit, key)):
            return sheet.rows(slice(row, None))
        if is_numeral(cell.strip()):
            break
    return sheet


def _refuse_notes(sheet: Sheet) -> None:
    """A total or a footnote below the rows would otherwise pass for the last value."""
    keys = [key.strip() for key in sheet.cells.columns[0]]
    are_dated = 2 * sum(key[:1].isdigit() for key in keys) > len(keys)
    last = keys[-1]
    if (are_dated and last and not last[0].isdigit()) or SUMMARY.match(last):
        raise ValueError(
            f"{sheet.where(len(keys) - 1)} starts with {last!r:.60}, unlike the rows above: remove "
            "it if it is a total or a note"
        )
