"""A problem, a learner or an adversary, from its table in an experiment file."""

import contextlib
import datetime
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxssp as js
from jaxssp.core.checks import suggestion
from jaxssp.core.types import Json
from jaxssp.experiment import catalogue
from jaxssp.experiment.catalogue import Catalogue

# The keys at the top of a file, above its first table.
OPTIONS = (
    *("episodes", "seeds", "record", "switches", "policies"),
    *("precision", "checkpoint", "folder"),
)


class Part(NamedTuple):
    # A problem, a learner or an adversary: whichever the catalogue holds.
    made: Any
    # The table, with its name and defaults spelt out.
    table: dict[str, object]


class Context(NamedTuple):
    """What a table can draw on."""

    folder: Path
    mdp: js.MDP | None = None
    # What came with the problem: a table of rewards, or an adversary.
    rewards: np.ndarray | js.Adversary | None = None


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Say where in the file an error arose."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{place}: {error}") from error
    except OSError as error:
        reason = f"cannot read {error.filename}: {error.strerror}" if error.filename else error
        raise ValueError(f"{place}: {reason}") from error


def check_keys(table: Mapping[str, object], known: Iterable[str], what: str = "key") -> None:
    known = list(known)
    for key in table:
        if key not in known:
            raise ValueError(f"there is no {what} {key!r}; {suggestion(key, known)}")


def build(
    table: object,
    known: Catalogue,
    context: Context,
    *,
    base: type | None = None,
    name: str | None = None,
) -> Part:
    """Make what a table names. The name defaults to `name`.

    Only with a `base` may it be a user's class, which must derive from that.
    """
    table = {"name": table} if isinstance(table, str) else table
    if not isinstance(table, dict):
        raise ValueError(f"this must be one table, or a name, not {table!r}")
    given = dict(table)
    if "name" not in given:
        for key in given:
            if suggestion(key, ["name"]).startswith("did") and isinstance(given[key], str):
                raise ValueError(f"there is no key {key!r}; did you mean 'name'?")
    name = given.pop("name", name)
    if not isinstance(name, str):
        raise ValueError(f'give name = "...", one of {", ".join(known)}')
    if base is not None and ":" in name:
        maker = _users_class(name, base, context.folder)
    else:
        name = _known_name(name, known)
        maker = known[name]

    settings = catalogue.settings_of(maker)
    with at(name):
        _check_settings(given, settings)
    arguments = {key: _argument(key, value, settings[key], context) for key, value in given.items()}
    for key, setting in settings.items():
        if key not in given and setting.default is setting.empty:
            if context.rewards is None or key not in ("rewards", "means", "adversary"):
                raise ValueError(f"{name} needs the setting {key!r}")
            wraps = key == "adversary"
            arguments[key] = _argument(key, "Fixed", setting, context) if wraps else context.rewards
    spelt_out = {
        key: given.get(key, setting.default)
        for key, setting in settings.items()
        if key in given or catalogue.is_plain(setting.default)
    }
    return Part(maker(**arguments), {"name": name, **spelt_out})


def _check_settings(given: Mapping[str, object], settings: Mapping[str, inspect.Parameter]) -> None:
    for key in given:
        if key not in settings and key in OPTIONS:
            raise ValueError(f"there is no setting {key!r}: move it above the first [table]")
    check_keys(given, settings, "setting")


def _known_name(name: str, known: Catalogue) -> str:
    """Case and hyphens do not matter, so that "O-REPS" and "MDP-EXP3" are names, too."""

    def letters(text: str) -> str:
        return re.sub(r"[-_ ]", "", text).lower()

    for candidate in known:
        if letters(candidate) == letters(name):
            return candidate
    raise ValueError(f"there is nothing called {name!r}; {suggestion(name, known)}")


def _users_class(name: str, base: type, folder: Path) -> Callable[..., object]:
    """The one place where a file names code."""
    module_name, _, class_name = name.partition(":")
    words = [*module_name.split("."), class_name]
    if not all(word.isidentifier() for word in words) or words[-2] == "py":
        raise ValueError(f"{name!r} is not module:Class, such as mine:Hedge for Hedge in mine.py")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ValueError(f"there is no module {module_name!r} in {folder} or installed") from None
    fitting = {
        key: member
        for key, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, base) and member is not base
    }
    if class_name in fitting:
        return fitting[class_name]
    if hasattr(module, class_name):
        raise ValueError(f"{name} is not a subclass of jaxssp.{base.__name__}")
    source = getattr(module, "__file__", module_name)
    raise ValueError(f"{source} has no class {class_name!r}; {suggestion(class_name, fitting)}")


def _argument(key: str, value: object, setting: inspect.Parameter, context: Context) -> object:
    """A value as the code takes it: files are read, and lists of numbers become arrays."""
    with at(key):
        if setting.annotation is js.Adversary:
            return build(value, catalogue.adversaries(), context, base=js.Adversary).made
        if isinstance(value, dict) and value.keys() & {"file", "column"}:
            return _file_contents(value, context)
        if isinstance(value, str) and "Path" in str(setting.annotation):
            return str(path_in(context.folder, value))
        if isinstance(value, datetime.date | datetime.time):
            raise ValueError(f"put {value} in quotes, or else it is a date or time")
        if isinstance(value, list):
            return _sequence(value, setting, context)
        return value


def _sequence(
    values: list[object], setting: inspect.Parameter, context: Context
) -> Sequence[object] | np.ndarray:
    if any(isinstance(value, dict) for value in values):
        return [_argument("an entry", value, setting, context) for value in values]
    if "tuple" not in str(setting.annotation).lower() or any(isinstance(v, list) for v in values):
        with contextlib.suppress(ValueError):  # ragged, like layers of unequal width
            if (array := np.array(values)).dtype.kind in "biuf":
                return array
    return tuple(values)


def path_in(folder: Path, path: object) -> Path:
    if not isinstance(path, str) or not path:
        raise ValueError(f"a path must be text in quotes, not {path!r}")
    return folder / os.path.expanduser(path)


def _file_contents(table: dict[str, Json], context: Context) -> np.ndarray:
    """An array from a .npy file, a column of a CSV file, or a CSV file of rewards by label."""
    series, rewards = (list(catalogue.settings_of(f)) for f in (js.read_series, js.read_rewards))
    check_keys(table, ["file", *series[1:], *rewards[2:]])
    if "file" not in table:
        raise ValueError('give file = "..." beside the column')
    options = dict(table)
    path = path_in(context.folder, options.pop("file"))
    if path.suffix.lower() == ".npy":
        if options:
            raise ValueError(f"a .npy file is read whole, with no {next(iter(options))}")
        with at(path.name):
            # A memory map, since rewards may be larger than memory. It never holds pickles.
            return np.lib.format.open_memmap(path, mode="r")
    if "column" in options:
        check_keys(options, series[1:])
        return js.read_series(path, **options)
    if context.mdp is None or not options.keys() <= set(rewards[2:]):
        raise ValueError(f'give column = "..." to say which column of {path.name} to read')
    return js.read_rewards(path, context.mdp, **options)
