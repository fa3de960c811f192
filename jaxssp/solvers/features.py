"""The projection with values that are linear in features, by L-BFGS on the dual."""

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import as_batch, one_run
from jaxssp.backend.kernel import on_its_own
from jaxssp.backend.products import matmul
from jaxssp.backend.sums import Compensated
from jaxssp.core.promotion import standard_promotion
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.dual_descent import Minimiser
from jaxssp.solvers.iteration import most_sweeps
from jaxssp.solvers.projection import Weights

# Memory beyond this saves few steps, and makes each dearer.
LBFGS = optax.lbfgs(memory_size=5)


def project_on_features(
    dynamics: Dynamics,
    features: Float[Array, "L S F"],
    log_weights: Compensated,
    usable: Bool[Array, "L S A"],
) -> tuple[Compensated, Int[Array, ""], Bool[Array, ""]]:
    """For one run: the new log weights, normalised in each layer, the steps, and if they sufficed.

    `log_weights.settled` should be an earlier result, with the change since then in `recent`. The
    search then starts from the earlier solution.
    """
    with on_its_own():  # so that the line search is traced once for all programs
        return _solve(as_batch(dynamics), features, *as_batch((log_weights, usable)))


@jax.jit
@standard_promotion()
def _solve(
    dynamics: Dynamics, features: Array, log_weights: Compensated, usable: Array
) -> tuple[Compensated, Array, Array]:
    weights, depth = Weights(dynamics, log_weights.total, usable), dynamics.layout.depth
    masses = jax.nn.softmax(log_weights.settled, axis=(1, 2), where=usable).sum(axis=2)
    basis = jax.vmap(_whitened)(features, masses[..., 0], weights.live)
    tolerance = depth * (1e-18 if features.dtype == jnp.float64 else 1e-9)

    def values(theta: Float[Array, "L F"]) -> Float[Array, "L S 1"]:
        return (basis * theta[:, None]).sum(axis=2, keepdims=True)

    minimiser = Minimiser.of(
        lambda theta: weights.dual(values(theta))[0], LBFGS, jnp.zeros_like(basis[:, 0]), depth
    )
    last = lax.while_loop(
        lambda now: ((now.gradient**2).sum() > tolerance) & (now.steps < most_sweeps(depth)),
        minimiser.step,
        minimiser.first,
    )
    recent = weights._replace(logs=log_weights.recent).tilted(values(last.point))
    totals = log_weights.settled + recent
    recent -= jax.nn.logsumexp(totals, axis=(1, 2), where=usable, keepdims=True)
    moved = one_run(Compensated(log_weights.settled, jnp.where(usable, recent, 0)))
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
