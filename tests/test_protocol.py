"""Built-in learners are written as users' are, and the game trusts neither."""

import ast
import importlib.util
import inspect
import json
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Hedge, chain, problem, random_policy, random_table
from family import learner_classes
from released_draws import draws

import jaxssp as js
from jaxssp import parts
from jaxssp.adversaries import Fixed, Switching
from jaxssp.backend import kernel
from jaxssp.runner import program

MDP, ARMS, KEY = problem("masked"), chain(1), jax.random.key(0)
SECOND_PAYS = Fixed([[[0, 1]]])


@pytest.mark.parametrize("cls", learner_classes().values())
def test_a_built_in_file_uses_public_names_alone(cls):
    assert {"init", "policy", "update"} <= set(vars(cls))
    public = {"jaxssp": js.__all__, "jaxssp.parts": parts.__all__}
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(cls)))):
        if isinstance(node, ast.Import):
            assert not [name for name in node.names if name.name.startswith("jaxssp.")]
        elif isinstance(node, ast.ImportFrom) and (node.level or "jaxssp" in node.module):
            assert {name.name for name in node.names} <= set(public[node.module])
        elif isinstance(node, ast.Attribute):
            assert node.attr == "_replace" or not node.attr.startswith("_")
            assert getattr(node.value, "id", None) != "parts" or node.attr in parts.__all__


def test_every_part_is_documented():
    described = [getattr(parts, name) for name in parts.__all__ if name != "Number"]
    assert [x for x in described if callable(x) and not x.__doc__] == []


def kernel_of(learner, mdp=MDP):
    """The traced kernel that advances a block."""
    seeds, bounds = np.zeros((2, 4), np.uint32), np.array([[0.0], [1.0]])
    batch = program.Batch.of(mdp, learner, Switching(3), 10, bounds, seeds)

    def play():
        return program.advance(program.begin(batch), batch, program.Chunk.empty())

    return jax.make_jaxpr(kernel.as_one_kernel(play, updates_first=False))()


@pytest.mark.parametrize("name", ["MDPExp3", "OREPS", "FPOP"])
def test_a_copy_of_the_file_compiles_to_the_same_program(name, tmp_path, monkeypatch):
    path = shutil.copy(inspect.getfile(getattr(js, name)), tmp_path)
    spec = importlib.util.spec_from_file_location("my_copy", path)
    monkeypatch.setitem(sys.modules, "my_copy", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["my_copy"])
    ours, theirs = getattr(js, name)(), getattr(sys.modules["my_copy"], name)()
    assert str(kernel_of(theirs)) == str(kernel_of(ours))
    assert theirs.bound(MDP, episodes=100) == ours.bound(MDP, episodes=100)


class ShortExp3(Hedge):
    knows_transitions = True

    def update(self, task, state, feedback, key):
        return state + js.evaluate(task.mdp, feedback.policy, feedback.rewards).action_values


class ShortLeader(Hedge):
    knows_transitions = True

    def policy(self, task, state, key):
        return js.plan(task.mdp, state).policy


class ColdOREPS(Hedge):
    knows_transitions = True

    def policy(self, task, state, key):
        return js.project(task.mdp, self.eta * state).policy


@pytest.mark.parametrize(
    ("short", "built_in"),
    [
        (ShortExp3(), js.MDPExp3(0.1)),
        (ShortLeader(), js.FollowTheLeader()),
        (ColdOREPS(), js.OREPS(0.1)),
    ],
    ids=["MDPExp3", "FollowTheLeader", "OREPS"],
)
def test_a_few_lines_on_the_pure_functions_are_one_kernel_too(short, built_in):
    assert kernel.fits_one_kernel(kernel_of(short))
    learners = {"short": short, "built-in": built_in}
    regret = js.simulate(MDP, learners, js.adversaries.Drifting(4), episodes=20, seeds=8).regret
    np.testing.assert_allclose(regret[0], regret[1], atol=2e-3)


def test_the_game_and_a_learner_evaluate_the_played_policy_once():
    def passes(learner):
        return str(kernel_of(learner, problem("deep"))).count("reverse=True")

    class Recomputing(js.MDPExp3):
        def update(self, task, state, feedback, key):
            return state.improved(task, 0.1, feedback.policy, feedback.rewards / 2)

    assert passes(js.MDPExp3()) == passes(js.Uniform()) == passes(Recomputing()) - 1


def test_a_subclass_is_scored_on_what_it_plays():
    class Stubborn(js.MDPExp3):
        """Its weights learn the second arm, and it evaluates them, but it plays the first."""

        def policy(self, task, state, key):
            return jnp.array([[[1.0, 0.0]]])

        def update(self, task, state, feedback, key):
            return state.improved(task, 1.0, state.policy(task), feedback.rewards)

    assert js.simulate(ARMS, Stubborn(), SECOND_PAYS, episodes=9, record=1).regret.item() == 9


def test_a_policy_that_comes_straight_from_a_part_is_checked_too():
    class Confused(js.OREPS):
        def policy(self, task, state, key):
            return state.occupancy(task)

    with pytest.raises(js.SimulationError, match=r"layer 0, state 0 is invalid: .* sum to 0\.3,"):
        js.simulate(MDP, Confused(), Switching(3), episodes=2)


def test_importance_weights_use_the_policy_that_was_played():
    learner, told = js.MDPExp3(0.5, "bandit"), ([0], [1], [0.0])
    task = js.Task(ARMS, learner, episodes=9)
    for policy, chance in (None, 0.5), ([[[0.9, 0.1]]], 0.1):
        state = learner.update(
            task, learner.init(task, KEY), js.Feedback(*told, policy=policy), KEY
        )
        first, second = learner.policy(task, state, KEY).ravel()
        assert np.log(second / first) == pytest.approx(-0.5 / chance, rel=1e-5)


def test_with_full_information_a_held_learner_ignores_what_was_played():
    learner, rewards = js.MDPExp3(0.5), np.nan_to_num(random_table(MDP))
    task, path = js.Task(MDP, learner, episodes=9), js.sample_path(MDP, random_policy(MDP), KEY)
    alone, held = (
        learner.update(
            task, learner.init(task, KEY), js.Feedback(*path, rewards[:, 0, 0], rewards, x), KEY
        )
        for x in (None, random_policy(MDP))
    )
    np.testing.assert_array_equal(learner.policy(task, alone, KEY), learner.policy(task, held, KEY))


def test_a_subclass_has_no_bound_unless_it_states_one():
    class Faster(js.OREPS):
        def with_defaults(self, task):
            return parts.with_rate(self, 0.25)

    class Stated(Faster):
        unit_bound = js.OREPS.unit_bound

    assert "no bound" in Faster().bound(ARMS, episodes=80).reason
    assert Stated().bound(ARMS, episodes=80).value == pytest.approx(4 * np.log(2) + 80 / 32)


class Mixed(js.Learner):
    """Plays the average of the learners that it holds, and of uniform play at the share `eta`."""

    inner: js.Learner
    others: tuple = ()
    eta: float = 0.0
    knows_transitions = True

    def init(self, task, key):
        return [x.init(task, key) for x in (self.inner, *self.others)]

    def policy(self, task, state, key):
        each = [
            x.policy(task, s, key) for x, s in zip((self.inner, *self.others), state, strict=True)
        ]
        return (1 - self.eta) * sum(each) / len(each) + self.eta / 2

    def update(self, task, state, feedback, key):
        pairs = zip((self.inner, *self.others), state, strict=True)
        return [x.update(task, s, feedback, key) for x, s in pairs]


def hedges_regret(eta, episodes=6):
    return (1 / (1 + np.exp(eta * np.arange(episodes)))).sum()


@pytest.mark.parametrize(
    ("key", "regret"),
    [
        ("mix.inner.eta", lambda x: (hedges_regret(x) + hedges_regret(2)) / 2),
        ("mix.others.0.eta", lambda x: (hedges_regret(1) + hedges_regret(x)) / 2),
        ("mix.eta", lambda x: (1 - x) * (hedges_regret(1) + hedges_regret(2)) / 2 + 3 * x),
        ("eta", lambda x: (1 - x) * hedges_regret(x) + 3 * x),
        ("eta_scale", lambda x: (hedges_regret(x) + hedges_regret(2)) / 2),
    ],
)
def test_a_sweep_reaches_the_learners_that_a_wrapper_holds(key, regret):
    wrapper, values = Mixed(js.MDPExp3(1), (Hedge(2),)), [0.25, 0.5]
    results = js.simulate(
        ARMS, {"mix": wrapper}, SECOND_PAYS, episodes=6, record=1, sweep={key: values}
    )
    np.testing.assert_allclose(results.regret.values.ravel(), [*map(regret, values)], rtol=1e-5)
    assert '"swept"' in results.attrs["settings"]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"Mixed.inner.eta": [-1]}, "MDPExp3's eta must be"),
        ({"eta": [0.1], "Mixed.inner.eta": [0.2]}, "set the same setting"),
        ({"Mixed.inner.etta": [1]}, "did you mean 'Mixed.inner.eta'"),
    ],
)
def test_a_bad_sweep_of_a_held_learner_is_refused(sweep, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(ARMS, Mixed(js.MDPExp3()), SECOND_PAYS, episodes=6, sweep=sweep)


def test_a_diagnostic_named_like_a_swept_setting_is_refused_before_any_work(compilations):
    class Reporting(Hedge):
        def diagnostics(self, task, state):
            return {"eta": self.eta}

    with pytest.raises(ValueError, match="has a diagnostic called 'eta'"):
        js.simulate(ARMS, Reporting(), SECOND_PAYS, episodes=6, sweep={"eta": [1.0, 2.0]})


def test_a_failure_is_reported_from_anywhere_in_a_state():
    class Tiring(Hedge):
        def init(self, task, key):
            return super().init(task, key), parts.Status.watching_for("it got tired")

        def policy(self, task, state, key):
            return super().policy(task, state[0], key)

        def update(self, task, state, feedback, key):
            return state[0] + feedback.rewards, state[1].requiring(state[0].max() < 3)

    wrapper = Mixed(js.OREPS(), (Tiring(),))
    with pytest.raises(js.SimulationError, match="seed 0, episode 4: it got tired"):
        js.simulate(ARMS, wrapper, SECOND_PAYS, episodes=6)


def test_the_number_of_episodes_is_compiled_in_only_if_it_is_read(compilations):
    class Tuned(Hedge):
        def diagnostics(self, task, state):
            return {"horizon": task.sizes.episodes}

    class Sized(Hedge):
        def diagnostics(self, task, state):
            return {"horizon": jnp.ones(task.episodes).sum()}

    for learner, compiles_again in (Tuned(), False), (Sized(), True):
        for episodes in (3, 5):
            compilations.clear()
            results = js.simulate(ARMS, learner, SECOND_PAYS, episodes=episodes, record=1)
            assert results.horizon.item() == episodes
        assert bool(compilations) == compiles_again


def test_a_subclass_with_its_own_rewards_is_asked_for_them_in_every_episode():
    class Rising(Fixed):
        def rewards(self, task, state, episode, key):
            return super().rewards(task, state, episode, key) * episode / 10

    results = js.simulate(ARMS, js.Uniform(), Rising([[[0, 1]]]), episodes=5, record=1)
    assert results.regret.item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "learner", [js.FPOP(), js.OPPO(), js.UCBVI(), js.MDPExp3(feedback="bandit")], ids=repr
)
def test_a_path_outside_the_mdp_is_never_counted_elsewhere(learner):
    mdp = problem("dense")  # of widths 1, 3 and 2
    task, rewards = js.Task(mdp, learner, episodes=9), np.full(mdp.shape, 0.5)
    state = learner.init(task, KEY)

    def policy_after(states, actions):
        told = js.Feedback(states, actions, rewards[:, 0, 0], rewards)
        later = learner.update(task, state, told, KEY)
        return learner.policy(task, learner.update(task, later, told, KEY), KEY)

    traced = jax.jit(policy_after)
    assert np.isfinite(traced(np.array([0, 2, 1]), np.array([1, 1, 1]))).all()
    for states, actions in [
        ([0, 3, 0], [0] * 3),
        ([0, 0, 2], [0] * 3),
        ([0] * 3, [0, -1, 0]),
        ([0] * 3, [2, 0, 0]),
    ]:
        with pytest.raises(ValueError, match=r"the path is in layer \d at .* which does not exist"):
            policy_after(np.array(states), np.array(actions))
        assert np.isnan(traced(np.array(states), np.array(actions))).any()
    with pytest.raises(ValueError, match="does not exist"):
        policy_after(np.array([0, 2**32, 0]), np.zeros(3, int))


def test_seeds_keep_the_draws_of_the_first_release():
    stored = json.loads((Path(__file__).with_name("stored") / "draws-1.json").read_text())
    found = draws()
    assert found.keys() == stored.keys()
    for name, numbers in stored.items():
        np.testing.assert_allclose(found[name], numbers, rtol=1e-9, atol=1e-9, err_msg=name)


def test_a_state_may_hold_keys_and_change_them_now_and_then():
    class Reshuffling(Hedge):
        def init(self, task, key):
            return key, jnp.zeros(task.shape)

        def policy(self, task, state, key):
            return super().policy(task, 30 * state[1], key)

        def update(self, task, state, feedback, key):
            def reshuffled():
                kept, used = jax.random.split(state[0])
                return kept, jax.random.uniform(used, task.shape)

            return parts.when(feedback.actions[0] == 0, reshuffled, state)

    game = chain(1, actions=4), Reshuffling(), Fixed([[[0, 0.2, 0.5, 1]]])
    together = js.simulate(*game, episodes=9, seeds=8, record=1).regret.values.ravel()
    alone = [js.run(*game, jax.random.key(seed), episodes=9).regret for seed in range(8)]
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert len(set(together.round(3))) > 4
