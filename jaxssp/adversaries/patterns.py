"""Oblivious adversaries that make up their rewards."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxssp import MDP, Adversary, Task, parts
from jaxssp.core.checks import check_reward_shape, is_traced
from jaxssp.game.reward_range import earning_pairs
from jaxssp.parts import Noise


class Drawing(Adversary):
    """Its state is the sequence of tables that it draws from."""

    def init(self, task: Task, key: PRNGKeyArray) -> Noise:
        return Noise.of(key).fork()


class Periodic(Drawing):
    every: int

    def __post_init__(self) -> None:
        parts.whole_setting(self, "every")

    def period(self, episode: Array) -> tuple[Array, Array]:
        """The number of the episode's period, and its place in that."""
        return jnp.divmod(episode, jnp.asarray(self.every, jnp.result_type(episode)))


class Switching(Periodic):
    """Every `every` episodes, one random available action per state pays 1, and the others 0."""

    def rewards_change(self, episode: Array) -> Bool[Array, ""]:
        return self.period(episode)[1] == 0

    def rewards(
        self, task: Task, state: Noise, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        rank = jnp.cumsum(task.available, axis=2, dtype=jnp.int32)
        draws = state.uniform(self.period(episode)[0], (*task.shape[:2], 1))
        # In float32 under any precision, so that the same action wins.
        winner = jnp.floor(draws.astype(jnp.float32) * rank[:, :, -1:].astype(jnp.float32))
        return parts.paid(task, rank == winner.astype(jnp.int32) + 1)


class Drifting(Periodic):
    """Moves linearly between independent uniform [0, 1] tables, one every `every` episodes."""

    def rewards(
        self, task: Task, state: Noise, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        number, phase = self.period(episode)
        behind, ahead = (state.uniform(number + i, task.shape) for i in (0, 1))
        share = phase.astype(float) / jnp.asarray(self.every, float)
        return parts.paid(task, behind + share * (ahead - behind))


class Bernoulli(Drawing):
    """Each pair pays 1 with probability `means` and otherwise 0, independently in each episode."""

    means: Float[ArrayLike, "*L S A"]

    def __post_init__(self) -> None:
        vars(self)["means"] = parts.numbers("Bernoulli's means", self.means)

    def bounds_on(self, mdp: MDP) -> tuple[float, float]:
        check_reward_shape("Bernoulli's means", np.shape(self.means), mdp.shape)
        if not is_traced(self.means, mdp):
            means = np.broadcast_to(self.means, mdp.shape)
            if (wrong := np.argwhere(earning_pairs(mdp) & ~_is_chance(means))).size:
                k, state, action = wrong[0]
                raise ValueError(
                    f"Bernoulli's means must be in [0, 1], but layer {k}, state {state}, "
                    f"action {action} has {means[k, state, action]:g}"
                )
        return self.bounds

    def rewards(
        self, task: Task, state: Noise, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        # In float32 under any precision, so that the same coins come up.
        means = jnp.broadcast_to(jnp.asarray(self.means, jnp.float32), task.shape)
        heads = state.uniform(episode, task.shape).astype(jnp.float32) < means
        return parts.paid(task, parts.nan_unless(_is_chance(means) | ~task.available, heads))


class Alternating(Adversary):
    """Actions 0 and 1 pay (1/2, 0), then (0, 1), (1, 0), (0, 1) and so on, in every state.

    The leader is always about to lose, so follow-the-leader has linear regret.
    """

    def rewards(
        self, task: Task, state: tuple[()], episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        paying = jnp.indices(task.shape, jnp.int32)[2] == episode % 2
        return parts.paid(task, jnp.where(paying, jnp.where(episode == 0, 0.5, 1.0), 0))


def _is_chance(means: Array | np.ndarray) -> Array | np.ndarray:
    return (means >= 0) & (means <= 1)
