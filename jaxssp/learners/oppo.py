"""OPPO (after Cai, Yang, Jin and Wang 2020): MDP-EXP3 on optimistic action values."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxssp.backend.control import when, wherever
from jaxssp.backend.kernel import after, fenced
from jaxssp.core import random
from jaxssp.learners import confidence
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.confidence import IMPOSSIBLE_MOVE, Counts
from jaxssp.learners.estimates import Estimate
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.learners.weights import Weights, tuned_rates
from jaxssp.model.dynamics import Layer
from jaxssp.model.task import BatchTask
from jaxssp.solvers.values import Pairs


class Epoch(NamedTuple):
    number: Int[Array, " R"]
    counts: Counts
    # M: the moves before this epoch.
    moves: Int[Array, "L S A K R"]


class State(NamedTuple):
    weights: Weights
    epoch: Epoch


class OPPO(BatchLearner):
    """MDP-EXP3 on `Q = min(h, r + Pbar V + (h - 1) b / 2)`. Learns the transitions.

    `h` is the number of steps left. `Pbar` and `b` are the centre and radius of FPOP's latest ball,
    so they change only between epochs.
    """

    eta: float | None = None
    delta: float | None = None
    radius_scale: float = 1.0
    eta_scale: float = 1.0

    failure = IMPOSSIBLE_MOVE

    def __post_init__(self) -> None:
        check_rate(self)
        confidence.check_settings(self)

    def tuned(self, task: BatchTask) -> Self:
        return with_rate(self, tuned_rates(task), delta=confidence.tuned_delta(self, task))

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        counts = Counts.none(task)
        return State(Weights.even(task), Epoch(task.counter() + 1, counts, counts.moves))

    def act(self, task: BatchTask, state: State) -> Pairs:
        return state.weights.policy

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        estimate = Estimate.of(task, state.epoch.moves, state.epoch.counts.before)
        first = confidence.stated_radii(task, self.delta, self.radius_scale)
        inputs = feedback.rewards(task), estimate, first, task.steps_left
        played = after(feedback.path, state.weights)
        weights, _ = played.improved(task, self.eta, _optimistic, *inputs)

        epoch = after(weights, state.epoch)
        epoch = epoch._replace(counts=epoch.counts.after(task, feedback.path))
        ended = epoch.counts.epoch_ends(feedback.path)
        return Lesson(State(weights, when(ended.any(), _next_epoch, epoch, ended)))

    def report(self, task: BatchTask, state: State) -> dict[str, Array]:
        return {"epochs": state.epoch.number}

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.epoch.counts.possible


def _optimistic(
    layer: Layer, rewards: Array, seen: Estimate, first: Array, h: Array, next_values: Array
) -> Array:
    radius = first * seen.error(first)
    q = jnp.minimum(h, rewards + seen.expect(layer, next_values) + (h - 1) * radius / 2)
    # An unvisited row has no limit on its radius, which matters wherever a step follows.
    return fenced(jnp.where((seen.visits == 0) & (h > 1), h, q))


def _next_epoch(epoch: Epoch, ended: Bool[Array, " R"]) -> Epoch:
    def take(old: Array, due: Array, new: Array) -> Array:
        return jnp.where(due[..., None, :], new, old)

    counts = epoch.counts
    due = ended & (counts.visits > counts.before)
    moves = wherever(due.any(axis=-1), 0, take, epoch.moves, due, counts.moves)
    return Epoch(epoch.number + ended, after(moves, counts).in_new_epoch(ended), moves)
