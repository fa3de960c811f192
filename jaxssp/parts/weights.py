"""Exponential weights on the actions of each state: the rule of MDP-EXP3 and its relatives."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.backend import control, layers
from jaxssp.backend.arrays import rough_max_over, spread, stored, sum_over
from jaxssp.backend.calls import batched
from jaxssp.backend.sums import SETTLE_EVERY, Compensated
from jaxssp.core.types import Number
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.model.sizes import Sizes
from jaxssp.model.task import Task, dynamics_of, outline_of
from jaxssp.model.unrolling import EVALUATING, PLANNING
from jaxssp.parts.arguments import by_layer, table
from jaxssp.parts.bounds import Bound, trade_off
from jaxssp.parts.counts import Counts, Estimate
from jaxssp.solvers.planning import evaluate
from jaxssp.solvers.softmax import even_logits, softmax
from jaxssp.solvers.values import Score, Table, giving_policy, policy_values, scoring

# Hoeffding's lemma: a step costs at most `eta h^2 / 8` where action values have the range `h`.
FULL_INFORMATION = 8


class Weights(NamedTuple):
    """A weight for each pair, held as a compensated sum of logs. It plays each state's shares.

    Attributes:
        updates: How many steps it has taken.
    """

    logits: Compensated
    updates: Int[Array, ""]

    @classmethod
    def even(cls, task: Task) -> Self:
        """The weights of uniform play."""
        dynamics = dynamics_of(task, any_kind=True)
        unrolled = dynamics.unrolls(
            PLANNING if outline_of(task).probabilities is None else EVALUATING
        )
        return cls(_even(dynamics, unrolled=unrolled), jnp.zeros((), jnp.int32))

    def policy(self, task: Task) -> Float[Array, "L S A"]:
        """The weights, normalised in each state."""
        return _policy(dynamics_of(task, any_kind=True), self.logits)

    def stepped(self, task: Task, step: Float[ArrayLike, "L S A"]) -> "Weights":
        """The weights times `exp(step)`."""
        return _stepped(dynamics_of(task, any_kind=True), self, table("step", task, step))

    def improved(
        self,
        task: Task,
        eta: Number,
        policy: Float[ArrayLike, "L S A"],
        rewards: Float[ArrayLike, "L S A"],
        *,
        model: Counts | None = None,
        ceiling: Number = math.inf,
    ) -> "Weights":
        """The weights times `exp(eta Q)`, for `Q = r + P V_next` and `V = sum pi Q`, in one pass.

        Args:
            task: The task.
            eta: One rate, or one for each layer.
            policy: The policy to evaluate.
            rewards: The rewards to evaluate it on.
            model: The counts whose frequencies stand in for `P`. By default it is the true one.
            ceiling: With a `model`, a limit on `Q`: one number, or one for each layer.
        """
        tables = table("policy", task, policy), table("rewards", task, rewards)
        rate = by_layer("eta", task, eta)
        if model is None and task.kind != "layered":
            return self.stepped(task, rate[0] * evaluate(task.mdp, *tables).action_values)
        if model is None:
            return _improved(Dynamics.of(task.mdp), *tables, self, rate)[1]
        limit = by_layer("ceiling", task, ceiling)
        return _improved_on(model.dynamics(task), *tables, self, rate, model, limit)


def weights_rates(sizes: Sizes, constant: Number = FULL_INFORMATION) -> Float[Array, " L"]:
    """`sqrt(constant ln A / T) / h_l`: the rates that minimise `weights_bound`."""
    return jnp.sqrt(constant * math.log(sizes.actions) / sizes.episodes) / sizes.steps_left


def weights_bound(
    sizes: Sizes, eta: Number | None, holds: str, constant: ArrayLike = FULL_INFORMATION
) -> Bound:
    """`ln A / eta_l + eta_l T h_l^2 / constant`, summed over the layers."""
    variation = sizes.episodes * sizes.steps_left**2 / constant
    return trade_off(np.log(sizes.actions), eta, variation, holds)


@batched
def _even(dynamics: Dynamics, *, unrolled: bool) -> Compensated:
    logits = even_logits(dynamics.stacked.playable)
    return Compensated.starting_at(dynamics.laid_out(unrolled).layout.split(logits))


@giving_policy
def _policy(dynamics: Dynamics, logits: Compensated) -> Table:
    def shares(available: Array, logits: Compensated) -> Array:
        return jnp.where(available, softmax(logits.total).policy, 0)

    dynamics = dynamics.like(logits)
    return dynamics.layout.join(
        layers.derived(shares, dynamics.layers.available, logits, cheap=False)
    )


@batched
def _stepped(dynamics: Dynamics, weights: Weights, step: Table) -> Weights:
    dynamics, logits = dynamics.like(weights), _centred(weights.logits)
    return _moved(weights, spread(logits, dynamics, step).plus(dynamics.masked(step)).recent)


@scoring
def _improved(
    dynamics: Dynamics, policy: Table, rewards: Table, weights: Weights, eta: Array
) -> tuple[Score, Weights]:
    recent = spread(weights.logits.recent, dynamics, policy, rewards, eta)
    score, new = policy_values(
        dynamics.like(weights),
        policy,
        rewards,
        _step,
        recent,
        eta,
        into=recent,
        clean=lambda layer, _: layer.available,
    )
    return score, _moved(weights, new)


@batched
def _improved_on(
    dynamics: Dynamics,
    policy: Table,
    rewards: Table,
    weights: Weights,
    eta: Array,
    model: Counts,
    ceiling: Array,
) -> Weights:
    def step(
        ahead: Array, layer: Layer, pi: Array, rewards: Array, seen: Estimate, *own: Array
    ) -> tuple[Array, Array]:
        q = seen.action_values(layer, rewards, ahead)
        values = stored(sum_over(jnp.where(layer.available, pi * q, 0), axis=1))
        return values, _step(q, values, *own)

    dynamics, runs = (
        dynamics.like(weights),
        dynamics.runs_with(policy, rewards, weights, eta, model, ceiling),
    )
    last, source = dynamics.terminal_values(runs), dynamics.layout.source
    recent = spread(weights.logits.recent, last)
    inputs = source(policy), source(rewards), Estimate.of(dynamics, model, ceiling), recent, eta
    return _moved(weights, layers.backward(step, last, dynamics.layers, *inputs, into=recent)[1])


def _step(q: Array, values: Array, recent: Array, eta: Array) -> Array:
    # What all of a state's actions share is left out, so the leader's logit stays near 0.
    return recent + eta * (q - values[:, None])


def _centred(logits: Compensated) -> Compensated:
    def lowered(x: Compensated) -> Array:
        return x.recent - stored(rough_max_over(jax.lax.stop_gradient(x.total), axis=1))[:, None]

    return logits._replace(recent=layers.each(lowered, logits))


def _settled(logits: Compensated) -> Compensated:
    return _centred(logits).settle()


def _moved(weights: Weights, recent: Array) -> Weights:
    logits, updates = spread(weights.logits._replace(recent=recent)), weights.updates + 1
    return Weights(control.when((updates % SETTLE_EVERY == 0).any(), _settled, logits), updates)
