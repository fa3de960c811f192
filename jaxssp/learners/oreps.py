"""O-REPS (Zimin and Neu 2013): online mirror descent on the occupancy polytope."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxssp.core import random
from jaxssp.core.checks import check_choice
from jaxssp.core.sums import Sum
from jaxssp.game.learner import FEEDBACK_KINDS
from jaxssp.learners.bandit import added_on_path, path_occupancy
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.bounds import EVERY_RUN, IN_THE_MEAN, Bound, Sizes, trade_off
from jaxssp.learners.descent import Descent
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.model.task import BatchTask
from jaxssp.solvers.values import Pairs


class OREPS(BatchLearner):
    """`q` becomes the projection of `q exp(eta g)` after each episode. Knows the transitions.

    With full information, `g` is the rewards. With bandit feedback it is minus the loss over the
    occupancy on the path, and 0 elsewhere. The first `q` is the occupancy of greatest entropy.
    """

    eta: float | None = None
    feedback: str = "full"
    eta_scale: float = 1.0

    knows_transitions = True
    step_code = 0.06
    failure = "the projection did not converge (a smaller eta, or float64, may help)"

    def __post_init__(self) -> None:
        check_rate(self)
        check_choice("OREPS's feedback", self.feedback, FEEDBACK_KINDS)

    def tuned(self, task: BatchTask) -> Self:
        entropy = jnp.log(task.layer_pairs).sum(axis=0)
        constant = 8 / task.shape[0] if self.feedback == "full" else 2 / task.layer_pairs.sum(0)
        return with_rate(self, jnp.sqrt(constant * entropy / task.episodes))

    def begin(self, task: BatchTask, keys: random.Keys) -> Descent:
        return Descent.at_greatest_entropy(task)

    def act(self, task: BatchTask, state: Descent) -> Pairs:
        return state.policy

    def masses(self, task: BatchTask, state: Descent) -> Float[Array, "X R"]:
        return state.mass

    def learn(self, task: BatchTask, state: Descent, feedback: BatchFeedback) -> Lesson:
        return Lesson(state.projected(task, self._tilted(task, state, feedback)))

    def report(self, task: BatchTask, state: Descent) -> dict[str, Array]:
        return {"iterations": state.mean_sweeps}

    def failed(self, state: Descent) -> Bool[Array, " R"]:
        return ~state.converged

    def _guarantee(self, sizes: Sizes) -> Bound:
        entropy = np.log(sizes.layer_pairs).sum()
        if self.feedback == "full":
            return trade_off(entropy, self.eta, sizes.depth * sizes.episodes / 8, EVERY_RUN)
        variation = sizes.layer_pairs.sum() * sizes.episodes / 2
        return trade_off(entropy, self.eta, variation, IN_THE_MEAN)

    def _tilted(self: Any, task: BatchTask, state: Descent, feedback: BatchFeedback) -> Sum:
        """`log pi + eta g`."""
        if self.feedback == "full":
            return state.log_policy.plus(jax.tree.map(lambda r: r * self.eta, feedback.shifted))
        mass = task.dynamics.layout.unpack(state.mass)
        chance = path_occupancy(task.dynamics, feedback.path, mass, state.policy)
        penalty = (1 - feedback.path_rewards) / chance * self.eta
        recent = added_on_path(state.log_policy.recent, feedback.path, -penalty)
        return state.log_policy._replace(recent=recent)
