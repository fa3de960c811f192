"""Users' names and text in a form that netCDF can store, and back."""

import re
from collections.abc import Callable, Hashable
from urllib.parse import unquote

import numpy as np
import xarray as xr

# netCDF reads a slash as a group, and keeps names that start with an underscore for itself.
NOT_IN_NAMES = r"[^\w .~-]|^[_.]"
# Its text is UTF-8, and ends at a NUL.
NOT_IN_TEXT = r"[\x00\ud800-\udfff]"
EMPTY_NAME = "%"
# Names are always percent-encoded; other text only in a file that has this attribute.
TEXT_IS_ESCAPED = "percent_encoded_text"


def escaped(results: xr.Dataset) -> xr.Dataset:
    safe = results.rename({name: _stored_name(name, results) for name in _names(results)})
    if _with_text(safe, lambda text: _quoted(text, NOT_IN_TEXT)).identical(_with_text(safe, str)):
        return safe
    safe = _with_text(safe, lambda text: _quoted(text, f"%|{NOT_IN_TEXT}"))
    return safe.assign_attrs({TEXT_IS_ESCAPED: 1})


def unescaped(stored: xr.Dataset) -> xr.Dataset:
    if TEXT_IS_ESCAPED in stored.attrs:
        stored = _with_text(stored, _unquoted)
        del stored.attrs[TEXT_IS_ESCAPED]
    return stored.rename(
        {name: "" if name == EMPTY_NAME else _unquoted(str(name)) for name in _names(stored)}
    )


def _names(results: xr.Dataset) -> set[Hashable]:
    return {*results.variables, *results.dims}


def _stored_name(name: Hashable, results: xr.Dataset) -> str:
    # Coordinates that are not dimensions are listed in an attribute, with spaces between them.
    is_listed = name in results.coords and name not in results.dims
    return _quoted(str(name), f" |{NOT_IN_NAMES}" if is_listed else NOT_IN_NAMES) or EMPTY_NAME


def _quoted(text: str, characters: str) -> str:
    def code(found: re.Match[str]) -> str:
        return "%" + found[0].encode(errors="surrogatepass").hex("%").upper()

    return re.sub(characters, code, text)


def _unquoted(text: str) -> str:
    return unquote(text, errors="surrogatepass")


def _with_text(results: xr.Dataset, change: Callable[[str], str]) -> xr.Dataset:
    """With `change` applied to the text in all arrays and attributes."""

    def changed(value: object) -> object:
        if isinstance(value, list | tuple):
            return [changed(entry) for entry in value]
        return change(value) if isinstance(value, str) else value

    results = results.copy()
    for name, variable in list(results.variables.items()):
        if variable.dtype.kind in "UO":
            # An index keeps a NUL at the end of a name, which NumPy's strings drop.
            texts = results.indexes.get(name, variable.values)
            texts = np.vectorize(changed, [object])(np.asarray(texts, object))
            results[name] = variable.dims, texts, variable.attrs
    for owner in (results, *results.variables.values()):
        owner.attrs = {changed(name): changed(value) for name, value in owner.attrs.items()}
    return results
