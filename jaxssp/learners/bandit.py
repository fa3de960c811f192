"""Importance weighting, for learners that see only their own path."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxssp.backend.arrays import indices_along
from jaxssp.model import layers
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.lookup import entry_at
from jaxssp.solvers.flows import States
from jaxssp.solvers.paths import Path
from jaxssp.solvers.values import Pairs


def path_occupancy(
    dynamics: Dynamics, path: Path, mass: States, policy: Pairs
) -> Float[Array, "L R"]:
    """How likely each pair of the path was."""
    layout = dynamics.layout
    state_mass = entry_at(layout.join(mass), None, path.states)
    return state_mass * path.pick(layout.join(policy))


def added_on_path(table: Pairs, path: Path, amounts: Float[Array, "L R"]) -> Any:
    """The layered table with one amount added in each layer, at the pair that was visited."""

    def add(table: Array, state: Array, action: Array, amount: Array) -> Array:
        visited = (indices_along(table, 0) == state) & (indices_along(table, 1) == action)
        return table + jnp.where(visited, amount, 0)

    return layers.each(add, table, path.states, path.actions, amounts)
