import json
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from cases import Hedge, chain, problem, random_table

import jaxssp as js
from jaxssp.adversaries import Fixed, Replay, Switching
from jaxssp.runner import compiling, sizing
from jaxssp.solvers import iteration

MDP = problem("masked")
KEY = jax.random.key(0)


def test_the_dataset_has_its_dimensions_and_settings():
    learners = {"O-REPS": js.OREPS(eta_scale=2), "FPOP": js.FPOP()}
    results = js.simulate(MDP, learners, Switching(5), episodes=50, seeds=[7, 3], record=4)
    assert results.regret.dims == ("learner", "seed", "episode")
    assert results.seed.values.tolist() == [7, 3]
    assert results.episode.values.tolist() == [13, 25, 38, 50]
    assert results.knows_transitions.values.tolist() == [True, False]
    assert results.epochs.sel(learner="O-REPS").isnull().all()
    assert (results.epochs.sel(learner="FPOP").diff("episode") >= 0).all()
    settings = json.loads(results.attrs["settings"])
    default = math.sqrt(8 * np.log(MDP.available.sum((1, 2))).sum() / (3 * 50))
    assert settings["O-REPS"]["eta"] == pytest.approx(2 * default)
    assert settings["FPOP"]["delta"] == pytest.approx(1 / 50)
    assert results.attrs["jax_version"] == jax.__version__
    assert results.attrs["stream_version"] == 1


def test_a_users_learner_agrees_with_a_plain_loop_and_with_run():
    rewards = 5 * random_table(MDP, 0, 30) - 2
    seen = np.cumsum(np.nan_to_num((rewards + 2) / 5), axis=0)
    policies = [reference.softmax(0.4 * total, MDP.available) for total in [0 * seen[0], *seen]]
    regret, reward = reference.regret(MDP, policies[:-1], rewards)

    adversary = Replay(rewards, (-2, 3))
    results = js.simulate(MDP, Hedge(0.4), adversary, seeds=2, record=1, policies=True)
    np.testing.assert_allclose(results.regret, regret, atol=5e-5)
    np.testing.assert_allclose(results.reward, reward, atol=5e-5)
    np.testing.assert_allclose(results.policy[0, 1], policies[-1], atol=1e-5)
    single = js.run(MDP, Hedge(0.4), adversary, KEY, episodes=30)
    assert single.ok
    assert single.regret == pytest.approx(regret, abs=5e-5)
    np.testing.assert_allclose(single.state, seen[-1], atol=1e-5)


class Echo(js.Adversary):
    """Pays a random amount for the actions of the last path."""

    size: float = 2.0
    adaptive = True

    @property
    def bounds(self):
        return 0.0, self.size

    def init(self, task, key):
        return jnp.zeros(task.shape[0], jnp.int32)

    def rewards(self, task, state, episode, key):
        chosen = jax.nn.one_hot(state, task.shape[2])[:, None]
        return self.size * jax.random.uniform(key, task.shape, jnp.float32) * chosen

    def update(self, task, state, path, key):
        return path.actions


class Dice(js.Learner):
    """Plays at random, and reports what it drew and saw."""

    feedback = "bandit"

    def init(self, task, key):
        return {"key": key, "seen": jnp.zeros(()), "rate": jnp.asarray(math.sqrt(task.episodes))}

    def policy(self, task, state, key):
        return jax.nn.softmax(jax.random.normal(key, task.shape, jnp.float32), where=task.available)

    def update(self, task, state, feedback, key):
        return state | {"seen": state["seen"] + feedback.path_rewards.sum()}

    def diagnostics(self, task, state):
        return {"seen": state["seen"]}


def test_a_seed_meets_the_same_draws_alone_in_any_batch_and_in_run(monkeypatch):
    def regret(**options):
        return js.simulate(MDP, Dice(), Echo(), episodes=40, **options).isel(episode=-1).regret[0]

    alone = regret(seeds=[11], record=1).item()
    for name in ("CPU_BLOCK_RUNS", "KERNEL_BLOCK_RUNS"):
        monkeypatch.setattr(sizing, name, (4, 4))
    monkeypatch.setattr(sizing, "ACCELERATOR_BLOCK_RUNS", 4)
    sizes, engine = [], sizing.CompiledEngine
    monkeypatch.setattr(sizing, "CompiledEngine", lambda *x: sizes.append(x[1]) or engine(*x))
    batch = regret(seeds=range(29, 0, -1))
    assert max(sizes) <= 4
    keys = jax.vmap(jax.random.key)(jnp.arange(29, 0, -1))
    mapped = jax.vmap(lambda key: js.run(MDP, Dice(), Echo(), key, episodes=40).regret)(keys)
    assert batch.sel(seed=11).item() == pytest.approx(alone, abs=2e-5)
    np.testing.assert_allclose(batch, mapped, atol=2e-5)
    assert len(np.unique(batch)) == 29
    with jax.enable_x64(True):
        double = js.simulate(MDP, Dice(), Echo(), episodes=40, seeds=[11], record=1)
    assert double.regret.item() == pytest.approx(alone, abs=2e-5)
    assert double.regret.item() != float(np.float32(double.regret.item()))


def test_sampled_rewards_average_to_the_expected_reward():
    results = js.simulate(MDP, Dice(), Switching(3), episodes=200, seeds=200, record=1)
    surplus = (results.seen - results.reward).values.ravel()
    assert abs(surplus.mean()) < 4 * surplus.std() / math.sqrt(200)


def test_what_is_recorded_changes_no_result():
    def results(record):
        return js.simulate(MDP, js.OREPS(), Switching(5), episodes=90, seeds=[7, 3], record=record)

    assert results(1000).episode.values.tolist() == [*range(1, 91)]
    assert results(1000).sel(episode=[17, 64]).equals(results([64, 17]))


def test_other_seeds_and_numbers_compile_nothing(compilations):
    def call(eta, every, seeds, episodes):
        learners = {"E": js.MDPExp3(eta), "F": js.FPOP(eta, radius_scale=eta)}
        mdp = js.MDP.from_layers([np.random.dirichlet([1, 1], (1, 7)), np.ones((2, 7, 1))])
        js.simulate(mdp, learners, Switching(every), episodes=episodes, seeds=seeds, record=every)
        js.simulate(mdp, Hedge(eta), Switching(every), episodes=20, seeds=seeds)

    call(0.1, 5, 3, 20)
    assert compilations
    compilations.clear()
    call(1, 7, [100, 5, 2**32 - 1], 300)
    call(np.float32(0.3), np.int64(2), np.arange(3), 10)
    assert not compilations


def test_switches_give_the_regret_against_a_policy_per_stretch():
    rewards = np.nan_to_num(random_table(MDP, 0, 30))
    results = js.simulate(MDP, js.Uniform(), Replay(rewards), switches=[20, 7], record=[7, 15, 30])
    model = reference.arrays(MDP)
    cuts = [[0, 7], [0, 7, 15], [0, 7, 20, 30]]
    best = [
        sum(reference.best_value(*model, part.sum(0)) for part in np.split(rewards, edges)[1:-1])
        for edges in cuts
    ]
    np.testing.assert_allclose((results.regret + results.reward)[0, 0], best, rtol=1e-6)


@pytest.mark.parametrize("kind", ["masked", "sparse"])
def test_a_stack_gives_entry_i_to_seed_i(kind, float64):
    mdps = [problem(kind, seed) for seed in range(5)]
    stack, seeds = js.MDP.stack(mdps), [4, 0, 2, 1]
    learners = {"O": js.OREPS(feedback="bandit"), "F": js.FPOP(radius_scale=0.05), "H": Hedge()}
    results = js.simulate(stack, learners, Switching(4), episodes=50, seeds=seeds, record=1)
    keys = jax.vmap(jax.random.key)(jnp.arange(5))
    for name, learner in learners.items():
        runs = jax.vmap(lambda m, k, x=learner: js.run(m, x, Switching(4), k, episodes=50))(
            stack, keys
        )
        np.testing.assert_allclose(
            results.regret.sel(learner=name)[:, 0], runs.regret[np.array(seeds)], atol=1e-7
        )
    alone = js.run(mdps[2], Hedge(), Switching(4), keys[2], episodes=50)
    assert results.regret.sel(learner="H", seed=2).item() == pytest.approx(float(alone.regret))


class Broken(js.Uniform):
    """From its fifth episode on, one state has the given row."""

    row: object = None

    def init(self, task, key):
        return 0

    def policy(self, task, state, key):
        even = jnp.full(task.shape, 0.5)
        return jnp.where(state >= 4, even.at[1, 0].set(self.row), even)

    def update(self, task, state, feedback, key):
        return state + 1

    def diagnostics(self, task, state):
        return {}


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ([0.5, 0.4], "sum to 0.9, not 1"),
        ([1.5, -0.5], "negative probability -0.5"),
        ([np.nan, 1], "NaN"),
    ],
)
def test_an_invalid_policy_is_an_error(row, why):
    learner = Broken(np.array(row))
    place = "learner 'mine', seed 6, episode 5: the policy at layer 1, state 0 is invalid"
    with pytest.raises(js.SimulationError, match=f"{place}.*{why}"):
        js.simulate(chain(2), {"mine": learner}, Switching(2), episodes=9, seeds=[6])
    found = js.run(chain(2), learner, Switching(2), KEY, episodes=9)
    assert (bool(found.ok), bool(np.isnan(found.regret)), bool(np.isnan(found.reward))) == (
        False,
        True,
        True,
    )


def test_mass_on_an_unavailable_action_is_an_error():
    mdp = js.MDP.from_layers([np.ones((1, 2, 1))] * 2, available=[[[True, False]], [[True, True]]])
    with pytest.raises(js.SimulationError, match=r"available actions sum to 0\.5"):
        js.simulate(mdp, Broken(np.array([0.5, 0.5])), Switching(2), episodes=9)


@pytest.mark.parametrize(("value", "shown"), [(1.5, "1.5"), (np.nan, "NaN"), (-np.inf, "-inf")])
def test_a_bad_reward_is_an_error(value, shown):
    rewards = np.full((3, 9, 2, 1, 2), 0.5)
    rewards[2, 6, 1, 0, 1] = value
    message = f"'Uniform', seed 2, episode 7: .* layer 1, state 0, action 1 is {shown}, .*bounds"
    with pytest.raises(js.SimulationError, match=message):
        js.simulate(chain(2), js.Uniform(), Replay(rewards, (0, 1)), seeds=3)
    keys = jax.vmap(jax.random.key)(jnp.arange(4))
    runs = jax.vmap(
        lambda k: js.run(chain(2), js.Uniform(), Replay(rewards, (0, 1)), k, episodes=9)
    )
    assert runs(keys).ok.tolist() == [True, True, False, False]  # the last seed has no row


def test_a_solver_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(iteration, "most_sweeps", lambda depth: 1)
    mdp = js.problems.random_layered(3, 5, 6)  # a shape for which nothing is compiled yet
    with pytest.raises(js.SimulationError, match=r"'OREPS', seed 0, episode 1: .*did not converge"):
        js.simulate(mdp, js.OREPS(), Switching(2), episodes=9)


def test_a_nan_inside_a_learner_is_an_error():
    with pytest.raises(js.SimulationError, match=r"'MDPExp3', seed 0, episode .*NaN"):
        js.simulate(chain(2), js.MDPExp3(1e38, eta_scale=1e38), Switching(2), episodes=9)


def test_a_learner_cannot_see_what_its_setting_hides():
    class Peeking(Hedge):
        def policy(self, task, state, key):
            return js.plan(task.mdp, state).policy

    class Blind(Hedge):
        feedback = "bandit"

    class Spying(js.Adversary):
        def rewards(self, task, state, episode, key):
            return jnp.zeros(task.shape)

        def update(self, task, state, path, key):
            assert path is None
            return state

    with pytest.raises(AttributeError, match="Peeking does not know the transitions"):
        js.simulate(MDP, Peeking(), Spying(), episodes=2)
    with pytest.raises(AttributeError, match="bandit feedback"):
        js.simulate(MDP, Blind(), Spying(), episodes=2)
    with pytest.raises(AttributeError, match="Hedge does not know the transitions"):
        js.OREPS().init(js.Task(MDP, Hedge(), episodes=2), KEY)
    assert js.run(MDP, Hedge(), Spying(), KEY, episodes=2).ok


def test_a_hidden_task_holds_no_probabilities_and_shows_no_support():
    mdp = problem("sparse")
    other = js.Task(mdp, Hedge(), episodes=5).model()
    tasks = [js.Task(m, Hedge(), episodes=5) for m in (mdp, other)]
    # Counts are kept in the slots of the successor lists, which no public name shows.
    leaves = ([x for x in jax.tree.leaves(task) if x is not mdp.successors] for task in tasks)
    for ours, theirs in zip(*leaves, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(other.dense_transitions()[0, 0, mdp.available[0, 0], :9], 1 / 9)


def test_mistakes_in_a_users_class_are_named():
    class Flat(Hedge):
        def policy(self, task, state, key):
            return state[0]

    class Growing(Hedge):
        def update(self, task, state, feedback, key):
            return state, feedback.states

    class Wordy(Hedge):
        def diagnostics(self, task, state):
            return {"regret": 1.0}

    for learner, message in [
        (Flat(), "the policy of Flat must have shape [L, S, A]"),
        (Growing(), "Growing.update must return a state like that of init"),
        (Wordy(), "a diagnostic cannot be called 'regret'"),
        (js.Learner(), "must define init"),
        (Hedge, "write Hedge(...)"),
    ]:
        with pytest.raises((TypeError, ValueError, NotImplementedError), match=re.escape(message)):
            js.simulate(MDP, learner, Switching(2), episodes=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [1, 2, 1]}, "1 is given twice"),
        ({"seeds": [2**32]}, "from 0 to 4,294,967,295, not 4294967296"),
        ({"seeds": [-1]}, "not -1"),
        ({"seeds": [0.5]}, "not 0.5"),
        ({"seeds": []}, "seeds is empty"),
        ({"seeds": 0}, "seeds must be a whole number"),
        ({"seeds": 10**12}, r"would need [\d,.]+ TB .*lower `seeds` or `record`"),
        ({"seeds": range(10**12)}, "would need"),
        ({"episodes": 2**31}, "from 1 to 2,147,483,647"),
        ({"record": [0]}, "record must hold whole numbers from 1 to 10"),
        ({"record": [11]}, "not 11"),
        ({"switches": [11]}, "switches"),
    ],
)
def test_bad_requests_are_refused_before_any_work(options, message, compilations):
    with pytest.raises(ValueError, match=message):
        js.simulate(MDP, js.Uniform(), Switching(2), **{"episodes": 10} | options)
    assert not compilations


def test_a_run_that_cannot_fit_is_refused_before_any_work(monkeypatch, compilations):
    monkeypatch.setattr(sizing.Team, "budget", 1e9)
    mdp = js.MDP.unroll(
        np.full((300, 4, 300), 1 / 300), layout="state-first", horizon=5000, start=0
    )
    with pytest.raises(ValueError, match=r"one run of 'FPOP' .* would need [\d.]+ GB"):
        js.simulate(mdp, js.FPOP(), Switching(2), episodes=10)
    assert not compilations


def test_blocks_shrink_until_the_compilers_own_count_fits(monkeypatch):
    class Greedy(Hedge):
        def update(self, task, state, feedback, key):
            return state + jnp.sort(jax.random.uniform(key, (50_000,)))[0]

    sizes, engine = [], sizing.CompiledEngine
    monkeypatch.setattr(
        sizing, "CompiledEngine", lambda *call: sizes.append(call[1]) or engine(*call)
    )
    monkeypatch.setattr(sizing.Team, "budget", 3e6)
    monkeypatch.setattr(sizing.Team, "everyone", 1)
    results = js.simulate(chain(1), Greedy(), Fixed([[[0, 1]]]), episodes=2, seeds=32, record=1)
    assert sizes[-1] * 200_000 < 3e6 < sizes[0] * 200_000
    np.testing.assert_allclose(results.regret, 1)


def test_the_progress_bar_counts_seed_episodes(capsys):
    js.simulate(MDP, js.Uniform(), Switching(7), episodes=40, seeds=2, progress=True)
    assert "80.0/80.0" in capsys.readouterr().err
    js.simulate(MDP, js.Uniform(), Switching(7), episodes=40, seeds=2)
    assert not capsys.readouterr().err


def test_a_compiler_option_that_xla_has_dropped_is_left_out(monkeypatch):
    monkeypatch.setitem(compiling.CPU_OPTIONS, "xla_cpu_no_such_option", True)
    results = js.simulate(chain(1), js.Uniform(), Fixed([[[0, 1]]]), episodes=4, record=1)
    assert results.regret.item() == 2
