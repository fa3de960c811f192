"""The protocol of an adversary."""

from typing import cast

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxssp.core.settings import Player, is_as_recent
from jaxssp.core.types import PyTree
from jaxssp.model.cycles import CALLED, WITH_PATHS
from jaxssp.model.mdp import MDP
from jaxssp.model.task import Task
from jaxssp.solvers.paths import Path


class Adversary(Player):
    """Subclass this, declare settings as annotated fields, and write the rewards of one run.

    Rewards are in your own units, within `bounds`. An adversary sees the learner's path only if
    its class sets `adaptive = True`. Its task always has the MDP.
    """

    # Not annotated, so that they are no fields unless a subclass makes them so.
    bounds = (0.0, 1.0)
    adaptive = False
    knows_transitions = True
    # How many episodes there are rewards for; None if there is no end.
    length = cast(PyTree, None)

    def init(self, task: Task, key: PRNGKeyArray) -> PyTree:
        """The state before the first episode: any pytree of arrays."""
        return ()

    def rewards(
        self, task: Task, state: PyTree, episode: Int[Array, ""], key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        """The rewards of this episode, which counts from 0."""
        raise NotImplementedError(
            f"{type(self).__name__} must define rewards(task, state, episode, key)"
        )

    def rewards_change(self, episode: Int[Array, ""]) -> Bool[Array, ""] | bool:
        """Whether this episode's rewards may differ from the last one's. If not, none are drawn.

        A subclass that replaces `init`, `rewards` or `update` must state it again.
        """
        return True

    def update(self, task: Task, state: PyTree, path: Path | None, key: PRNGKeyArray) -> PyTree:
        """The state after this episode, with the same structure, shapes and dtypes."""
        return state

    def bounds_on(self, mdp: MDP) -> PyTree:
        """The bounds for this MDP. Raises if the adversary does not fit it."""
        return self.bounds

    @property
    def seed_count(self) -> int | None:
        """How many seeds have rewards of their own; None if any seed will do."""
        return None

    def check_seeds(self, seeds: Int[np.ndarray, " N"]) -> None:
        """Raise if there are no rewards for one of these seeds."""

    def check_plays_on(self, kind: str) -> None:
        """Raise if it is adaptive, and this kind of MDP has no path."""
        if self.adaptive and kind not in WITH_PATHS:
            raise ValueError(
                f"{type(self).__name__} is adaptive, but {CALLED[kind]} has no path to show it"
            )


def may_change(adversary: Adversary, episode: Int[Array, ""]) -> Bool[Array, ""] | bool:
    """A subclass with rewards of its own does not inherit the times at which they change."""
    is_stated = is_as_recent(type(adversary), "rewards_change", ("init", "rewards", "update"))
    return adversary.rewards_change(episode) if is_stated else True
