"""Learners, adversaries, readers and files on MDPs with cycles."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from chains import KINDS, MOVES, best_value, built, policy_values, ring

import jaxssp as js
from jaxssp.adversaries import Adaptive, Bernoulli, Fixed, Losses, Replay, Switching
from jaxssp.cli import main

PRIZE = np.array([[[0, 0], [0, 1.0]]])
WALK, DISCOUNTED = built("continuing", MOVES), built("discounted", MOVES)
WAIT_OR_FINISH = built("shortest_path", np.eye(2)[None].repeat(2, axis=0))


def last(mdp, learner, adversary, **options):
    results = js.simulate(mdp, learner, adversary, record=1, **options)
    return results.isel(learner=0, episode=-1)


@pytest.mark.parametrize(
    ("mdp", "learner", "regret"),
    [
        (WALK, js.MDPExp3(0.5), 2.1778484),
        (WALK, js.OREPS(0.5), 2.3036981),
        (DISCOUNTED, js.OREPS(0.5), 16.6603022),
    ],
)
def test_known_regrets_in_the_users_units_and_within_the_bound(mdp, learner, regret, float64):
    found = last(mdp, learner, Fixed(3 * PRIZE - 1), episodes=100)
    assert found.regret.item() == pytest.approx(3 * regret, abs=2e-7)
    assert (found.regret + found.reward).item() == pytest.approx(
        100 * best_value(mdp, 3 * PRIZE - 1)
    )
    assert regret < learner.bound(mdp, episodes=100).value


def test_defaults_and_bounds_are_the_stated_formulas():
    m, t, capped = 5, 1000, built("shortest_path", MOVES, max_length=7)
    k, j = (m + 1) * (m + 1 + 2 * m**2) / 8, 1 + np.log(2 * 7)
    for mdp, learner, eta, bound in [
        (WALK, js.MDPExp3(), np.sqrt(np.log(2) / (k * t)), 2 * np.sqrt(k * t * np.log(2)) + m),
        (WALK, js.OREPS(), np.sqrt(8 * np.log(4) / (11 * t)), np.sqrt(11 * t * np.log(4) / 2) + m),
        (DISCOUNTED, js.OREPS(), np.sqrt(8 * np.log(4) / t), 10 * np.sqrt(t * np.log(4) / 2)),
        (capped, js.OREPS(), np.sqrt(2 * j / t), 7 * np.sqrt(2 * j * t)),
        (WALK, js.MDPExp3(feedback="bandit"), np.sqrt(np.log(2) / (2 * m * 2 * t)), None),
    ]:
        assert learner.with_defaults(js.Task(mdp, learner, episodes=t)).eta == pytest.approx(eta)
        bounds = (-1, -0.5) if mdp is capped else (0, 1)
        assert learner.bound(mdp, episodes=t, bounds=bounds).value == pytest.approx(bound)
    assert "mix" in js.OREPS().bound(js.problems.riverswim(kind="continuing")[0], episodes=t).reason
    assert "max_length" in js.OREPS().bound(WAIT_OR_FINISH, episodes=t).reason


def test_waiting_or_finishing_has_its_closed_form_and_costs_are_scaled_but_never_shifted():
    run = js.run(
        WAIT_OR_FINISH, js.OREPS(0.1), Fixed(np.full((2, 2), -3.0)), jax.random.key(0), episodes=50
    )
    assert run.regret == pytest.approx(3 * (1 - np.exp(-5)) / (1 - np.exp(-0.1)), rel=1e-5)


def test_the_grid_and_the_ring_of_pynol_have_their_exact_totals():
    """The problems are those of PyNOL's applications/online_mdp."""
    cells = np.arange(100)
    right, down = (
        np.where(cells % 10 < 9, cells + 1, cells + 10),
        np.where(cells < 90, cells + 10, cells + 1),
    )
    right, down = (np.eye(100)[np.minimum(x, 99)] for x in (right, down))
    grid = built("shortest_path", np.stack([0.9 * right + 0.1 * down, 0.1 * right + 0.9 * down], 1))
    draws = np.random.RandomState(0)
    free = np.repeat([draws.randint(2, size=(1, 100)) for _ in range(20)], 50, axis=0)
    trading = np.broadcast_to((np.arange(1000) // 50 % 2)[:, None, None], free.shape)
    # As one stack, which compiles once. The grid's trips have one length, so the prior is idle.
    stack = js.MDP.stack([grid, ring(max_length=25 * 1000**0.25), ring()])
    costs = Losses(Replay(1.0 * (np.stack([free, trading, trading])[..., None] != np.arange(2))))
    found = last(stack, js.OREPS(1000**-0.5, prior=0.0), costs, sweep={"prior": [-1.0, 0.0]})
    assert np.allclose(found.reward[0, :2], [-7778.85, -13287.74], 0, 0.01)
    assert np.allclose(found.regret[0, :2], [567.89, 2037.74], 0, 0.01)
    assert np.allclose(found.reward[1, 1:], [-14976.03, -16816.86], 0, 0.02)


class Steady(js.Learner):
    """Plays one policy, and may look at its path without being moved by it."""

    chance: float = 0.5
    watches: bool = False

    def init(self, task, key):
        return jnp.zeros((), jnp.int32)

    def policy(self, task, state, key):
        return jnp.broadcast_to(jnp.array([1 - self.chance, self.chance]), task.shape)

    def update(self, task, state, feedback, key):
        return state + (feedback.states[0] if self.watches else 0)

    def diagnostics(self, task, state):
        return {"visits": state}


def test_a_continuing_reward_is_exact_unless_the_path_is_watched():
    position, wanted = np.array([1.0, 0]), 0
    for _ in range(40):
        position, wanted = position @ MOVES.mean(axis=1), wanted + position[1] / 2
    exact, watched = (
        last(WALK, Steady(watches=x), Fixed(PRIZE), episodes=40, seeds=512) for x in (False, True)
    )
    assert np.allclose(exact.reward, wanted)
    assert np.allclose(watched.reward, watched.visits / 2)
    assert abs(watched.reward.mean() - wanted) < 4 * watched.reward.std() / np.sqrt(512)
    assert watched.reward.std() > 1
    assert last(WALK, Steady(0.3), Adaptive(), episodes=40, seeds=8).reward.std() > 0


def test_an_improper_policy_and_a_missing_path_are_errors():
    with pytest.raises(
        js.SimulationError, match=r"chance=0\.0, seed 0, episode 1: the policy is improper"
    ):
        last(
            WAIT_OR_FINISH, Steady(), Losses(Switching(2)), episodes=3, sweep={"chance": [0.5, 0.0]}
        )
    with pytest.raises(AttributeError, match=r"no feedback\.states: an episode has a path only"):
        last(DISCOUNTED, Steady(watches=True), Switching(2), episodes=3)


class LayeredOREPS(js.OREPS):
    kinds = ("layered",)


@pytest.mark.parametrize(
    ("mdp", "learner", "adversary", "message"),
    [
        (WALK, LayeredOREPS(), Switching(2), "LayeredOREPS is not defined on a continuing MDP"),
        (WALK, js.FPOP(), Switching(2), "FPOP is not defined on a continuing MDP.* MDPExp3, OREPS"),
        (DISCOUNTED, js.FPL(), Switching(2), "DynamicOREPS, FollowTheLeader, OREPS, Uniform$"),
        (WALK, js.OREPS(feedback="bandit"), Switching(2), "needs a layered MDP"),
        (DISCOUNTED, js.Uniform(), Losses(Adaptive()), "has no path to show it"),
        (WAIT_OR_FINISH, js.OREPS(), Switching(2), "cannot be positive.*Losses"),
    ],
)
def test_what_does_not_fit_a_kind_is_refused(mdp, learner, adversary, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(mdp, learner, adversary, episodes=2)
    with pytest.raises(ValueError, match=message):
        js.run(mdp, learner, adversary, jax.random.key(0), episodes=2)


def stepped(learner, rewards, mdp=WALK):
    """Each step's policy and pair, and the last state, of a run by hand."""
    task, rng, here = js.Task(mdp, learner, episodes=len(rewards)), np.random.default_rng(0), 0
    state, policies, pairs = learner.init(task, jax.random.key(0)), [], []
    act = jax.jit(lambda state, t: learner.policy(task, state, jax.random.key(t)))
    for t, table in enumerate(rewards):
        policies.append(np.asarray(act(state, t)))
        pairs.append((here, int(rng.random() < policies[-1][0, here, 1])))
        told = js.Feedback([here], [pairs[-1][1]], [table[0][pairs[-1]]], table)
        state = learner.update(task, state, told, jax.random.key(0))
        here = rng.choice(2, p=MOVES[pairs[-1]])
    return policies, pairs, state


def test_bandit_mdp_exp3_follows_its_rule(float64):
    rewards, delay, eta = np.random.default_rng(0).random((30, 1, 2, 2)), 3, 0.05
    policies, pairs, _ = stepped(js.MDPExp3(eta, "bandit", delay=delay), rewards)
    logits, exploring = np.zeros((1, 2, 2)), eta * 2 * 2
    assert np.allclose(policies[: 2 * delay], 0.5)
    for t in range(delay, len(rewards) - delay):
        position, estimate = MOVES[pairs[t - delay]], np.zeros((1, 2, 2))
        for policy in policies[t - delay + 1 : t]:
            position = np.einsum("s,sa,sat->t", position, policy[0], MOVES)
        estimate[0][pairs[t]] = (
            rewards[t, 0][pairs[t]] / (position[:, None] * policies[t][0])[pairs[t]]
        )
        logits += eta * (estimate + MOVES @ policy_values(WALK, policies[t], estimate)[1])
        wanted = (1 - exploring) * jax.nn.softmax(logits) + exploring / 2
        assert np.allclose(policies[t + delay], wanted, 0, 1e-12)


def test_lazy_fpl_plays_the_leader_of_its_phases_start_within_its_noise():
    rewards = np.random.default_rng(1).random((60, 1, 2, 2))
    policies, _, state = stepped(js.FPL(), rewards)
    ends = np.cumsum(np.ceil(np.arange(1, 30) ** (1 / 3 - 0.01))).astype(int)
    assert state.phase.end == ends[ends > 60][0]
    assert np.allclose(policies[0], 0.5)
    choices, was_overruled = np.eye(2)[None, list(np.ndindex(2, 2))][0, :, None], False
    for t, policy in enumerate(policies[1:], 1):
        n = ends[ends <= t][-1]
        means = rewards[:n].mean(axis=0)
        bias = max((policy_values(WALK, x, means) for x in choices), key=lambda x: x[0])[1]
        q = means[0] + MOVES @ bias
        lost = q.max(axis=1) - (policy[0] * q).sum(axis=1)
        assert lost.max() <= 2 / np.sqrt(n)
        was_overruled |= lost.max() > 0
    assert was_overruled


def test_extended_value_iteration_finds_the_best_policy_of_the_best_model():
    """With two states, a ball's best row is one of its two ends."""
    task, rng = js.Task(WALK, js.UCRL2(), episodes=9), np.random.default_rng(0)
    _, pairs, state = stepped(js.UCRL2(), np.broadcast_to(PRIZE, (200, 1, 2, 2)))
    moves = np.zeros((2, 2, 2))
    np.add.at(moves, (*np.transpose(pairs[:-1]), np.transpose(pairs[1:])[0]), 1)
    assert np.array_equal(state.tally.moves[0], moves)
    for _ in range(10):
        rewards, radii = rng.random((1, 2, 2)), 0.05 + 0.5 * rng.random((1, 2, 2))
        up = np.clip(
            (moves[..., 1] / moves.sum(axis=2))[..., None] + radii[0, ..., None] * [-0.5, 0.5], 0, 1
        )
        policy, settled = state.tally.optimistic_policy(task, rewards, radii, 1e-5)
        wide = np.stack([1 - up, up], axis=-1).reshape(2, 4, 2)
        kept = np.asarray(policy[0]).repeat(2, axis=1) > 0
        gains = [
            best_value(built("continuing", wide, available=x), rewards.repeat(2, axis=2))
            for x in (None, kept)
        ]
        assert settled
        assert gains[1] == pytest.approx(gains[0], abs=1e-4)


def test_the_original_ucrl2_learns_stochastic_rewards_and_resumes(tmp_path):
    options = {"episodes": 40_000, "seeds": 4, "record": [4000, 40_000], "checkpoint": tmp_path}
    arguments = js.UCRL2(), Bernoulli(0.1 + 0.8 * PRIZE)
    results = js.simulate(WALK, *arguments, **options)
    early, late = results.regret.mean("seed")[0].values
    assert late < 4 * early < 0.1 * 40_000
    assert results.epochs.max() <= 4 * np.log2(8 * 40_000 / 4)
    assert js.simulate(WALK, *arguments, **options).identical(results)
    with pytest.raises(ValueError, match="kind was continuing and is discounted"):
        js.simulate(DISCOUNTED, {"UCRL2": js.Uniform()}, arguments[1], **options)


@pytest.mark.parametrize(
    ("kind", "learner"),
    [
        *zip(
            KINDS,
            [js.MDPExp3(feedback="bandit"), js.FollowTheLeader(), js.DynamicOREPS()],
            strict=True,
        )
    ],
)
def test_the_contract_holds(kind, learner):
    js.testing.check_learner(learner, built(kind, MOVES), episodes=12)


def test_losses_pay_minus_the_same_draws():
    mdp = js.problems.chain(2)
    gains, losses = (
        last(mdp, js.Uniform(), x, episodes=9, seeds=4) for x in (Adaptive(), Losses(Adaptive()))
    )
    assert np.allclose(gains.reward, -losses.reward)
    assert list(losses.attrs["bounds"]) == [-1, 0]
    js.testing.check_adversary(Losses(Switching(3)), mdp)


ROWS = "state,action,next_state,probability,reward\na,go,b,1,-1\nb,back,a,1,0\nb,on,b,0.5,-2\n"


def test_readers_and_problems_keep_cycles(saved):
    ending, looping = ROWS + "b,on,home,0.5,-2\n", ROWS + "b,on,a,0.5,-2\n"
    for text, options, value in [
        (ending, {"kind": "shortest_path", "max_length": 9}, -5),
        (ending, {"discount": 0.5}, -4 / 3),
        (looping, {"kind": "continuing"}, -0.5),
    ]:
        mdp, rewards = js.read_transitions(saved(text), start="a", **options)
        assert best_value(mdp, rewards) == pytest.approx(value)
        by_label = {("a", "go"): -1, ("b", "back"): 0, ("b", "on"): -2}
        assert np.array_equal(js.read_rewards(by_label, mdp), rewards)
    for text, options, message in [
        (ending, {"kind": "continuing"}, "moves to 'home' end an episode"),
        (looping, {"kind": "shortest_path"}, "needs a goal"),
        (looping, {"discount": 0.5, "horizon": 3}, "horizon is for a layered MDP"),
        (looping, {"discount": 0.5, "kind": "continuing"}, "discount is for a discounted MDP"),
        (ROWS + "b,on,c,0.5,0\nc,stay,c,1,0\n", {"kind": "continuing"}, "state 'a'.* state 'c'"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.read_transitions(saved(text), start="a", **options)
    assert best_value(*js.from_gymnasium("CliffWalking-v1", kind="shortest_path")) == pytest.approx(
        -13
    )
    cliff = js.from_gymnasium("CliffWalking-v1", discount=0.9)
    assert best_value(*cliff) == pytest.approx(-(1 - 0.9**13) / 0.1)

    links = pd.DataFrame({"from": [*"abbac"], "to": [*"bacdd"], "time": [1, 1, 2, 9, 3]})
    mdp, traffic = js.problems.routing(links, "a", "d", kind="shortest_path")
    found = last(mdp, js.Uniform(), traffic, episodes=2)
    assert (found.regret + found.reward).item() == pytest.approx(-12)


def test_an_experiment_file_runs_a_shortest_path_and_draws_its_policies(tmp_path):
    (tmp_path / "e.toml").write_text(
        f"""
        episodes = 20
        policies = true
        learners = ["Uniform"]
        [problem]
        name = "shortest_path"
        transitions = {MOVES.tolist()}
        layout = "state-first"
        start = 0
        goal = [1]
        [adversary]
        name = "Losses"
        adversary = {{ name = "Fixed", rewards = [[1, 3], [0, 0]] }}
        """
    )
    main(["run", str(tmp_path / "e.toml"), "--out", str(tmp_path / "out")], standalone_mode=False)
    results = js.load(tmp_path / "out" / "results.nc")
    assert results.regret[0, 0, -1].item() == pytest.approx(20 * (2 / 0.45 - 3 / 0.8), rel=1e-5)
    assert (tmp_path / "out" / "policies.png").exists()
