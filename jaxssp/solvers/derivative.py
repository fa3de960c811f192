"""How the projection moves with its weights and transitions; docs/projection.md derives it.

A sweep, linearised at the solution, maps a change `du` of the log masses to a change `dmu` of the
masses. The solution stays one if `du = dmu / mu`. That system is solved as it stands: weighted by
`mu` it would be symmetric, but then no solver would see the rarely visited states.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import per_run, sum_over
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.solvers import krylov
from jaxssp.solvers.flows import States
from jaxssp.solvers.iteration import MASS_FLOOR
from jaxssp.solvers.transforms import on_run_axis
from jaxssp.solvers.values import Pairs


class Point(NamedTuple):
    """The solution at which the sweep is linearised."""

    policy: Pairs
    mass: Float[Array, "X R"]


class Change(NamedTuple):
    log_policy: Pairs
    values: States
    log_mass: Float[Array, "X R"]


def solution_change(
    dynamics: Dynamics, point: Point, weights: Pairs, drift: Float[Array, "X R"]
) -> Change:
    """The response to a change in the log weights, and to a `drift` of the policy's log masses.

    The weights' change is an unknown of the system too, so that all that is divided by a mass lies
    inside the solves, where it is scaled. Huge and tiny tangents then stay within range.
    """

    def system(unknowns: Array) -> Array:
        weights, log_mass = _apart(dynamics, unknowns)
        _, mass = _response(dynamics, point, weights, -log_mass)
        return _together(dynamics, weights, log_mass - _reciprocal(point.mass) * mass)

    solved = lax.custom_linear_solve(
        system,
        _together(dynamics, weights, drift),
        lambda _, target: on_run_axis(_solve, dynamics, point, target),
        lambda _, target: on_run_axis(_solve_transposed, dynamics, point, target),
    )
    _, log_mass = _apart(dynamics, solved)
    return Change(*_advantages(dynamics, point.policy, weights, -log_mass), log_mass)


def model_change(
    dynamics: Dynamics, point: Point, values: States, start: Array, probabilities: PyTree
) -> tuple[Pairs, Float[Array, "X R"]]:
    """A change in the start and the transitions, as the arguments of `solution_change`."""
    layout, runs = dynamics.layout, point.mass.shape[-1]

    def reward(next_values: Array, layer: Layer, change: Array, values: Array) -> PyTree:
        return values, layer._replace(probabilities=change).expect(next_values)

    def carry(drift: Array, layer: Layer, change: Array, policy: Array, mass: Array) -> PyTree:
        flow = mass[:, None] * policy
        share = flow[:, :, None] * layer.by_slot(_reciprocal(layer.push(flow)))
        moved = share * change + (share * layer.probabilities) * drift[:, None, None]
        return layer._replace(probabilities=moved).push(jnp.ones_like(flow)), drift

    inputs = dynamics.layers, probabilities
    _, weights = layers.backward(reward, dynamics.terminal_values(runs), *inputs, values)
    first = per_run(start * _reciprocal(dynamics.start), runs)
    _, drift = layers.forward(carry, first, *inputs, point.policy, layout.unpack(point.mass))
    return weights, layout.pack(drift)


def _solve(dynamics: Dynamics, point: Point, target: Array) -> Array:
    scale, reciprocal = krylov.magnitude(target), _reciprocal(point.mass)
    weights, drift = _apart(dynamics, target / scale)
    _, mass = _response(dynamics, point, weights, jnp.zeros_like(drift))
    log_mass = krylov.solve(
        lambda x: x + reciprocal * _response(dynamics, point, None, x)[1],
        drift + reciprocal * mass,
        dynamics.layout.depth,
    )
    return scale * _together(dynamics, weights, log_mass)


def _solve_transposed(dynamics: Dynamics, point: Point, target: Array) -> Array:
    """`_response` is its own transpose, so only the division by the masses changes places."""
    scale, reciprocal = krylov.magnitude(target), _reciprocal(point.mass)
    weights, log_mass = _apart(dynamics, target / scale)
    drift = krylov.solve(
        lambda x: x + _response(dynamics, point, None, reciprocal * x)[1],
        log_mass,
        dynamics.layout.depth,
    )
    flow, _ = _response(dynamics, point, None, reciprocal * drift)
    return scale * _together(dynamics, jax.tree.map(jnp.add, weights, flow), drift)


def _together(dynamics: Dynamics, pairs: Pairs, states: Array) -> Float[Array, "X A+1 R"]:
    """As one array: JAX cannot transpose a solve if one leaf of its target is a constant."""
    rows = dynamics.layout.pack(layers.each(lambda x: x.reshape(len(x), -1), pairs))
    return jnp.concatenate([rows, states], axis=1).reshape(len(states), -1, states.shape[-1])


def _apart(dynamics: Dynamics, both: Float[Array, "X A+1 R"]) -> tuple[Pairs, Array]:
    rows = dynamics.layout.unpack(both[:, :-1].reshape(len(both), -1))
    return layers.each(lambda x: x.reshape(len(x), -1, both.shape[-1]), rows), both[:, -1]


def _response(
    dynamics: Dynamics, point: Point, pair_rewards: Pairs | None, state_rewards: Array
) -> tuple[Pairs, Float[Array, "X R"]]:
    """How the occupancy and the masses move when a soft Bellman backup adds these rewards."""

    def step(change: Array, layer: Layer, policy: Array, mass: Array, advantage: Array) -> PyTree:
        flow = policy * (change[:, None] + mass[:, None] * advantage)
        return layer.push(flow), (flow, change)

    advantages, _ = _advantages(dynamics, point.policy, pair_rewards, state_rewards)
    first = jnp.zeros_like(dynamics.start_mass(point.mass.shape[-1]))
    inputs = dynamics.layers, point.policy, dynamics.layout.unpack(point.mass), advantages
    flow, mass = layers.forward(step, first, *inputs)[1]
    return flow, dynamics.layout.pack(mass)


def _advantages(
    dynamics: Dynamics, policy: Pairs, pair_rewards: Pairs | None, state_rewards: Array
) -> tuple[Pairs, States]:
    def step(
        next_values: Array, layer: Layer, policy: Array, pairs: PyTree, states: Array
    ) -> PyTree:
        q = layer.expect(next_values) if pairs is None else pairs + layer.expect(next_values)
        mean = sum_over(policy * q, axis=1)
        return mean + states, (q - mean[:, None], mean + states)

    last = dynamics.terminal_values(state_rewards.shape[-1])
    inputs = dynamics.layers, policy, pair_rewards, dynamics.layout.unpack(state_rewards)
    return layers.backward(step, last, *inputs)[1]


def _reciprocal(mass: Array) -> Array:
    """`1 / mass`, in a form whose derivative does not square a tiny number; 0 if there is none."""
    return jnp.where(mass > 0, jnp.exp(-jnp.log(mass + MASS_FLOOR)), 0)
