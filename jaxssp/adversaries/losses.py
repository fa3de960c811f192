"""Another adversary's values, read as losses."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxssp import MDP, Adversary, Path, Task
from jaxssp.core.types import PyTree
from jaxssp.game.adversary import may_change
from jaxssp.game.players import check_adversary
from jaxssp.game.reward_range import checked_bounds


class Losses(Adversary):
    """Pays minus what `adversary` would. So any adversary can set a shortest path's costs."""

    adversary: Adversary

    def __post_init__(self) -> None:
        check_adversary(self.adversary)

    @property
    def adaptive(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.adversary.adaptive

    @property
    def bounds(self) -> PyTree:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.adversary.bounds and _negated(self.adversary.bounds)

    @property
    def length(self) -> int | None:
        return self.adversary.length

    @property
    def seed_count(self) -> int | None:
        return self.adversary.seed_count

    def check_seeds(self, seeds: Int[np.ndarray, " N"]) -> None:
        self.adversary.check_seeds(seeds)

    def bounds_on(self, mdp: MDP) -> PyTree:
        return _negated(
            checked_bounds(type(self.adversary).__name__, self.adversary.bounds_on(mdp))
        )

    def init(self, task: Task, key: PRNGKeyArray) -> PyTree:
        return self.adversary.init(task, key)

    def rewards_change(self, episode: Array) -> Bool[Array, ""] | bool:
        return may_change(self.adversary, episode)

    def rewards(
        self, task: Task, state: PyTree, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        return 0 - jnp.asarray(self.adversary.rewards(task, state, episode, key), float)

    def update(self, task: Task, state: PyTree, path: Path | None, key: PRNGKeyArray) -> PyTree:
        return self.adversary.update(task, state, path, key)


def _negated(bounds: PyTree) -> PyTree:
    return 0 - bounds[1], 0 - bounds[0]
