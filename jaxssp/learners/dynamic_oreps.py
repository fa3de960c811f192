"""Dynamic O-REPS, after DO-REPS (Zhao, Li and Zhou 2022): Hedge over O-REPS at many rates."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import sum_over
from jaxssp.backend.control import when
from jaxssp.backend.kernel import fenced
from jaxssp.core import random
from jaxssp.core.checks import LARGEST_COUNT, default_float
from jaxssp.core.sums import Sum
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.bounds import EVERY_RUN, Bound, Sizes
from jaxssp.learners.descent import Descent
from jaxssp.learners.oreps import OREPS
from jaxssp.model import layers
from jaxssp.model.task import BatchTask
from jaxssp.solvers.flows import expected_total
from jaxssp.solvers.values import Pairs

# The rates double up to the first above this.
TOP_RATE = 8.0


class Copy(NamedTuple):
    """The descent is held as projected, before it is mixed with the first occupancy."""

    descent: Descent
    log_weight: Sum


class Blend(NamedTuple):
    """The copies' occupancies, weighted and summed, and the sum of their weights."""

    occupancy: Pairs
    weight: Float[Array, " R"]


class State(NamedTuple):
    # With a leading axis that has room for the copies of any horizon. Only those in use are run.
    copies: Copy
    blend: Blend
    first: Pairs
    log_first: Pairs


class DynamicOREPS(BatchLearner):
    """Follows a best policy that changes. Knows the transitions, and has full information.

    It runs copies of O-REPS whose `eta` doubles from the default up to the first above 8. After
    each step a copy moves `1 / T` of the way back to the first occupancy, so that it can always
    turn. The learner plays the Hedge average of their occupancies.
    """

    knows_transitions = True
    failure = "the projection of a copy did not converge (float64 may help)"

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        descent = Descent.at_greatest_entropy(task)
        one = Copy(descent, Sum.starting_at(jnp.zeros_like(descent.mean_sweeps)))
        copies = jax.tree.map(lambda leaf: jnp.stack([leaf] * _most_copies(task)), one)
        first = _occupancy(task, descent)
        blend = Blend(first, jnp.ones_like(descent.mean_sweeps))
        return State(copies, blend, first, _log_occupancy(task, descent))

    def act(self, task: BatchTask, state: State) -> Pairs:
        def policy(q: Array, fallback: Array) -> Array:
            mass = sum_over(q, axis=1)[:, None]
            return jnp.where(mass > 0, q / jnp.where(mass > 0, mass, 1), fallback)

        slowest = jax.tree.map(lambda leaf: leaf[0], state.copies.descent.policy)
        return layers.each(policy, _played(task, state), slowest)

    def masses(self, task: BatchTask, state: State) -> Float[Array, "X R"]:
        masses = layers.each(lambda q: sum_over(q, axis=1), _played(task, state))
        return task.dynamics.layout.pack(masses)

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        ladder = Ladder.of(task)
        shared = task, ladder, state.log_first, state.blend.weight, feedback.shifted

        def step_if_used(i: Array, carry: tuple[Copy, Blend]) -> tuple[Copy, Blend]:
            return when(i < ladder.copies.max(), _step_copy, carry, i, *shared)

        start = state.copies, jax.tree.map(jnp.zeros_like, state.blend)
        copies, blend = lax.fori_loop(0, _most_copies(task), step_if_used, start)
        return Lesson(state._replace(copies=copies, blend=blend))

    def report(self, task: BatchTask, state: State) -> dict[str, Array]:
        used = jnp.arange(_most_copies(task))[:, None] < Ladder.of(task).copies
        return {"iterations": jnp.where(used, state.copies.descent.mean_sweeps, 0).sum(axis=0)}

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.copies.descent.converged.all(axis=0)

    def _guarantee(self, sizes: Sizes) -> Bound:
        """The slowest copy's regret, to which mixing adds `L / eta`, and Hedge's."""
        entropy, steps = np.log(sizes.layer_pairs).sum(), sizes.depth * sizes.episodes
        if entropy == 0:
            return Bound(0.0, EVERY_RUN)
        eta = np.sqrt(8 * entropy / steps)
        copies = max(np.floor(np.log2(TOP_RATE / eta)) + 2, 1)
        hedge = sizes.depth * np.sqrt(sizes.episodes * np.log(copies) / 2)
        return Bound((entropy + sizes.depth) / eta + eta * steps / 8 + hedge, EVERY_RUN)


class Ladder(NamedTuple):
    """Copy `i` has the rate `lowest 2^i`."""

    lowest: Float[Array, " R"]
    copies: Int[Array, " R"]
    hedge_rate: Float[Array, " R"]

    @classmethod
    def of(cls, task: BatchTask) -> "Ladder":
        lowest: Any = OREPS().tuned(task).eta
        rates = lowest * _factors(task)[:-1, None]
        copies = 1 + ((rates > 0) & (rates <= TOP_RATE)).sum(axis=0, dtype=jnp.int32)
        spread = jnp.log(copies.astype(lowest.dtype))
        return cls(lowest, copies, jnp.sqrt(8 * spread / task.episodes) / task.shape[0])


def _most_copies(task: BatchTask) -> int:
    """Enough for the lowest default rate: that of a single choice and the longest horizon."""
    lowest = math.sqrt(8 * math.log(2) / (task.shape[0] * LARGEST_COUNT))
    return math.floor(math.log2(TOP_RATE / lowest)) + 2


def _factors(task: BatchTask) -> Float[Array, " copies"]:
    return jnp.asarray(2.0 ** np.arange(_most_copies(task)), default_float())


def _step_copy(
    carry: tuple[Copy, Blend],
    i: Int[Array, ""],
    task: BatchTask,
    ladder: Ladder,
    log_first: Pairs,
    last_weight: Float[Array, " R"],
    rewards: Pairs,
) -> tuple[Copy, Blend]:
    """Reward copy `i`, take its step, and add it to the blend."""
    copies, blend = carry
    descent, log_weight = jax.tree.map(lambda leaf: leaf[i], copies)
    used, share = i < ladder.copies, 1 / task.episodes
    eta = fenced(jnp.where(used, ladder.lowest * _factors(task)[i], 0))

    # What the first occupancy's share earns is the same for all copies.
    earned = (1 - share) * expected_total(task.dynamics, descent.mass, descent.policy, rewards)
    log_weight = log_weight.plus(ladder.hedge_rate * earned - jnp.log(last_weight)).settle()

    log_kept, log_share = fenced((jnp.log1p(-share), jnp.log(share)))

    def step(log_q: Array, log_first: Array, rewards: Array) -> Array:
        # Mixing is one more tilt, so the solver's last error is still corrected by the next solve.
        shortfall = jnp.where(jnp.isneginf(log_q), 0, log_first - log_q)
        return jnp.logaddexp(log_kept, log_share + fenced(shortfall)) + eta * rewards

    steps = layers.each(step, _log_occupancy(task, descent), log_first, rewards)
    descent = descent.projected(task, descent.log_policy.plus(steps))

    weight = jnp.where(used, jnp.exp(log_weight.total), 0)
    term = Blend(jax.tree.map(lambda q: weight * q, _occupancy(task, descent)), weight)
    copies = layers.put(copies, i, Copy(descent, log_weight))
    return copies, jax.tree.map(jnp.add, blend, term)


def _played(task: BatchTask, state: State) -> Any:
    share, blend = 1 / task.episodes, state.blend
    return jax.tree.map(
        lambda q, first: (1 - share) / blend.weight * q + share * first,
        blend.occupancy,
        state.first,
    )


def _occupancy(task: BatchTask, descent: Descent) -> Any:
    mass = task.dynamics.layout.unpack(descent.mass)
    return layers.each(lambda mass, policy: mass[:, None] * policy, mass, descent.policy)


def _log_occupancy(task: BatchTask, descent: Descent) -> Any:
    log_mass = task.dynamics.layout.unpack(descent.guess.log_mass)
    return layers.each(lambda u, log_pi: u[:, None] + log_pi, log_mass, descent.log_policy.total)
