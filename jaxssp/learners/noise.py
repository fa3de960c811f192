"""The perturbations of FPL and FPOP."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.control import apart, when, wherever
from jaxssp.backend.kernel import fenced, in_one_kernel
from jaxssp.core import random
from jaxssp.model.task import BatchTask

# Packed.
Noise = Float[Array, "X A R"]

# Beyond this share of the runs, drawing for all is faster than drawing for each in turn.
MOST_DRAWN_IN_TURN = 0.5


def exponential_noise(
    task: BatchTask, keys: random.Keys, number: Int[Array, " R"], mean: Any
) -> Noise:
    """Each run's table of draws with this number."""
    layout, numbers = task.dynamics.layout, jnp.arange(math.prod(task.shape))
    places = layout.pack(layout.split(numbers.reshape(*task.shape, 1)))
    draws = apart(_standard_exponential, keys, number, places.reshape(-1, 1))
    return (draws * lax.stop_gradient(mean)).reshape(*places.shape[:2], -1)


def redrawn_noise(
    task: BatchTask,
    noise: Noise,
    changed: Bool[Array, " R"],
    keys: random.Keys,
    number: Int[Array, " R"],
    mean: Any,
) -> Noise:
    """`exponential_noise`, given the last `noise` and the runs whose number has `changed`."""

    def draw(_: Noise, *of_runs: Array) -> Noise:
        return exponential_noise(task, *of_runs)

    of_runs = keys, number, jnp.broadcast_to(mean, changed.shape)
    if in_one_kernel() and len(changed) > 1:
        most = changed.sum() > MOST_DRAWN_IN_TURN * len(changed)
        noise, changed = when(most, draw, noise, *of_runs), changed & ~most
    return wherever(changed, -1, draw, noise, *of_runs)


def _standard_exponential(keys: random.Keys, number: Array, places: Array) -> Array:
    return -jnp.log(fenced(random.uniform_at(keys, number, places)))
