"""One of JAX's own operations, applied to a batch with the runs on the last axis."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from jaxssp.backend.arrays import all_over, any_over, max_over, min_over, runs_in, sum_over
from jaxssp.backend.kernel import fenced, in_one_kernel
from jaxssp.backend.layers import note_formula
from jaxssp.backend.products import changed_in_turn
from jaxssp.core.types import PyTree

ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "pow", "max", "min", "select_n", "clamp", "neg", "exp"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "convert_element_type"),
}
REDUCTIONS: dict[str, Callable[[Array, int], Array]] = {
    "reduce_sum": sum_over,
    "reduce_max": max_over,
    "reduce_min": min_over,
    "reduce_and": all_over,
    "reduce_or": any_over,
}
# What each scatter makes of an entry and its update.
SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": jnp.subtract,
    "scatter-mul": jnp.multiply,
    "scatter-min": jnp.minimum,
    "scatter-max": jnp.maximum,
}


class Value(NamedTuple):
    """An array, and whether it has the axis of runs. One that they share may or may not."""

    array: PyTree
    has_axis: bool

    @property
    def varies(self) -> bool:
        return self.has_axis and self.array.shape[-1] > 1

    @property
    def plain(self) -> Array:
        """What the runs share, without their axis."""
        return lax.squeeze(self.array, [-1]) if self.has_axis else self.array

    def spread(self, runs: int) -> Array:
        """With the axis, which has this length unless it is already longer."""
        if self.varies or (self.has_axis and runs == 1):
            return self.array
        shape = jnp.shape(self.array)
        return self.broadcast((*(shape[:-1] if self.has_axis else shape), runs))

    def broadcast(self, shape: tuple[int, ...]) -> Array:
        """To a shape that ends in the runs. Its own is a scalar's, or has as many axes."""
        if self.has_axis and self.array.shape == shape:
            return self.array
        rank = jnp.ndim(self.array) - self.has_axis
        axes = [*range(rank), len(shape) - 1] if self.has_axis else range(rank)
        return lax.broadcast_in_dim(self.array, shape, axes)


def mapped(equation: JaxprEqn, inputs: list[Value], runs: int) -> list[Value]:
    primitive, given = equation.primitive, equation.params
    kind = primitive.name

    def operation(*operands: Array) -> list[Array]:
        with equation.ctx.manager:
            result = primitive.bind(*operands, **primitive.get_bind_params(given))
        return result if primitive.multiple_results else [result]

    # `.at[].apply` is a plain scatter too, but with a function of its own.
    is_applied = kind == "scatter" and given["update_jaxpr"] is not None
    if in_one_kernel() and kind in SCATTERS and not is_applied:
        return [Value(_scattered(equation, *(value.spread(1) for value in inputs)), True)]
    if not any(value.varies for value in inputs):
        runs, is_table = 1, any(value.has_axis and value.array.ndim > 2 for value in inputs)
        if not (is_table and kind in ELEMENTWISE):
            return [Value(x, False) for x in operation(*(value.plain for value in inputs))]
    shape = (*getattr(equation.outvars[0].aval, "shape", ()), runs) if equation.outvars else ()
    if kind in ELEMENTWISE:
        return [_elementwise(lambda *operands: operation(*operands)[0], inputs, shape)]
    if kind == "broadcast_in_dim" and len(given["broadcast_dimensions"]) in (0, len(shape) - 1):
        return [_elementwise(lambda operand: operand, inputs, shape)]
    if kind == "broadcast_in_dim":
        kept = (*given["broadcast_dimensions"], len(shape) - 1)
        return [Value(lax.broadcast_in_dim(inputs[0].array, shape, kept), True)]
    if kind == "squeeze" or (kind == "reshape" and given["dimensions"] is None):
        return [Value(lax.reshape(inputs[0].array, shape), True)]
    if kind in REDUCTIONS and in_one_kernel() and inputs[0].array.size:
        result = inputs[0].array
        for axis in sorted(given["axes"], reverse=True):
            result = fenced(REDUCTIONS[kind](result, axis))
        return [Value(result, True)]
    # `jax.vmap` would make a gather or a scatter of these, even where the runs share the place.
    if kind == "dynamic_slice" and not any(value.varies for value in inputs[1:]):
        start, sizes = _corner(inputs[1:]), (*given["slice_sizes"], runs)
        part = lax.dynamic_slice(inputs[0].array, start, sizes, allow_negative_indices=False)
        return [Value(part, True)]
    if kind == "dynamic_update_slice" and not any(value.varies for value in inputs[2:]):
        whole, part, start = inputs[0].spread(runs), inputs[1].spread(runs), _corner(inputs[2:])
        return [
            Value(lax.dynamic_update_slice(whole, part, start, allow_negative_indices=False), True)
        ]
    axes = tuple(-1 if value.varies else None for value in inputs)
    operands = (value.array if value.varies else value.plain for value in inputs)
    return [Value(x, True) for x in jax.vmap(operation, axes, -1)(*operands)]


def _elementwise(
    function: Callable[..., Array], inputs: list[Value], shape: tuple[int, ...]
) -> Value:
    def in_a_layer(*operands: Array) -> Array:
        return function(*(jnp.broadcast_to(x, shape[1:]) for x in operands))

    result = function(*(value.broadcast(shape) for value in inputs))
    # It may be a table of pairs, which a loop over layers is about to read.
    if len(shape) == 4 and result is not inputs[0].array:
        stacked = (value.spread(1) for value in inputs)
        note_formula(result, in_a_layer, *(x if x.ndim > 1 else x[None] for x in stacked))
    return Value(result, True)


def _corner(indices: list[Value]) -> list[Array]:
    start = [index.plain for index in indices]
    return [*start, jnp.zeros((), start[0].dtype if start else jnp.int32)]


def _scattered(equation: JaxprEqn, table: Array, indices: Array, updates: Array) -> Array:
    """A scatter as a loop, so that a learner with `.at[...]` can still be one kernel."""
    runs, axes = runs_in((table, indices, updates)), equation.params["dimension_numbers"]
    table, updates = (Value(x, True).spread(runs) for x in (table, updates))
    shape, windows = table.shape[:-1], iter(axes.update_window_dims)
    indexed = (*axes.inserted_window_dims, *axes.operand_batching_dims)
    sizes = [1 if i in indexed else updates.shape[next(windows)] for i in range(len(shape))]

    def places(indices: Array) -> Array:
        """The matching gather, from a table of places, tells where each update goes, if at all."""
        numbers = jnp.arange(math.prod(shape), dtype=jnp.int32).reshape(shape)
        mode, gathering = equation.params["mode"], lax.GatherDimensionNumbers(*axes)
        return lax.gather(numbers, indices, gathering, sizes, mode=mode, fill_value=-1).ravel()

    def change(old: Array, update: Array, row: Array) -> Array:
        return jnp.where(row < 0, old, SCATTERS[equation.primitive.name](old, update))

    rows = jax.vmap(places, -1, -1)(indices)
    flat, updates = table.reshape(-1, runs), updates.reshape(-1, runs)
    return changed_in_turn(change, flat, jnp.maximum(rows, 0), updates, rows).reshape(table.shape)
