"""Follow the perturbed leader (Kalai and Vempala 2005)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class FPL(Learner):
    """Follows the leader as if the rewards had started from noise. Knows the transitions.

    The noise is exponential with mean `1 / eta`, and is drawn once.
    """

    eta: float | None = None
    eta_scale: float = 1.0

    knows_transitions = True

    def __post_init__(self) -> None:
        parts.check_rate(self, positive=True)

    def with_defaults(self, task: Task) -> parts.Tuned:
        sizes, pairs = task.sizes, task.sizes.layer_pairs.sum()
        spread = 1 + jnp.log(pairs / sizes.depth)
        return parts.with_rate(self, jnp.sqrt(spread / (pairs * sizes.episodes)))

    def init(self, task: Task, key: PRNGKeyArray) -> parts.Sum:
        noise = parts.Noise.of(key).exponential(1, task.shape)
        return parts.Sum.starting_at(noise * (1 / self.with_defaults(task).eta))

    def policy(self, task: Task, state: parts.Sum, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return parts.leader(task, state.value)

    @parts.compiled
    def update(
        self, task: Task, state: parts.Sum, feedback: Feedback, key: PRNGKeyArray
    ) -> parts.Sum:
        return state.plus(feedback.signed_rewards)

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        pairs, depth = sizes.layer_pairs.sum(), sizes.depth
        largest_noise, changes = depth * (1 + np.log(pairs / depth)), pairs * depth * sizes.episodes
        return parts.trade_off(largest_noise, self.eta, changes, parts.IN_THE_MEAN)
