"""The solvers behind UC-O-REPS and UOB-REPS."""

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from scipy.optimize import brentq
from scipy.special import entr, logsumexp
from triples_reference import Polytope

import jaxssp as js
from jaxssp.backend import layers
from jaxssp.backend.arrays import as_batch
from jaxssp.backend.sums import Compensated
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.iteration import Guess
from jaxssp.solvers.rows import Ball, Box, nearest
from jaxssp.solvers.triples import project_triples
from jaxssp.solvers.upper_occupancy import greatest_reach

ROWS, STATES = 60, 7


def root(function):
    return brentq(function, -1e4, 1e4, xtol=1e-12)


def scaled(log_z, log_factor):
    return np.exp(np.minimum(log_z + log_factor, 5))


def nearest_in_box(log_z, low, high):
    c = root(lambda c: np.clip(scaled(log_z, c), low, high).sum() - 1)
    return np.clip(scaled(log_z, c), low, high)


def nearest_in_ball(log_z, center, radius):
    plain = scaled(log_z, -logsumexp(log_z))
    if np.abs(plain - center).sum() <= radius or radius >= 2:
        return plain
    c1 = root(lambda c: np.maximum(scaled(log_z, c) - center, 0).sum() - radius / 2)
    c2 = root(lambda c: np.maximum(center - scaled(log_z, c), 0).sum() - radius / 2)
    return np.clip(center, scaled(log_z, c1), scaled(log_z, c2))


@jax.jit
def solve_rows(sets, log_z):
    found = nearest(*jax.tree.map(lambda rows: rows.T[None, None], (sets, log_z)))
    return found.lift[0, 0].T, found.value[0, 0, 0]


@pytest.mark.parametrize("spread", [0.0, 0.1, 3.0, 300.0])
@pytest.mark.parametrize("shape", [Ball, Box])
def test_the_nearest_row_agrees_with_root_finding(shape, spread):
    rng = np.random.default_rng(0)
    real = np.arange(STATES) < rng.integers(2, STATES + 1, size=(ROWS, 1))
    log_z = np.where(real, spread * rng.normal(size=real.shape), -np.inf).astype(np.float32)
    seen = real * rng.integers(3, size=real.shape) + (np.arange(STATES) == 0)
    center, size = seen / seen.sum(axis=1, keepdims=True), 10 ** rng.uniform(-3, 0.5, (ROWS, 1))
    if shape is Ball:
        sets, solve = Ball(center, np.minimum(size, 2)), nearest_in_ball
    else:
        sets, solve = Box(np.maximum(center - size, 0), real * (center + size)), nearest_in_box
    lift, value = solve_rows(sets, log_z)
    expected = np.array(
        [solve(*row) for row in zip(log_z.astype(float), *map(np.squeeze, sets), strict=True)]
    )
    rounding = 1e-6 * (1 + spread)
    np.testing.assert_allclose(np.exp(log_z + lift), expected, atol=rounding)
    worth = (expected * np.where(real, log_z, 0) + entr(expected)).sum(axis=1)
    np.testing.assert_allclose(value, worth, atol=3 * rounding)


@jax.jit
def project_on(mdp, log_weights, real, sets):
    dynamics = as_batch(Dynamics.of(mdp))
    logits = Compensated.starting_at(
        jnp.where(dynamics.layers.playable, log_weights[..., None], -jnp.inf)
    )
    log_rows = Compensated.starting_at(jnp.where(real, 0.0, -jnp.inf)[..., None])
    nothing = jnp.zeros((mdp.shape[0] * mdp.shape[1], 1))
    guess = Guess(nothing, nothing, jnp.full(1, 1 / mdp.shape[0]))
    found = project_triples(
        dynamics, logits, log_rows, jax.tree.map(lambda x: x[..., None], sets), guess
    )
    return (dynamics.layout.unpack(found.mass)[:, :, None] * found.weights.policy)[..., 0]


@pytest.mark.parametrize("shape", [Ball, Box])
def test_radius_0_gives_the_known_projection_with_each_rows_entropy_added(shape):
    mdp = cases.problem("sparse")
    p, available, start = reference.arrays(mdp)
    real = np.broadcast_to(Polytope(available, start).real.any(axis=(1, 2))[:, None, None], p.shape)
    radius = np.where(available, 0.0, 2.0)[..., None]
    sets = Ball(p, radius) if shape is Ball else Box(p, real * (p + radius))
    for seed, scale in enumerate([0.0, 1.0, 30.0]):
        weights = scale * np.nan_to_num(cases.random_table(mdp, seed))
        expected = js.project(mdp, weights + entr(p).sum(axis=-1)).occupancy
        np.testing.assert_allclose(project_on(mdp, weights, real, sets), expected, atol=1e-4)


@pytest.mark.parametrize("unrolled", [True, False])
def test_the_upper_occupancy_bound_agrees_with_a_linear_program(unrolled):
    mdp = cases.problem("deterministic")
    _, available, start = reference.arrays(mdp)
    polytope, dynamics = Polytope(available, start), as_batch(Dynamics.of(mdp)).laid_out(unrolled)
    layout, rng = dynamics.layout, np.random.default_rng(0)

    @jax.jit
    def reach(policy, box, targets):
        box = jax.tree.map(lambda x: layout.split(x[..., None]), box)
        box = layers.each(
            lambda box, real: Box(*(x[:, :, : len(real)] for x in box)),
            box,
            dynamics.layers.next_real,
        )
        return greatest_reach(dynamics, layout.split(policy[..., None]), box, targets[:, None])[
            :, 0
        ]

    for seed, width in enumerate([0.0, 0.02, 0.1, 0.3, 1.0]):
        center = polytope.real * rng.random(polytope.real.shape) ** 3
        center /= np.maximum(center.sum(axis=-1, keepdims=True), 1e-300)
        widths = width * polytope.real * rng.uniform(0.5, 1, center.shape)
        box, policy = (
            Box(np.maximum(center - widths, 0), center + widths),
            cases.random_policy(mdp, seed),
        )
        states = rng.integers(mdp.widths)
        for k, (state, found) in enumerate(zip(states, reach(policy, box, states), strict=True)):
            action = policy[k, state].argmax()
            expected = polytope.greatest_occupancy(policy, *box, k, state, action)
            assert found * policy[k, state, action] == pytest.approx(expected, abs=1e-6)
