import functools

import jax
import numpy as np
import pytest
import reference
import scipy.optimize
import scipy.special
from cases import chain, random_table
from polytopes import SMALL, layer_error, polytope, small_stack

import jaxssp as js

EPISODES = 60


def persistent_rewards():
    """Ten episodes at a time, so that probabilities vanish and must come back."""
    return np.nan_to_num(random_table(polytope("dense"), 0, EPISODES // 10)).repeat(10, axis=0)


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None))
def stepped(mdp, learner):
    """The occupancy before each episode and after the last, and each step's diagnostics."""
    task, key = js.Task(mdp, learner, episodes=EPISODES), jax.random.key(0)
    path = np.zeros(mdp.shape[0], int)

    def episode(state, rewards):
        policy = learner.policy(task, state, key)
        state = learner.update(task, state, js.Feedback(path, path, path, rewards), key)
        return state, (policy, learner.diagnostics(task, state))

    rewards = np.concatenate([persistent_rewards(), np.zeros((1, *mdp.shape))])
    return jax.lax.scan(episode, learner.init(task, key), rewards)[1]


def reps_run(kind, epsilon):
    policies, report = jax.tree.map(
        lambda x: np.asarray(x, float)[SMALL.index(kind)], stepped(small_stack(), js.REPS(epsilon))
    )
    p, _, start = reference.arrays(polytope(kind))
    q = np.stack([reference.occupancy(p, start, policy) for policy in policies])
    return q, report["step_size"][:-1], report["step_kl"][:-1]


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize("epsilon", [1e-5, 1e-3, 0.1, 1.0, 50.0])
def test_reps_meets_its_limit_wherever_that_binds(kind, epsilon):
    q, sizes, reported = reps_run(kind, epsilon)
    binds = sizes < 100
    assert binds.any() or epsilon > 0.1
    assert (reported <= np.float32(epsilon)).all() and (sizes <= 100).all()
    np.testing.assert_allclose(reported[binds], epsilon, rtol=1.1e-3)
    # A probability that has underflowed in the policy hides its log from this check.
    visible = ((q[:-1] > 1e-25) | (q[1:] < 1e-9)).all(axis=(1, 2, 3))
    measured = scipy.special.kl_div(q[1:], q[:-1] + 1e-40).sum(axis=(1, 2, 3))
    assert visible.all() or epsilon >= 0.1
    np.testing.assert_allclose(measured[visible], reported[visible], atol=2e-3 * epsilon)


@pytest.mark.parametrize("kind", SMALL)
def test_reps_takes_the_oreps_step_of_the_size_that_it_reports(kind):
    q, sizes, _ = reps_run(kind, 1e-3)
    total = np.einsum("t,tlsa->lsa", sizes, persistent_rewards())
    exact, _ = reference.project(*reference.arrays(polytope(kind)), total)
    assert layer_error(q[-1], np.exp(exact)) < 1e-3


def test_reps_has_linear_regret_on_the_cycle_and_its_default_limit_is_entropy_over_episodes():
    cycle = np.tile([[1, 0], [0, 0.1], [0, 0.1]], (1600, 1)).reshape(4800, 1, 1, 2)
    results = js.simulate(
        chain(1), js.REPS(), js.adversaries.Replay(cycle), record=[1, 2400, 4800]
    ).squeeze()
    assert results.regret[-1] / 4800 == pytest.approx(0.264, abs=1e-3)
    assert results.regret[2] / results.regret[1] == pytest.approx(2, abs=0.05)
    assert results.step_kl[0] == pytest.approx(np.log(2) / 4800, rel=1.1e-3)


def test_reps_takes_the_longest_step_where_nothing_can_move():
    level = js.adversaries.Replay(np.full((4800, 1, 1, 2), 0.5), bounds=(0, 1))
    results = js.simulate(chain(1), js.REPS(), level, record=2).squeeze()
    assert (results.step_size == 100).all() and np.abs(results.regret).max() < 1e-3


ONE_HOT = np.broadcast_to(np.eye(4), (4, 4, 4))
# The same span as ONE_HOT, since a constant changes no value of the dual.
MIXED = ONE_HOT @ np.random.default_rng(0).normal(size=(4, 4)) * [1e-4, 1, 1e4, 1] + [0, 50, 0, 0]


def played(features, episodes=EPISODES):
    """Results on the stack, whose entry `i` meets seed `i`, for two rates."""
    replay = js.adversaries.Replay(persistent_rewards(), (0, 1))
    options = {"seeds": len(SMALL), "sweep": {"eta": [0.05, 0.5]}, "policies": True}
    return js.simulate(
        small_stack(), js.FeatureREPS(features), replay, episodes=episodes, **options
    )


def last_occupancy(kind, results):
    p, _, start = reference.arrays(polytope(kind))
    policy = results.policy.sel(seed=SMALL.index(kind)).values[0].astype(float)
    return reference.occupancy(p, start, policy)


@pytest.mark.parametrize("features", [ONE_HOT, MIXED], ids=["one-hot", "mixed"])
@pytest.mark.parametrize("episodes", [1, 25, EPISODES])
def test_features_that_span_all_states_give_oreps(features, episodes):
    results = played(features, episodes)
    for kind in SMALL:
        for eta in results.eta.values:
            total = eta * persistent_rewards()[:episodes].sum(axis=0)
            exact, _ = reference.project(*reference.arrays(polytope(kind)), total)
            assert layer_error(last_occupancy(kind, results.sel(eta=eta)), np.exp(exact)) < 1e-3


def feature_weights(arrays, features, log_weights):
    """The layer-normalised weights at the minimum of the restricted dual, by SciPy in float64."""
    (p, _, start), live = arrays, reference.reachable(*arrays)

    def dual(theta):
        values = np.einsum("lsf,lf->ls", features, theta.reshape(len(p), -1))
        following = np.concatenate([values[1:], 0 * values[:1]])
        tilted = log_weights + np.einsum("lsan,ln->lsa", p, following) - values[..., None]
        tilted = np.where(live, tilted, -np.inf)
        log_z = scipy.special.logsumexp(tilted, axis=(1, 2), keepdims=True)
        return start @ values[0] + log_z.sum(), tilted - log_z

    first = np.zeros(len(p) * features.shape[-1])
    return dual(scipy.optimize.minimize(lambda x: dual(x)[0], first, jac="3-point", tol=1e-8).x)[1]


@pytest.mark.parametrize("kind", ["dense", "deterministic"])
def test_fewer_features_agree_with_a_plain_minimisation(kind):
    ramp = np.broadcast_to(np.arange(4.0)[:, None], (4, 4, 1))
    features = ramp * [1, 2, 0, -1]
    features[0, 2:] = np.nan  # no such states
    (p, available, start) = arrays = reference.arrays(polytope(kind))
    total = 0.05 * persistent_rewards()[:-1].sum(axis=0)
    logits = np.maximum(feature_weights(arrays, ramp, total), -1e9)
    q = last_occupancy(kind, played(features, EPISODES - 1).sel(eta=0.05))
    assert (
        layer_error(q, reference.occupancy(p, start, reference.softmax(logits, available))) < 1e-3
    )
    assert layer_error(q, np.exp(reference.project(*arrays, total)[0])) > 1e-2
    # The reward is that of the policy under the true transitions.
    earned = played(features).reward.sel(eta=0.05, seed=SMALL.index(kind)).values[0]
    assert earned[-1] - earned[-2] == pytest.approx((q * persistent_rewards()[-1]).sum(), rel=1e-5)


def test_a_feature_that_is_not_finite_at_a_visited_state_is_an_error():
    features = ONE_HOT.copy()
    features[1, 0, 0] = np.nan
    with pytest.raises(js.SimulationError, match="features are finite"):
        played(features)


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="REPS's epsilon must be one finite number above 0"):
        js.REPS(epsilon=0)
    with pytest.raises(ValueError, match=r"shape \[L, S, F\]"):
        js.FeatureREPS(np.eye(3))
    with pytest.raises(ValueError, match=r"\[L, S, F\] = \(1, 1, 4\), not \(4, 4, 4\)"):
        js.simulate(chain(1), js.FeatureREPS(ONE_HOT), js.adversaries.Switching(5), episodes=5)


def test_a_search_refuses_to_be_differentiated():
    def regret(epsilon):
        adversary, key = js.adversaries.Switching(5), jax.random.key(0)
        return js.run(chain(1), js.REPS(epsilon), adversary, key, episodes=5).regret

    with pytest.raises(TypeError, match="REPS has no derivative"):
        jax.jacfwd(regret)(0.1)


def test_the_solver_does_not_cycle_among_rarely_visited_states():
    """Seed 2 once did in episode 37: its overshoots were too small for the dual to show them."""
    mdp, adversary = js.problems.grid(15, 15, success=0.999), js.adversaries.Switching(50)
    results = js.simulate(mdp, js.REPS(), adversary, episodes=500, seeds=[2], record=500)
    assert (
        results.step_kl <= np.log(mdp.available.sum(axis=(1, 2))).sum() / 500 * (1 + 1e-6)
    ).all()
    assert results.iterations.max() < 1000
