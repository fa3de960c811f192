"""`evaluate` and `plan`: the backward recursions for one MDP, where rewards may forbid a pair."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxssp.backend.branching import when
from jaxssp.core.checks import float_array, is_traced, reward_table
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP, check_single
from jaxssp.solvers.cyclic import planning as cyclic
from jaxssp.solvers.cyclic import walks
from jaxssp.solvers.sweeps import safe_pairs
from jaxssp.solvers.transforms import pure_function
from jaxssp.solvers.values import evaluated, planned


class Evaluation(NamedTuple):
    """What `evaluate` returns: the value from the start, and those of states and of pairs."""

    value: Float[Array, ""]
    values: Float[Array, "L S"]
    action_values: Float[Array, "L S A"]


class Plan(NamedTuple):
    """What `plan` returns: the best value from the start, those of the states, and the policy."""

    value: Float[Array, ""]
    values: Float[Array, "L S"]
    policy: Float[Array, "L S A"]


@pure_function
def evaluate(
    mdp: MDP, policy: Float[ArrayLike, "L S A"], rewards: Float[ArrayLike, "*L S A"]
) -> Evaluation:
    """A policy's expected total reward: `Q = r + P V_next` and `V = sum pi Q`.

    Rewards of shape `[S, A]` serve every layer. A reward of -inf counts only if the policy can
    reach its pair. On a continuing MDP, `value` is the gain, `values` the bias, and `Q` is less the
    gain. On a shortest path, a value is -inf where the policy may never reach a goal.
    """
    table = reward_table("rewards", rewards, mdp.shape)
    played = float_array("policy", policy, mdp.shape, "L, S, A")
    if mdp.kind != "layered":
        return Evaluation(*walks.evaluated(Chain.of(mdp), played, table))
    dynamics = Dynamics.of(mdp)

    def evaluation(rewards: Array) -> Evaluation:
        score, values, action_values = evaluated(dynamics, played, rewards)
        return Evaluation(score.value, values, action_values)

    def with_forbidden() -> Evaluation:
        chances = evaluation(forbidden.astype(table.dtype))
        return jax.tree.map(lambda chance, x: jnp.where(chance > 0, -jnp.inf, x), chances, finite)

    finite, forbidden = evaluation(table), dynamics.stacked.available & (table == -jnp.inf)
    return when(forbidden.any(), with_forbidden, finite)


def plan(mdp: MDP, rewards: Float[ArrayLike, "*L S A"]) -> Plan:
    """The best policy: `V = max_a (r + P V_next)`. Ties go to the lowest action.

    Rewards of shape `[S, A]` serve every layer. A reward of -inf forbids its pair. With cycles,
    a tie may go to any action. On a shortest path the policy is sure to reach a goal, and a reward
    above 0 is an error, or gives NaN if it is traced.
    """
    check_single(mdp)
    if mdp.kind == "shortest_path" and not is_traced(mdp, rewards):
        given = np.asarray(reward_table("rewards", rewards, mdp.shape))
        if (positive := np.argwhere(mdp.available & (given > 0))).size:
            _, state, action = positive[0]
            raise ValueError(
                f"a shortest path's rewards cannot be positive, but state {state}, action {action} "
                f"pays {given[0, state, action]:g}: give minus each cost"
            )
    return _plan(mdp, rewards)


@pure_function
def _plan(mdp: MDP, rewards: Float[ArrayLike, "*L S A"]) -> Plan:
    table = reward_table("rewards", rewards, mdp.shape)
    if mdp.kind != "layered":
        return Plan(*cyclic.planned(Chain.of(mdp), table))
    dynamics = Dynamics.of(mdp)

    def avoiding_dead_ends() -> Plan:
        safe = safe_pairs(dynamics, dynamics.stacked.available & (table != -jnp.inf))
        value, values, policy = planned(dynamics, jnp.where(safe, table, -jnp.inf), often=False)
        is_lost = ((values[0] == -jnp.inf) & (dynamics.start > 0)).any()
        return Plan(jnp.where(is_lost, -jnp.inf, value), values, policy)

    found = Plan(*planned(dynamics, table))
    return when((found.values == -jnp.inf).any(), avoiding_dead_ends, found)
