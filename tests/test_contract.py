"""The contract suite over every built-in class, over users' classes, and over faulty ones."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Hedge, random_table
from family import learner_classes, variants

import jaxssp as js
from jaxssp.backend.branching import in_any_run
from jaxssp.model.task import dynamics_of
from jaxssp.runner import blocks, schedule
from jaxssp.testing import ContractError, check_adversary, check_learner, example_mdp

MDP = example_mdp()

# Every number is given, so that the suite sweeps it. The small radii make the sets bind at once.
SETTINGS = {"eta": 0.4, "epsilon": 0.05, "delta": 0.2, "radius_scale": 0.08, "explore": 9}

ADVERSARY_ARGUMENTS = {
    "adversary": js.adversaries.Adaptive(),
    "every": 5,
    "means": random_table(MDP),
    "Fixed": 7 * random_table(MDP) - 9,
    "Replay": random_table(MDP, 0, 3, 24),
}
ADVERSARIES = [name for name in js.adversaries.__all__ if name != "Adversary"]


@pytest.fixture
def resuming(monkeypatch, tmp_path_factory):
    """Has each of the suite's simulations also crash half way, and go on from its checkpoint."""
    advance = blocks.Block.advance

    def crashing(block):
        if block.episode:
            raise InterruptedError
        block.engine.stride = 11
        return advance(block)

    def simulate(*arguments, **options):
        options["checkpoint"] = tmp_path_factory.mktemp("checkpoint")
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(blocks.Block, "advance", crashing)
            patch.setattr(schedule.Schedule, "_work", lambda self, worker, _: self._advance(worker))
            js.simulate(*arguments, **options)
        with np.load(options["checkpoint"] / "running-0.checkpoint.npz") as file:
            assert b'"episode": 11' in file["header"].tobytes()
        resumed = js.simulate(*arguments, **options)
        assert resumed.identical(js.simulate(*arguments, **options | {"checkpoint": None}))
        return resumed

    monkeypatch.setattr(js.testing, "simulate", simulate)


@pytest.mark.parametrize(("name", "options"), variants())
def test_built_in_learner(name, options, resuming):
    cls = getattr(js, name)
    fields = {field.name for field in dataclasses.fields(cls)}
    settings = {key: value for key, value in SETTINGS.items() if key in fields}
    if "features" in fields:
        settings["features"] = np.random.default_rng(0).normal(size=(*MDP.shape[:2], 2))
    learner = cls(**settings, **options)
    check_learner(learner)


@pytest.mark.parametrize("name", ADVERSARIES)
def test_built_in_adversary(name, resuming):
    cls = getattr(js.adversaries, name)
    keys = {name, *(field.name for field in dataclasses.fields(cls))}
    adversary = cls(*(value for key, value in ADVERSARY_ARGUMENTS.items() if key in keys))
    check_adversary(adversary)


def test_the_example_has_what_it_promises():
    assert MDP.shape == (3, 9, 3)
    assert MDP.successors is not None
    real = MDP.available.any(axis=-1)
    assert not MDP.available[real].all()
    assert (real & (js.occupancy(MDP, MDP.available * 1.0).sum(axis=-1) == 0)).any()
    assert len(learner_classes()) >= 15


class NoisyBandit(js.Learner):
    """Uses all three of its keys, and a size that is compiled in."""

    noise: float = 0.5
    draws: int = js.static(2)
    feedback = "bandit"

    def init(self, task, key):
        return jax.random.uniform(key, (self.draws, *task.shape)).sum(axis=0)

    def policy(self, task, state, key):
        logits = state + self.noise * jax.random.uniform(key, task.shape)
        return jax.nn.softmax(logits, where=task.available)

    def update(self, task, state, feedback, key):
        gain = feedback.path_rewards * jax.random.uniform(key)
        return state.at[jnp.arange(task.shape[0]), feedback.states, feedback.actions].add(gain)


class Spiteful(js.Adversary):
    """Takes a random toll where the learner has just been."""

    toll: float = 2.0
    bounds = (-2.0, 1.0)
    adaptive = True

    def init(self, task, key):
        return jax.random.uniform(key, task.shape)

    def rewards(self, task, state, episode, key):
        return state * jax.random.uniform(key)

    def update(self, task, state, path, key):
        place = jnp.arange(task.shape[0]), path.states, path.actions
        return state.at[place].set(-self.toll * jax.random.uniform(key))


def test_users_classes_pass():
    check_learner(NoisyBandit())
    check_adversary(Spiteful())


class Leaky(Hedge):
    def policy(self, task, state, key):
        return jnp.where(task.available, super().policy(task, state, key), 1e-30)


class Unnormalised(Hedge):
    def policy(self, task, state, key):
        return task.available * jnp.exp(self.eta * state)


class Peeking(Hedge):
    def policy(self, task, state, key):
        return js.plan(task.mdp, state).policy


class GreedyBandit(Hedge):
    feedback = "bandit"


class Branching(Hedge):
    def update(self, task, state, feedback, key):
        return state + feedback.rewards if self.eta > 0 else state


class Growing(Hedge):
    def update(self, task, state, feedback, key):
        return state[None]


class Impure(Hedge):
    traces = itertools.count()

    def init(self, task, key):
        return 10 * np.random.default_rng(next(self.traces)).random(task.shape, np.float32)


class Boastful(Hedge):
    def bound(self, mdp, *, episodes, bounds=(0, 1)):
        return js.Bound(0.01, "on every run")


class Crosstalking(js.FollowTheLeader):
    """Reaches into the back end, so that its runs see each other's paths."""

    def update(self, task, state, feedback, key):
        anyone = in_any_run(feedback.states.sum() % 3 == 0)
        return state.plus(feedback.rewards + np.arange(3) * jnp.where(anyone, 1, -1))


class Snooping(js.Uniform):
    """Reads the true support from the storage of its counts."""

    def policy(self, task, state, key):
        lists = dynamics_of(task).stacked.successors
        return jax.nn.softmax(
            jnp.zeros(task.shape) + (0 if lists is None else lists.sum(axis=3)),
            where=task.available,
        )


class Forgetful(js.adversaries.Drifting):
    def rewards_change(self, episode):
        return episode % 2 == 0


class Overpaying(js.Adversary):
    def rewards(self, task, state, episode, key):
        return jnp.full(task.shape, episode / 10)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (Leaky(), "1e-30 at layer 0, state 0, action 0, which does not exist"),
        (Unnormalised(), "sum to 2, not 1"),
        (Peeking(), "task.mdp is hidden"),
        (GreedyBandit(), "feedback.rewards is hidden"),
        (Branching(), "declare it with jaxssp.static"),
        (Growing(), "must return a state like that of init"),
        (Impure(), "something else each time it is traced"),
        (Crosstalking(), "(other seeds in its batch|stepping by hand)"),
        (Snooping(), "but stepping by hand gives"),
        (Forgetful(5), "but stepping by hand gives"),
        (Boastful(), "above its bound 0.01"),
        (Overpaying(), "is 1.1, which is outside its bounds"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_faulty_class_is_rejected(faulty, message):
    check = check_learner if isinstance(faulty, js.Learner) else check_adversary
    with pytest.raises(ContractError, match=f"{type(faulty).__name__} breaks .*{message}"):
        check(faulty)
