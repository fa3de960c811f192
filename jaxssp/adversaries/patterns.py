"""Oblivious adversaries that make up their rewards."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxssp.adversaries.batched import BatchAdversary
from jaxssp.adversaries.given import table_field
from jaxssp.backend.arrays import indices_along
from jaxssp.core import random
from jaxssp.core.checks import check_shape, default_float, is_traced, whole_number
from jaxssp.game.reward_range import earning_pairs
from jaxssp.model.mdp import MDP
from jaxssp.model.task import BatchTask


class Periodic(BatchAdversary):
    every: int

    def __post_init__(self) -> None:
        if not is_traced(self.every):
            vars(self)["every"] = whole_number(f"{type(self).__name__}'s every", self.every)


class Switching(Periodic):
    """Every `every` episodes, one random available action per state pays 1, and the others 0."""

    def changes(self, episode: Array) -> Bool[Array, "..."]:
        return episode % self.every == 0

    def draw(self, task: BatchTask, state: random.Keys, episode: Array) -> Bool[Array, "L S A R"]:
        rank = jnp.cumsum(task.available, axis=2, dtype=jnp.int32)
        draws = random.uniform(state, episode // self.every, (*task.shape[:2], 1))
        # In float32 under any precision, so that the same action wins.
        winner = jnp.floor(draws.astype(jnp.float32) * rank[:, :, -1:].astype(jnp.float32))
        return rank == winner.astype(jnp.int32) + 1


class Drifting(Periodic):
    """Moves linearly between independent uniform [0, 1] tables, one every `every` episodes."""

    def draw(self, task: BatchTask, state: random.Keys, episode: Array) -> Float[Array, "L S A R"]:
        number, phase = jnp.divmod(episode, self.every)
        behind, ahead = (random.uniform(state, number + i, task.shape) for i in (0, 1))
        return behind + phase.astype(default_float()) / self.every * (ahead - behind)


class Bernoulli(BatchAdversary):
    """Each pair pays 1 with probability `means` and otherwise 0, independently in each episode."""

    means: Float[ArrayLike, "L S A"]

    def __post_init__(self) -> None:
        vars(self)["means"] = table_field("Bernoulli's means", self.means)

    def bounds_on(self, mdp: MDP) -> Any:
        means: Any = self.means
        check_shape("Bernoulli's means", means.shape, mdp.shape, "L, S, A")
        if not is_traced(means, mdp):
            for k, state, action in np.argwhere(earning_pairs(mdp) & ~_is_chance(means))[:1]:
                raise ValueError(
                    f"Bernoulli's means must be in [0, 1], but layer {k}, state {state}, "
                    f"action {action} has {means[k, state, action]:g}"
                )
        return self.bounds

    def draw(self, task: BatchTask, state: random.Keys, episode: Array) -> Float[Array, "L S A R"]:
        # In float32 under any precision, so that the same coins come up.
        means = jnp.asarray(self.means, jnp.float32)[..., None]
        heads = random.uniform(state, episode, task.shape) < means
        return jnp.where(_is_chance(means), heads, jnp.nan)


class Alternating(BatchAdversary):
    """Actions 0 and 1 pay (1/2, 0), then (0, 1), (1, 0), (0, 1) and so on, in every state.

    The leader is always about to lose, so follow-the-leader has linear regret.
    """

    def draw(self, task: BatchTask, state: Any, episode: Array) -> Float[Array, "L S A 1"]:
        paying = indices_along(task.available[..., :1], 2) == episode % 2
        return jnp.where(episode == 0, 0.5, 1.0) * paying


def _is_chance(means: Any) -> Any:
    return (means >= 0) & (means <= 1)
