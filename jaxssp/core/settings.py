"""Frozen pytrees whose fields are hyper-parameters: the base of learners and adversaries."""

import collections
import copy
import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import ClassVar, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from jaxssp.core import contexts  # noqa: F401 (it says why it is needed early)
from jaxssp.core.types import PyTree

T = TypeVar("T")


def static(default: PyTree = dataclasses.MISSING) -> PyTree:
    """Declare a field that is compiled in, such as an array's size or a loop's length."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Settings:
    """Makes each subclass a frozen dataclass and a pytree.

    Numbers and arrays are traced. Strings, booleans, `None`, functions and fields declared with
    `static` are compiled in.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[PyTree]]]

    def __init_subclass__(cls, **kwargs: PyTree) -> None:
        super().__init_subclass__(**kwargs)
        _adopt_new_defaults(cls)
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        # Not register_dataclass: it lets jit confuse two classes that have the same fields.
        jax.tree_util.register_pytree_with_keys(cls, _flatten, cls._unflatten)

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def _unflatten(cls, layout: tuple[PyTree, PyTree], children: PyTree) -> Self:
        traced_names, compiled = layout
        settings = object.__new__(cls)
        vars(settings).update(zip(traced_names, children, strict=True))
        vars(settings).update((name, value) for name, _, value in compiled)
        return settings


def evolve(settings: T, **changes: object) -> T:
    """A copy with other values in some fields, which are not checked."""
    changed = copy.copy(settings)
    vars(changed).update(changes)
    return changed


def is_as_recent(cls: type, method: str, others: tuple[str, ...]) -> bool:
    """Whether no subclass has replaced one of the `others` and left `method` as it inherited it."""
    nearest = next(base for base in cls.__mro__ if vars(base).keys() & {method, *others})
    return method in vars(nearest)


def is_compiled_in(settings: Settings, name: str, value: PyTree) -> bool:
    """Whether `value` would be compiled in, and not traced, as the field `name`."""
    field = settings.__dataclass_fields__.get(name)
    if field is not None and field.metadata.get("static"):
        return True
    if isinstance(value, np.ndarray | jax.Array | Settings):  # the usual case, made quick
        return False
    leaves = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Settings))
    fixed = all(isinstance(leaf, str | bool | np.bool_) or callable(leaf) for leaf in leaves)
    return fixed and not isinstance(value, list | dict)


def with_declared_floats(settings: T) -> T:
    """Turn integers in `float` fields into floats, so that 1 and 0.5 share a compilation."""
    changes = {
        path: float(value)
        for path, field, value in _fields_within(settings)
        if "float" in str(field.type) and type(value) is int
    }
    return with_values(settings, changes)


def setting_paths(settings: Settings) -> Iterator[str]:
    """Its fields, and those of the learners or adversaries that it holds, such as "inner.eta"."""
    return (path for path, _, _ in _fields_within(settings))


def value_at(node: PyTree, path: str) -> PyTree:
    return functools.reduce(lambda node, name: _children(node)[name], path.split("."), node)


def is_traced_at(node: PyTree, path: str, value: object) -> bool:
    """Whether `value` would be traced as the setting at this path."""
    name, _, rest = path.partition(".")
    held = _children(node)[name] if rest else value
    if isinstance(node, Settings) and is_compiled_in(node, name, held):
        return False
    return not rest or is_traced_at(held, rest, value)


def with_values(node: PyTree, values: Mapping[str, object], *, check: bool = False) -> PyTree:
    """With other settings at these paths. With `check`, their owners check them."""
    if not values:
        return node
    children, below = _children(node), collections.defaultdict(dict)
    for path, value in values.items():
        name, _, rest = path.partition(".")
        (below[name] if rest else children)[rest or name] = value
    children |= {name: with_values(children[name], x, check=check) for name, x in below.items()}
    if isinstance(node, dict):
        return dict(zip(node, children.values(), strict=True))
    if not isinstance(node, Settings):
        return getattr(node, "_make", type(node))(children.values())
    changed = evolve(node, **children)
    if check and hasattr(changed, "__post_init__"):
        changed.__post_init__()  # pyright: ignore[reportAttributeAccessIssue]
    return changed


def _children(node: object) -> dict[str, PyTree]:
    if isinstance(node, Settings):
        return dict(vars(node))
    if isinstance(node, dict):
        return {str(key): child for key, child in node.items()}
    return {str(i): x for i, x in enumerate(node)} if isinstance(node, list | tuple) else {}


def _fields_within(
    node: object, prefix: str = ""
) -> Iterator[tuple[str, dataclasses.Field[object], PyTree]]:
    if isinstance(node, Settings) and not isinstance(node, Player):
        return
    fields = node.__dataclass_fields__ if isinstance(node, Settings) else {}
    for name, child in _children(node).items():
        if name in fields:
            yield prefix + name, fields[name], child
        if isinstance(child, Settings | dict | list | tuple):
            yield from _fields_within(child, f"{prefix}{name}.")


def as_arrays(tree: PyTree) -> PyTree:
    """With Python's numbers as arrays, so that 0.1 and `np.float32(0.1)` share a compilation."""
    return jax.tree.map(
        lambda x: x if hasattr(x, "dtype") else np.asarray(x, jax.dtypes.result_type(x)), tree
    )


def _adopt_new_defaults(cls: type) -> None:
    """Let `eta = 0.3` in a subclass set an inherited field's default; dataclasses ignore it."""
    annotations = dict(inspect.get_annotations(cls))
    for name, field in getattr(cls, "__dataclass_fields__", {}).items():
        if name in vars(cls) and name not in annotations:
            annotations[name] = field.type
            setattr(cls, name, dataclasses.field(default=vars(cls)[name], metadata=field.metadata))
    cls.__annotations__ = annotations


def _flatten(settings: Settings) -> tuple[list[PyTree], tuple[PyTree, PyTree]]:
    traced, compiled = {}, []
    for name, value in sorted(vars(settings).items()):
        if is_compiled_in(settings, name, value):
            compiled.append((name, type(value), value))  # the type tells 1 from True and 1.0
        else:
            traced[name] = value
    children = [(jax.tree_util.GetAttrKey(name), value) for name, value in traced.items()]
    return children, (tuple(traced), tuple(compiled))


class Player(Settings):
    """A learner or an adversary."""

    # Not annotated, so that it is no field unless a subclass makes it so.
    knows_transitions = False

    def check_plays_on(self, kind: str) -> None:
        """Raise unless it is defined on this kind of MDP."""
