"""Mirror descent on triples within the epoch's confidence sets: UC-O-REPS's and UOB-REPS's core."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import per_run
from jaxssp.backend.control import when
from jaxssp.core import random
from jaxssp.core.checks import default_float
from jaxssp.core.settings import evolve
from jaxssp.core.sums import Sum
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.confidence import Counts, check_settings
from jaxssp.learners.descent import Descent
from jaxssp.learners.rates import check_rate
from jaxssp.model import layers
from jaxssp.model.task import BatchTask
from jaxssp.solvers.iteration import MASS_FLOOR, Guess
from jaxssp.solvers.rows import Ball, Box
from jaxssp.solvers.softmax import even_logits, softmax
from jaxssp.solvers.transforms import without_derivative
from jaxssp.solvers.triples import dynamics_with_rows, project_triples
from jaxssp.solvers.values import Pairs


class Epoch(NamedTuple):
    number: Int[Array, " R"]
    counts: Counts
    # Layered.
    sets: Ball | Box


class State(NamedTuple):
    """The log of `q(x, a, x')` is that of the descent's pair plus `log_rows`."""

    descent: Descent
    log_rows: Sum
    epoch: Epoch


class SetDescent(BatchLearner):
    """A subclass gives the step, `tilted`, and the confidence sets, `sets`."""

    eta: float | None = None
    delta: float | None = None
    radius_scale: float = 1.0
    eta_scale: float = 1.0

    step_code = 0.25
    failure = "the projection did not converge (a smaller eta, or float64, may help)"

    def __post_init__(self) -> None:
        check_rate(self)
        check_settings(self)

    def tilted(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Sum:
        """`log pi + eta g`."""
        raise NotImplementedError

    def sets(
        self, task: BatchTask, center: Float[Array, "L S A S R"], visits: Int[Array, "L S A R"]
    ) -> Ball | Box:
        raise NotImplementedError

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        task = _without_support(task)
        counts = Counts.none(task)
        epoch = Epoch(task.counter() + 1, counts, _layered_sets(self, task, counts))
        return State(*_at_greatest_entropy(task), epoch)

    def act(self, task: BatchTask, state: State) -> Pairs:
        return state.descent.policy

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        task = _without_support(task)
        tilted = self.tilted(task, state, feedback)
        epoch = state.epoch._replace(counts=state.epoch.counts.after(task, feedback.path))
        ended = epoch.counts.epoch_ends(feedback.path)
        epoch = when(ended.any(), _next_epoch, epoch, self, task, ended)
        inputs = task.dynamics, tilted, state.log_rows, epoch.sets, state.descent.guess
        found = project_triples(*without_derivative(type(self).__name__, inputs))
        descent = state.descent.moved_to(found)
        log_rows = found.weights.log_rows.settle_at_times(descent.updates)
        return Lesson(State(descent, log_rows, epoch))

    def report(self, task: BatchTask, state: State) -> dict[str, Array]:
        return {"epochs": state.epoch.number, "iterations": state.descent.mean_sweeps}

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.descent.converged


def _without_support(task: BatchTask) -> BatchTask:
    """With dense rows, so that every real next state is counted and weighted."""
    return evolve(task, dynamics=dynamics_with_rows(task.dynamics))


def _at_greatest_entropy(task: BatchTask) -> tuple[Descent, Sum]:
    """The projection of the all-ones vector while every row is allowed.

    The policy is uniform, and all rows lead to a state in proportion to the root of its number of
    actions. With one start state and all actions available, that is `1 / (S_l A S_l+1)`.
    """
    layout, stacked = task.dynamics.layout, task.dynamics.stacked
    roots = jnp.sqrt(task.available[1:].sum(axis=2, dtype=default_float()))
    roots = jnp.concatenate([roots, stacked.next_real[-1:]])
    arrivals = per_run(roots / roots.sum(axis=1, keepdims=True), task.runs)
    start = task.dynamics.start_mass(task.runs)
    start = jnp.pad(start, [(0, task.shape[1] - len(start)), (0, 0)])
    mass = layout.pack(layout.split(jnp.concatenate([start[None], arrivals[:-1]])))
    logits = layout.split(per_run(even_logits(stacked.playable), task.runs))
    policy = layers.each(lambda logits: softmax(logits).policy, logits)
    log_rows = layers.each(
        lambda pairs, row: jnp.broadcast_to(jnp.log(row), (*pairs.shape[:2], *row.shape)),
        policy,
        layout.split(arrivals, ahead=1),
    )
    log_policy, still = Sum.starting_at(jax.tree.map(jnp.log, policy)), jnp.zeros_like(mass)
    guess = Guess(jnp.log(mass + MASS_FLOOR), still, still[0] + 1 / layout.depth)
    converged = jnp.ones(task.runs, bool)
    descent = Descent(log_policy, policy, mass, guess, still, task.counter(), still[0], converged)
    return descent, Sum.starting_at(log_rows)


def _layered_sets(learner: SetDescent, task: BatchTask, counts: Counts) -> Any:
    center = counts.moves / jnp.maximum(counts.visits, 1).astype(default_float())[:, :, :, None]
    sets = jax.tree.map(task.dynamics.layout.split, learner.sets(task, center, counts.visits))
    return layers.each(
        lambda sets, real: jax.tree.map(lambda rows: rows[:, :, : len(real)], sets),
        sets,
        task.dynamics.layers.next_real,
    )


def _next_epoch(
    epoch: Epoch, learner: SetDescent, task: BatchTask, ended: Bool[Array, " R"]
) -> Epoch:
    newest = _layered_sets(learner, task, epoch.counts)
    sets = jax.tree.map(lambda new, old: jnp.where(ended, new, old), newest, epoch.sets)
    return Epoch(epoch.number + ended, epoch.counts.in_new_epoch(ended), sets)
