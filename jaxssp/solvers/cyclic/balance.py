"""How far flows are from balance, and the change of potentials that restores it to first order.

Each state's equation is divided by its own outflow, in logs, so that rare states count like any.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxssp.backend.arrays import any_over, indices_along, max_over, sum_of, sum_over
from jaxssp.backend.kernel import fenced, in_one_kernel
from jaxssp.core.types import Number
from jaxssp.model.chain import Chain
from jaxssp.solvers import krylov
from jaxssp.solvers.cyclic import reach
from jaxssp.solvers.cyclic.elimination import Band, Factors, States


class Flows(NamedTuple):
    """Each over the scale of the state whose equation it is in."""

    # An occupancy, for its own states.
    mass: Float[Array, "S A R"]
    leaving: Float[Array, "S A K R"]
    stopping: States
    # For the states that the slots lead to.
    arriving: Float[Array, "S A K R"]
    starting: States

    @classmethod
    def of(cls, chain: Chain, logs: Array, usable: Bool[Array, "S A R"], scale: States) -> Self:
        mass = fenced(
            jnp.exp(jnp.where(usable & (chain.leaves > 0), logs - scale[:, None], -jnp.inf))
        )
        is_taken = usable[:, :, None] & (chain.moves > 0)
        exponents = logs[:, :, None] - chain.layer.by_slot(scale)
        arriving = fenced(chain.moves * jnp.exp(jnp.where(is_taken, exponents, -jnp.inf)))
        begins = (chain.start > 0) & (chain.kind != "continuing")
        starting = chain.start * jnp.exp(jnp.where(begins, -scale, -jnp.inf))
        stopping = sum_over(mass * chain.stops, axis=1)
        return cls(mass, mass[:, :, None] * chain.moves, stopping, arriving, starting)

    def totals(self, chain: Chain) -> tuple[States, States]:
        """What leaves each state, and what enters it."""
        leaving = sum_over(sum_over(self.leaving, axis=2), axis=1)
        return leaving + self.stopping, chain.carried(self.arriving) + self.starting

    def imbalance(self, chain: Chain) -> States:
        """The log of each state's outflow over its inflow."""
        out, into = self.totals(chain)
        return fenced(jnp.where(out > 0, jnp.log(out / into), 0))

    def in_logs(self, chain: Chain, imbalance: States, wanted: Array) -> tuple["Flows", "Flows"]:
        """Where `wanted`, flows scaled into balance, and others whose net is that scale's log."""
        ratio = fenced(jnp.where(wanted, jnp.exp(imbalance), 1))
        balanced = self._replace(
            arriving=fenced(self.arriving * chain.layer.by_slot(ratio)),
            starting=self.starting * ratio,
        )
        net = jax.tree.map(lambda x: jnp.where(wanted, 0, x), self)
        out = sum_over(self.mass * chain.leaves, axis=1)
        return balanced, net._replace(stopping=jnp.where(wanted, out * imbalance, self.stopping))


def scale_of(chain: Chain, logs: Array, usable: Array) -> States:
    """The log of each state's largest outflow, or 0 if it has none."""
    leaves = lax.stop_gradient(chain.leaves)
    top = max_over(jnp.where(usable, lax.stop_gradient(logs) + jnp.log(leaves), -jnp.inf), axis=1)
    return fenced(jnp.where(top == -jnp.inf, 0, top))


class Hessian(NamedTuple):
    """The dual's: `B diag(q) B'`, where `B` gives each state's outflow less its inflow."""

    chain: Chain
    flows: Flows
    # The factors or else, for iteration, the states whose potentials stay as they are.
    method: Factors | Bool[Array, "S R"]
    least: Number

    @classmethod
    def of(
        cls, chain: Chain, flows: Flows, scale: States, least: Number, damping: Number = 0.0
    ) -> Self:
        """Where it is eliminated, `damping` is added to the diagonal, and so is a link of weight
        `least`, which holds a set of states in place if it has no stronger one to the others.
        """
        if not chain.window:
            fixed, mass = lax.stop_gradient((chain, flows.mass))
            is_held = ~any_over(mass > 0, axis=1)
            if chain.kind == "continuing":  # each closed set of states has a free constant
                sizes = jnp.where(is_held, -jnp.inf, scale)
                is_held |= reach.anchors(
                    fixed.under(mass), jnp.exp(sizes - max_over(sizes, axis=0))
                )
            return cls(chain, flows, is_held, least)
        leaves, lists = chain.leaves[:, :, None], chain.layer.successors
        ground = sum_over(flows.mass * chain.leaves * chain.stops, axis=1)
        if chain.kind != "continuing":
            ground -= chain.carried(flows.arriving * chain.stops[:, :, None])
        outward, inward = flows.leaving * leaves, flows.arriving * leaves
        if lists is None:
            band = _band(chain, outward, inward)
            band = band._replace(window=band.window - _between_successors(chain, flows))
        else:
            apart = jnp.triu_indices(lists.shape[2], 1)
            ends = jnp.concatenate(apart), jnp.concatenate(apart[::-1])
            weights = -flows.arriving[:, :, ends[0]] * chain.moves[:, :, ends[1]]
            among = [(lists[:, :, ends[0]], lists[:, :, ends[1]], weights)] if weights.size else []
            band = _band(chain, outward, inward, *among)
        return cls(chain, flows, Factors.of(chain, band, ground + damping + least), least)

    def balancing(self, flows: Flows, *, rough: bool = False) -> States:
        """The solution for the net outflow of these flows."""
        if not isinstance(self.method, Factors):
            return self.solve(jnp.subtract(*flows.totals(self.chain)), rough=rough)
        band = _band(self.chain, flows.leaving, -flows.arriving)
        return self.method.balance(band, flows.stopping - flows.starting, self.least)

    def solve(self, target: States, *, rough: bool = False) -> States:
        """If it may be `rough`, iteration has a limit on its work, and never gives NaN."""
        if isinstance(self.method, Factors):
            return self.method.solve(target)
        chain, flows, is_held = self.chain, self.flows, self.method
        ridge = rough * jnp.finfo(target.dtype).eps ** 0.75
        size = jnp.where(is_held, 1, jnp.add(*flows.totals(chain)))

        def applied(x: Array) -> Array:
            change = chain.change(x)
            net = chain.carried(flows.arriving * change[:, :, None])
            net -= sum_over(flows.mass * chain.leaves * change, axis=1)
            return jnp.where(is_held, x, net / size + ridge * x)

        target = jnp.where(is_held, 0, target / size)
        if rough:
            return krylov.approach(applied, target)
        if in_one_kernel():
            return krylov.relax(applied, target)
        return lax.custom_linear_solve(applied, target, krylov.relax, krylov.relax)


def _band(chain: Chain, outward: Array, inward: Array, *others: tuple[Array, Array, Array]) -> Band:
    """The links from each pair's state to those of its slots, and from those back."""
    lists = chain.layer.successors
    if lists is None:
        return Band.whole(sum_over(outward, axis=1) + sum_over(inward, axis=1).swapaxes(0, 1))
    own = indices_along(lists, 0)
    return Band.of(chain, (own, lists, outward), (lists, own, inward), *others)


def _between_successors(chain: Chain, flows: Flows) -> Float[Array, "S S R"]:
    def plus_state(total: Array, rows: tuple[Array, Array]) -> tuple[Array, None]:
        return total + sum_of(lambda a, b: a[:, None] * b, *fenced(rows), axis=0), None

    states, runs = len(flows.arriving), flows.arriving.shape[-1]
    nothing = jnp.zeros((states, states, runs), flows.arriving.dtype)
    return lax.scan(plus_state, nothing, (flows.arriving, chain.moves))[0]
