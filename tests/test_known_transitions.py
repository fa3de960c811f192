"""MDP-EXP3 and O-REPS, against plain float64 loops and closed forms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from cases import chain, problem, random_table

import jaxssp as js
from jaxssp.adversaries import Alternating, Fixed, Replay, Switching

KEY = jax.random.key(4)


class Recording(js.Learner):
    """Plays another learner through the public protocol, and keeps its paths."""

    inner: js.Learner
    knows_transitions = True

    def init(self, task, key):
        return self.inner.init(task, key), jnp.zeros((task.episodes, 2, task.shape[0]), int), 0

    def policy(self, task, state, key):
        return self.inner.policy(task, state[0], key)

    def update(self, task, state, feedback, key):
        inner, paths, t = state
        paths = paths.at[t].set(jnp.stack([feedback.states, feedback.actions]))
        return self.inner.update(task, inner, feedback, key), paths, t + 1


def on_path(shape, path, amounts):
    table = np.zeros(shape)
    table[np.arange(shape[0]), *path] = amounts
    return table


def plain_mdp_exp3(mdp, rewards, paths=None):
    p, available, start = reference.arrays(mdp)
    (depth, _, actions), episodes = mdp.shape, len(rewards)
    sizes = available.any(-1).sum(-1)
    constant = 8 if paths is None else 2 / sizes / actions
    eta = np.sqrt(constant * np.log(actions) / episodes) / np.arange(depth, 0, -1)
    logits = np.zeros(mdp.shape)
    for t, r in enumerate(np.nan_to_num(rewards)):
        policy = reference.softmax(logits, available)
        yield policy
        if paths is None:
            q = reference.action_values(p, policy, r)
        else:
            visited = np.arange(depth), *paths[t]
            loss_to_go = np.cumsum(1 - r[visited][::-1])[::-1]
            chance = reference.occupancy(p, start, policy)[visited]
            q = on_path(mdp.shape, paths[t], -loss_to_go / chance)
        logits = logits + eta[:, None, None] * q


def plain_oreps(mdp, rewards, paths=None, eta=None):
    model, depth = reference.arrays(mdp), mdp.shape[0]
    pairs = mdp.available.sum((1, 2))
    constant = 8 / depth if paths is None else 2 / pairs.sum()
    eta = eta or np.sqrt(constant * np.log(pairs).sum() / len(rewards))
    log_q, _ = reference.project(*model, np.zeros(mdp.shape))
    for t, g in enumerate(np.nan_to_num(rewards)):
        yield reference.softmax(np.maximum(log_q, -1e300), mdp.available)
        if paths is not None:
            visited = np.arange(depth), *paths[t]
            g = on_path(mdp.shape, paths[t], -(1 - g[visited]) / np.exp(log_q[visited]))
        log_q, _ = reference.project(*model, log_q + eta * g)


PLAIN = {js.MDPExp3: plain_mdp_exp3, js.OREPS: plain_oreps}


@pytest.mark.parametrize("kind", ["masked", "sparse", "deep"])
@pytest.mark.parametrize("cls", PLAIN)
def test_full_information_runs_agree_with_a_plain_loop(cls, kind):
    mdp = problem(kind)
    rewards = random_table(mdp, 0, 2, 70) * np.nan_to_num(random_table(mdp, 1))
    results = js.simulate(mdp, cls(), Replay(rewards, (0, 1)), seeds=2, record=[1, 33, 70])
    for seed in (0, 1):
        policies = list(PLAIN[cls](mdp, rewards[seed]))
        for t in (1, 33, 70):
            regret, reward = reference.regret(mdp, policies[:t], rewards[seed, :t])
            found = results.sel(seed=seed, episode=t).squeeze()
            # O-REPS solves each step to about 1e-4 in L1 per layer.
            allowed = (1e-6 if cls is js.MDPExp3 else 5e-5) * t * mdp.shape[0]
            assert float(found.regret) == pytest.approx(regret, abs=allowed)
            assert float(found.reward) == pytest.approx(reward, abs=allowed)


@pytest.mark.parametrize("kind", ["sparse", "deep"])
@pytest.mark.parametrize("cls", PLAIN)
def test_bandit_runs_agree_with_a_plain_loop_fed_the_same_paths(cls, kind, float64):
    mdp, learner = problem(kind), cls(feedback="bandit")
    rewards = random_table(mdp, 0, 40)
    adversary = Replay(rewards, (0, 1))
    recorded = js.run(mdp, Recording(learner), adversary, KEY, episodes=40)
    policies = PLAIN[cls](mdp, rewards, np.asarray(recorded.state[1]))
    regret, _ = reference.regret(mdp, policies, rewards)
    native = js.simulate(mdp, learner, adversary, seeds=[4, 5, 6, 7], record=1).regret.sel(seed=4)
    assert float(recorded.regret) == pytest.approx(regret, abs=1e-7)
    assert native.item() == pytest.approx(regret, abs=1e-7)


def fork():
    return js.MDP.from_layers([np.eye(2)[None], np.ones((2, 2, 1))])


def test_probabilities_that_underflow_come_back():
    """The right branch falls to e^-300, far below float32's range, and then wins."""
    mdp, rewards = fork(), np.zeros((900, 2, 2, 2))
    rewards[:300, 0, 0, 0] = rewards[:300, 1, 0, :] = 1
    rewards[300:, 1, 1, 1] = rewards[300:, 0, 0, 1] = 1
    oreps = reference.regret(mdp, plain_oreps(mdp, rewards, eta=1.0), rewards)[0]

    logits, policies = np.zeros(mdp.shape), []
    for r in rewards:
        policies.append(reference.softmax(logits, mdp.available))
        logits = logits + reference.action_values(reference.arrays(mdp)[0], policies[-1], r)
    assert policies[300][0, 0, 1] < 1e-100 < 0.99 < policies[-1][0, 0, 1]

    learners = {"O-REPS": js.OREPS(1.0), "MDP-EXP3": js.MDPExp3(1.0)}
    found = js.simulate(mdp, learners, Replay(rewards), record=1).regret.values.ravel()
    np.testing.assert_allclose(
        found, [oreps, reference.regret(mdp, policies, rewards)[0]], atol=2e-3
    )


@pytest.mark.parametrize(
    ("learner", "left"), [(js.OREPS(1.0), 0.5768992), (js.MDPExp3(1.0), 0.6224593)]
)
def test_one_update_in_the_users_own_loop(learner, left, float64):
    mdp, rewards = fork(), np.zeros((2, 2, 2))
    rewards[1, 0, 0] = 1
    task = js.Task(mdp, learner, episodes=10)
    feedback = js.Feedback([0, 1], [1, 0], [0, 0], rewards)
    state = learner.update(task, learner.init(task, KEY), feedback, KEY)
    assert float(learner.policy(task, state, KEY)[0, 0, 0]) == pytest.approx(left, abs=1e-7)


def test_alternating_rewards_have_their_closed_form():
    depth, episodes = 3, 1001
    learners = {"O-REPS": js.OREPS(), "MDP-EXP3": js.MDPExp3()}
    found = js.simulate(chain(depth), learners, Alternating(), episodes=episodes, record=1)
    base = math.sqrt(8 * math.log(2) / episodes)
    rates = np.array([[base] * depth, base / np.arange(depth, 0, -1)])
    expected = (1 / 4 + (episodes - 1) / 2 * np.tanh(rates / 4)).sum(axis=1)
    np.testing.assert_allclose(found.regret.values.ravel(), expected, atol=1e-3)


def test_every_learner_has_the_same_mean_regret_on_coin_flips():
    """Over all 2^T sequences, so the mean is exact."""
    episodes = 6
    heads = (np.arange(2**episodes)[:, None] >> np.arange(episodes)) & 1
    rewards = np.broadcast_to(np.eye(2)[heads][:, :, None, None], (64, episodes, 3, 1, 2))
    learners = {"O-REPS": js.OREPS(), "MDP-EXP3": js.MDPExp3(), "Uniform": js.Uniform()}
    found = js.simulate(chain(3), learners, Replay(rewards), seeds=64, record=1).regret.mean("seed")
    expected = 3 * episodes / 2 * math.comb(episodes, episodes // 2) / 2**episodes
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_regret_is_the_sum_of_advantages_along_the_best_policy():
    mdp = problem("masked")
    p, _, start = reference.arrays(mdp)
    rewards = np.nan_to_num(random_table(mdp, 3, 70))
    best = np.asarray(js.plan(mdp, rewards.sum(0)).policy)
    advantages = 0
    for policy, r in zip(plain_mdp_exp3(mdp, rewards), rewards, strict=True):
        found = js.evaluate(mdp, policy, r)
        advantages += np.asarray(found.action_values - found.values[..., None], float)
    regret = js.run(mdp, js.MDPExp3(), Replay(rewards), KEY, episodes=70).regret
    assert regret == pytest.approx(
        (reference.occupancy(p, start, best) * advantages).sum(), abs=1e-4
    )


def test_small_rewards_are_rescaled():
    arms = Fixed([[[0, 0.01]]], bounds=(0, 0.01))
    results = js.simulate(chain(1), js.OREPS(), arms, episodes=10_000, record=1)
    assert results.regret.item() == pytest.approx(0.30, abs=0.005)
    np.testing.assert_array_equal(results.attrs["bounds"], [0, 0.01])


def test_the_grid_has_its_known_regrets():
    learners = {"FPOP": js.FPOP(confidence="latest"), "O-REPS": js.OREPS(), "Uniform": js.Uniform()}
    mdp = js.problems.grid(10, 10)
    results = js.simulate(mdp, learners, Switching(50), episodes=10_000, seeds=64, record=1)
    regret = results.regret.squeeze("episode")
    # The known values are means of 16 other seeds.
    error = regret.std("seed") * math.sqrt(1 / 16 + 1 / 64)
    assert (abs(regret.mean("seed") - np.array([-950, 650, 5700])) < 4 * error).all()


@pytest.mark.parametrize("cls", PLAIN)
def test_a_million_float32_episodes_keep_their_accuracy(cls):
    """The loser sinks by hundreds of nats in small steps, and must return on time."""

    class Turning(js.Adversary):
        def rewards(self, task, state, episode, key):
            early = jnp.array([[[0.3, 0.1], [0, 0]], [[0.7, 0.6], [0.2, 0.3]]])
            late = jnp.array([[[0.1, 0.8], [0, 0]], [[0.1, 0.3], [0.9, 0.4]]])
            return jnp.where(episode < 500_000, early, late)

    mdp = js.MDP.from_layers([[[[0.9, 0.1], [0.2, 0.8]]], np.ones((2, 2, 1))])
    single = js.run(mdp, cls(), Turning(), KEY, episodes=10**6)
    with jax.enable_x64(True):
        double = js.run(mdp, cls(), Turning(), KEY, episodes=10**6)
    assert abs(float(single.regret) - float(double.regret)) < 2e-6 * float(double.reward)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.OREPS(eta=-1), "OREPS's eta must be one finite number of at least 0, not -1"),
        (lambda: js.OREPS(eta=[0.1, 0.2]), "one finite number"),
        (lambda: js.MDPExp3(eta_scale=np.nan), "eta_scale"),
        (lambda: js.MDPExp3(feedback="Bandit"), "'full' or 'bandit', not 'Bandit'"),
        (lambda: js.MDPExp3(alpha=0), "alpha"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
