"""Users' transition tables, checked on the host and packed into an MDP's arrays.

A table is one layer's transitions as a sparse matrix: row `state * A + action`, column next state.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxssp.core.checks import check_choice, check_shape, is_traced, whole_number
from jaxssp.core.inputs import plain_array

# Rows may be typed to three decimals: each entry may be off by this much, up to a limit per row.
ROUNDING_PER_ENTRY = 5.01e-4
ROUNDING_PER_ROW = 5e-3
# Narrower problems are faster dense, however few successors their rows have.
NARROWEST_SPARSE = 5
MOST_ENTRIES = 2**29


class Table(NamedTuple):
    rows: sparse.csr_array
    available: Bool[np.ndarray, "S A"]


class Packed(NamedTuple):
    probabilities: Float[np.ndarray, "L S A K"]
    successors: Int[np.ndarray, "L S A K"] | None


def host_array(name: str, value: object) -> Float[np.ndarray, "..."]:
    if is_traced(value):
        raise TypeError(
            f"{name} is traced, but constructors check values on the host. Build the MDP outside "
            "the transformation, and give it traced probabilities with mdp.with_transitions(p)"
        )
    try:
        array = plain_array(value)
        # NumPy would drop an imaginary part, and count a date's ticks.
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        return np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def dense_table(name: str, transitions: object, available: object, place: str) -> Table:
    """The table of an array `[S, A, S']`."""
    array = host_array(name, transitions)
    if array.ndim != 3 or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape [states, actions, next states], not {array.shape}"
        )
    states, actions, following = array.shape
    return checked_table(array.reshape(-1, following), (states, actions), available, place)


def looping_table(
    transitions: object, layout: str, available: object, place: str = "every layer"
) -> Table:
    return checked_table(*looping_rows(transitions, layout), available, place)


def looping_rows(
    transitions: object, layout: str
) -> tuple[np.ndarray | sparse.sparray, tuple[int, ...]]:
    """The rows and `(S, A)` of `[S, A, S]` or `[A, S, S]`, or of a list of its sparse slices."""
    check_choice("layout", layout, ("state-first", "action-first"))
    if isinstance(transitions, np.ndarray) and transitions.dtype == object:
        transitions = transitions.tolist()
    if isinstance(transitions, list | tuple) and any(map(sparse.issparse, transitions)):
        sizes = {np.shape(matrix) for matrix in transitions}
        if len(sizes) > 1:
            raise ValueError(f"the sparse matrices must have one shape, not {sorted(sizes)}")
        shape = (len(transitions), *sizes.pop())
        slices = (m if sparse.issparse(m) else host_array("transitions", m) for m in transitions)
        rows = sparse.csr_array(sparse.vstack([sparse.csr_array(m) for m in slices]))
    elif sparse.issparse(transitions):
        raise ValueError("give a list of sparse matrices: one for each index of the first axis")
    else:
        array = host_array("transitions", transitions)
        shape = array.shape
        rows = array.reshape(math.prod(shape[:-1]), *shape[-1:])
    state_axis, axes = (0, "S, A, S") if layout == "state-first" else (1, "A, S, S")
    if len(shape) != 3 or 0 in shape or shape[state_axis] != shape[2]:
        raise ValueError(f"{layout} transitions must have shape [{axes}], not {shape}")
    order = np.arange(shape[0] * shape[1]).reshape(shape[:2]).swapaxes(0, state_axis)
    return rows[order.ravel()], order.shape


def listed_table(
    successors: Int[np.ndarray, "#S #A #K"],
    probabilities: Float[np.ndarray, "#S #A #K"] | list[float],
    following: int,
    available: object = None,
    place: str = "every layer",
) -> Table:
    """The table of successor lists over `following` next states. Repeated successors add up."""
    successors, probabilities = np.broadcast_arrays(successors, probabilities)
    states, actions, slots = successors.shape
    index = np.repeat(np.arange(states * actions), slots), successors.ravel()
    rows = sparse.coo_array((probabilities.ravel(), index), shape=(states * actions, following))
    return checked_table(rows, (states, actions), available, place)


def checked_table(
    rows: np.ndarray | sparse.sparray, shape: tuple[int, ...], available: object, place: str
) -> Table:
    """Drop the unavailable rows, refuse those that are no distributions, and renormalise."""
    mask = checked_mask(available, shape, place)
    entries = sparse.coo_array(rows, dtype=np.float64)
    kept = mask.ravel()[entries.row] & (entries.data != 0)
    row, column, data = entries.row[kept], entries.col[kept], entries.data[kept]

    def pair(index: int | np.integer) -> str:
        return f"{place}, state {index // shape[1]}, action {index % shape[1]}".removeprefix(", ")

    if (bad := ~(np.isfinite(data) & (data > 0))).any():
        i = bad.argmax()
        raise ValueError(f"{pair(row[i])}: the probability of state {column[i]} is {data[i]:g}")
    sums = np.bincount(row, data, minlength=mask.size)
    slack = row_tolerance(np.bincount(row, minlength=mask.size))
    if (bad := mask.ravel() & (np.abs(sums - 1) > slack)).any():
        i = bad.argmax()
        hint = "; mark the action as unavailable if it does not exist" if sums[i] == 0 else ""
        raise ValueError(f"{pair(i)}: the probabilities sum to {sums[i]:g}, not 1{hint}")
    return Table(sparse.csr_array((data / sums[row], (row, column)), shape=entries.shape), mask)


def row_tolerance(
    entries: Int[np.ndarray, "*rows"] | int | np.integer,
) -> Float[np.ndarray, "*rows"]:
    """How far from 1 the sum of so many rounded probabilities may be."""
    return np.minimum(ROUNDING_PER_ENTRY * entries, ROUNDING_PER_ROW)


def checked_mask(available: object, shape: tuple[int, ...], place: str) -> Bool[np.ndarray, "S A"]:
    name = f"available ({place})" if place else "available"
    mask = np.ones(shape) if available is None else host_array(name, available)
    check_shape(name, mask.shape, shape, "states, actions")
    if not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{name} must hold booleans, one for each state and action")
    return mask.astype(bool)


def start_distribution(start: object, states: int) -> Float[np.ndarray, " S"]:
    if start is None and states > 1:
        raise ValueError(f"layer 0 has {states} states, so give start: an index or a distribution")
    weights = host_array("start", 0 if start is None else start)
    if weights.ndim == 0:
        given = np.nan if np.isnan(weights) else start
        index = whole_number("start", 0 if start is None else given, least=0, most=states - 1)
        return (np.arange(states) == index).astype(np.float64)
    check_shape("start", weights.shape, (states,), "states of layer 0")
    return distribution("start", weights, "state {}")


def distribution(
    name: str, weights: Float[np.ndarray, " N"], entry: str
) -> Float[np.ndarray, " N"]:
    """`weights` renormalised, if they are probabilities. `entry` is the template of an outcome."""
    if (bad := ~(weights >= 0)).any():
        i = bad.argmax()
        raise ValueError(f"{name}: the probability of {entry.format(i)} is {weights[i]:g}")
    if abs(weights.sum() - 1) > row_tolerance(np.count_nonzero(weights)):
        raise ValueError(f"{name}: the probabilities sum to {weights.sum():g}, not 1")
    return weights / weights.sum()


def check_layers(tables: Sequence[Table], start: Float[np.ndarray, " S"]) -> None:
    """Each layer must lead to the next, and every path must have an action to take."""
    reached = start > 0
    for k, (rows, available) in enumerate(tables):
        if available.shape[1] != tables[0].available.shape[1]:
            raise ValueError(
                f"layer {k} has {available.shape[1]} actions and layer 0 has "
                f"{tables[0].available.shape[1]}: pad the narrower one, and mark it in `available`"
            )
        if len(available) != len(reached):
            raise ValueError(
                f"layer {k - 1} leads to {len(reached)} states, but layer {k} has {len(available)}"
            )
        if (is_stuck := reached & ~available.any(axis=1)).any():
            state = is_stuck.argmax()
            raise ValueError(f"layer {k}, state {state} can be reached but has no available action")
        taken = reached.repeat(available.shape[1]).repeat(np.diff(rows.indptr))
        following = rows.shape[1]  # pyright: ignore[reportOptionalSubscript]
        reached = np.bincount(rows.indices[taken], minlength=following) > 0


def terminal_table(available: Bool[np.ndarray, "S A"]) -> Table:
    """A last layer, whose every action leads to index 0."""
    return Table(sparse.csr_array(available.reshape(-1, 1).astype(np.float64)), available)


def pack(tables: Sequence[Table]) -> Packed:
    """Store the tables as successor lists if those are at most half as long as dense rows."""
    states = max(len(table.available) for table in tables)
    actions = tables[0].available.shape[1]
    slots = max(int(np.diff(table.rows.indptr).max()) for table in tables)
    listed = states >= NARROWEST_SPARSE and 2 * slots <= states
    shape = (len(tables), states, actions, slots if listed else states)
    check_size("the transitions", shape)
    probabilities = np.zeros(shape)
    successors = np.zeros(shape, np.int32) if listed else None
    for k, (rows, available) in enumerate(tables):
        row = np.repeat(np.arange(available.size), np.diff(rows.indptr))
        slot = np.arange(len(row)) - rows.indptr[row] if listed else rows.indices
        place = (k, *np.divmod(row, actions), slot)
        probabilities[place] = rows.data
        if successors is not None:
            successors[place] = rows.indices
    return Packed(probabilities, successors)


def check_size(what: str, shape: Sequence[int]) -> None:
    entries = float(np.prod(shape, dtype=float))
    if entries > MOST_ENTRIES:
        raise ValueError(
            f"{what} would hold {' x '.join(f'{n:,}' for n in shape)} = {entries:.3g} numbers, and "
            f"the limit is {MOST_ENTRIES:,}: use fewer layers, states or actions"
        )
