"""Regret bounds, for a learner's actual settings and in the user's units."""

import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxssp.core.checks import is_traced, whole_number
from jaxssp.game.reward_range import checked_bounds
from jaxssp.model.mdp import MDP, check_mdp
from jaxssp.model.task import BatchTask, Task

EVERY_RUN = "on every run"
IN_THE_MEAN = "in the mean"


class Bound(NamedTuple):
    """An upper bound on the regret against the best fixed policy, or the reason there is none.

    `holds` is "on every run", against any adversary, or "in the mean" over seeds, against one that
    is not adaptive. Where `value` is None, so is `holds`; otherwise `reason` is empty.
    """

    value: float | None
    holds: str | None
    reason: str = ""

    @classmethod
    def none(cls, reason: str) -> Self:
        return cls(None, None, reason)

    @classmethod
    def unknown(cls, learner: Any) -> Self:
        return cls.none(f"no bound with explicit constants is known for {type(learner).__name__}")


class Sizes(NamedTuple):
    """What the theorems are stated in, as float64 on the host."""

    mdp: MDP
    episodes: float
    depth: int
    actions: int
    # X: all real states, the terminal one included.
    states: int
    # d_l: the real pairs of each layer.
    layer_pairs: Float[np.ndarray, " L"]
    # S_l and S_l+1.
    layer_sizes: Float[np.ndarray, " L"]
    next_layer_sizes: Float[np.ndarray, " L"]
    # h_l = L - l.
    steps_left: Float[np.ndarray, " L"]

    @classmethod
    def of(cls, mdp: MDP, episodes: int) -> Self:
        depth, _, actions = mdp.shape
        available = np.asarray(mdp.available)
        pairs, sizes = available.sum(axis=(1, 2), dtype=float), available.any(axis=2).sum(axis=1)
        per_layer = pairs, sizes * 1.0, np.append(sizes[1:], 1.0), np.arange(depth, 0.0, -1)
        return cls(mdp, float(episodes), depth, actions, int(sizes.sum()) + 1, *per_layer)


def trade_off(distance: Any, eta: Any, variation: Any, holds: str) -> Bound:
    """The usual `distance / eta + eta variation`, summed over layers if these have one each."""
    distance, eta, variation = np.broadcast_arrays(distance, eta, variation)
    if ((eta == 0) & (distance > 0)).any():
        return Bound.none("with eta = 0 nothing is learnt")
    return Bound(float((distance / np.where(eta > 0, eta, 1) + eta * variation).sum()), holds)


def model_error(sizes: Sizes, delta: float) -> float:
    """What playing on models in FPOP's balls costs in the mean: its theorem's last three terms."""
    episodes, depth, states, actions = sizes.episodes, sizes.depth, sizes.states, sizes.actions
    log_term = math.log(episodes * states * actions / (delta * depth))
    radii = (1 + math.sqrt(2)) * math.sqrt(episodes * actions * log_term)
    paths = math.sqrt(2 * episodes * math.log(depth / delta))
    return depth * (states * (radii + paths) + 3 * float(delta) * episodes)


def bound_of(learner: Any, mdp: MDP, episodes: Any, bounds: Any) -> Bound:
    """The learner's `_guarantee` in the user's units. For a stack, the largest of its entries'."""
    check_mdp(mdp)
    if is_traced(learner, mdp, episodes, bounds):
        raise TypeError("bound runs on the host, and not under jit, vmap or grad")
    episodes, span = whole_number("episodes", episodes), _span(mdp, bounds)
    if not learner.is_batched:  # a user's own rule, even if it inherits from one with a theorem
        return Bound.unknown(learner)
    largest = Bound(0.0, None)
    for i in range(mdp.stack_size or 1):
        entry = mdp if mdp.stack_size is None else jax.tree.map(lambda leaf, i=i: leaf[i], mdp)
        tuned = jax.tree.map(
            lambda leaf: np.asarray(leaf, float).squeeze(), tuned_for(learner, entry, episodes)
        )
        found: Bound = tuned._guarantee(Sizes.of(entry, episodes))
        if found.value is None:
            return found
        largest = Bound(max(largest.value or 0.0, span * float(found.value)), found.holds)
    return largest


@jax.jit
def tuned_for(learner: Any, mdp: MDP, episodes: Any) -> Any:
    """A built-in learner with its defaults filled in."""
    return learner.tuned(BatchTask.of(Task(mdp, learner, episodes=episodes)))


def _span(mdp: MDP, bounds: Any) -> float:
    low, high = checked_bounds("the reward", bounds)
    return max(high, 0) - min(low, 0) if mdp.added.any() else high - low
