"""Explore, then commit: the simple rival in Neu, György and Szepesvári (2012), section 3."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxssp.backend.arrays import sum_over
from jaxssp.core import random
from jaxssp.core.checks import is_traced, whole_number
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.confidence import IMPOSSIBLE_MOVE, Counts
from jaxssp.learners.estimates import Estimate
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.learners.weights import Weights, tuned_rates
from jaxssp.model.dynamics import Layer
from jaxssp.model.task import BatchTask
from jaxssp.solvers.values import Pairs


class State(NamedTuple):
    weights: Weights
    counts: Counts


class ExploreThenCommit(BatchLearner):
    """Plays uniformly for `explore` episodes, then runs MDP-EXP3 on the transitions seen in them.

    A row that was never visited is taken to be uniform over the next layer.
    """

    explore: int | None = None
    eta: float | None = None
    eta_scale: float = 1.0

    failure = IMPOSSIBLE_MOVE

    def __post_init__(self) -> None:
        check_rate(self)
        if self.explore is not None and not is_traced(self.explore):
            name = "ExploreThenCommit's explore"
            vars(self)["explore"] = whole_number(name, self.explore, least=0)

    def tuned(self, task: BatchTask) -> Self:
        default = jnp.round(jnp.cbrt(task.episodes) ** 2).astype(jnp.int32)
        explore = default if self.explore is None else self.explore
        return with_rate(self, tuned_rates(task), explore=explore)

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        return State(Weights.even(task), Counts.none(task))

    def act(self, task: BatchTask, state: State) -> Pairs:
        return state.weights.policy

    def learn(self: Any, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        exploring = state.weights.updates < self.explore
        counts = state.counts.after(task, feedback.path, counted=exploring)
        estimate = Estimate.of(task, counts.moves, counts.visits)
        eta = jnp.where(exploring, 0, self.eta)
        weights, _ = state.weights.improved(task, eta, _estimated, feedback.shifted, estimate)
        return Lesson(State(weights, counts))

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.counts.possible


def _estimated(layer: Layer, rewards: Array, estimate: Estimate, next_values: Array) -> Array:
    real = layer.next_real.astype(next_values.dtype)
    evenly = sum_over(real * next_values, axis=0) / sum_over(real, axis=0)
    return rewards + jnp.where(estimate.visits > 0, estimate.expect(layer, next_values), evenly)
