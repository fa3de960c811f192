"""UCRL2 (after Jaksch, Ortner and Auer 2010), as an optimistic follow-the-leader."""

from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class State(NamedTuple):
    totals: parts.Sum
    sets: parts.ConfidenceSets


class UCRL2(Learner):
    """FPOP without its noise, and by default with the newest balls. Learns the transitions."""

    delta: float | None = None
    radius_scale: float = 1.0
    confidence: str = "latest"

    def __post_init__(self) -> None:
        parts.check_confidence(self)
        parts.check_choice("UCRL2's confidence", self.confidence, parts.CONFIDENCE_KINDS)

    def with_defaults(self, task: Task) -> parts.Tuned:
        return parts.filled_in(self, delta=1 / task.sizes.episodes)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        return State(parts.Sum.zeros(task.shape), parts.ConfidenceSets.whole(task, self.confidence))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.sets.plan(task, state.totals.value).policy

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        sets = state.sets.plan(task, state.totals.value).sets
        sets, _ = sets.observe(task, feedback, self.with_defaults(task).delta, self.radius_scale)
        return State(state.totals.plus(feedback.signed_rewards), sets)

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        return state.sets.diagnostics

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        return parts.NO_BOUND_FOR_A_LEADER
