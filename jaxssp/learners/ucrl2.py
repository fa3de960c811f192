"""UCRL2 (after Jaksch, Ortner and Auer 2010), as an optimistic follow-the-leader."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class State(NamedTuple):
    totals: parts.Sum
    sets: parts.ConfidenceSets


class UCRL2(Learner):
    """FPOP without its noise, and by default with the newest balls. Learns the transitions.

    On a continuing MDP it is the original, for stochastic rewards. It uses only the rewards of its
    own steps, and at the end of an epoch plans for their means plus a bonus, in the newest balls.
    """

    delta: float | None = None
    radius_scale: float = 1.0
    confidence: str = "latest"

    kinds = ("layered", "continuing")

    def __post_init__(self) -> None:
        parts.check_confidence(self)
        parts.check_choice("UCRL2's confidence", self.confidence, parts.CONFIDENCE_KINDS)

    def with_defaults(self, task: Task) -> parts.Tuned:
        return parts.filled_in(self, delta=1 / task.sizes.episodes)

    def init(self, task: Task, key: PRNGKeyArray) -> "State | Original":
        if task.kind == "continuing":
            return Original.first(task)
        return State(parts.Sum.zeros(task.shape), parts.ConfidenceSets.whole(task, self.confidence))

    def policy(
        self, task: Task, state: "State | Original", key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        if isinstance(state, Original):
            return state.policy
        return state.sets.plan(task, state.totals.value).policy

    @parts.compiled
    def update(
        self, task: Task, state: "State | Original", feedback: Feedback, key: PRNGKeyArray
    ) -> "State | Original":
        delta = self.with_defaults(task).delta
        if isinstance(state, Original):
            return state.after(task, feedback, delta, self.radius_scale)
        sets = state.sets.plan(task, state.totals.value).sets
        sets, _ = sets.observe(task, feedback, delta, self.radius_scale)
        return State(state.totals.plus(feedback.signed_rewards), sets)

    def diagnostics(self, task: Task, state: "State | Original") -> dict[str, ArrayLike]:
        if isinstance(state, Original):
            return {"epochs": state.tally.epoch, "unsettled_plans": state.unsettled_plans}
        return state.sets.diagnostics

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        if mdp.kind == "continuing":
            return parts.Bound.none("its bound is for stochastic rewards; others can cost it O(T)")
        return parts.NO_BOUND_FOR_A_LEADER


class Original(NamedTuple):
    """The state on a continuing MDP."""

    tally: parts.Tally
    earned: parts.Sum
    policy: Float[Array, "1 S A"]
    unsettled_plans: Int[Array, ""]

    @classmethod
    def first(cls, task: Task) -> Self:
        """With no data all actions tie, and the first wins."""
        policy = task.available & (jnp.cumsum(task.available, axis=2, dtype=jnp.int32) == 1)
        tally = parts.Tally.none(task)
        return cls(tally, parts.Sum.zeros(task.shape), policy.astype(float), 0 * tally.epoch)

    def after(
        self, task: Task, feedback: Feedback, delta: Array, scale: parts.Number
    ) -> "Original":
        tally, epoch_ended = self.tally.observe(task, feedback)
        earned = self.earned.plus(
            parts.importance_weighted(task, feedback, feedback.path_rewards, 1.0)
        )

        def planned() -> tuple[Array, Array]:
            t, states, actions = (
                tally.steps.astype(float) + 1,
                task.sizes.layer_sizes[0],
                task.shape[2],
            )
            visits, seen = (jnp.maximum(n, 1).astype(float) for n in (tally.visits, tally.seen))
            radii = jnp.sqrt(14 * states * jnp.log(2 * actions * t / delta) / seen)
            bonus = jnp.sqrt(7 * jnp.log(2 * states * actions * t / delta) / (2 * visits))
            rewards = earned.value / visits + scale * bonus
            policy, settled = tally.optimistic_policy(task, rewards, scale * radii, t**-0.5)
            return policy, self.unsettled_plans + (~settled).astype(jnp.int32)

        return Original(tally, earned, *parts.when(epoch_ended, planned, self[2:]))
