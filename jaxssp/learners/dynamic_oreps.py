"""Dynamic O-REPS, after DO-REPS (Zhao, Li and Zhou 2022): Hedge over O-REPS at many rates."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxssp import MDP, OREPS, Feedback, Learner, Task, parts, policy_of

# The rates double up to the first above this.
TOP_RATE = 8.0


class Copy(NamedTuple):
    """The descent is held as projected, before it is mixed with the first occupancy."""

    descent: parts.Descent
    log_weight: parts.Sum


class State(NamedTuple):
    # With a leading axis that has room for the copies of any horizon. Only those in use are run.
    copies: Copy
    # The copies' occupancies, weighted and summed, and the sum of their weights.
    blend: Float[Array, "L S A"]
    weight: Float[Array, ""]
    first: Float[Array, "L S A"]
    log_first: Float[Array, "L S A"]


class DynamicOREPS(Learner):
    """Follows a best policy that changes. Knows the transitions, and has full information.

    It runs copies of O-REPS whose `eta` doubles from the default up to the first above 8. After
    each step a copy moves `1 / T` of the way back to the first occupancy, so that it can always
    turn. The learner plays the Hedge average of their occupancies.
    """

    knows_transitions = True

    def rates(self, task: Task) -> tuple[Float[Array, " N"], Int[Array, ""]]:
        """Each copy's rate, and how many are in use."""
        # There is room for the lowest default: that of a single choice and the longest horizon.
        lowest = math.sqrt(8 * math.log(2) / (task.shape[0] * 2**31))
        factors = 2.0 ** np.arange(math.floor(math.log2(TOP_RATE / lowest)) + 2)
        rates = OREPS().with_defaults(task).eta * jnp.asarray(factors, float)
        return rates, 1 + ((rates > 0) & (rates <= TOP_RATE))[:-1].sum(dtype=jnp.int32)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        descent, room = parts.Descent.at_greatest_entropy(task), len(self.rates(task)[0])
        copies = jax.tree.map(lambda x: lax.broadcast(x, [room]), Copy(descent, parts.Sum.zeros()))
        first = descent.occupancy(task)
        return State(copies, first, jnp.ones(()), first, descent.log_occupancy(task))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        share = 1 / task.sizes.episodes
        return policy_of(task.mdp, (1 - share) / state.weight * state.blend + share * state.first)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        (rates, used), share = self.rates(task), 1 / task.sizes.episodes
        length = parts.longest_episode(task.mdp, stand_in=0)
        if task.kind == "shortest_path":  # where trips are far shorter than a cap as a rule
            length = state.blend.sum() / state.weight
        hedge_rate = jnp.sqrt(8 * jnp.log(used.astype(float)) * share) / length
        rewards = jnp.where(task.available, feedback.signed_rewards, 0)

        def with_copy(i: Array, new: State) -> State:
            descent, log_weight = jax.tree.map(lambda x: x[i], new.copies)
            # What the first occupancy's share earns is the same for all copies.
            earned = (1 - share) * (descent.occupancy(task) * rewards).sum()
            log_weight = log_weight.plus(hedge_rate * earned - jnp.log(state.weight))
            # Mixing is one more tilt, so the next solve still corrects the solver's last error.
            log_q = descent.log_occupancy(task)
            is_real = log_q > -jnp.inf
            shortfall = jnp.where(is_real, state.log_first, 0) - jnp.where(is_real, log_q, 0)
            mixing = jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + shortfall)
            descent = descent.stepped(task, rates[i] * rewards, after=mixing)
            weight, copy = jnp.exp(log_weight.value), Copy(descent, log_weight)
            copies = jax.tree.map(
                lambda x, y: lax.dynamic_update_index_in_dim(x, y, i, 0), new.copies, copy
            )
            blend = new.blend + weight * descent.occupancy(task)
            return new._replace(copies=copies, blend=blend, weight=new.weight + weight)

        empty = state._replace(blend=jnp.zeros(task.shape), weight=jnp.zeros(()))
        return parts.repeat(used, with_copy, empty, most=len(rates))

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        return {"iterations": state.copies.descent.iterations.sum()}

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        """The slowest copy's regret, to which mixing adds `L / eta`, and Hedge's."""
        if mdp.kind in ("continuing", "shortest_path"):
            return parts.Bound.none("a bound has been derived only for episodes of a fixed length")
        length = float(parts.longest_episode(mdp, stand_in=0))
        steps, entropy = length * sizes.episodes, sizes.entropy * length / sizes.depth
        if sizes.entropy == 0:
            return parts.Bound(0.0, parts.EVERY_RUN)
        eta = np.sqrt(8 * entropy / steps)
        copies = max(np.floor(np.log2(TOP_RATE / eta)) + 2, 1)
        hedge = length * np.sqrt(sizes.episodes * np.log(copies) / 2)
        slowest = (entropy + length) / eta + eta * steps / 8
        return parts.Bound(float(slowest + hedge), parts.EVERY_RUN)
