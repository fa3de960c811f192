"""An occupancy that is tilted and projected again and again, each time from the last solution."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxssp.backend.arrays import sum_over
from jaxssp.backend.sums import Compensated
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.iteration import Guess, Solution
from jaxssp.solvers.projection import Weights
from jaxssp.solvers.sweeps import project_afresh
from jaxssp.solvers.values import Pairs


class Iterate(NamedTuple):
    """The log occupancy is `log_policy + guess.log_mass`, so a vanished probability can return."""

    log_policy: Compensated
    policy: Pairs
    mass: Float[Array, "X R"]
    guess: Guess
    # How the log masses changed in the last step.
    last_move: Float[Array, "X R"]
    updates: Int[Array, " R"]
    mean_sweeps: Float[Array, " R"]

    @classmethod
    def at_rest(cls, log_policy: Compensated, policy: Pairs, mass: Array, guess: Guess) -> Self:
        still = jnp.zeros_like(mass)
        return cls(log_policy, policy, mass, guess, still, still[0].astype(jnp.int32), still[0])

    def moved_to(self, found: Solution) -> "Iterate":
        updates = self.updates + 1
        # The next solve starts by repeating this move, as far as this one repeated the last.
        # While rewards persist, that saves most of its sweeps.
        move, mass = jax.lax.stop_gradient((found.log_mass - self.guess.log_mass, found.mass))
        likeness = sum_over(mass * move * self.last_move, axis=0)
        size = sum_over(mass * self.last_move**2, axis=0)
        trend = jnp.clip(likeness / jnp.where(size > 0, size, 1), 0, 1)
        return Iterate(
            found.weights.log_policy.settle_at_times(updates),
            found.weights.policy,
            found.mass,
            Guess(found.log_mass, trend * move, found.rate),
            move,
            updates,
            self.mean_sweeps + (found.sweeps - self.mean_sweeps) / updates,
        )


def first_iterate(dynamics: Dynamics, logs: Float[Array, "L S A R"]) -> tuple[Iterate, Array]:
    """The projection of `exp(logs)`, and whether it converged. A log of -inf forbids its pair."""
    whole, layout = dynamics.laid_out(unrolled=False), dynamics.layout
    weights, _ = Weights.of(whole, logs).lowered()
    found = project_afresh(*weights, polish=False)
    log_policy, policy = jax.tree.map(layout.split, (found.weights[0].settle(), found.weights[1]))
    mass, log_mass = (
        layout.pack(layout.split(whole.layout.unpack(x))) for x in (found.mass, found.log_mass)
    )
    guess = Guess(log_mass, jnp.zeros_like(mass), found.rate)
    return Iterate.at_rest(log_policy, policy, mass, guess), found.converged & weights.feasible
