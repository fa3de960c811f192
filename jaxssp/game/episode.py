"""One episode of a batch of runs. `run` and `simulate` both loop over this."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from jaxssp.adversaries.batched import BatchAdversary, paid
from jaxssp.backend.arrays import per_run
from jaxssp.backend.control import apart, when
from jaxssp.core import random
from jaxssp.core.checks import default_float
from jaxssp.core.settings import Settings, static, with_declared_floats
from jaxssp.core.sums import Sum
from jaxssp.game.adversary import Adversary
from jaxssp.game.faults import Cause, Fault
from jaxssp.game.fingerprint import Fingerprint, fingerprint
from jaxssp.game.learner import Learner
from jaxssp.game.ledger import Ledger, Scale, Stretch
from jaxssp.game.users import PerRun, UsersLearner, as_batched, checked_policy
from jaxssp.learners.batched import BatchFeedback, BatchLearner
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP
from jaxssp.model.task import BatchTask, Task
from jaxssp.model.unrolling import is_worth_unrolling
from jaxssp.solvers.flows import expected_total
from jaxssp.solvers.paths import sample_paths
from jaxssp.solvers.values import policy_values


class Setup(Settings):
    """All that a batch of runs is given. A stacked MDP has one entry for each run."""

    mdp: MDP
    learner: Learner
    adversary: Adversary
    episodes: Int[Any, ""]
    bounds: Float[Any, "2 #R"]
    seeds: UInt32[Any, "2 R"]
    learners_values: PerRun
    adversarys_values: PerRun
    # Users' classes get the number of episodes as an int, which is then compiled in.
    fixed_episodes: int | None = static()
    # The learner's and the adversary's, so that edited code is compiled again.
    fingerprints: tuple[Fingerprint | None, ...] = static()

    @classmethod
    def of(
        cls, mdp: MDP, learner: Any, adversary: Any, episodes: int, bounds: Any, seeds: Any
    ) -> Self:
        players = with_declared_floats(learner), with_declared_floats(adversary)
        fixed = None if learner.is_batched and adversary.is_batched else episodes
        prints = tuple(fingerprint(player, mdp, episodes) for player in players)
        mdp = mdp.without_labels()
        return cls(mdp, *players, np.int32(episodes), bounds, seeds, {}, {}, fixed, prints)

    def task_of(self, player: Any) -> BatchTask:
        episodes: Any = self.episodes if player.is_batched else self.fixed_episodes
        task = Task(self.mdp, player, episodes=episodes)
        return BatchTask.of(task, self.seeds.shape[-1], may_unroll=self.may_unroll)

    @property
    def may_unroll(self) -> bool:
        kind = self.learner if isinstance(self.learner, BatchLearner) else UsersLearner
        return is_worth_unrolling(self.mdp, kind.step_code)


class State(NamedTuple):
    learner: Any
    adversary: Any
    path_keys: random.Keys
    ledger: Ledger
    fault: Fault


class Game(Settings):
    """A setup, prepared once outside the loop over episodes."""

    truth: Dynamics
    learner: BatchLearner
    adversary: BatchAdversary
    learners_task: BatchTask
    adversarys_task: BatchTask
    scale: Scale
    bandit: bool = static()
    adaptive: bool = static()

    @classmethod
    def of(cls, setup: Setup) -> Self:
        learners_task, adversarys_task = map(setup.task_of, (setup.learner, setup.adversary))
        return cls(
            Dynamics.of(setup.mdp, may_unroll=setup.may_unroll),
            as_batched(setup.learner, setup.learners_values).tuned(learners_task),
            as_batched(setup.adversary, setup.adversarys_values),
            learners_task,
            adversarys_task,
            Scale(*jnp.asarray(setup.bounds, default_float())),
            setup.learner.feedback == "bandit",
            setup.adversary.adaptive,
        )

    def begin(self, seeds: random.Keys) -> State:
        runs = seeds.shape[-1]
        learner = self.learner.begin(
            self.learners_task, random.derive(seeds, random.Purpose.LEARNER)
        )
        adversary = self.adversary.begin(self.adversarys_task, seeds)
        # Runs that meet the same rewards share one table of them.
        tables = jax.eval_shape(lambda: self.scale.shift(self._drawn(adversary, jnp.int32(0))))
        nothing = Sum.starting_at(jnp.zeros(runs, default_float()))
        ledger = Ledger(Stretch.blank(self.truth, tables.shape[-1]), nothing, nothing)
        fault = Fault.none(runs).noting(self.learner.failed(learner), Cause.LEARNER, 0)
        return State(learner, adversary, random.derive(seeds, random.Purpose.PATH), ledger, fault)

    def play(self, state: State, episode: Int[Array, ""]) -> State:
        """What no one reads, such as the path under full information, the compiler leaves out."""
        task, layout = self.learners_task, self.truth.layout
        changes = self.adversary.changes(episode)
        stretch, fault = when(
            changes if isinstance(changes, bool) else changes.any(),
            _with_new_rewards,
            (state.ledger.stretch, state.fault),
            self,
            state.adversary,
            episode,
        )

        rewards = layout.split(stretch.rewards)
        policy: Any = self.learner.act(task, state.learner)
        if isinstance(self.learner, UsersLearner):
            policy, fault = checked_policy(task, policy, fault, episode)
        path = sample_paths(self.truth, policy, state.path_keys, episode)

        path_rewards = path.pick(stretch.rewards) - self.scale.floor
        shown = None if self.bandit else rewards
        feedback = BatchFeedback(path, path_rewards, shown, self.scale.floor)
        learner, value = self.learner.learn(task, state.learner, feedback)
        seen = path if self.adaptive else None
        adversary = self.adversary.observe(self.adversarys_task, state.adversary, seen)

        if value is None:
            value = self._value(policy, self.learner.masses(task, state.learner), rewards)
        fault = fault.noting(self.learner.failed(learner), Cause.LEARNER, episode)
        fault = fault.noting(~jnp.isfinite(value), Cause.NOT_FINITE, episode)
        ledger = Ledger(stretch, state.ledger.earned.plus(value).settle(), state.ledger.banked)
        return State(learner, adversary, state.path_keys, ledger, fault)

    def measure(self, state: State, episodes: ArrayLike) -> tuple[dict[str, Array], Array]:
        """Regret and reward after so many episodes, and the present comparator's value."""
        best = state.ledger.best(self.truth, episodes)
        steps = jnp.asarray(episodes, default_float()) * self.truth.layout.depth
        return state.ledger.outcome(best, self.scale, steps), best

    def diagnostics(self, state: State) -> dict[str, Array]:
        return self.learner.report(self.learners_task, state.learner)

    def next_policy(self, state: State) -> Float[Array, "L S A R"]:
        task = self.learners_task
        policy = self.truth.layout.join(self.learner.act(task, state.learner))
        return per_run(jnp.where(task.available, policy, 0).astype(default_float()), task.runs)

    def _drawn(self, state: Any, episode: Array) -> Float[Array, "L S A #R"]:
        task = self.adversarys_task
        return paid(task, self.adversary.draw(task, state, episode))

    def _value(self, policy: Any, mass: Array | None, rewards: Any) -> Float[Array, " #R"]:
        if mass is None:
            return policy_values(self.truth, policy, rewards)[0]
        return expected_total(self.truth, mass, policy, rewards)


def _with_new_rewards(
    carry: tuple[Stretch, Fault], game: Game, adversary: Any, episode: Array
) -> tuple[Stretch, Fault]:
    stretch, fault = carry
    drawn, available = apart(Game._drawn, game, adversary, episode), game.adversarys_task.available
    fault = fault.noting_entry(available & ~game.scale.holds(drawn), drawn, Cause.REWARD, episode)
    changes = game.adversary.changes(episode)
    _, since, totals = stretch.closed(episode, changes)
    totals = totals.settle_at_times(episode[None]) if changes is True else totals.settle()
    rewards = per_run(jnp.where(available, game.scale.shift(drawn), 0), len(since))
    return Stretch(rewards, since, totals), fault
