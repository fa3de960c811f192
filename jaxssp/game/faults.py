"""Trouble inside the compiled loop, carried as data and then turned into an error."""

import enum
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.arrays import first_index, per_run
from jaxssp.core.checks import default_float


class SimulationError(RuntimeError):
    """A run went wrong. The message names the learner, the seed and the cause."""


class Cause(enum.IntEnum):
    NONE = 0
    REWARD = 1
    POLICY = 2
    LEARNER = 3
    NOT_FINITE = 4


class Fault(NamedTuple):
    """The first thing that went wrong in each run."""

    cause: Int[Array, " R"]
    episode: Int[Array, " R"]
    # A flat index into the offending table, and what was found there.
    place: Int[Array, " R"]
    value: Float[Array, " R"]

    @classmethod
    def none(cls, runs: int) -> Self:
        zero = jnp.zeros(runs, jnp.int32)
        return cls(zero, zero, zero, jnp.zeros(runs, default_float()))

    def noting(
        self, wrong: Any, cause: Cause, episode: ArrayLike, place: Any = 0, value: Any = 0.0
    ) -> "Fault":
        is_new = wrong & (self.cause == Cause.NONE)
        noted = Fault(*(jnp.asarray(x) for x in (int(cause), episode, place, value)))
        noted = jax.lax.stop_gradient(noted)
        return jax.tree.map(lambda x, old: jnp.where(is_new, x.astype(old.dtype), old), noted, self)

    def noting_entry(
        self, wrong: Bool[Array, "... R"], table: Float[Array, "... R"], cause: Cause, episode: Any
    ) -> "Fault":
        """Note the first entry of `table` at which `wrong` holds."""
        flat = wrong.reshape(-1, wrong.shape[-1])
        place = first_index(flat, axis=0)
        entries = per_run(table, len(place)).reshape(flat.shape)
        value = jnp.take_along_axis(entries, place[None], axis=0, mode="clip")[0]
        return self.noting(place < len(flat), cause, episode, place, value)


def explain(fault: Fault, shape: tuple[int, int, int], bounds: Any, failure: str) -> str:
    """One run's fault in words."""
    value = float(fault.value)
    match Cause(int(fault.cause)):
        case Cause.REWARD:
            k, state, action = np.unravel_index(int(fault.place), shape)
            why = "NaN" if np.isnan(value) else f"{value:g}"
            return (
                f"the adversary's reward at layer {k}, state {state}, action {action} is {why}, "
                f"which is outside its bounds ({bounds[0]:g}, {bounds[1]:g})"
            )
        case Cause.POLICY:
            k, state = np.unravel_index(int(fault.place), shape[:2])
            if np.isnan(value):
                why = "it has a NaN"
            elif value < 0:
                why = f"it has the negative probability {value:g}"
            else:
                why = f"the probabilities of the available actions sum to {value:g}, not 1"
            return f"the policy at layer {k}, state {state} is invalid: {why}"
        case Cause.LEARNER:
            return failure
        case _:
            return (
                "the expected reward is NaN or infinite: check the learner's settings and the MDP"
            )
