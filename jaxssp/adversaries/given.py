"""Adversaries that pay the user's own arrays."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxssp import MDP, Adversary, Task, parts
from jaxssp.core.checks import check_reward_shape, check_shape, is_traced
from jaxssp.game.reward_range import checked_bounds, default_bounds, earning_pairs

Bounds = tuple[float, float]


class Given(Adversary):
    """Holds the array as `table`, since `rewards` is a method."""

    table: np.ndarray | Array
    bounds: Bounds | None  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, rewards: ArrayLike, bounds: Bounds | None = None) -> None:
        vars(self).update(table=rewards, bounds=bounds)
        self.__post_init__()

    def __post_init__(self) -> None:
        name = type(self).__name__
        if self.bounds is None and is_traced(self.table):
            raise ValueError(
                f"{name} needs explicit bounds=(low, high), since its rewards are traced"
            )
        bounds = None if self.bounds is None else checked_bounds(name, self.bounds)
        vars(self).update(table=parts.numbers(f"{name}'s rewards", self.table), bounds=bounds)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{np.shape(self.table)} array>, bounds={self.bounds})"


class Fixed(Given):
    """The same rewards, `[L, S, A]`, in every episode. Rewards `[S, A]` serve every layer."""

    def __init__(self, rewards: Float[ArrayLike, "L S A"], bounds: Bounds | None = None) -> None:
        super().__init__(rewards, bounds)

    def bounds_on(self, mdp: MDP) -> Bounds:
        check_reward_shape("Fixed's rewards", self.table.shape, mdp.shape)
        earning = earning_pairs(mdp) if self.table.ndim == 3 else earning_pairs(mdp).any(axis=0)
        return self.bounds or default_bounds(self.table, earning)

    def rewards_change(self, episode: Array) -> Bool[Array, ""]:
        return episode == 0

    def rewards(
        self, task: Task, state: tuple[()], episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        return parts.paid(task, self.table)


class Replay(Given):
    """Given rewards: `[T, L, S, A]`, or `[seeds, T, L, S, A]` with row `i` for seed `i`."""

    def __init__(
        self, rewards: Float[ArrayLike, "*seeds T L S A"], bounds: Bounds | None = None
    ) -> None:
        super().__init__(rewards, bounds)
        if self.table.ndim not in (4, 5) or self.table.size == 0:
            raise ValueError(
                "Replay's rewards must have shape [T, L, S, A] or [seeds, T, L, S, A], not "
                f"{self.table.shape}"
            )

    @property
    def length(self) -> int:
        return self.table.shape[-4]

    def bounds_on(self, mdp: MDP) -> Bounds:
        check_shape("each episode of Replay's rewards", self.table.shape[-3:], mdp.shape, "L, S, A")
        return self.bounds or default_bounds(self.table, earning_pairs(mdp))

    @property
    def seed_count(self) -> int | None:
        return len(self.table) if self.table.ndim == 5 else None

    def check_seeds(self, seeds: Int[np.ndarray, " N"]) -> None:
        if self.table.ndim == 5 and seeds.max() >= len(self.table):
            raise ValueError(
                f"seed {seeds.max()} has no rewards: Replay holds rows for {len(self.table)} seeds"
            )

    def init(self, task: Task, key: PRNGKeyArray) -> UInt32[Array, "2"]:
        return parts.Noise.of(key).words

    def rewards(
        self, task: Task, state: Array, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        table, (high, seed), exists = jnp.asarray(self.table), state, episode < self.length
        if table.ndim == 5:
            table, exists = table[seed, episode], exists & (high == 0) & (seed < len(table))
        else:
            table = table[episode]
        return parts.nan_unless(exists, parts.paid(task, table))
