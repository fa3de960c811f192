"""The steps taken in a continuing MDP, and the policy that is best for the best model near them."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.arrays import max_over, min_over, spread, stored
from jaxssp.backend.calls import batched
from jaxssp.backend.control import repeat
from jaxssp.core.checks import as_float
from jaxssp.core.types import Number, PyTree
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import check_kind
from jaxssp.model.task import Task, dynamics_of, outline_of
from jaxssp.parts.arguments import OFF_THE_MDP, Visits, checked_path, table
from jaxssp.parts.counts import ends_epoch
from jaxssp.parts.status import Status
from jaxssp.solvers.balls import frequencies
from jaxssp.solvers.optimism import WHOLE_SIMPLEX, least_loss
from jaxssp.solvers.paths import Path, added_on
from jaxssp.solvers.values import Table, greedy, greedy_policy

MOST_BACKUPS = 10_000


class Tally(NamedTuple):
    """Counts of a continuing MDP's steps. A move is counted when the next step shows where it led.

    Epochs are those of `Epochs`.

    Attributes:
        visits: `N`, for each pair.
        steps: Their sum.
        epoch: The present one, from 1.
    """

    visits: Int[Array, "1 S A"]
    steps: Int[Array, ""]
    epoch: Int[Array, ""]
    before: Int[Array, "1 S A"]
    moves: Int[Array, "1 S A K"]
    last: Path
    status: Status

    @classmethod
    def none(cls, task: Task) -> Self:
        """No steps."""
        check_kind("Tally", outline_of(task), "continuing")
        moves = jnp.zeros((*task.shape, dynamics_of(task, any_kind=True).slots), jnp.int32)
        visits, zero = moves[..., 0], jnp.zeros((), jnp.int32)
        last, status = Path(zero[None], zero[None]), Status.watching_for(OFF_THE_MDP)
        return cls(visits, zero, zero + 1, visits, moves, last, status)

    @property
    def seen(self) -> Int[Array, "1 S A"]:
        """The moves counted from each pair: its visits, but for the last step."""
        return self.moves.sum(axis=3)

    def observe(self, task: Task, path: Visits) -> tuple["Tally", Bool[Array, ""]]:
        """With this step counted, and whether that ended an epoch."""
        dynamics, (visited, exists) = dynamics_of(task, any_kind=True), checked_path(task, path)
        visits, moves, before, is_move, ended = _counted(dynamics, self, visited)
        status, epoch = (
            self.status.requiring(exists & is_move),
            self.epoch + ended.astype(jnp.int32),
        )
        return Tally(visits, self.steps + 1, epoch, before, moves, visited, status), ended

    def optimistic_policy(
        self,
        task: Task,
        rewards: Float[ArrayLike, "1 S A"],
        radii: Float[ArrayLike, "1 S A"],
        accuracy: Number,
    ) -> tuple[Float[Array, "1 S A"], Bool[Array, ""]]:
        """The best for the best transitions within `radii` of the frequencies, in L1.

        Extended value iteration finds its gain to this `accuracy`. It has no derivative.

        Returns:
            The policy, and whether 10,000 backups sufficed. With radii near 0 they may not.
        """
        given = table("rewards", task, rewards), table("radii", task, radii), as_float(accuracy)
        dynamics = dynamics_of(task, any_kind=True)
        return _optimistic(dynamics, self.moves, *lax.stop_gradient(given))


@batched
def _counted(dynamics: Dynamics, tally: Tally, path: Path) -> tuple[Array, ...]:
    tally, path = spread((tally, path), dynamics)
    slot, is_due = dynamics.slot_of_state(None, *tally.last, path.states), tally.steps > 0
    is_move = slot < dynamics.slots
    moves = added_on(tally.last, tally.moves, is_due, jnp.where(is_move, slot, 0))
    visits = added_on(path, tally.visits, jnp.int32(1))
    ended = ends_epoch(path, visits, tally.before)
    return visits, moves, jnp.where(ended, visits, tally.before), is_move[0] | ~is_due, ended


@batched
def _optimistic(
    dynamics: Dynamics, moves: Array, rewards: Table, radii: Table, accuracy: Array
) -> tuple[Table, Array]:
    layer, seen = layers.at(dynamics.stacked, 0), moves.sum(axis=3)
    center, radius = frequencies(moves, seen)[0], jnp.where(seen > 0, radii, WHOLE_SIMPLEX)[0]
    rewards, real = jnp.where(layer.available, rewards[0], 0), layer.next_real

    def backup(carry: PyTree) -> PyTree:
        count, active, bias, last = carry
        # The bias is carried less its largest entry.
        values, chosen = greedy(layer, rewards - stored(least_loss(layer, -bias, center, radius)))
        gains = values - bias
        span = max_over(jnp.where(real, gains, -jnp.inf), 0) - min_over(
            jnp.where(real, gains, jnp.inf), 0
        )
        bias += gains / 2  # whole steps would oscillate on a periodic chain
        bias = jnp.where(real, bias - max_over(jnp.where(real, bias, -jnp.inf), axis=0), 0)
        return count + 1, active & (span >= accuracy), bias, jnp.where(active, chosen, last)

    nothing = dynamics.terminal_values(dynamics.runs_with(moves, rewards, radii, accuracy))
    first = 0, nothing[0] == 0, nothing, nothing
    _, active, _, chosen = repeat(lambda x: (x[0] < MOST_BACKUPS) & x[1].any(), backup, first)
    return greedy_policy(dynamics, chosen[None]), ~active
