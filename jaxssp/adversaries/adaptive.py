"""An adversary that watches the learner."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxssp import Adversary, Path, Task, parts


class Adaptive(Adversary):
    """In each state, the available action that the learner has taken least pays 1, the others 0.

    Ties go to the lowest action. Regret is against the rewards that occurred.
    """

    adaptive = True

    def init(self, task: Task, key: PRNGKeyArray) -> Int[Array, "L S A"]:
        return jnp.zeros(task.shape, jnp.int32)

    def rewards(
        self, task: Task, state: Array, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        taken = jnp.where(task.available, state, jnp.iinfo(jnp.int32).max)
        actions = jnp.indices(task.shape, jnp.int32, sparse=True)[2]
        rarest = jnp.where(taken == taken.min(axis=2, keepdims=True), actions, task.shape[2])
        return parts.paid(task, actions == rarest.min(axis=2, keepdims=True))

    def update(self, task: Task, state: Array, path: Path, key: PRNGKeyArray) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        return state.at[jnp.arange(task.shape[0]), path.states, path.actions].add(1)
