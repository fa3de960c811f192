"""Matrix products and scattered sums, which inside one kernel are spelt out as loops."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from jaxssp.backend.arrays import SHORT_AXIS, part_of, per_run, sum_over, with_part
from jaxssp.backend.kernel import fenced, in_one_kernel

# So many terms of a product are added in one pass. With more, the registers run out.
MOST_TERMS = 12
MOST_UNROLLED_TERMS = 48


def matmul(
    a: Float[Array, "I J"], b: Float[Array, "J K"], *, transposed: bool = False
) -> Float[Array, "I K"]:
    """`a @ b`, or `a.T @ b`, in full precision: by default a GPU uses TF32 and a TPU bfloat16."""
    if not in_one_kernel():
        return jnp.matmul(a.T if transposed else a, b, precision=lax.Precision.HIGHEST)
    if b.shape[1] == 1 and not transposed and len(b) > SHORT_AXIS:
        return _times_column(a, fenced(b[:, 0]))[:, None]
    return _term_by_term(a, 0 if transposed else 1, fenced(b))


def _term_by_term(a: Array, axis: int, b: Float[Array, "J K"]) -> Float[Array, "I K"]:
    """The product over this axis of `a`, in passes of a few terms."""
    size = math.ceil(len(b) / math.ceil(len(b) / MOST_TERMS))

    def plus_terms(total: Array, a: Array, b: Array) -> Array:
        terms = (lax.index_in_dim(a, j, axis, False)[:, None] * b[j] for j in range(len(b)))
        return fenced(functools.reduce(jnp.add, terms, total))

    def plus_pass(i: Array, total: Array) -> Array:
        parts = part_of(a, i * size, size, axis), part_of(b, i * size, size)
        return plus_terms(total, *fenced(parts))

    looped = len(b) // size if len(b) > MOST_UNROLLED_TERMS else 0
    total = jnp.zeros((a.shape[1 - axis], b.shape[1]), jnp.result_type(a, b))
    total = lax.fori_loop(0, looped, plus_pass, total) if looped else total
    for first in range(looped * size, len(b), size):
        last = min(first + size, len(b))
        total = plus_terms(total, lax.slice_in_dim(a, first, last, axis=axis), b[first:last])
    return total


def _times_column(a: Float[Array, "I J"], x: Float[Array, " J"]) -> Float[Array, " I"]:
    """In strips, so that the vectors run along the rows. The last strip overlaps the one before."""
    width = SHORT_AXIS * math.ceil(len(x) / (SHORT_AXIS * MOST_TERMS))

    def strip(first: int) -> Array:
        last = min(first + width, len(x))
        return a[:, last - width : last] * fenced(jnp.pad(x[first:last], (first + width - last, 0)))

    strips = functools.reduce(jnp.add, map(strip, range(0, len(x), width)))
    return fenced(sum_over(fenced(strips), axis=1))


def add_at(
    table: Shaped[Array, "N R"],
    rows: Int[Array, "M #R"],
    amounts: Shaped[Array, "M #R"],
    *,
    distinct: bool = False,
) -> Shaped[Array, "N R"]:
    """The table with each amount added to its row, in its run's column. The rows must exist."""
    runs = table.shape[1]
    if in_one_kernel():
        return changed_in_turn(jnp.add, table, rows, amounts)
    place = table.at[rows[:, 0]] if rows.shape[1] == 1 else table.at[rows, jnp.arange(runs)]
    return place.add(per_run(amounts, runs), unique_indices=distinct, wrap_negative_indices=False)


def changed_in_turn(
    change: Callable[..., Array],
    table: Shaped[Array, "N R"],
    rows: Int[Array, "M #R"],
    *given: Array,
) -> Shaped[Array, "N R"]:
    """A scatter as a loop: each entry named becomes `change(entry, *its share of given)`."""
    runs = table.shape[1]
    width = runs if rows.shape[1] == 1 else 1
    starts = fenced((rows * runs + jnp.arange(rows.shape[1], dtype=rows.dtype)).ravel())
    shares = [fenced(per_run(x, runs)).ravel() for x in given]

    def step(i: Array, flat: Array) -> Array:
        start = part_of(starts, i, 1)[0]
        new = change(part_of(flat, start, width), *(part_of(x, i * width, width) for x in shares))
        return with_part(flat, new, start)

    return lax.fori_loop(0, len(starts), step, table.ravel()).reshape(table.shape)
