"""The accounts from which regret is read: what was earned, and what each pair has paid."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.core.checks import default_float
from jaxssp.core.sums import Sum
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.values import best_values


class Scale(NamedTuple):
    """The map from the user's units to the shifted rewards that the loop works in.

    These have a range of 1, and measure from the point of the bounds that is nearest to 0. So
    going back to the user's units never subtracts one large total from another.
    """

    low: Float[Array, " #R"]
    high: Float[Array, " #R"]

    @property
    def span(self) -> Array:
        # Beside a large constant reward, its default width of 1 is lost to rounding.
        return jnp.where(self.high > self.low, self.high - self.low, 1)

    @property
    def origin(self) -> Array:
        return jnp.clip(0, self.low, self.high)

    @property
    def floor(self) -> Array:
        return self.shift(self.low)

    def shift(self, rewards: Array) -> Array:
        return (rewards - self.origin) / self.span

    def holds(self, rewards: Array) -> Bool[Array, "..."]:
        """Whether rewards lie within the bounds, give or take the rounding of their formula."""
        slack = 4 * jnp.finfo(rewards.dtype).eps * jnp.maximum(-self.low, self.high)
        return (rewards >= self.low - slack) & (rewards <= self.high + slack)


class Stretch(NamedTuple):
    """The current rewards. They join the totals only when they change, however long that takes."""

    rewards: Float[Array, "L S A #R"]
    since: Int[Array, " #R"]
    totals: Sum

    @classmethod
    def blank(cls, dynamics: Dynamics, runs: int) -> Self:
        nothing = jnp.zeros((*dynamics.shape, runs), default_float())
        return cls(nothing, jnp.zeros(runs, jnp.int32), Sum.starting_at(nothing))

    def closed(self, episode: ArrayLike, ends: Any = True) -> "Stretch":
        """With the episodes before `episode` added to the totals, in the runs where it `ends`."""
        since = jnp.where(ends, episode, self.since).astype(jnp.int32)
        paid = self.rewards * (since - self.since).astype(self.rewards.dtype)
        return Stretch(self.rewards, since, self.totals.plus(paid))


class Ledger(NamedTuple):
    stretch: Stretch
    earned: Sum
    # What the best policies earned before the comparator last switched.
    banked: Sum

    def best(self, dynamics: Dynamics, episodes: ArrayLike) -> Float[Array, " #R"]:
        """The best fixed policy's value since the comparator last switched."""
        return best_values(dynamics.looping(), self.stretch.closed(episodes).totals.total)[0]

    def outcome(self, best: Array, scale: Scale, steps: Array) -> dict[str, Float[Array, " R"]]:
        """Regret and reward in the user's units, after so many steps in all."""
        ahead = (self.banked.settled - self.earned.settled) + best
        regret = ahead + (self.banked.recent - self.earned.recent)
        reward = scale.span * self.earned.total + scale.origin * steps
        return {"regret": scale.span * regret, "reward": reward}

    def switched(self, best: Array, episodes: Array) -> "Ledger":
        """With a new comparator from here on."""
        stretch = self.stretch.closed(episodes)
        stretch = stretch._replace(totals=jax.tree.map(jnp.zeros_like, stretch.totals))
        return Ledger(stretch, self.earned, self.banked.plus(best).settle())
