"""The longest O-REPS step whose KL divergence stays within a limit."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import sum_over
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.descent import Iterate
from jaxssp.solvers.iteration import MASS_FLOOR, Guess, Solution, gap_tolerance
from jaxssp.solvers.roots import Root, largest_within
from jaxssp.solvers.sweeps import Centred, reproject
from jaxssp.solvers.values import Pairs


def longest_step(
    dynamics: Dynamics, here: Iterate, direction: Pairs, limit: Array, first: Array, cap: float
) -> Root:
    """Search from the rate `first`. The root's point is the rate, and its value the divergence."""

    def step(eta: Array, last_eta: Array, last: Solution) -> tuple[Array, Array, Solution]:
        tilted = here.log_policy.plus(jax.tree.map(lambda x: x * eta, direction))
        # The divergence of a short step needs a finer solve.
        tolerance = gap_tolerance(dynamics.layout.depth, eta.dtype) * jnp.clip(eta**2, 1e-3, 1)
        guess = _scaled(here.guess, last, eta / last_eta)
        # Polished, since the cost of returning to a rare state depends on just how rare it is.
        found = reproject(dynamics, tilted, guess, tolerance, polish=True)
        divergence = jnp.where(found.converged, _divergence(dynamics, found, here), jnp.nan)
        return divergence, found.sweeps, found

    return largest_within(step, limit, first, cap, _expected(dynamics, here))


def _expected(dynamics: Dynamics, here: Iterate) -> Solution:
    """A stand-in for the trial before the first: the masses move as they have lately."""
    log_mass, step, rate = here.guess
    weights = Centred(here.log_policy, here.policy, dynamics.layout.unpack(step))
    status = jnp.zeros_like(rate), here.updates, here.updates >= 0
    return Solution(weights, log_mass + step, here.mass, rate, *status)


def _scaled(origin: Guess, last: Solution, ratio: Array) -> Guess:
    """A guess that the log masses move in proportion to `eta`."""
    aim = origin.log_mass + ratio * (last.log_mass - origin.log_mass)
    return Guess(
        origin.log_mass, jnp.clip(aim, jnp.log(MASS_FLOOR), 0) - origin.log_mass, last.rate
    )


def _divergence(dynamics: Dynamics, new: Solution, old: Iterate) -> Float[Array, " R"]:
    """`KL(new q | old q)`, by the chain rule: that of the masses plus that of the policies."""

    def of_policies(policy: Array, before: Array, new_logits: Array, old_logits: Array) -> Array:
        return sum_over(_terms(policy, before, new_logits - old_logits), axis=1)

    logits = new.weights.log_policy.recent, old.log_policy.recent
    within = layers.each(of_policies, new.weights.policy, old.policy, *logits)
    # The first solve is not polished: where it left a mass inexact, the carried log is right.
    played = jnp.log(old.mass + MASS_FLOOR)
    log_mass = jnp.where(jnp.abs(played - old.guess.log_mass) < 0.01, played, old.guess.log_mass)
    between = _terms(new.mass, old.mass, jnp.log(new.mass + MASS_FLOOR) - log_mass)
    return sum_over(between + new.mass * dynamics.layout.pack(within), axis=0)


def _terms(new: Array, old: Array, log_ratio: Array) -> Array:
    """`new ln(new / old) - new + old`, by its series where that would cancel."""
    series = new * log_ratio**2 * (1 / 2 - log_ratio / 6 + log_ratio**2 / 24)
    near = jnp.abs(log_ratio) < jnp.finfo(new.dtype).eps ** (1 / 5)
    return jnp.where(near, series, new * log_ratio - new + old)
