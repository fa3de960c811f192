import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from cases import chain, problem, random_policy, random_table
from scipy import stats

import jaxssp as js
from jaxssp.adversaries import Adaptive, Alternating, Bernoulli, Drifting, Fixed, Replay, Switching
from jaxssp.game.players import reward_bounds
from jaxssp.model import tables
from jaxssp.runner import engines, streaming

KEY = jax.random.key(0)


def sequence(mdp, adversary, episodes, seed=0):
    """What an oblivious built-in adversary pays this seed."""
    task = js.Task(mdp, adversary, episodes=episodes)
    state = adversary.init(task, jax.random.key(seed))
    return np.asarray(
        jax.vmap(lambda t: adversary.rewards(task, state, t, KEY))(jnp.arange(episodes))
    )


def test_switching_pays_one_available_action_evenly_and_holds_it():
    mdp = problem("masked")
    rewards = sequence(mdp, Switching(3), 6000)
    np.testing.assert_array_equal(rewards, np.repeat(rewards[::3], 3, axis=0))
    assert (rewards.sum(-1) == mdp.available.any(-1)).all()
    wins = rewards[::3].sum(0)
    assert not wins[~mdp.available].any()
    even = 2000 * mdp.available / np.maximum(mdp.available.sum(-1, keepdims=True), 1)
    constraints = mdp.available.any(-1).sum() - 1
    assert stats.chisquare(wins[mdp.available], even[mdp.available], constraints).pvalue > 1e-3


def test_drifting_interpolates_between_independent_uniform_tables():
    mdp = problem("masked")
    rewards = sequence(mdp, Drifting(4), 2001)[:, mdp.available]
    knots = rewards[::4]
    np.testing.assert_allclose(rewards[1::4], 0.75 * knots[:-1] + 0.25 * knots[1:], atol=1e-6)
    assert stats.kstest(knots.ravel(), "uniform").pvalue > 1e-3
    assert stats.pearsonr(knots[1:].ravel(), knots[:-1].ravel()).pvalue > 1e-3


def test_bernoulli_has_its_means():
    mdp = problem("masked")
    means = np.round(random_table(mdp) * 4) / 4
    rewards = sequence(mdp, Bernoulli(means), 4000)
    assert set(np.unique(rewards)) == {0, 1}
    error = np.abs(rewards.mean(0) - means)[mdp.available]
    assert (error <= 4 * np.sqrt(means * (1 - means) / 4000)[mdp.available]).all()


def test_alternating_is_the_printed_sequence():
    rewards = sequence(chain(2, actions=3), Alternating(), 4)[:, 1, 0]
    assert rewards.tolist() == [[0.5, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 0]]


def test_adaptive_pays_the_least_taken_action():
    class Second(js.Uniform):
        def policy(self, task, state, key):
            return jnp.zeros(task.shape).at[..., 0].set(1)

    # Action 0 wins the first tie, and action 1 every later episode.
    results = js.simulate(chain(2, actions=3), Second(), Adaptive(), episodes=10, record=[1, 10])
    assert results.reward.values.ravel().tolist() == [2, 2]
    assert results.regret.values.ravel().tolist() == [0, 16]


@pytest.mark.parametrize("adversary", [Switching(7), Drifting(5)], ids=repr)
def test_simulate_meets_the_rewards_of_the_public_protocol(adversary):
    mdp = problem("masked")
    uniform = reference.softmax(np.zeros(mdp.shape), mdp.available)
    results = js.simulate(
        mdp, js.Uniform(), adversary, episodes=40, seeds=[9, 2**32 - 1], record=[10, 40]
    )
    for seed in (9, 2**32 - 1):
        rewards = sequence(mdp, adversary, 40, seed).astype(float)
        expected = [reference.regret(mdp, [uniform] * t, rewards[:t])[0] for t in (10, 40)]
        np.testing.assert_allclose(results.regret.sel(seed=seed)[0], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        ([0.2, 0.3], (0, 1)),
        ([0.2, 0.25], (0, 1)),
        ([-0.6, -0.4], (-1, 0)),
        ([-0.5, 0.5], (-0.5, 0.5)),
        ([-2, -1], (-2, -1)),
        ([0, 0], (0, 1)),
        ([-1, -1], (-1, 0)),
        ([-3, 5], (-3, 5)),
        ([0.5, 1.5], (0.5, 1.5)),
        ([9, 9], (9, 10)),
        ([0.5, 0.5], (0, 1)),
    ],
)
def test_default_bounds_cover_the_real_pairs(values, bounds):
    mdp = js.MDP.from_layers([np.ones((1, 3, 1))], available=[[[True, False, True]]])
    table = np.array([[[values[0], 1e6, values[1]]]])
    for adversary in Fixed(table), Replay(table[None]), Replay(table[None, None]):
        assert tuple(reward_bounds(mdp, adversary)) == bounds


def test_added_states_pay_nothing_and_widen_the_bounds():
    """Ending at once pays -100; going on pays -1 and then -1."""
    layers = [
        tables.dense_table("first", np.eye(2)[None], None, "layer 0"),
        tables.dense_table("last", np.ones((2, 2, 1)), [[True, False], [True, True]], "layer 1"),
    ]
    mdp = js.MDP.from_tables(layers, 0, added=[[False], [True, False]])
    rewards = np.array([[[-100, -1], [0, 0]], [[55, 0], [-1, -1]]])
    results = js.simulate(mdp, {"U": js.Uniform(), "O": js.OREPS()}, Fixed(rewards), episodes=1000)
    np.testing.assert_array_equal(results.attrs["bounds"], [-100, 0])
    last = results.isel(episode=-1, seed=0)
    np.testing.assert_allclose(last.reward + last.regret, -2000, rtol=1e-6)
    assert last.reward.sel(learner="U").item() == pytest.approx(-51_000)
    assert last.regret.sel(learner="O") < 3000


@pytest.mark.parametrize("reward", [9.1, 1e9])
def test_a_constant_reward_adds_up_exactly(reward):
    results = js.simulate(
        chain(1), js.Uniform(), Fixed([[[reward] * 2]]), episodes=100_000, record=1
    )
    assert results.reward.item() == pytest.approx(100_000 * reward, rel=2e-7)
    assert results.regret.item() == 0


def test_totals_are_exact_where_the_bounds_dwarf_the_rewards():
    mdp = problem("masked")
    rewards = random_table(mdp)
    uniform = reference.softmax(np.zeros(mdp.shape), mdp.available)
    regret, reward = reference.regret(mdp, [uniform], rewards[None])
    found = js.run(mdp, js.Uniform(), Fixed(rewards, (-1e4, 1)), KEY, episodes=100_000)
    assert found.reward == pytest.approx(1e5 * reward, rel=1e-6)
    assert found.regret == pytest.approx(1e5 * regret, abs=0.1 * reward)


@pytest.mark.parametrize("leading", [(50,), (4, 50)])
def test_a_memory_map_is_streamed_in_windows(leading, tmp_path, monkeypatch):
    mdp = problem("masked")
    np.save(tmp_path / "rewards.npy", random_table(mdp, 0, *leading))
    mapped = np.load(tmp_path / "rewards.npy", mmap_mode="r")
    whole = js.simulate(mdp, js.MDPExp3(), Replay(jnp.asarray(mapped), (0, 1)), seeds=[3, 1])
    monkeypatch.setattr(
        streaming, "WINDOW_BYTES", 7 * 8 * mapped[0].reshape(-1, *mdp.shape)[0].size
    )
    sent, part = [], engines.window_of
    monkeypatch.setattr(engines, "window_of", lambda *call: sent.append(call[-1]) or part(*call))
    streamed = js.simulate(mdp, js.MDPExp3(), Replay(mapped, (0, 1)), seeds=[3, 1])
    np.testing.assert_allclose(streamed.regret, whole.regret, atol=1e-5)
    assert 0 < max(sent) <= 7


def test_traced_rewards_need_bounds():
    mdp = problem("dense")

    def reward(table, bounds):
        return js.run(mdp, js.Uniform(), Fixed(table, bounds), KEY, episodes=3).reward

    table = random_policy(mdp)
    with pytest.raises(ValueError, match="explicit bounds"):
        jax.grad(reward)(table, None)
    q = js.occupancy(mdp, js.policy_of(mdp, np.zeros(mdp.shape)))
    np.testing.assert_allclose(jax.grad(reward)(table, (-2, 2)), 3 * q, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda go: go(Replay(np.zeros((5, 1, 1, 2))), episodes=6), "6 episodes .* holds only 5"),
        (lambda go: go(Replay(np.zeros((3, 5, 1, 1, 2))), seeds=[3]), "seed 3 .* rows for 3 seeds"),
        (lambda go: go(Replay(np.zeros((5, 1, 2, 2)))), r"\(1, 1, 2\), not \(1, 2, 2\)"),
        (lambda go: Replay(np.zeros((1, 1, 2))), r"\[T, L, S, A\] or \[seeds, T, L, S, A\]"),
        (lambda go: go(Fixed(np.zeros((2, 2))), episodes=1), "Fixed's rewards must have shape"),
        (lambda go: Fixed([[[0, 1]]], bounds=(1, 1)), "low < high"),
        (lambda go: go(Fixed([[[1e9, 1e9 + 1]]]), episodes=1), "float32 cannot tell"),
        (lambda go: go(Bernoulli([[[0.5, 1.2]]]), episodes=1), "state 0, action 1 has 1.2"),
        (lambda go: Switching(0), "every must be a whole number"),
        (lambda go: Drifting(2.5), "every must be a whole number"),
        (lambda go: go(Switching(2)), "give episodes"),
    ],
)
def test_adversaries_that_do_not_fit_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(lambda adversary, **options: js.simulate(chain(1), js.Uniform(), adversary, **options))
