"""A series' rows in time order, with the steps that its clock skips or repeats."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxssp.readers.dates import DAY, HOUR
from jaxssp.readers.sheet import Sheet, cell_text
from jaxssp.readers.timestamps import AS_THEY_ARE, WHEN, Timestamps

Rows = Int[np.ndarray, " N"]
Seconds = Float[np.ndarray, " N"]

SKIPPED = -1
# Finer series are records of events, which come when they come.
FINEST_STEP = 60
# A time of day that is absent on more than this share of the days is outside opening hours.
CLOSED_SHARE = 0.25
ONE_ROW_EACH = f"keep one row for each time, or {AS_THEY_ARE}"


def rows_in_time_order(stamps: Timestamps, missing: str) -> Rows:
    """Indices of rows, oldest first. Under `missing="previous"` a skipped step is SKIPPED."""
    if len(stamps.local) < 2:
        return np.arange(len(stamps.local))
    if not stamps.is_calendar:
        return _in_counting_order(stamps.local)
    sheet, rows = stamps.sheet, _sorted_rows(stamps.utc)
    clock = stamps.local[rows]
    repeats = pd.Index(clock).duplicated()
    _check_one_series(sheet, rows, clock, repeats)
    steps = np.diff(np.unique(clock))
    if not len(steps) or _most_common(steps) >= DAY:
        return _in_days(sheet, rows, clock, repeats)
    step = _most_common(steps)
    _check_one_step(sheet, rows[~repeats], clock[~repeats], step)
    if step < FINEST_STEP or DAY % step or np.mean(steps == step) <= 0.5:
        return rows

    _check_repeats(sheet, rows[repeats], clock[repeats], missing)
    if missing == "drop":
        return rows
    rows, clock = rows[~repeats], clock[~repeats]
    skipped = _skipped_steps(clock, step)
    if skipped.any() and (missing == "error" or skipped.sum() > len(rows)):
        i = int(skipped.argmax() if missing == "previous" else np.argmax(skipped > 0))
        fix = "give missing='previous' to fill the gap, or " * (missing == "error") + AS_THEY_ARE
        gap = f"{(clock[i + 1] - clock[i]) / 60:g} minutes after the time before, not {step / 60:g}"
        sheet.refuse(rows[i + 1], WHEN, f"is {gap}, which would shift every later step: {fix}")
    return np.insert(rows, np.repeat(np.arange(1, len(rows)), skipped), SKIPPED)


def _in_counting_order(counts: Float[np.ndarray, " N"]) -> Rows:
    """Hours, days and months start over, so the rows are sorted only if that cannot be why."""
    rows, steps, spacing = np.arange(len(counts)), np.diff(counts), np.diff(np.sort(counts))
    is_even = spacing[0] > 0 and np.allclose(spacing, spacing[0])
    if is_even and not np.isclose(abs(steps)[:, None], [spacing[0], np.ptp(counts)]).any(1).all():
        return np.argsort(counts)
    usual = _most_common(steps)
    falls = (steps < 0).all() or (usual < 0 and np.mean(steps == usual) > 0.5)
    return rows[::-1] if falls else rows


def _sorted_rows(times: Seconds) -> Rows:
    rows = np.arange(len(times))
    # Turned over first, so that rows of one time stay in their true order.
    rows = rows[::-1] if np.sign(np.diff(times)).sum() < 0 else rows
    steps, is_repeat = np.diff(times[rows]), pd.Index(times[rows]).duplicated()[1:]
    clocks_go_back = (steps > -HOUR) & is_repeat
    is_sorted = ((steps >= 0) | clocks_go_back).all()
    return rows if is_sorted else rows[np.argsort(times[rows], kind="stable")]


def _check_one_series(
    sheet: Sheet, rows: Rows, clock: Seconds, repeats: Bool[np.ndarray, " N"]
) -> None:
    """Rows of one time that a name tells apart, such as a ticker, belong to different series."""
    if 4 * repeats.sum() < len(rows):
        return
    first, second = rows[clock == clock[repeats][0]][:2]
    for place in sheet.spare():
        names = [cell_text(sheet.cells.columns[place][row]) for row in (first, second)]
        if names[0] != names[1] and all(name[:1].isalpha() for name in names):
            problem = f"is given for both {names[0]!r} and {names[1]!r}: {ONE_ROW_EACH}"
            sheet.refuse(second, WHEN, problem)


def _in_days(sheet: Sheet, rows: Rows, clock: Seconds, repeats: Bool[np.ndarray, " N"]) -> Rows:
    """Several rows may share a date, but then only their places in the file order them."""
    if not repeats.any():
        return rows
    _, firsts, counts = np.unique(clock, return_index=True, return_counts=True)
    usual = _most_common(counts)
    if usual == 1 or (np.diff(rows) < 0).any():
        sheet.refuse(rows[repeats][0], WHEN, f"is given more than once: {ONE_ROW_EACH}")
    if usual % 24 == 0 and (odd := counts[1:-1] != usual).any():
        day = 1 + odd.argmax()
        problem = f"has {counts[day]} rows, and other days {usual}: add the times, or {AS_THEY_ARE}"
        sheet.refuse(int(rows[firsts[day]]), WHEN, problem)
    return rows


def _check_one_step(sheet: Sheet, rows: Rows, clock: Seconds, step: float) -> None:
    """A whole day at another step, as when a market moves from hours to quarters of one."""
    day = clock // DAY
    inner = np.flatnonzero(np.diff(day) == 0)
    days = pd.Series(np.diff(clock)[inner]).groupby(day[inner]).agg(["min", "max", "size"])
    other = days.loc[(days["min"] == days["max"]) & (days["min"] != step) & (days["size"] >= 11)]
    if len(other) and step >= FINEST_STEP:
        own = other["min"].iloc[0]
        problem = f"begins a day with steps of {own / 60:g} minutes, where most are {step / 60:g}"
        fix = f"resample the series, or {AS_THEY_ARE}"
        sheet.refuse(rows[np.argmax(day == other.index[0])], WHEN, f"{problem}: {fix}")


def _check_repeats(sheet: Sheet, rows: Rows, clock: Seconds, missing: str) -> None:
    """`rows` repeat earlier times. Clocks that go back repeat one hour, and not again that day."""
    if not len(rows):
        return
    apart = clock - clock[np.searchsorted(clock, clock - DAY)]
    is_more = (apart >= HOUR) | pd.Index(clock).duplicated()
    if is_more.any():
        sheet.refuse(rows[is_more][0], WHEN, f"is given more than once: {ONE_ROW_EACH}")
    if missing == "error":
        fix = f"give missing='previous' to keep the first, or {AS_THEY_ARE}"
        sheet.refuse(rows[0], WHEN, f"is given twice, which would shift every later step: {fix}")


def _skipped_steps(clock: Seconds, step: float) -> Int[np.ndarray, " N-1"]:
    """How many steps are absent after each, other than in nights, weekends and daily breaks."""
    per_day, slot = int(DAY // step), (clock % DAY // step).astype(int)
    days = min(len(np.unique(clock // DAY)), np.ptp(clock) // DAY + 1)
    absences = days - np.bincount(slot, minlength=per_day)
    closed = np.cumsum(np.tile(absences > max(1, CLOSED_SHARE * days), 2))
    steps = np.diff(clock)
    absent = np.where((steps > 0) & (steps % step == 0), steps // step - 1, 0).astype(int)
    is_open = closed[slot[:-1] + np.minimum(absent, per_day)] == closed[slot[:-1]]
    # Whole days shift nothing. 1970 began on a Thursday, so its day 2 was a Saturday.
    never_rests = ((clock // DAY % 7 == 2) & (clock % DAY >= DAY / 2)).any()
    return absent * (is_open & ((absent < per_day) | (never_rests & (absent % per_day > 0))))


def _most_common(values: Float[np.ndarray, " N"] | Int[np.ndarray, " N"]) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]
