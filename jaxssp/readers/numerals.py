"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."}

_PLAIN = re.compile(r"[-+]?[0-9]+|[-+]?[0-9]*(?P<mark>[.,])[0-9]+(?:[eE][-+]?[0-9]+)?")
_SPACES = r" '\u00a0\u2009\u202f\u2019"
_CURRENCY = r"[$€£¥]"


def _written_with(mark: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}][0-9]{{3}})+"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+\u2212]?)(?:{_CURRENCY}\s?)?(?P<late_sign>[-\u2212]?)"
        rf"(?=[{mark}]?[0-9])(?P<whole>{grouped}|[0-9]*)(?:[{mark}](?P<part>[0-9]*))?"
        r"(?:[eE](?P<power>[-+]?[0-9]{1,4})|/(?P<divisor>[1-9][0-9]{0,15}))?"
        rf"\s?(?:(?P<percent>%)|{_CURRENCY})?(?(open)\))"
    )


_WRITTEN = {".": _written_with(".", ","), ",": _written_with(",", ".")}
_GROUPING = re.compile(r"\D")


def is_missing(cells: Sequence[str]) -> Bool[np.ndarray, " N"]:
    return np.array([cell.lower() in MISSING for cell in cells], bool)


def is_numeral(cell: str) -> bool:
    return not all(np.isnan(_value(cell, mark)) for mark in ".,")


def read_numerals(cells: Sequence[str], mark: str) -> Float[np.ndarray, " N"]:
    """The value of each cell if `mark` is the decimal mark; NaN where it is then no number."""
    return np.array([_value(cell, mark) for cell in cells], float)


def _value(cell: str, mark: str) -> float:
    if (plain := _PLAIN.fullmatch(cell)) and plain["mark"] in (None, mark):
        return float(cell.replace(",", "."))
    found = _WRITTEN[mark].fullmatch(cell)
    if found is None or sum(bool(found[name]) for name in ("open", "sign", "late_sign")) > 1:
        return np.nan
    power = int(found["power"] or 0) - 2 * bool(found["percent"])
    size = float(f"0{_GROUPING.sub('', found['whole'])}.{found['part'] or ''}e{power}")
    is_negative = found["open"] or found["late_sign"] or found["sign"] not in "+"
    return (-size if is_negative else size) / int(found["divisor"] or 1)
