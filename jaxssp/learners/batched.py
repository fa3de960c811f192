"""The protocol of the library's own learners, which play a whole batch of runs at once.

Every array in their state has the runs on its last axis. The public protocol is a batch of one.
"""

from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxssp.backend.arrays import as_batch, one_run
from jaxssp.backend.control import compiled
from jaxssp.core import random
from jaxssp.core.checks import check_shape
from jaxssp.core.settings import overrides
from jaxssp.game.learner import Feedback, Learner
from jaxssp.model import layers
from jaxssp.model.dynamics import pair_input
from jaxssp.model.task import BatchTask, Task
from jaxssp.model.unrolling import is_worth_unrolling
from jaxssp.solvers.paths import Path
from jaxssp.solvers.values import Pairs


class BatchFeedback(NamedTuple):
    """One episode of every run.

    `shifted` is the rewards plus `floor`, so it lies in `[floor, floor + 1]`. That keeps the
    user's 0 at 0, where sums are most exact. Most rules are blind to the shift and use it as it is.
    """

    path: Path
    path_rewards: Float[Array, "L R"]
    # None under bandit feedback.
    shifted: Pairs | Any
    floor: Float[Array, " R"]

    def rewards(self, task: BatchTask) -> Any:
        """The layered rewards in [0, 1]."""
        return layers.each(
            lambda available, shifted: jnp.where(available, shifted - self.floor, 0),
            task.dynamics.layers.available,
            self.shifted,
        )


class Lesson(NamedTuple):
    state: Any
    # The value of the policy just played, under the shifted rewards, if the update has found it.
    value: Float[Array, " R"] | None = None


class BatchLearner(Learner):
    is_batched: ClassVar[bool] = True
    # What it means when `failed` holds.
    failure: ClassVar[str] = ""
    # How much code a layer's step is; see `is_worth_unrolling`.
    step_code: ClassVar[float] = 0.12

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        public = ("init", "policy", "update", "diagnostics")
        cls.is_batched = not overrides(cls, BatchLearner, public)

    def tuned(self, task: BatchTask) -> Self:
        """A copy with the defaults filled in. The methods below are called on it."""
        return self

    def begin(self, task: BatchTask, keys: random.Keys) -> Any:
        raise NotImplementedError

    def act(self, task: BatchTask, state: Any) -> Pairs:
        """The layered policy, or a mask of the chosen actions. Padding states do not matter."""
        raise NotImplementedError

    def learn(self, task: BatchTask, state: Any, feedback: BatchFeedback) -> Lesson:
        raise NotImplementedError

    def masses(self, task: BatchTask, state: Any) -> Float[Array, "X R"] | None:
        """The true, packed state masses of the policy of `act`, if the state holds them."""
        return None

    def report(self, task: BatchTask, state: Any) -> dict[str, Array]:
        return {}

    def failed(self, state: Any) -> Bool[Array, " R"] | bool:
        return False

    @compiled
    def init(self, task: Task, key: PRNGKeyArray) -> Any:
        batch = self._batch_of_one(task)
        return one_run(self.tuned(batch).begin(batch, random.from_jax(key)))

    @compiled
    def policy(self, task: Task, state: Any, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        batch, state = self._batch_of_one(task), as_batch(state)
        policy = batch.dynamics.layout.join(self.tuned(batch).act(batch, state))
        policy = jnp.where(self.failed(state), jnp.nan, policy.astype(task.start.dtype))
        return jnp.where(task.available, policy[..., 0], 0)

    @compiled
    def update(self, task: Task, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        batch, rewards = self._batch_of_one(task), None
        for name in ("states", "actions", "path_rewards"):
            check_shape(f"feedback.{name}", getattr(feedback, name).shape, task.shape[:1], "L")
        if self.feedback == "full":
            table = pair_input(task.outline, "feedback.rewards", feedback.rewards)
            rewards = batch.dynamics.layout.split(table)
        path = as_batch(Path(feedback.states, feedback.actions))
        told = BatchFeedback(path, feedback.path_rewards[:, None], rewards, jnp.zeros(1))
        return one_run(self.tuned(batch).learn(batch, as_batch(state), told).state)

    @compiled
    def diagnostics(self, task: Task, state: Any) -> dict[str, ArrayLike]:
        batch = self._batch_of_one(task)
        return one_run(self.tuned(batch).report(batch, as_batch(state)))

    def _batch_of_one(self, task: Task) -> BatchTask:
        if self.knows_transitions:
            _ = task.mdp  # raises if the task was made for a learner that may not see it
        return BatchTask.of(task, may_unroll=is_worth_unrolling(task.outline, self.step_code))
