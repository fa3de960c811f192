"""What a learner or an adversary is told about the problem."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.core.checks import default_float, is_traced, whole_number
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.settings import Player, Settings, evolve, static
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP, check_kind, check_mdp
from jaxssp.model.sizes import Sizes


class HiddenError(AttributeError):
    """A learner reached for something that its setting hides."""


class EpisodesNeeded(BaseException):
    """A player read `task.episodes` in a trace for any number of them, which must be redone."""


class Task(Settings):
    """The problem as `player`, a learner or an adversary, may see it.

    `simulate` and `run` make one for each player. Make your own to step a learner by hand. Unless
    the player's class sets `knows_transitions = True`, it does not hold the probabilities at all.
    """

    _outline: MDP
    _player: str = static()
    _episodes: Int[ArrayLike, ""]
    _fixed_episodes: int | None = static()

    def __init__(self, mdp: MDP, player: Player, *, episodes: Int[ArrayLike, ""]) -> None:
        check_mdp(mdp)
        player.check_plays_on(mdp.kind)
        fixed = None if is_traced(episodes) else whole_number("episodes", episodes)
        vars(self).update(
            # The successor lists stay, since counts are kept in their slots.
            _outline=mdp if player.knows_transitions else _without_probabilities(mdp),
            _player=type(player).__name__,
            _episodes=episodes if fixed is None else np.int32(fixed),
            _fixed_episodes=fixed,
        )

    def __repr__(self) -> str:
        return f"Task(shape={self.shape}, episodes={self._episodes})"

    @property
    def shape(self) -> tuple[int, int, int]:
        """`(L, S, A)`."""
        return self._outline.shape

    @property
    def kind(self) -> str:
        """One of "layered", "continuing", "discounted" and "shortest_path"."""
        return self._outline.kind

    @property
    def available(self) -> Bool[Array, "L S A"]:
        """Which pairs exist."""
        return jnp.asarray(self._outline.available)

    @property
    def start(self) -> Float[Array, " S"]:
        """The distribution of the first state."""
        return jnp.asarray(self._outline.start, default_float())

    @property
    def episodes(self) -> int:
        """The number of episodes. Reading it compiles it in, which `sizes.episodes` does not."""
        if self._fixed_episodes == 0:
            raise EpisodesNeeded
        return self._fixed_episodes or self._episodes  # pyright: ignore[reportReturnType]

    @property
    def sizes(self) -> Sizes:
        """What default rates are stated in."""
        depth, _, actions = self.shape
        return _sizes(self._outline.available, self._episodes)._replace(
            depth=depth, actions=actions
        )

    @property
    def mdp(self) -> MDP:
        """The MDP, for a player that knows the transitions."""
        if self._outline.probabilities is None:
            raise HiddenError(
                f"task.mdp is hidden, because {self._player} does not know the transitions. Set "
                "`knows_transitions = True` in its class, or plan on an estimate with task.model(p)"
            )
        return self._outline

    @standard_promotion()
    def model(self, p: Float[ArrayLike, "L S A S"] | None = None) -> MDP:
        """An MDP with this task's layers, actions and start, and the dense transitions `p`.

        By default they are uniform over the real states of the next layer.
        """
        check_kind("task.model", self._outline, "layered")
        next_real = dynamics_of(self).stacked.next_real
        support = self.available[..., None] & next_real[:, None, None]
        uniform = support / next_real.sum(axis=-1, dtype=default_float())[:, None, None, None]
        blank = evolve(self._outline, probabilities=uniform, support=support, successors=None)
        return blank if p is None else blank.with_transitions(p)


def for_any_episodes(task: Task) -> Task:
    """The same task for code that is to serve every number of episodes; see `EpisodesNeeded`."""
    return evolve(task, _fixed_episodes=0)


def outline_of(task: Task) -> MDP:
    """The MDP, which has no probabilities if they are hidden."""
    return task._outline


def dynamics_of(task: Task, *, dense: bool = False, any_kind: bool = False) -> Dynamics:
    """The layers and actions, without probabilities. If `dense`, each state has a slot."""
    successors = None if dense else task._outline.successors
    outline = evolve(_without_probabilities(task._outline), successors=successors)
    return Dynamics.of_any(outline) if any_kind else Dynamics.of(outline)


def _without_probabilities(mdp: MDP) -> MDP:
    cycles = mdp.cycles and mdp.cycles._replace(contraction=None)
    return evolve(mdp, probabilities=None, support=None, cycles=cycles)


@jax.jit
def _sizes(available: Bool[Array, "L S A"], episodes: Int[Array, ""]) -> Sizes:
    return Sizes.of(available, episodes, jnp)
