"""Dates and times as people and spreadsheets write them, in seconds since 1970."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

HOUR, DAY = 3600, 86_400

YEAR = r"(?:1[5-9]|2[0-2])\d\d"
_MONTH_NAME = r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH_END = r"(?:r?uary|ch|il|e|y|ust|t|t?ember|o?ber)?(?![a-z])"
# What claims to be a date, whether or not it can be read.
DATE = re.compile(
    rf"(?<![\d.,])(?:{YEAR}[-/. 年]+\d\d?[-/. 月]+\d\d?"
    rf"|\d\d?[-/. ]+\d\d?[-/. ]+(?:{YEAR}|\d\d))(?!\d)"
    rf"|^{YEAR}(?:[-/]\d\d?|[-/ ]?[qmw]\d\d?(?:-\d)?|年\d\d?月)$|^(?:\d\d?[-/]|q\d[-/ ]?){YEAR}$"
    rf"|^{YEAR}\d{{4}}[t ]\d|^\d\d?\W+[^\W\d]{{3,}}\W+{YEAR}"
    rf"|\d\W*{_MONTH_NAME}{_MONTH_END}|{_MONTH_NAME}{_MONTH_END}\W*\d",
    re.IGNORECASE,
)
CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s?[ap]\.?m\b))"
    r"\s?(?:(?P<half>[ap])\.?m\b\.?)?"
    r"(?:\s?(?:utc|gmt)?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?(?![-/.\d]))?",
    re.IGNORECASE,
)
_COMPACT_CLOCK = re.compile(rf"^({YEAR}\d{{4}})[t ]?(\d\d)(\d\d)?(\d\d)?z?$", re.IGNORECASE)
# These bring every spelling to numbers and three-letter months between single spaces.
_REWRITES = (
    (r"^(.{8,}?)\s+(?:-|\u2013|to)\s.*", r"\1"),  # a period counts from its start
    (r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|t)\b|\b(?:of|at)\b", " "),
    (_MONTH_NAME + _MONTH_END, r" \1 "),
    (r"[\W_年月日]+", " "),
    (r"^ | $", ""),
    (rf"^({YEAR})(0[1-9]|1[0-2])(\d\d)?$", r"\1 \2 \3"),
    (rf"^(\d\d?)(\d\d)({YEAR}|\d\d)$", r"\1 \2 \3"),
    (r"^(q\d) ?(\d{4})$", r"\2\1"),
    (r" ?q([1-4])$", lambda quarter: f" {3 * int(quarter[1]) - 2}"),
    (r" ?w(\d\d?)(?: (\d))?$", lambda week: f" w{week[1]} {week[2] or 1}"),
    (r"(?<=\d) ?m(?=\d)", " "),
    (r" $", ""),
)
_CLEAR = (
    *("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"),
    *("%Y %m", "%m %Y", "%b %Y", "%Y %b", "%G w%V %u"),
)
DAY_FIRST = ("%d %m %Y", "%d %m %y", *_CLEAR)
MONTH_FIRST = ("%m %d %Y", "%m %d %y", *_CLEAR)
# Rare, and easily mistaken for a day in place of the year.
SHORT_YEAR = ("%y %m %d", "%y %b %d", "%b %y")


def split_clock(texts: Sequence[str]) -> tuple[list[str], Float[np.ndarray, "2 N"]]:
    """Each text's date; its time of day, or 0; and its offset from UTC, or 0."""
    dates, clocks, known = [], [], {"": (0.0, 0.0)}
    for text in texts:
        if compact := _COMPACT_CLOCK.match(text):
            text = "{} {}:{}:{}".format(*compact.groups("00"))
        found = CLOCK.search(text)
        if found is None:
            dates.append(text)
            clocks.append(known[""])
            continue
        before, after = text[: found.start()], text[found.end() :]
        # The date may follow the time, or only its year, as in "Mon Mar 2 10:00:00 2026".
        year = after and not re.search(YEAR, before) and re.search(rf"\b{YEAR}$", after)
        dates.append(before + (f" {year[0]}" if year else "") if before else after)
        if found[0] not in known:
            known[found[0]] = _seconds(found)
        clocks.append(known[found[0]])
    clock, offset = np.array(clocks).T
    # In "00:00-01:00" what looks like an offset is the end of a period.
    is_period = len(set((clock + offset) % DAY)) == 1 and len(set(offset)) > 2
    return dates, np.stack([clock, 0 * offset if is_period else offset])


def _seconds(clock: re.Match[str]) -> tuple[float, float]:
    hour, minute, second, hours, minutes = (
        float((clock[part] or "0").replace(",", "."))
        for part in ("hour", "minute", "second", "hours", "minutes")
    )
    if hour > 24 or minute > 59 or second >= 61:
        return np.nan, 0.0
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] in "pP")
    sign = -1 if clock["sign"] == "-" else 1
    return hour * HOUR + minute * 60 + second, sign * (hours * HOUR + minutes * 60)


def read_dates(texts: Sequence[str], *spellings: Sequence[str]) -> Float[np.ndarray, "R N"]:
    """The dates under each list of formats; NaN where a text fits none of the list."""
    codes, distinct = pd.factorize(np.array(texts, object))
    dates = pd.Series(distinct, dtype=object).str.lower()
    for pattern, replacement in _REWRITES:
        dates = dates.str.replace(re.compile(pattern), replacement, regex=True)
    readings = np.full((len(spellings), len(dates)), np.nan)
    for seconds, formats in zip(readings, spellings, strict=True):
        for form in formats:
            if (left := np.isnan(seconds)).any():
                parsed = pd.to_datetime(dates[left], format=form, errors="coerce")
                seconds[left] = _with_centuries(parsed) if "%y" in form else _since_1970(parsed)
    return readings[:, codes]


def _with_centuries(parsed: pd.Series) -> pd.Series:
    """pandas reads the year 68 as 2068 and 69 as 1969, which would cut a series in two."""
    years = parsed.dt.year
    if years.max() - years.min() > 80:
        parsed = parsed.where(years < 2000)
    return _since_1970(parsed)


def _since_1970(parsed: pd.Series) -> pd.Series:
    return (parsed - pd.Timestamp(0).as_unit("s")).dt.total_seconds()
