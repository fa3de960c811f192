"""Small instances whose behaviour is known."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxssp.adversaries.given import Fixed
from jaxssp.adversaries.patterns import Drawing
from jaxssp.core.checks import check_number, whole_number
from jaxssp.game.adversary import Adversary
from jaxssp.model import tables
from jaxssp.model.cycles import Kind
from jaxssp.model.mdp import MDP, MOST_LAYERS
from jaxssp.model.task import Task
from jaxssp.parts import Noise, paid


def chain(layers: int, actions: int = 2) -> MDP:
    """One state in each layer, so that the layers are separate games of prediction with experts."""
    layers = whole_number("layers", layers, most=MOST_LAYERS)
    actions = whole_number("actions", actions)
    tables.check_size("a policy", (layers, 1, actions))
    return MDP.from_tables([tables.terminal_table(np.ones((1, actions), bool))] * layers, start=0)


def coin_flips(layers: int) -> tuple[MDP, Adversary]:
    """A chain in whose every layer a fair coin decides which of two actions pays 1.

    For even T, every learner's mean regret is `L (T/2) C(T, T/2) / 2^T`.
    """
    return chain(layers), CoinFlips()


def hidden_arm(layers: int = 1, actions: int = 2, gap: float = 0.1) -> tuple[MDP, Adversary]:
    """A chain whose actions pay 1 with probability 1/2, and one in each layer with 1/2 + `gap`.

    Which one depends on the seed. `sweep={"adversary.gap": [...]}` needs one compilation.
    """
    return chain(layers, actions), HiddenArm(gap)


def hidden_transition(
    layers: int = 3, actions: int = 2, gap: float = 0.1, best: int | None = None
) -> tuple[MDP, Adversary]:
    """The first action leads into a chain that pays 1 in each layer, or into one that pays 0.

    The chance of the first is 1/2, and 1/2 + `gap` after action `best`, by default the last.
    """
    layers = whole_number("layers", layers, least=2, most=MOST_LAYERS)
    actions = whole_number("actions", actions)
    check_number("gap", gap, most=0.5)
    best = actions - 1 if best is None else whole_number("best", best, least=0, most=actions - 1)
    tables.check_size("the transitions", (layers, 2, actions, 2))
    paying = 0.5 + gap * (np.arange(actions) == best)
    first = tables.listed_table(np.arange(2), np.stack([paying, 1 - paying], axis=-1)[None], 2)
    staying = tables.listed_table(np.arange(2)[:, None, None], np.ones((actions, 1)), 2)
    mdp = MDP.from_tables([first] + [staying] * (layers - 1), start=0)
    rewards = np.zeros(mdp.shape)
    rewards[1:, 0] = 1
    return mdp, Fixed(rewards)


def riverswim(
    states: int = 6,
    horizon: int | None = None,
    *,
    kind: str | None = None,
    discount: float | None = None,
) -> tuple[MDP, Adversary]:
    """Swim against a current to a large reward, or rest at the near bank for a small one.

    "left" always succeeds, and pays 0.005 in state 0. "right" advances with probability 0.35, stays
    with 0.6 and falls back with 0.05. From state 0 it advances with 0.6. In the last state it pays
    1, and falls back with 0.4. It has `horizon` layers, by default 20, unless it has a
    `discount`, or `kind` is "continuing".
    """
    states = whole_number("states", states, least=2)
    wanted = Kind.of(kind, discount, None, horizon=horizon)
    if wanted.name == "shortest_path":
        raise ValueError("the river has no goal, so it cannot be a shortest path")
    default = 20 if wanted.name == "layered" else 1
    horizon = whole_number("horizon", default if horizon is None else horizon, most=MOST_LAYERS)
    tables.check_size("the river", (max(horizon, 3), states, 2))
    around = np.clip(np.arange(states)[:, None, None] + [-1, 0, 1], 0, states - 1)
    chances = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (states, 1, 1))
    chances[0, 1], chances[-1, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    table = tables.listed_table(around, chances, states)
    if wanted.name == "layered":
        mdp = MDP.from_tables([table] * horizon, start=0)
    else:
        mdp = MDP.from_looping(wanted.name, table, 0, wanted.stop(np.zeros(states, bool)))
    rewards = np.zeros(mdp.shape)
    rewards[:, 0, 0], rewards[:, -1, 1] = 0.005, 1
    return mdp.with_labels(range(states), ("left", "right")), Fixed(rewards)


class CoinFlips(Drawing):
    """In each state a fair coin decides whether action 0 or action 1 pays 1."""

    def rewards(
        self, task: Task, state: Noise, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        coins = state.uniform(episode, (*task.shape[:2], 1)) < 0.5
        return paid(task, jnp.indices(task.shape)[2] == coins.astype(int))


class HiddenArm(Adversary):
    """Each pair pays 1 with probability 1/2, and one random action per state with 1/2 + `gap`."""

    gap: float = 0.1

    def __post_init__(self) -> None:
        check_number("gap", self.gap, most=0.5)

    def init(self, task: Task, key: PRNGKeyArray) -> tuple[Noise, Bool[Array, "L S A"]]:
        scores = jnp.where(task.available, Noise.of(key).fork(1).uniform(0, task.shape), -1)
        return Noise.of(key).fork(), jnp.indices(task.shape)[2] == scores.argmax(
            axis=2, keepdims=True
        )

    def rewards(
        self, task: Task, state: tuple[Noise, Array], episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        noise, raised = state
        # In float32 under any precision, so that the same coins come up.
        means = 0.5 + jnp.where(raised, jnp.asarray(self.gap, jnp.float32), 0)
        return paid(task, noise.uniform(episode, task.shape).astype(jnp.float32) < means)
