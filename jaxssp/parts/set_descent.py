"""Mirror descent on occupancies of triples `q(x, a, x')`, whose rows lie in confidence sets."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import spread
from jaxssp.backend.calls import batched
from jaxssp.backend.sums import Compensated
from jaxssp.core.checks import default_float, float_array
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.task import Task, dynamics_of
from jaxssp.model.unrolling import PROJECTING_ROWS
from jaxssp.parts.arguments import Visits, checked_path, table
from jaxssp.parts.descent import NOT_CONVERGED, policy_of
from jaxssp.parts.estimators import along_path
from jaxssp.parts.status import Status
from jaxssp.solvers.descent import Iterate
from jaxssp.solvers.iteration import MASS_FLOOR, Guess
from jaxssp.solvers.optimism import WHOLE_SIMPLEX
from jaxssp.solvers.rows import Ball, Box
from jaxssp.solvers.softmax import even_logits, softmax
from jaxssp.solvers.transforms import without_derivative
from jaxssp.solvers.triples import project_triples
from jaxssp.solvers.upper_occupancy import greatest_reach
from jaxssp.solvers.values import Table


class Balls(NamedTuple):
    """For each row, the distributions within `radius` of `center` in L1."""

    center: Float[Array, "L S A S"]
    radius: Float[Array, "L S A"]


class Boxes(NamedTuple):
    """For each row, the distributions whose entries lie from `low` to `high`."""

    low: Float[Array, "L S A S"]
    high: Float[Array, "L S A S"]


class SetDescent(NamedTuple):
    """As `Descent`, for a learner that knows only sets in which the rows lie. It has no derivative.

    Every real state of the next layer has a weight, so it holds `L S^2 A` numbers several times.
    """

    iterate: Iterate
    # The log of `q(x, a, x')` is that of the iterate's pair plus these.
    log_rows: Compensated
    status: Status

    @classmethod
    def at_greatest_entropy(cls, task: Task) -> Self:
        """The projection of the all-ones vector while every row is allowed."""
        dynamics = dynamics_of(task, dense=True)
        first = _first(dynamics, unrolled=dynamics.unrolls(PROJECTING_ROWS))
        return cls(*first, Status.watching_for(NOT_CONVERGED))

    def stepped(
        self, task: Task, step: Float[ArrayLike, "L S A"], sets: Balls | Boxes
    ) -> "SetDescent":
        """The projection of `q exp(step)` on the occupancies whose rows lie in `sets`."""
        given = dynamics_of(task, dense=True), self, table("step", task, step), _checked(task, sets)
        return _stepped(*without_derivative("A descent within confidence sets", given))

    def policy(self, task: Task) -> Float[Array, "L S A"]:
        """The policy that `q` implies."""
        return policy_of(dynamics_of(task), self.iterate.policy, self.status.ok)

    @property
    def iterations(self) -> Float[Array, ""]:
        """The solver's mean sweeps per step."""
        return self.iterate.mean_sweeps


def upper_occupancy(
    task: Task, path: Visits, policy: Float[ArrayLike, "L S A"], boxes: Boxes
) -> Float[Array, " L"]:
    """The largest occupancy of each pair of the path, under `policy` and any model in the boxes."""
    played, targets = table("policy", task, policy), checked_path(task, path)[0].states
    reach = _reach(dynamics_of(task, dense=True), played, _checked(task, boxes), targets)
    return reach * along_path(task, path, played)


def _checked(task: Task, sets: Balls | Boxes) -> Balls | Boxes:
    def rows(name: str, value: ArrayLike) -> Array:
        return float_array(name, value, (*task.shape, task.shape[1]), "L, S, A, S")

    if isinstance(sets, Balls):
        return Balls(rows("center", sets.center), table("radius", task, sets.radius))
    return Boxes(rows("low", sets.low), rows("high", sets.high))


def _layered(dynamics: Dynamics, sets: Balls | Boxes) -> Ball | Box:
    real = dynamics.stacked.next_real[:, None, None]
    if isinstance(sets, Balls):
        is_certain = real.sum(axis=3, keepdims=True) == 1
        radius = jnp.where(
            is_certain, WHOLE_SIMPLEX, jnp.minimum(sets.radius[:, :, :, None], WHOLE_SIMPLEX)
        )
        stacked = Ball(sets.center, radius)
    else:
        stacked = Box(*(jnp.where(real, jnp.clip(end, 0, 1), 0) for end in sets))
    return layers.each(
        lambda sets, real: jax.tree.map(lambda rows: rows[:, :, : len(real)], sets),
        jax.tree.map(dynamics.layout.split, spread(stacked, dynamics)),
        dynamics.layers.next_real,
    )


@batched
def _first(dynamics: Dynamics, *, unrolled: bool) -> tuple[Iterate, Compensated]:
    """The policy is uniform, and rows lead to a state in proportion to the root of its actions.

    With one start state and all actions available, that is `1 / (S_l A S_l+1)`.
    """
    (stacked, start), layout = (
        spread((dynamics.stacked, dynamics.start)),
        dynamics.laid_out(unrolled).layout,
    )
    roots = jnp.sqrt(stacked.available[1:].sum(axis=2, dtype=default_float()))
    roots = jnp.concatenate([roots, stacked.next_real[-1:]])
    arrivals = roots / roots.sum(axis=1, keepdims=True)
    mass = layout.pack(layout.split(jnp.concatenate([start[None], arrivals[:-1]])))
    policy = layers.each(lambda x: softmax(x).policy, layout.split(even_logits(stacked.playable)))
    log_rows = layers.each(
        lambda pairs, row: jnp.broadcast_to(jnp.log(row), (*pairs.shape[:2], *row.shape)),
        policy,
        layout.split(arrivals, ahead=1),
    )
    log_policy, still = Compensated.starting_at(jax.tree.map(jnp.log, policy)), jnp.zeros_like(mass)
    guess = Guess(jnp.log(mass + MASS_FLOOR), still, still[0] + 1 / layout.depth)
    return Iterate.at_rest(log_policy, policy, mass, guess), Compensated.starting_at(log_rows)


@batched
def _stepped(
    dynamics: Dynamics, descent: SetDescent, step: Table, sets: Balls | Boxes
) -> SetDescent:
    dynamics = dynamics.like(descent)
    (here, log_rows, status), sets = spread((descent, sets), dynamics, step)
    tilted = here.log_policy.plus(dynamics.masked(step))
    found = project_triples(dynamics, tilted, log_rows, _layered(dynamics, sets), here.guess)
    moved = here.moved_to(found)
    log_rows = found.weights.log_rows.settle_at_times(moved.updates)
    return SetDescent(moved, log_rows, status.requiring(found.converged))


@batched
def _reach(
    dynamics: Dynamics, policy: Table, boxes: Balls | Boxes, targets: Array
) -> Float[Array, "L R"]:
    dynamics = dynamics.suited_to(policy, PROJECTING_ROWS)
    boxes, targets = spread((boxes, targets), dynamics, policy)
    return greatest_reach(
        dynamics, dynamics.masked(policy), Box(*_layered(dynamics, boxes)), targets
    )
