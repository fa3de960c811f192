import numpy as np
import pytest

import jaxssp as js

gym = pytest.importorskip("gymnasium")

# Without a version, an id stands for the newest that is installed.
pytestmark = pytest.mark.filterwarnings("ignore:.*latest versioned environment")


@pytest.mark.parametrize(
    ("name", "horizon", "shape", "value"),
    [
        ("FrozenLake-v1", None, (100, 17, 4), 0.7441902878),
        ("FrozenLake8x8-v1", None, (200, 65, 4), 0.9132201502),
        ("Taxi", None, (200, 501, 6), 7.93),
        ("CliffWalking", 20, (20, 49, 4), -13),
    ],
)
def test_known_values(name, horizon, shape, value, float64):
    mdp, rewards = js.from_gymnasium(gym.make(name), horizon=horizon)
    assert mdp.shape == rewards.shape == shape
    assert js.plan(mdp, rewards).value == pytest.approx(value, abs=1e-9)
    assert mdp.added.sum() == mdp.added[:, -1].sum() == mdp.available[:, -1].sum() == shape[0]
    assert not rewards[:, -1].any()


def test_frozen_lake_in_float32():
    assert js.plan(*js.from_gymnasium("FrozenLake-v1")).value == pytest.approx(0.74419029, abs=1e-5)


def test_the_plan_earns_its_value_in_the_environment():
    env = gym.make("CliffWalking", is_slippery=True, max_episode_steps=20)
    best = js.plan(*js.from_gymnasium(env))
    # Away from the plan at first, so that the cliff's rewards count too.
    policy = np.asarray(best.policy).copy()
    policy[:3, :-1] = np.eye(4)[1]
    mdp, rewards = js.from_gymnasium(env)
    totals = np.zeros(400)
    for episode in range(len(totals)):
        state, _ = env.reset(seed=episode)
        for k in range(20):
            state, reward, ended, *_ = env.step(int(policy[k, state].argmax()))
            totals[episode] += reward
            if ended:
                break
    assert abs(totals.mean() - js.evaluate(mdp, policy, rewards).value) < 4 * totals.std() / 20


def test_results_keep_the_units_of_negative_rewards():
    mdp, rewards = js.from_gymnasium("CliffWalking", horizon=21)
    results = js.simulate(mdp, js.Uniform(), js.adversaries.Fixed(rewards), episodes=10)
    assert results.bounds.tolist() == [-100, 0]
    np.testing.assert_allclose((results.regret + results.reward)[0, 0], -13 * results.episode, 1e-4)


def test_the_horizon_is_the_tightest_limit():
    env = gym.make("FrozenLake-v1", max_episode_steps=7)
    assert js.from_gymnasium(env)[0].shape[0] == 7
    assert js.from_gymnasium(gym.wrappers.TimeLimit(env, 9))[0].shape[0] == 7
    assert js.from_gymnasium(env, horizon=30)[0].shape[0] == 30


def test_end_states_need_no_label():
    mdp, _ = js.from_gymnasium("FrozenLake-v1", horizon=2)
    table = mdp.with_labels("abcdefghijklmnop", "LDRU")
    assert table.state_labels[1, -2:].tolist() == ["p", "(end)"]
    assert table.action_labels[1, -2:].tolist() == [[*"LDRU"], ["(wait)", "", "", ""]]


def test_what_the_table_does_not_show_is_refused():
    for env, message in [
        ("CliffWalking", "no step limit"),
        ("Blackjack-v1", "does not publish"),
        ("FrozenLak-v1", "cannot make"),
        (gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.from_gymnasium(env)
    with pytest.raises(TypeError, match="one Gymnasium environment"):
        js.from_gymnasium(gym.make_vec("FrozenLake-v1", 2))


@pytest.mark.skipif(gym.__version__.startswith("1.1."), reason="the option came with 1.2")
def test_the_fickle_passenger_is_refused():
    with pytest.raises(ValueError, match="fickle"):
        js.from_gymnasium(gym.make("Taxi", fickle_passenger=True))


@pytest.mark.parametrize("method", ["step", "reset"])
def test_a_replaced_method_is_refused(method):
    lake = gym.make("FrozenLake-v1").unwrapped
    own = {method: lambda self, *args, **kwargs: None}
    with pytest.raises(ValueError, match=f"Windy replaces the `{method}`"):
        js.from_gymnasium(type("Windy", (type(lake),), own)(), horizon=5)
    with pytest.raises(ValueError, match="the wrapper Windy"):
        js.from_gymnasium(type("Windy", (gym.ObservationWrapper,), own)(lake), horizon=5)
    setattr(lake, method, own[method])
    with pytest.raises(ValueError, match=f"replaces the `{method}`"):
        js.from_gymnasium(lake, horizon=5)


def test_a_subclass_that_only_changes_the_map_is_read():
    class Pond(type(gym.make("FrozenLake-v1").unwrapped)):
        def __init__(self):
            super().__init__(desc=["SFG"], is_slippery=False)

    assert js.plan(*js.from_gymnasium(Pond(), horizon=2)).value == 1


@pytest.mark.parametrize("base", [gym.Env, object])
def test_isd_is_the_start(base):
    class Corridor(base):
        def __init__(self):
            self.action_space, self.isd = gym.spaces.Discrete(1), [0.25, 0.75, 0]
            self.P = {s: {0: [(1.0, min(s + 1, 2), -1, s > 0)]} for s in range(3)}

        def step(self, action):
            raise NotImplementedError

    env = Corridor()
    assert js.plan(*js.from_gymnasium(env, horizon=5)).value == -1.25
    env.initial_state_distrib = [1, 0, 0]
    with pytest.raises(ValueError, match="`isd` differ"):
        js.from_gymnasium(env, horizon=5)
    env.P[1][0] = [(1.0, 3, 0, False)]
    with pytest.raises(ValueError, match=r"P\[1\]\[0\] has .* from 0 to 2"):
        js.from_gymnasium(env, horizon=5)


def test_the_goal_is_paid_on_arrival(float64):
    mdp, rewards = js.from_gymnasium("FrozenLake-v1", horizon=3)
    relabelled = mdp.with_labels("abcdefghijklmnop", "LDRU")
    for lake, goal in [(mdp, 15), (relabelled, "p")]:
        by_label = js.read_rewards({goal: 1}, lake, default=0)
        np.testing.assert_allclose(by_label[:, :15], rewards[:, :15])
