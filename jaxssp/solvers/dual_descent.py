"""The projection found as its sources find it: by minimising the dual with a general optimiser."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.backend.arrays import as_batch, one_run
from jaxssp.core.checks import check_number, float_array, is_traced, whole_number
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import Number
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP, check_kind
from jaxssp.solvers.flows import state_masses
from jaxssp.solvers.iteration import MASS_FLOOR, duality_gap, gap_tolerance
from jaxssp.solvers.projection import Candidate, Projection, Weights
from jaxssp.solvers.transforms import without_derivative


class Progress(NamedTuple):
    point: Array
    value: Float[Array, ""]
    gradient: Array
    state: optax.OptState
    steps: Int[Array, ""]


class Minimiser(NamedTuple):
    """An optax optimiser at work on one dual, with or without a line search."""

    objective: Callable[[Array], Float[Array, ""]]
    optimiser: optax.GradientTransformationExtraArgs
    first: Progress

    @classmethod
    def of(
        cls,
        dual: Callable[[Array], Array],
        optimiser: optax.GradientTransformation,
        start: Array,
        depth: int,
    ) -> Self:
        # A line search takes a share of the value for its rounding error, so the value must stay
        # well away from 0. In float32 the last steps gain less than that error.
        value, gradient = jax.value_and_grad(dual)(start)
        offset = value + 100 * depth
        optimiser = optax.with_extra_args_support(optimiser)
        first = Progress(start, value - offset, gradient, optimiser.init(start), jnp.int32(0))
        return cls(lambda point: dual(point) - offset, optimiser, first)

    def step(self, last: Progress) -> Progress:
        known = {"value": last.value, "grad": last.gradient, "value_fn": self.objective}
        change, state = self.optimiser.update(last.gradient, last.state, last.point, **known)
        point = last.point + jnp.asarray(change)
        if optax.tree.get(state, "grad") is None:
            value, gradient = jax.value_and_grad(self.objective)(point)
        elif isinstance(optax.tree.get(state, "info"), optax.ZoomLinesearchInfo):
            # This search always keeps the new point's. Under vmap, a fallback would always run.
            value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        else:
            value, gradient = optax.value_and_grad_from_state(self.objective)(point, state=state)
        return Progress(point, jnp.asarray(value), jnp.asarray(gradient), state, last.steps + 1)


def project_with(
    mdp: MDP,
    log_weights: Float[ArrayLike, "L S A"],
    optimiser: optax.GradientTransformation,
    *,
    steps: int = 10_000,
    tolerance: float | None = None,
) -> Projection:
    """As `project`, by minimising `dual_objective` with any optax optimiser, from values of 0.

    It stops once the duality gap is within `tolerance`, by default that of `project`, and `sweeps`
    counts the optimiser's steps. If `steps` are not enough, `converged` is false, the arrays are
    NaN and `gap` says how far it got. The gap ignores rarely visited states, so there the policy,
    `log_occupancy` and `values` may be far off. It has no derivative.

    The optimiser is compiled in: create it once, and use it for many calls.
    """
    if not isinstance(optimiser, optax.GradientTransformation):
        raise TypeError(f"optimiser must be one such as optax.lbfgs(), not {optimiser!r}")
    check_number("tolerance", tolerance, positive=True, optional=True)
    steps = steps if is_traced(steps) else whole_number("steps", steps)
    check_kind("project_with", mdp, "layered")
    dynamics, logs = Dynamics.of(mdp), float_array("log_weights", log_weights, mdp.shape, "L, S, A")
    return _project_with(dynamics, logs, optimiser, steps, tolerance)


@functools.partial(jax.jit, static_argnums=2)
@standard_promotion()
def _project_with(
    dynamics: Dynamics,
    log_weights: Array,
    optimiser: optax.GradientTransformation,
    steps: int,
    tolerance: Number | None,
) -> Projection:
    weights = Weights.of(*as_batch((dynamics, log_weights)))
    weights, tops = without_derivative("project_with", weights).lowered()
    depth, zero = dynamics.layout.depth, jnp.zeros(weights.live.shape, weights.logs.dtype)
    tolerance = gap_tolerance(depth, zero.dtype) if tolerance is None else tolerance
    minimiser = Minimiser.of(lambda values: weights.dual(values)[0], optimiser, zero, depth)

    def step_until_worth_checking(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        def go_on(now: Progress) -> Array:
            # The gradient is the flow's imbalance. By Pinsker's inequality, it bounds the gap.
            least_gap = (jnp.abs(now.gradient).sum(axis=1) ** 2).sum() / 8
            return (now.steps == carry[0].steps) | ((least_gap > tolerance) & (now.steps < steps))

        now = lax.while_loop(go_on, minimiser.step, carry[0])
        return now, _implied_by(weights, now, tolerance).gap[0]

    last, _ = lax.while_loop(
        lambda carry: (carry[1] > tolerance) & (carry[0].steps < steps),
        step_until_worth_checking,
        (minimiser.first, jnp.array(jnp.inf, zero.dtype)),
    )
    found = _implied_by(weights, last, tolerance)
    values = found.values + lax.cumsum(tops[:, 0], reverse=True)
    return one_run(weights.projection(found._replace(values=values)))


def _implied_by(weights: Weights, progress: Progress, tolerance: Number) -> Candidate:
    """The policy that the optimiser's values imply, with its true masses."""
    logits = jnp.where(weights.usable, weights.tilted(progress.point), -jnp.inf)
    totals = jax.nn.logsumexp(logits, axis=2)
    log_z = jax.nn.logsumexp(totals, axis=1, keepdims=True)
    policy = jax.nn.softmax(logits, axis=2, where=weights.usable)
    mass = weights.dynamics.layout.join(state_masses(weights.dynamics, policy))
    log_mass = jnp.maximum(totals - log_z, jnp.log(MASS_FLOOR))
    gap = duality_gap(*map(weights.dynamics.layout.pack, (mass, log_mass)))
    values = progress.point + lax.cumsum(log_z, reverse=True)
    log_occupancy = logits - log_z[:, :, None]
    return Candidate(
        mass, log_occupancy, policy, values, gap, progress.steps[None], gap <= tolerance
    )
