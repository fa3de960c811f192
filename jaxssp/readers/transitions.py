"""A table with a row for each state, action and next state."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxssp.core.checks import suggestion
from jaxssp.model import tables
from jaxssp.model.cycles import Kind
from jaxssp.model.labels import as_label, as_labels
from jaxssp.model.mdp import MDP
from jaxssp.readers import layering
from jaxssp.readers.layering import Graph
from jaxssp.readers.sheet import ENCODING, Sheet, Source
from jaxssp.readers.spelling import misspelling

COLUMNS = ("state", "action", "next_state", "probability")
OPTIONAL = ("reward", "done")
# Further titles of a column which says that a move ends the episode.
ENDINGS = ("terminated", "terminal", "is_done", "is_terminated", "is_terminal", "ended")
# Columns by which one state could have several sets of rows.
STAGES = ("layer", "stage", "step", "time_step", "period", "epoch", "episode", "idoutcome")
# Up to this many actions have one index each, even if no state has more than a few of them.
FEW_ACTIONS = 16

_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+$")


def read_transitions(
    source: Source,
    *,
    horizon: int | None = None,
    start: str | int | None = None,
    kind: str | None = None,
    discount: float | None = None,
    max_length: float | None = None,
    columns: Mapping[str, str] | None = None,
    terminal: Iterable[str | int] | None = None,
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> tuple[MDP, Float[np.ndarray, "L S A"] | None]:
    """A labelled MDP and its expected rewards, from a CSV file or a DataFrame.

    The columns are `state`, `action`, `next_state`, `probability` and, optionally, `reward` and
    `done`. A move ends the episode if `done` is true, or if its next state has no rows.

    Args:
        source: A CSV file, which may be compressed, or a DataFrame.
        horizon: The number of layers to unroll the problem into. A layered MDP without it must
            have no cycle, and paths of unequal length are padded with added states.
        start: A state's label. It may be left out if exactly one state has no way into it.
        kind: "continuing" or "shortest_path", for an MDP that keeps its cycles.
        discount: For a discounted MDP that keeps its cycles.
        max_length: A shortest path's cap.
        columns: The table's titles, where they are not ours, as in `{"state": "idstatefrom"}`.
        terminal: The labels that end an episode. Any other label without rows is then an error.
        decimal: "." or ",". It is needed only where the numbers do not show which.
        encoding: The file's encoding.

    Returns:
        The MDP, and its rewards `[L, S, A]`, or None if there is no `reward` column.

    Raises:
        ValueError: If the rows describe no MDP, or a label looks misspelt. It names the line.
    """
    wanted = Kind.of(kind, discount, max_length, horizon=horizon)
    sheet = _read(source, columns, decimal, encoding, wanted.discount)
    listed = None if terminal is None else _terminal_labels(sheet, terminal)
    if listed:
        sheet = _without_rows_of(sheet, listed)
    graph, rewards = _graph_of(sheet, listed, start)
    try:
        if horizon is None and start is None and wanted.name == "layered":
            layering.check_acyclic(graph, graph.links(), graph.state[~_is_end(graph)[graph.state]])
        first = _start_of(sheet, graph, start, listed or ())
        is_first = (np.arange(len(graph.state_names)) == first).astype(float)
        if wanted.name != "layered":
            laid = layering.looping(graph, wanted, is_first)
        elif horizon is None:
            laid = layering.layered(graph, first)
        else:
            laid = layering.unrolled(graph, horizon, is_first)
    except layering.CycleError as cycle:
        fix = "give a horizon, a discount or a kind"
        raise ValueError(f"{sheet.name} has the cycle {cycle}: {fix}") from None
    return laid.with_moves(graph), None if rewards is None else laid.spread(rewards)


def _read(
    source: Source,
    columns: Mapping[str, str] | None,
    decimal: str | None,
    encoding: str,
    discount: float | None,
) -> Sheet:
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns must be a dict such as {{'state': 'from'}}, not {columns!r}")
    required = {column: [column] for column in COLUMNS}
    for column, title in (columns or {}).items():
        if column not in COLUMNS + OPTIONAL:
            ours = ", ".join(COLUMNS + OPTIONAL)
            raise ValueError(f"the keys of columns must be among {ours}, not {column!r}")
        required[column] = [str(title)]
    optional = {column: [column] for column in OPTIONAL + ENDINGS if column not in required}
    sheet = Sheet.read(source, required, optional, decimal=decimal, encoding=encoding)

    for place in sheet.spare("truncated"):
        cut = sheet.naming("truncated", place)
        fix = "remove the column, and give a horizon"
        cut.refuse_any(cut.flags("truncated", False), "truncated", f"is a time limit: {fix}")
    for place in sheet.spare("discount", "gamma"):
        scaled = sheet.naming("discount", place)
        used = 1 if discount is None else discount
        problem = f"is not {used}, the discount that is used: give discount=, or remove the column"
        scaled.refuse_any(scaled.numbers("discount")[0] != used, "discount", problem)
    for place in sheet.spare(*STAGES):
        staged = sheet.naming("stage", place)
        stage, (state,) = staged.distinct("stage")[0], sheet.labels("state")[0]
        firsts = np.unique(state, return_index=True)[1]
        problem = "is not that of the state's first row: give each one's states labels of their own"
        staged.refuse_any(stage != stage[firsts[state]], "stage", problem)
    return sheet


def _terminal_labels(sheet: Sheet, terminal: Iterable[str | int]) -> set[str]:
    is_one = isinstance(terminal, str) or not isinstance(terminal, Iterable)
    labels, names = as_labels([terminal] if is_one else terminal), sheet.labels(*COLUMNS[:3:2])[1]
    if unknown := set(labels).difference(names):
        label = min(unknown)
        hint = f"{suggestion(label, names):.200}"
        raise ValueError(f"{sheet.name} has no state {label!r} to be terminal; {hint}")
    return set(labels)


def _without_rows_of(sheet: Sheet, terminal: set[str]) -> Sheet:
    """Tables often give a terminal state a loop, which no episode takes."""
    (state,), names = sheet.labels("state")
    kept = ~pd.Index(names).isin(terminal)[state]
    if not kept.any():
        raise ValueError(f"{sheet.name}: every state that has rows is listed as terminal")
    return sheet.rows(kept)


def _check_loose_labels(
    sheet: Sheet,
    codes: Int[np.ndarray, "2 M"],
    names: list[str],
    ends: Bool[np.ndarray, " M"],
    terminal: set[str] | None,
    start: object,
) -> None:
    """A misspelt label would be a state of its own, with no way out of it or no way in."""
    (state, following), acting = codes, codes[0].max() + 1
    is_dead_end = (following >= acting) & ~ends
    if terminal is not None:
        unlisted = is_dead_end & ~pd.Index(names).isin(terminal)[following]
        if unlisted.any():
            hint = suggestion(names[following[unlisted.argmax()]], [*names[:acting], *terminal])
            problem = f"has no rows, and is not listed as terminal; {hint:.200}"
            sheet.refuse_any(unlisted, "next_state", problem)
        return
    fix = "correct it, or list the labels that end an episode with terminal="
    entered = np.unique(following)
    cut_off = [names[i] for i in np.setdiff1d(state, entered)]
    dead_ends = [names[i] for i in np.unique(following[is_dead_end])]
    if slip := misspelling(dead_ends, names[:acting]) or _same_number(dead_ends, cut_off):
        problem = f"has no rows, and is one slip away from the state {slip[1]!r}: {fix}"
        sheet.refuse_any(following == names.index(slip[0]), "next_state", problem)
    # Without a start, the one state with no way in is the start.
    if start is None or (first := as_label(start)) not in names:
        return
    suspects = (name for name in cut_off if name != first)
    if slip := misspelling(suspects, [first, *(names[i] for i in entered)]):
        problem = f"has no way into it, and is one slip away from {slip[1]!r}: {fix}"
        sheet.refuse_any(state == names.index(slip[0]), "state", problem)


def _same_number(suspects: list[str], labels: list[str]) -> tuple[str, str] | None:
    """A program may write 7 in one column and 7.0 in the other."""
    whole = {_ZERO_FRACTION.sub("", label): label for label in labels}
    pairs = ((suspect, whole.get(_ZERO_FRACTION.sub("", suspect))) for suspect in suspects)
    return next(((suspect, label) for suspect, label in pairs if label), None)


def _graph_of(
    sheet: Sheet, terminal: set[str] | None, start: object
) -> tuple[Graph, Float[np.ndarray, " P"] | None]:
    codes, state_names = sheet.nodes("state", "next_state")
    (action,), action_names = sheet.labels("action")
    chance, *reward = sheet.numbers(*(c for c in ("probability", "reward") if c in sheet.columns))
    sheet.refuse_any(chance < 0, "probability", "is negative")
    ends = np.any([sheet.flags(column, False) for column in ("done", *ENDINGS)], axis=0)
    _check_loose_labels(sheet, codes, state_names, ends, terminal, start)
    state, (following, state_names) = codes[0], layering.with_endings(codes[1], ends, state_names)

    pair, keys = pd.factorize(state * len(action_names) + action)
    state, action = np.divmod(np.asarray(keys), len(action_names))
    sums, slack = np.bincount(pair, chance), tables.row_tolerance(np.bincount(pair, chance > 0))
    if (bad := np.abs(sums - 1) > slack).any():
        i = bad.argmax()
        rows = np.flatnonzero(pair == i)
        twice = rows[pd.Index(following[rows]).duplicated(keep=False)]
        twice = twice[following[twice] == following[twice[:1]]]
        hint = ""
        if len(twice) and sums[i] > 1:
            where = sheet.where(twice).removeprefix(f"{sheet.name}, ")
            hint = f"; {where} repeat the next state {state_names[following[twice[0]]]!r}"
        raise ValueError(
            f"{sheet.where(rows)}: the probabilities of state {state_names[state[i]]!r}, action "
            f"{action_names[action[i]]!r} sum to {sums[i]:g}, not 1{hint}"
        )
    chance = chance / sums[pair]
    moves = sparse.csr_array((chance, (pair, following)), (len(state), len(state_names)))
    moves.eliminate_zeros()
    graph = Graph(state, _slots(state, action), action, moves, state_names, action_names)
    return graph, np.bincount(pair, chance * reward[0]) if reward else None


def _slots(state: Int[np.ndarray, " P"], action: Int[np.ndarray, " P"]) -> Int[np.ndarray, " P"]:
    """One index for each action label, unless states mostly have labels of their own."""
    own = layering.slots_in_order(state)
    return action if action.max() < max(FEW_ACTIONS, 2 * (own.max() + 1)) else own


def _is_end(graph: Graph) -> Bool[np.ndarray, " N"]:
    """Which states are terminal, or have the name that a move which is done leads to."""
    names = pd.Index(graph.state_names)
    return names.isin(names[graph.state.max() + 1 :])


def _start_of(sheet: Sheet, graph: Graph, start: object, terminal: Iterable[str]) -> int:
    # The states that have rows come first.
    names = graph.state_names[: graph.state.max() + 1]
    if start is None:
        moves = graph.moves.tocoo()
        entered = moves.col[moves.col != graph.state[moves.row]]
        candidates = np.setdiff1d(graph.state, entered)
        candidates = candidates[~_is_end(graph)[candidates]]
        if len(candidates) == 1:
            return int(candidates[0])
        shown = ", ".join(repr(names[i]) for i in candidates[:5])
        reason = f"nothing leads to any of {shown}" if shown else "every state has a way into it"
        raise ValueError(f"{sheet.name}: give start, since {reason}")
    label = as_label(start)
    if label in names:
        return names.index(label)
    if label in terminal:
        raise ValueError(f"{sheet.name}: the start {label!r} is listed as terminal")
    if label in graph.state_names:
        raise ValueError(f"{sheet.name}: the start {label!r} has no rows, so it is terminal")
    raise ValueError(f"{sheet.name} has no state {label!r}; {suggestion(label, names):.200}")
