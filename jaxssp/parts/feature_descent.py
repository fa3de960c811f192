"""Mirror descent whose projection has values that are linear in features."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.calls import batched
from jaxssp.backend.sums import Compensated
from jaxssp.core.checks import float_array
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.task import Task, dynamics_of
from jaxssp.parts.arguments import table
from jaxssp.parts.status import Status
from jaxssp.solvers.features import project_on_features
from jaxssp.solvers.softmax import even_logits
from jaxssp.solvers.sweeps import usable_pairs
from jaxssp.solvers.transforms import without_derivative
from jaxssp.solvers.values import Table, as_policy, giving_policy

NOT_MINIMISED = (
    "the dual was not minimised: check that the features are finite at every state that can be "
    "reached (else a smaller step, or float64, may help)"
)


class FeatureDescent(NamedTuple):
    """As `Descent`, but the dual is minimised only over the values `features[l] @ theta_l`.

    Only feature averages of the weights' flow balance, so they are no occupancy. There is no
    derivative.

    Attributes:
        iterations: L-BFGS's mean steps per step of the descent.
    """

    # Normalised in each layer.
    log_weights: Compensated
    usable: Bool[Array, "L S A"]
    updates: Int[Array, ""]
    iterations: Float[Array, ""]
    status: Status

    @classmethod
    def at_greatest_entropy(cls, task: Task, features: Float[ArrayLike, "L S F"]) -> Self:
        """The projection of the all-ones vector."""
        usable = batched(usable_pairs)(Dynamics.of(task.mdp), task.available)
        ones, zero = Compensated.starting_at(jnp.zeros(task.shape)), jnp.zeros(())
        log_weights, _, converged = _projected(task, features, ones, usable)
        status = Status.watching_for(NOT_MINIMISED, converged)
        return cls(log_weights, usable, zero.astype(jnp.int32), zero, status)

    def stepped(
        self, task: Task, features: Float[ArrayLike, "L S F"], step: Float[ArrayLike, "L S A"]
    ) -> "FeatureDescent":
        """The projection of the weights times `exp(step)`."""
        tilted = self.log_weights.plus(jnp.where(self.usable, table("step", task, step), 0))
        log_weights, steps, converged = _projected(task, features, tilted, self.usable)
        updates, mean = self.updates + 1, self.iterations
        mean += (steps.astype(mean.dtype) - mean) / updates.astype(mean.dtype)
        return FeatureDescent(
            log_weights, self.usable, updates, mean, self.status.requiring(converged)
        )

    def policy(self, task: Task) -> Float[Array, "L S A"]:
        """The policy that the weights imply."""
        return _policy(dynamics_of(task), self.log_weights.total, self.usable, self.status.ok)


def _projected(
    task: Task, features: ArrayLike, log_weights: Compensated, usable: Array
) -> tuple[Compensated, Array, Array]:
    given = float_array(
        "features", features, (*task.shape[:2], *jnp.shape(features)[-1:]), "L, S, F"
    )
    inputs = without_derivative("FeatureREPS", (Dynamics.of(task.mdp), given, log_weights, usable))
    moved, steps, converged = project_on_features(*inputs)
    return moved.settle(), steps, converged


@giving_policy
def _policy(dynamics: Dynamics, log_weights: Table, usable: Array, ok: Array) -> Table:
    logits = jnp.where(usable, log_weights, 0) + even_logits(dynamics.stacked.playable)
    return as_policy(dynamics, jax.nn.softmax(logits, axis=2), ok)
