"""A grid of settings, and which learner or adversary each of its dimensions belongs to."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxssp.core.checks import suggestion
from jaxssp.core.settings import evolve, is_compiled_in, with_declared_floats
from jaxssp.runner.program import RESERVED_NAMES

ADVERSARY = "adversary"


class Axis(NamedTuple):
    key: str
    field: str
    values: tuple[Any, ...]
    # The learners that have the setting; empty if it is the adversary's.
    learners: tuple[str, ...]

    @property
    def labels(self) -> np.ndarray:
        """The coordinate in the results: the values if they are all of a plain kind, else text."""
        if all(map(_is_number, self.values)) or all(type(v) is bool for v in self.values):
            return np.asarray(self.values)
        return np.array([str(getattr(value, "__name__", value)) for value in self.values])

    def applies_to(self, learner: str) -> bool:
        return not self.learners or learner in self.learners

    def is_traced_in(self, player: Any) -> bool:
        """Whether the values can sit side by side in one block, which needs one compilation."""
        numbers = all(map(_is_number, self.values))
        return numbers and not is_compiled_in(player, self.field, self.values[0])


class Sweep(NamedTuple):
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, sweep: Any, learners: Mapping[str, Any], adversary: Any) -> Self:
        if not isinstance(sweep, Mapping | None):
            raise TypeError(f"sweep must be a dict such as {{'eta': [0.1, 0.2]}}, not {sweep!r}")
        axes = [_axis(key, values, learners, adversary) for key, values in (sweep or {}).items()]
        for i, axis in enumerate(axes):
            for other in axes[:i]:
                if other.field == axis.field and set(other.learners) & set(axis.learners):
                    raise ValueError(f"sweep: {other.key!r} and {axis.key!r} set the same setting")
        return cls(tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)


def with_settings(player: Any, settings: Mapping[str, Any]) -> Any:
    """The learner or adversary with other settings, checked as its constructor checks them."""
    if not settings:
        return player
    changed = evolve(player, **settings)
    getattr(changed, "__post_init__", lambda: None)()
    return with_declared_floats(changed)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _fields(player: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(player)]


def _axis(key: Any, values: Any, learners: Mapping[str, Any], adversary: Any) -> Axis:
    owners: dict[str, list[str]] = {}
    for name, learner in learners.items():
        for field in _fields(learner):
            owners.setdefault(field, []).append(name)
            owners[f"{name}.{field}"] = [name]
    owners |= {f"{ADVERSARY}.{field}": [] for field in _fields(adversary)}
    if key not in owners:
        raise ValueError(f"sweep: nothing has the setting {key!r}; {suggestion(key, owners)}")
    if key in RESERVED_NAMES:
        better = f"{owners[key][0]}.{key}"
        raise ValueError(f"sweep: the results use the name {key!r}, so write {better!r}")
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"sweep[{key!r}] must be a list of values, not {values!r}")
    listed: Any = np.asarray(values) if hasattr(values, "shape") else values
    plain = tuple(v.item() if getattr(v, "shape", None) == () else v for v in listed)
    axis = Axis(key, key.rpartition(".")[2], plain, tuple(owners[key]))
    if not plain or len(np.unique(axis.labels)) < len(plain):
        raise ValueError(f"sweep[{key!r}] must hold one or more distinct values, not {values!r}")
    return axis
