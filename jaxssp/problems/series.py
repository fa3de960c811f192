"""Adversaries that turn a long series into rewards, one episode at a time."""

from collections.abc import Iterable
from typing import Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp.adversaries.given import Bounds
from jaxssp.core.checks import check_shape
from jaxssp.core.types import EitherArray
from jaxssp.game.adversary import Adversary
from jaxssp.game.reward_range import checked_bounds, default_bounds
from jaxssp.model import tables
from jaxssp.model.mdp import MDP
from jaxssp.model.task import Task
from jaxssp.parts import nan_unless, paid

Series: TypeAlias = Float[ArrayLike, " N"]
# The `F` numbers of a step or the `G` of a pair, in arrays that broadcast together.
Factors: TypeAlias = Iterable[Float[EitherArray, "..."] | float]

# The bounds are found from this many rewards at a time.
SLAB = 2**20
# A few float32 roundings, as a share of the largest term in a reward.
ROUNDING = 5e-7


class FromSeries(Adversary):
    """Each layer's rewards are a function of `F` numbers of that step and `G` of the pair."""

    steps: Float[EitherArray, "T L F"]
    pairs: Float[EitherArray, "S A G"]
    bounds: Bounds  # pyright: ignore[reportIncompatibleVariableOverride]

    @staticmethod
    def terms(step: Factors, pair: Factors) -> list[Float[EitherArray, "..."] | float]:
        """The terms of the reward, from sequences of NumPy or JAX arrays."""
        raise NotImplementedError

    @classmethod
    def on(
        cls,
        mdp: MDP,
        steps: Float[np.ndarray, "T L F"],
        pairs: list[Float[ArrayLike, "#S #A"]],
        bounds: Bounds | None,
    ) -> Self:
        """For an MDP whose layers are alike. The default bounds are those of the whole series."""
        table = np.stack([np.broadcast_to(x, mdp.shape[1:]) for x in pairs], -1, dtype=float)
        if bounds is not None:
            return cls(steps, table, checked_bounds("the problem", bounds))
        real, rows = table[mdp.available[0]], steps.reshape(-1, steps.shape[-1])
        low, high, largest = np.inf, -np.inf, 0.0
        for slab in np.array_split(rows, min(len(rows) * len(real) // SLAB + 1, len(rows))):
            terms = cls.terms(slab.T[:, :, None], real.T)
            rewards = np.asarray(sum(terms))
            low, high = min(low, rewards.min()), max(high, rewards.max())
            largest = max(largest, sum(np.abs(term).max() for term in terms))
        # Terms may cancel, and their rounding must not take a reward out of bounds.
        slack = ROUNDING * largest * (low < high)
        low, high = default_bounds(np.array([low, high]), np.ones(2, bool))
        return cls(steps, table, (float(low - slack), float(high + slack)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{self.length} episodes>, bounds={self.bounds})"

    @property
    def length(self) -> int:
        return len(self.steps)

    def bounds_on(self, mdp: MDP) -> Bounds:
        check_made_for(self, mdp, (self.steps.shape[1], *self.pairs.shape[:2]))
        return self.bounds

    def rewards(
        self, task: Task, state: tuple[()], episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        step = nan_unless(episode < self.length, jnp.asarray(self.steps)[episode])
        pairs = jnp.moveaxis(jnp.asarray(self.pairs), -1, 0)[:, None]
        return paid(task, sum(self.terms(step.T[:, :, None, None], pairs)))


class Priced(FromSeries):
    """A pair buys or sells an amount of each of `F` things, at the prices of that step."""

    @staticmethod
    def terms(step: Factors, pair: Factors) -> list[Float[EitherArray, "..."] | float]:
        return [price * amount for price, amount in zip(step, pair, strict=True)]


def check_made_for(adversary: Adversary, mdp: MDP, shape: tuple[int, ...]) -> None:
    name = f"the MDP of this {type(adversary).__name__} adversary"
    check_shape(name, mdp.shape, shape, "L, S, A")


def checked_series(name: str, values: object) -> Float[np.ndarray, " N"]:
    series = tables.host_array(name, values)
    if series.ndim != 1:
        raise ValueError(f"{name} must be one series of numbers, not of shape {series.shape}")
    if (bad := ~np.isfinite(series)).any():
        i = bad.argmax()
        raise ValueError(
            f"{name}[{i}] is {series[i]:g}: fill or drop the gaps, as read_series(missing=...) does"
        )
    return series


def in_episodes(
    name: str, horizon: int, *columns: Float[ArrayLike, " #N"]
) -> Float[np.ndarray, "T L F"]:
    """Series side by side, cut into episodes. Steps that do not fill the last one are left out."""
    steps = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=float)
    if len(steps) < horizon:
        raise ValueError(f"{name} gives {len(steps)} steps, but one episode needs {horizon}")
    return steps[: len(steps) // horizon * horizon].reshape(-1, horizon, len(columns))
