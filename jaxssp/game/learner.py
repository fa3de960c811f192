"""The protocol of a learner, and what it is told after each episode."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxssp.core.checks import default_float
from jaxssp.core.settings import Settings
from jaxssp.learners.bounds import Bound, Sizes, bound_of
from jaxssp.model.mdp import MDP
from jaxssp.model.task import HiddenError, Task

FEEDBACK_KINDS = ("full", "bandit")


class Feedback(Settings):
    """One episode's path and, unless the feedback is bandit, all its rewards, in [0, 1]."""

    states: Int[Array, " L"]
    actions: Int[Array, " L"]
    path_rewards: Float[Array, " L"]
    _rewards: Float[Array, "L S A"] | None

    def __init__(
        self,
        states: Int[ArrayLike, " L"],
        actions: Int[ArrayLike, " L"],
        path_rewards: Float[ArrayLike, " L"],
        rewards: Float[ArrayLike, "L S A"] | None = None,
    ) -> None:
        vars(self).update(
            states=jnp.asarray(states),
            actions=jnp.asarray(actions),
            path_rewards=jnp.asarray(path_rewards, default_float()),
            _rewards=None if rewards is None else jnp.asarray(rewards, default_float()),
        )

    @property
    def rewards(self) -> Float[Array, "L S A"]:
        if self._rewards is None:
            raise HiddenError(
                "feedback.rewards is hidden, because this is bandit feedback: only "
                'feedback.path_rewards is known. Full information needs `feedback = "full"`'
            )
        return self._rewards


class Learner(Settings):
    """Subclass this, declare hyper-parameters as annotated fields, and write the rule for one run.

    By default a learner has full information and does not know the transitions. Its class can set
    `feedback = "bandit"` and `knows_transitions = True`.
    """

    # Not annotated, so that they are no fields unless a subclass makes them so.
    feedback = "full"
    knows_transitions = False
    is_batched: ClassVar[bool] = False

    def init(self, task: Task, key: PRNGKeyArray) -> Any:
        """The state before the first episode: any pytree of arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define init(task, key)")

    def policy(self, task: Task, state: Any, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        """The probability of each action in this episode."""
        raise NotImplementedError(f"{type(self).__name__} must define policy(task, state, key)")

    def update(self, task: Task, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        """The state after this episode, with the same structure, shapes and dtypes."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(task, state, feedback, key)"
        )

    def diagnostics(self, task: Task, state: Any) -> dict[str, ArrayLike]:
        """Scalars for `simulate` to report at each recorded episode."""
        return {}

    def bound(self, mdp: MDP, *, episodes: int, bounds: tuple[float, float] = (0, 1)) -> Bound:
        """The bound on regret that these settings have, or the reason why they have none.

        `bounds` is the range of the rewards, and the result is in the same units.
        """
        return bound_of(self, mdp, episodes, bounds)

    def _guarantee(self, sizes: Sizes) -> Bound:
        """A built-in learner's bound for rewards in [0, 1]. Its fields are tuned, in NumPy."""
        return Bound.unknown(self)
