"""UC-O-REPS and UOB-REPS."""

import cases
import jax
import numpy as np
import pytest
import reference
import triples_reference

import jaxssp as js

LEARNERS = [js.UCOREPS, js.UOBREPS]
KEY = jax.random.key(0)


def draw_path(rng, p, start, policy):
    states, actions, chances = [], [], start
    for k in range(len(p)):
        states.append(rng.choice(len(chances), p=chances))
        actions.append(rng.choice(policy.shape[-1], p=policy[k, states[-1]]))
        chances = p[k, states[-1], actions[-1]]
    return np.array(states), np.array(actions)


@pytest.mark.parametrize(
    ("kind", "build", "radius_scale", "episodes"),
    [
        ("deterministic", js.UCOREPS, 0.1, 25),
        ("masked", js.UOBREPS, 0.01, 25),
        ("deep", js.UCOREPS, 0.1, 4),
        ("deep", js.UOBREPS, 0.005, 3),
    ],
)
def test_each_policy_is_that_of_the_convex_program(kind, build, radius_scale, episodes):
    mdp, rng = cases.problem(kind), np.random.default_rng(0)
    p, available, start = reference.arrays(mdp)
    learner = build(radius_scale=radius_scale, eta_scale=2.0)
    bandit = learner.feedback == "bandit"
    exact = triples_reference.Learner(available, start, 400, bandit, radius_scale, 2.0)
    task = js.Task(mdp, learner, episodes=400)
    state = learner.init(task, KEY)
    for rewards in np.nan_to_num(cases.random_table(mdp, 1, episodes)):
        states, actions = draw_path(rng, p, start, exact.policy)
        on_path = rewards[np.arange(len(p)), states, actions]
        feedback = js.Feedback(states, actions, on_path, None if bandit else rewards)
        state = learner.update(task, state, feedback, KEY)
        exact.update(states, actions, rewards)
        np.testing.assert_allclose(learner.policy(task, state, KEY), exact.policy, atol=5e-4)
    assert learner.diagnostics(task, state)["epochs"] == exact.epochs


def simulate(build, *, seeds=4, episodes=2000, **sweep):
    rewards = js.adversaries.Switching(every=500)
    mdp = cases.problem("dense")
    return js.simulate(mdp, build(), rewards, episodes=episodes, seeds=seeds, record=1, sweep=sweep)


@pytest.mark.parametrize("build", LEARNERS)
def test_extreme_settings_converge_and_a_warm_start_needs_few_sweeps(build):
    results = simulate(build, radius_scale=[0.0, 1e-3, 0.1, 1.0], eta_scale=[0.0, 1.0, 30.0, 1e3])
    assert np.isfinite(results.regret).all()
    assert results.iterations.sel(eta_scale=1.0).max() < 4
    # Its neighbours in a batch do not change a run.
    others = simulate(build, radius_scale=[0.1, 2.0, 3.0, 4.0], eta_scale=[1.0, 0.1, 0.2, 0.3])
    point = {"radius_scale": 0.1, "eta_scale": 1.0}
    np.testing.assert_array_equal(results.regret.sel(point), others.regret.sel(point))


def test_a_derivative_is_refused():
    mdp = cases.problem("dense")

    def regret(eta):
        return js.run(
            mdp, js.UCOREPS(eta=eta), js.adversaries.Alternating(), KEY, episodes=3
        ).regret

    with pytest.raises(TypeError, match="within confidence sets has no derivative"):
        jax.jacfwd(regret)(0.1)


@pytest.mark.parametrize("setting", ["eta", "delta", "radius_scale", "eta_scale", "gamma"])
def test_a_negative_setting_is_refused(setting):
    with pytest.raises(ValueError, match=f"UOBREPS's {setting} must be"):
        js.UOBREPS(**{setting: -1.0})


def test_the_bound_of_uc_oreps_is_that_of_oreps_where_there_is_nothing_to_estimate():
    chain, sizes = cases.chain(3), {"episodes": 10_000, "bounds": (0, 5)}
    known = js.OREPS().bound(chain, **sizes).value
    assert js.UCOREPS().bound(chain, **sizes).value == pytest.approx(known + 5 * 3)
    assert "radius_scale" in js.UCOREPS(radius_scale=0.5).bound(chain, **sizes).reason
    assert js.UOBREPS().bound(chain, **sizes).value is None


def test_the_bound_of_uc_oreps_adds_each_layers_model_error():
    mdp, episodes = cases.problem("dense"), 100_000
    bound = js.UCOREPS().bound(mdp, episodes=episodes)
    # Layers of 1, 3 and 2 states with 2 actions, so X = 7.
    radii = np.sqrt(2 * np.array([3, 2]) * np.log(14 * episodes**2) * [2, 6] * episodes)
    expected = np.sqrt(np.log(6 * 12 * 4) * 3 * episodes / 2) + (1 + 2**0.5) * radii @ [2, 1] + 3
    assert bound[:2] == (pytest.approx(expected), "in the mean")
