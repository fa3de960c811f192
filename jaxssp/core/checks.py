"""Checks of users' arguments. Traced values pass, since only their shape is known."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Float

from jaxssp.core.inputs import plain_array
from jaxssp.core.types import PyTree

LARGEST_COUNT = 2**31 - 1


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def is_key(array: np.ndarray | Array | jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def default_float() -> np.dtype[np.floating]:
    """float32, or float64 once the user has enabled it."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def check_shape(name: str, shape: Sequence[int], expected: Sequence[int], axes: str = "") -> None:
    if tuple(shape) != tuple(expected):
        named = f"[{axes}] = " if axes else ""
        raise ValueError(f"{name} must have shape {named}{tuple(expected)}, not {tuple(shape)}")


def check_same_kind(rule: str, expected: object, found: object) -> None:
    """Refuse a pytree of another structure, or with an array of another shape or type."""
    old, new = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", x) for x in (expected, found))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise TypeError(f"{rule}, which is {old}, not {new}")


def float_array(name: str, value: object, shape: Sequence[int], axes: str) -> Float[Array, "..."]:
    """`value` in the default float, provided that it has this shape."""
    array = plain_array(value)
    check_shape(name, array.shape, shape, axes)
    return as_float(array)


def numbers(name: str, value: ArrayLike) -> np.ndarray | Array:
    """A setting as an array of numbers. A large one is not copied, and masked entries are NaN."""
    array = plain_array(value)
    if not (jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "biu"):
        raise TypeError(f"{name} must be an array of numbers, not {type(value).__name__}")
    return array


def as_float(value: ArrayLike) -> Float[Array, "..."]:
    return jnp.asarray(plain_array(value), default_float())


def reward_table(name: str, value: ArrayLike, shape: Sequence[int]) -> Float[Array, "L S A"]:
    """As `float_array`, but a table for one layer serves them all."""
    array = plain_array(value)
    check_reward_shape(name, array.shape, shape)
    return as_float(array) if array.ndim == 3 else jnp.broadcast_to(as_float(array), shape)


def check_reward_shape(name: str, shape: Sequence[int], expected: Sequence[int]) -> None:
    if tuple(shape) != tuple(expected[1:]):
        check_shape(name, shape, expected, "L, S, A")


def check_number(
    name: str,
    value: object,
    *,
    positive: bool = False,
    most: float = np.inf,
    optional: bool = False,
) -> None:
    """Refuse anything but one finite number from 0 to `most`. A traced one passes."""
    if value is None and optional:
        return
    if isinstance(value, Tracer) and value.shape == ():
        return
    array = np.asarray(None if is_traced(value) else value)
    is_number = array.shape == () and array.dtype.kind in "iuf" and np.isfinite(array)
    if not (is_number and (array > 0 if positive else array >= 0) and array <= most):
        low = "above 0" if positive else "of at least 0"
        high = f" and at most {most:g}" if most < np.inf else ""
        raise ValueError(f"{name} must be one finite number {low}{high}, not {value!r}")


def whole_number(name: str, value: Any, *, least: int = 1, most: int = LARGEST_COUNT) -> int:
    """`value` as an int; 1e4 is as good as 10_000."""
    number = value.item() if getattr(value, "shape", None) == () else value
    is_real = isinstance(number, Real) and not isinstance(number, bool)
    if not (is_real and least <= float(number) <= most and float(number).is_integer()):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(float(number))


def whole_setting(owner: object, field: str, *, least: int = 1) -> None:
    """In `__post_init__`: refuse a field that is no whole number, and store 1e4 as an int.

    None passes if it is the default.
    """
    value = getattr(owner, field)
    if not is_traced(value) and (value is not None or getattr(type(owner), field, 0) is not None):
        vars(owner)[field] = whole_number(f"{type(owner).__name__}'s {field}", value, least=least)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Refuse anything but one of these strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, or else all of them."""
    by_case = {choice.lower(): choice for choice in known}
    for nearest in difflib.get_close_matches(str(name).lower(), by_case, n=1):
        return f"did you mean {by_case[nearest]!r}?"
    return f"the choices are {', '.join(by_case.values())}" if by_case else "there are none"
