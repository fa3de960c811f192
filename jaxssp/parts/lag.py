"""A continuing MDP's recent past and near future, for a learner that sees only its own steps."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.backend.branching import repeat
from jaxssp.core.checks import as_float
from jaxssp.core.settings import evolve
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import check_kind
from jaxssp.model.task import Task
from jaxssp.parts.arguments import Visits, checked_path, table
from jaxssp.parts.estimators import along_path
from jaxssp.solvers.flows import one_step_on


class Lag(NamedTuple):
    """Policies that are fixed `delay` steps before they are played, and the last `delay` steps.

    No policy since then depends on the path since then. So the chance of the present step, given
    the one `delay` steps ago, can be computed exactly. It needs the transitions.

    Attributes:
        steps: How many have been played.
    """

    # Step `t` has the entry `t` modulo the length, in both.
    policies: Float[Array, "2N 1 S A"]
    pairs: Int[Array, " N"]
    delay: Int[Array, ""]
    steps: Int[Array, ""]

    @classmethod
    def of(
        cls, task: Task, policy: Float[ArrayLike, "1 S A"], delay: Int[ArrayLike, ""], most: int
    ) -> Self:
        """It plays `policy` for the first `delay` steps: at least 1, and cut off at `most`."""
        check_kind("Lag", task.mdp, "continuing")
        policies = lax.broadcast(table("policy", task, policy), [2 * most])
        steps = jnp.clip(jnp.asarray(delay), 1, most).astype(jnp.int32)
        return cls(policies, jnp.zeros(most, jnp.int32), steps, jnp.zeros((), jnp.int32))

    @property
    def policy(self) -> Float[Array, "1 S A"]:
        """The one to play now."""
        return self._policy_at(self.steps)

    def chance(self, task: Task, path: Visits) -> Float[Array, " 1"]:
        """Of this step's pair, given that of `delay` steps ago; infinite until there is one."""
        first, dynamics = self.steps - self.delay, Dynamics.of_any(task.mdp)
        pair = lax.dynamic_index_in_dim(self.pairs, first % len(self.pairs), keepdims=False)
        _, states, actions = jnp.indices(task.shape, jnp.int32)
        then = as_float(states * task.shape[2] + actions == pair)

        def later(i: Array, position: Array) -> Array:
            return one_step_on(evolve(dynamics, start=position), self._policy_at(first + 1 + i))

        position = one_step_on(evolve(dynamics, start=then[0].sum(axis=1)), then)
        position = repeat(self.delay - 1, later, position, most=len(self.pairs) - 1)
        found = along_path(task, path, position[None, :, None] * self.policy)
        return jnp.where(first >= 0, found, jnp.inf)

    def after(self, task: Task, path: Visits, policy: Float[ArrayLike, "1 S A"]) -> "Lag":
        """One step on, with `policy` to be played `delay` steps after this one."""
        (states, actions), _ = checked_path(task, path)
        due = (self.steps + self.delay) % len(self.policies)
        pair, place = states[0] * task.shape[2] + actions[0], self.steps % len(self.pairs)
        return Lag(
            lax.dynamic_update_index_in_dim(self.policies, table("policy", task, policy), due, 0),
            lax.dynamic_update_index_in_dim(self.pairs, pair, place, 0),
            self.delay,
            self.steps + 1,
        )

    def _policy_at(self, step: Array) -> Float[Array, "1 S A"]:
        return lax.dynamic_index_in_dim(self.policies, step % len(self.policies), keepdims=False)
