"""Descriptions of experiments as JSON, by which checkpoints and merges tell them apart."""

import dataclasses
import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxssp.core.random import plain_numbers
from jaxssp.core.settings import Settings
from jaxssp.core.types import Json
from jaxssp.model.mdp import MDP

MOST_DIFFERENCES = 6


def describe(value: object, listed: int = 8) -> Json:
    """A value as JSON. An array of more than `listed` numbers, and code, become digests."""
    if isinstance(value, MDP):
        return describe_mdp(value)
    if isinstance(value, Settings):
        fields = {name: describe(field, listed) for name, field in vars(value).items()}
        return _describe_class(type(value)) | fields
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        array = np.asarray(plain_numbers(value))
        return describe(array.tolist()) if array.size <= listed else _describe_array(array)
    if isinstance(value, Mapping):
        return {str(key): describe(entry, listed) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [describe(entry, listed) for entry in value]
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    if callable(value):
        name = getattr(value, "__name__", type(value).__name__)
        return f"{name} {_digest(_code_of(value, set()))}"
    if dataclasses.is_dataclass(value) or hasattr(value, "__dict__"):
        public = {name: field for name, field in vars(value).items() if not name.startswith("_")}
        return {"class": type(value).__name__} | describe(public, listed)
    return repr(value)


def describe_mdp(mdp: MDP) -> dict[str, Json]:
    """The transitions are described by their entries, whichever way they are stored."""
    probabilities = np.asarray(mdp.probabilities)
    slots = np.arange(mdp.shape[1]) if mdp.successors is None else np.asarray(mdp.successors)
    moves = probabilities != 0
    entries = moves.sum(axis=-1), np.broadcast_to(slots, moves.shape)[moves], probabilities[moves]
    arrays = {name: describe(getattr(mdp, name), 0) for name in ("available", "start", "added")}
    found = {"shape": list(mdp.shape), "transitions": _digest(describe(entries, 0))} | arrays
    if mdp.cycles is None:
        return found
    settings = {"discount": mdp.discount, "goal": mdp.goal, "max_length": mdp.max_length}
    return found | {"kind": mdp.kind} | describe(settings, 1)


def differences(before: object, after: object) -> str:
    """What differs between two descriptions, in words; empty if nothing does."""
    found = list(_differences(before, after, ""))
    more = f"; and {len(found) - MOST_DIFFERENCES} more" if len(found) > MOST_DIFFERENCES else ""
    return "; ".join(found[:MOST_DIFFERENCES]) + more


def _differences(before: object, after: object, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            # A later version may give its own classes new settings, which are None by default.
            yield from _differences(
                before.get(key), after.get(key), f"{path}.{key}" if path else key
            )
    elif before != after:
        yield f"{path} was {_brief(before)} and is {_brief(after)}"


def _brief(description: object) -> str:
    text = "absent" if description is None else str(description)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _describe_array(array: np.ndarray) -> str:
    digest = hashlib.sha256()
    # In pieces, since it may be a memory map; as float64, since only the values matter.
    pieces: Any = np.nditer(
        array,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes="<f8",
        order="C",
        casting="unsafe",
        buffersize=2**18,
    )
    for piece in pieces:
        digest.update(piece.tobytes())
    return f"array{list(array.shape)} {digest.hexdigest()[:16]}"


def _describe_class(cls: type) -> dict[str, str]:
    users = [base for base in cls.__mro__ if not _is_library(base)]
    members = [item for base in users for item in vars(base).items() if item[0] not in _BOOKKEEPING]
    seen: set[types.FunctionType] = set()
    code = [[name, _code_of(member, seen)] for name, member in members if not _is_generated(member)]
    return {"class": cls.__name__} | ({"source": _digest(code)} if users else {})


_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__match_args__"),
    *("__static_attributes__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
    *("__annotate_func__", "__annotations_cache__", "__replace__", "__slotnames__", "is_batched"),
}


def _is_library(thing: object) -> bool:
    package = str(getattr(thing, "__module__", "")).partition(".")[0]
    return package in ("jaxssp", "builtins", "jax", "jaxlib", "numpy", "optax", "typing")


def _is_generated(member: Any) -> bool:
    """Whether dataclasses wrote this method."""
    name = getattr(getattr(inspect.unwrap(member), "__code__", None), "co_qualname", "")
    return name.startswith("__create_fn__")


def _code_of(thing: Any, seen: set[types.FunctionType]) -> Json:
    """A function's source, with the numbers, arrays and functions of the user's that it names."""
    if isinstance(thing, property):
        thing = thing.fget
    function = inspect.unwrap(getattr(thing, "__func__", thing))
    if not isinstance(function, types.FunctionType) or _is_library(function):
        return getattr(function, "__name__", None) if callable(function) else describe(function)
    if function in seen:
        return function.__name__
    seen.add(function)
    try:
        source = inspect.getsource(function).strip()
    except OSError:  # typed at a prompt
        source = _bytecode(function.__code__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    named = {name: function.__globals__.get(name) for name in _names_in(function.__code__)}
    named |= {name: cell.cell_contents for name, cell in cells}
    used = {
        name: _code_of(value, seen)
        for name, value in sorted(named.items())
        if isinstance(value, int | float | np.ndarray | np.generic | jax.Array)
        or (callable(value) and getattr(value, "__module__", None) == function.__module__)
    }
    return [source, describe([function.__defaults__, function.__kwdefaults__]), used]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _bytecode(code: object) -> str | list[object]:
    if not isinstance(code, types.CodeType):
        return repr(code)
    return [code.co_code.hex(), code.co_names, [_bytecode(constant) for constant in code.co_consts]]


def _digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:16]
