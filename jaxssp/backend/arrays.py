"""Reductions and products in the forms that XLA compiles well and computes in full precision."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from jaxssp.backend.kernel import fenced, in_one_kernel

T = TypeVar("T")

# Up to this length an axis is reduced slice by slice, which fuses with the arithmetic around it.
SHORT_AXIS = 32
# Inside one kernel, a longer axis is first folded into so many parts.
FOLDS = 8


def _reduce(
    combine: Callable[[Array, Array], Array], whole: Callable[..., Array], x: Array, axis: int
) -> Array:
    length = x.shape[axis]
    if length <= SHORT_AXIS:
        slices = (lax.index_in_dim(x, i, axis, keepdims=False) for i in range(length))
        return functools.reduce(combine, slices)
    if not in_one_kernel():
        return whole(x, axis=axis)
    # There a long reduction would be scalar code, so the axis is folded onto itself.
    size, spare = divmod(length, FOLDS)
    parts = (lax.slice_in_dim(x, i * size, (i + 1) * size, axis=axis) for i in range(FOLDS))
    result = _reduce(combine, whole, fenced(functools.reduce(combine, parts)), axis)
    rest = (lax.index_in_dim(x, -1 - i, axis, keepdims=False) for i in range(spare))
    return fenced(functools.reduce(combine, rest, result))


def sum_over(x: Array, axis: int) -> Array:
    return _reduce(jnp.add, functools.partial(jnp.sum, promote_integers=False), x, axis)


def _reduce_terms(
    combine: Callable[[Array, Array], Array],
    over: Callable[[Array, int], Array],
    term: Callable[..., Array],
    arrays: tuple[Array, ...],
    axis: int,
) -> Array:
    if arrays[0].shape[axis] > SHORT_AXIS:
        return over(jax.vmap(term, axis, axis)(*arrays), axis)
    return functools.reduce(combine, map(term, *(jnp.unstack(x, axis=axis) for x in arrays)))


def sum_of(term: Callable[..., Array], *arrays: Array, axis: int) -> Array:
    """The sum of `term` over the arrays' slices along `axis`. XLA need not store the terms."""
    return _reduce_terms(jnp.add, sum_over, term, arrays, axis)


def max_of(term: Callable[..., Array], *arrays: Array, axis: int) -> Array:
    return _reduce_terms(jnp.maximum, max_over, term, arrays, axis)


def max_over(x: Array, axis: int) -> Array:
    return _reduce(jnp.maximum, jnp.max, x, axis)


def rough_max_over(x: Array, axis: int) -> Array:
    """As `max_over`, in a third of the instructions, but it may pass over a NaN."""
    return _reduce(lambda a, b: jnp.where(a > b, a, b), jnp.max, x, axis)


def min_over(x: Array, axis: int) -> Array:
    return _reduce(jnp.minimum, jnp.min, x, axis)


def any_over(x: Array, axis: int) -> Array:
    return _reduce(jnp.bitwise_or, jnp.bitwise_or.reduce, x, axis)


def all_over(x: Array, axis: int) -> Array:
    return _reduce(jnp.bitwise_and, jnp.bitwise_and.reduce, x, axis)


def stored(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x`, exactly, but computed once.

    XLA's CPU compiler repeats cheap arithmetic for each entry that it is broadcast to, and in each
    kernel that reads it. It never repeats a division.
    """
    return fenced(x) if in_one_kernel() else x / jnp.where(jnp.isnan(x), 2, 1)


def indices_along(x: Shaped[Array, "*shape"], axis: int) -> Int[Array, "*shape"]:
    return lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)


def first_index(mask: Bool[Array, "..."], axis: int) -> Int[Array, "..."]:
    """The lowest index at which `mask` holds, or the axis's length if there is none."""
    return min_over(jnp.where(mask, indices_along(mask, axis), mask.shape[axis]), axis)


def first_entry(
    mask: Bool[Array, "... R"], table: Shaped[Array, "... R"]
) -> tuple[Array, Array, Array]:
    """Whether the mask ever holds, the first flat index at which it does, and the entry there."""
    mask, table = (x.reshape(-1, x.shape[-1]) for x in spread((mask, table)))
    place = first_index(mask, axis=0)
    return place < len(mask), place, jnp.take_along_axis(table, place[None], axis=0, mode="clip")[0]


def first_best(scores: Array, axis: int) -> Bool[Array, "..."]:
    """A mask of the largest score along `axis`; ties go to the lowest index."""
    index = first_index(scores == jnp.expand_dims(max_over(scores, axis), axis), axis)
    return indices_along(scores, axis) == jnp.expand_dims(stored(jnp.float32(index)), axis)


def part_of(x: Array, first: ArrayLike, size: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(x, first, size, axis, allow_negative_indices=False)


def with_part(x: Array, part: Array, first: ArrayLike, axis: int = 0) -> Array:
    return lax.dynamic_update_slice_in_dim(x, part, first, axis, allow_negative_indices=False)


def run_ids(array: Shaped[Array, "... R"], runs: int) -> Int[Array, " runs"]:
    """Each run's index on the last axis of `array`, which has length 1 if the runs share it."""
    return jnp.arange(runs, dtype=jnp.int32) * (array.shape[-1] > 1)


def per_run(array: Shaped[Array, "*shape R"], runs: int) -> Shaped[Array, "*shape runs"]:
    """Give each run its own copy of an array that they may share."""
    return array if array.shape[-1] == runs else jnp.broadcast_to(array, (*array.shape[:-1], runs))


def runs_in(batch: object) -> int:
    """The length of the run axis after broadcasting these arrays against each other."""
    return max((leaf.shape[-1] for leaf in jax.tree.leaves(batch)), default=1)


def spread(batch: T, *others: object) -> T:
    """`batch` with its own copy for each of the runs that it or the `others` have."""
    runs = runs_in((batch, others))
    return jax.tree.map(lambda leaf: per_run(leaf, runs), batch)


def one_run(batch: T) -> T:
    """Drop the run axis of a batch of one."""
    return jax.tree.map(lambda leaf: leaf[..., 0], batch)


def as_batch(run: T) -> T:
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, -1), run)


def runs_last(stack: T) -> T:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), stack)
