"""An MDP as the kernels see it: layer by layer, with the runs on the last axis.

That axis, `R`, has length 1 where the runs share an array. Only this file knows whether rows are
dense or successor lists.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxssp.backend import layers
from jaxssp.backend.arrays import (
    indices_along,
    per_run,
    runs_in,
    stored,
    sum_of,
    sum_over,
)
from jaxssp.backend.kernel import fenced
from jaxssp.backend.layers import Layered, Layout, PerLayer
from jaxssp.backend.lookup import entry_at, row_at, rows_of
from jaxssp.backend.products import add_at, matmul
from jaxssp.core.checks import default_float
from jaxssp.core.settings import Settings, static
from jaxssp.core.types import PyTree
from jaxssp.model.mdp import MDP, check_kind, check_single
from jaxssp.model.unrolling import is_worth_unrolling


class Layer(NamedTuple):
    """One layer of an MDP, or, with layered fields, all of them."""

    available: Bool[Array, "S A R"]
    # As `available`, plus action 0 of each padding state, so that every row has a policy.
    playable: Bool[Array, "S A R"]
    next_real: Bool[Array, "S_next R"]
    successors: Int[Array, "S A K R"] | None
    # None where the transitions are hidden.
    probabilities: Float[Array, "S A K R"] | PyTree

    def by_slot(self, values: Shaped[Array, "S_next R"]) -> Shaped[Array, "#S #A K R"]:
        """The value of the state that each slot of each row leads to."""
        values = fenced(values)
        return values[None, None] if self.successors is None else rows_of(values, self.successors)

    def expect(self, values: Float[Array, "S_next R"]) -> Float[Array, "S A R"]:
        """The mean of `values` after each state and action."""
        if self._is_one_matrix:
            product = matmul(self.probabilities.reshape(-1, len(values)), values)
            return product.reshape(*self.probabilities.shape[:2], -1)
        return sum_of(jnp.multiply, self.probabilities, self.by_slot(values), axis=2)

    def expect_once(self, values: Float[Array, "S_next R"]) -> Float[Array, "S A R"]:
        """As `expect`, and faster if the result is read twice, but JAX cannot transpose it."""
        return self.expect(values) if self._is_one_matrix else stored(self.expect(values))

    def push(self, flow: Float[Array, "S A R"]) -> Float[Array, "S_next R"]:
        """The mass that arrives in each next state."""
        states, runs = len(self.next_real), self._runs(flow)
        if self._is_one_matrix:
            rows = self.probabilities.reshape(-1, states)
            return matmul(rows, flow.reshape(-1, runs), transposed=True)
        flow = fenced(flow)[:, :, None]
        if self.successors is None:
            return sum_over(fenced(sum_of(jnp.multiply, self.probabilities, flow, axis=0)), axis=0)
        moved = per_run(self.probabilities * flow, runs)
        arrived = jnp.zeros((states, runs), moved.dtype)
        targets = self.successors.reshape(-1, self.successors.shape[-1])
        return add_at(arrived, targets, moved.reshape(-1, runs))

    @property
    def _is_one_matrix(self) -> bool:
        return self.successors is None and self.probabilities.shape[-1] == 1

    def _runs(self, array: Array) -> int:
        return runs_in((array, self.successors, self.probabilities))


class Dynamics(Settings):
    """An MDP, ready for the loop over layers. It has the axis of runs only in a batched call."""

    layers: Layer
    # The same in one padded array per field, for looking up entries along a path.
    stacked: Layer
    start: Float[Array, "S R"]
    layout: Layout = static()

    @staticmethod
    def of(mdp: MDP) -> "Dynamics":
        check_single(mdp)
        check_kind("a part that works layer by layer", mdp, "layered")
        return Dynamics.of_any(mdp)

    @staticmethod
    def of_any(mdp: MDP) -> "Dynamics":
        """For code that does not follow the moves of an MDP with cycles for more than one step."""
        check_single(mdp)
        rows = (
            None if mdp.probabilities is None else jnp.asarray(mdp.probabilities, default_float())
        )
        lists = None if mdp.successors is None else jnp.asarray(mdp.successors)
        available, playable, next_real = _real_states(mdp.available)
        loops = mdp.kind != "layered"
        stacked = Layer(available, playable, available.any(2) if loops else next_real, lists, rows)
        shared = loops or any(len(rows) < mdp.shape[0] for rows in jax.tree.leaves(stacked))
        layout = Layout((*mdp.widths, mdp.shape[1] if shared else 1), unrolled=False)
        return Dynamics(stacked, stacked, jnp.asarray(mdp.start, default_float()), layout)

    def laid_out(self, unrolled: bool) -> "Dynamics":
        layout = Layout(self.layout.widths, unrolled)
        missing = max(layout.width(0) - len(self.start), 0)
        start = jnp.pad(self.start, [(0, missing), (0, 0)]) if missing else self.start
        return Dynamics(
            _split(layout, self.stacked), self.stacked, start[: layout.width(0)], layout
        )

    def like(self, state: PyTree) -> "Dynamics":
        """Laid out as the layered arrays of this state are."""
        return self.laid_out(layers.is_unrolled(state))

    def suited_to(self, table: Array, step_code: float) -> "Dynamics":
        """Laid out as a stacked table was before it was joined, or else as is fastest."""
        layout = layers.layout_of(table)
        return self.laid_out(layout.unrolled if layout else self.unrolls(step_code, stacked=True))

    def masked(
        self, table: Float[Array, "L S A R"], *, lazily: bool = False
    ) -> Layered[Float[Array, "S A R"]]:
        """A stacked table as a layered one, with 0 at the pairs that do not exist.

        If only loops will read it, they can work it out `lazily`.
        """
        tables = self.layers.available, self.layout.source(table)
        each = layers.derived if lazily else layers.each
        return each(lambda available, x: jnp.where(available, x, 0), *tables)

    def unrolls(self, step_code: float, *, stacked: bool = False) -> bool:
        """Whether a solver with so much code for each layer should unroll them."""
        lists = None if self.stacked.successors is None else self.slots
        return self.layout.depth <= layers.MOST_UNROLLED_LAYERS and is_worth_unrolling(
            self.layout.widths[:-1], self.shape[2], lists, step_code, stacked
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        depth, states, actions = self.stacked.available.shape[:3]
        return depth, states, actions

    @property
    def slots(self) -> int:
        """The length of a stored row."""
        return (
            self.shape[1] if self.stacked.successors is None else self.stacked.successors.shape[3]
        )

    def runs_with(self, *trees: PyTree) -> int:
        """The length of the run axis after broadcasting against these arrays."""
        return runs_in((self.start, self.stacked, trees))

    def terminal_values(self, runs: int) -> Float[Array, "S R"]:
        return jnp.zeros((self.layout.width(-1), runs), self.start.dtype)

    def start_mass(self, runs: int) -> Float[Array, "S R"]:
        return per_run(self.start, runs)

    def from_start(self, values: Float[Array, "S R"]) -> Float[Array, " R"]:
        return (self.start * values).sum(axis=0)

    def row(
        self, k: Array | None, state: Int[Array, " R"], action: Int[Array, " R"]
    ) -> Float[Array, "K R"]:
        """The probabilities of the slots of one pair in each run."""
        return row_at(self.stacked.probabilities, k, state, action)

    def state_in_slot(
        self, k: Array | None, state: Array, action: Array, slot: Array
    ) -> Int[Array, " R"]:
        if self.stacked.successors is None:
            return slot
        return entry_at(self.stacked.successors, k, state, action, slot)

    def slot_of_state(
        self, k: Array | None, state: Array, action: Array, following: Array
    ) -> Array:
        """The slot that leads to `following`, or `self.slots` if none does."""
        if self.stacked.successors is None:
            return following
        targets = row_at(self.stacked.successors, k, state, action)
        leads_there = targets == following[..., None, :]
        return jnp.where(leads_there, indices_along(targets, -2), self.slots).min(axis=-2)


@jax.jit
def _real_states(available: Bool[Array, "L S A"]) -> tuple[Array, Array, Array]:
    """The first three fields of a `Layer`."""
    real = available.any(axis=2)
    playable = available | (~real[:, :, None] & (indices_along(available, 2) == 0))
    return available, playable, jnp.concatenate([real[1:], indices_along(real[:1], 1) == 0])


def _split(layout: Layout, stacked: Layer) -> Layer:
    split = jax.tree.map(layout.split, stacked._replace(next_real=None))
    split = split._replace(next_real=layout.split(stacked.next_real, ahead=1))
    if isinstance(split.probabilities, PerLayer) and split.successors is None:
        trimmed = layers.each(
            lambda layer: layer.probabilities[:, :, : len(layer.next_real)], split
        )
        return split._replace(probabilities=trimmed)
    return split
