"""What adversaries share."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxssp.core.checks import reward_table
from jaxssp.model.task import Task


def paid(task: Task, rewards: Float[ArrayLike, "*L S A"]) -> Float[Array, "L S A"]:
    """Rewards as the game pays them: 0 in added states, and at pairs that do not exist."""
    earning: Bool[Array, "L S A"] = task.available & ~jnp.asarray(task.mdp.added)[:, :, None]
    return jnp.where(earning, reward_table("the rewards", rewards, task.shape), 0)
