"""The best policy in hindsight."""

from jaxtyping import Array, ArrayLike, Float

from jaxssp.core.checks import reward_table
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import check_kind
from jaxssp.model.task import Task
from jaxssp.solvers.cyclic import planning
from jaxssp.solvers.values import leading


def leader(task: Task, totals: Float[ArrayLike, "L S A"]) -> Float[Array, "L S A"]:
    """The policy of `plan` for these totals, found so that their rounding breaks no tie."""
    table = reward_table("totals", totals, task.shape)
    if task.kind != "layered":
        return planning.leading(Chain.of(task.mdp), table)
    return leading(Dynamics.of(task.mdp), table)


def best_advantages(task: Task, rewards: Float[ArrayLike, "1 S A"]) -> Float[Array, "1 S A"]:
    """`r + P h - h`, for a continuing MDP's best bias `h`; -inf where there is no pair."""
    check_kind("best_advantages", task.mdp, "continuing")
    return planning.best_advantages(
        Chain.of(task.mdp), reward_table("rewards", rewards, task.shape)
    )
