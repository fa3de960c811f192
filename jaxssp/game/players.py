"""Checks that a learner, an adversary and an MDP fit together."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxssp.core.checks import check_choice, is_traced, whole_number
from jaxssp.game.adversary import Adversary
from jaxssp.game.learner import FEEDBACK_KINDS, Learner
from jaxssp.game.reward_range import check_resolution, checked_bounds
from jaxssp.model.mdp import MDP


def check_learner(learner: Learner, name: str = "learner") -> None:
    _check_instance(name, learner, Learner)
    check_choice(f"{type(learner).__name__}'s feedback", learner.feedback, FEEDBACK_KINDS)


def check_adversary(adversary: object) -> None:
    if hasattr(adversary, "shape"):
        raise TypeError("adversary is an array: wrap it in jaxssp.adversaries.Fixed or Replay")
    _check_instance("adversary", adversary, Adversary)


def episode_count(adversary: Adversary, episodes: object) -> int:
    name, length = type(adversary).__name__, adversary.length
    if episodes is None and length is None:
        raise ValueError(f"give episodes: {name} has no length of its own")
    if is_traced(episodes):
        raise TypeError("episodes is compiled in: under jax.jit, use static_argnames='episodes'")
    count = whole_number("episodes", length if episodes is None else episodes)
    if length is not None and count > length:
        raise ValueError(f"{count} episodes were asked for, but {name} holds only {length}")
    return count


def reward_bounds(mdp: MDP, adversary: Adversary) -> Float[Any, " 2"]:
    """The adversary's bounds, widened to include the 0 that added states and goals pay."""
    adversary.check_plays_on(mdp.kind)
    low, high = checked_bounds(type(adversary).__name__, adversary.bounds_on(mdp))
    if adversary.bounds is not None and not is_traced(low, high):
        check_resolution(f"the bounds of {type(adversary).__name__}", low, high)
    has_goal = mdp.kind == "shortest_path"
    if has_goal and not is_traced(high) and high > 0:
        raise ValueError(
            f"a shortest path's rewards cannot be positive, but the bounds of "
            f"{type(adversary).__name__} are ({low:g}, {high:g}). If they are costs, wrap it in "
            "jaxssp.adversaries.Losses"
        )
    xp = jnp if is_traced(low, high, mdp) else np
    widened = xp.stack([xp.minimum(low, 0.0), xp.maximum(high, 0.0) * (not has_goal)])
    return xp.where(
        mdp.added.any() | has_goal, widened, xp.stack([xp.asarray(low), xp.asarray(high)])
    )


def _check_instance(name: str, value: object, base: type) -> None:
    if isinstance(value, type) and issubclass(value, base):
        raise TypeError(f"{name} is the class {value.__name__}: write {value.__name__}(...)")
    if not isinstance(value, base):
        raise TypeError(f"{name} must be a jaxssp.{base.__name__}, not {type(value).__name__}")
