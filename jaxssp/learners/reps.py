"""REPS with a hard limit on the KL divergence of each step."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxssp.backend.arrays import sum_over
from jaxssp.core import random
from jaxssp.core.checks import check_number
from jaxssp.core.settings import evolve
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.descent import Descent
from jaxssp.model import layers
from jaxssp.model.task import BatchTask
from jaxssp.solvers.iteration import MASS_FLOOR, Guess, Solution, gap_tolerance
from jaxssp.solvers.roots import largest_within
from jaxssp.solvers.sweeps import Centred, reproject
from jaxssp.solvers.transforms import without_derivative
from jaxssp.solvers.values import Pairs

LARGEST_ETA = 100.0


class State(NamedTuple):
    descent: Descent
    # Of the last step.
    eta: Float[Array, " R"]
    divergence: Float[Array, " R"]


class REPS(BatchLearner):
    """The O-REPS step whose `eta` makes `KL(new q | q)`, summed over layers, equal `epsilon`.

    Where even `eta = 100` stays within the limit, it takes that step. It has full information and
    knows the transitions. Its regret can be linear, since faint rewards move it as far as strong
    ones.
    """

    epsilon: float | None = None

    knows_transitions = True
    failure = "no step within the KL limit was found (a larger epsilon, or float64, may help)"

    def __post_init__(self) -> None:
        check_number("REPS's epsilon", self.epsilon, positive=True, optional=True)

    def tuned(self, task: BatchTask) -> Self:
        default = jnp.log(task.layer_pairs).sum(axis=0) / task.episodes
        return evolve(self, epsilon=default if self.epsilon is None else self.epsilon + 0 * default)

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        descent = Descent.at_greatest_entropy(task)
        zero = jnp.zeros_like(descent.mean_sweeps)
        return State(descent, zero, zero)

    def act(self, task: BatchTask, state: State) -> Pairs:
        return state.descent.policy

    def masses(self, task: BatchTask, state: State) -> Float[Array, "X R"]:
        return state.descent.mass

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        inputs = task, state, feedback.shifted, self.epsilon
        task, state, rewards, epsilon = without_derivative("REPS", inputs)
        descent, depth = state.descent, task.shape[0]

        def step(eta: Array, last_eta: Array, last: Solution) -> Any:
            tilted = descent.log_policy.plus(jax.tree.map(lambda r: r * eta, rewards))
            # The divergence of a short step needs a finer solve.
            tolerance = gap_tolerance(depth, eta.dtype) * jnp.clip(eta**2, 1e-3, 1)
            guess = _scaled(descent.guess, last, eta / last_eta)
            # Polished, since the cost of returning to a rare state depends on just how rare it is.
            found = reproject(task.dynamics, tilted, guess, tolerance, polish=True)
            divergence = jnp.where(found.converged, _divergence(task, found, descent), jnp.nan)
            return divergence, found.sweeps, found

        # For rewards with a variance of 1/8, the divergence is about L eta^2 / 16.
        first = jnp.where(descent.updates == 0, 4 * jnp.sqrt(epsilon / depth), state.eta)
        root = largest_within(step, epsilon, first, LARGEST_ETA, _expected(task, descent))
        moved = descent.moved_to(root.result._replace(sweeps=root.work, converged=root.found))
        # Steps can be long, so the logits are settled after every one.
        moved = moved._replace(log_policy=moved.log_policy.settle())
        return Lesson(State(moved, root.point, root.value))

    def report(self, task: BatchTask, state: State) -> dict[str, Array]:
        iterations = state.descent.mean_sweeps
        return {"iterations": iterations, "step_size": state.eta, "step_kl": state.divergence}

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.descent.converged


def _expected(task: BatchTask, descent: Descent) -> Solution:
    """A stand-in for the trial before the first: the masses move as they have lately."""
    log_mass, step, rate = descent.guess
    weights = Centred(descent.log_policy, descent.policy, task.dynamics.layout.unpack(step))
    status = jnp.zeros_like(rate), descent.updates, descent.converged
    return Solution(weights, log_mass + step, descent.mass, rate, *status)


def _scaled(origin: Guess, last: Solution, ratio: Array) -> Guess:
    """A guess that the log masses move in proportion to `eta`."""
    aim = origin.log_mass + ratio * (last.log_mass - origin.log_mass)
    return Guess(
        origin.log_mass, jnp.clip(aim, jnp.log(MASS_FLOOR), 0) - origin.log_mass, last.rate
    )


def _divergence(task: BatchTask, new: Solution, old: Descent) -> Float[Array, " R"]:
    """`KL(new q | old q)`, by the chain rule: that of the masses plus that of the policies."""

    def of_policies(policy: Array, before: Array, new_logits: Array, old_logits: Array) -> Array:
        return sum_over(_terms(policy, before, new_logits - old_logits), axis=1)

    logits = new.weights.log_policy.recent, old.log_policy.recent
    within = layers.each(of_policies, new.weights.policy, old.policy, *logits)
    # The first solve is not polished: where it left a mass inexact, the carried log is right.
    played = jnp.log(old.mass + MASS_FLOOR)
    log_mass = jnp.where(jnp.abs(played - old.guess.log_mass) < 0.01, played, old.guess.log_mass)
    between = _terms(new.mass, old.mass, jnp.log(new.mass + MASS_FLOOR) - log_mass)
    return sum_over(between + new.mass * task.dynamics.layout.pack(within), axis=0)


def _terms(new: Array, old: Array, log_ratio: Array) -> Any:
    """`new ln(new / old) - new + old`, by its series where that would cancel."""
    series = new * log_ratio**2 * (1 / 2 - log_ratio / 6 + log_ratio**2 / 24)
    near = jnp.abs(log_ratio) < jnp.finfo(new.dtype).eps ** (1 / 5)
    return jnp.where(near, series, new * log_ratio - new + old)
