"""Adversaries that pay the user's own arrays."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.adversaries.batched import BatchAdversary
from jaxssp.core import random
from jaxssp.core.checks import check_shape, default_float, is_traced
from jaxssp.game.reward_range import checked_bounds, default_bounds, earning_pairs
from jaxssp.model.mdp import MDP
from jaxssp.model.task import BatchTask

Bounds = tuple[float, float]


class Given(BatchAdversary):
    """Holds the array as `table`, since `rewards` is a method."""

    table: Any
    bounds: Bounds | None  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, rewards: ArrayLike, bounds: Bounds | None = None) -> None:
        name = type(self).__name__
        if bounds is None and is_traced(rewards):
            raise ValueError(
                f"{name} needs explicit bounds=(low, high), since its rewards are traced"
            )
        table = table_field(f"{name}'s rewards", rewards)
        vars(self).update(
            table=table, bounds=None if bounds is None else checked_bounds(name, bounds)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{np.shape(self.table)} array>, bounds={self.bounds})"

    def _bounds_over(self, mask: Any) -> Any:
        return default_bounds(self.table, mask) if self.bounds is None else self.bounds


class Fixed(Given):
    """The same rewards, `[L, S, A]`, in every episode."""

    def __init__(self, rewards: Float[ArrayLike, "L S A"], bounds: Bounds | None = None) -> None:
        super().__init__(rewards, bounds)

    def bounds_on(self, mdp: MDP) -> Any:
        check_shape("Fixed's rewards", self.table.shape, mdp.shape, "L, S, A")
        return self._bounds_over(earning_pairs(mdp))

    def changes(self, episode: Array) -> Bool[Array, ""]:
        return episode == 0

    def draw(self, task: BatchTask, state: Any, episode: Array) -> Float[Array, "L S A 1"]:
        return self.table[..., None]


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

    def bounds_on(self, mdp: MDP) -> Any:
        check_shape("each episode of Replay's rewards", self.table.shape[-3:], mdp.shape, "L, S, A")
        return self._bounds_over(earning_pairs(mdp))

    @property
    def seed_count(self) -> int | None:
        return len(self.table) if self.table.ndim == 5 else None

    def check_seeds(self, seeds: Int[np.ndarray, " N"]) -> None:
        if self.table.ndim == 5 and seeds.max() >= len(self.table):
            raise ValueError(
                f"seed {seeds.max()} has no rewards: Replay holds rows for {len(self.table)} seeds"
            )

    def streamed_bytes(self, runs: int) -> int:
        if not isinstance(self.table, np.ndarray):
            return 0
        return 8 * math.prod(self.table.shape[-3:]) * (runs if self.table.ndim == 5 else 1)

    def part(self, seeds: Int[Any, " R"], first: int, episodes: int) -> BatchAdversary:
        first = min(first, self.length - episodes)
        rows = (seeds,) if self.table.ndim == 5 else ()
        window = np.asarray(self.table[*rows, first : first + episodes], default_float())
        return _Window(np.moveaxis(window, 0, -1) if rows else window[..., None], np.int32(first))

    def begin(self, task: BatchTask, seeds: random.Keys) -> random.Keys:
        return seeds

    def draw(self, task: BatchTask, state: Array, episode: Array) -> Float[Array, "L S A #R"]:
        table, (high, seed) = jnp.asarray(self.table), state
        if table.ndim == 4:
            return jnp.where(episode < self.length, table[episode][..., None], jnp.nan)
        exists = (episode < self.length) & (high == 0) & (seed < len(table))
        return jnp.where(exists, jnp.moveaxis(table[seed, episode], 0, -1), jnp.nan)


class _Window(BatchAdversary):
    """The part of a `Replay` that is on the device."""

    table: Float[Any, "T L S A #R"]
    first: Int[Any, ""]

    def draw(self, task: BatchTask, state: Any, episode: Array) -> Float[Array, "L S A #R"]:
        return self.table[episode - self.first]


def table_field(name: str, table: Any) -> Any:
    """An array as it was given, so that a large one is not copied."""
    array = (
        table if isinstance(table, jax.Array) else (jnp if is_traced(table) else np).asarray(table)
    )
    if not (jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "biu"):
        raise TypeError(f"{name} must be an array of numbers, not {type(table).__name__}")
    # JAX would wrap a 64-bit integer around on its way to 32 bits.
    return array.astype(float) if array.dtype.kind in "iu" and array.itemsize == 8 else array
