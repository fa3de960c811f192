"""Control flow for batches, in the forms that XLA compiles well."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxssp.backend.arrays import part_of
from jaxssp.backend.kernel import fenced, in_one_kernel, setting
from jaxssp.core.types import PyTree

State = TypeVar("State")


def apart(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, which XLA's CPU compiler may not fuse with the code around it.

    Left to itself, it repeats cheap-looking work in every kernel that uses the result, and does not
    vectorise a kernel that has a loop's slicing in it. It cannot fuse across a branch.
    """
    if in_one_kernel() or setting() == "shapes":
        return fenced(function(*arguments))
    traced = jax.jit(function)

    def in_a_branch(*arguments: PyTree) -> PyTree:
        shapes = traced.eval_shape(*arguments)
        always = lax.optimization_barrier(jnp.array(True))
        return lax.cond(always, traced, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments)

    return lax.platform_dependent(*arguments, cpu=in_a_branch, default=traced)


def when(
    needed: bool | Bool[Array, ""], change: Callable[..., State], state: State, *operands: PyTree
) -> State:
    """`change(state, *operands)` if `needed`, else `state`, which is then not even copied.

    `change` must take every traced value as an operand, and close over none.
    """
    if isinstance(needed, bool):
        return change(state, *operands) if needed else state
    return state if setting() == "shapes" else _loop_once(change, needed, state, operands)


def repeat(
    going_on: Callable[[State], Array], change: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`, which is not even traced if only shapes are wanted."""
    return state if setting() == "shapes" else lax.while_loop(going_on, change, state)


def wherever(
    needed: Bool[Array, "..."],
    axis: int,
    change: Callable[..., State],
    state: State,
    *operands: PyTree,
) -> State:
    """`change(state, *operands)`, which must leave alone the entries that are not `needed`.

    The axes of `needed` are those of the arrays from `axis` on, though an operand may have length 1
    on them. One kernel gives `change` only the needed entries, one at a time.
    """
    if not in_one_kernel() or needed.size == 1:
        return change(state, *operands)
    flags = fenced(needed.ravel())

    def next_from(i: Array) -> Array:
        def skips(i: Array) -> Array:
            return (i < len(flags)) & ~part_of(flags, i, 1)[0]

        return lax.while_loop(skips, lambda i: i + 1, i)

    def visit(carry: PyTree) -> PyTree:
        i, state = carry
        place = fenced(jnp.unravel_index(i, needed.shape))

        def corner(x: Array) -> tuple[list[PyTree], list[int]]:
            start, size = [jnp.int32(0)] * x.ndim, list(x.shape)
            for n, index in enumerate(place, axis):
                start[n], size[n] = index if size[n] > 1 else start[n], 1
            return start, size

        def entry(x: Array) -> Array:
            return fenced(lax.dynamic_slice(x, *corner(x), allow_negative_indices=False))

        def with_entry(x: Array, new: Array) -> Array:
            return lax.dynamic_update_slice(x, new, corner(x)[0], allow_negative_indices=False)

        new = change(*jax.tree.map(entry, (state, *operands)))
        return next_from(i + 1), jax.tree.map(with_entry, state, new)

    first = next_from(jnp.int32(0))
    return lax.while_loop(lambda carry: carry[0] < len(flags), visit, (first, state))[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loop_once(
    change: Callable[..., PyTree], needed: Array, state: PyTree, operands: PyTree
) -> PyTree:
    # XLA copies what passes through a cond's idle branch, but runs a loop in place.
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.zeros_like(carry[0]), change(carry[1], *operands)),
        (needed, state),
    )[1]


@_loop_once.defjvp
def _loop_once_jvp(change: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> PyTree:
    def branch(needed: Array, state: PyTree, operands: PyTree) -> PyTree:
        return lax.cond(needed, change, lambda state, *_: state, state, *operands)

    return jax.jvp(branch, primals, tangents)  # unlike a while loop, a cond has a reverse mode
