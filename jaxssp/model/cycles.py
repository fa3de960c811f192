"""What an MDP with cycles holds beyond its transitions, and the checks that it is well posed."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp.core.checks import check_choice, check_number, is_traced, whole_number
from jaxssp.core.types import EitherArray
from jaxssp.model.tables import Table, host_array

KINDS = ("layered", "continuing", "discounted", "shortest_path")
WITH_PATHS = ("layered", "continuing")
# Each kind as a message names it.
CALLED = {
    "layered": "a layered MDP",
    "continuing": "a continuing MDP",
    "discounted": "a discounted MDP",
    "shortest_path": "a shortest path",
}
# Linear systems are solved by elimination if that takes so few steps, or, where their band is
# narrow, so many. The rest mix quickly as a rule, and are solved by iteration.
CHEAP_ELIMINATION, DEAR_ELIMINATION = 2.1e6, 1e9
NARROW_BAND = 1 / 4
# Discounting bounds the iteration's length, so it also serves many states on a narrow band.
MOST_ELIMINATED_STATES, LEAST_ITERATED_STOP = 1000, 0.99e-3
MOST_COMPARED_ENTRIES = 2**26
MOST_LENGTH_SWEEPS = 10_000


class Cycles(NamedTuple):
    # The chance that an episode ends on arriving in each state.
    stop: Float[np.ndarray, "*stack S"]
    max_length: Float[np.ndarray, "*stack"]
    # The states in an order that keeps the linear systems banded, and each state's place in it.
    order: Int[np.ndarray, "*stack S"]
    place: Int[np.ndarray, "*stack S"]
    # By which every policy shrinks L1 distances between distributions; 1 unless it is continuing.
    contraction: Float[np.ndarray, "*stack"]


class Kind(NamedTuple):
    """What a reader or a problem is asked for."""

    name: str
    discount: float | None
    max_length: float | None

    @classmethod
    def of(
        cls, kind: str | None, discount: float | None, max_length: float | None, **limit: int | None
    ) -> Self:
        """`limit` is the argument that gives a layered MDP its depth."""
        name = ("layered" if discount is None else "discounted") if kind is None else kind
        check_choice("kind", name, KINDS)
        if name == "discounted" and discount is None:
            raise ValueError("a discounted MDP needs a discount")
        owners = {"discount": "discounted", "max_length": "shortest_path"}
        for argument, value in {"discount": discount, "max_length": max_length, **limit}.items():
            if value is not None and (owner := owners.get(argument, "layered")) != name:
                raise ValueError(f"{argument} is for {CALLED[owner]}, and this is {CALLED[name]}")
        return cls(name, discount, max_length)

    def stop(self, is_goal: Bool[np.ndarray, " S"]) -> Float[np.ndarray, " S"]:
        if self.name == "discounted":
            return stop_of_discount(self.discount, len(is_goal))
        return is_goal * float(self.name == "shortest_path")


def stop_of_discount(discount: object, states: int) -> Float[np.ndarray, " S"]:
    value = host_array("discount", discount)
    if value.ndim or not 0 <= value < 1:
        hint = ": for 1, use a continuing MDP or a shortest path" if np.all(value == 1) else ""
        raise ValueError(f"discount must be one number in [0, 1), not {discount!r}{hint}")
    return np.full(states, 1 - value)


def goal_mask(goal: ArrayLike, states: int) -> Bool[np.ndarray, " S"]:
    listed = np.asarray(list(goal) if isinstance(goal, set) else goal, object).ravel()
    indices = [whole_number("a goal", x, least=0, most=states - 1) for x in listed]
    if not indices:
        raise ValueError("goal is empty: give an index, or a list of them")
    return np.isin(np.arange(states), indices)


def checked_cap(max_length: object) -> float:
    if is_traced(max_length):
        raise TypeError("max_length is traced, but constructors check values on the host")
    check_number("max_length", max_length, positive=True, optional=True)
    return np.inf if max_length is None else float(host_array("max_length", max_length))


def check_well_posed(
    kind: str,
    table: Table,
    start: np.ndarray,
    stop: np.ndarray,
    cap: float,
    names: Sequence[object],
) -> None:
    """`names` are the states' in messages."""
    is_goal = (stop == 1) & (kind == "shortest_path")
    entered = (start > 0) | np.isin(np.arange(len(start)), table.rows.indices)
    if (is_stuck := entered & ~is_goal & ~table.available.any(axis=1)).any():
        raise ValueError(
            f"state {names[is_stuck.argmax()]} can be reached but has no available action"
        )
    if (begins := is_goal & (start > 0)).any():
        raise ValueError(f"state {names[begins.argmax()]} is a goal, so it cannot be a start")
    if kind == "continuing":
        _check_communicating(table, names)
    if kind == "shortest_path":
        _check_cap(table, _safe_pairs(table, start, is_goal, names), start, cap)


def banded(kind: str, table: Table, stop: np.ndarray, is_dense: bool) -> tuple[np.ndarray, int]:
    """An order of the states, and how many in a row a pair spans: 0 if too many to eliminate."""
    states, actions = table.available.shape
    order, window = np.arange(states, dtype=np.int32), states
    if not is_dense:
        pairs = np.flatnonzero(table.available)
        own = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // actions)), table.rows.shape)
        touched = sparse.csr_array(table.rows + own)[pairs]
        linked = sparse.csr_array(touched.T @ touched).astype(bool)
        orders = order, csgraph.reverse_cuthill_mckee(linked, symmetric_mode=True)
        rows, columns = linked.nonzero()
        spans = [int(np.abs(x[rows] - x[columns]).max()) + 1 for x in map(np.argsort, orders)]
        order, window = orders[np.argmin(spans)].astype(np.int32), min(spans)
    work = float(states) * window**2
    is_direct = work <= (DEAR_ELIMINATION if window <= NARROW_BAND * states else CHEAP_ELIMINATION)
    if kind == "discounted" and stop[0] >= LEAST_ITERATED_STOP:
        is_direct = work <= CHEAP_ELIMINATION and states <= MOST_ELIMINATED_STATES
    return order, window * is_direct


def contraction(
    probabilities: Float[EitherArray, "S A K"],
    successors: Int[EitherArray, "S A K"] | None,
    available: Bool[EitherArray, "S A"],
    xp: ModuleType,
) -> Float[np.ndarray, ""]:
    """Half the largest L1 distance between rows of different states.

    Where there are too many to compare, it is bounded by the mass that all rows have in common.
    """
    states, actions, slots = probabilities.shape
    if (states * actions) ** 2 * states > MOST_COMPARED_ENTRIES:
        if successors is not None:  # only the first row's next states can be common to all
            first = xp.argmax(available.ravel())
            shared = successors.reshape(-1, slots)[first]
            columns = ((probabilities * (successors == y)).sum(axis=2) for y in shared)
            probabilities = xp.stack(list(columns), axis=2)
            probabilities *= probabilities.reshape(-1, slots)[first] > 0
            probabilities *= ~xp.tril(shared[:, None] == shared, -1).any(axis=1)
        return 1 - xp.where(available[..., None], probabilities, 1).min(axis=(0, 1)).sum()
    if successors is not None:
        probabilities = (
            probabilities[..., None] * (successors[..., None] == np.arange(states))
        ).sum(2)
    others = ~np.eye(states, dtype=bool)[:, :, None] & available

    def least_overlap(a: int) -> EitherArray:
        overlaps = xp.minimum(probabilities[:, a, None, None], probabilities).sum(axis=-1)
        return xp.where(others & available[:, a, None, None], overlaps, 1).min()

    return 1 - xp.stack([least_overlap(a) for a in range(actions)]).min()


def _links(table: Table, kept: Bool[np.ndarray, " P"]) -> sparse.csr_array:
    """[S, S]: nonzero where one of the `kept` pairs may lead from one state to the other."""
    (states, actions), moves = table.available.shape, table.rows.tocoo()
    taken = kept[moves.row]
    ends = moves.row[taken] // actions, moves.col[taken]
    return sparse.csr_array((moves.data[taken], ends), (states, states))


def _check_communicating(table: Table, names: Sequence[object]) -> None:
    """There must be just one largest set of states in which a policy can stay and move freely."""
    kept, moves = table.available.ravel().copy(), table.rows.tocoo()
    actions = table.available.shape[1]
    while True:
        _, component = csgraph.connected_components(_links(table, kept), connection="strong")
        leaving = moves.row[component[moves.row // actions] != component[moves.col]]
        if not kept[leaving].any():
            break
        kept[leaving] = False
    lasting = np.flatnonzero(kept) // actions
    if (others := lasting[component[lasting] != component[lasting[0]]]).size:
        raise ValueError(
            "the MDP is not weakly communicating, so the best gain depends on where one is: a "
            f"policy can stay for ever around state {names[lasting[0]]}, or around state "
            f"{names[others[0]]}, but none is sure to go from each to the other"
        )


def _safe_pairs(
    table: Table, start: np.ndarray, is_goal: np.ndarray, names: Sequence[object]
) -> Bool[np.ndarray, " P"]:
    """The pairs after which some policy is sure to reach a goal."""
    safe, why = table.available.ravel().copy(), "no goal can be reached"
    while True:
        hops = csgraph.dijkstra(
            _links(table, safe).T, indices=np.flatnonzero(is_goal), unweighted=True, min_only=True
        )
        if (is_lost := (start > 0) & np.isinf(hops)).any():
            raise ValueError(f"{why} from the start, state {names[is_lost.argmax()]}")
        if not (risky := safe & (table.rows @ np.isinf(hops) > 0)).any():
            return safe
        safe, why = safe & ~risky, "no policy is sure to reach a goal"


def _check_cap(table: Table, safe: Bool[np.ndarray, " P"], start: np.ndarray, cap: float) -> None:
    """Value iteration gives bounds on the least expected length, from below and from above."""
    lengths, is_safe = np.zeros(len(start)), safe.reshape(table.available.shape)
    for _ in range(MOST_LENGTH_SWEEPS if cap < np.inf else 0):
        after = 1 + (table.rows @ lengths).reshape(is_safe.shape)
        longer = np.where(is_safe.any(axis=1), after.min(axis=1, where=is_safe, initial=np.inf), 0)
        if start @ longer >= cap * (1 - 1e-12):
            raise ValueError(
                f"max_length must be above the least expected length of a trip, which is at least "
                f"{start @ longer:g}, not {cap:g}"
            )
        if start @ lengths < cap * (1 - (longer - lengths).max()):
            return
        lengths = longer
