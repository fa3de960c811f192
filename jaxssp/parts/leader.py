"""The best policy in hindsight."""

from jaxtyping import Array, ArrayLike, Float

from jaxssp.core.checks import reward_table
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.task import Task
from jaxssp.solvers.values import leading


def leader(task: Task, totals: Float[ArrayLike, "L S A"]) -> Float[Array, "L S A"]:
    """The policy of `plan` for these totals, found so that their rounding breaks no tie."""
    return leading(Dynamics.of(task.mdp), reward_table("totals", totals, task.shape))
