"""Matrix products and scattered sums, which inside one kernel are spelt out as loops."""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from jaxssp.core.arrays import SHORT_AXIS, part_of, per_run, with_part
from jaxssp.core.kernel import fenced, in_one_kernel

# So many terms of a product are added in one pass. With more, the registers run out.
MOST_TERMS = 12
MOST_UNROLLED_TERMS = 48
# With fewer columns than this, only the library's product keeps the vector units busy.
FEWEST_COLUMNS = 8


def matmul(
    a: Float[Array, "I J"], b: Float[Array, "J K"], *, transposed: bool = False
) -> Float[Array, "I K"]:
    """`a @ b`, or `a.T @ b`, in full precision: by default a GPU uses TF32 and a TPU bfloat16."""
    if not in_one_kernel() or (b.shape[1] < FEWEST_COLUMNS and min(a.shape) > SHORT_AXIS):
        return jnp.matmul(a.T if transposed else a, b, precision=lax.Precision.HIGHEST)
    b = fenced(b)
    axis, size = int(not transposed), math.ceil(len(b) / math.ceil(len(b) / MOST_TERMS))

    def plus_terms(total: Any, a: Array, b: Array) -> Array:
        terms = (lax.index_in_dim(a, j, axis, False)[:, None] * b[j] for j in range(len(b)))
        return fenced(functools.reduce(jnp.add, terms, total))

    def plus_pass(i: Array, total: Array) -> Array:
        return plus_terms(
            total, fenced(part_of(a, i * size, size, axis)), fenced(part_of(b, i * size, size))
        )

    looped = len(b) // size if len(b) > MOST_UNROLLED_TERMS else 0
    total = jnp.zeros((a.shape[1 - axis], b.shape[1]), jnp.result_type(a, b))
    total = lax.fori_loop(0, looped, plus_pass, total) if looped else total
    for first in range(looped * size, len(b), size):
        last = min(first + size, len(b))
        total = plus_terms(total, lax.slice_in_dim(a, first, last, axis=axis), b[first:last])
    return total


def add_at(
    table: Shaped[Array, "N R"],
    rows: Int[Array, "M #R"],
    amounts: Shaped[Array, "M #R"],
    *,
    distinct: bool = False,
) -> Shaped[Array, "N R"]:
    """The table with each amount added to its row, in its run's column. The rows must exist."""
    runs, shared = table.shape[1], rows.shape[1] == 1
    amounts = per_run(amounts, runs)
    if not in_one_kernel():
        place = table.at[rows[:, 0]] if shared else table.at[rows, jnp.arange(runs)]
        return place.add(amounts, unique_indices=distinct, wrap_negative_indices=False)
    width = runs if shared else 1
    starts = fenced((rows * runs + jnp.arange(rows.shape[1], dtype=rows.dtype)).ravel())
    amounts = fenced(amounts).ravel()

    def add(i: Array, flat: Array) -> Array:
        start = part_of(starts, i, 1)[0]
        total = part_of(flat, start, width) + part_of(amounts, i * width, width)
        return with_part(flat, total, start)

    return lax.fori_loop(0, len(starts), add, table.ravel()).reshape(table.shape)
