"""A whole loop as one CPU kernel.

By default XLA's CPU runtime dispatches each small operation of each iteration, which costs more
than the arithmetic. It can also emit a call as one native function, and does so by itself for tiny
loops. This asks it to for a large one. An XLA that ignores the request runs the same program as
usual. tests/test_kernel.py compares the two.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxssp.core.random import plain_numbers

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

_tracing = jax.make_user_context(default_value=False)


def in_one_kernel() -> bool:
    """Whether the code being traced will be one kernel, in which loops and branches are free."""
    return _tracing.value


def as_usual() -> Any:
    """A context in which code is traced as it would be outside a kernel."""
    return _tracing(False)


def fenced(arrays: T) -> T:
    """`arrays`, which inside one kernel are computed once: XLA does not fuse across the call."""
    return after((), arrays)


def after(earlier: Any, arrays: T) -> T:
    """`arrays`, but not before `earlier` is ready.

    XLA copies an array before changing it, unless it can see that all its readers are done.
    """
    if not in_one_kernel():
        return arrays
    return cast(T, set_xla_metadata(_barrier((arrays, earlier))[0], inlineable="false"))


_barrier = jax.jit(jax.lax.optimization_barrier)


def as_one_kernel(function: Callable[..., Any], *, updates_first: bool) -> Callable[..., Any]:
    """`function` as one kernel, which returns its results and a token that must not be dropped.

    It is for a CPU, directly under `jax.jit`, where `fits_one_kernel` holds. With `updates_first`,
    the results include a new version of the first argument.
    """

    @jax.jit
    def reading_all(*arguments: Any) -> Any:
        results = function(*arguments)
        # Before JAX 0.12, XLA aborts on a kernel with an argument that nothing reads. One that is
        # updated is read afterwards, since reading it first would have it copied.
        leaves = map(plain_numbers, jax.tree.leaves((results, arguments[updates_first:])))
        return results, jnp.stack([x.ravel()[:1].astype(jnp.float32).sum() for x in leaves])

    def kernel(*arguments: Any) -> Any:
        with _tracing(True):
            results, token = reading_all(*arguments)
        return results, set_xla_metadata(token, xla_cpu_small_call="true", inlineable="false")

    return kernel


def fits_one_kernel(jaxpr: Any) -> bool:
    """Whether XLA can emit this traced program as one kernel."""
    return all(map(_is_emitted, jaxpr.eqns))


def _is_emitted(equation: Any) -> bool:
    arrays = [value.aval for value in (*equation.invars, *equation.outvars)]
    inner = jax.tree.leaves(equation.params)
    return (
        equation.primitive.name in EMITTED
        and all(str(x.dtype) in TYPES and x.size > 0 for x in arrays)
        and all(fits_one_kernel(body) for body in inner if hasattr(body, "eqns"))
    )
