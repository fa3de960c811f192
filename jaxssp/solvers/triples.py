"""The projection on occupancies of triples `q(x, a, x')` whose rows lie in confidence sets.

It is the projection of `sweeps` with another row backup: where that takes `Q = P V_next`, this
takes the row nearest to `z = w exp(V_next)`, and `Q = sum p ln(z / p)`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxssp.backend import layers
from jaxssp.backend.arrays import sum_over
from jaxssp.backend.sums import Compensated
from jaxssp.core.settings import evolve
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics
from jaxssp.solvers.flows import state_masses
from jaxssp.solvers.iteration import Guess, Solution, gap_tolerance, iterate
from jaxssp.solvers.rows import Ball, Box, nearest
from jaxssp.solvers.softmax import softmax
from jaxssp.solvers.values import Pairs


class Triples(NamedTuple):
    """The solution's log is `log_mass + log_policy + log_rows`."""

    log_policy: Compensated
    policy: Pairs
    log_rows: Compensated


class _Swept(NamedTuple):
    """Layered. The logs are the recent parts of sums."""

    log_policy: PyTree
    policy: PyTree
    # The rows' weights are re-centred but never lifted: unlike a flow constraint's multiplier, an
    # inequality's changes the problem if it is kept.
    log_z: PyTree
    lift: PyTree
    rows: PyTree


def project_triples(
    dynamics: Dynamics, logits: Compensated, log_rows: Compensated, sets: Ball | Box, guess: Guess
) -> Solution:
    """Project the weights `guess.log_mass + logits + log_rows`; the solution's are `Triples`.

    `sets` is layered. Of `dynamics`, only the layers, actions and start are used.
    """
    layout, runs = dynamics.layout, len(guess.rate)

    def sweep(last: _Swept, change: Array, active: Array) -> tuple[_Swept, Array, Array]:
        def step(
            next_values: Array, settled: PyTree, sets: PyTree, change: Array, last: _Swept
        ) -> PyTree:
            settled_logits, settled_rows = settled
            recent = last.log_z + next_values
            log_z = settled_rows + recent
            lift, worth = nearest(sets, log_z)
            rows = jnp.exp(log_z + lift)
            rows = rows / sum_over(rows, axis=2)[:, :, None]
            q = last.log_policy + worth[:, :, 0]
            choice = softmax(settled_logits + q)
            log_norm = jnp.log(choice.norm)
            log_policy = q - choice.top[:, None] - log_norm[:, None]
            new = _Swept(log_policy, choice.policy, recent - worth, lift + worth, rows)
            kept = jax.tree.map(lambda a, b: jnp.where(active, a, b), new, last)
            return choice.top + log_norm - change, kept

        inputs = (logits.settled, log_rows.settled), sets, layout.unpack(change), last
        first, new = layers.backward(step, dynamics.terminal_values(runs), *inputs, into=last)
        mass = state_masses(dynamics_with_rows(dynamics, new.rows), new.policy)
        return new, layout.pack(mass), dynamics.from_start(first)

    policy, lift, rows = jax.tree.map(jnp.zeros_like, (logits.recent, *log_rows))
    start = _Swept(logits.recent, policy, log_rows.recent, lift, rows)
    tolerance = gap_tolerance(layout.depth, guess.rate.dtype)
    found = iterate(sweep, start, guess, layout.depth, tolerance, polish=False)
    last = found.weights
    lifted = Compensated(log_rows.settled, last.log_z).plus(last.lift)
    return found._replace(
        weights=Triples(Compensated(logits.settled, last.log_policy), last.policy, lifted)
    )


def dynamics_with_rows(dynamics: Dynamics, rows: PyTree = None) -> Dynamics:
    """The same layers and actions with dense layered `rows`, and no trace of the true support."""
    layered = dynamics.layers._replace(successors=None, probabilities=rows)
    return evolve(
        dynamics,
        layers=layered,
        stacked=dynamics.stacked._replace(successors=None, probabilities=None),
    )
