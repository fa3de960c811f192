"""What a learner or an adversary is told about the problem."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.arrays import runs_last
from jaxssp.backend.mapping import map_last
from jaxssp.core.checks import default_float, is_traced, whole_number
from jaxssp.core.settings import Settings, evolve, static
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP, check_mdp


class HiddenError(AttributeError):
    """A learner reached for something that its setting hides."""


class Task(Settings):
    """The problem as `player`, a learner or an adversary, may see it.

    It has `shape`, `available`, `start` and `episodes`, and `mdp` only if the player's class sets
    `knows_transitions = True`. Otherwise it does not hold the probabilities at all.
    """

    outline: MDP
    _player: str = static()
    # The library's own players take the number of episodes traced, and users' as an int.
    _traced_episodes: Any
    _fixed_episodes: int | None = static()

    def __init__(self, mdp: MDP, player: Any, *, episodes: int) -> None:
        check_mdp(mdp)
        if not player.knows_transitions:
            successors = mdp.successors if player.is_batched else None
            mdp = evolve(mdp, probabilities=None, support=None, successors=successors)
        count = episodes if is_traced(episodes) else whole_number("episodes", episodes)
        traced = player.is_batched or is_traced(episodes)
        vars(self).update(
            outline=mdp,
            _player=type(player).__name__,
            _traced_episodes=count if traced else None,
            _fixed_episodes=None if traced else count,
        )

    def __repr__(self) -> str:
        return f"Task(shape={self.shape}, episodes={self.episodes})"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.outline.shape

    @property
    def available(self) -> Bool[Array, "L S A"]:
        return jnp.asarray(self.outline.available)

    @property
    def start(self) -> Float[Array, " S"]:
        return jnp.asarray(self.outline.start, default_float())

    @property
    def episodes(self) -> Any:
        return self._traced_episodes if self._fixed_episodes is None else self._fixed_episodes

    @property
    def mdp(self) -> MDP:
        if self.outline.probabilities is None:
            raise HiddenError(
                f"task.mdp is hidden, because {self._player} does not know the transitions. Set "
                "`knows_transitions = True` in its class, or plan on an estimate with task.model(p)"
            )
        return self.outline

    def model(self, p: Float[ArrayLike, "L S A S"] | None = None) -> MDP:
        """An MDP with this task's layers, actions and start, and the dense transitions `p`.

        By default they are uniform over the real states of the next layer.
        """
        real = self.available.any(axis=-1)
        next_real = jnp.concatenate([real[1:], np.arange(self.shape[1])[None] == 0])
        support = self.available[..., None] & next_real[:, None, None]
        uniform = support / next_real.sum(axis=-1, dtype=default_float())[:, None, None, None]
        blank = evolve(self.outline, probabilities=uniform, support=support, successors=None)
        return blank if p is None else blank.with_transitions(p)


class BatchTask(Settings):
    """A task for a batch of runs, with the sizes that the tuned defaults need."""

    task: Task
    dynamics: Dynamics
    runs: int = static()

    @classmethod
    def of(cls, task: Task, runs: int = 1, *, may_unroll: bool = False) -> Self:
        return cls(task, Dynamics.of(task.outline, may_unroll=may_unroll), runs)

    def map_runs(self, function: Any, *arguments: Any) -> Any:
        """`function(task, *arguments)` for each run. Runs go in and come out on the last axis."""
        outline = self.task.outline
        own = None if outline.stack_size is None else runs_last(outline)

        def one_run(own: MDP | None, *arguments: Any) -> Any:
            return function(evolve(self.task, outline=own or outline), *arguments)

        return map_last(one_run, self.runs, own, *arguments)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.dynamics.shape

    @property
    def available(self) -> Bool[Array, "L S A R"]:
        return self.dynamics.stacked.available

    @property
    def episodes(self) -> Float[Array, ""]:
        """T, as a float so that products of sizes cannot overflow."""
        return jnp.asarray(self.task.episodes, default_float())

    @property
    def steps_left(self) -> Float[Array, "L 1"]:
        """h_l = L - l."""
        return jnp.arange(self.shape[0], 0, -1, dtype=default_float())[:, None]

    @property
    def layer_sizes(self) -> Float[Array, "L R"]:
        """S_l: the real states of each decision layer."""
        return self.available.any(axis=2).sum(axis=1, dtype=default_float())

    @property
    def next_layer_sizes(self) -> Float[Array, "L R"]:
        return self.dynamics.stacked.next_real.sum(axis=1, dtype=default_float())

    @property
    def layer_pairs(self) -> Float[Array, "L R"]:
        """d_l: the real pairs of each layer."""
        return self.available.sum(axis=(1, 2), dtype=default_float())

    @property
    def states(self) -> Float[Array, " R"]:
        """X: all real states, the terminal one included."""
        return self.layer_sizes.sum(axis=0) + 1

    def counter(self) -> Int[Array, " R"]:
        return jnp.zeros(self.runs, jnp.int32)
