"""O-REPS (Zimin and Neu 2013): online mirror descent on the occupancy polytope."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts
from jaxssp.parts import Descent


class OREPS(Learner):
    """`q` becomes the projection of `q exp(eta g)` after each episode. Knows the transitions.

    With full information, `g` is the rewards. With bandit feedback it is minus the loss over the
    occupancy on the path, and 0 elsewhere. The first `q` is the occupancy of greatest entropy.
    """

    eta: float | None = None
    feedback: str = "full"
    eta_scale: float = 1.0

    knows_transitions = True

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.check_choice("OREPS's feedback", self.feedback, ("full", "bandit"))

    def with_defaults(self, task: Task) -> parts.Tuned:
        sizes = task.sizes
        constant = 8 / sizes.depth if self.feedback == "full" else 2 / sizes.layer_pairs.sum()
        return parts.with_rate(self, jnp.sqrt(constant * sizes.entropy / sizes.episodes))

    def init(self, task: Task, key: PRNGKeyArray) -> Descent:
        return Descent.at_greatest_entropy(task)

    def policy(self, task: Task, state: Descent, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.policy(task)

    @parts.compiled
    def update(self, task: Task, state: Descent, feedback: Feedback, key: PRNGKeyArray) -> Descent:
        if self.feedback == "full":
            gains = feedback.signed_rewards
        else:
            chances = parts.path_occupancy(task, feedback, feedback.policy_or(state.policy(task)))
            gains = parts.importance_weighted(task, feedback, feedback.path_rewards - 1, chances)
        return state.stepped(task, self.with_defaults(task).eta * gains)

    def diagnostics(self, task: Task, state: Descent) -> dict[str, ArrayLike]:
        return {"iterations": state.iterations}

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        if self.feedback == "full":
            variation = sizes.depth * sizes.episodes / 8
            return parts.trade_off(sizes.entropy, self.eta, variation, parts.EVERY_RUN)
        variation = sizes.layer_pairs.sum() * sizes.episodes / 2
        return parts.trade_off(sizes.entropy, self.eta, variation, parts.IN_THE_MEAN)
