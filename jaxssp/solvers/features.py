"""The projection with values that are linear in features, by L-BFGS on the dual."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import as_batch, one_run
from jaxssp.backend.kernel import as_usual
from jaxssp.backend.products import matmul
from jaxssp.core.sums import Sum
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.dual_descent import Minimiser
from jaxssp.solvers.iteration import most_sweeps
from jaxssp.solvers.projection import Weights

# Memory beyond this saves few steps, and makes each dearer.
LBFGS = optax.lbfgs(memory_size=5)


def project_on_features(
    dynamics: Dynamics,
    features: Float[Array, "L S F"],
    log_weights: Sum,
    usable: Bool[Array, "L S A R"],
) -> tuple[Sum, Int[Array, " R"], Bool[Array, " R"]]:
    """The new log weights, normalised in each layer; the steps taken; whether they sufficed.

    `log_weights.settled` should be an earlier result, with the change since then in `recent`. The
    search then starts from the earlier solution. `dynamics` must not be unrolled.
    """
    is_stack = dynamics.runs_with() > 1

    def solve(own: Dynamics | None, log_weights: Sum, usable: Array) -> Any:
        model = as_batch(own) if is_stack else dynamics
        return _solve(model, features, *as_batch((log_weights, usable)))

    with as_usual():  # the factorisation rules out one kernel
        return jax.vmap(solve, -1, -1)(dynamics if is_stack else None, log_weights, usable)


@jax.jit  # so that the line search is traced once for all programs
def _solve(dynamics: Dynamics, features: Array, log_weights: Sum, usable: Array) -> Any:
    weights, depth = Weights(dynamics, log_weights.total, usable), dynamics.layout.depth
    masses = jax.nn.softmax(log_weights.settled, axis=(1, 2), where=usable).sum(axis=2)
    basis = jax.vmap(_whitened)(features, masses[..., 0], weights.live)
    tolerance = depth * (1e-18 if features.dtype == jnp.float64 else 1e-9)

    def values(theta: Float[Array, "L F"]) -> Float[Array, "L S 1"]:
        return (basis * theta[:, None]).sum(axis=2, keepdims=True)

    minimiser = Minimiser.of(
        lambda theta: weights.dual(values(theta)), LBFGS, jnp.zeros_like(basis[:, 0]), depth
    )
    last = lax.while_loop(
        lambda now: ((now.gradient**2).sum() > tolerance) & (now.steps < most_sweeps(depth)),
        minimiser.step,
        minimiser.first,
    )
    recent = weights._replace(logs=log_weights.recent).tilted(values(last.point))
    totals = log_weights.settled + recent
    recent -= jax.nn.logsumexp(totals, axis=(1, 2), where=usable, keepdims=True)
    moved = one_run(Sum(log_weights.settled, jnp.where(usable, recent, 0)))
    return moved, last.steps, (last.gradient**2).sum() <= tolerance


def _whitened(
    features: Float[Array, "S F"], mass: Float[Array, " S"], live: Bool[Array, "S 1"]
) -> Float[Array, "S F"]:
    """A basis of the features' span that is nearly orthonormal under `mass`.

    The dual is then well conditioned, and the size of its gradient does not depend on the features'
    units. A constant changes no value of the dual, so each feature is first mapped onto [0, 1].
    """
    low = features.min(axis=0, where=live, initial=jnp.inf)
    span = features.max(axis=0, where=live, initial=-jnp.inf) - low
    unit = jnp.where(live, (features - low) / jnp.where(span > 0, span, 1), 0)
    centred = unit - matmul(mass[None], unit)
    covariance = matmul(centred.T * mass, centred)
    # Features may depend on each other, and states may have no mass.
    ridge = (1e-9 if mass.dtype == jnp.float64 else 1e-5) * (1 + jnp.trace(covariance))
    factor = jnp.linalg.cholesky(covariance + ridge * jnp.eye(len(covariance)))
    return jax.scipy.linalg.solve_triangular(factor, centred.T, lower=True).T
