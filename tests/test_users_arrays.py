"""Arrays as users bring them: wide integers, masks, forbidden pairs and long horizons."""

import jax
import numpy as np
import pytest
import reference
from cases import chain, problem, random_policy, random_table

import jaxssp as js
from jaxssp.adversaries import Bernoulli, Fixed, Replay

ARMS, FORK = chain(1), js.MDP.from_layers([np.eye(2)[None], np.ones((2, 2, 1))])
FIRST = np.array([[[1, 0]]])


@pytest.mark.parametrize("wrap", [np.array, list])
def test_wide_integers_do_not_wrap(wrap):
    rewards = wrap([[[3_000_000_000, 5]]])
    assert js.plan(ARMS, rewards).value == js.evaluate(ARMS, FIRST, rewards=rewards).value == 3e9
    assert js.plan_optimistic(ARMS, rewards, np.ones((1, 1, 2, 1)), 0 * FIRST).value == 3e9
    assert js.policy_of(ARMS, rewards)[0, 0, 0] == js.project(ARMS, rewards).policy[0, 0, 0] == 1


def test_masked_entries_count_as_nan():
    masked = np.ma.array([[[0.9, 0.5]]], mask=FIRST)
    assert np.isnan([js.plan(ARMS, masked).value, js.evaluate(ARMS, masked, FIRST).value]).all()
    assert not js.project(ARMS, masked).converged
    assert np.isnan(js.Feedback([0], [0], masked[0, 0, :1], masked).rewards[0, 0, 0])
    assert np.isnan(js.FeatureREPS(masked).features[0, 0, 0])
    with pytest.raises(ValueError, match="action 0 has nan"):
        js.simulate(ARMS, js.Uniform(), Bernoulli(masked), episodes=1)
    for adversary in Fixed(masked), Replay([masked]):
        with pytest.raises(js.SimulationError, match="action 0 is NaN"):
            js.simulate(ARMS, js.Uniform(), adversary, episodes=1)


def test_rewards_for_one_layer_serve_all():
    mdp, rewards = chain(3), np.array([[0.0, 1.0]])
    assert (
        js.plan(mdp, rewards).value == js.evaluate(mdp, mdp.available / 2, 2 * rewards).value == 3
    )
    assert js.plan_optimistic(mdp, rewards, mdp.dense_transitions(), np.ones(mdp.shape)).value == 3
    for adversary in Fixed(rewards), Bernoulli(rewards):
        assert js.simulate(mdp, js.Uniform(), adversary, episodes=2, record=1).regret.item() == 3


def test_a_forbidden_pair_counts_only_if_it_can_be_reached():
    rewards, left = (
        np.array([[[1, 2], [0, 0]], [[3, -np.inf], [-np.inf, -np.inf]]]),
        np.tile(FIRST, (2, 2, 1)),
    )
    found = js.evaluate(FORK, left, rewards)
    assert found.value == 4
    assert found.action_values[0, 0].tolist() == [4, -np.inf]
    assert js.evaluate(FORK, 1 - left, rewards).value == -np.inf
    slope = jax.grad(lambda r: js.evaluate(FORK, left, r).value)(rewards)
    np.testing.assert_array_equal(slope, js.occupancy(FORK, left))
    assert js.plan(FORK, rewards).value == 4
    assert js.plan(FORK, np.full(FORK.shape, -np.inf)).value == -np.inf


@pytest.mark.parametrize("seed", range(6))
def test_forbidden_pairs_act_as_the_limit_of_large_penalties(seed, float64):
    mdp = problem("sparse")
    forbidden, rewards = random_table(mdp, seed + 9) < 0.3, random_table(mdp, seed)
    exact, penalised = (np.where(forbidden, x, rewards) for x in (-np.inf, -1e18))
    policy = js.plan(mdp, np.where(forbidden, -3, rewards)).policy
    for call in (js.plan, lambda mdp, table: js.evaluate(mdp, policy, table)):
        for found, near in zip(call(mdp, exact)[:2], call(mdp, penalised)[:2], strict=True):
            np.testing.assert_allclose(found, np.where(near < -1e6, -np.inf, near), rtol=1e-12)
    best = js.plan(mdp, exact)
    np.testing.assert_allclose(js.evaluate(mdp, best.policy, exact).values, best.values, rtol=1e-12)


def test_values_do_not_drift_over_a_long_horizon():
    # Two states that never meet, so that no common offset serves, and two that mix.
    moves = np.eye(4)[:, None].repeat(3, axis=1)
    moves[2:, :, 2:] = [0.1, 0.9]
    mdp = js.MDP.unroll(moves, layout="state-first", horizon=20_000, start=0)
    rewards, even = np.array([[0.9], [0.1], [0.3], [0.3]]).repeat(3, axis=1), mdp.available / 3
    for found in js.plan(mdp, rewards), js.evaluate(mdp, even, rewards):
        np.testing.assert_allclose(found.values[0], [18_000, 2000, 6000, 6000], rtol=3e-7)
        assert found.value == pytest.approx(18_000, rel=3e-7)
    mixing = js.MDP.unroll(moves, layout="state-first", horizon=20_000, start=2)
    np.testing.assert_allclose(js.occupancy(mixing, even)[-1].sum(-1), [0, 0, 0.1, 0.9], rtol=1e-6)
    results = js.simulate(mdp, js.Uniform(), Fixed(rewards), episodes=2, record=1)
    assert results.reward.item() == pytest.approx(36_000, rel=3e-7)
    assert abs(results.regret.item()) < 0.01


def test_the_correction_for_long_horizons_keeps_values_and_derivatives(float64):
    rng = np.random.default_rng(0)
    mdp = js.MDP.unroll(rng.dirichlet([1] * 3, (3, 2)), layout="state-first", horizon=1001, start=0)
    (p, _, _), policy, rewards = (
        reference.arrays(mdp),
        0.999 * random_policy(mdp),
        random_table(mdp, 1),
    )
    values, best, q = np.zeros(3), np.zeros(3), np.zeros(mdp.shape)
    for k in reversed(range(1001)):
        q[k] = rewards[k] + p[k] @ values
        values, best = (policy[k] * q[k]).sum(-1), (rewards[k] + p[k] @ best).max(-1)
    value, slope = jax.value_and_grad(lambda x: js.evaluate(mdp, x, rewards).value)(policy)
    assert (value, js.plan(mdp, rewards).value) == pytest.approx((values[0], best[0]), rel=1e-12)
    np.testing.assert_allclose(slope, js.occupancy(mdp, policy) / policy * q, rtol=1e-9)
