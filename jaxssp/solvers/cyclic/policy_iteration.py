"""Policy iteration, from a start that modified policy iteration gives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import (
    any_over,
    indices_along,
    max_over,
    spread,
    stored,
    sum_over,
)
from jaxssp.backend.control import repeat
from jaxssp.core.types import PyTree
from jaxssp.model.chain import Chain
from jaxssp.solvers.cyclic import reach
from jaxssp.solvers.cyclic.elimination import States
from jaxssp.solvers.cyclic.walks import Tours, Walk, endless
from jaxssp.solvers.values import greedy

# Until the policy first repeats itself, it is evaluated by only so many backups.
BACKUPS = 16
# An action is changed for a gain of so many roundings of a value. Where that proves to be noise,
# the threshold rises; beyond the second number the search has failed.
ROUNDINGS, MOST_ROUNDINGS = 2, 2**12


class Best(NamedTuple):
    actions: Int[Array, "S R"]
    # Each state's gain on a continuing MDP, and otherwise its value again.
    worth: States
    # On a continuing MDP the bias, but for a constant in each closed set of states.
    values: States
    found: Bool[Array, " R"]


def walk_of(chain: Chain, safe: Array, actions: Array) -> Chain:
    return chain.taking(actions).stopping(~any_over(safe, axis=1))


def earned_by(rewards: Array, actions: Array) -> States:
    return sum_over(jnp.where(indices_along(rewards, 1) == actions[:, None], rewards, 0), axis=1)


def _greedy(chain: Chain, scores: Array, allowed: Array) -> tuple[States, Int[Array, "S R"]]:
    """Each state's best score, or 0 if it has no action, and the first action that has it."""
    top, action = greedy(chain.layer._replace(playable=allowed), stored(scores))
    return jnp.where(top == -jnp.inf, 0, top), action.astype(jnp.int32) % scores.shape[1]


def _towards_a_goal(chain: Chain, safe: Array) -> tuple[Array, States]:
    """A proper policy: each state takes the likeliest way to those that already have one."""

    def step(last: tuple[Array, Array]) -> tuple[Array, Array]:
        actions, is_done = last
        chance, action = _greedy(chain, chain.stops + chain.layer.expect(is_done), safe)
        is_new = (is_done == 0) & (chance > 0)
        return jnp.where(is_new, action, actions), jnp.where(is_new, 1, is_done)

    nothing = jnp.zeros_like(chain.start)
    return reach.settled(step, (nothing.astype(jnp.int32), nothing), chain, safe)[0], nothing


def _by_backups(chain: Chain, rewards: Array, safe: Array) -> tuple[Array, States]:
    """A backup carries news one step, as an improvement of the policy does, at far less cost."""
    # Half steps keep a periodic chain from oscillating.
    rate, most = 0.5 if chain.kind == "continuing" else 1, 4 + len(rewards)

    def sweep(carry: PyTree) -> PyTree:
        count, active, last, old = carry
        actions = jnp.where(active, _greedy(chain, rewards + chain.change(old), safe)[1], last)
        walk, earned = walk_of(chain, safe, actions), earned_by(rewards, actions)
        values = jax.lax.fori_loop(
            0, BACKUPS, lambda _, x: x + rate * (earned + walk.change(x)[:, 0]), old
        )
        return count + 1, any_over(actions != last, axis=0), actions, jnp.where(active, values, old)

    nothing = jnp.zeros_like(rewards[:, 0])
    first = 0, nothing[0] == 0, nothing.astype(jnp.int32) - 1, nothing
    actions, values = repeat(lambda x: (x[0] < most) & x[1].any(), sweep, first)[2:]
    if chain.kind == "discounted":  # what all states still lack is the slowest to arrive
        lack = _greedy(chain, rewards + chain.change(values), safe)[0].mean(axis=0)
        values += jnp.where(any_over(safe, axis=1), lack / chain.stops.max(axis=(0, 1)), 0)
    return actions, values


class _Search(NamedTuple):
    best: Best
    # The policy to try next.
    trial: Int[Array, "S R"]
    roundings: Float[Array, " R"]
    active: Bool[Array, " R"]
    rounds: Int[Array, ""]


def searched(chain: Chain, rewards: Array, safe: Array) -> Best:
    eps, is_lost = jnp.finfo(rewards.dtype).eps, ~any_over(safe, axis=1)
    most = 1000 + 10 * len(rewards)

    def evaluation(actions: Array, guess: Array) -> tuple[Array, Array, Array]:
        walk, earned = walk_of(chain, safe, actions), earned_by(rewards, actions)
        if chain.kind == "continuing":
            tours = Tours.of(walk)
            worth = tours.gains(earned)
            return worth, tours.surplus(earned, worth), jnp.array([True])
        lost = endless(walk)
        values = Walk.of(walk, is_lost | lost, floored=True).totals(earned, guess)
        return values, values, ~any_over(lost, axis=0)

    def noise(values: Array, roundings: Array) -> Array:
        """Elimination finds each total of costs to its own last digit."""
        size = jnp.abs(values)
        is_local = chain.kind == "shortest_path" and chain.window
        return (
            roundings * eps * (size if is_local else jnp.maximum(max_over(size, axis=0), largest))
        )

    def improved(best: Best, roundings: Array) -> Array:
        scores, allowed = rewards + chain.change(best.values), safe
        is_own = indices_along(safe, 1) == best.actions[:, None]
        if chain.kind == "continuing":  # a higher gain comes first
            drift = chain.change(best.worth)
            slack = 8 * noise(best.worth, roundings) * chain.leaves
            rises = safe & (drift > slack)
            allowed = jnp.where(
                any_over(rises, axis=1)[:, None], rises, safe & (drift >= -slack) | is_own
            )
        top, actions = _greedy(chain, scores, allowed)
        own = max_over(jnp.where(is_own & allowed, scores, -jnp.inf), axis=1)
        return jnp.where(
            (top - own > noise(best.values, roundings)) & ~is_lost, actions, best.actions
        )

    def step(last: _Search) -> _Search:
        old, is_first = last.best, last.rounds == 0
        worth, values, is_proper = evaluation(last.trial, old.values)
        is_sound = is_proper & ~any_over(~jnp.isfinite(values), axis=0)
        has_risen = any_over(worth - old.worth > noise(worth, last.roundings), axis=0)
        if chain.kind == "continuing":
            has_risen |= any_over(values - old.values > noise(values, last.roundings), axis=0)
            has_risen &= last.rounds % 32 != 31  # anchors move, so a cycle could look like progress
        kept = last.active & (is_sound | is_first)
        new = Best(last.trial, worth, values, is_sound)
        best = jax.tree.map(lambda a, b: jnp.where(kept, a, b), new, old)
        roundings = last.roundings * jnp.where(is_first | (is_sound & has_risen), 1, 2)
        trial = improved(best, roundings)
        active = last.active & best.found & any_over(trial != best.actions, axis=0)
        has_failed = active & ((roundings > MOST_ROUNDINGS) | (last.rounds >= most))
        best = best._replace(found=best.found & ~has_failed)
        return _Search(best, trial, roundings, active & ~has_failed, last.rounds + 1)

    largest = jnp.abs(rewards).max(axis=(0, 1))
    is_valid = jnp.isfinite(largest)
    if chain.kind == "shortest_path":
        is_valid &= (rewards <= 0).all(axis=(0, 1))
        actions, guess = spread(_towards_a_goal(chain, safe), rewards)
    else:
        actions, guess = _by_backups(chain, rewards, safe)
    blank = Best(actions, guess, guess, jnp.zeros_like(is_valid))
    first = _Search(blank, actions, 0 * largest + ROUNDINGS, is_valid, jnp.int32(0))
    return repeat(lambda search: search.active.any(), step, first).best
