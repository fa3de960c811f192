"""Reading stacked arrays at indices that differ from run to run.

`k` is one layer's number, or None for all layers, which the indices then have as their first axis.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from jaxssp.backend.arrays import SHORT_AXIS, part_of, run_ids
from jaxssp.backend.kernel import fenced, in_one_kernel
from jaxssp.core.types import PyTree

IN_BOUNDS: PyTree = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
# A CPU gathers one run at a time. Up to so many candidates, comparing all runs with each is faster.
MOST_COMPARED = 100
FEWEST_RUNS = 32
MOST_ENTRIES = 2**31


def entry_at(
    array: Shaped[Array, "#L ... R"], k: Array | None, *indices: Array
) -> Shaped[Array, "... R"]:
    """`array[k, *indices]`."""
    if _is_compared(array, indices):
        return _by_comparing(array, k, indices)
    return _gathered(array, flat_index(array, k, *indices))


def row_at(
    array: Shaped[Array, "#L ... K R"], k: Array | None, *indices: Array
) -> Shaped[Array, "... K R"]:
    """As `entry_at`, for every index of the last axis before the runs."""
    if _is_compared(array, indices):
        return _by_comparing(array, k, indices)
    slots = array.shape[-2]
    first = flat_index(array, k, *indices, jnp.zeros_like(indices[0]))
    return _gathered(array, first[..., None, :] + jnp.arange(slots, dtype=first.dtype)[:, None])


def rows_of(values: Shaped[Array, "N #R"], indices: Int[Array, "... #R"]) -> Shaped[Array, "... R"]:
    """Each run's `values[indices]`."""
    if indices.shape[-1] == 1:
        return values.at[indices[..., 0]].get(**IN_BOUNDS)
    return values.at[indices, run_ids(values, indices.shape[-1])].get(**IN_BOUNDS)


def flat_index(
    array: Shaped[Array, "#L ... R"], k: Array | None, *indices: Array
) -> Int[Array, "... R"]:
    """Where `array[k, *indices]` lies once all axes before the runs are merged."""
    if math.prod(array.shape[:-1]) >= MOST_ENTRIES:
        raise ValueError(
            f"one run would need a table of shape {array.shape[:-1]}, and the limit is "
            f"{MOST_ENTRIES:,} entries: use fewer layers, states or successors"
        )
    place = jnp.arange(len(indices[0]), dtype=jnp.int32)[:, None] if k is None else k
    place = place * (len(array) > 1)
    for index, size in zip(indices, array.shape[1:-1], strict=True):
        place = place * size + index
    return place


def _gathered(array: Array, place: Int[Array, "... R"]) -> Array:
    runs = array.shape[-1]
    if runs > 1 and not in_one_kernel():  # an accelerator's block is too large for a flat index
        flat, places = array.reshape(-1, runs), place.reshape(-1, place.shape[-1])
        return jnp.take_along_axis(flat, places, axis=0, **IN_BOUNDS).reshape(place.shape)
    place = place * runs + jnp.arange(runs, dtype=place.dtype) if runs > 1 else place
    return fenced(fenced(array).ravel().at[fenced(place)].get(**IN_BOUNDS))


def _is_compared(array: Array, indices: tuple[Array, ...]) -> bool:
    sizes, runs = array.shape[1 : 1 + len(indices)], indices[0].shape[-1]
    is_small = math.prod(sizes) <= MOST_COMPARED and max(sizes) <= SHORT_AXIS
    return in_one_kernel() and is_small and runs >= FEWEST_RUNS


def _by_comparing(array: Array, k: Array | None, indices: tuple[Array, ...]) -> Array:
    left = array if k is None or len(array) == 1 else part_of(array, k, 1)
    for index in indices:
        index = index.reshape(-1, *[1] * (left.ndim - 3), index.shape[-1])
        found, *others = jnp.unstack(left, axis=1)
        for i, candidate in enumerate(others, 1):
            found = jnp.where(index == i, candidate, found)
        left = fenced(jnp.broadcast_to(found, jnp.broadcast_shapes(found.shape, index.shape)))
    return left if k is None else left[0]
