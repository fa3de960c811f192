"""Which states lead to which, for pairs that may be forbidden and policies that may be traced."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.arrays import any_over, indices_along, max_of, max_over, spread
from jaxssp.backend.control import repeat
from jaxssp.backend.kernel import fenced
from jaxssp.model.chain import Chain

StateMask: TypeAlias = Bool[Array, "S R"]
PairMask: TypeAlias = Bool[Array, "S A R"]
T = TypeVar("T")

NOWHERE = -(2**30)


def settled(step: Callable[[T], T], first: T, *others: object, needed: ArrayLike = True) -> T:
    """Repeat `step` until it changes nothing. The `others` are the batches that it reads."""

    def advance(carry: tuple[Array, T]) -> tuple[Array, T]:
        new = fenced(step(carry[1]))
        changes = jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), new, carry[1]))
        return jnp.stack(changes).any(), new

    return repeat(lambda carry: carry[0], advance, (jnp.asarray(needed), spread(first, *others)))[1]


def largest_next(chain: Chain, labels: Int[Array, "S R"]) -> Int[Array, "S A R"]:
    """Among the other states that each pair may move to."""
    ahead = chain.layer.by_slot(labels)
    return max_of(lambda p, x: jnp.where(p > 0, x, NOWHERE), chain.moves, ahead, axis=2)


def largest_within_reach(chain: Chain, pairs: PairMask, labels: Array) -> Int[Array, "S R"]:
    def step(labels: Array) -> Array:
        ahead = jnp.where(pairs, largest_next(chain, labels), NOWHERE)
        return jnp.maximum(labels, max_over(ahead, axis=1))

    return settled(step, labels, chain, pairs)


def may_enter(chain: Chain, states: StateMask) -> PairMask:
    return largest_next(chain, states.astype(jnp.int32)) > 0


def may_reach(chain: Chain, pairs: PairMask, states: StateMask) -> StateMask:
    """From where these pairs have a way to one of the `states`."""
    return largest_within_reach(chain, pairs, states.astype(jnp.int32)) > 0


def reached(chain: Chain, pairs: PairMask, first: StateMask) -> StateMask:
    def step(found: Array) -> Array:
        taken = (pairs & found[:, None])[:, :, None] & (chain.moves > 0)
        return found | (chain.carried(taken.astype(jnp.float32)) > 0)

    return settled(step, first, chain, pairs)


def may_stop(chain: Chain, pairs: PairMask) -> StateMask:
    return may_reach(chain, pairs, any_over(pairs & (chain.stops > 0), axis=1))


def safe_pairs(chain: Chain, allowed: PairMask) -> PairMask:
    """Those after which some policy keeps to allowed pairs, and is sure to reach any goal."""

    def step(safe: Array) -> Array:
        if chain.kind == "shortest_path":
            safe &= may_stop(chain, safe)[:, None]
        return safe & ~may_enter(chain, ~any_over(safe, axis=1))

    needed = (allowed != chain.available).any() | (chain.kind == "shortest_path")
    return settled(step, allowed, chain, needed=needed)


def usable_pairs(chain: Chain, allowed: PairMask) -> PairMask:
    """Those that have mass in some occupancy which keeps to the allowed ones."""
    if chain.kind != "continuing":
        safe = safe_pairs(chain, allowed)
        return safe & reached(chain, safe, chain.start > 0)[:, None]
    numbers = indices_along(chain.start, 0)

    def step(kept: Array) -> Array:
        # A pair goes if it may move to a state that has no way back to its own.
        top = largest_within_reach(chain, kept, numbers)
        kept &= largest_next(chain, -top) <= -top[:, None]
        inside = reached(chain, kept, (top == numbers) & any_over(kept, axis=1))
        stray = ~inside[:, None] & may_enter(chain, inside)
        return kept & ~stray & ~may_enter(chain, ~any_over(kept, axis=1))

    return settled(step, allowed, chain)


def anchors(walk: Chain, visits: Float[Array, "S R"]) -> StateMask:
    """In each set of states that a chain with one action never leaves, one of the most visited."""
    levels = jnp.clip(jnp.log2(visits / visits.max(axis=0)), -30, 0)
    labels = jnp.where(visits > 0, levels, -30).astype(jnp.int32) * len(visits)
    labels += indices_along(visits, 0)
    top = largest_within_reach(walk, walk.available, labels)
    return (top == labels) & (largest_within_reach(walk, walk.available, -top) == -top)
