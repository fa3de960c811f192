"""How the solvers answer to `jax.jit`, `jax.vmap` and `jax.grad`."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from jaxssp.backend.arrays import spread
from jaxssp.backend.calls import as_one_operation
from jaxssp.core.inputs import plain_array
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import check_single

P = ParamSpec("P")
T = TypeVar("T")


def pure_function(function: Callable[P, T]) -> Callable[P, T]:
    """A public function of an MDP and of users' arrays, compiled."""
    compiled = jax.jit(standard_promotion()(function))

    @functools.wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        given = inspect.signature(function).bind(*arguments, **named).args if named else arguments
        check_single(given[0])
        return compiled(given[0], *map(plain_array, given[1:]))

    return call


def on_run_axis(
    kernel: Callable[..., T], dynamics: Dynamics | Chain, *arrays: PyTree, **options: bool
) -> T:
    """`kernel(dynamics, *arrays, **options)`, with any axis that `jax.vmap` adds joining the runs.

    That holds under a derivative too, though the call itself must not be differentiated.
    """
    return as_one_operation(_for_each_run, dynamics, arrays, kernel=kernel, **options)


def _for_each_run(
    dynamics: Dynamics | Chain, arrays: PyTree, kernel: Callable[..., T], **options: bool
) -> T:
    return kernel(dynamics, *spread(arrays, dynamics), **options)


def keeping_its_rule(function: Callable[..., T], probe: Array, *arguments: PyTree) -> T:
    """`function(*arguments)`, for the call that a `custom_jvp` rule makes to its own function.

    When JAX differentiates a scan, it inlines such calls, and a second derivative would go through
    the solver's steps and be silently wrong. It leaves alone a branch on a value that changes in
    the scan, as `probe` must. The branch is always taken.
    """
    traced = jax.jit(function)
    shapes, always = traced.eval_shape(*arguments), _always(probe == 0)
    return lax.cond(always, traced, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments)


@custom_vmap
def _always(flags: Array) -> Array:
    """True, and the same for all of a `vmap`, which would otherwise dissolve the branch."""
    return flags.ravel()[0] | ~flags.ravel()[0]


_always.def_vmap(lambda size, is_mapped, flags: (_always(flags), False))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_derivative(owner: str, inputs: T) -> T:
    """`inputs`, for a search whose iterates would give a plausible but wrong derivative."""
    return inputs


@without_derivative.defjvp
def _refuse(owner: str, primals: PyTree, tangents: PyTree) -> PyTree:
    raise TypeError(f"{owner} has no derivative; project, OREPS and MDPExp3 have one")
