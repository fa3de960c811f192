"""UCBVI: value iteration with a bonus for rows that were seldom visited."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class State(NamedTuple):
    totals: parts.Sum
    counts: parts.Counts


class UCBVI(Learner):
    """Greedy on `min(h, mean reward + Pbar V + bonus)`. Learns the transitions.

    With `h` steps left, the bonus is `radius_scale (h - 1) sqrt(ln(TXA / delta) / 2N)`, and a pair
    that was never visited is worth `h`. It is made for rewards that are drawn independently.
    """

    delta: float | None = None
    radius_scale: float = 1.0

    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_confidence(self)

    def with_defaults(self, task: Task) -> parts.Tuned:
        return parts.filled_in(self, delta=1 / task.sizes.episodes)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        return State(parts.Sum.zeros(task.shape), parts.Counts.none(task))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        log_term = parts.log_term(task.sizes, self.with_defaults(task).delta)
        h, visits = task.sizes.steps_left[:, None, None], state.counts.visits.astype(float)
        width = (h - 1) * (self.radius_scale * jnp.sqrt(log_term / 2))
        bonus = jnp.where(visits > 0, width * jax.lax.rsqrt(jnp.maximum(visits, 1)), h)
        means = state.totals.value / jnp.maximum(state.totals.terms, 1).astype(float)
        return state.counts.greedy(task, means + bonus, ceiling=task.sizes.steps_left)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return State(state.totals.plus(feedback.rewards), state.counts.observe(task, feedback))

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        return parts.NO_BOUND_FOR_A_LEADER
