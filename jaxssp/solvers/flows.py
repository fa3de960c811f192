"""The forward recursion, from policies to occupancies, and its inverse."""

from typing import TypeAlias

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import max_over, sum_over
from jaxssp.backend.calls import batched
from jaxssp.backend.kernel import fenced
from jaxssp.backend.layers import Layered
from jaxssp.core.checks import float_array
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.model.mdp import MDP
from jaxssp.model.unrolling import EVALUATING
from jaxssp.solvers.cyclic.walks import occupied
from jaxssp.solvers.transforms import pure_function
from jaxssp.solvers.values import LONG_HORIZON, Pairs, Table, beyond_rounding, giving_policy

States: TypeAlias = Layered[Float[Array, "S R"]]


@pure_function
def occupancy(mdp: MDP, policy: Float[ArrayLike, "L S A"]) -> Float[Array, "L S A"]:
    """The probability that an episode visits each pair: `q = mu pi` and `mu_next = sum q P`.

    With cycles, it is the expected visits: discounted, or until a goal, and NaN if the policy may
    never reach one. On a continuing MDP, it is each pair's share of the time in the long run.
    """
    played = float_array("policy", policy, mdp.shape, "L, S, A")
    if mdp.kind != "layered":
        return occupied(Chain.of(mdp), played)
    return _occupancy(Dynamics.of(mdp), played)


@pure_function
def policy_of(mdp: MDP, occupancy: Float[ArrayLike, "L S A"]) -> Float[Array, "L S A"]:
    """The policy that has this occupancy. It is uniform in states that have no mass."""
    flow = float_array("occupancy", occupancy, mdp.shape, "L, S, A")
    return _policy_of(Dynamics.of_any(mdp), flow)


@batched
def _occupancy(dynamics: Dynamics, policy: Table) -> Table:
    dynamics = dynamics.suited_to(policy, EVALUATING)
    layered = dynamics.masked(policy, lazily=True)
    masses = state_masses(dynamics, layered)
    return dynamics.layout.join(layers.each(lambda mass, pi: mass[:, None] * pi, masses, layered))


@giving_policy
def _policy_of(dynamics: Dynamics, occupancy: Table) -> Table:
    available = dynamics.stacked.available
    flow = jnp.where(available, occupancy, 0)
    largest = lax.stop_gradient(max_over(flow, axis=2))[:, :, None]
    empty = largest == 0
    # Scaled first, so that the derivative never squares a tiny mass.
    weights = fenced(jnp.where(empty, available, flow / jnp.where(empty, 1, largest)))
    total = sum_over(weights, axis=2)[:, :, None]
    return dynamics.layout.join(jnp.where(available, weights / jnp.where(total == 0, 1, total), 0))


@batched
def one_step_on(dynamics: Dynamics, policy: Table) -> Float[Array, "S R"]:
    """Where a continuing MDP is one step after its start."""
    arrived = layers.at(dynamics.stacked, 0).push(dynamics.start[:, None] * policy[0])
    return arrived / fenced(sum_over(arrived, axis=0))  # so that rounding cannot add up


def state_masses(dynamics: Dynamics, policy: Pairs) -> States:
    """The layered probability of visiting each state."""

    def step(mass: Array, layer: Layer, policy: Array) -> tuple[Array, Array]:
        arrived = layer.push(mass[:, None] * policy)
        if dynamics.layout.depth > LONG_HORIZON:
            total = sum_over(arrived, axis=0)
            arrived /= 1 + (total - 1 - beyond_rounding(total - 1))
        return arrived, mass

    first = dynamics.start_mass(dynamics.runs_with(policy))
    return layers.forward(step, first, dynamics.layers, policy)[1]
