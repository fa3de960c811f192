"""The O-REPS projection and its dual, as functions of one MDP."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend import layers
from jaxssp.backend.calls import batched
from jaxssp.core.checks import float_array
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.mdp import MDP, check_kind
from jaxssp.solvers.cyclic import projection as cyclic
from jaxssp.solvers.sweeps import project_afresh, usable_pairs
from jaxssp.solvers.transforms import pure_function
from jaxssp.solvers.values import action_values


class Projection(NamedTuple):
    """What `project` returns.

    Attributes:
        occupancy: The exact occupancy of `policy`, whatever the solver's error.
        log_occupancy: Its log, which stays finite where `occupancy` underflows. It is -inf at pairs
            that no policy reaches.
        policy: Uniform in states that no policy reaches.
        values: The dual solution `V`, for which `log_occupancy = log_weights + P V_next - V`. It is
            0 at states that no policy reaches.
        gap: The duality gap.
        sweeps: The work done.
        converged: Whether it sufficed.
    """

    occupancy: Float[Array, "L S A"]
    log_occupancy: Float[Array, "L S A"]
    policy: Float[Array, "L S A"]
    values: Float[Array, "L S"]
    gap: Float[Array, ""]
    sweeps: Int[Array, ""]
    converged: Bool[Array, ""]


class Candidate(NamedTuple):
    """What a solver has found, with any numbers where no policy goes."""

    mass: Float[Array, "L S R"]
    log_occupancy: Float[Array, "L S A R"]
    policy: Float[Array, "L S A R"]
    values: Float[Array, "L S R"]
    gap: Float[Array, " R"]
    sweeps: Int[Array, " R"]
    converged: Bool[Array, " R"]


class Weights(NamedTuple):
    """Log weights and their dual problem. `dynamics` is not unrolled."""

    dynamics: Dynamics
    logs: Float[Array, "L S A R"]
    usable: Bool[Array, "L S A R"]

    @classmethod
    def of(cls, dynamics: Dynamics, log_weights: Float[Array, "L S A R"]) -> "Weights":
        logs = jnp.where(dynamics.stacked.available, log_weights, -jnp.inf)
        usable = usable_pairs(dynamics, logs != -jnp.inf)
        # A product, so that the gradient of an infeasible problem is NaN too, and not 0.
        poison = jnp.where(cls(dynamics, logs, usable).feasible, 1, jnp.nan)
        return cls(dynamics, jnp.where(usable, poison * logs, 0), usable)

    @property
    def live(self) -> Bool[Array, "L S R"]:
        return self.usable.any(axis=2)

    @property
    def feasible(self) -> Bool[Array, " R"]:
        """Whether some policy avoids all the forbidden pairs."""
        return (self.live[0] | (self.dynamics.start == 0)).all(axis=0)

    def lowered(self) -> tuple["Weights", Float[Array, "L 1 1 R"]]:
        """Less each layer's largest, which moves only the values and would use up digits."""
        logs = jax.lax.stop_gradient(self.logs)
        tops = logs.max(axis=(1, 2), where=self.usable, initial=-jnp.inf, keepdims=True)
        return self._replace(logs=jnp.where(self.usable, self.logs - tops, 0)), tops

    def tilted(self, values: Float[Array, "L S R"]) -> Float[Array, "L S A R"]:
        """`w + P V_next - V`."""
        following = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
        q = layers.each(action_values, self.dynamics.layers, self.logs, following)
        return q - values[:, :, None]

    def dual(self, values: Float[Array, "L S R"]) -> Float[Array, " R"]:
        log_z = jax.nn.logsumexp(self.tilted(values), axis=(1, 2), where=self.usable)
        return self.dynamics.from_start(values[0]) + log_z.sum(axis=0)

    def projection(self, found: Candidate) -> Projection:
        """A solver's answer as users get it: masked, and NaN if it is no solution."""
        live, available = self.live, self.dynamics.stacked.available
        even = available / jnp.maximum(available.sum(axis=2, keepdims=True), 1)
        arrays = (
            found.mass[:, :, None] * found.policy,
            jnp.where(self.usable, found.log_occupancy, -jnp.inf),
            jnp.where(live[:, :, None], found.policy, even),
            jnp.where(live, found.values, 0),
        )
        # A single layer has no masses to find, so its gap does not show a weight of NaN.
        converged = found.converged & self.feasible & jnp.isfinite(arrays[3][0]).all(axis=0)
        poison = jnp.where(converged, 1, jnp.nan)
        occupancy, log_occupancy, policy, values = (poison * array for array in arrays)
        gap = jnp.where(self.feasible, found.gap, jnp.nan)
        return Projection(occupancy, log_occupancy, policy, values, gap, found.sweeps, converged)


@pure_function
def project(mdp: MDP, log_weights: Float[ArrayLike, "L S A"]) -> Projection:
    """The occupancy nearest to `exp(log_weights)` in KL divergence.

    One O-REPS step is `project(mdp, last.log_occupancy + eta * rewards)`. At pairs that no policy
    reaches, the weights are ignored and `log_occupancy` is -inf. Elsewhere a weight of -inf forbids
    the pair. If the solver fails, or no policy can avoid the forbidden pairs, `converged` is false
    and the arrays are NaN.

    In states with a mass below 1e-30, `log_occupancy` and `policy` are stand-ins: they keep the
    next step exact, but are not themselves the exact solution.

    The four arrays have derivatives of any order, in the weights and in the transitions. They come
    from the solution alone, by the implicit function theorem.

    With cycles, the occupancies are those of `occupancy`, within a shortest path's `max_length`.
    """
    logs = float_array("log_weights", log_weights, mdp.shape, "L, S, A")
    if mdp.kind != "layered":
        return _project_with_cycles(Chain.of(mdp), logs)
    return _project(Dynamics.of(mdp), logs)


@batched
def _project_with_cycles(chain: Chain, log_weights: Float[Array, "1 S A R"]) -> Projection:
    found, usable = cyclic.projected_afresh(chain, log_weights[0])
    poison, logs = jnp.where(found.converged, 1, jnp.nan), found.logs.total
    arrays = (
        jnp.where(usable, jnp.exp(logs), 0),
        jnp.where(usable, logs, -jnp.inf),
        cyclic.policy_of_logs(chain, logs, usable),
        jnp.where(usable.any(axis=1), found.values, 0),
    )
    occupancy, log_occupancy, policy, values = (poison * x[None] for x in arrays)
    status = found.gap, found.steps, found.converged
    return Projection(occupancy, log_occupancy, policy, values, *status)


@batched
def _project(dynamics: Dynamics, log_weights: Float[Array, "L S A R"]) -> Projection:
    weights, tops = Weights.of(dynamics, log_weights).lowered()
    found = project_afresh(*weights, polish=True)
    log_policy, policy, values = found.weights
    mass, log_mass = map(weights.dynamics.layout.unpack, (found.mass, found.log_mass))
    log_occupancy = log_policy.total + log_mass[:, :, None]
    values += jax.lax.cumsum(tops[:, 0], reverse=True)
    status = found.gap, found.sweeps, found.converged
    return weights.projection(Candidate(mass, log_occupancy, policy, values, *status))


@pure_function
def dual_objective(
    mdp: MDP, log_weights: Float[ArrayLike, "L S A"], values: Float[ArrayLike, "L S"]
) -> Float[Array, ""]:
    """`start . V_0 + sum over layers of logsumexp(w + P V_next - V)`, which `project` minimises.

    The sums run over the pairs that some policy reaches; other states' values are ignored.
    """
    check_kind("dual_objective", mdp, "layered")
    dynamics, logs = Dynamics.of(mdp), float_array("log_weights", log_weights, mdp.shape, "L, S, A")
    return _dual(dynamics, logs, float_array("values", values, mdp.shape[:2], "L, S"))


@batched
def _dual(dynamics: Dynamics, log_weights: Array, values: Array) -> Float[Array, " R"]:
    weights = Weights.of(dynamics, log_weights)
    poison = jnp.where(weights.feasible, 1, jnp.nan)
    return poison * weights.dual(jnp.where(weights.live, poison * values, 0))
