"""Optimism within confidence sets that are renewed between epochs: what FPOP and UCRL2 share."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.control import when
from jaxssp.backend.kernel import after
from jaxssp.core import random
from jaxssp.core.checks import check_choice
from jaxssp.learners import confidence
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.confidence import IMPOSSIBLE_MOVE, Counts
from jaxssp.learners.intersection import Intersections
from jaxssp.learners.leaders import Totals
from jaxssp.learners.noise import Noise, exponential_noise, redrawn_noise
from jaxssp.model.task import BatchTask
from jaxssp.solvers.optimism import Balls, optimistic_values
from jaxssp.solvers.values import Pairs

CONFIDENCE_KINDS = ("nested", "latest", "intersection")


class SingleBalls(NamedTuple):
    """One ball for each row. Its methods are those of `Intersections`."""

    balls: Balls
    # None unless the balls are to be nested.
    nesting_breaks: Int[Array, " R"] | None

    def renewed(self, counts: Counts, first: Float[Array, "L R"], ended: Array) -> "SingleBalls":
        before = self.nesting_breaks
        balls, breaks = confidence.renewed(self.balls, counts, first, ended, before is not None)
        return SingleBalls(balls, None if before is None else before + breaks)

    def planned(self, task: BatchTask, rewards: Pairs) -> "SingleBalls":
        """Extended DP has nothing to start from, so it waits until the policy is needed."""
        return self

    def policy(self, task: BatchTask, rewards: Pairs) -> Pairs:
        _, (_, chosen) = optimistic_values(task.dynamics, rewards, self.balls)
        return chosen

    def report(self) -> dict[str, Array]:
        return {} if self.nesting_breaks is None else {"nesting_breaks": self.nesting_breaks}

    @property
    def converged(self) -> bool:
        return True


class Epoch(NamedTuple):
    number: Int[Array, " R"]
    counts: Counts
    sets: SingleBalls | Intersections
    noise: Noise | None


class State(NamedTuple):
    totals: Totals
    epoch: Epoch
    keys: random.Keys

    def perturbed(self, task: BatchTask) -> Pairs:
        return _perturbed(task, self.totals, self.epoch.noise)


class Optimist(BatchLearner):
    """Plays the optimistic policy for the rewards so far, plus any noise.

    A subclass has the fields `delta`, `radius_scale` and `confidence`.
    """

    failure = f"{IMPOSSIBLE_MOVE}, or the simplex method for the intersection did not converge"

    def __post_init__(self: Any) -> None:
        confidence.check_settings(self)
        check_choice(f"{type(self).__name__}'s confidence", self.confidence, CONFIDENCE_KINDS)

    @property
    def mean_noise(self) -> Any:
        return None

    def begin(self: Any, task: BatchTask, keys: random.Keys) -> State:
        number, totals, mean = task.counter() + 1, Totals.starting_at(task), self.mean_noise
        noise = None if mean is None else exponential_noise(task, keys, number, mean)
        if self.confidence == "intersection":
            sets = Intersections.whole(task, _perturbed(task, totals, noise))
        else:
            breaks = task.counter() if self.confidence == "nested" else None
            sets = SingleBalls(confidence.whole_simplices(task), breaks)
        return State(totals, Epoch(number, Counts.none(task), sets, noise), keys)

    def act(self, task: BatchTask, state: State) -> Pairs:
        return state.epoch.sets.policy(task, state.perturbed(task))

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        # The policy is piecewise constant in all of these, so derivatives need not be carried.
        learner, task, feedback = jax.lax.stop_gradient((self, task, feedback))
        epoch = state.epoch._replace(counts=state.epoch.counts.after(task, feedback.path))
        ended = epoch.counts.epoch_ends(feedback.path)
        epoch = when(ended.any(), _next_epoch, epoch, learner, task, state.keys, ended)
        state = State(after(feedback.path, state.totals).plus(feedback.shifted), epoch, state.keys)
        sets = epoch.sets.planned(task, state.perturbed(task))
        return Lesson(state._replace(epoch=epoch._replace(sets=sets)))

    def report(self, task: BatchTask, state: State) -> dict[str, Array]:
        return {"epochs": state.epoch.number} | state.epoch.sets.report()

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~(state.epoch.counts.possible & state.epoch.sets.converged)


def _perturbed(task: BatchTask, totals: Totals, noise: Noise | None) -> Pairs:
    rewards = totals.rewards
    return (rewards if noise is None else rewards.plus(task.dynamics.layout.unpack(noise))).total


def _next_epoch(
    epoch: Epoch, learner: Any, task: BatchTask, keys: random.Keys, ended: Bool[Array, " R"]
) -> Epoch:
    """Start a new epoch in the runs whose epoch has ended."""
    first = confidence.first_radii(task, learner.delta, learner.radius_scale)
    sets, number = epoch.sets.renewed(epoch.counts, first, ended), epoch.number + ended
    noise = epoch.noise
    if noise is not None:
        noise = redrawn_noise(task, noise, ended, keys, number, learner.mean_noise)
    return Epoch(number, after(sets, epoch.counts).in_new_epoch(ended), sets, noise)
