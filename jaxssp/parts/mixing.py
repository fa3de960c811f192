"""How long an MDP with cycles remembers, and how long its episodes are, for rates and bounds."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxssp.core.checks import as_float
from jaxssp.model.mdp import MDP, check_kind
from jaxssp.parts.bounds import Bound

# Stands in for infinitely many. docs/cycles.md has the measurements.
MIXING_STAND_IN = 2.0


def mixing_steps(mdp: MDP) -> Float[Array, ""]:
    """`m = 1 / (1 - kappa)`, where every policy shrinks L1 distances by `kappa`.

    It may be infinite, and is at most the papers' mixing time plus 1. The MDP must be continuing.
    """
    check_kind("mixing_steps", mdp, "continuing")
    assert mdp.cycles is not None
    overlap = as_float(1 - mdp.cycles.contraction)
    return jnp.where(overlap > 0, 1 / jnp.where(overlap > 0, overlap, 1), jnp.inf)


def mixing_or_stand_in(mdp: MDP) -> Float[Array, ""]:
    """`mixing_steps` if that is finite, and otherwise 2."""
    steps = mixing_steps(mdp)
    return jnp.where(steps < jnp.inf, steps, MIXING_STAND_IN)


def longest_episode(mdp: MDP, stand_in: ArrayLike) -> Float[Array, ""]:
    """The most that an occupancy sums to, or `stand_in` on a shortest path without a cap."""
    if mdp.cycles is None or mdp.kind == "continuing":
        return as_float(mdp.shape[0])
    if mdp.kind == "discounted":
        return 1 / as_float(mdp.cycles.stop)[0]
    return jnp.where(mdp.cycles.max_length < jnp.inf, as_float(mdp.cycles.max_length), stand_in)


def on_kind(mdp: MDP, bound: Bound) -> Bound:
    """A bound on regret against occupancies, with what this kind of MDP adds to it or asks of it.

    On a continuing MDP, the state's distribution takes `mixing_steps` to forget the start.
    """
    if bound.value is None or mdp.kind in ("layered", "discounted"):
        return bound
    if mdp.kind == "shortest_path":
        if mdp.max_length == jnp.inf:
            return Bound.none("without a max_length, a trip may be of any length")
        return Bound(bound.value, "on every run whose best policy keeps to max_length")
    if (steps := float(mixing_steps(mdp))) == jnp.inf:
        return Bound.none(
            "the bound needs every policy to mix, but some two states have actions that lead to no "
            "next state in common"
        )
    return Bound(bound.value + steps, "on every run against an adversary that is not adaptive")
