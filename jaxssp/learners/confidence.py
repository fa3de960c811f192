"""Counts of the moves seen, epochs, and the confidence sets built from them."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import stored, sum_of, sum_over
from jaxssp.backend.control import apart, when, wherever
from jaxssp.backend.kernel import fenced, in_one_kernel
from jaxssp.core.checks import check_number, default_float
from jaxssp.model import layers
from jaxssp.model.task import BatchTask
from jaxssp.solvers.optimism import WHOLE_SIMPLEX, Balls
from jaxssp.solvers.paths import Path

# Above this many entries per run, layers whose balls all stay whole are worth skipping.
MOST_RENEWED_AT_ONCE = 2**14
IMPOSSIBLE_MOVE = "a path made a move that the task's MDP does not have"


class Counts(NamedTuple):
    """Moves are counted in the slots of the MDP's storage, which changes no result: a state that
    has no slot is never seen, and optimism may still move mass to it."""

    visits: Int[Array, "L S A R"]
    moves: Int[Array, "L S A K R"]
    # N: the visits before this epoch.
    before: Int[Array, "L S A R"]
    # The visits of each layer's most visited pair.
    most: Int[Array, "L R"]
    # Whether every move so far had a slot. Only a path from some other MDP can lack one.
    possible: Bool[Array, " R"]

    @classmethod
    def none(cls, task: BatchTask) -> Self:
        visits = jnp.zeros((*task.shape, task.runs), jnp.int32)
        moves = jnp.zeros((*task.shape, task.dynamics.slots, task.runs), jnp.int32)
        return cls(visits, moves, visits, visits[:, 0, 0], jnp.ones(task.runs, bool))

    def after(self, task: BatchTask, path: Path, counted: Any = True) -> "Counts":
        """With this path added, in the runs where it is `counted`."""
        slots = task.dynamics.slot_of_state(None, *path, jnp.roll(path.states, -1, axis=0))
        slots = jnp.where(task.steps_left == 1, 0, slots)
        possible = self.possible & (slots < task.dynamics.slots).all(axis=0)
        slots, one = jnp.where(possible, slots, 0), jnp.asarray(counted, jnp.int32)
        visits = path.add(self.visits, one)
        most = jnp.maximum(self.most, path.pick(visits))
        return Counts(visits, path.add(self.moves, one, slots), self.before, most, possible)

    def epoch_ends(self, path: Path) -> Bool[Array, " R"]:
        """Whether a pair's visits in this epoch have reached `max(1, N)`."""
        before = path.pick(self.before)
        return (path.pick(self.visits) - before >= jnp.maximum(before, 1)).any(axis=0)

    def in_new_epoch(self, ended: Bool[Array, " R"]) -> "Counts":
        return self._replace(before=jnp.where(ended, self.visits, self.before))


def whole_simplices(task: BatchTask) -> Balls:
    radius = jnp.full((*task.shape, task.runs), WHOLE_SIMPLEX, default_float())
    center = jnp.zeros((*task.shape, task.dynamics.slots, task.runs), default_float())
    return Balls(center, radius, jnp.zeros((task.shape[0], task.runs), bool))


def check_settings(learner: Any) -> None:
    name = type(learner).__name__
    check_number(f"{name}'s delta", learner.delta, positive=True, most=1, optional=True)
    check_number(f"{name}'s radius_scale", learner.radius_scale)


def tuned_delta(learner: Any, task: BatchTask) -> Any:
    return 1 / task.episodes if learner.delta is None else learner.delta


def log_term(task: BatchTask, delta: Any) -> Float[Array, " R"]:
    """`ln(TXA / delta)`."""
    return jnp.log(task.episodes * task.states * task.shape[2]) - jnp.log(delta)


def stated_radii(task: BatchTask, delta: Any, scale: Any) -> Float[Array, "L R"]:
    """Each layer's radius after one visit: `scale sqrt(2 S_l+1 ln(TXA / delta))`."""
    return scale * jnp.sqrt(2 * task.next_layer_sizes * log_term(task, delta))


def first_radii(task: BatchTask, delta: Any, scale: Any) -> Float[Array, "L R"]:
    """As `stated_radii`, but infinite where there is one next state, and nothing to estimate."""
    return jnp.where(task.next_layer_sizes > 1, stated_radii(task, delta, scale), jnp.inf)


def radii(first: Float[Array, "*L R"], visits: Int[Array, "*L S A R"]) -> Float[Array, "*L S A R"]:
    """An unvisited row allows every distribution, whatever the scale."""
    radius = first[..., None, None, :] * lax.rsqrt(jnp.maximum(visits, 1).astype(first.dtype))
    return jnp.where(visits > 0, jnp.minimum(radius, WHOLE_SIMPLEX), WHOLE_SIMPLEX)


def renewed(
    balls: Balls,
    counts: Counts,
    first: Float[Array, "L R"],
    ended: Bool[Array, " R"],
    nested: bool,
) -> tuple[Balls, Int[Array, " R"]]:
    """The balls of the next epoch for the runs whose epoch has ended.

    If `nested`, a row keeps its ball until the newest lies inside it or has at most half its
    radius. Also returns how many rows took a ball that did not lie inside their old one.
    """

    due = ended & (radii(first, counts.most[:, None, None])[:, 0, 0] < WHOLE_SIMPLEX)
    seen = counts.visits, counts.before, counts.moves, first
    renew: Any = functools.partial(_renewed_layers, nested)

    def renew_all(carry: Any, seen: Any, ended: Array) -> Any:
        return renew(*carry[0], *seen, ended)

    def renew_layer(carry: Any, k: Array, seen: Any, ended: Array) -> Any:
        rows, breaks = apart(renew, *layers.at((*carry[0], *seen), k), ended)
        return layers.put(carry[0], k, rows), carry[1] + breaks

    carry = (balls.center, balls.radius), jnp.zeros(ended.shape, jnp.int32)
    if in_one_kernel() or balls.center[..., 0].size <= MOST_RENEWED_AT_ONCE:
        carry = when(due.any(), renew_all, carry, seen, ended)
    else:
        needed = due.any(axis=1)
        carry = lax.fori_loop(
            0,
            len(first),
            lambda k, carry: when(needed[k], renew_layer, carry, k, seen, ended),
            carry,
        )
    (center, radius), breaks = carry
    return Balls(center, radius, balls.binding | due), breaks


def _renewed_layers(
    nested: bool,
    center: Float[Array, "*L S A K R"],
    radius: Float[Array, "*L S A R"],
    visits: Int[Array, "*L S A R"],
    before: Int[Array, "*L S A R"],
    moves: Int[Array, "*L S A K R"],
    first: Float[Array, "*L R"],
    ended: Bool[Array, " R"],
) -> tuple[tuple[Array, Array], Int[Array, " R"]]:
    # Only a row with new visits has a new ball, and it matters only if it excludes anything.
    newest = fenced(jnp.where(ended & (visits > before), radii(first, visits), WHOLE_SIMPLEX))
    old = center, radius, jnp.zeros(newest.shape, bool) if nested else None
    offered = (newest < WHOLE_SIMPLEX).any(axis=-1)
    center, radius, broke = wherever(offered, 0, _renewed_rows, old, newest, visits, moves)
    broke = jnp.zeros_like(ended) if broke is None else broke
    return (center, radius), sum_over(broke.astype(jnp.int32).reshape(-1, len(ended)), axis=0)


def _renewed_rows(
    old: Any,
    radius: Float[Array, "*L S A R"],
    visits: Int[Array, "*L S A R"],
    moves: Int[Array, "*L S A K R"],
) -> Any:
    """The rows' centres and radii, and, if they are to be nested, where that broke."""
    old_center, old_radius, broke = old
    center = moves / jnp.maximum(visits, 1).astype(radius.dtype)[..., None, :]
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
