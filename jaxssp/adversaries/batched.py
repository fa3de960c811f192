"""The protocol of the library's own adversaries, which serve a whole batch of runs at once."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxssp.backend.arrays import as_batch, one_run
from jaxssp.backend.control import compiled
from jaxssp.core import random
from jaxssp.core.checks import default_float
from jaxssp.core.settings import overrides
from jaxssp.game.adversary import Adversary
from jaxssp.model.task import BatchTask, Task
from jaxssp.solvers.paths import Path


class BatchAdversary(Adversary):
    is_batched: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.is_batched = not overrides(cls, BatchAdversary, ("init", "rewards", "update"))

    def begin(self, task: BatchTask, seeds: random.Keys) -> Any:
        """The first state, with the runs on the last axis. By default, the keys for the draws."""
        return random.derive(seeds, random.Purpose.REWARDS)

    def draw(
        self, task: BatchTask, state: Any, episode: Int[Array, ""]
    ) -> Float[ArrayLike, "L S A #R"]:
        raise NotImplementedError

    def changes(self, episode: Int[Array, ""]) -> Bool[Array, "..."] | bool:
        """Whether the rewards may differ from the last episode's. If not, they are not drawn."""
        return True

    def observe(self, task: BatchTask, state: Any, path: Path | Any) -> Any:
        return state

    def streamed_bytes(self, runs: int) -> int:
        """What each episode needs from a large array on the host, which is then sent in parts."""
        return 0

    def part(self, seeds: Int[Any, " R"], first: int, episodes: int) -> "BatchAdversary":
        """The adversary with only what these seeds need for `episodes` episodes from `first`."""
        return self

    @compiled
    def init(self, task: Task, key: PRNGKeyArray) -> Any:
        return one_run(self.begin(BatchTask.of(task), random.from_jax(key)))

    @compiled
    def rewards(
        self, task: Task, state: Any, episode: Int[Array, ""], key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        batch = BatchTask.of(task)
        return paid(batch, self.draw(batch, as_batch(state), episode))[..., 0]

    @compiled
    def update(self, task: Task, state: Any, path: Path | None, key: PRNGKeyArray) -> Any:
        return one_run(self.observe(BatchTask.of(task), as_batch(state), as_batch(path)))


def paid(task: BatchTask, drawn: Float[ArrayLike, "L S A #R"]) -> Float[Array, "L S A #R"]:
    """Drawn rewards, with 0 in added states and at pairs that do not exist."""
    earning = task.available & ~task.dynamics.added[:, :, None]
    return jnp.where(earning, jnp.asarray(drawn, default_float()), 0)
