"""Follow the perturbed optimistic policy (Neu, György and Szepesvári 2012)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class State(NamedTuple):
    totals: parts.Sum
    sets: parts.ConfidenceSets
    noise: parts.Noise
    perturbation: Float[Array, "L S A"]

    def plan(self, task: Task) -> parts.OptimisticPolicy:
        return self.sets.plan(task, self.totals.value + self.perturbation)


class FPOP(Learner):
    """Plays the optimistic policy for the rewards so far plus noise. Learns the transitions.

    The noise is exponential with mean `1 / eta`. It is redrawn, and the confidence sets are
    renewed, whenever some pair's visits have doubled. The sets fail with probability `delta`, and
    `radius_scale` multiplies their radii. With `confidence="intersection"` a set never grows, as
    the proof needs, but that is slow. With "nested" it grows only rarely, and "latest" always takes
    the newest ball.
    """

    eta: float | None = None
    delta: float | None = None
    radius_scale: float = 1.0
    confidence: str = "nested"
    eta_scale: float = 1.0

    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_rate(self, positive=True)
        parts.check_confidence(self)
        parts.check_choice("FPOP's confidence", self.confidence, parts.CONFIDENCE_KINDS)

    def with_defaults(self, task: Task) -> parts.Tuned:
        rate = jnp.sqrt(_noise_factor(task.sizes) / ((math.e - 1) * task.sizes.episodes))
        return parts.filled_in(parts.with_rate(self, rate), delta=1 / task.sizes.episodes)

    def draw(self, task: Task, noise: parts.Noise, epoch: ArrayLike) -> Float[Array, "L S A"]:
        return noise.exponential(epoch, task.shape) * (1 / self.with_defaults(task).eta)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        sets, noise = parts.ConfidenceSets.whole(task, self.confidence), parts.Noise.of(key)
        return State(parts.Sum.zeros(task.shape), sets, noise, self.draw(task, noise, sets.epoch))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.plan(task).policy

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        delta, noise = self.with_defaults(task).delta, state.noise
        sets, ended = state.plan(task).sets.observe(task, feedback, delta, self.radius_scale)
        redrawn = parts.when(ended, lambda: self.draw(task, noise, sets.epoch), state.perturbation)
        return State(state.totals.plus(feedback.signed_rewards), sets, noise, redrawn)

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        return state.sets.diagnostics

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        """Theorem 2, in the paper's appendix."""
        eta, delta = np.float64(self.eta), np.float64(self.delta)
        episodes, depth, pairs = sizes.episodes, sizes.depth, sizes.states * sizes.actions
        conditions = {
            # With room for the rounding of a given 1 / (XA) to float32.
            f"eta <= 1 / (XA) = {1 / pairs:.3g} (it is {eta:.3g})": eta * pairs <= 1 + 1e-6,
            'confidence="intersection"': self.confidence == "intersection",
            "radius_scale=1": self.radius_scale == 1,
            "a single start state": (mdp.start > 0).sum() == 1,
        }
        if unmet := [condition for condition, met in conditions.items() if not met]:
            return parts.Bound.none(f"the theorem needs {' and '.join(unmet)}")
        noise = pairs * float(_noise_factor(sizes)) / eta
        changes = (math.e - 1) * eta * episodes * pairs
        log_term = math.log(episodes * pairs / (delta * depth))
        radii = (1 + math.sqrt(2)) * math.sqrt(episodes * sizes.actions * log_term)
        paths = math.sqrt(2 * episodes * math.log(depth / delta))
        model_error = sizes.states * (radii + paths) + 3 * delta * episodes
        return parts.Bound(float(depth * (noise + changes + model_error)), parts.IN_THE_MEAN)


def _noise_factor(sizes: parts.Sizes) -> Float[Array, ""]:
    """`K c`: the epochs per pair, times the largest noise in a layer in units of its mean."""
    pairs = sizes.states * sizes.actions
    return jnp.maximum(jnp.log2(8 * sizes.episodes / pairs), 1) * (1 + jnp.log(pairs / sizes.depth))
