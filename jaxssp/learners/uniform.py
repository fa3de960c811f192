"""Uniform play."""

from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import Feedback, Learner, Task, parts


class Uniform(Learner):
    """Takes every available action with the same probability, and learns nothing."""

    def init(self, task: Task, key: PRNGKeyArray) -> tuple[()]:
        return ()

    def policy(self, task: Task, state: tuple[()], key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return parts.Weights.even(task).policy(task)

    def update(
        self, task: Task, state: tuple[()], feedback: Feedback, key: PRNGKeyArray
    ) -> tuple[()]:
        return state
