"""How seldom a policy can visit a state."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import as_batch, indices_along
from jaxssp.core.promotion import standard_promotion
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.model.mdp import MDP
from jaxssp.solvers.values import greedy

TARGETS_AT_ONCE = 32


def least_visits(mdp: MDP) -> Iterator[float]:
    """For each layer, the least probability, under any policy, of a state that some can reach."""
    on_device = jax.device_put(mdp)
    for k, width in enumerate(mdp.widths):
        parts = [_extremes(on_device, k, first) for first in range(0, width, TARGETS_AT_ONCE)]
        most, least = np.concatenate(parts, axis=1)
        yield float(least[most > 0].min())


@jax.jit
@standard_promotion()
def _extremes(mdp: MDP, depth: int, first: int) -> Float[Array, "2 N"]:
    """The largest and least probability of each state from `first` on in layer `depth`."""
    dynamics = as_batch(Dynamics.of(mdp))
    # One run for each target state and sign: the least is minus the largest of the negated value.
    signs = jnp.repeat(jnp.array([1, -1], dynamics.start.dtype), TARGETS_AT_ONCE)
    last = dynamics.terminal_values(len(signs))
    targets = first + indices_along(last, 1) % TARGETS_AT_ONCE
    prize = signs * (indices_along(last, 0) == targets)

    def step(next_values: Array, layer: Layer, k: Array) -> tuple[Array, tuple[()]]:
        return jnp.where(k == depth, prize, greedy(layer, layer.expect(next_values))[0]), ()

    values, _ = layers.backward(step, last, dynamics.layers, dynamics.layout.numbers())
    return (signs * dynamics.from_start(values)).reshape(2, -1)
