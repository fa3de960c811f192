"""The compiled programs that start a block of runs and advance it by some episodes."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import as_batch, per_run, runs_last, spread
from jaxssp.backend.branching import in_any_run, when
from jaxssp.backend.kernel import playing
from jaxssp.backend.layers import put
from jaxssp.backend.mapping import map_last, steady
from jaxssp.core.settings import evolve, with_values
from jaxssp.game.episode import Game, State
from jaxssp.game.faults import Cause
from jaxssp.game.setup import Setup

STOPS_PER_CHUNK = 32
RESERVED_NAMES = {
    *("regret", "reward", "policy", "knows_transitions"),
    *("learner", "seed", "episode", "layer", "state", "action"),
}

Readings = dict[str, Float[Array, "N *R"]]


class Batch(Setup):
    """The setups of a block. A stacked MDP has one entry for each run."""

    # The fields that differ from run to run, by their paths, with the runs on the last axis.
    learners_values: dict[str, Array] = dataclasses.field(default_factory=dict)
    adversarys_values: dict[str, Array] = dataclasses.field(default_factory=dict)

    def with_run_axis(self) -> Setup:
        learner, adversary, episodes = as_batch((self.learner, self.adversary, self.episodes))
        return evolve(
            self,
            mdp=as_batch(self.mdp) if self.mdp.stack_size is None else runs_last(self.mdp),
            learner=with_values(learner, self.learners_values),
            adversary=with_values(adversary, self.adversarys_values),
            episodes=episodes,
            learners_values={},
            adversarys_values={},
        )


class Chunk(NamedTuple):
    """Play on from episode `first`, and measure at each of the first `used` stops."""

    first: Int[Array | np.int32, ""]
    stops: Int[Array | np.ndarray, " N"]
    # Whether the comparator may switch after the stop.
    switches: Bool[Array | np.ndarray, " N"]
    used: Int[Array | np.int32, ""]

    @classmethod
    def empty(cls) -> "Chunk":
        stops = np.zeros(STOPS_PER_CHUNK, np.int32)
        return cls(stops[0], stops, stops.astype(bool), stops[0])


def begin(batch: Batch) -> State:
    """What will stay the same in all runs is held once."""
    with playing():
        setup = batch.with_run_axis()
        state = map_last(_begin, setup)
        state = state._replace(fault=spread(state.fault, setup))
        if batch.seeds.shape[-1] == 1:
            return state
        return steady(_advance, state, setup, as_batch(Chunk.empty()))


def advance(state: State, batch: Batch, chunk: Chunk) -> tuple[State, Readings]:
    """Where the chunks end changes no result."""
    with playing():
        later, readings = map_last(_advance, state, batch.with_run_axis(), as_batch(chunk))
    later = jax.tree.map(lambda new, old: per_run(new, old.shape[-1]), later, state)
    return later, spread(readings, batch.seeds)


def next_policy(batch: Batch, state: State) -> Float[Array, "L S A R"]:
    with playing():
        return spread(map_last(_next_policy, batch.with_run_axis(), state), batch.seeds)


def _begin(setup: Setup) -> State:
    return Game.of(setup).begin()


def _next_policy(setup: Setup, state: State) -> Float[Array, "L S A"]:
    return Game.of(setup).policy(state, setup.episodes)


def _advance(state: State, setup: Setup, chunk: Chunk) -> tuple[State, Readings]:
    game = Game.of(setup)

    def leg(i: Array, carry: tuple[Array, State, Readings]) -> tuple[Array, State, Readings]:
        (episode, state, table), stop = carry, chunk.stops[i]
        _, state = lax.while_loop(
            lambda now: (now[0] < stop) & ~in_any_run(now[1].fault.cause != int(Cause.NONE)),
            lambda now: (now[0] + 1, game.play(now[1], now[0])),
            (episode, state),
        )
        outcome, best = game.measure(state, stop)
        ledger = when(chunk.switches[i], lambda: state.ledger.switched(best, stop), state.ledger)
        return stop, state._replace(ledger=ledger), put(table, i, game.diagnostics(state) | outcome)

    names = list(game.diagnostics(state))
    if taken := sorted(RESERVED_NAMES.intersection(names)):
        raise ValueError(f"a diagnostic cannot be called {taken[0]!r}: the results use that name")
    blank = dict.fromkeys([*names, "regret", "reward"], jnp.zeros(len(chunk.stops)))
    return lax.fori_loop(0, chunk.used, leg, (chunk.first, state, blank))[1:]
