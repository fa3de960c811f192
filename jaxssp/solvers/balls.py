"""One L1 ball around the observed frequencies of each row, renewed between epochs."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.arrays import stored, sum_of, sum_over
from jaxssp.backend.control import apart, when, wherever
from jaxssp.backend.kernel import fenced, in_one_kernel
from jaxssp.core.checks import default_float
from jaxssp.core.types import PyTree
from jaxssp.solvers.optimism import WHOLE_SIMPLEX, Balls

# Above this many entries per run, layers whose balls all stay whole are worth skipping.
MOST_RENEWED_AT_ONCE = 2**14


class Seen(NamedTuple):
    """What the newest balls are made from."""

    visits: Int[Array, "*L S A R"]
    # The visits before this epoch.
    before: Int[Array, "*L S A R"]
    moves: Int[Array, "*L S A K R"]
    # The radius after one visit.
    first: Float[Array, "*L R"]

    def newest(self, ended: Bool[Array, " R"]) -> Float[Array, "*L S A R"]:
        """The radii of the rows that have a new ball. The others' hold the whole simplex."""
        is_new = ended & (self.visits > self.before)
        return jnp.where(is_new, radii(self.first[..., None, None, :], self.visits), WHOLE_SIMPLEX)


def radii(first: Array, visits: Array) -> Array:
    """An unvisited row allows every distribution, whatever the scale."""
    return jnp.where(
        visits > 0, first * lax.rsqrt(jnp.maximum(visits, 1).astype(first.dtype)), jnp.inf
    )


def frequencies(
    moves: Int[Array, "... K R"], visits: Int[Array, "... R"]
) -> Float[Array, "... K R"]:
    return moves / jnp.maximum(visits, 1).astype(default_float())[..., None, :]


def renewed(
    balls: Balls, seen: Seen, most: Int[Array, "L R"], ended: Bool[Array, " R"], nested: bool
) -> tuple[Balls, Int[Array, " R"]]:
    """The balls of the next epoch for the runs whose epoch has ended.

    `most` is the visits of each layer's most visited pair. If `nested`, a row keeps its ball until
    the newest lies inside it or has at most half its radius. Also returns how many rows took a ball
    that did not lie inside their old one.
    """
    due = ended & (radii(seen.first, most) < WHOLE_SIMPLEX)
    renew = functools.partial(_renewed_layers, nested)

    def renew_all(carry: PyTree, seen: Seen, ended: Array) -> PyTree:
        return renew(carry[0], seen, ended)

    def renew_layer(carry: PyTree, k: Array, seen: Seen, ended: Array) -> PyTree:
        rows, breaks = apart(renew, *layers.at((carry[0], seen), k), ended)
        return layers.put(carry[0], k, rows), carry[1] + breaks

    carry = (balls.center, balls.radius), jnp.zeros(ended.shape, jnp.int32)
    if in_one_kernel() or balls.center[..., 0].size <= MOST_RENEWED_AT_ONCE:
        carry = when(due.any(), renew_all, carry, seen, ended)
    else:
        needed = due.any(axis=1)
        carry = lax.fori_loop(
            0, len(due), lambda k, carry: when(needed[k], renew_layer, carry, k, seen, ended), carry
        )
    (center, radius), breaks = carry
    return Balls(center, radius, balls.binding | due), breaks


def _renewed_layers(
    nested: bool,
    rows: tuple[Float[Array, "*L S A K R"], Float[Array, "*L S A R"]],
    seen: Seen,
    ended: Bool[Array, " R"],
) -> tuple[tuple[Array, Array], Int[Array, " R"]]:
    newest = fenced(seen.newest(ended))
    old = *rows, jnp.zeros(newest.shape, bool) if nested else None
    # A new ball matters only if it excludes anything.
    offered = (newest < WHOLE_SIMPLEX).any(axis=-1)
    center, radius, broke = wherever(
        offered, 0, _renewed_rows, old, newest, seen.visits, seen.moves
    )
    broke = jnp.zeros_like(ended) if broke is None else broke
    return (center, radius), sum_over(broke.astype(jnp.int32).reshape(-1, len(ended)), axis=0)


def _renewed_rows(
    old: PyTree,
    radius: Float[Array, "*L S A R"],
    visits: Int[Array, "*L S A R"],
    moves: Int[Array, "*L S A K R"],
) -> PyTree:
    """The rows' centres and radii, and, if they are to be nested, where that broke."""
    old_center, old_radius, broke = old
    center = frequencies(moves, visits)
    taken = radius < WHOLE_SIMPLEX
    if broke is not None:
        distance = sum_of(lambda p, q: jnp.abs(p - q), center, old_center, axis=center.ndim - 2)
        inside = (distance + radius <= old_radius) | (old_radius >= WHOLE_SIMPLEX)
        # 0 if the row keeps its ball, 1 if it takes one inside that, and 2 if it takes another.
        verdict = jnp.where(inside, 1, 2 * (radius <= old_radius / 2)) * taken
        verdict = stored(verdict.astype(radius.dtype))
        taken, broke = verdict > 0, verdict == 2
    center = jnp.where(taken[..., None, :], center, old_center)
    return center, jnp.where(taken, radius, old_radius), broke
