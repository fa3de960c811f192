"""A grid of settings, and which learner or adversary each of its dimensions belongs to."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self, TypeVar

import numpy as np

from jaxssp.core.checks import suggestion
from jaxssp.core.settings import (
    Settings,
    is_traced_at,
    setting_paths,
    with_declared_floats,
    with_values,
)
from jaxssp.runner.program import RESERVED_NAMES

ADVERSARY = "adversary"

Player = TypeVar("Player", bound=Settings)
# The fields that a key sets, such as "eta" or "inner.eta", by learner. The adversary's are at None.
Targets = dict[str | None, list[str]]


class Axis(NamedTuple):
    key: str
    values: tuple[object, ...]
    targets: Targets

    @property
    def labels(self) -> np.ndarray:
        """The coordinate in the results: the values if they are all of a plain kind, else text."""
        if all(map(_is_number, self.values)) or all(type(v) is bool for v in self.values):
            return np.asarray(self.values)
        return np.array([str(getattr(value, "__name__", value)) for value in self.values])

    @property
    def is_adversarys(self) -> bool:
        return None in self.targets

    def paths_in(self, learner: str | None) -> list[str]:
        return self.targets.get(learner, [])

    def settings(self, learner: str | None, index: int) -> dict[str, object]:
        return dict.fromkeys(self.paths_in(learner), self.values[index])

    def is_traced_in(self, learner: str | None, player: Settings) -> bool:
        """Whether the values can sit side by side in one block, which needs one compilation."""
        paths, first = self.paths_in(learner), self.values[0]
        return all(map(_is_number, self.values)) and all(
            is_traced_at(player, x, first) for x in paths
        )


class Sweep(NamedTuple):
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, sweep: object, learners: Mapping[str, Settings], adversary: Settings) -> Self:
        if not isinstance(sweep, Mapping | None):
            raise TypeError(f"sweep must be a dict such as {{'eta': [0.1, 0.2]}}, not {sweep!r}")
        known = _keys(learners, adversary) if sweep else {}
        axes = [_axis(key, values, known) for key, values in (sweep or {}).items()]
        for i, axis in enumerate(axes):
            for other in axes[:i]:
                if _overlap(axis, other):
                    raise ValueError(f"sweep: {other.key!r} and {axis.key!r} set the same setting")
        return cls(tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)


def with_settings(player: Player, settings: Mapping[str, object]) -> Player:
    """The learner or adversary with other settings, checked as its constructor checks them."""
    return with_declared_floats(with_values(player, settings, check=True)) if settings else player


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _keys(learners: Mapping[str, Settings], adversary: Settings) -> dict[str, Targets]:
    """A bare field reaches every learner that has it, however deeply held. A full path reaches one.

    After a player's name, a field that it lacks reaches the players that it holds.
    """
    keys: dict[str, Targets] = {}
    for name, player in [*learners.items(), (None, adversary)]:
        paths, prefix = list(setting_paths(player)), ADVERSARY if name is None else name
        by_field: dict[str, list[str]] = {}
        for path in paths:
            by_field.setdefault(path.rpartition(".")[2], []).append(path)
        for field, reached in by_field.items():
            keys[f"{prefix}.{field}"] = {name: reached}
            if name is not None:
                keys.setdefault(field, {})[name] = reached
        keys |= {f"{prefix}.{path}": {name: [path]} for path in paths}
    return keys


def _overlap(one: Axis, other: Axis) -> bool:
    pairs = (
        (a, b) for name in one.targets for a in one.paths_in(name) for b in other.paths_in(name)
    )
    return any(f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.") for a, b in pairs)


def _axis(key: str, values: object, known: dict[str, Targets]) -> Axis:
    if key not in known:
        raise ValueError(f"sweep: nothing has the setting {key!r}; {suggestion(key, known)}")
    if key in RESERVED_NAMES:
        better = f"{next(iter(known[key]))}.{key}"
        raise ValueError(f"sweep: the results use the name {key!r}, so write {better!r}")
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"sweep[{key!r}] must be a list of values, not {values!r}")
    listed = np.asarray(values) if hasattr(values, "shape") else values
    plain = tuple(v.item() if getattr(v, "shape", None) == () else v for v in listed)
    axis = Axis(key, plain, known[key])
    if not plain or len(np.unique(axis.labels)) < len(plain):
        raise ValueError(f"sweep[{key!r}] must hold one or more distinct values, not {values!r}")
    return axis
