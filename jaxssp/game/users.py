"""Users' learners and adversaries, written for one run, mapped over a batch and checked."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.adversaries.batched import BatchAdversary
from jaxssp.backend.arrays import min_over, per_run, sum_over
from jaxssp.core import random
from jaxssp.core.checks import float_array
from jaxssp.core.settings import evolve
from jaxssp.game.adversary import Adversary
from jaxssp.game.faults import Cause, Fault
from jaxssp.game.learner import Feedback, Learner
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.model.task import BatchTask, Task
from jaxssp.solvers.paths import Path

# How far from 1 a policy's row may sum. Within this it is renormalised.
POLICY_TOLERANCE = 1e-4

PerRun = dict[str, Array]


class Mapped(NamedTuple):
    inner: Any
    keys: random.Keys
    updates: Int[Array, " R"]

    def key(self, use: int) -> random.Keys:
        """A fresh key for each call: `use` tells apart the two calls of an episode."""
        count = 2 * self.updates.astype(jnp.uint32) + use
        return random.derive(self.keys, random.Purpose.USER, count)

    def followed_by(self, inner: Any, owner: Any) -> "Mapped":
        _check_same_kind(type(owner).__name__, self.inner, inner)
        return Mapped(inner, self.keys, self.updates + 1)


class UsersLearner(BatchLearner):
    learner: Learner
    varied: PerRun

    def begin(self, task: BatchTask, keys: random.Keys) -> Mapped:
        return Mapped(_call(self.learner, self.varied, task, _init, keys), keys, task.counter())

    def act(self, task: BatchTask, state: Mapped) -> Float[Array, "L S A R"]:
        def policy(learner: Learner, task: Task, state: Any, key: Array) -> Array:
            name = f"the policy of {type(learner).__name__}"
            return _table(name, learner.policy(task, state, _jax_key(key)), task)

        return _call(self.learner, self.varied, task, policy, state.inner, state.key(0))

    def learn(self, task: BatchTask, state: Mapped, feedback: BatchFeedback) -> Lesson:
        def update(learner: Learner, task: Task, state: Any, told: Any, key: Array) -> Any:
            return learner.update(task, state, Feedback(*told), _jax_key(key))

        hidden = feedback.shifted is None
        rewards = None if hidden else task.dynamics.layout.join(feedback.rewards(task))
        told = (*feedback.path, feedback.path_rewards, rewards)
        inner = _call(self.learner, self.varied, task, update, state.inner, told, state.key(1))
        return Lesson(state.followed_by(inner, self.learner))

    def report(self, task: BatchTask, state: Mapped) -> dict[str, Array]:
        def diagnostics(learner: Learner, task: Task, state: Any) -> dict[str, ArrayLike]:
            found = learner.diagnostics(task, state)
            if not isinstance(found, dict) or any(jnp.shape(x) != () for x in found.values()):
                raise TypeError(
                    f"{type(learner).__name__}.diagnostics must return a dict of scalars, not "
                    f"{jax.tree.map(jnp.shape, found)}"
                )
            return found

        return _call(self.learner, self.varied, task, diagnostics, state.inner)


class UsersAdversary(BatchAdversary):
    adversary: Adversary
    varied: PerRun

    def begin(self, task: BatchTask, seeds: random.Keys) -> Mapped:
        inner = _call(self.adversary, self.varied, task, _init, seeds)
        return Mapped(inner, seeds, task.counter())

    def draw(self, task: BatchTask, state: Mapped, episode: Array) -> Float[Array, "L S A R"]:
        def rewards(adversary: Adversary, task: Task, state: Any, key: Array) -> Array:
            name = f"the rewards of {type(adversary).__name__}"
            return _table(name, adversary.rewards(task, state, episode, _jax_key(key)), task)

        return _call(self.adversary, self.varied, task, rewards, state.inner, state.key(0))

    def observe(self, task: BatchTask, state: Mapped, path: Path | None) -> Mapped:
        def update(adversary: Adversary, task: Task, state: Any, path: Any, key: Array) -> Any:
            return adversary.update(task, state, path, _jax_key(key))

        inner = _call(self.adversary, self.varied, task, update, state.inner, path, state.key(1))
        return state.followed_by(inner, self.adversary)


def as_batched(player: Any, varied: PerRun) -> Any:
    """The learner or adversary for a batch, in which the `varied` fields have a value per run."""
    if player.is_batched:
        return evolve(player, **varied)
    if isinstance(player, Learner):
        return UsersLearner(player, varied)
    return UsersAdversary(player, varied)


def checked_policy(
    task: BatchTask, policy: Float[Array, "L S A R"], fault: Fault, episode: Array
) -> tuple[Any, Fault]:
    """A user's policy as a layered one whose rows sum to 1, and any fault in it."""
    policy = jnp.where(task.available, policy, 0)
    total, least = sum_over(policy, axis=2), min_over(policy, axis=2)
    real = task.available.any(axis=2)
    wrong = real & ~((jnp.abs(total - 1) <= POLICY_TOLERANCE) & (least >= 0))
    fault = fault.noting_entry(wrong, jnp.where(least < 0, least, total), Cause.POLICY, episode)
    return task.dynamics.layout.split(policy / jnp.where(real, total, 1)[:, :, None]), fault


def _call(player: Any, varied: PerRun, task: BatchTask, method: Any, *batches: Any) -> Any:
    """`method(player, task, *run)` for each run."""

    def one_run(task: Task, varied: PerRun, *run: Any) -> Any:
        return method(evolve(player, **varied), task, *run)

    return task.map_runs(
        one_run, *jax.tree.map(lambda x: per_run(x, task.runs), (varied, *batches))
    )


def _jax_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _init(player: Any, task: Task, key: Array) -> Any:
    return player.init(task, _jax_key(key))


def _table(name: str, table: Any, task: Task) -> Float[Array, "L S A"]:
    if table is None:
        raise TypeError(f"{name} must be an array [L, S, A], not None")
    return float_array(name, table, task.shape, "L, S, A")


def _check_same_kind(owner: str, before: Any, after: Any) -> None:
    old, new = (
        jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[:-1])}", state) for state in (before, after)
    )
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise TypeError(
            f"{owner}.update must return a state like that of init, which is {old}, not {new}"
        )
