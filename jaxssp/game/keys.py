"""Which of a seed's keys serves which call. It is part of the random stream."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, UInt32

from jaxssp.core.random import Purpose, to_jax
from jaxssp.parts.noise import derived


class PlayersKeys(NamedTuple):
    words: UInt32[Array, "2"]

    @property
    def to_begin(self) -> PRNGKeyArray:
        return to_jax(self.words)

    def to_act(self, episode: Int[ArrayLike, ""]) -> PRNGKeyArray:
        return self._numbered(2 * jnp.asarray(episode, jnp.uint32))

    def to_update(self, episode: Int[ArrayLike, ""]) -> PRNGKeyArray:
        return self._numbered(2 * jnp.asarray(episode, jnp.uint32) + 1)

    def _numbered(self, number: Array) -> PRNGKeyArray:
        return to_jax(derived(self.words, number, purpose=Purpose.USER))


class Keys(NamedTuple):
    learner: PlayersKeys
    adversary: PlayersKeys
    path: UInt32[Array, "2"]

    @classmethod
    def of(cls, seed: UInt32[ArrayLike, "2"]) -> Self:
        seed = jnp.asarray(seed)
        learner, path = (derived(seed, 0, purpose=x) for x in (Purpose.LEARNER, Purpose.PATH))
        return cls(PlayersKeys(learner), PlayersKeys(seed), path)
