"""What an episode is on each kind of MDP: its path, its score, and the best that could be done."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from jaxssp.core.checks import as_float
from jaxssp.core.settings import evolve
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP
from jaxssp.solvers import values
from jaxssp.solvers.cyclic import planning, walks
from jaxssp.solvers.flows import one_step_on
from jaxssp.solvers.paths import Path, sampled, sampled_onward
from jaxssp.solvers.values import Score, Table, scored

# Where an episode starts, as a distribution. None unless the state carries over.
Position = Float[Array, " S"] | None


class Turn(NamedTuple):
    # None where an episode has no path.
    path: Path | None
    # What the episode is scored from, and where the next one starts.
    here: Position
    following: Position


class Layered:
    """Each rule makes its arrays where it uses them, so that they are seen to be a learner's."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp

    def first_position(self) -> Position:
        return None

    def turn(
        self,
        policy: Table,
        position: Position,
        keys: UInt32[Array, "2"],
        episode: Int[ArrayLike, ""],
        is_watched: bool,
    ) -> Turn:
        """A run `is_watched` if what its players do may depend on its path."""
        return Turn(sampled(Dynamics.of(self.mdp), policy, keys, episode), None, None)

    def score(self, policy: Table, rewards: Table, turn: Turn) -> Score:
        return scored(Dynamics.of(self.mdp), policy, rewards)

    def best(self, totals: Table) -> Float[Array, ""]:
        return values.planned(Dynamics.of(self.mdp), totals, often=False)[0]


class Trips(Layered):
    """Discounted, or until a goal. Only an expected total is left of the path."""

    def turn(
        self, policy: Table, position: Position, keys: Array, episode: ArrayLike, is_watched: bool
    ) -> Turn:
        return Turn(None, None, None)

    def score(self, policy: Table, rewards: Table, turn: Turn) -> Score:
        checked = scored(Dynamics.of_any(self.mdp), policy, rewards)
        return checked._replace(value=walks.earned(Chain.of(self.mdp), policy, rewards))

    def best(self, totals: Table) -> Float[Array, ""]:
        return planning.best_value(Chain.of(self.mdp), totals)


class Continuing(Trips):
    """One step. The distribution of the state is carried on, unless the path has been watched."""

    def first_position(self) -> Position:
        return as_float(self.mdp.start)

    def turn(
        self, policy: Table, position: Position, keys: Array, episode: ArrayLike, is_watched: bool
    ) -> Turn:
        dynamics = evolve(Dynamics.of_any(self.mdp), start=position)
        path, following = sampled_onward(dynamics, policy, keys, episode)
        if not is_watched:
            return Turn(path, position, one_step_on(dynamics, policy))
        numbers = jnp.arange(self.mdp.shape[1], dtype=jnp.int32)
        return Turn(path, *(as_float(numbers == state) for state in (path.states[0], following)))

    def score(self, policy: Table, rewards: Table, turn: Turn) -> Score:
        return scored(evolve(Dynamics.of_any(self.mdp), start=turn.here), policy, rewards)


def rules_of(mdp: MDP) -> Layered:
    return {"layered": Layered, "continuing": Continuing}.get(mdp.kind, Trips)(mdp)
