"""A whole loop as one CPU kernel.

By default XLA's CPU runtime dispatches each small operation of each iteration, which costs more
than the arithmetic. It can also emit a call as one native function, and does so by itself for tiny
loops. This asks it to for a large one. An XLA that ignores the request runs the same program as
usual. tests/test_kernel.py compares the two.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from jaxssp.core import contexts
from jaxssp.core.random import plain_numbers
from jaxssp.core.types import PyTree

# What every supported XLA can emit inside a kernel. Scatters, sorts, callbacks and library calls
# are beyond some, and a matrix product would become a naive loop.
EMITTED = frozenset(
    """
    abs add add_any and argmax argmin atan2 bitcast_convert_type broadcast_in_dim cbrt ceil clamp
    concatenate cond convert_element_type copy cos cumsum custom_jvp_call custom_vjp_call
    custom_vmap_call div dynamic_slice dynamic_update_slice eq erf_inv exp exp2 expm1 floor gather
    ge gt integer_pow iota is_finite jit le log log1p log2 logistic lt max min mul ne neg not
    optimization_barrier or pad platform_index pow random_bits random_fold_in random_split
    random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem
    reshape rev round rsqrt scan select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin slice split sqrt square squeeze stack stop_gradient sub tanh tile transpose unstack while
    xla_metadata_value xor
    """.split()  # noqa: SIM905
)
TYPES = frozenset(
    ["bool", "float32", "float64", "key<fry>"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)

T = TypeVar("T")


def in_one_kernel() -> bool:
    """Whether the code being traced will be one kernel, in which loops and branches are free."""
    return contexts.one_kernel.value


def setting() -> str | None:
    return contexts.part_of.value


def as_usual() -> AbstractContextManager[object]:
    """A context in which code is traced as it would be outside a kernel."""
    return contexts.one_kernel(False)


def playing() -> AbstractContextManager[object]:
    """A context for tracing a loop over episodes, which is worth a longer compilation."""
    return contexts.part_of(contexts.part_of.value or "episodes")


@contextlib.contextmanager
def on_its_own(*, for_shapes: bool = False) -> Iterator[None]:
    """A context in which code is traced as for a lone call, or only for its results' shapes."""
    with contexts.one_kernel(False), contexts.part_of("shapes" if for_shapes else None):
        yield


def fenced(arrays: T) -> T:
    """`arrays`, which inside one kernel are computed once: XLA does not fuse across the call."""
    return after((), arrays)


def after(earlier: PyTree, arrays: T) -> T:
    """`arrays`, but not before `earlier` is ready.

    XLA copies an array before changing it, unless it can see that all its readers are done.
    """
    if not in_one_kernel():
        return arrays
    return cast(T, set_xla_metadata(_barrier((arrays, earlier))[0], inlineable="false"))


_barrier = jax.jit(jax.lax.optimization_barrier)


def as_one_kernel(function: Callable[..., PyTree], *, updates_first: bool) -> Callable[..., PyTree]:
    """`function` as one kernel, which returns its results and a token that must not be dropped.

    It is for a CPU, directly under `jax.jit`, where `fits_one_kernel` holds. With `updates_first`,
    the results include a new version of the first argument.
    """

    @jax.jit
    def reading_all(*arguments: PyTree) -> PyTree:
        results = function(*arguments)
        # Before JAX 0.12, XLA aborts on a kernel with an argument that nothing reads. One that is
        # updated is read afterwards, since reading it first would have it copied.
        leaves = map(plain_numbers, jax.tree.leaves((results, arguments[updates_first:])))
        return results, jnp.stack([x.ravel()[:1].astype(jnp.float32).sum() for x in leaves])

    def kernel(*arguments: PyTree) -> PyTree:
        with contexts.one_kernel(True), contexts.part_of("kernel"):
            results, token = reading_all(*arguments)
        return results, set_xla_metadata(token, xla_cpu_small_call="true", inlineable="false")

    return kernel


def fits_one_kernel(jaxpr: ClosedJaxpr | Jaxpr) -> bool:
    """Whether XLA can emit this traced program as one kernel."""
    return all(map(_is_emitted, jaxpr.eqns))


@functools.cache
def _is_emitted_type(dtype: Hashable) -> bool:
    return str(dtype) in TYPES


def _is_emitted(equation: JaxprEqn) -> bool:
    arrays: list[PyTree] = [value.aval for value in (*equation.invars, *equation.outvars)]
    inner = jaxprs_in_params(equation.params)
    return (
        equation.primitive.name in EMITTED
        and all(_is_emitted_type(x.dtype) and x.size > 0 for x in arrays)
        and all(fits_one_kernel(body) for body in inner)
    )
