"""Confidence sets for the transitions, and the policy that is best for the best model in them."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend import control
from jaxssp.backend.arrays import spread
from jaxssp.backend.calls import batched
from jaxssp.backend.kernel import after
from jaxssp.core.checks import check_choice
from jaxssp.core.types import Number, PyTree
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.sizes import Sizes
from jaxssp.model.task import Task, dynamics_of
from jaxssp.model.unrolling import PLANNING
from jaxssp.parts.arguments import Visits, by_layer, checked_path, table
from jaxssp.parts.counts import Counts, ends_epoch
from jaxssp.parts.status import Status
from jaxssp.solvers import balls
from jaxssp.solvers.intersection import Intersections
from jaxssp.solvers.optimism import WHOLE_SIMPLEX, Balls, optimistic_values
from jaxssp.solvers.paths import Path, entries_on
from jaxssp.solvers.values import Table, giving_policy, greedy_policy

CONFIDENCE_KINDS = ("nested", "latest", "intersection")


def log_term(sizes: Sizes, delta: Number) -> Float[Array, ""]:
    """`ln(TXA / delta)`."""
    return jnp.log(sizes.episodes * sizes.states * sizes.actions) - jnp.log(delta)


def ball_radii(
    task: Task, visits: Int[Array, "L S A"], delta: Number, scale: Number = 1.0
) -> Float[Array, "L S A"]:
    """`scale sqrt(2 S_l+1 ln(TXA / delta) / N)`, and infinity for a row that was never visited."""
    return balls.radii(_first_radii(task.sizes, delta, scale)[:, None, None], visits)


class ConfidenceSets(NamedTuple):
    """A set of distributions for each row, from L1 balls that are renewed when an epoch ends.

    A ball has the observed frequencies as its centre, and the radius of `ball_radii`. Epochs are
    those of `Epochs`.

    Attributes:
        epoch: The present one, from 1.
        counts: Of all episodes so far.
    """

    epoch: Int[Array, ""]
    counts: Counts
    # The visits before this epoch, and those of each layer's most visited pair.
    before: Int[Array, "L S A"]
    most: Int[Array, " L"]
    rows: Balls | Intersections
    # None unless the balls are to be nested.
    nesting_breaks: Int[Array, ""] | None
    status: Status

    @classmethod
    def whole(cls, task: Task, kind: str = "nested") -> Self:
        """Sets that allow every distribution.

        Args:
            task: The task.
            kind: With "latest", a row's set is its newest ball. With "nested", it keeps its ball
                until the newest lies inside it or has at most half its radius. With "intersection",
                it is the intersection of all its balls, which is slow.
        """
        check_choice("kind", kind, CONFIDENCE_KINDS)
        counts, zero = Counts.none(task), jnp.zeros((), jnp.int32)
        if kind == "intersection":
            rows = Intersections.whole(dynamics_of(task))
        else:
            radius, binding = jnp.full(task.shape, WHOLE_SIMPLEX), jnp.zeros(task.shape[0], bool)
            rows = Balls(jnp.zeros(counts.moves.shape), radius, binding)
        status = Status.watching_for("the simplex method for the intersection did not converge")
        breaks = zero if kind == "nested" else None
        return cls(zero + 1, counts, counts.visits, counts.visits[:, 0, 0], rows, breaks, status)

    def observe(
        self, task: Task, path: Visits, delta: Number, scale: Number = 1.0
    ) -> tuple["ConfidenceSets", Bool[Array, ""]]:
        """With this episode's path counted, and whether that ended an epoch."""
        sizes, counted = task.sizes, self._replace(counts=self.counts.observe(task, path))
        # Where there is one next state, there is nothing to estimate.
        first = jnp.where(sizes.next_layer_sizes > 1, _first_radii(sizes, delta, scale), jnp.inf)
        first = lax.stop_gradient(by_layer("the radius", task, first))
        return _observed(counted, checked_path(task, path)[0], first)

    def plan(self, task: Task, rewards: Float[ArrayLike, "L S A"]) -> "OptimisticPolicy":
        """The policy of `plan_optimistic` for these sets. It has no derivative."""
        given, ok = lax.stop_gradient(table("rewards", task, rewards)), self.counts.status.ok
        if isinstance(self.rows, Balls):
            return OptimisticPolicy(_in_balls(dynamics_of(task), self.rows, given, ok), self)
        policy, rows, status = _in_intersections(
            dynamics_of(task), self.rows, given, ok, self.status
        )
        return OptimisticPolicy(policy, self._replace(rows=rows, status=status))

    @property
    def diagnostics(self) -> dict[str, ArrayLike]:
        """`epochs`, and by kind `nesting_breaks`, or `iterations` and `empty_intersections`."""
        found: dict[str, ArrayLike] = {"epochs": self.epoch}
        if isinstance(self.rows, Intersections):
            found |= {
                "iterations": self.rows.mean_iterations,
                "empty_intersections": self.rows.refused,
            }
        return (
            found
            if self.nesting_breaks is None
            else found | {"nesting_breaks": self.nesting_breaks}
        )


class OptimisticPolicy(NamedTuple):
    """What `ConfidenceSets.plan` returns.

    Attributes:
        policy: The optimistic policy.
        sets: The same sets. An intersection has this solution in it, to start the next from.
    """

    policy: Float[Array, "L S A"]
    sets: ConfidenceSets


def _first_radii(sizes: Sizes, delta: Number, scale: Number) -> Float[Array, " L"]:
    return scale * jnp.sqrt(2 * sizes.next_layer_sizes * log_term(sizes, delta))


@batched
def _observed(sets: ConfidenceSets, path: Path, first: Array) -> tuple[ConfidenceSets, Array]:
    sets, path = spread((sets, path), first)
    (visits, moves, _), ended = sets.counts, ends_epoch(path, sets.counts.visits, sets.before)
    most = jnp.maximum(sets.most, entries_on(path, visits))
    changing = sets.before, sets.rows, sets.nesting_breaks
    before, rows, breaks = control.when(
        ended.any(), _renewed, changing, visits, moves, first, most, ended
    )
    return ConfidenceSets(
        sets.epoch + ended, sets.counts, before, most, rows, breaks, sets.status
    ), ended


def _renewed(
    old: PyTree, visits: Array, moves: Array, first: Array, most: Array, ended: Array
) -> PyTree:
    before, rows, breaks = old
    seen = balls.Seen(visits, before, moves, first)
    if isinstance(rows, Intersections):
        rows = rows.renewed(seen, ended)
    else:
        rows, more = balls.renewed(rows, seen, most, ended, nested=breaks is not None)
        breaks = None if breaks is None else breaks + more
    return jnp.where(ended, visits, after(rows, before)), rows, breaks


@giving_policy
def _in_balls(dynamics: Dynamics, rows: Balls, rewards: Table, ok: Array) -> Table:
    dynamics = dynamics.suited_to(rewards, PLANNING)
    _, (_, chosen) = optimistic_values(
        dynamics, dynamics.layout.source(rewards), spread(rows, dynamics, rewards)
    )
    return greedy_policy(dynamics, chosen, ok)


@giving_policy
def _in_intersections(
    dynamics: Dynamics, rows: Intersections, rewards: Table, ok: Array, status: Status
) -> tuple[Table, Intersections, Status]:
    rows, chosen, solved = Intersections.planned(*spread((rows, rewards), dynamics), dynamics)
    status = status.requiring(solved)
    return greedy_policy(dynamics, chosen, ok & status.ok), rows, status
