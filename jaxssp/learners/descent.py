"""An occupancy that is tilted and projected again in each episode: the REPS family's state."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import per_run, sum_over
from jaxssp.core.sums import Sum
from jaxssp.model.task import BatchTask
from jaxssp.solvers.iteration import Guess, Solution, gap_tolerance
from jaxssp.solvers.sweeps import project_afresh, reproject, usable_pairs
from jaxssp.solvers.values import Pairs


class Descent(NamedTuple):
    """The log occupancy is `log_policy + guess.log_mass`, so a vanished probability can return."""

    log_policy: Sum
    policy: Pairs
    mass: Float[Array, "X R"]
    guess: Guess
    # How the log masses changed in the last episode.
    last_move: Float[Array, "X R"]
    updates: Int[Array, " R"]
    mean_sweeps: Float[Array, " R"]
    converged: Bool[Array, " R"]

    @classmethod
    def at_greatest_entropy(cls, task: BatchTask) -> Self:
        """The projection of the all-ones vector. The uniform policy's occupancy is not it."""
        whole, layout = task.dynamics.looping(), task.dynamics.layout
        usable = usable_pairs(whole, task.available)
        found = project_afresh(whole, jnp.zeros(usable.shape), usable, polish=False)
        found = jax.tree.map(lambda leaf: per_run(leaf, task.runs), found)
        log_policy = jax.tree.map(layout.split, found.weights.log_policy.settle())
        mass, log_mass = (
            layout.pack(layout.split(whole.layout.unpack(x))) for x in (found.mass, found.log_mass)
        )
        policy, still = layout.split(found.weights.policy), jnp.zeros_like(mass)
        guess = Guess(log_mass, still, found.rate)
        return cls(
            log_policy, policy, mass, guess, still, task.counter(), still[0], found.converged
        )

    def projected(self, task: BatchTask, tilted: Sum) -> "Descent":
        """The next state, given `log_policy` with this episode's step added."""
        tolerance = gap_tolerance(task.shape[0], self.mass.dtype)
        return self.moved_to(reproject(task.dynamics, tilted, self.guess, tolerance, polish=False))

    def moved_to(self, found: Solution) -> "Descent":
        updates = self.updates + 1
        # The next solve starts by repeating this move, as far as this one repeated the last.
        # While rewards persist, that saves most of its sweeps.
        move, mass = jax.lax.stop_gradient((found.log_mass - self.guess.log_mass, found.mass))
        likeness = sum_over(mass * move * self.last_move, axis=0)
        size = sum_over(mass * self.last_move**2, axis=0)
        trend = jnp.clip(likeness / jnp.where(size > 0, size, 1), 0, 1)
        return Descent(
            found.weights.log_policy.settle_at_times(updates),
            found.weights.policy,
            found.mass,
            Guess(found.log_mass, trend * move, found.rate),
            move,
            updates,
            self.mean_sweeps + (found.sweeps - self.mean_sweeps) / updates,
            self.converged & found.converged,
        )
