"""MDP-EXP3 (Neu, György and Szepesvári 2010): exponential weights on each state's actions."""

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts
from jaxssp.parts import Weights


class MDPExp3(Learner):
    """`pi(a|x)` is multiplied by `exp(eta_l Q(x, a))` after each episode. Knows the transitions.

    With full information, `Q` is the action value of its last policy. With bandit feedback
    it is minus the path's loss from that layer on, over the pair's occupancy. `alpha`, the least
    probability of visiting a state, tunes the bandit default; without it, `1 / S_l` stands in.
    """

    eta: float | None = None
    feedback: str = "full"
    eta_scale: float = 1.0
    alpha: float | None = None

    knows_transitions = True

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.check_choice("MDPExp3's feedback", self.feedback, ("full", "bandit"))
        parts.check_number("MDPExp3's alpha", self.alpha, positive=True, most=1, optional=True)

    def with_defaults(self, task: Task) -> parts.Tuned:
        if self.feedback == "full":
            return parts.with_rate(self, parts.weights_rates(task.sizes))
        alpha = 1 / task.sizes.layer_sizes if self.alpha is None else self.alpha
        return parts.with_rate(self, parts.weights_rates(task.sizes, 2 * alpha / task.shape[2]))

    def init(self, task: Task, key: PRNGKeyArray) -> Weights:
        return Weights.even(task)

    def policy(self, task: Task, state: Weights, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.policy(task)

    @parts.compiled
    def update(self, task: Task, state: Weights, feedback: Feedback, key: PRNGKeyArray) -> Weights:
        eta, own = self.with_defaults(task).eta, state.policy(task)
        if self.feedback == "full":
            return state.improved(task, eta, own, feedback.signed_rewards)
        loss_to_go = jax.lax.cumsum(1 - feedback.path_rewards, reverse=True)
        chances = parts.path_occupancy(task, feedback, feedback.policy_or(own))
        return state.stepped(
            task, parts.importance_weighted(task, feedback, -eta * loss_to_go, chances)
        )

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        if self.feedback == "full":
            return parts.weights_bound(sizes, self.eta, parts.EVERY_RUN)
        constants = []
        for k, alpha in enumerate(parts.least_visits(mdp)):
            if alpha == 0:
                return parts.Bound.none(
                    "with bandit feedback, every policy must have a chance of visiting each "
                    f"reachable state, but some policy never visits one in layer {k}"
                )
            constants.append(2 * alpha / sizes.actions)
        return parts.weights_bound(sizes, self.eta, parts.IN_THE_MEAN, np.array(constants))
