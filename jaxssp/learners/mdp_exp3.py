"""MDP-EXP3 (Neu, György and Szepesvári 2010): exponential weights on each state's actions."""

from typing import Any, Self

from jax import lax

from jaxssp.core import random
from jaxssp.core.checks import check_choice, check_number
from jaxssp.game.learner import FEEDBACK_KINDS
from jaxssp.learners.bandit import added_on_path, path_occupancy
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.bounds import EVERY_RUN, IN_THE_MEAN, Bound, Sizes
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.learners.weights import Weights, tuned_rates, weights_bound
from jaxssp.model import layers
from jaxssp.model.task import BatchTask
from jaxssp.solvers.flows import state_masses
from jaxssp.solvers.reach import least_visits
from jaxssp.solvers.softmax import softmax
from jaxssp.solvers.values import Pairs, action_values


class MDPExp3(BatchLearner):
    """`pi(a|x)` is multiplied by `exp(eta_l Q(x, a))` after each episode. Knows the transitions.

    With full information, `Q` is the action value of the policy just played. With bandit feedback
    it is minus the path's loss from that layer on, over the pair's occupancy. `alpha`, the least
    probability of visiting a state, tunes the bandit default; without it, `1 / S_l` stands in.
    """

    eta: float | None = None
    feedback: str = "full"
    eta_scale: float = 1.0
    alpha: float | None = None

    knows_transitions = True
    step_code = 0.025

    def __post_init__(self) -> None:
        check_rate(self)
        check_choice("MDPExp3's feedback", self.feedback, FEEDBACK_KINDS)
        check_number("MDPExp3's alpha", self.alpha, positive=True, most=1, optional=True)

    def tuned(self, task: BatchTask) -> Self:
        if self.feedback == "full":
            return with_rate(self, tuned_rates(task))
        alpha = 1 / task.layer_sizes if self.alpha is None else self.alpha
        return with_rate(self, tuned_rates(task, 2 * alpha / task.shape[2]))

    def begin(self, task: BatchTask, keys: random.Keys) -> Weights:
        return Weights.even(task)

    def act(self, task: BatchTask, state: Weights) -> Pairs:
        return state.policy

    def learn(self: Any, task: BatchTask, state: Weights, feedback: BatchFeedback) -> Lesson:
        if self.feedback == "full":
            return Lesson(*state.improved(task, self.eta, action_values, feedback.shifted))
        policy = state.policy
        mass = state_masses(task.dynamics, policy)
        chance = path_occupancy(task.dynamics, feedback.path, mass, policy)
        loss_to_go = lax.cumsum(1 - feedback.path_rewards, reverse=True)
        centred = layers.each(lambda x: x.recent - softmax(x.total).top[:, None], state.logits)
        step = -(loss_to_go / chance) * self.eta
        return Lesson(state.moved_to(added_on_path(centred, feedback.path, step)))

    def _guarantee(self, sizes: Sizes) -> Bound:
        if self.feedback == "full":
            return weights_bound(sizes, self.eta, EVERY_RUN)
        alphas = []
        for k, alpha in enumerate(least_visits(sizes.mdp)):
            if alpha == 0:
                return Bound.none(
                    "with bandit feedback, every policy must have a chance of visiting each "
                    f"reachable state, but some policy never visits one in layer {k}"
                )
            alphas.append(2 * alpha / sizes.actions)
        return weights_bound(sizes, self.eta, IN_THE_MEAN, alphas)
