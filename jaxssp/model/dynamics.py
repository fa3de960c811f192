"""An MDP as the kernels see it: layer by layer, with the runs on the last axis.

That axis, `R`, has length 1 where the runs share an array. Only this file knows whether rows are
dense or successor lists.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxssp.backend.arrays import (
    as_batch,
    indices_along,
    per_run,
    run_ids,
    runs_last,
    stored,
    sum_of,
    sum_over,
)
from jaxssp.backend.kernel import fenced
from jaxssp.backend.products import add_at, matmul
from jaxssp.core.checks import default_float, float_array
from jaxssp.core.settings import Settings, static
from jaxssp.model import layers
from jaxssp.model.layers import Layout, PerLayer
from jaxssp.model.lookup import IN_BOUNDS, entry_at, row_at
from jaxssp.model.mdp import MDP, check_single


class Layer(NamedTuple):
    """One layer of an MDP, or, with layered fields, all of them."""

    available: Bool[Array, "S A R"]
    # As `available`, plus action 0 of each padding state, so that every row has a policy.
    playable: Bool[Array, "S A R"]
    next_real: Bool[Array, "S_next R"]
    successors: Int[Array, "S A K R"] | None
    # None where the transitions are hidden.
    probabilities: Float[Array, "S A K R"] | Any

    def by_slot(self, values: Shaped[Array, "S_next R"]) -> Shaped[Array, "#S #A K R"]:
        """The value of the state that each slot of each row leads to."""
        values = fenced(values)
        if self.successors is None:
            return values[None, None]
        if self.successors.shape[-1] == 1:
            return values.at[self.successors[..., 0]].get(**IN_BOUNDS)
        return values.at[self.successors, run_ids(values, self._runs(values))].get(**IN_BOUNDS)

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
        moved = self.probabilities * flow
        arrived = jnp.zeros((states, runs), moved.dtype)
        targets = self.successors.reshape(-1, self.successors.shape[-1])
        return add_at(arrived, targets, moved.reshape(-1, runs))

    @property
    def _is_one_matrix(self) -> bool:
        return self.successors is None and self.probabilities.shape[-1] == 1

    def _runs(self, array: Array) -> int:
        return max(array.shape[-1], self.available.shape[-1])


class Dynamics(Settings):
    """An MDP, or a stack with one MDP per run, ready for the loop over layers."""

    layers: Layer
    # The same in one padded array per field, for looking up entries along a path.
    stacked: Layer
    start: Float[Array, "S R"]
    added: Bool[Array, "L S R"]
    layout: Layout = static()

    @classmethod
    def of(cls, mdp: MDP, *, may_unroll: bool = False) -> Self:
        """Pure functions do not unroll: they compile faster so, and their arguments are stacked."""
        whole = jax.tree.map(
            lambda x: jnp.asarray(x, default_float() if x.dtype.kind == "f" else None), mdp
        )
        whole = as_batch(whole) if mdp.stack_size is None else runs_last(whole)
        real = whole.available.any(axis=2)
        terminal = indices_along(real[:1], 1) == 0
        stacked = Layer(
            whole.available,
            whole.available | (~real[:, :, None] & (indices_along(whole.available, 2) == 0)),
            jnp.concatenate([real[1:], terminal]),
            whole.successors,
            whole.probabilities,
        )
        shared = any(len(rows) < len(real) for rows in jax.tree.leaves(stacked))
        layout = Layout.of((*mdp.widths, mdp.shape[1] if shared else 1), may_unroll=may_unroll)
        start = whole.start[: layout.width(0)]
        return cls(_split(layout, stacked), stacked, start, whole.added, layout)

    def looping(self) -> "Dynamics":
        """The same, never unrolled: for occasional work, where compile time matters more."""
        layout = Layout(self.layout.widths, unrolled=False)
        start = jnp.pad(self.start, [(0, layout.width(0) - len(self.start)), (0, 0)])
        return Dynamics(self.stacked, self.stacked, start, self.added, layout)

    @property
    def shape(self) -> tuple[int, int, int]:
        depth, states, actions, _ = self.stacked.available.shape
        return depth, states, actions

    @property
    def slots(self) -> int:
        """The length of a stored row."""
        return (
            self.shape[1] if self.stacked.successors is None else self.stacked.successors.shape[3]
        )

    def runs_with(self, *trees: Any) -> int:
        """The length of the run axis after broadcasting against these arrays."""
        return max(leaf.shape[-1] for leaf in jax.tree.leaves((self.start, trees)))

    def terminal_values(self, runs: int) -> Float[Array, "S R"]:
        return jnp.zeros((self.layout.width(-1), runs), self.start.dtype)

    def start_mass(self, runs: int) -> Float[Array, "S R"]:
        return per_run(self.start, runs)

    def from_start(self, values: Float[Array, "S R"]) -> Float[Array, " R"]:
        return (self.start * values).sum(axis=0)

    def row(self, k: Any, state: Int[Array, " R"], action: Int[Array, " R"]) -> Float[Array, "K R"]:
        """The probabilities of the slots of one pair in each run."""
        return row_at(self.stacked.probabilities, k, state, action)

    def state_in_slot(self, k: Any, state: Array, action: Array, slot: Array) -> Int[Array, " R"]:
        if self.stacked.successors is None:
            return slot
        return entry_at(self.stacked.successors, k, state, action, slot)

    def slot_of_state(self, k: Any, state: Array, action: Array, following: Array) -> Array:
        """The slot that leads to `following`, or `self.slots` if none does."""
        if self.stacked.successors is None:
            return following
        targets = row_at(self.stacked.successors, k, state, action)
        leads_there = targets == following[..., None, :]
        return jnp.where(leads_there, indices_along(targets, -2), self.slots).min(axis=-2)


def pair_input(mdp: MDP, name: str, table: Any, fill: float = 0.0) -> Float[Array, "L S A 1"]:
    """A user's `[L, S, A]` array as a batch of one, with `fill` at the pairs that do not exist."""
    check_single(mdp)
    return jnp.where(mdp.available, float_array(name, table, mdp.shape, "L, S, A"), fill)[..., None]


def _split(layout: Layout, stacked: Layer) -> Layer:
    split = jax.tree.map(layout.split, stacked._replace(next_real=None))
    split = split._replace(next_real=layout.split(stacked.next_real, ahead=1))
    if isinstance(split.probabilities, PerLayer) and split.successors is None:
        trimmed = layers.each(
            lambda layer: layer.probabilities[:, :, : len(layer.next_real)], split
        )
        return split._replace(probabilities=trimmed)
    return split
