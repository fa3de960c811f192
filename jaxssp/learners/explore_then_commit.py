"""Explore, then commit: the simple rival in Neu, György and Szepesvári (2012), section 3."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import Feedback, Learner, Task, parts


class State(NamedTuple):
    weights: parts.Weights
    counts: parts.Counts


class ExploreThenCommit(Learner):
    """Plays uniformly for `explore` episodes, then runs MDP-EXP3 on the transitions seen in them.

    A row that was never visited is taken to be uniform over the next layer.
    """

    explore: int | None = None
    eta: float | None = None
    eta_scale: float = 1.0

    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.whole_setting(self, "explore", least=0)

    def with_defaults(self, task: Task) -> parts.Tuned:
        tuned = parts.with_rate(self, parts.weights_rates(task.sizes))
        default = jnp.round(jnp.cbrt(task.sizes.episodes) ** 2).astype(jnp.int32)
        return parts.filled_in(tuned, explore=default)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        return State(parts.Weights.even(task), parts.Counts.none(task))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.weights.policy(task)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        tuned, (weights, counts) = self.with_defaults(task), state
        exploring = weights.updates < jnp.asarray(tuned.explore, jnp.int32)
        counts = counts.observe(task, feedback, counted=exploring)
        eta, own = jnp.where(exploring, 0, tuned.eta), weights.policy(task)
        return State(
            weights.improved(task, eta, own, feedback.signed_rewards, model=counts), counts
        )
