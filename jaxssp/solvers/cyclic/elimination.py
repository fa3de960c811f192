"""Gaussian elimination that subtracts nothing, after Grassmann, Taksar and Heyman (1985).

A system is held as the weights of links between states, and of each state's link to the ground:
`sum_y w(x, y) (v(x) - v(y)) + ground(x) v(x) = b(x)`. Eliminating a state links its neighbours, and
each pivot is the sum of the links that are left. So a weak link keeps all its digits.

Only `n` states in a row are linked at any time. State `k` has the slot `k % n` of that window.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxssp.backend.arrays import indices_along, part_of, per_run, runs_in, spread, sum_over
from jaxssp.backend.kernel import fenced
from jaxssp.backend.lookup import rows_of
from jaxssp.backend.products import add_at
from jaxssp.core.types import Number, PyTree
from jaxssp.model.chain import Chain

States: TypeAlias = Float[Array, "S R"]
# Links from some states to others, with their weights.
Links: TypeAlias = tuple[Int[Array, "... #R"], Int[Array, "... #R"], Float[Array, "... #R"]]


class Band(NamedTuple):
    """Links: those of the first window, and those of the state that enters it at each step."""

    window: Float[Array, "n n R"]
    # None if the window holds all the states.
    outward: Float[Array, "S n R"] | None
    inward: Float[Array, "S n R"] | None

    @classmethod
    def of(cls, chain: Chain, *groups: Links) -> Self:
        """From links between states that share a pair. Those of weight 0 may lead anywhere."""
        assert chain.place is not None
        (states, _), n = chain.place.shape, chain.window
        table = jnp.zeros(((n + 2 * states) * n, runs_in((chain, groups))), chain.start.dtype)
        for source, target, weights in groups:
            i, j = rows_of(chain.place, source), rows_of(chain.place, target)
            row = jnp.where(jnp.maximum(i, j) < n, i, jnp.where(i > j, i, states + j))
            entry = row * n + jnp.where((i > j) | (jnp.maximum(i, j) < n), j, i) % n
            entry = jnp.broadcast_to(entry, (*weights.shape[:-1], entry.shape[-1]))
            table = add_at(table, *(x.reshape(-1, x.shape[-1]) for x in (entry, weights)))
        table = table.reshape(-1, n, table.shape[-1])
        return cls(table[:n], table[n : n + states], table[n + states :])

    @classmethod
    def whole(cls, weights: Float[Array, "S S R"]) -> Self:
        return cls(weights, None, None)


class Factors(NamedTuple):
    """Each state's links when it is eliminated, over its pivot, in the order of elimination."""

    inward: Float[Array, "S n R"]
    outward: Float[Array, "S n R"]
    grounded: States
    pivots: States
    order: Int[Array, "S R"] | None
    place: Int[Array, "S R"] | None

    @classmethod
    def of(cls, chain: Chain, band: Band, ground: States) -> Self:
        ground = ground if chain.order is None else rows_of(ground, chain.order)
        inward, outward, grounded, pivots = _eliminated(*spread((band, ground)))
        return cls(inward, outward, grounded, pivots, chain.order, chain.place)

    def solve(self, target: States) -> States:
        return self._back(_forward(self.inward, self._ordered(target)), self.outward)

    def solve_transposed(self, target: States) -> States:
        return self._back(_forward(self.outward, self._ordered(target)), self.inward)

    def balance(self, flows: Band, to_ground: States, least: Number) -> States:
        """`solve` for each state's net outflow, given link by link.

        Flows inside a set of states then cancel exactly, however weak those that leave it are. The
        links' weights must be symmetric and the flows antisymmetric, but for a factor in each row.
        A set is left as it is if links of weight `least` to the ground are much of what holds it.
        """
        limits = self.pivots / 8
        is_loose = _forward(self.inward, 0 * limits + least, limits) > limits
        given = spread((flows, self._ordered(to_ground)), self)
        return self._back(
            _net_flows(self.inward, self.outward, self.grounded, is_loose, *given), self.outward
        )

    def _ordered(self, x: States) -> States:
        return x if self.order is None else rows_of(x, self.order)

    def _back(self, totals: States, links: Array) -> States:
        found = _backward(links, totals / self.pivots)
        return found if self.place is None else rows_of(found, self.place)


class _Window(NamedTuple):
    links: Float[Array, "n n R"]
    ground: Float[Array, "n R"]

    def of_state(self, slot: Array) -> tuple[Array, Array, Array]:
        """Its links out and in, and that to the ground."""
        is_other = indices_along(self.ground, 0) != slot
        row, column = part_of(self.links, slot, 1)[0], part_of(self.links, slot, 1, axis=1)[:, 0]
        own = jnp.where(is_other, row, 0), jnp.where(is_other, column, 0)
        return fenced((*own, part_of(self.ground, slot, 1)[0]))

    def moved_on(self, slot: Array, links: Array, ground: Array, entering: PyTree) -> "_Window":
        """With these amounts added, and the next state in this slot."""
        outward, inward, grounded = entering
        links, is_new = self.links + links, indices_along(self.ground, 0) == slot
        links = jnp.where(is_new[None], 0 if inward is None else inward[:, None], links)
        links = jnp.where(is_new[:, None], 0 if outward is None else outward[None], links)
        return _Window(links, jnp.where(is_new, grounded, self.ground + ground))


def _slots(states: int, n: int) -> Int[Array, " S"]:
    return jnp.arange(states, dtype=jnp.int32) % n


def _split(x: States, n: int) -> tuple[Array, States]:
    """The first window's entries, and the one that enters at each step."""
    return x[:n], jnp.pad(x[n:], [(0, n), (0, 0)])


def _scan(step: PyTree, band: Band, ground: States, *inputs: Array) -> Sequence[Array]:
    first, later = _split(ground, len(band.window))
    steps = _slots(len(ground), len(first)), (band.outward, band.inward, later), *inputs
    return lax.scan(lambda window, x: step(window, *x), _Window(band.window, first), steps)[1]


def _eliminated(band: Band, ground: States) -> Sequence[Array]:
    def step(window: _Window, slot: Array, entering: PyTree) -> PyTree:
        row, column, grounded = window.of_state(slot)
        pivot = fenced(jnp.abs(sum_over(row, axis=0) + grounded))
        row, grounded = fenced((row / pivot, grounded / pivot))
        window = window.moved_on(slot, column[:, None] * row, column * grounded, entering)
        return window, (column / pivot, row, grounded, pivot)

    return _scan(step, band, ground)


def _net_flows(
    inward: Array, outward: Array, grounded: Array, is_loose: Array, flows: Band, ground: Array
) -> Array:
    def step(window: _Window, slot: Array, entering: PyTree, *factors: Array) -> PyTree:
        inward, outward, grounded, is_loose = fenced(factors)
        row, column, own = window.of_state(slot)
        to_others = fenced(sum_over(row, axis=0))
        own = jnp.where(is_loose, -to_others, own)
        links = inward[:, None] * row + column[:, None] * outward
        window = window.moved_on(slot, links, inward * own + column * grounded, entering)
        return window, to_others + own

    return _scan(step, flows, ground, inward, outward, grounded, is_loose)  # pyright: ignore[reportReturnType]


@jax.jit
def _forward(links: Float[Array, "S n R"], target: States, limits: States | None = None) -> States:
    """A state whose total is above its limit passes none of it on."""

    def step(window: Array, inputs: PyTree) -> tuple[Array, Array]:
        slot, links, entering, limit = inputs
        own = fenced(part_of(window, slot, 1)[0])
        passed = links * (own if limit is None else jnp.where(own > limit, 0, own))
        return jnp.where(indices_along(window, 0) == slot, entering, window + passed), own

    first, later = _split(spread(target, links), links.shape[1])
    return lax.scan(step, first, (_slots(*links.shape[:2]), links, later, limits))[1]


@jax.jit
def _backward(links: Float[Array, "S n R"], known: States) -> States:
    def step(window: Array, inputs: PyTree) -> tuple[Array, Array]:
        slot, links, known = inputs
        own = fenced(known + sum_over(fenced(links) * window, axis=0))
        return jnp.where(indices_along(window, 0) == slot, own, window), own

    last = per_run(jnp.zeros_like(links[0]), runs_in((links, known)))
    return lax.scan(step, last, (_slots(*links.shape[:2]), links, known), reverse=True)[1]
