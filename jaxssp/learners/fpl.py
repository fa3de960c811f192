"""Follow the perturbed leader (Kalai and Vempala 2005)."""

from typing import NamedTuple, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts

PHASE_EXPONENT = 1 / 3 - 0.01

State: TypeAlias = "parts.Sum | Lazy"


class FPL(Learner):
    """Follows the leader as if the rewards had started from noise. Knows the transitions.

    The noise is exponential with mean `1 / eta`, and is drawn once.

    On a continuing MDP it is lazy FPL (Yu, Mannor and Shimkin 2009). Phase `k` lasts about
    `k^(1/3)` steps, and plays the actions that were best for the mean rewards of the `n` steps
    before it. Each step adds fresh noise to them, uniform within `1 / (eta sqrt n)` of 0.
    """

    eta: float | None = None
    eta_scale: float = 1.0

    knows_transitions = True
    kinds = ("layered", "continuing")

    def __post_init__(self) -> None:
        parts.check_rate(self, positive=True)

    def with_defaults(self, task: Task) -> parts.Tuned:
        if task.kind == "continuing":
            return parts.with_rate(self, 1.0)
        sizes, pairs = task.sizes, task.sizes.layer_pairs.sum()
        spread = 1 + jnp.log(pairs / sizes.depth)
        return parts.with_rate(self, jnp.sqrt(spread / (pairs * sizes.episodes)))

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        if task.kind == "continuing":
            return Lazy(parts.Sum.zeros(task.shape), Phase.first(task))
        noise = parts.Noise.of(key).exponential(1, task.shape)
        return parts.Sum.starting_at(noise * (1 / self.with_defaults(task).eta))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        if isinstance(state, Lazy):
            return state.phase.policy(task, self.with_defaults(task).eta, key)
        return parts.leader(task, state.value)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        if isinstance(state, Lazy):
            totals, phase = state.totals.plus(feedback.signed_rewards), state.phase
            is_over = totals.terms == phase.end
            return Lazy(totals, parts.when(is_over, lambda: phase.following(task, totals), phase))
        return state.plus(feedback.signed_rewards)

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        if mdp.kind == "continuing":
            return parts.Bound.none("lazy FPL's bound, of order T^(3/4), has no explicit constants")
        pairs, depth = sizes.layer_pairs.sum(), sizes.depth
        largest_noise, changes = depth * (1 + np.log(pairs / depth)), pairs * depth * sizes.episodes
        return parts.trade_off(largest_noise, self.eta, changes, parts.IN_THE_MEAN)


class Phase(NamedTuple):
    number: Int[Array, ""]
    # The steps before its start, and before its end.
    start: Int[Array, ""]
    end: Int[Array, ""]
    advantages: Float[Array, "1 S A"]

    @classmethod
    def first(cls, task: Task) -> Self:
        one = jnp.ones((), jnp.int32)
        return cls(one, 0 * one, one, jnp.zeros(task.shape))

    def following(self, task: Task, totals: parts.Sum) -> "Phase":
        number, advantages = (
            self.number + 1,
            parts.best_advantages(task, totals.value / self.end.astype(float)),
        )
        length = jnp.ceil(number.astype(jnp.float32) ** PHASE_EXPONENT).astype(jnp.int32)
        return Phase(number, self.end, self.end + length, advantages)

    def policy(self, task: Task, eta: Array, key: PRNGKeyArray) -> Float[Array, "1 S A"]:
        noise = 2 * parts.Noise.of(key).uniform(0, (1, 1, task.shape[2])) - 1
        scores = self.advantages + noise / (
            eta * jnp.sqrt(jnp.maximum(self.start, 1).astype(float))
        )
        is_best = jnp.indices(task.shape)[2] == scores.argmax(axis=2, keepdims=True)
        weights = (task.available & (is_best | (self.start == 0))).astype(float)
        return weights / jnp.maximum(weights.sum(axis=2, keepdims=True), 1)


class Lazy(NamedTuple):
    """The state on a continuing MDP."""

    totals: parts.Sum
    phase: Phase
