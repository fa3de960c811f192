"""Exponential weights on action values in each state: the rule of MDP-EXP3 and its relatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxssp.backend.arrays import per_run, sum_over
from jaxssp.backend.kernel import fenced
from jaxssp.core.sums import Sum
from jaxssp.learners.bounds import Bound, Sizes, trade_off
from jaxssp.model import layers
from jaxssp.model.dynamics import Layer
from jaxssp.model.task import BatchTask
from jaxssp.solvers.softmax import even_logits, softmax
from jaxssp.solvers.values import Pairs

# Hoeffding's lemma: a step costs at most `eta h^2 / 8` where action values have the range `h`.
FULL_INFORMATION = 8


class Weights(NamedTuple):
    logits: Sum
    updates: Int[Array, " R"]

    @classmethod
    def even(cls, task: BatchTask) -> Self:
        logits = per_run(even_logits(task.dynamics.stacked.playable), task.runs)
        return cls(Sum.starting_at(task.dynamics.layout.split(logits)), task.counter())

    @property
    def policy(self) -> Pairs:
        return layers.each(lambda logits: softmax(logits.total).policy, self.logits)

    def improved(
        self, task: BatchTask, eta: Any, backup: Callable[..., Array], *inputs: Any
    ) -> tuple["Weights", Float[Array, " R"]]:
        """The weights times `exp(eta Q)`, and the value from the start, for the present policy.

        `Q` is `backup(layer, *inputs, next_values)` in each layer.
        """

        def step(next_values: Array, layer: Layer, logits: Sum, eta: Array, *own: Any) -> Any:
            policy, top, _ = softmax(logits.total)
            q = backup(layer, *own, next_values)
            values = fenced(sum_over(policy * q, axis=1))
            # What all of a state's actions share is left out, so the leader's logit stays near 0.
            return values, logits.recent + (eta * (q - values[:, None]) - top[:, None])

        last = task.dynamics.terminal_values(task.runs)
        first, recent = layers.backward(
            step, last, task.dynamics.layers, self.logits, eta, *inputs, into=self.logits.recent
        )
        return self.moved_to(recent), task.dynamics.from_start(first)

    def moved_to(self, recent: Pairs) -> "Weights":
        updates = self.updates + 1
        return Weights(self.logits._replace(recent=recent).settle_at_times(updates), updates)


def tuned_rates(task: BatchTask, constant: Any = FULL_INFORMATION) -> Float[Array, "L #R"]:
    """The rates that minimise `weights_bound`."""
    return jnp.sqrt(constant * math.log(task.shape[2]) / task.episodes) / task.steps_left


def weights_bound(sizes: Sizes, eta: Any, holds: str, constant: Any = FULL_INFORMATION) -> Bound:
    """`ln A / eta_l + eta_l T h_l^2 / constant`, summed over the layers."""
    variation = sizes.episodes * sizes.steps_left**2 / constant
    return trade_off(np.log(sizes.actions), eta, variation, holds)
