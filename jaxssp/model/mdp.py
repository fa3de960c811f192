"""The MDP: layered, or one layer that leads to itself."""

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped
from scipy import sparse

from jaxssp.core.checks import check_shape, default_float, is_traced, whole_number
from jaxssp.core.inputs import plain_array
from jaxssp.core.settings import Settings, evolve, static
from jaxssp.core.types import EitherArray, PyTree
from jaxssp.model import cycles, tables
from jaxssp.model.cycles import CALLED, Cycles
from jaxssp.model.labels import Labels, as_labels
from jaxssp.model.tables import Table

if TYPE_CHECKING:
    import pandas as pd

MOST_LAYERS = 100_000

M = TypeVar("M", bound="MDP")
Looping: TypeAlias = ArrayLike | Sequence[ArrayLike | sparse.sparray | sparse.spmatrix]


class MDP(Settings):
    """An MDP without rewards.

    `from_layers` and `unroll` build a layered one. `continuing`, `discounted` and `shortest_path`
    build one with cycles, whose shape is `(1, S, A)`. `kind` is "layered" or one of those names.

    It is a pytree. Constructors keep NumPy arrays in float64, so the same MDP serves every device
    and precision. The first axis of the transitions has length 1 if all layers share them.
    """

    available: Bool[np.ndarray, "*stack L S A"]
    start: Float[np.ndarray, "*stack S"]
    added: Bool[np.ndarray, "*stack L S"]
    probabilities: Float[np.ndarray, "*stack #L S A K"]
    support: Bool[np.ndarray, "*stack #L S A K"]
    # Where each of the K slots leads; None for dense rows, whose slot is the next state.
    successors: Int[np.ndarray, "*stack #L S A K"] | None
    widths: tuple[int, ...] = static()
    labels: Labels | None = None
    kind: str = static(default="layered")
    cycles: Cycles | None = None
    # How many states in a row of `cycles.order` a pair spans, or 0 if systems are to be iterated.
    window: int = static(default=0)

    @classmethod
    def from_layers(
        cls,
        transitions: Sequence[ArrayLike],
        *,
        available: Sequence[ArrayLike] | None = None,
        start: ArrayLike | None = None,
    ) -> Self:
        """An MDP from `L` arrays `[S_k, A, S_k+1]`. Whatever the last one leads to is terminal.

        `available` is `L` masks `[S_k, A]`. `start` is an index or a distribution over layer 0,
        and is needed if that has several states.
        """
        depth = whole_number("the number of layers", len(transitions), most=MOST_LAYERS)
        masks = [None] * depth if available is None else available
        if len(masks) != depth:
            raise ValueError(f"there are {depth} layers of transitions but {len(masks)} masks")
        layers = [
            tables.dense_table(f"transitions[{k}]", transitions[k], masks[k], f"layer {k}")
            for k in range(depth)
        ]
        return cls.from_tables(layers, start)

    @classmethod
    def unroll(
        cls,
        transitions: Looping,
        *,
        layout: str,
        horizon: int,
        start: ArrayLike,
        available: ArrayLike | None = None,
    ) -> Self:
        """A looping MDP, copied into `horizon` layers that each hold all its states.

        `layout` is "state-first" for `[S, A, S]` or "action-first" for `[A, S, S]`. The first axis
        may be a list of SciPy sparse matrices. `available` is `[S, A]` in either layout.
        """
        table = tables.looping_table(transitions, layout, available)
        return cls.from_tables([table] * whole_number("horizon", horizon, most=MOST_LAYERS), start)

    @classmethod
    def continuing(
        cls,
        transitions: Looping,
        *,
        layout: str,
        start: ArrayLike,
        available: ArrayLike | None = None,
    ) -> Self:
        """An MDP that never resets. An episode is one step, and a policy's value is its gain.

        It must be weakly communicating. The arguments are as for `unroll`.
        """
        table = tables.looping_table(transitions, layout, available, place="")
        return cls.from_looping("continuing", table, start, np.zeros(len(table.available)))

    @classmethod
    def discounted(
        cls,
        transitions: Looping,
        *,
        layout: str,
        discount: float,
        start: ArrayLike,
        available: ArrayLike | None = None,
    ) -> Self:
        """An MDP whose episodes are worth the sum of `discount^k r_k`, from `k = 0`.

        `discount` is in [0, 1). The other arguments are as for `unroll`.
        """
        table = tables.looping_table(transitions, layout, available, place="")
        stop = cycles.stop_of_discount(discount, len(table.available))
        return cls.from_looping("discounted", table, start, stop)

    @classmethod
    def shortest_path(
        cls,
        transitions: Looping,
        *,
        layout: str,
        start: ArrayLike,
        goal: ArrayLike,
        available: ArrayLike | None = None,
        max_length: float | None = None,
    ) -> Self:
        """An MDP whose episodes last until they reach a `goal`: an index, or a list of them.

        Rewards are at most 0. Goals have no available action, and their rows are ignored.
        `max_length` caps the expected length of a trip in `project` and O-REPS. The other
        arguments are as for `unroll`.
        """
        rows, shape = tables.looping_rows(transitions, layout)
        is_goal = cycles.goal_mask(goal, shape[0])
        mask = tables.checked_mask(available, shape, place="") & ~is_goal[:, None]
        table = tables.checked_table(rows, shape, mask, place="")
        return cls.from_looping("shortest_path", table, start, 1.0 * is_goal, max_length)

    @classmethod
    def from_looping(
        cls,
        kind: str,
        table: Table,
        start: ArrayLike,
        stop: Float[np.ndarray, " S"],
        max_length: float | None = None,
        added: Bool[np.ndarray, " S"] | bool = False,
        names: Sequence[str] | None = None,
    ) -> Self:
        """For the library's own readers and problems: an MDP with cycles from a checked table."""
        states, cap = len(stop), cycles.checked_cap(max_length)
        first = tables.start_distribution(start, states)
        cycles.check_well_posed(kind, table, first, stop, cap, names or range(states))
        rows, successors = tables.pack([table])
        order, window = cycles.banded(kind, table, stop, is_dense=successors is None)
        own = Cycles(stop, np.array(cap), order, np.argsort(order).astype(np.int32), np.ones(()))
        arrays = table.available[None], first, np.full((1, states), added), rows, rows > 0
        mdp = cls(*arrays, successors, (states,), None, kind, own, window)
        return _read_only(mdp._with_contraction())

    @classmethod
    def from_tables(
        cls,
        layers: Sequence[Table],
        start: ArrayLike | None,
        added: Sequence[Bool[np.ndarray, " S"]] = (),
    ) -> Self:
        """For the library's own readers and problems: an MDP from a checked table per layer."""
        widths = tuple(len(table.available) for table in layers)
        shape = (len(layers), max(widths), layers[0].available.shape[1])
        tables.check_size("a policy", shape)
        first = tables.start_distribution(start, widths[0])
        tables.check_layers(layers, first)
        if len(layers) > 1 and all(table is layers[0] for table in layers):
            packed = tables.pack(layers[:1])
        else:
            packed = tables.pack([*layers[:-1], tables.terminal_table(layers[-1].available)])
        available, is_added = np.zeros(shape, bool), np.zeros(shape[:2], bool)
        for k, table in enumerate(layers):
            available[k, : widths[k]] = table.available
        for k, mask in enumerate(added):
            is_added[k, : widths[k]] = mask
        first = np.pad(first, (0, shape[1] - widths[0]))
        support = packed.probabilities > 0
        mdp = cls(available, first, is_added, packed[0], support, packed.successors, widths)
        return _read_only(mdp)

    @classmethod
    def stack(cls, mdps: Sequence["MDP"]) -> "MDP":
        """MDPs of one shape in a common storage, with a leading axis for `vmap`."""
        mdps = list(mdps)
        if not mdps:
            raise ValueError("there are no MDPs to stack")
        for i, mdp in enumerate(mdps):
            check_single(mdp, f"entry {i}")
            check_shape(f"entry {i} of the stack", mdp.shape, mdps[0].shape, "L, S, A")
            if mdp.kind != mdps[0].kind:
                raise ValueError(
                    f"entry {i} of the stack is {CALLED[mdp.kind]}, and entry 0 is "
                    f"{CALLED[mdps[0].kind]}"
                )
        if any(mdp.successors is None for mdp in mdps):
            mdps = [mdp._densely_stored() for mdp in mdps]
        if any(mdp.labels is not None for mdp in mdps):
            labels = [mdp._own_labels() for mdp in mdps]
            length = max(len(own.text) for own in labels)
            moves = max(len(own.moves) for own in labels)
            padded = (own.padded_to(length, moves, _namespace(own)) for own in labels)
            mdps = [evolve(mdp, labels=own) for mdp, own in zip(mdps, padded, strict=True)]
        widths = tuple(map(max, zip(*(mdp.widths for mdp in mdps), strict=True)))
        depth, _, _, slots = np.max([mdp.probabilities.shape for mdp in mdps], axis=0)
        window = max(mdp.window for mdp in mdps) * all(mdp.window for mdp in mdps)
        alike = [evolve(mdp._padded_to(depth, slots), widths=widths, window=window) for mdp in mdps]
        return jax.tree.map(lambda *leaves: _namespace(leaves).stack(leaves), *alike)

    @property
    def shape(self) -> tuple[int, int, int]:
        """`(L, S, A)`: the number of decision layers, the widest of them, and the actions."""
        depth, states, actions = self.available.shape[-3:]
        return depth, states, actions

    @property
    def stack_size(self) -> int | None:
        """How many MDPs are stacked here, or None for a single one."""
        return len(self.available) if self.available.ndim > 3 else None

    def __repr__(self) -> str:
        storage = "dense" if self.successors is None else "successor lists"
        stacked = "" if self.stack_size is None else f", stack of {self.stack_size}"
        kind = "" if self.kind == "layered" else f"{self.kind}, "
        return f"MDP({kind}shape={self.shape}, {storage}{stacked})"

    @property
    def discount(self) -> Float[EitherArray, "*stack"] | None:
        """None unless the MDP is discounted."""
        return 1 - self.cycles.stop[..., 0] if self.cycles and self.kind == "discounted" else None

    @property
    def goal(self) -> Bool[EitherArray, "*stack S"] | None:
        """Which states end a trip. None unless the MDP is a shortest path."""
        return self.cycles.stop == 1 if self.cycles and self.kind == "shortest_path" else None

    @property
    def max_length(self) -> Float[EitherArray, "*stack"] | None:
        """A shortest path's cap, which is infinite if none was given. None for other kinds."""
        return self.cycles.max_length if self.cycles and self.kind == "shortest_path" else None

    @property
    def state_labels(self) -> Shaped[np.ndarray, "L S"]:
        """Each state's label, or else its index, as text. It is empty where there is no state."""
        labels = self._readable_labels()
        exists = np.any(self.available, axis=-1) | (self.kind != "layered")
        return np.where(exists, labels.names_at(labels.states), "")

    @property
    def action_labels(self) -> Shaped[np.ndarray, "L S A"]:
        """Each pair's action label, or else its index, as text. It is empty where unavailable."""
        labels = self._readable_labels()
        return np.where(self.available, labels.names_at(labels.actions), "")

    def with_labels(self, states: Iterable[object], actions: Iterable[object]) -> "MDP":
        """The same MDP with labels for its state indices and its actions, in every layer.

        Added states need none.
        """
        check_single(self)
        added, states, actions = np.asarray(self.added), as_labels(states), as_labels(actions)
        own = np.arange(self.shape[1]) < np.array(self.widths)[:, None]
        needed = np.flatnonzero((own & ~added).any(axis=0))[-1] + 1
        for name, given, count in (("states", states, needed), ("actions", actions, self.shape[2])):
            if not len(given) == len(set(given)) == count:
                raise ValueError(
                    f"{name} must be {count} distinct labels, but there are {len(given)}, of which "
                    f"{len(set(given))} are distinct"
                )
        places = (
            np.where(own & ~added, np.arange(self.shape[1]), -1),
            np.where(added[..., None], -1, np.arange(self.shape[2])),
        )
        labels = Labels.of(self.shape, states, actions, *places)
        return evolve(self, labels=labels.with_moves_of(self._own_labels()))

    def without_labels(self) -> "MDP":
        """The same MDP, with its states and actions known by their indices alone."""
        return evolve(self, labels=None)

    def to_frame(self, **columns: ArrayLike) -> "pd.DataFrame":
        """Arrays as a labelled table: `mdp.to_frame(policy=policy, occupancy=q)`.

        It has a row for each real pair outside the added states, and the columns `layer`, `state`,
        `action` and those given, each of which is `[L, S, A]`, `[L, S]`, or `[S, A]` for every
        layer. Where the last two are the same shape, it is `[L, S]`.
        """
        import pandas as pd

        labels = self._readable_labels()
        place = np.nonzero(np.asarray(self.available) & ~np.asarray(self.added)[..., None])
        table = {
            "layer": place[0],
            "state": labels.names_at(np.asarray(labels.states)[place[:2]]),
            "action": labels.names_at(np.asarray(labels.actions)[place]),
        }
        for name, column in columns.items():
            if name in table:
                raise ValueError(f"the table has a column {name!r} of its own: use another name")
            array = np.asarray(column)
            # Whole numbers and text stay as they are, unless some are masked.
            if array.dtype.kind in "biuf" and np.isnan(unmasked := plain_array(column)).any():
                array = np.asarray(unmasked)
            if array.shape == self.shape[1:] != self.shape[:2]:
                array = np.broadcast_to(array, self.shape)
            if array.shape != self.shape[:2]:
                check_shape(name, array.shape, self.shape, "L, S, A")
            table[name] = array[place[: array.ndim]]
        return pd.DataFrame(table)

    def dense_transitions(self) -> Float[Array, "*stack L S A S"]:
        """The probability of each next state. The last of a layered MDP leads to index 0."""
        if self.stack_size is not None:
            return jax.vmap(MDP.dense_transitions)(self)
        dense = self._padded_to(self.shape[0], self.probabilities.shape[-1])._densely_stored()
        return jnp.asarray(dense.probabilities, default_float())

    def with_transitions(self, p: Float[ArrayLike, "L S A S"]) -> "MDP":
        """The same MDP with other probabilities, which may be traced.

        Rows are renormalised over the original support, and the gradient off it is 0. Mass off
        it, a negative entry or an empty row is an error, or gives NaN results if traced.
        """
        check_single(self)
        xp = _namespace(self, p)
        dense = xp.asarray(plain_array(p), dtype=np.float64 if xp is np else default_float())
        check_shape("p", dense.shape, (*self.shape, self.shape[1]), "L, S, A, S")
        mdp = self._padded_to(self.shape[0], self.probabilities.shape[-1])
        leads_on = (np.arange(self.shape[0]) < self.shape[0] - 1) | (self.kind != "layered")
        matters = mdp.available & leads_on[:, None, None]
        slots = dense if mdp.successors is None else xp.take_along_axis(dense, mdp.successors, -1)
        slots = xp.where(mdp.support, xp.where(matters[..., None], slots, 1.0), 0.0)
        sums = slots.sum(axis=-1, keepdims=True)
        allowed = xp.isfinite(dense) & (dense >= 0) & (mdp._densely_stored().support | (dense == 0))
        refused, empty = matters[..., None] & ~allowed, matters & (sums[..., 0] == 0)
        if xp is np:
            _refuse_transitions(np.asarray(dense), np.asarray(refused), np.asarray(empty))
        poison = xp.where(refused.any() | empty.any(), np.nan, 1.0)
        # Masked again, so that a cotangent that overflows off the support cannot spread.
        rows = xp.where(mdp.support, slots / xp.where(sums > 0, sums, 1.0), 0.0)
        labels = None if self.labels is None else self.labels.outdated()
        mdp = evolve(mdp, probabilities=poison * rows, labels=labels)._with_contraction()
        if xp is np and mdp.cycles is not None:
            moves = np.where(matters[..., None], dense, 0).reshape(-1, self.shape[1])
            table = tables.Table(sparse.csr_array(moves), np.asarray(mdp.available[0]))
            table.rows.data /= np.repeat(moves.sum(axis=1), np.diff(table.rows.indptr))
            given = np.asarray(mdp.start), np.asarray(mdp.cycles.stop), float(mdp.cycles.max_length)
            cycles.check_well_posed(self.kind, table, *given, range(self.shape[1]))
        return mdp

    def _with_contraction(self) -> Self:
        if self.cycles is None or self.kind != "continuing":
            return self
        xp, lists = _namespace(self), None if self.successors is None else self.successors[0]
        found = cycles.contraction(self.probabilities[0], lists, self.available[0], xp)
        return evolve(self, cycles=self.cycles._replace(contraction=xp.asarray(found)))

    def _own_labels(self) -> Labels:
        return Labels.numbered(self.shape) if self.labels is None else self.labels

    def _readable_labels(self) -> Labels:
        if self.stack_size is not None or is_traced(self.available, self.labels):
            raise ValueError("labels are read from one MDP, not a stack, outside jit and vmap")
        return self._own_labels()

    def _padded_to(self, depth: int, slots: int) -> "MDP":
        """With the transitions of `depth` layers spelt out, and `slots` entries in each row."""
        xp = _namespace(self)

        def widen(
            rows: Shaped[EitherArray, "#L S A K"], last: Shaped[EitherArray, "S A K"]
        ) -> Shaped[EitherArray, "L S A slots"]:
            if len(rows) < depth:
                rows = xp.broadcast_to(rows, (depth - 1, *rows.shape[1:]))
                rows = xp.concatenate([rows, last[None].astype(rows.dtype)])
            return xp.pad(rows, [(0, 0)] * 3 + [(0, slots - rows.shape[-1])])

        ending = self.available[-1][..., None] & (np.arange(self.probabilities.shape[-1]) == 0)
        return evolve(
            self,
            probabilities=widen(self.probabilities, ending),
            support=widen(self.support, ending),
            successors=None if self.successors is None else widen(self.successors, 0 * ending),
        )

    def _densely_stored(self) -> "MDP":
        if self.successors is None:
            return self
        shape = (*self.successors.shape[:3], self.shape[1])
        tables.check_size("the dense transitions", shape)
        place = (*np.indices(self.successors.shape, sparse=True)[:3], self.successors)

        def spread(slots: Shaped[EitherArray, "#L S A K"]) -> Shaped[EitherArray, "#L S A S"]:
            if is_traced(self):
                entries = jnp.zeros(shape, slots.dtype).at[place]
                return entries.max(slots) if slots.dtype == bool else entries.add(slots)
            dense = np.zeros(shape, slots.dtype)
            np.add.at(dense, place, slots)
            return dense

        probabilities, support = spread(self.probabilities), spread(self.support)
        return evolve(self, probabilities=probabilities, support=support, successors=None)


def check_single(mdp: object, name: str = "mdp") -> None:
    check_mdp(mdp, name)
    if isinstance(mdp, MDP) and mdp.stack_size is not None:
        raise ValueError(f"{name} is a stack of {mdp.stack_size} MDPs: map over it with jax.vmap")


def check_mdp(mdp: object, name: str = "mdp") -> None:
    if not isinstance(mdp, MDP):
        pair = isinstance(mdp, tuple) and len(mdp) == 2 and isinstance(mdp[0], MDP)
        hint = ": unpack the pair that the problem or reader returned" if pair else ""
        raise TypeError(f"{name} must be a jaxssp.MDP, not {type(mdp).__name__}{hint}")


def check_kind(what: str, mdp: MDP, *kinds: str) -> None:
    if mdp.kind not in kinds:
        needed = " or ".join(CALLED[kind] for kind in kinds)
        raise ValueError(f"{what} needs {needed}, and this is {CALLED[mdp.kind]}")


def _read_only(mdp: M) -> M:
    for array in jax.tree.leaves(mdp):
        array.flags.writeable = False
    return mdp


def _namespace(*trees: PyTree) -> ModuleType:
    """NumPy, which keeps float64, unless something is traced."""
    return jnp if is_traced(trees) else np


def _refuse_transitions(p: np.ndarray, refused: np.ndarray, empty: np.ndarray) -> None:
    if refused.any():
        k, state, action, following = np.argwhere(refused)[0]
        value = p[k, state, action, following]
        reason = ", but that move is not in the MDP" if 0 < value < np.inf else ""
        raise ValueError(
            f"layer {k}, state {state}, action {action}: the probability of state {following} is "
            f"{value:g}{reason}"
        )
    if empty.any():
        k, state, action = np.argwhere(empty)[0]
        raise ValueError(f"layer {k}, state {state}, action {action}: the probabilities sum to 0")
