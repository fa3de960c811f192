"""The accounts from which regret is read: what was earned, and what each pair has paid."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.sums import Compensated
from jaxssp.core.checks import as_float
from jaxssp.parts.sums import Sum


class Scale(NamedTuple):
    """The map from the user's units to the shifted rewards that the loop works in.

    These have a range of 1, and measure from the point of the bounds that is nearest to 0. So
    going back to the user's units never subtracts one large total from another.
    """

    low: Float[Array, ""]
    high: Float[Array, ""]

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

    rewards: Float[Array, "L S A"]
    since: Int[Array, ""]
    totals: Sum

    def owed(self, episode: ArrayLike) -> Float[Array, "L S A"]:
        """What these rewards have paid before `episode`."""
        return self.rewards * as_float(episode - self.since)

    def followed_by(self, rewards: Float[Array, "L S A"], episode: Array) -> "Stretch":
        return Stretch(rewards, episode, self.totals.plus(self.owed(episode)))


class Ledger(NamedTuple):
    stretch: Stretch
    earned: Compensated
    # What the best policies earned before the comparator last switched.
    banked: Compensated

    @classmethod
    def blank(cls, shape: tuple[int, int, int]) -> Self:
        nothing = Compensated.starting_at(jnp.zeros(()))
        return cls(
            Stretch(jnp.zeros(shape), jnp.zeros((), jnp.int32), Sum.zeros(shape)), nothing, nothing
        )

    def after_earning(self, value: Float[Array, ""]) -> "Ledger":
        return self._replace(earned=self.earned.plus(value).settle())

    def totals(self, episodes: ArrayLike) -> Float[Array, "L S A"]:
        """What each pair has paid since the comparator last switched."""
        return self.stretch.totals.digits.plus(self.stretch.owed(episodes)).total

    def outcome(self, best: Array, scale: Scale, steps: Array) -> dict[str, Float[Array, ""]]:
        """Regret and reward in the user's units, after so many steps in all."""
        ahead = (self.banked.settled - self.earned.settled) + best
        regret = ahead + (self.banked.recent - self.earned.recent)
        reward = scale.span * self.earned.total + scale.origin * steps
        return {"regret": scale.span * regret, "reward": reward}

    def switched(self, best: Array, episodes: Array) -> "Ledger":
        """With a new comparator from here on."""
        stretch = Stretch(self.stretch.rewards, episodes, Sum.zeros(self.stretch.rewards.shape))
        return Ledger(stretch, self.earned, self.banked.plus(best).settle())
