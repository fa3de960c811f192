"""Importance weighting, for learners that see only their own path."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import indices_along, spread
from jaxssp.backend.calls import batched
from jaxssp.backend.kernel import fenced
from jaxssp.backend.lookup import entry_at
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.task import Task, dynamics_of
from jaxssp.model.unrolling import EVALUATING
from jaxssp.parts import arguments
from jaxssp.parts.arguments import Visits, by_layer, checked_path
from jaxssp.parts.status import nan_unless
from jaxssp.solvers.flows import state_masses
from jaxssp.solvers.paths import Path, entries_on
from jaxssp.solvers.values import Table

picked = batched(entries_on)


def along_path(task: Task, path: Visits, table: Float[ArrayLike, "L S A"]) -> Float[Array, " L"]:
    """A table's entries at the pairs that were visited."""
    visited, exists = checked_path(task, path)
    return nan_unless(exists, picked(visited, arguments.table("table", task, table)))


def path_occupancy(
    task: Task, path: Visits, policy: Float[ArrayLike, "L S A"]
) -> Float[Array, " L"]:
    """How likely `policy` was to visit each pair of the path. It needs the transitions."""
    (visited, exists), played = checked_path(task, path), arguments.table("policy", task, policy)
    return nan_unless(exists, _path_occupancy(Dynamics.of(task.mdp), visited, played))


def importance_weighted(
    task: Task, path: Visits, seen: Float[ArrayLike, " L"], chances: Float[ArrayLike, " L"]
) -> Float[Array, "L S A"]:
    """`seen / chances` on the path, and 0 elsewhere.

    If `chances` is the path's occupancy, the mean is the table of which `seen` is a part.
    """
    visited, exists = checked_path(task, path)
    amounts = by_layer("seen", task, seen) / by_layer("chances", task, chances)
    return _on_path(dynamics_of(task, any_kind=True), visited, nan_unless(exists, amounts))


@batched
def _path_occupancy(dynamics: Dynamics, path: Path, policy: Table) -> Float[Array, "L R"]:
    dynamics, path = dynamics.suited_to(policy, EVALUATING), spread(path, dynamics, policy)
    masses = dynamics.layout.join(state_masses(dynamics, dynamics.masked(policy, lazily=True)))
    return entry_at(masses, None, path.states) * entries_on(path, policy)


@batched
def _on_path(dynamics: Dynamics, path: Path, amounts: Float[Array, "L R"]) -> Table:
    def layer(available: Array, state: Array, action: Array, amount: Array) -> Array:
        visited = (indices_along(available, 0) == state) & (indices_along(available, 1) == action)
        return jnp.where(visited, amount, 0)

    return layers.each(layer, dynamics.stacked.available, *path, fenced(amounts))
