"""The compiled programs that start a block of runs and advance it by some episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.control import when
from jaxssp.core.checks import default_float
from jaxssp.game.episode import Game, Setup, State
from jaxssp.game.faults import Cause
from jaxssp.game.ledger import Ledger
from jaxssp.model.layers import put

RESERVED_NAMES = {
    *("regret", "reward", "policy", "knows_transitions"),
    *("learner", "seed", "episode", "layer", "state", "action"),
}


class Chunk(NamedTuple):
    """Play on from episode `first`, and measure at each of the first `count` stops."""

    first: Int[Any, ""]
    stops: Int[Any, " N"]
    # Whether the comparator may switch after the stop.
    switches: Bool[Any, " N"]
    count: Int[Any, ""]


def begin(setup: Setup) -> State:
    return Game.of(setup).begin(setup.seeds)


def next_policy(setup: Setup, state: State) -> Float[Array, "L S A R"]:
    return Game.of(setup).next_policy(state)


def advance(
    state: State, setup: Setup, chunk: Chunk
) -> tuple[State, dict[str, Float[Array, "N R"]]]:
    """Where the chunks end changes no result."""
    game = Game.of(setup)

    def readings(state: State, episodes: Array) -> tuple[dict[str, Array], Array]:
        outcome, best = game.measure(state, episodes)
        return game.diagnostics(state) | outcome, best

    def leg(i: Array, carry: Any) -> Any:
        episode, state, table = carry
        _, state = lax.while_loop(
            lambda now: (now[0] < chunk.stops[i]) & (now[1].fault.cause == Cause.NONE).all(),
            lambda now: (now[0] + 1, game.play(now[1], now[0])),
            (episode, state),
        )
        row, best = readings(state, chunk.stops[i])
        ledger = when(chunk.switches[i], Ledger.switched, state.ledger, best, chunk.stops[i])
        table = put(table, i, {name: row[name].astype(default_float()) for name in table})
        return chunk.stops[i], state._replace(ledger=ledger), table

    names = [*jax.eval_shape(game.diagnostics, state), "regret", "reward"]
    for name in set(names[:-2]) & RESERVED_NAMES:
        raise ValueError(f"a diagnostic cannot be called {name!r}: the results use that name")
    blank = jnp.zeros((len(chunk.stops), setup.seeds.shape[-1]), default_float())
    return lax.fori_loop(0, chunk.count, leg, (chunk.first, state, dict.fromkeys(names, blank)))[1:]
