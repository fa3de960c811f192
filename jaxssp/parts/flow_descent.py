"""`Descent`'s steps on an MDP with cycles."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import spread
from jaxssp.backend.calls import batched
from jaxssp.backend.sums import Compensated
from jaxssp.model.chain import Chain
from jaxssp.solvers.cyclic.projection import policy_of_logs, projected, projected_afresh
from jaxssp.solvers.values import Table


class Flow(NamedTuple):
    logs: Compensated
    usable: Bool[Array, "S A R"]
    first: Float[Array, "S A R"]
    updates: Int[Array, " R"]
    mean_sweeps: Float[Array, " R"]

    def moved(self, change: Float[Array, "1 S A"]) -> "Flow":
        return self._replace(logs=self.logs.plus(jnp.where(self.usable, change[0], 0)).settle())

    def log_occupancy(self, ok: Array) -> Float[Array, "1 S A"]:
        return jnp.where(self.usable, jnp.where(ok, self.logs.total, jnp.nan), -jnp.inf)[None]


@batched
def first_flow(chain: Chain, log_weights: Table) -> tuple[Flow, Array]:
    found, usable = projected_afresh(chain, log_weights[0])
    logs, zero = found.logs.settle(), jnp.zeros_like(found.gap)
    return Flow(logs, usable, logs.total, zero.astype(jnp.int32), zero), found.converged


@batched
def tilted_flow(chain: Chain, flow: Flow, step: Table) -> tuple[Flow, Array]:
    tilted = spread(flow.logs.plus(jnp.where(flow.usable, step[0], 0)), chain, flow)
    found, updates = projected(chain, tilted, flow.usable, cold=False), flow.updates + 1
    mean = flow.mean_sweeps + (found.steps - flow.mean_sweeps) / updates
    return flow._replace(
        logs=found.logs.settle(), updates=updates, mean_sweeps=mean
    ), found.converged


@batched
def policy_of_flow(chain: Chain, flow: Flow, ok: Array) -> Table:
    logs = flow.logs.total
    if chain.kind == "shortest_path":
        # A cycle can keep its mass while the ways into it and out of it underflow. A trace of the
        # first flow keeps both open, in the right proportion.
        logs = jnp.logaddexp(logs, flow.first + jnp.log(jnp.finfo(logs.dtype).tiny) / 2)
    return jnp.where(ok | ~chain.available, policy_of_logs(chain, logs, flow.usable), jnp.nan)[None]
