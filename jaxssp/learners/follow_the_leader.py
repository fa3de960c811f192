"""Follow the leader."""

from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class FollowTheLeader(Learner):
    """Plays the best policy for the rewards so far. Knows the transitions."""

    knows_transitions = True

    def init(self, task: Task, key: PRNGKeyArray) -> parts.Sum:
        return parts.Sum.zeros(task.shape)

    def policy(self, task: Task, state: parts.Sum, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return parts.leader(task, state.value)

    @parts.compiled
    def update(
        self, task: Task, state: parts.Sum, feedback: Feedback, key: PRNGKeyArray
    ) -> parts.Sum:
        return state.plus(feedback.signed_rewards)

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        return parts.NO_BOUND_FOR_A_LEADER
