"""UCBVI: value iteration with a bonus for rows that were seldom visited."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxssp.backend.kernel import after, fenced
from jaxssp.core import random
from jaxssp.core.settings import evolve
from jaxssp.learners import confidence
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.bounds import Bound, Sizes
from jaxssp.learners.confidence import IMPOSSIBLE_MOVE, Counts
from jaxssp.learners.estimates import Estimate
from jaxssp.learners.leaders import LEADERS_FAIL, Totals
from jaxssp.model import layers
from jaxssp.model.dynamics import Layer
from jaxssp.model.task import BatchTask
from jaxssp.solvers.values import Pairs, greedy


class State(NamedTuple):
    totals: Totals
    counts: Counts


class UCBVI(BatchLearner):
    """Greedy on `min(h, mean reward + Pbar V + bonus)`. Learns the transitions.

    With `h` steps left, the bonus is `radius_scale (h - 1) sqrt(ln(TXA / delta) / 2N)`, and a pair
    that was never visited is worth `h`. It is made for rewards that are drawn independently.
    """

    delta: float | None = None
    radius_scale: float = 1.0

    failure = IMPOSSIBLE_MOVE

    def __post_init__(self) -> None:
        confidence.check_settings(self)

    def tuned(self, task: BatchTask) -> Self:
        return evolve(self, delta=confidence.tuned_delta(self, task))

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        return State(Totals.starting_at(task), Counts.none(task))

    def act(self, task: BatchTask, state: State) -> Pairs:
        width = self.radius_scale * jnp.sqrt(confidence.log_term(task, self.delta) / 2)
        episodes = jnp.maximum(state.totals.episodes, 1).astype(width.dtype)

        def step(next_values: Array, layer: Layer, total: Array, seen: Estimate, h: Array) -> Any:
            bonus = (h - 1) * width * seen.error(width)
            q = jnp.minimum(h, total / episodes + seen.expect(layer, next_values) + bonus)
            return greedy(layer, fenced(jnp.where(seen.visits > 0, q, h)))

        estimate = Estimate.of(task, state.counts.moves, state.counts.visits)
        inputs = task.dynamics.layers, state.totals.rewards.total, estimate, task.steps_left
        return layers.backward(step, task.dynamics.terminal_values(task.runs), *inputs)[1]

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        totals = after(feedback.path, state.totals).plus(feedback.rewards(task))
        return Lesson(State(totals, state.counts.after(task, feedback.path)))

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.counts.possible

    def _guarantee(self, sizes: Sizes) -> Bound:
        return Bound.none(LEADERS_FAIL)
