"""The upper occupancy bound: how likely a policy is, at most, to reach a state."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.arrays import indices_along, max_over, sum_over
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.solvers.optimism import best_threshold
from jaxssp.solvers.rows import Box
from jaxssp.solvers.triples import dynamics_with_rows
from jaxssp.solvers.values import Pairs


def greatest_reach(
    dynamics: Dynamics, policy: Pairs, boxes: Box, targets: Int[Array, "L R"]
) -> Float[Array, "L R"]:
    """The largest probability of each layer's target state under any model in the layered boxes.

    Each target has its own backward pass, and so its own best model.
    """
    dynamics, (depth, runs) = dynamics_with_rows(dynamics), targets.shape

    def step(
        chances: Array, layer: Layer, policy: Array, box: Box, target: Array, k: Array | int
    ) -> PyTree:
        # Only later layers' targets have a chance yet. An unrolled loop can skip the others.
        first = k + 1 if isinstance(k, int) else 0
        means = jax.vmap(_greatest_mean, (None, None, 0))(layer, box, chances[first:])
        chances = jnp.pad(sum_over(policy * means, axis=2), [(first, 0), (0, 0), (0, 0)])
        is_target = indices_along(chances, 1) == target
        return jnp.where(indices_along(chances, 0) == k, is_target, chances), None

    last = jnp.repeat(dynamics.terminal_values(runs)[None], depth, axis=0)
    inputs = dynamics.layers, policy, boxes, targets, dynamics.layout.numbers()
    return jax.vmap(dynamics.from_start)(layers.backward(step, last, *inputs)[0])


def _greatest_mean(
    layer: Layer, box: Box, values: Float[Array, "S_next R"]
) -> Float[Array, "S A R"]:
    """Each row starts at its lower ends, and pours the spare mass into the best states."""
    room, spare = box.high - box.low, jnp.maximum(1 - sum_over(box.low, axis=2), 0)
    best = max_over(values, axis=0)
    marginal = best - best_threshold(layer, best - values, room, spare)
    above = jnp.maximum(values - marginal[:, :, None], 0)
    return sum_over(box.low * values + room * above, axis=2) + spare * marginal
