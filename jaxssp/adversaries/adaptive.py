"""An adversary that watches the learner."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxssp.adversaries.batched import BatchAdversary
from jaxssp.backend.arrays import first_best
from jaxssp.core import random
from jaxssp.core.checks import LARGEST_COUNT
from jaxssp.model.task import BatchTask
from jaxssp.solvers.paths import Path


class Adaptive(BatchAdversary):
    """In each state, the available action that the learner has taken least pays 1, the others 0.

    Ties go to the lowest action. Regret is against the rewards that occurred.
    """

    adaptive = True

    def begin(self, task: BatchTask, seeds: random.Keys) -> Int[Array, "L S A R"]:
        return jnp.zeros((*task.shape, task.runs), jnp.int32)

    def draw(self, task: BatchTask, state: Array, episode: Array) -> Bool[Array, "L S A R"]:
        return first_best(-jnp.where(task.available, state, LARGEST_COUNT), axis=2)

    def observe(self, task: BatchTask, state: Array, path: Path) -> Int[Array, "L S A R"]:
        return path.add(state, 1)
