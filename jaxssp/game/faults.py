"""Trouble inside the compiled loop, carried as data and then turned into an error."""

import enum
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.arrays import first_entry
from jaxssp.backend.calls import batched
from jaxssp.core.types import PyTree
from jaxssp.parts.status import Status
from jaxssp.solvers.values import Score


class SimulationError(RuntimeError):
    """A run went wrong. The message names the learner, the seed and the cause."""


class Cause(enum.IntEnum):
    NONE = 0
    REWARD = 1
    POLICY = 2
    LEARNER = 3
    NOT_FINITE = 4
    IMPROPER = 5


class Fault(NamedTuple):
    """The first thing that went wrong in a run."""

    cause: Int[Array, ""]
    episode: Int[Array, ""]
    # A flat index into the offending table and what was found there, or the number of a `Status`.
    place: Int[Array, ""]
    value: Float[Array, ""]

    @classmethod
    def none(cls) -> Self:
        zero = jnp.zeros((), jnp.int32)
        return cls(zero, zero, zero, jnp.zeros(()))

    def noting_rewards(
        self, wrong: Bool[Array, "L S A"], rewards: Array, episode: Array
    ) -> "Fault":
        found, place, value = batched(first_entry)(wrong, lax.stop_gradient(rewards))
        return self._noting(found, Cause.REWARD, episode, place, value)

    def noting_score(self, score: Score, episode: Array, learners_state: PyTree) -> "Fault":
        """In the order of cause and effect."""
        fault = self._noting(score.flawed_state >= 0, Cause.POLICY, episode, *score[1:])
        fault = fault.noting_failures(learners_state, episode)
        fault = fault._noting(score.value == -jnp.inf, Cause.IMPROPER, episode)
        return fault._noting(~jnp.isfinite(score.value), Cause.NOT_FINITE, episode)

    def noting_failures(self, learners_state: PyTree, episode: ArrayLike) -> "Fault":
        fault = self
        for i, status in enumerate(statuses(learners_state)):
            fault = fault._noting(~status.ok.all(), Cause.LEARNER, episode, i)
        return fault

    def _noting(
        self,
        wrong: Array,
        cause: Cause,
        episode: ArrayLike,
        place: ArrayLike = 0,
        value: ArrayLike = 0,
    ) -> "Fault":
        is_new, noted = wrong & (self.cause == int(Cause.NONE)), (int(cause), episode, place, value)
        pairs = zip(noted, self, strict=True)
        return Fault(*(lax.select(is_new, jnp.asarray(x, old.dtype), old) for x, old in pairs))


def statuses(state: PyTree) -> list[Status]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Status))
    return [node for node in nodes if isinstance(node, Status)]


def explain(
    fault: Fault, shape: tuple[int, int, int], bounds: np.ndarray, learners_state: PyTree
) -> str:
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
            return statuses(learners_state)[int(fault.place)].failure
        case Cause.IMPROPER:
            return "the policy is improper: there is a chance that it never reaches a goal"
        case _:
            return (
                "the expected reward is NaN or infinite: check the learner's settings and the MDP"
            )
