"""One episode of one run. `run` and `simulate` both loop over this."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.arrays import stored, sum_over
from jaxssp.backend.branching import computed_once, reads_its_argument, when
from jaxssp.backend.calls import Role, batched_as, strongly_typed
from jaxssp.core.checks import as_float, check_same_kind, float_array, reward_table
from jaxssp.core.settings import evolve
from jaxssp.core.types import PyTree
from jaxssp.game.adversary import may_change
from jaxssp.game.faults import Fault
from jaxssp.game.feedback import Feedback
from jaxssp.game.keys import Keys
from jaxssp.game.ledger import Ledger, Scale, Stretch
from jaxssp.game.rules import Layered, Position, rules_of
from jaxssp.game.setup import Setup
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.task import Task
from jaxssp.model.unrolling import EVALUATING
from jaxssp.parts.estimators import picked
from jaxssp.parts.mixing import longest_episode
from jaxssp.parts.rewards import paid
from jaxssp.solvers.paths import Path
from jaxssp.solvers.values import POLICY_TOLERANCE, Table


class State(NamedTuple):
    learner: PyTree
    adversary: PyTree
    ledger: Ledger
    fault: Fault
    position: Position


class Game(NamedTuple):
    """A setup, with what follows from it before the first episode."""

    setup: Setup
    learners_task: Task
    adversarys_task: Task
    scale: Scale
    keys: Keys

    @classmethod
    def of(cls, setup: Setup) -> Self:
        tasks = setup.task_of(setup.learner), setup.task_of(setup.adversary)
        scale = Scale(*as_float(setup.bounds))
        return cls(setup, *tasks, scale, Keys.of(setup.seeds))

    @property
    def rules(self) -> Layered:
        return rules_of(self.setup.mdp)

    def begin(self) -> State:
        learner = self.setup.learner.init(self.learners_task, self.keys.learner.to_begin)
        adversary = self.setup.adversary.init(self.adversarys_task, self.keys.adversary.to_begin)
        learner, adversary = jax.tree.map(strongly_typed, (learner, adversary))
        fault = Fault.none().noting_failures(learner, 0)
        ledger = Ledger.blank(self.setup.mdp.shape)
        return State(learner, adversary, ledger, fault, self.rules.first_position())

    def play(self, state: State, episode: Int[Array, ""]) -> State:
        """What no one reads, such as the path under full information, is never computed."""
        learner, adversary, keys = self.setup.learner, self.setup.adversary, self.keys
        stretch, fault = self._with_rewards(state, episode)
        policy = self.policy(state, episode)
        is_watched = state.position is not None and self.is_watched(state)
        turn = self.rules.turn(policy, state.position, keys.path, episode, is_watched)

        told = self._feedback(turn.path, policy, stretch.rewards)
        learnt = learner.update(
            self.learners_task, state.learner, told, keys.learner.to_update(episode)
        )
        seen, key = turn.path if adversary.adaptive else None, keys.adversary.to_update(episode)
        adapted = adversary.update(self.adversarys_task, state.adversary, seen, key)

        # Last, so that it shares the work of a learner that has evaluated the same arrays.
        score = self.rules.score(policy, stretch.rewards, turn)
        learnt = _successor(learner, state.learner, learnt)
        fault = fault.noting_score(score, episode, learnt)
        ledger = state.ledger.after_earning(score.value)._replace(stretch=stretch)
        adapted = _successor(adversary, state.adversary, adapted)
        return State(learnt, adapted, ledger, fault, turn.following)

    def is_watched(self, state: State) -> bool:
        """Whether what the learner or the adversary does may depend on the path."""
        learner, table = self.setup.learner, state.ledger.stretch.rewards

        def update(path: Path) -> PyTree:
            told, key = self._feedback(path, table, table), self.keys.learner.to_begin
            return learner.update(self.learners_task, state.learner, told, key)

        steps = jnp.zeros(len(table), jnp.int32)
        return bool(self.setup.adversary.adaptive) or reads_its_argument(update, Path(steps, steps))

    def policy(self, state: State, episode: Int[ArrayLike, ""]) -> Float[Array, "L S A"]:
        """What the learner plays: 0 at pairs that do not exist, and with rows that sum to 1."""
        learner, key = self.setup.learner, self.keys.learner.to_act(episode)
        name, given = (
            f"the policy of {type(learner).__name__}",
            learner.policy(self.learners_task, state.learner, key),
        )
        table = float_array(name, _present(name, given), self.setup.mdp.shape, "L, S, A")
        return _renormalised(Dynamics.of_any(self.setup.mdp), table)

    def measure(self, state: State, episodes: ArrayLike) -> tuple[dict[str, Array], Array]:
        """Regret and reward after so many episodes, and the present comparator's value."""
        best = self.rules.best(state.ledger.totals(episodes))
        # They undo the shift of the rewards, which is 0 on a shortest path.
        steps = as_float(episodes) * longest_episode(self.setup.mdp, stand_in=0)
        return state.ledger.outcome(best, self.scale, steps), best

    def diagnostics(self, state: State) -> dict[str, Array]:
        found = self.setup.learner.diagnostics(self.learners_task, state.learner)
        if not isinstance(found, dict) or any(jnp.shape(x) != () for x in found.values()):
            raise TypeError(
                f"{type(self.setup.learner).__name__}.diagnostics must return a dict of scalars, "
                f"not {jax.tree.map(jnp.shape, found)}"
            )
        return {name: as_float(value) for name, value in found.items()}

    def _with_rewards(self, state: State, episode: Array) -> tuple[Stretch, Fault]:
        adversary, task = self.setup.adversary, self.adversarys_task

        def renewed() -> tuple[Stretch, Fault]:
            name, key = (
                f"the rewards of {type(adversary).__name__}",
                self.keys.adversary.to_act(episode),
            )
            given = _present(name, adversary.rewards(task, state.adversary, episode, key))
            drawn = computed_once(paid(task, reward_table(name, given, task.shape)))
            fault = state.fault.noting_rewards(
                task.available & ~self.scale.holds(drawn), drawn, episode
            )
            shifted = jnp.where(task.available, self.scale.shift(drawn), 0)
            return state.ledger.stretch.followed_by(shifted, episode), fault

        changes = may_change(adversary, episode)
        is_due = changes is True or changes | (episode == 0)
        return when(is_due, renewed, (state.ledger.stretch, state.fault))

    def _feedback(self, path: Path | None, policy: Table, signed: Table) -> Feedback:
        floor = self.scale.floor if self.setup.is_signed else 0
        seen = (None, None, None)
        if path is not None:
            seen = path.states, path.actions, picked(path, signed) - floor
        if self.setup.learner.feedback == "bandit":
            return Feedback(*seen, policy=policy)
        if not self.setup.is_signed:
            return Feedback(*seen, signed, policy)
        rewards = jnp.where(self.learners_task.available, signed - floor, 0)
        return evolve(Feedback(*seen, rewards, policy), _signed=signed)


@batched_as(Role.NORMALISES)
def _renormalised(dynamics: Dynamics, policy: Table) -> Table:
    """A row that is too far from a distribution stays as it is, for the score to find."""

    def rows(available: Array, policy: Array) -> Array:
        policy = jnp.where(available, policy, 0)
        total = sum_over(policy, axis=1)
        return (
            policy
            * stored(1 / jnp.where(jnp.abs(total - 1) <= POLICY_TOLERANCE, total, 1))[:, None]
        )

    dynamics = dynamics.suited_to(policy, EVALUATING)
    layout = dynamics.layout
    return layout.join(
        layers.derived(rows, dynamics.layers.available, layout.source(policy), cheap=False)
    )


def _present(name: str, table: ArrayLike | None) -> ArrayLike:
    if table is None:
        raise TypeError(f"{name} must be an array [L, S, A], not None")
    return table


def _successor(player: object, before: PyTree, after: PyTree) -> PyTree:
    state = jax.tree.map(strongly_typed, after)
    rule = f"{type(player).__name__}.update must return a state like that of init"
    check_same_kind(rule, before, state)
    return state
