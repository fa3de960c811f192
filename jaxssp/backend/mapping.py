"""A vmap that keeps the runs on the last axis throughout.

`jax.vmap` moves its axis to the front at the first broadcast, and XLA's CPU code then works along
the short action axis, four times slower. Mapping each operation on its own prevents that.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from jaxssp.backend.kernel import as_usual, in_one_kernel
from jaxssp.backend.products import changed_in_turn

# The calls that are looked into, and the parameter that holds the body of each.
BODIES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
BROADCASTING = {
    *("add", "sub", "mul", "div", "rem", "pow", "max", "min", "select_n"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor"),
}
# What each scatter makes of an entry and its update.
SCATTERS: dict[str, Callable[..., Any]] = {
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": jnp.subtract,
    "scatter-mul": jnp.multiply,
    "scatter-min": jnp.minimum,
    "scatter-max": jnp.maximum,
}

# A value, and whether it has a last axis of runs.
Tracked = tuple[Any, bool]


def map_last(function: Callable[..., Any], runs: int, *mapped: Any) -> Any:
    """`jax.vmap(function, in_axes=-1, out_axes=-1, axis_size=runs)(*mapped)`.

    For several runs, or in one kernel, the result must not be differentiated, since custom rules
    are dropped.
    """
    if runs == 1 and not in_one_kernel():
        return jax.vmap(function, -1, -1, axis_size=1)(*mapped)
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), mapped)
    with as_usual():  # a kernel's loops have no reverse mode, which the function may need
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
    results = _evaluate(traced, [(x, True) for x in jax.tree.leaves(mapped)], runs)
    leaves = [_spread(*result, runs) for result in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _evaluate(closed: Any, arguments: Sequence[Tracked], runs: int) -> list[Tracked]:
    jaxpr = closed.jaxpr
    known = {name: (x, False) for name, x in zip(jaxpr.constvars, closed.consts, strict=True)}
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def read(names: Any) -> list[Tracked]:
        return [(name.val, False) if isinstance(name, Literal) else known[name] for name in names]

    for equation in jaxpr.eqns:
        known.update(
            zip(equation.outvars, _apply(equation, read(equation.invars), runs), strict=True)
        )
    return read(jaxpr.outvars)


def _apply(equation: Any, inputs: list[Tracked], runs: int) -> list[Tracked]:
    primitive = equation.primitive
    if primitive.name in BODIES:
        return _evaluate(equation.params[BODIES[primitive.name]], inputs, runs)
    # `.at[].apply` is a plain scatter too, but with a function of its own.
    is_applied = primitive.name == "scatter" and equation.params["update_jaxpr"] is not None
    if in_one_kernel() and primitive.name in SCATTERS and not is_applied:
        return [(_scattered(equation, inputs, runs), True)]

    def operation(*operands: Any) -> Any:
        with equation.ctx.manager:
            result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    if not any(varies for _, varies in inputs):
        return [(x, False) for x in operation(*(x for x, _ in inputs))]
    if primitive.name in BROADCASTING:
        # vmap leaves its axis in place only if all operands have it, and have one shape.
        shape = (*equation.outvars[0].aval.shape, runs)
        inputs = [(jnp.broadcast_to(_spread(*given, runs), shape), True) for given in inputs]
    axes = tuple(-1 if varies else None for _, varies in inputs)
    return [(x, True) for x in jax.vmap(operation, axes, -1)(*(x for x, _ in inputs))]


def _scattered(equation: Any, inputs: list[Tracked], runs: int) -> Any:
    """A scatter as a loop, so that a learner with `.at[...]` can still be one kernel."""
    table, updates = _spread(*inputs[0], runs), _spread(*inputs[2], runs)
    (indices, varies), axes = inputs[1], equation.params["dimension_numbers"]
    shape, windows = table.shape[:-1], iter(axes.update_window_dims)
    indexed = (*axes.inserted_window_dims, *axes.operand_batching_dims)
    sizes = [1 if i in indexed else updates.shape[next(windows)] for i in range(len(shape))]

    def places(indices: Any) -> Any:
        """The matching gather, from a table of places, tells where each update goes, if at all."""
        numbers = jnp.arange(math.prod(shape), dtype=jnp.int32).reshape(shape)
        mode, gathering = equation.params["mode"], lax.GatherDimensionNumbers(*axes)
        return lax.gather(numbers, indices, gathering, sizes, mode=mode, fill_value=-1).ravel()

    def change(old: Any, update: Any, row: Any) -> Any:
        return jnp.where(row < 0, old, SCATTERS[equation.primitive.name](old, update))

    rows = jax.vmap(places, -1, -1)(_spread(indices, varies, 1))
    flat, updates = table.reshape(-1, runs), updates.reshape(-1, runs)
    return changed_in_turn(change, flat, jnp.maximum(rows, 0), updates, rows).reshape(table.shape)


def _spread(value: Any, varies: bool, runs: int) -> Any:
    value = jnp.asarray(value)
    return value if varies else jnp.broadcast_to(value[..., None], (*value.shape, runs))
