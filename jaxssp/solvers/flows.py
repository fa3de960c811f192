"""The forward recursion, from policies to occupancies, and its inverse."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxssp.backend.arrays import sum_over
from jaxssp.model import layers
from jaxssp.model.dynamics import Dynamics, Layer, pair_input
from jaxssp.model.layers import Layered
from jaxssp.model.mdp import MDP
from jaxssp.solvers.values import Pairs

States = Layered[Float[Array, "S R"]]


@jax.jit
def occupancy(mdp: MDP, policy: Float[ArrayLike, "L S A"]) -> Float[Array, "L S A"]:
    """The probability that an episode visits each pair: `q = mu pi` and `mu_next = sum q P`."""
    table = pair_input(mdp, "policy", policy)
    return (state_masses(Dynamics.of(mdp), table)[:, :, None] * table)[..., 0]


@jax.jit
def policy_of(mdp: MDP, occupancy: Float[ArrayLike, "L S A"]) -> Float[Array, "L S A"]:
    """The policy that has this occupancy. It is uniform in states that have no mass."""
    flow = pair_input(mdp, "occupancy", occupancy)[..., 0]
    largest = jax.lax.stop_gradient(flow.max(axis=-1, keepdims=True))
    empty = largest == 0
    # Scaled first, so that the derivative never squares a tiny mass.
    weights = jnp.where(empty, mdp.available, flow / jnp.where(empty, 1, largest))
    total = weights.sum(axis=-1, keepdims=True)
    return jnp.where(mdp.available, weights / jnp.where(total == 0, 1, total), 0)


def state_masses(dynamics: Dynamics, policy: Pairs) -> Any:
    """The layered probability of visiting each state."""

    def step(mass: Array, layer: Layer, policy: Array) -> tuple[Array, Array]:
        return layer.push(mass[:, None] * policy), mass

    first = dynamics.start_mass(dynamics.runs_with(policy))
    return layers.forward(step, first, dynamics.layers, policy)[1]


def expected_total(
    dynamics: Dynamics, mass: Float[Array, "X R"], policy: Pairs, rewards: Pairs
) -> Float[Array, " R"]:
    """`sum q r`, from a policy and its packed state masses."""
    means = layers.each(lambda pi, r: sum_over(pi * r, axis=1), policy, rewards)
    return sum_over(mass * dynamics.layout.pack(means), axis=0)
