"""The columns of a table that say when each row is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxssp.readers import dates
from jaxssp.readers.dates import DAY, HOUR, YEAR
from jaxssp.readers.headers import plain
from jaxssp.readers.sheet import Sheet, cell_text

# The name under which a sheet holds the column of dates.
WHEN = "the date"
AS_THEY_ARE = "give order='file' to keep the rows as they are"
SAMPLED_ROWS = 25

_DATE_TITLE = re.compile(
    r"(?:^|[\W_])(?:date|datum|fecha|date.?time|time.?stamp|ts|unix)(?:$|[\W_])"
)
_COUNT_TITLES = {"t", "time", "step", "hour", "day", "week", "month", "quarter", "year", "period"}
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_EXCEL_DAYS_TO_1970 = 25_569


class Timestamps(NamedTuple):
    # With the column WHEN, for messages.
    sheet: Sheet
    # Seconds since 1970 on the local clock, or else numbers that merely count.
    local: Float[np.ndarray, " N"]
    utc: Float[np.ndarray, " N"]
    # False for times of day and for counts, which may start over.
    is_calendar: bool


def find_timestamps(sheet: Sheet) -> Timestamps | None:
    """From a column of dates, or of years and months, or a first column that counts time."""
    spare = sheet.spare()
    for place in sorted(spare, key=lambda i: not _has_date_title(sheet, i)):
        dated = sheet.naming(WHEN, place)
        if _holds_dates(sheet, place):
            return _on_calendar(dated, _texts(sheet, place))
        if (seconds := _serial_dates(dated, place)) is not None:
            return Timestamps(dated, seconds, seconds, True)
    years = [place for place in sheet.spare("year") if _mostly(sheet, place, f"{YEAR}$")]
    periods = [place for place in sheet.spare("period") if _mostly(sheet, place, r"[mq]\d")]
    parts = [years, sheet.spare("month") + sheet.spare("quarter") + periods, sheet.spare("day")]
    if years and parts[1]:
        joined = zip(*(_texts(sheet, part[0]) for part in parts if part), strict=True)
        return _on_calendar(sheet.naming(WHEN, years[0]), list(map(" ".join, joined)))
    counts = (
        _counts(sheet.naming(WHEN, i), i) for i in years + spare if i in years or _leads(sheet, i)
    )
    return next(filter(None, counts), None)


def _holds_dates(sheet: Sheet, place: int) -> bool:
    is_titled = _has_date_title(sheet, place)
    if not _mostly(sheet, place, f"{_NUMBER.pattern}$"):
        is_clock = _mostly(sheet, place, dates.CLOCK.pattern)
        has_digits = is_titled and not is_clock and _mostly(sheet, place, r".*\d")
        return has_digits or _mostly(sheet, place, f".*?(?:{dates.DATE.pattern})")
    month, title = "(?:0[1-9]|1[0-2])", plain(sheet.cells.header[place])
    day = rf"{YEAR}{month}[0-3]\d(?:[0-2]\d(?:[0-5]\d){{0,2}})?$"
    if is_titled:
        return _mostly(sheet, place, rf"{day}|\d{{6}}$|\d{{3,4}}{YEAR}$|\d\d\.{YEAR}$", 1)
    if title in _COUNT_TITLES or (place == 0 and not title):
        return _mostly(sheet, place, rf"{day}|{YEAR}{month}$|\d\d\.{YEAR}$", 1)
    return _mostly(sheet, place, day, 1)


def _on_calendar(sheet: Sheet, texts: Sequence[str]) -> Timestamps:
    days, (clock, offset) = dates.split_clock(texts)
    if not clock.any() and len(set(days)) < len(days):
        clock = _separate_clock(sheet)
    sheet.refuse_any(np.isnan(clock), WHEN, f"has no time of day that can be read: {AS_THEY_ARE}")
    readings = dates.read_dates(days, dates.DAY_FIRST, dates.MONTH_FIRST, dates.SHORT_YEAR)
    fitting = [reading for reading in readings[:2] if not np.isnan(reading).any()]
    if _is_sorted(readings[2]) and not any(map(_is_sorted, fitting)):
        fitting.append(readings[2])
    fix = f"write the dates as 2026-03-31, or {AS_THEY_ARE}"
    if not fitting:
        unread = min(np.isnan(readings[:2]), key=np.count_nonzero)
        sheet.refuse(int(unread.argmax()), WHEN, f"cannot be read as a date like the others: {fix}")
    ranks = np.array([np.unique(reading, return_inverse=True)[1] for reading in fitting])
    problem = f"can be read with its day, month and year in more than one order: {fix}"
    sheet.refuse_any((ranks != ranks[0]).any(axis=0), WHEN, problem)
    local = min(fitting, key=np.ptp) + clock
    return Timestamps(sheet, local, local - offset, True)


def _separate_clock(sheet: Sheet) -> Float[np.ndarray, " N"]:
    """The time of day from a column of times, or from columns of hours and minutes."""
    for place in sheet.spare():
        if _mostly(sheet, place, dates.CLOCK.pattern):
            texts = _texts(sheet, place)
            return np.where([":" in text for text in texts], dates.split_clock(texts)[1][0], np.nan)
    clock = np.zeros(len(sheet))
    for titles, unit, most in ((("hour", "hr", "hour ending"), HOUR, 24), (("minute",), 60, 59)):
        if not (places := sheet.spare(*titles)):
            break
        counts = _numbers(sheet, places[0])
        clock += unit * np.where((counts >= 0) & (counts <= most), counts, np.nan)
    return clock


def _serial_dates(sheet: Sheet, place: int) -> Float[np.ndarray, " N"] | None:
    """Numbers under a title such as "date": Unix time, a spreadsheet's days, or any other count."""
    is_titled = _has_date_title(sheet, place)
    may_be = is_titled or (
        _leads(sheet, place) and plain(sheet.cells.header[place]).endswith("time")
    )
    form = _NUMBER.pattern if is_titled else r"(?:\d{10}(?:\d{3}){0,3}|[2-7]\d{4})(?:[.,]\d+)?"
    if not (may_be and _mostly(sheet, place, f"{form}$")):
        return None
    numbers = _numbers(sheet, place)
    sheet.refuse_any(np.isnan(numbers), WHEN, f"is not a date like the others: {AS_THEY_ARE}")
    typical = np.median(numbers)
    if 2e4 < typical < 8e4:
        # Under "time" they may be seconds since midnight, which leap when they start over.
        if not is_titled and (np.abs(np.diff(numbers)) > 3650).any():
            return None
        return ((numbers - _EXCEL_DAYS_TO_1970) * DAY).round()
    for unit in (1, 1e3, 1e6, 1e9):
        if 1e8 < typical / unit < 1e10:
            return numbers / unit
    return np.unique(numbers, return_inverse=True)[1] * float(DAY)


def _counts(sheet: Sheet, place: int) -> Timestamps | None:
    title = plain(sheet.cells.header[place])
    is_years = title in ("", "year") and _mostly(sheet, place, f"{YEAR}$", 1)
    if _mostly(sheet, place, dates.CLOCK.pattern, 1):
        counts = dates.split_clock(_texts(sheet, place))[1][0]
    elif (title in _COUNT_TITLES or is_years) and _mostly(sheet, place, f"{_NUMBER.pattern}$"):
        counts = _numbers(sheet, place) * (DAY if is_years else 1)
    else:
        _check_years_rise(sheet, place)
        return None
    sheet.refuse_any(np.isnan(counts), WHEN, f"is not a time like the others: {AS_THEY_ARE}")
    return Timestamps(sheet, counts, counts, is_years)


def _check_years_rise(sheet: Sheet, place: int) -> None:
    """Periods such as "FY2026" or "2025/26" are not read, but must not pass newest first."""
    year = rf"(?<![\d.,])({YEAR})(?!\d)"
    if _mostly(sheet, place, f".*{year}", 1) and not _mostly(sheet, place, f"{_NUMBER.pattern}$"):
        years = pd.Series(_texts(sheet, place)).str.extract(year)[0].astype(float)
        problem = f"has an earlier year than the row above: write it as a date, or {AS_THEY_ARE}"
        sheet.refuse_any(np.asarray(years.diff() < 0), WHEN, problem)


def _leads(sheet: Sheet, place: int) -> bool:
    """Whether this is the first column, or follows the untitled row numbers that pandas writes."""
    return place == 0 or (place == 1 and not sheet.cells.header[0])


def _has_date_title(sheet: Sheet, place: int) -> bool:
    return bool(_DATE_TITLE.search(sheet.cells.header[place].casefold()))


def _mostly(sheet: Sheet, place: int, pattern: str, share: float = 0.5) -> bool:
    """Whether at least this share of a sample of the column's cells start with the pattern."""
    rows = np.linspace(0, len(sheet) - 1, min(len(sheet), SAMPLED_ROWS)).astype(int)
    texts = (cell_text(cell)[:100] for cell in sheet.cells.columns[place][rows])
    return sum(bool(re.match(pattern, text, re.IGNORECASE)) for text in texts) >= share * len(rows)


def _texts(sheet: Sheet, place: int) -> list[str]:
    return list(map(cell_text, sheet.cells.columns[place]))


def _numbers(sheet: Sheet, place: int) -> Float[np.ndarray, " N"]:
    texts = np.array([text.replace(",", ".") for text in _texts(sheet, place)], object)
    return np.asarray(pd.to_numeric(texts, errors="coerce"), float)


def _is_sorted(values: Float[np.ndarray, " N"]) -> bool:
    steps = np.diff(values)
    return not np.isnan(values).any() and bool((steps >= 0).all() or (steps <= 0).all())
