"""The linear program of one row over an intersection of L1 balls, by the dual simplex method.

A row lies in a ball if each subset `U` of its slots keeps the mass `center(U) - radius / 2`. So any
number of balls come down to one floor for each subset, the largest of theirs. With `x` the mass
that stays in each slot, and the rest moved to the best next state, the program is

    minimise `shortfall . x`, subject to `x(U) >= floor(U)` and `sum x <= 1`.

Subset `u` holds slot `i` if bit `i` of `u` is set. Floors are at least 0, which makes `x >= 0`, and
the empty subset's place is taken by the limit on the sum. Rows are on the last axis, `N`.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxssp.backend.arrays import first_best, indices_along
from jaxssp.backend.control import repeat
from jaxssp.backend.products import matmul
from jaxssp.core.checks import default_float
from jaxssp.core.types import PyTree

# In units of the number of slots: when Bland's rule, which cannot cycle, takes over, and the end.
GREEDY_ITERATIONS = 8
MOST_ITERATIONS = 200
# What counts as rounding, in units of the machine's epsilon.
ROUNDING = 2


class Vertex(NamedTuple):
    """As many constraints as there are slots, and the point `kept` at which all are tight.

    The inverse of their matrix is `adjugate / determinant`. Both hold whole numbers, so rounding
    does not build up over pivots.
    """

    subsets: Int[Array, "K N"]
    adjugate: Float[Array, "K K N"]
    determinant: Float[Array, " N"]
    kept: Float[Array, "K N"]
    # Whether `kept` is known to meet all the present floors.
    feasible: Bool[Array, " N"]

    @classmethod
    def chain(cls, shortfall: Float[Array, "K N"]) -> Self:
        """The worst slot, the two worst, and so on: the best vertex of a single ball."""
        slots = len(shortfall)
        earlier = np.tri(slots, k=-1, dtype=bool)[..., None]
        mine, other = shortfall[:, None], shortfall[None]
        ranks = ((other > mine) | ((other == mine) & earlier)).sum(axis=1)[:, None]
        places = np.arange(slots)[:, None]
        subsets = jnp.where(ranks <= places, 1 << places[:, None], 0).sum(axis=0, dtype=jnp.int32)
        adjugate = (ranks == places).astype(shortfall.dtype) - (ranks == places + 1)
        one = jnp.ones_like(shortfall[0])
        return cls(subsets, adjugate, one, jnp.zeros_like(shortfall), one == 0)

    def prices(self, shortfall: Float[Array, "K N"]) -> Float[Array, "K N"]:
        """The constraints' multipliers, times the determinant. What is only rounding becomes 0."""
        terms = shortfall[:, None] * self.adjugate
        prices = terms.sum(axis=0)
        return jnp.where(jnp.abs(prices) <= _noise(terms).sum(axis=0), 0, prices)

    def or_chain(self, shortfall: Float[Array, "K N"]) -> "Vertex":
        """A start for the method, which needs multipliers of at least 0: this one if it serves."""
        return _select((self.prices(shortfall) >= 0).all(axis=0), self, Vertex.chain(shortfall))


class Outcome(NamedTuple):
    vertex: Vertex
    iterations: Int[Array, " N"]
    # The most by which `kept` misses a floor. Beyond rounding, the balls have no point in common.
    deficit: Float[Array, " N"]


def subset_sums(x: Float[Array, "K N"]) -> Float[Array, "U N"]:
    """The left side of every constraint."""
    return matmul(_normals(jnp.arange(2 ** len(x)), len(x)).T, x)


def ball_floors(center: Float[Array, "K N"], radius: Float[Array, " N"]) -> Float[Array, "U N"]:
    floors = jnp.maximum(subset_sums(center) - radius / 2, 0)
    return jnp.where(indices_along(floors, 0) == 0, -1, floors)


def solve(
    floors: Float[Array, "U N"],
    shortfall: Float[Array, "K N"],
    start: Vertex,
    wanted: Bool[Array, " N"],
) -> Outcome:
    """The best vertex of each wanted row, from a start whose multipliers are at least 0."""
    slots = len(shortfall)

    def iterate(carry: PyTree) -> PyTree:
        (vertex, iterations, deficit), working = carry
        tight = jnp.take_along_axis(floors, vertex.subsets, axis=0)
        terms = vertex.adjugate / vertex.determinant * tight
        kept = terms.sum(axis=1)
        deficits = floors - subset_sums(kept)
        # The floors are sums of as many numbers as there are slots, and are rounded too.
        missed = deficits > _noise(jnp.abs(terms).sum(axis=(0, 1)) + slots / 2)
        worst = deficits.max(axis=0)
        is_greedy = iterations < GREEDY_ITERATIONS * slots
        candidates = missed & (~is_greedy | (deficits == worst))
        entering = jnp.where(candidates, indices_along(deficits, 0), len(floors)).min(axis=0)
        feasible = entering == len(floors)
        vertex = _select(working, vertex._replace(kept=kept, feasible=feasible), vertex)
        pivoted, possible = _pivot(vertex, shortfall, entering)
        moving = working & ~feasible & possible & (iterations < MOST_ITERATIONS * slots)
        deficit = jnp.where(working, worst, deficit)
        return Outcome(_select(moving, pivoted, vertex), iterations + working, deficit), moving

    first = Outcome(start, jnp.zeros(wanted.shape, jnp.int32), jnp.zeros_like(start.determinant))
    return repeat(lambda carry: carry[1].any(), iterate, (first, wanted))[0]


def _pivot(
    vertex: Vertex, shortfall: Float[Array, "K N"], entering: Int[Array, " N"]
) -> tuple[Vertex, Bool[Array, " N"]]:
    """Swap in a constraint for the one whose multiplier first reaches 0, if there is any."""
    rates = (_normals(entering, len(shortfall))[:, None] * vertex.adjugate).sum(axis=0)
    ratios = jnp.where(rates > 0, jnp.maximum(vertex.prices(shortfall), 0) / rates, jnp.inf)
    least = ratios == ratios.min(axis=0)
    leaving = first_best(jnp.where(least, -vertex.subsets, jnp.iinfo(jnp.int32).min), axis=0)
    rate = jnp.where(leaving, rates, 0).sum(axis=0)
    column = jnp.where(leaving, vertex.adjugate, 0).sum(axis=1, keepdims=True)
    others = jnp.round((rate * vertex.adjugate - rates * column) / vertex.determinant)
    pivoted = vertex._replace(
        subsets=jnp.where(leaving, entering, vertex.subsets),
        adjugate=jnp.where(leaving, vertex.adjugate, others),
        determinant=rate,
    )
    return pivoted, rate > 0


def _normals(subsets: Int[Array, " N"], slots: int) -> Float[Array, "K N"]:
    members = (subsets >> np.arange(slots, dtype=np.int32)[:, None]) & 1
    return jnp.where(subsets == 0, -1, members).astype(default_float())


def _noise(terms: Array) -> Array:
    return ROUNDING * jnp.finfo(terms.dtype).eps * jnp.abs(terms)


def _select(rows: Bool[Array, " N"], these: Vertex, others: Vertex) -> Vertex:
    return jax.tree.map(lambda this, other: jnp.where(rows, this, other), these, others)
