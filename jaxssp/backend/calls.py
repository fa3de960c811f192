"""Functions that are written for a batch of runs, and called for one.

A *batched* function has the runs on the last axis of every array, which has length 1 where the runs
share it. To JAX, a call of it is one operation. `jax.vmap` and `mapping` then hand it the whole
batch, where they would otherwise take it apart and map each of its steps. A derivative does take it
apart, and so is the function's own.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, ArrayLike

from jaxssp.backend.arrays import as_batch, one_run, per_run, runs_in
from jaxssp.backend.kernel import in_one_kernel, on_its_own, setting
from jaxssp.core.checks import default_float
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree

P = ParamSpec("P")
T = TypeVar("T")


class Role(enum.Enum):
    """What a call has to do with policies. Between these two, a policy passes untouched."""

    # Its first result is 0 at the pairs that do not exist, and has rows that sum to 1 or are NaN.
    GIVES_POLICY = enum.auto()
    # It makes such a policy of its last argument.
    NORMALISES = enum.auto()


class Common(NamedTuple):
    """Calls that give this name compute their first results from their first arguments alike."""

    name: str
    arguments: int
    results: int


@dataclasses.dataclass(frozen=True)
class Call:
    """A batched function, with all of a call of it but the arrays."""

    function: Callable[..., PyTree]
    structure: PyTree
    options: tuple[tuple[str, Hashable], ...] = ()
    # Its counts are of arrays.
    common: Common | None = None
    role: Role | None = None

    def __call__(self, *arrays: Array) -> PyTree:
        with standard_promotion():
            results = self.function(*self.structure.unflatten(arrays), **dict(self.options))
        return jax.tree.map(strongly_typed, results)

    def __repr__(self) -> str:
        return f"{self.function.__name__}{self.structure}{self.options}"

    def varying(self, arguments: Sequence[bool], results: int) -> list[bool]:
        """Which results may differ between runs, given which arguments do."""
        return [any(arguments)] * results


def batched(function: Callable[P, T]) -> Callable[P, T]:
    """A batched function as a function of one run. Its keyword arguments are compiled in."""
    return batched_as()(function)


def batched_as(
    role: Role | None = None, common: Common | None = None
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """As `batched`. What several calls in one episode have in `common` is computed once."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def for_one_run(*arguments: P.args, **options: P.kwargs) -> T:
            return _traced_and_bound(function, arguments, options, False, role, common)

        return for_one_run

    return decorate


def as_one_operation(function: Callable[..., T], *arguments: PyTree, **options: Hashable) -> T:
    """A call of one batched function by another, which stays whole when a derivative is taken."""
    if in_one_kernel() or setting() == "shapes":
        return function(*arguments, **options)
    return _traced_and_bound(function, arguments, options, wide=True)


def bind(call: Call, arrays: Sequence[Array], results: Sequence[PyTree]) -> list[Array]:
    """Make a call for one run, whose results have these shapes and types."""
    kinds = tuple((x.shape, x.dtype) for x in results)
    return call_p.bind(*arrays, call=call, wide=False, results=kinds)


def strongly_typed(value: ArrayLike) -> Array:
    """As an array whose type no longer gives way to that of what it meets."""
    array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    return lax.convert_element_type(array, array.dtype) if jax.typeof(array).weak_type else array


def _traced_and_bound(
    function: Callable[..., T],
    arguments: PyTree,
    options: PyTree,
    wide: bool,
    role: Role | None = None,
    common: Common | None = None,
) -> T:
    leaves, structure = jax.tree.flatten(arguments)
    arrays = [strongly_typed(leaf) for leaf in leaves]
    if common is not None:
        common = common._replace(arguments=len(jax.tree.leaves(arguments[: common.arguments])))
    call = Call(function, structure, tuple(options.items()), common, role)
    kinds, form = _results(call, wide, tuple((x.shape, x.dtype) for x in arrays), default_float())
    return form.unflatten(call_p.bind(*arrays, call=call, wide=wide, results=kinds))


@functools.lru_cache(maxsize=1024)
def _results(call: Call, wide: bool, kinds: PyTree, precision: Hashable) -> tuple[PyTree, PyTree]:
    # A lone call is compiled from this same trace. Within episodes it is traced again, for a batch.
    with on_its_own(for_shapes=setting() is not None), jax.disable_jit(False):
        shapes = _opened.eval_shape(call, wide, *(jax.ShapeDtypeStruct(*kind) for kind in kinds))
    leaves, form = jax.tree.flatten(shapes)
    return tuple((x.shape, x.dtype) for x in leaves), form


@functools.partial(jax.jit, static_argnums=(0, 1))
def _opened(call: Call, wide: bool, *arrays: Array) -> PyTree:
    if not wide:
        return one_run(call(*as_batch(arrays)))
    return jax.tree.map(lambda x: per_run(x, runs_in(arrays)), call(*arrays))


def _compute(*arrays: Array, call: Call, wide: bool, results: PyTree) -> list[Array]:
    # Compiled even for one who debugs, who should meet neither its insides nor its masked NaNs.
    with jax.disable_jit(False):
        return jax.tree.leaves(_opened(call, wide, *arrays))


def _differentiate(primals: Sequence[Array], tangents: PyTree, **parameters: PyTree) -> PyTree:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*arrays: Array) -> list[Array]:
        moved = dict(zip(moving, arrays, strict=True))
        return _compute(*(moved.get(i, x) for i, x in enumerate(primals)), **parameters)

    found, changes = jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])
    return found, [
        ad.Zero(jax.typeof(x).to_tangent_aval()) if change.dtype == jax.float0 else change
        for x, change in zip(found, changes, strict=True)
    ]


def _fold(
    arrays: Sequence[Array], axes: Sequence[int | None], *, call: Call, wide: bool, results: PyTree
) -> tuple[list[Array], list[int]]:
    """The rule for `jax.vmap`: its axis joins the runs."""
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    if size == 0:
        empty = [jnp.zeros((0, *shape), dtype) for shape, dtype in results]
        return empty, [0] * len(empty)
    shapes = [shape if wide else (*shape, 1) for shape, _ in results]
    runs = shapes[0][-1]

    def folded(x: Array, axis: int | None) -> Array:
        if not wide:
            return x[..., None] if axis is None else jnp.moveaxis(x, axis, -1)
        if axis is None and x.shape[-1] == 1:
            return x
        x = x[..., None, :] if axis is None else jnp.moveaxis(x, axis, -2)
        return jnp.broadcast_to(x, (*x.shape[:-2], size, runs)).reshape(*x.shape[:-2], size * runs)

    kinds = tuple(((*x[:-1], size * runs), t) for x, (_, t) in zip(shapes, results, strict=True))
    make = _compute if in_one_kernel() else call_p.bind
    found = make(*map(folded, arrays, axes), call=call, wide=True, results=kinds)
    if wide:
        found = [x.reshape(*x.shape[:-1], size, runs) for x in found]
    return found, [len(shape) - 1 for shape in shapes]


# If `wide`, its arrays already have the axis of runs.
call_p = Primitive("batched_call")
call_p.multiple_results = True
call_p.def_impl(_compute)
call_p.def_abstract_eval(lambda *_, results, **__: [ShapedArray(*kind) for kind in results])
mlir.register_lowering(call_p, mlir.lower_fun(_compute))
ad.primitive_jvps[call_p] = _differentiate
batching.primitive_batchers[call_p] = _fold
