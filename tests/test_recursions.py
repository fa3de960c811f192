"""The pure functions other than the projection."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from cases import KINDS, problem, random_layers, random_masks, random_policy, random_table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxssp as js

seeded = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize("kind", KINDS)
def test_recursions_agree_with_plain_loops(kind):
    mdp = problem(kind)
    p, available, start = reference.arrays(mdp)
    policy, rewards = random_policy(mdp), random_table(mdp, 1) - 0.5
    q = reference.occupancy(p, start, policy)
    action_values = reference.action_values(p, policy, np.nan_to_num(rewards))
    with_junk = np.where(available, policy, np.nan)

    found = js.evaluate(mdp, with_junk, rewards)
    np.testing.assert_allclose(js.occupancy(mdp, with_junk), q, atol=1e-6)
    np.testing.assert_allclose(found.action_values, action_values, atol=1e-5)
    np.testing.assert_allclose(found.values, (policy * action_values).sum(-1), atol=1e-5)
    assert found.value == pytest.approx(np.nansum(q * rewards), abs=1e-5)
    assert found.value.dtype == jnp.float32
    assert not js.occupancy(mdp, with_junk)[~available].any()


@pytest.mark.parametrize("kind", ["masked", "sparse"])
def test_policy_of_inverts_occupancy_and_is_valid_where_nothing_arrives(kind):
    mdp = problem(kind)
    policy = random_policy(mdp)
    q = js.occupancy(mdp, policy)
    found, visited = np.asarray(js.policy_of(mdp, q)), np.asarray(q.sum(-1) > 0)
    np.testing.assert_allclose(found[visited], policy[visited], atol=1e-6)
    np.testing.assert_allclose(found.sum(-1), mdp.available.any(-1), atol=1e-6)
    assert not found[~mdp.available].any()


@seeded
@given(st.integers(0, 10**6))
def test_plan_agrees_with_enumeration(seed):
    widths = (2, 3, 2)
    layers, masks = random_layers(widths, 2, seed), random_masks(widths, 2, seed)
    mdp = js.MDP.from_layers(layers, available=masks, start=[0.4, 0.6])
    p, available, start = reference.arrays(mdp)
    rewards = np.nan_to_num(random_table(mdp, seed) - 0.7)
    choices = [np.flatnonzero(row) if row.any() else [0] for row in available.reshape(-1, 2)]
    policies = (
        np.eye(2)[list(actions)].reshape(mdp.shape) for actions in itertools.product(*choices)
    )
    best = max((reference.occupancy(p, start, policy) * rewards).sum() for policy in policies)

    found = js.plan(mdp, rewards)
    assert found.value == pytest.approx(best, abs=1e-6)
    assert js.evaluate(mdp, found.policy, rewards).value == pytest.approx(best, abs=1e-6)
    assert not found.policy[~available].any()


def test_ties_go_to_the_lowest_available_action():
    mdp = problem("masked")
    lowest = mdp.available & (np.cumsum(mdp.available, axis=-1) == 1)
    np.testing.assert_array_equal(js.plan(mdp, np.zeros(mdp.shape)).policy, lowest)


def test_a_nan_reward_gives_a_nan_plan():
    mdp = problem("masked")
    rewards = random_table(mdp)
    rewards[tuple(np.argwhere(mdp.available)[-1])] = np.nan
    found = js.plan(mdp, rewards)
    assert np.isnan(found.value)
    assert np.isnan(found.policy).any()


def test_many_actions_and_states_take_the_long_reductions():
    mdp = js.MDP.from_layers(random_layers((1, 20, 18), 19))
    p, available, start = reference.arrays(mdp)
    rewards = np.nan_to_num(random_table(mdp))
    found = js.plan(mdp, rewards)
    assert found.value == pytest.approx(reference.best_value(p, available, start, rewards))
    assert js.evaluate(mdp, found.policy, rewards).value == pytest.approx(found.value)


def best_row(center, radius, values):
    """The row's linear program, over the row and its absolute deviations."""
    n, eye = len(center), np.eye(len(center))
    solved = optimize.linprog(
        np.r_[-values, np.zeros(n)],
        A_ub=np.block([[eye, -eye], [-eye, -eye], [np.zeros(n), np.ones(n)]]),
        b_ub=np.r_[center, -center, radius],
        A_eq=[np.r_[np.ones(n), np.zeros(n)]],
        b_eq=[1],
    )
    return -solved.fun


@pytest.mark.parametrize("widths", [(2, 4, 3), (2, 19, 17)], ids=["every threshold", "bisection"])
@pytest.mark.parametrize("tied", [False, True])
def test_extended_dp_agrees_with_an_lp_per_row(widths, tied):
    masks = random_masks(widths, 2)
    mdp = js.MDP.from_layers(random_layers(widths, 2), available=masks, start=[0.5, 0.5])
    other = js.MDP.from_layers(random_layers(widths, 2, 5, 6), available=masks, start=0)
    center = reference.arrays(other)[0]
    radius = np.random.default_rng(1).choice([0, 0.05, 0.4, 1.1, 1.9, 2, 7], mdp.shape)
    rewards = np.round(3 * random_table(mdp)) - 2 if tied else random_table(mdp) - 0.8

    values, q = np.zeros((4, mdp.shape[1])), np.full(mdp.shape, -np.inf)
    for k, width in reversed([*enumerate((*widths[1:], 1))]):
        for s, a in np.argwhere(mdp.available[k]):
            row = best_row(center[k, s, a, :width], radius[k, s, a], values[k + 1, :width])
            q[k, s, a] = rewards[k, s, a] + row
        values[k, : widths[k]] = q[k, : widths[k]].max(-1)

    unused = (radius >= 2) | ~mdp.available
    found = js.plan_optimistic(mdp, rewards, np.where(unused[..., None], np.nan, center), radius)
    np.testing.assert_allclose(found.values, values[:3], atol=1e-5)
    assert found.value == pytest.approx(values[0, :2].mean(), abs=1e-5)
    rows = np.asarray(found.transitions)
    np.testing.assert_allclose(rows.sum(-1), mdp.available, atol=1e-5)
    assert rows.min() >= -1e-6
    assert (np.abs(rows - center).sum(-1) <= radius + 1e-5).all()
    attained = reference.action_values(rows, np.asarray(found.policy), np.nan_to_num(rewards))
    np.testing.assert_allclose(attained[mdp.available], q[mdp.available], atol=1e-5)


def test_extended_dp_uses_none_of_the_true_transitions():
    mdp = problem("sparse")
    rewards, center = random_table(mdp), js.Task(mdp, js.FPOP(), episodes=1).model()
    found = js.plan_optimistic(mdp, rewards, center.dense_transitions(), np.zeros(mdp.shape))
    assert found.value == pytest.approx(js.plan(center, rewards).value)
    free = js.plan_optimistic(mdp, rewards, center.dense_transitions(), np.full(mdp.shape, 2.0))
    best = np.nanmax(rewards[0, :2], axis=-1) @ mdp.start[:2] + np.nanmax(rewards[1:], (1, 2)).sum()
    assert free.value == pytest.approx(best)


@pytest.mark.parametrize(("scale", "radius"), [(0, 1), (0.5, 1), (1, -1), (1, np.nan)])
def test_a_ball_that_makes_no_sense_gives_nan(scale, radius):
    mdp = problem("sparse")
    center, radii = scale * mdp.dense_transitions(), np.full(mdp.shape, float(radius))
    assert np.isnan(js.plan_optimistic(mdp, random_table(mdp), center, radii).value)


@pytest.mark.parametrize("kind", ["masked", "sparse"])
def test_paths_have_the_right_distribution(kind):
    mdp, count = problem(kind), 40_000
    p, _, start = reference.arrays(mdp)
    policy = random_policy(mdp)
    keys = jax.random.split(jax.random.key(0), count)
    states, actions = map(np.asarray, jax.vmap(js.sample_path, (None, None, 0))(mdp, policy, keys))
    expected = count * reference.occupancy(p, start, policy)[..., None] * p
    for k, following in enumerate([*states.T[1:], 0]):
        seen = np.zeros(expected[k].shape)
        np.add.at(seen, (states[:, k], actions[:, k], following), 1)
        possible = expected[k] > 0
        assert not seen[~possible].any()
        assert stats.chisquare(seen[possible], expected[k][possible]).pvalue > 1e-4


@pytest.mark.parametrize("kind", ["masked", "sparse"])
def test_pure_functions_map_over_a_stack(kind):
    mdps, key = [problem(kind, seed) for seed in (0, 1)], jax.random.key(3)

    def everything(mdp, rewards):
        best = js.plan(mdp, rewards)
        q = js.occupancy(mdp, best.policy)
        policy = js.policy_of(mdp, q)
        hope = js.plan_optimistic(mdp, rewards, mdp.dense_transitions(), jnp.full(mdp.shape, 0.3))
        return best, q, js.evaluate(mdp, policy, rewards), hope, js.sample_path(mdp, policy, key)

    tables = np.stack([random_table(mdp) for mdp in mdps])
    together = jax.tree.leaves(jax.jit(jax.vmap(everything))(js.MDP.stack(mdps), tables))
    for i, mdp in enumerate(mdps):
        for stacked, alone in zip(
            together, jax.tree.leaves(everything(mdp, tables[i])), strict=True
        ):
            np.testing.assert_allclose(stacked[i], alone, atol=1e-6)


def test_one_mdp_serves_both_precisions(float64):
    mdp = problem("masked")
    rewards = np.nan_to_num(random_table(mdp))
    best = reference.best_value(*reference.arrays(mdp), rewards)
    assert float(js.plan(mdp, rewards).value) == pytest.approx(best, abs=1e-14)


def test_wrong_arguments_are_named():
    mdp = problem("dense")
    with pytest.raises(ValueError, match=r"rewards must have shape \[L, S, A\] = \(3, 3, 2\), not"):
        js.plan(mdp, np.zeros((3, 3)))
    with pytest.raises(ValueError, match="stack of 2 MDPs"):
        js.plan(js.MDP.stack([mdp, mdp]), np.zeros(mdp.shape))
    with pytest.raises(TypeError, match="one JAX key"):
        js.sample_path(mdp, random_policy(mdp), 0)
