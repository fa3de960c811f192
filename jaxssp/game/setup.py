"""All that a run is given."""

from typing import Self

import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxssp.core.checks import is_traced
from jaxssp.core.settings import Settings, static, with_declared_floats
from jaxssp.game.adversary import Adversary
from jaxssp.game.fingerprint import Fingerprint, fingerprint
from jaxssp.game.learner import Learner
from jaxssp.model.mdp import MDP
from jaxssp.model.task import Task, for_any_episodes


class Setup(Settings):
    mdp: MDP
    learner: Learner
    adversary: Adversary
    episodes: Int[Array | np.int32, ""]
    bounds: Float[Array | np.ndarray, "2 *R"]
    seeds: UInt32[Array | np.ndarray, "2 *R"]
    # The number of episodes, if a player needs it compiled in.
    fixed_episodes: int | None = static()
    # Whether a reward may be negative, and is then raised for the learner.
    is_signed: bool = static()
    # The learner's and the adversary's, so that edited code is compiled again.
    fingerprints: tuple[Fingerprint | None, ...] = static()

    @classmethod
    def of(
        cls,
        mdp: MDP,
        learner: Learner,
        adversary: Adversary,
        episodes: int,
        bounds: Array | np.ndarray,
        seeds: Array | np.ndarray,
    ) -> Self:
        learner.check_plays_on(mdp.kind)
        players = with_declared_floats(learner), with_declared_floats(adversary)
        prints = tuple(fingerprint(player, mdp, episodes) for player in players)
        fixed = episodes if any(found and found.reads_episodes for found in prints) else None
        is_signed = is_traced(bounds) or bool((np.asarray(bounds)[0] < 0).any())
        is_signed &= mdp.kind != "shortest_path"
        given = mdp.without_labels(), *players, np.int32(episodes), bounds, seeds
        return cls(*given, fixed, is_signed, prints)

    def task_of(self, player: Learner | Adversary) -> Task:
        if self.fixed_episodes is None:
            return for_any_episodes(Task(self.mdp, player, episodes=self.episodes))
        return Task(self.mdp, player, episodes=self.fixed_episodes)
