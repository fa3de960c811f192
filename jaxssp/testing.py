"""The contract that every learner and adversary keeps, as checks that their authors can call.

Each check plays a short sweep with `simulate`, then steps some of the same runs by hand through the
public protocol, and compares the two.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
import xarray as xr
from jaxtyping import ArrayLike, Float, Int

from jaxssp.adversaries.given import Replay
from jaxssp.core.checks import as_float, whole_number
from jaxssp.core.settings import evolve, is_compiled_in
from jaxssp.core.types import EitherArray, PyTree
from jaxssp.game import players
from jaxssp.game.adversary import Adversary
from jaxssp.game.episode import Game
from jaxssp.game.faults import SimulationError
from jaxssp.game.feedback import Feedback
from jaxssp.game.fingerprint import fingerprint, is_debugging
from jaxssp.game.keys import Keys
from jaxssp.game.learner import Learner
from jaxssp.game.reward_range import earning_pairs
from jaxssp.game.rules import Position, Turn, rules_of
from jaxssp.game.setup import Setup
from jaxssp.learners.uniform import Uniform
from jaxssp.model.mdp import MDP, check_single
from jaxssp.model.task import HiddenError, Task
from jaxssp.parts.bounds import EVERY_RUN
from jaxssp.runner.devices import Team
from jaxssp.runner.simulate import simulate
from jaxssp.runner.sweep import with_settings
from jaxssp.solvers.flows import occupancy
from jaxssp.solvers.paths import Path
from jaxssp.solvers.planning import plan
from jaxssp.solvers.values import POLICY_TOLERANCE

__all__ = ["ContractError", "check_adversary", "check_learner", "example_mdp"]

EPISODES = 24
# Not (0, 1), so that a learner that depends on the user's units is found out.
REWARD_BOUNDS, COST_BOUNDS = (-1.0, 3.0), (-4.0, 0.0)
MOST_SWEPT_SETTINGS = 5
# How far two computations of one episode's reward may differ, as a share of its range.
REWARD_TOLERANCE = 1e-4

Player = TypeVar("Player", bound=Learner | Adversary)


class ContractError(AssertionError):
    """A learner or an adversary broke the contract. The message says how."""


@functools.cache
def example_mdp() -> MDP:
    """The default problem, of shape (3, 9, 3).

    It has unequal layers, unavailable actions, unreachable states, a start distribution and
    sparse rows.
    """
    rng = np.random.default_rng(0)
    transitions, available = [], []
    for here, there in [(2, 3), (3, 9), (9, 1)]:
        weights = rng.uniform(0.2, 1, (here, 3, there))
        weights *= rng.random(weights.shape).argsort(axis=-1) < 2
        transitions.append(weights / weights.sum(axis=-1, keepdims=True))
        available.append(np.arange(3) != np.arange(here)[:, None] % 4)
    return MDP.from_layers(transitions, available=available, start=np.array([0.3, 0.7]))


def check_learner(learner: Learner, mdp: MDP | None = None, *, episodes: int = EPISODES) -> None:
    """Raise `ContractError` unless the learner keeps the contract on `mdp` or `example_mdp()`.

    Its policies must be valid, with exact zeros at pairs that do not exist, and its diagnostics
    finite. Stepped by hand, and told only what its setting allows, it must earn what `simulate`
    reports, whatever else is in the batch and with its numeric settings swept. A bound that is
    said to hold on every run must hold.
    """
    players.check_learner(learner)
    mdp, episodes = _problem(mdp), whole_number("episodes", episodes)
    bounds = COST_BOUNDS if mdp.kind == "shortest_path" else REWARD_BOUNDS
    table = np.random.default_rng(0).uniform(*bounds, (episodes, *mdp.shape))
    table = np.where(earning_pairs(mdp), table, 0)
    name = type(learner).__name__
    with _blaming(name):
        arguments = mdp, {name: learner}, Replay(table, bounds), episodes
        for case in _cases(learner, name, *arguments):
            _compare(mdp, case, _learners_occupancies(mdp, case, table, bounds), table, bounds)
            bound = case.player.bound(mdp, episodes=episodes, bounds=bounds)
            regret = float(case.reported.regret[-1])
            slack = episodes * REWARD_TOLERANCE
            if bound.holds == EVERY_RUN and regret > bound.value + slack:  # pyright: ignore[reportOptionalOperand]
                raise ContractError(f"its regret {regret:g} is above its bound {bound.value:g}")


def check_adversary(
    adversary: Adversary, mdp: MDP | None = None, *, episodes: int = EPISODES
) -> None:
    """Raise `ContractError` unless the adversary keeps the contract on `mdp` or `example_mdp()`.

    Its rewards must lie within its bounds. Stepped by hand, and shown the path only if it is
    adaptive, it must pay what `simulate` reports, whatever else is in the batch and with its
    numeric settings swept.
    """
    players.check_adversary(adversary)
    mdp, episodes = _problem(mdp), whole_number("episodes", episodes)
    episodes = min(episodes, adversary.length or episodes)
    choices = np.sum(mdp.available, axis=-1, keepdims=True)
    uniform = mdp.available / np.maximum(choices, 1)
    with _blaming(type(adversary).__name__):
        for case in _cases(adversary, "adversary", mdp, Uniform(), adversary, episodes):
            visits, table = _adversarys_rewards(mdp, case, uniform, episodes)
            _compare(mdp, case, visits, table, players.reward_bounds(mdp, case.player))


class _Case(NamedTuple, Generic[Player]):
    """One run, and what `simulate` reported of it."""

    player: Player
    seed: int
    label: str
    reported: xr.Dataset


def _problem(mdp: MDP | None) -> MDP:
    mdp = example_mdp() if mdp is None else mdp
    check_single(mdp)
    return mdp


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError as error:
        cause = str(error).partition("\n")[0]
        raise ContractError(
            f"{name} breaks the contract: it needs the value of something that is traced. If that "
            f"is a setting, declare it with jaxssp.static. {cause}"
        ) from error
    except (ContractError, SimulationError, HiddenError, TypeError, ValueError) as error:
        raise ContractError(f"{name} breaks the contract: {error}") from error


def _cases(
    player: Player,
    prefix: str,
    mdp: MDP,
    learners: Learner | Mapping[str, Learner],
    adversary: Adversary,
    episodes: int,
) -> Iterator[_Case[Player]]:
    """The player's own settings for two seeds, then each numeric setting changed in turn."""
    first, second = (fingerprint(player, mdp, episodes) for _ in range(2))
    if first and second and first.digest != second.digest and not is_debugging():
        raise ContractError("it computes something else each time it is traced: draw from `key`")
    changes = _other_settings(player)
    sweep = {f"{prefix}.{name}": [getattr(player, name), x] for name, x in changes.items()}
    play = functools.partial(
        simulate, episodes=episodes, record=episodes, sweep=sweep, progress=False
    )
    seeds = _seeds(adversary)
    results, again = (
        play(mdp, learners, adversary, seeds=order).isel(learner=0)
        for order in (seeds, np.roll(seeds, 1))
    )
    if not np.allclose(results.reward, again.reward.sel(seed=seeds), rtol=1e-5, atol=1e-5):
        raise ContractError("a seed's reward depends on the other seeds in its batch")
    own, last = dict.fromkeys(sweep, 0), int(seeds[-1])
    for seed in sorted({0, last}):
        yield _Case(player, seed, f"seed {seed}", results.isel(own).sel(seed=seed))
    for key, (name, value) in zip(sweep, changes.items(), strict=True):
        changed, label = with_settings(player, {name: value}), f"seed {last} with {name}={value:g}"
        yield _Case(changed, last, label, results.isel(own | {key: 1}).sel(seed=last))


def _seeds(adversary: Adversary) -> Int[np.ndarray, " N"]:
    """Enough that no worker gets a batch of one, if the adversary has rewards for so many."""
    for count in range(2 * Team.here().everyone, 1, -1):
        with contextlib.suppress(ValueError):
            adversary.check_seeds(np.arange(count))
            return np.arange(count)
    return np.arange(1)


def _other_settings(player: Learner | Adversary) -> dict[str, float]:
    """Half of each traced number, or one more if it is whole, where the class accepts that."""
    changes = {}
    for field in dataclasses.fields(player):
        value = getattr(player, field.name)
        if isinstance(value, int | float) and not is_compiled_in(player, field.name, value):
            other = value + 1 if isinstance(value, int) else value / 2
            if other != value and len(changes) < MOST_SWEPT_SETTINGS:
                with contextlib.suppress(ValueError):
                    with_settings(player, changes | {field.name: other})
                    changes[field.name] = other
    return changes


def _learners_occupancies(
    mdp: MDP, case: _Case[Learner], table: Float[np.ndarray, "T L S A"], bounds: tuple[float, float]
) -> Float[np.ndarray, "T L S A"]:
    learner, origin = case.player, 0 if mdp.kind == "shortest_path" else bounds[0]
    # In simulate a learner's counts follow the rows' storage. Here even that is hidden.
    shown = mdp if learner.knows_transitions else evolve(mdp, successors=None)
    task = Task(shown, learner, episodes=len(table))
    keys = _keys(case.seed)
    state = _call("init", learner, task, keys.learner.to_begin)
    walker = _Walker(mdp, learner, Replay(table, bounds), keys)
    for episode, rewards in enumerate((table - origin) / np.ptp(bounds) * mdp.available):
        policy = np.asarray(_call("policy", learner, task, state, keys.learner.to_act(episode)))
        _check_policy(mdp, policy, f"in episode {episode + 1} of {case.label}")
        path = walker.path(policy)
        seen = (None, None, None)
        if path is not None:
            seen = path.states, path.actions, rewards[np.arange(len(rewards)), *path]
        told = Feedback(*seen, rewards if learner.feedback == "full" else None, policy)
        state = _call("update", learner, task, state, told, keys.learner.to_update(episode))
    for name, value in _call("diagnostics", learner, task, state).items():
        if not (np.isfinite(value) and np.isfinite(case.reported[name]).all()):
            raise ContractError(f"the diagnostic {name!r} is not finite for {case.label}")
    return np.array(walker.occupancies)


def _adversarys_rewards(
    mdp: MDP, case: _Case[Adversary], policy: Float[np.ndarray, "L S A"], episodes: int
) -> tuple[Float[np.ndarray, "T L S A"], Float[np.ndarray, "T L S A"]]:
    """Each episode's occupancy, and its rewards."""
    adversary = case.player
    task = Task(mdp, adversary, episodes=episodes)
    keys = _keys(case.seed)
    state = _call("init", adversary, task, keys.adversary.to_begin)
    table, walker = [], _Walker(mdp, Uniform(), adversary, keys)
    for episode in range(episodes):
        table.append(
            _call(
                "rewards", adversary, task, state, np.int32(episode), keys.adversary.to_act(episode)
            )
        )
        path = walker.path(policy)
        seen = path if adversary.adaptive else None
        state = _call("update", adversary, task, state, seen, keys.adversary.to_update(episode))
    return np.array(walker.occupancies), np.where(earning_pairs(mdp), np.array(table, float), 0)


def _check_policy(mdp: MDP, policy: Float[np.ndarray, "L S A"], when: str) -> None:
    if (bad := ~np.asarray(mdp.available) & (policy != 0)).any():
        k, state, action = np.argwhere(bad)[0]
        raise ContractError(
            f"{when}, its policy is {policy[k, state, action]:g} at layer {k}, state {state}, "
            f"action {action}, which does not exist. It must be exactly 0 there"
        )
    valid = (np.abs(policy.sum(axis=-1) - 1) <= POLICY_TOLERANCE) & (policy >= 0).all(axis=-1)
    if (bad := mdp.available.any(axis=-1) & ~valid).any():
        k, state = np.argwhere(bad)[0]
        raise ContractError(
            f"{when}, its policy at layer {k}, state {state} is {policy[k, state]}, which is no "
            "distribution"
        )


def _compare(
    mdp: MDP,
    case: _Case[Player],
    occupancies: Float[np.ndarray, "T L S A"],
    table: Float[np.ndarray, "T L S A"],
    bounds: tuple[float, float] | Float[EitherArray, " 2"],
) -> None:
    """Check the reported reward and regret against those of the run by hand."""
    earned = np.cumsum((occupancies * table).sum(axis=(1, 2, 3)))
    best = np.array([float(plan(mdp, total).value) for total in table.cumsum(axis=0)])
    steps = np.cumsum(occupancies.sum(axis=(1, 2, 3)))
    rounding = 8 * np.finfo(np.float32).eps * np.abs(bounds).max()
    slack = steps * (REWARD_TOLERANCE * np.ptp(bounds) + rounding)
    for name, by_hand in {"reward": earned, "regret": best - earned}.items():
        reported = case.reported[name].values
        if (bad := ~(np.abs(reported - by_hand) <= slack)).any():
            t = bad.argmax()
            raise ContractError(
                f"after episode {t + 1} of {case.label}, simulate reports the {name} "
                f"{reported[t]:g}, but stepping by hand gives {by_hand[t]:g}. Each method must "
                "depend on its arguments alone, and draw only from its key"
            )


def _keys(seed: int) -> Keys:
    return Keys.of(np.array([0, seed], np.uint32))


class _Walker:
    """Draws a run's paths as the game does, and keeps the occupancies that they are scored by."""

    def __init__(self, mdp: MDP, learner: Learner, adversary: Adversary, keys: Keys) -> None:
        self.mdp, self.keys, self.position = mdp, keys, rules_of(mdp).first_position()
        self.occupancies: list[Float[np.ndarray, "L S A"]] = []
        self.is_watched = False
        if self.position is not None:
            given = EPISODES, np.array(REWARD_BOUNDS), np.zeros(2, np.uint32)
            game = Game.of(Setup.of(mdp, learner, adversary, *given))
            self.is_watched = game.is_watched(jax.jit(game.begin)())

    def path(self, policy: Float[np.ndarray, "L S A"]) -> Path | None:
        given = self.position, self.keys, len(self.occupancies), self.is_watched
        path, here, self.position = jax.device_get(_turn(self.mdp, policy, *given))
        visits = occupancy(self.mdp, policy) if here is None else here[:, None] * policy
        self.occupancies.append(np.asarray(visits, float))
        return path


@functools.partial(jax.jit, static_argnums=5)
def _turn(
    mdp: MDP, policy: ArrayLike, position: Position, keys: Keys, episode: int, is_watched: bool
) -> Turn:
    return rules_of(mdp).turn(as_float(policy), position, keys.path, episode, is_watched)


@functools.partial(jax.jit, static_argnums=0)
def _call(method: str, player: Learner | Adversary, *arguments: PyTree) -> PyTree:
    return getattr(player, method)(*arguments)
