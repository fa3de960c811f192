"""Whole runs of FPOP, OPPO and the baselines against plain float64 loops fed the same paths."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from balls import best_in_balls
from cases import chain, problem, random_table

import jaxssp as js
from jaxssp.core import random

pytestmark = pytest.mark.usefixtures("float64")


@jax.jit
def stepped(mdp, learner, rewards, key):
    """The policy, path and diagnostics of each episode, through the public protocol."""
    task = js.Task(mdp, learner, episodes=len(rewards))

    def step(state, inputs):
        table, path_key = inputs
        policy = learner.policy(task, state, key)
        path = js.sample_path(mdp, policy, path_key)
        told = js.Feedback(*path, table[jnp.arange(len(table)), *path], table)
        state = learner.update(task, state, told, key)
        return state, (policy, path, learner.diagnostics(task, state))

    inputs = rewards, jax.random.split(key, len(rewards))
    return jax.lax.scan(step, learner.init(task, key), inputs)[1]


class Run:
    """A learner's run, and the plain counts and epochs of its paths."""

    def __init__(self, kind, learner, episodes, seed=0):
        self.mdp, self.key, self.episodes = problem(kind), jax.random.key(seed), episodes
        self.p, self.available, _ = reference.arrays(self.mdp)
        self.rewards = np.nan_to_num(random_table(self.mdp, seed, episodes))
        found = jax.device_get(stepped(self.mdp, learner, self.rewards, self.key))
        self.policies, self.paths, self.diagnostics = found
        self.depth, _, self.actions = self.mdp.shape
        self.next_sizes = np.array([*self.mdp.widths[1:], 1])
        self.pairs = (sum(self.mdp.widths) + 1) * self.actions
        # moves[t] counts the first t episodes.
        self.moves = np.zeros((episodes + 1, *self.p.shape))
        for t, (states, actions) in enumerate(zip(*self.paths, strict=True)):
            self.moves[t + 1 :, range(self.depth), states, actions, [*states[1:], 0]] += 1
        self.visits = self.moves.sum(axis=-1)
        self.centers = self.moves / np.maximum(self.visits, 1)[..., None]
        # starts[t] is how many episodes came before the epoch that follows the first t.
        self.starts = [0]
        for t in range(1, episodes + 1):
            before = self.visits[self.starts[-1]]
            ended = (self.visits[t] - before >= np.maximum(before, 1)).any()
            self.starts.append(t if ended else self.starts[-1])
        self.epochs = np.unique(self.starts, return_inverse=True)[1] + 1

    def radius(self, t, scale, delta):
        square = 2 * self.next_sizes[:, None, None] * np.log(self.episodes * self.pairs / delta)
        radius = scale * np.sqrt(square / np.maximum(self.visits[t], 1))
        return np.where(self.visits[t] > 0, radius, np.inf)

    def noise(self, number, eta):
        draws = _uniform(self.key, number, self.mdp.shape)
        return -np.log(np.asarray(draws)[..., 0]) / eta

    def greedy(self, backup):
        """The greedy policy for the action values `backup(k, next_values)`."""
        policy, values = np.zeros(self.mdp.shape), np.zeros(self.mdp.shape[1])
        for k in reversed(range(self.depth)):
            q = np.where(self.available[k], backup(k, values), -np.inf)
            policy[k] = np.eye(self.actions)[q.argmax(axis=-1)] * self.available[k]
            values = np.where(self.available[k].any(axis=-1), q.max(axis=-1), 0)
        return policy

    def weights(self, backup, first=0):
        """MDP-EXP3's policies at its default rates, learning from episode `first` on."""
        logits, policies = np.zeros(self.mdp.shape), []
        for t in range(self.episodes):
            policies.append(reference.softmax(logits, self.available))
            values = np.zeros(self.mdp.shape[1])
            for k in reversed(range(self.depth)) if t >= first else []:
                q = backup(t, k, values)
                logits[k] += (
                    np.sqrt(8 * np.log(self.actions) / self.episodes) / (self.depth - k) * q
                )
                values = (policies[-1][k] * q).sum(axis=-1)
        return np.array(policies)


@functools.partial(jax.jit, static_argnums=2)
def _uniform(key, number, shape):
    return random.uniform(random.from_jax(key)[:, None], number, shape)


def plain_optimist(run, confidence, scale, delta, eta=None):
    """FPOP's policies, how many balls broke the nesting or were refused, and the rows' balls."""
    sets = {tuple(pair): [] for pair in np.argwhere(run.available)}
    policies, exceptions = [], 0

    def renew(t):
        nonlocal exceptions
        radii = run.radius(t, scale, delta)
        for pair, balls in sets.items():
            size = run.next_sizes[pair[0]]
            center, radius = new = run.centers[t][pair][:size], radii[pair]
            if (
                radius >= 2
                or size == 1
                or run.visits[t][pair] == run.visits[run.starts[t - 1]][pair]
            ):
                continue
            if confidence == "latest" or not balls:
                sets[pair] = [new]
            elif confidence == "nested":
                inside = np.abs(center - balls[0][0]).sum() + radius <= balls[0][1]
                if inside or radius <= balls[0][1] / 2:
                    sets[pair] = [new]
                    exceptions += not inside
            elif best_in_balls(np.zeros(size), [*balls, new]) is None:
                exceptions += 1
            else:
                balls.append(new)

    for t in range(run.episodes):
        total = run.rewards[:t].sum(axis=0) + (run.noise(run.epochs[t], eta) if eta else 0)

        def backup(k, values, total=total):
            q = total[k].copy()
            for state, action in np.argwhere(run.available[k]):
                q[state, action] += best_in_balls(
                    values[: run.next_sizes[k]], sets[k, state, action]
                )
            return q

        policies.append(run.greedy(backup))
        if run.starts[t + 1] == t + 1:
            renew(t + 1)
    return np.array(policies), exceptions, sets


@pytest.mark.parametrize(
    ("kind", "confidence", "episodes"),
    [
        ("masked", "nested", 300),
        ("sparse", "nested", 300),
        ("masked", "latest", 300),
        ("deep", "latest", 60),
        ("masked", "intersection", 60),
        ("sparse", "intersection", 60),
    ],
)
def test_fpop(kind, confidence, episodes):
    # At the first scale the balls often miss each other. At the second, only some of them bind.
    for scale in (0.04, 0.3):
        run = Run(kind, js.FPOP(0.2, 0.1, scale, confidence), episodes)
        policies, exceptions, sets = plain_optimist(run, confidence, scale, 0.1, 0.2)
        np.testing.assert_array_equal(run.policies, policies)
        np.testing.assert_array_equal(run.diagnostics["epochs"], run.epochs[1:])
        assert any(sets.values())
        counted = {"nested": "nesting_breaks", "intersection": "empty_intersections"}
        if confidence in counted:
            assert run.diagnostics[counted[confidence]][-1] == exceptions
            assert exceptions > 0 or scale > 0.1
        pairs = run.available.sum()
        assert run.epochs[-1] <= pairs * np.log2(8 * episodes * run.depth / pairs)


def test_ucrl2():
    run = Run("sparse", js.UCRL2(radius_scale=0.1), 200)
    np.testing.assert_array_equal(run.policies, plain_optimist(run, "latest", 0.1, 1 / 200)[0])


@pytest.mark.parametrize(
    ("kind", "learner"), [("deep", js.FollowTheLeader()), ("masked", js.FPL())]
)
def test_leaders(kind, learner):
    run = Run(kind, learner, 100)
    pairs = run.available.sum()
    eta = np.sqrt((1 + np.log(pairs / run.depth)) / (pairs * 100))
    total = run.noise(1, eta) if isinstance(learner, js.FPL) else np.zeros(run.mdp.shape)
    for policy, rewards in zip(run.policies, run.rewards, strict=True):
        np.testing.assert_array_equal(policy, run.greedy(lambda k, v: total[k] + run.p[k] @ v))
        total[:] += rewards


def test_rounding_breaks_no_tie_of_the_leader():
    mdp = problem("deep")
    rewards = np.broadcast_to(0.1 * mdp.available, (100, *mdp.shape))
    policies, *_ = stepped(mdp, js.FollowTheLeader(), rewards, jax.random.key(0))
    lowest = mdp.available & (mdp.available.cumsum(axis=-1) == 1)
    np.testing.assert_array_equal(policies, np.broadcast_to(lowest, policies.shape))


def test_the_leader_always_loses_on_alternating_rewards():
    found = js.run(
        chain(2),
        js.FollowTheLeader(),
        js.adversaries.Alternating(),
        jax.random.key(0),
        episodes=101,
    )
    assert found.regret == 2 * 100 / 2


@pytest.mark.parametrize("kind", ["masked", "deep"])
def test_ucbvi(kind):
    run = Run(kind, js.UCBVI(radius_scale=0.1), 150)
    for t, policy in enumerate(run.policies):

        def backup(k, values, t=t):
            h, visits = run.depth - k, run.visits[t, k]
            bonus = (h - 1) * np.sqrt(np.log(150 * run.pairs * 150) / 2 / np.maximum(visits, 1))
            q = run.rewards[:t, k].sum(axis=0) / max(t, 1) + run.centers[t, k] @ values
            return np.where(visits > 0, np.minimum(h, q + 0.1 * bonus), h)

        np.testing.assert_array_equal(policy, run.greedy(backup))


@pytest.mark.parametrize("kind", ["sparse", "deep"])
def test_oppo(kind):
    for scale in (0.0, 0.1, 1.0):
        run = Run(kind, js.OPPO(radius_scale=scale), 150)

        def backup(t, k, values, run=run, scale=scale):
            h, before = run.depth - k, run.starts[t]
            bonus = (h - 1) * run.radius(before, scale, 1 / 150)[k] / 2 if h > 1 else 0
            return np.minimum(h, run.rewards[t, k] + run.centers[before, k] @ values + bonus)

        np.testing.assert_allclose(run.policies, run.weights(backup), atol=1e-12)
        np.testing.assert_array_equal(run.diagnostics["epochs"], run.epochs[1:])


@pytest.mark.parametrize(("kind", "explore"), [("sparse", None), ("deep", 4)])
def test_explore_then_commit(kind, explore):
    run = Run(kind, js.ExploreThenCommit(explore), 125)
    explore = explore or 25
    assert (run.available & (run.visits[explore] == 0)).any()

    def backup(t, k, values):
        unseen = values[: run.next_sizes[k]].mean()
        seen = run.centers[explore, k] @ values
        return run.rewards[t, k] + np.where(run.visits[explore, k] > 0, seen, unseen)

    np.testing.assert_allclose(run.policies, run.weights(backup, explore), atol=1e-12)


class UsersFPOP(js.Learner):
    """FPOP with the newest balls, from public names alone. Its noise is given, by epoch."""

    noise: jax.Array
    delta: float
    radius_scale: float

    def init(self, task, key):
        moves = jnp.zeros((*task.shape, task.shape[1]))
        return {"total": jnp.zeros(task.shape), "moves": moves, "before": moves, "epoch": 0}

    def policy(self, task, state, key):
        sizes = task.available.any(axis=-1).sum(axis=-1)
        log_term = jnp.log(task.episodes * (sizes.sum() + 1) * task.shape[2] / self.delta)
        visits = state["before"].sum(axis=-1)
        radius = jnp.sqrt(2 * jnp.append(sizes[1:], 1)[:, None, None] * log_term / visits)
        radius = jnp.where(visits > 0, self.radius_scale * radius, 2)
        center = state["before"] / jnp.maximum(visits, 1)[..., None]
        perturbed = state["total"] + self.noise[state["epoch"]]
        return js.plan_optimistic(task.model(), perturbed, center, radius).policy

    def update(self, task, state, feedback, key):
        path = jnp.arange(task.shape[0]), feedback.states, feedback.actions
        moves = state["moves"].at[*path, jnp.append(feedback.states[1:], 0)].add(1)
        before = state["before"].sum(axis=-1)
        ended = (moves.sum(axis=-1) - before >= jnp.maximum(before, 1)).any()
        return {
            "total": state["total"] + feedback.rewards,
            "moves": moves,
            "before": jnp.where(ended, moves, state["before"]),
            "epoch": state["epoch"] + ended,
        }


def test_a_user_can_write_fpop():
    run = Run("masked", js.FPOP(0.2, 0.1, 0.1, "latest"), 300)
    noise = np.array([run.noise(epoch, 0.2) for epoch in np.unique(run.epochs)])
    users = Run("masked", UsersFPOP(noise, 0.1, 0.1), 300)
    np.testing.assert_array_equal(users.policies, run.policies)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: js.FPL(eta=0), "FPL's eta must be one finite number above 0"),
        (lambda: js.FPOP(confidence="all"), "'nested' or 'latest' or 'intersection', not 'all'"),
        (lambda: js.UCRL2(delta=2), "UCRL2's delta must be .* at most 1"),
        (lambda: js.UCBVI(radius_scale=-1), "UCBVI's radius_scale"),
        (lambda: js.OPPO(eta=float("nan")), "OPPO's eta"),
        (lambda: js.ExploreThenCommit(explore=0.1), "explore must be a whole number"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
