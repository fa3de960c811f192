"""Mirror descent on the occupancy polytope: the projection, warm-started."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import spread
from jaxssp.backend.calls import batched
from jaxssp.core.checks import as_float
from jaxssp.core.types import Number
from jaxssp.model.chain import Chain
from jaxssp.model.dynamics import Dynamics
from jaxssp.model.task import Task, dynamics_of
from jaxssp.model.unrolling import PROJECTING
from jaxssp.parts.arguments import table
from jaxssp.parts.flow_descent import Flow, first_flow, policy_of_flow, tilted_flow
from jaxssp.parts.status import Status
from jaxssp.solvers.descent import Iterate, first_iterate
from jaxssp.solvers.iteration import gap_tolerance
from jaxssp.solvers.sweeps import reproject
from jaxssp.solvers.transforms import without_derivative
from jaxssp.solvers.trust_region import longest_step
from jaxssp.solvers.values import Pairs, Table, as_policy, giving_policy

NOT_CONVERGED = "the projection did not converge (a smaller step, or float64, may help)"
LARGEST_RATE = 100.0


class Descent(NamedTuple):
    """An occupancy `q` that is tilted and projected again and again. It needs the transitions.

    Each projection starts from the last, and takes a few sweeps. It keeps compensated logs, so a
    probability that underflows can come back, and neither rounding nor the solver's error adds up.
    If a projection fails, `status` says so, and the arrays are NaN.
    """

    iterate: Iterate | Flow
    status: Status

    @classmethod
    def at_greatest_entropy(cls, task: Task) -> Self:
        """The projection of the all-ones vector. The uniform policy's occupancy is not it."""
        return cls.at(task, None)

    @classmethod
    def at(cls, task: Task, log_weights: Float[ArrayLike, "..."] | None) -> Self:
        """The projection of `exp(log_weights)`: one number, or `[L, S, A]`. None stands for 0."""
        given = as_float(0 if log_weights is None else log_weights)
        logs = table("the prior", task, given if given.ndim else jnp.full(task.shape, given))
        if task.kind != "layered":
            iterate, converged = first_flow(Chain.of(task.mdp), logs)
        else:
            dynamics = Dynamics.of(task.mdp)
            iterate, converged = _first(dynamics, logs, unrolled=dynamics.unrolls(PROJECTING))
        return cls(iterate, Status.watching_for(NOT_CONVERGED, converged))

    def stepped(
        self,
        task: Task,
        step: Float[ArrayLike, "L S A"],
        *,
        after: Float[ArrayLike, "L S A"] | None = None,
    ) -> "Descent":
        """The projection of `q exp(after + step)`. Its derivative is that of the exact solution.

        `after` is for a change that leaves `q` an occupancy, as mixing it with another does. With
        cycles, the solver then starts from there.
        """
        tilt, first = (
            table("step", task, step),
            None if after is None else table("after", task, after),
        )
        if isinstance(self.iterate, Iterate):
            return _stepped(Dynamics.of(task.mdp), self, tilt if first is None else first + tilt)
        flow = self.iterate if first is None else self.iterate.moved(first)
        flow, converged = tilted_flow(Chain.of(task.mdp), flow, tilt)
        return Descent(flow, self.status.requiring(converged))

    def stepped_within(
        self, task: Task, direction: Float[ArrayLike, "L S A"], limit: Number, guess: Number
    ) -> tuple["Descent", Float[Array, ""], Float[Array, ""]]:
        """The step `eta direction` that makes `KL(new q | q)` equal `limit`, with `eta` up to 100.

        The search for `eta` starts at `guess`. There is no derivative, and the MDP must be layered.

        Returns:
            The descent after that step, `eta`, and the divergence.
        """
        given = table("direction", task, direction), as_float(limit), as_float(guess)
        return _within(*without_derivative("REPS", (Dynamics.of(task.mdp), self, *given)))

    def policy(self, task: Task) -> Float[Array, "L S A"]:
        """The policy whose occupancy is `q`."""
        if isinstance(self.iterate, Flow):
            return policy_of_flow(Chain.of(task.mdp), self.iterate, self.status.ok)
        return policy_of(dynamics_of(task), self.iterate.policy, self.status.ok)

    def occupancy(self, task: Task) -> Float[Array, "L S A"]:
        """`q`."""
        if isinstance(self.iterate, Flow):
            return jnp.exp(self.log_occupancy(task))
        return _occupancy(dynamics_of(task), self.iterate, self.status.ok)

    def log_occupancy(self, task: Task) -> Float[Array, "L S A"]:
        """`ln q`, which stays finite where `q` underflows. It is arbitrary out of reach."""
        if isinstance(self.iterate, Flow):
            return self.iterate.log_occupancy(self.status.ok)
        return _log_occupancy(dynamics_of(task), self.iterate, self.status.ok)

    @property
    def iterations(self) -> Float[Array, ""]:
        """The solver's mean sweeps per step."""
        return self.iterate.mean_sweeps


@giving_policy
def policy_of(dynamics: Dynamics, policy: Pairs, ok: Array) -> Table:
    return as_policy(dynamics.like(policy), policy, ok)


@batched
def _first(dynamics: Dynamics, logs: Table, *, unrolled: bool) -> tuple[Iterate, Array]:
    return first_iterate(dynamics.laid_out(unrolled), logs)


@batched
def _stepped(dynamics: Dynamics, descent: Descent, step: Table) -> Descent:
    dynamics, (here, status) = dynamics.like(descent), spread(descent, dynamics, step)
    assert isinstance(here, Iterate)
    tilted = here.log_policy.plus(dynamics.masked(step))
    tolerance = gap_tolerance(dynamics.layout.depth, step.dtype)
    found = reproject(dynamics, tilted, here.guess, tolerance, polish=False)
    return Descent(here.moved_to(found), status.requiring(found.converged))


@batched
def _within(
    dynamics: Dynamics, descent: Descent, direction: Table, limit: Array, guess: Array
) -> tuple[Descent, Array, Array]:
    dynamics = dynamics.like(descent)
    (here, status), limit, guess = spread((descent, limit, guess), dynamics, direction)
    assert isinstance(here, Iterate)
    root = longest_step(dynamics, here, dynamics.masked(direction), limit, guess, LARGEST_RATE)
    moved = here.moved_to(root.result._replace(sweeps=root.work))
    # Steps can be long, so the logits are settled after every one.
    moved = moved._replace(log_policy=moved.log_policy.settle())
    return Descent(moved, status.requiring(root.found)), root.point, root.value


@batched
def _occupancy(dynamics: Dynamics, here: Iterate, ok: Array) -> Table:
    dynamics = dynamics.like(here)
    masses = dynamics.layout.unpack(here.mass)
    return as_policy(
        dynamics, layers.each(lambda mu, pi: mu[:, None] * pi, masses, here.policy), ok
    )


@batched
def _log_occupancy(dynamics: Dynamics, here: Iterate, ok: Array) -> Table:
    layout = dynamics.like(here).layout
    masses = layout.unpack(here.guess.log_mass)
    logs = layout.join(layers.each(lambda u, x: u[:, None] + x, masses, here.log_policy.total))
    return jnp.where(dynamics.stacked.available, jnp.where(ok, logs, jnp.nan), -jnp.inf)
