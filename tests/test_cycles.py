"""The pure functions on MDPs with cycles."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from chains import (
    KINDS,
    MOVES,
    best_value,
    built,
    convex_projection,
    going_on,
    policy_values,
    random_chain,
    ring,
)
from scipy import sparse

import jaxssp as js
from jaxssp.core.settings import evolve

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
PRIZE = np.array([[[0, 0], [0, 1.0]]])
CIRCLE = np.stack([np.roll(np.eye(6), step, axis=1) for step in (1, -1)], axis=1)


@functools.cache
def chains(kind, method):
    """Deterministic, periodic and sparse ones, in each storage and for each linear solver."""
    shapes = [(1, False), (1, True), (2, False), (2, True), (3, False), (3, False)]
    mdps = [random_chain(kind, i, successors=k, periodic=p) for i, (k, p) in enumerate(shapes)]
    mdps += [random_chain(kind, 6, successors=8)] * (method == "dense")
    stack = js.MDP.stack(mdps)
    assert (stack.successors is None) == (method == "dense")
    return mdps, evolve(stack, window=0) if method == "iterated" else stack


CASES = [
    *((kind, "banded", False) for kind in KINDS),
    *((kind, "dense", True) for kind in KINDS),
    *((kind, "iterated", False) for kind in KINDS),
]


@pytest.mark.parametrize(("kind", "method", "exact"), CASES)
def test_random_chains_agree_with_an_lp_and_a_convex_solver(kind, method, exact):
    (mdps, stack), rng = chains(kind, method), np.random.default_rng(0)
    shape, close = (len(mdps), *stack.shape), 1e-9 if exact else 2e-5
    # Many rewards are 0, so that cycles are free.
    rewards = -rng.random(shape) * (rng.random(shape) < 0.6)
    mixed = stack.available * rng.random(shape)
    mixed /= np.maximum(mixed.sum(axis=-1, keepdims=True), 1e-9)
    with jax.enable_x64(exact):
        best = jax.vmap(js.plan)(stack, rewards)
        for policy in np.asarray(best.policy, float), mixed:
            found, visits = (
                jax.vmap(js.evaluate)(stack, policy, rewards),
                jax.vmap(js.occupancy)(stack, policy),
            )
            for i, mdp in enumerate(mdps):
                if not np.isfinite(found.values[i]).all():  # a state has no way to the goal
                    continue
                value, values, mass = policy_values(mdp, policy[i], rewards[i])
                q = rewards[i, 0] - value * (kind == "continuing") + going_on(mdp) @ values
                assert found.value[i] == pytest.approx(value, rel=close, abs=close)
                assert np.allclose(found.values[i, 0], values, close, close)
                assert np.allclose(found.action_values[i], q * mdp.available, close, close)
                assert np.allclose(visits[i], mass, close, close)
        earned = jax.vmap(js.evaluate)(stack, best.policy, rewards)
        wanted = [best_value(mdp, table) for mdp, table in zip(mdps, rewards, strict=True)]
        assert np.allclose([best.value, earned.value], wanted, close, close)
        assert np.allclose(best.values, earned.values, close, close)

        for scale in 1, 10:
            weights = scale * (rng.normal(size=shape) - 1)
            found = jax.vmap(js.project)(stack, weights)
            assert found.converged.all()
            for mdp, logs, q in zip(mdps, weights, found.occupancy, strict=True):
                assert np.abs(q - convex_projection(mdp, logs)).sum() < 5e-5 * q.sum()


def test_known_values(float64):
    wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    forest, pays = np.stack([wait, [[1, 0, 0]] * 3], axis=1), np.array([[0, 0], [0, 1], [4, 2]])
    assert np.allclose(js.plan(built("discounted", forest), pays).values, [26.244, 29.484, 33.484])
    assert js.plan(built("continuing", forest), pays).value == pytest.approx(3.24)
    river, prize = js.problems.riverswim(kind="continuing")
    assert js.plan(river, prize.table).value == pytest.approx(7203 / 16805, rel=1e-12)
    assert js.plan(built("continuing", MOVES), PRIZE).value == pytest.approx(8 / 11)
    assert js.plan(built("discounted", MOVES), PRIZE).value == pytest.approx(6.6055046, abs=1e-7)
    found = js.project(built("continuing", MOVES), PRIZE).occupancy.ravel()
    assert np.allclose(found, [0.1916204, 0.2729747, 0.1098862, 0.4255186], 0, 1e-7)


def test_a_policy_with_two_cycles_has_the_gain_of_those_that_its_start_enters():
    mdp = built("continuing", CIRCLE, start=[0.25, 0, 0, 0, 0, 0.75])
    # States 0 and 1 swap, as do 3 and 4. State 2 enters the second cycle, and so does 5.
    policy, rewards = np.eye(2)[None, [0, 1, 0, 0, 1, 1]], np.arange(6.0)[:, None] * [1, 1]
    found = js.evaluate(mdp, policy, rewards)
    assert found.value == pytest.approx(0.25 * 0.5 + 0.75 * 3.5)
    assert np.allclose(found.values, [-0.25, 0.25, -1.75, -0.25, 0.25, 1.75])
    assert np.allclose(js.occupancy(mdp, policy).sum(axis=2), [0.125, 0.125, 0, 0.375, 0.375, 0])
    # With the two cut apart, the best gain differs by state, and the projection has both.
    rewards[[1, 2, 3, 4, 5, 0], [0, 1, 1, 0, 0, 1]] = -np.inf
    assert js.plan(mdp, rewards).value == pytest.approx(0.25 * 0.5 + 0.75 * 3.5)
    found = js.project(mdp, rewards[None]).occupancy.sum(axis=2)
    assert np.allclose(found, np.array([1, 1, 0, np.e**3, np.e**3, 0]) / (2 + 2 * np.e**3))


def test_a_state_that_is_hardly_ever_visited_costs_the_bias_no_digits():
    mdp, _ = js.problems.riverswim(30, kind="continuing")
    rewards = np.random.default_rng(0).random(mdp.shape)
    for right in 0.3, 1:
        policy = np.broadcast_to([1 - right, right], mdp.shape)
        wanted = policy_values(mdp, policy, rewards)[1]
        assert np.allclose(js.evaluate(mdp, policy, rewards).values, wanted, 0, 1e-4)


def test_a_shortest_path_is_left_for_its_goal_even_where_waiting_is_free():
    mdp, rewards = built("shortest_path", CIRCLE, goal=3), -np.eye(6)[2, :, None] * [1, 1]
    rewards[4] = -2
    best = js.plan(mdp, rewards)
    assert best.value == js.evaluate(mdp, best.policy, rewards).value == -1
    assert not mdp.available[0, 3].any()
    idle = np.eye(2)[None, [0, 1, 0, 0, 1, 1]]
    assert np.array_equal(
        js.evaluate(mdp, idle, rewards).values, [[-np.inf, -np.inf, -1, 0, -2, -2]]
    )
    assert np.isnan(js.occupancy(mdp, idle)).all()
    rewards[2, 0] = -np.inf
    assert js.plan(mdp, rewards).value == -2
    rewards[4, 1] = -np.inf
    assert js.plan(mdp, rewards).value == -np.inf
    assert not js.project(mdp, rewards[None]).converged
    assert np.isnan(jax.jit(js.plan)(mdp, np.ones(mdp.shape)).value)


def test_a_cycle_keeps_its_mass_however_weak_the_ways_in_and_out_are():
    """In float32, where they are 1e-11 of what goes round, and the sums lose them."""
    mdp, logs = built("shortest_path", CIRCLE, goal=5, max_length=20), np.zeros((1, 6, 2))
    logs[0, 1, 0] = logs[0, 2, 1] = logs[0, 3, 0] = logs[0, 4, 1] = -40
    found = js.project(mdp, logs)
    assert found.occupancy[0, 2, 0] == pytest.approx(1)
    assert 0 < found.occupancy[0, 1, 0] < 1e-10
    assert np.allclose(js.occupancy(mdp, found.policy), found.occupancy, 1e-4, 0)


def test_large_steps_on_a_long_ring_converge_to_the_solution():
    mdp, logs = ring(max_length=140), np.broadcast_to([0, -10.0], (1, 100, 2))
    for table in logs, logs[..., ::-1], 10 * np.random.default_rng(0).normal(size=logs.shape):
        found = js.project(mdp, table)
        assert np.abs(found.occupancy - convex_projection(mdp, table)).sum() < 5e-5 * 140


def test_a_large_sparse_problem_is_planned_without_being_made_dense():
    states, rng = 20_000, np.random.default_rng(0)
    places = np.arange(states).repeat(3)
    rows = [
        sparse.csr_array(
            (np.full(3 * states, 1 / 3), (places, rng.integers(states, size=3 * states))),
            (states, states),
        )
        for _ in range(2)
    ]
    mdp, rewards = (
        js.MDP.discounted(rows, layout="action-first", discount=0.95, start=0),
        rng.random((states, 2)),
    )
    assert jax.jit(js.plan).lower(mdp, rewards).compile().memory_analysis().temp_size_in_bytes < 2e7
    values = np.asarray(js.plan(mdp, rewards).values[0], float)
    backed_up = (rewards + 0.95 * np.stack([p @ values for p in rows], axis=1)).max(axis=1)
    assert np.abs(backed_up - values).max() < 1e-5


@pytest.mark.parametrize(
    ("kind", "method"), [*zip(KINDS, ["banded", "iterated", "banded"], strict=True)]
)
def test_gradients_agree_with_differences(kind, method, float64):
    mdp, rng = random_chain(kind, 2, states=6, actions=2), np.random.default_rng(0)
    mdp = evolve(mdp, window=0) if method == "iterated" else mdp
    point = -rng.random(mdp.shape), np.asarray(mdp.dense_transitions())
    mix = rng.normal(size=(4, *mdp.shape))

    @jax.jit
    def outputs(table, moves):
        moved, policy = mdp.with_transitions(moves), jax.nn.softmax(table, where=mdp.available)
        found = js.project(moved, table)
        arrays = (
            found.occupancy + found.policy,
            js.occupancy(moved, policy),
            js.evaluate(moved, policy, table).action_values,
            js.plan(moved, table).values[..., None],
        )
        return sum((weights * x).sum() for weights, x in zip(mix, arrays, strict=True))

    if kind == "shortest_path":
        assert js.project(mdp, point[0]).occupancy.sum() == pytest.approx(mdp.max_length)
    slopes = jax.jit(jax.grad(outputs, (0, 1)))(*point)
    for _ in range(3):
        way = rng.normal(size=mdp.shape), rng.normal(size=point[1].shape) * point[1]
        ahead, behind = (
            outputs(*(x + h * d for x, d in zip(point, way, strict=True))) for h in (1e-5, -1e-5)
        )
        assert sum(map(np.vdot, slopes, way)) == pytest.approx(
            float(ahead - behind) / 2e-5, rel=1e-5
        )


def test_the_projection_has_a_second_derivative(float64):
    mdp = built("continuing", MOVES)
    slope = jax.jit(jax.grad(lambda x: js.project(mdp, x * PRIZE).occupancy[0, 0, 0]))
    wanted = float(slope(1 + 1e-4) - slope(1 - 1e-4)) / 2e-4
    assert jax.jit(jax.jacfwd(slope))(1.0) == pytest.approx(wanted, rel=1e-6)


def test_the_mixing_time_is_that_of_the_furthest_rows_of_different_states():
    mdp = built("continuing", MOVES)
    assert js.parts.mixing_steps(mdp) == pytest.approx(5)
    assert js.parts.mixing_steps(built("continuing", CIRCLE)) == np.inf
    even = jnp.where(MOVES > 0, 1.0, 0)[None]
    for given in mdp.with_transitions(even), jax.jit(mdp.with_transitions)(even):
        assert js.parts.mixing_steps(given) == pytest.approx(2)
    # Too many rows to compare, all of which may go back to state 7.
    restarting = 0.75 * np.roll(np.eye(500), 1, axis=1)[:, None] + 0.25 * np.eye(500)[7]
    assert js.parts.mixing_steps(built("continuing", restarting)) == pytest.approx(4)


APART = np.eye(3)[np.array([[0, 1], [1, 1], [2, 2]])]
RISKY = np.array([[[0, 0.5, 0.5]], [[0, 1, 0]], [[0, 0, 1]]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: built("shortest_path", APART), "no goal can be reached from the start, state 0"),
        (lambda: built("shortest_path", RISKY), "no policy is sure to reach a goal"),
        (lambda: built("shortest_path", MOVES, goal=0), "state 0 is a goal, so it cannot be a"),
        (lambda: built("shortest_path", MOVES, goal=2), "a goal must be a whole number from 0 to"),
        (lambda: built("shortest_path", MOVES, goal=[]), "goal is empty"),
        (lambda: built("shortest_path", MOVES, max_length=1.2), "above the least expected length"),
        (lambda: built("continuing", APART), "not weakly communicating.* state 0.* state 1"),
        (lambda: built("continuing", MOVES, available=[[1, 1], [0, 0]]), "state 1 can be reached"),
        (lambda: built("continuing", MOVES / 2), "^state 0, action 0: the probabilities sum to"),
        (
            lambda: built("continuing", MOVES).with_transitions([np.eye(2)[[[0, 0], [1, 1]]]]),
            "state 1",
        ),
        *(
            (lambda x=x: built("discounted", MOVES, discount=x), r"in \[0, 1\)")
            for x in (1, -0.1, np.nan, [0.5])
        ),
        (
            lambda: js.plan(built("shortest_path", MOVES), [[0, 1], [0, 0]]),
            "state 0, action 1 pays",
        ),
        (lambda: js.MDP.stack([built(kind, MOVES) for kind in KINDS]), "entry 1 .* discounted"),
        (lambda: js.sample_path(built("discounted", MOVES), PRIZE, jax.random.key(0)), "layered"),
        (lambda: js.dual_objective(built("continuing", MOVES), PRIZE, PRIZE[0, :1]), "layered"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
