"""Follow the leader, and follow the perturbed leader (Kalai and Vempala 2005)."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxssp.backend.arrays import max_over
from jaxssp.core import random
from jaxssp.core.checks import default_float
from jaxssp.core.sums import Sum
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.bounds import IN_THE_MEAN, Bound, Sizes, trade_off
from jaxssp.learners.noise import exponential_noise
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.model import layers
from jaxssp.model.dynamics import Layer
from jaxssp.model.task import BatchTask
from jaxssp.solvers.values import Pairs, action_values, greedy

LEADERS_FAIL = "without noise, a leader has linear regret on alternating rewards"


class Totals(NamedTuple):
    """The rewards so far. No derivative is carried: a greedy policy is piecewise constant."""

    rewards: Sum
    episodes: Int[Array, " R"]

    @classmethod
    def starting_at(cls, task: BatchTask, first: Pairs | None = None) -> Self:
        if first is None:
            first = task.dynamics.layout.split(jnp.zeros((*task.shape, task.runs), default_float()))
        return cls(Sum.starting_at(first), task.counter())

    def plus(self, rewards: Pairs) -> "Totals":
        episodes = self.episodes + 1
        added = self.rewards.plus(jax.lax.stop_gradient(rewards))
        return Totals(added.settle_at_times(episodes), episodes)


class FollowTheLeader(BatchLearner):
    """Plays the best policy for the rewards so far. Knows the transitions."""

    knows_transitions = True

    def begin(self, task: BatchTask, keys: random.Keys) -> Totals:
        return Totals.starting_at(task)

    def act(self, task: BatchTask, state: Totals) -> Pairs:
        def step(next_values: Array, layer: Layer, rewards: Array) -> Any:
            # Measured from the best, equal values are all exactly 0, so rounding breaks no tie.
            best = max_over(jnp.where(layer.next_real, next_values, -jnp.inf), axis=0)
            return greedy(layer, action_values(layer, rewards, next_values - best))

        last = task.dynamics.terminal_values(task.runs)
        return layers.backward(step, last, task.dynamics.layers, state.rewards.total)[1]

    def learn(self, task: BatchTask, state: Totals, feedback: BatchFeedback) -> Lesson:
        return Lesson(state.plus(feedback.shifted))

    def _guarantee(self, sizes: Sizes) -> Bound:
        return Bound.none(LEADERS_FAIL)


class FPL(FollowTheLeader):
    """Follows the leader as if the rewards had started from noise. Knows the transitions.

    The noise is exponential with mean `1 / eta`, and is drawn once.
    """

    eta: float | None = None
    eta_scale: float = 1.0

    def __post_init__(self) -> None:
        check_rate(self, positive=True)

    def tuned(self, task: BatchTask) -> Self:
        pairs = task.layer_pairs.sum(axis=0)
        spread = 1 + jnp.log(pairs / task.shape[0])
        return with_rate(self, jnp.sqrt(spread / (pairs * task.episodes)))

    def begin(self: Any, task: BatchTask, keys: random.Keys) -> Totals:
        noise = exponential_noise(task, keys, task.counter() + 1, 1 / self.eta)
        return Totals.starting_at(task, task.dynamics.layout.unpack(noise))

    def _guarantee(self, sizes: Sizes) -> Bound:
        pairs, depth = sizes.layer_pairs.sum(), sizes.depth
        largest_noise = depth * (1 + np.log(pairs / depth))
        return trade_off(largest_noise, self.eta, pairs * depth * sizes.episodes, IN_THE_MEAN)
