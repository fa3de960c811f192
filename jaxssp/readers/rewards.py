"""Rewards given by label."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from jaxssp.core.checks import LARGEST_COUNT, suggestion
from jaxssp.model import tables
from jaxssp.model.labels import EVERY_LAYER
from jaxssp.model.mdp import MDP, check_single
from jaxssp.readers.outcomes import outcomes_of
from jaxssp.readers.sheet import ENCODING, Sheet, Source

Key = TypeVar("Key", bound=Hashable)

KEYS = ("state", "action", "layer", "next_state")
# Titles that narrow what a row applies to, and what they probably stand for.
OTHER_TITLES = {
    "'action'": ("a", "act", "idaction", "action_id"),
    "'next_state'": ("next", "to", "to_state", "new_state", "successor", "s'", "idstateto"),
    "'layer' or 'episode'": ("t", "time", "step", "time_step", "stage", "period", "round"),
}


def read_rewards(
    source: Source | Mapping[Key, float],
    mdp: MDP,
    *,
    default: float | None = None,
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> Float[np.ndarray, "*T L S A"]:
    """Rewards by label, as an array for `mdp`.

    A reward by next state counts with its probability. A terminal state's is paid on arrival.

    Args:
        source: A dict by state, by `(state, action)` or by `(state, action, next_state)`. Or a
            table with the columns `state` and `reward`, and any of `action`, `next_state`, `layer`
            and `episode`. A row serves every action, next state or layer that it does not name.
        mdp: The MDP whose labels the rows use.
        default: The reward of whatever no row names, other than a terminal state.
        decimal: "." or ",". It is needed only where the numbers do not show which.
        encoding: The file's encoding.

    Returns:
        Expected rewards `[L, S, A]`, or `[T, L, S, A]` if there is an `episode` column.

    Raises:
        ValueError: If a label is unknown, or a reward is given twice or left out.
    """
    check_single(mdp)
    sheet = _read(source, decimal, encoding)
    keys = [key for key in KEYS if key in sheet.columns]
    payees, depth = _payees(sheet, mdp, keys)
    named = pd.MultiIndex.from_frame(payees.loc[:, keys])
    known = named.unique()
    payees["group"] = known.get_indexer(named)
    group = _groups(sheet, keys, payees, known)
    _check_probabilities(sheet, payees, group)

    timed = "episode" in sheet.columns
    episode = _whole_numbers(sheet, "episode") if timed else np.zeros_like(group)
    tables.check_size("the rewards", (episode.max() + 1, *mdp.shape))
    tables.check_size("the rewards by label", (episode.max() + 1, len(known)))
    cell, possible = episode * len(known) + group, group >= 0
    if (twice := pd.Index(np.where(possible, cell, -1)).duplicated() & possible).any():
        row = twice.argmax()
        same = sheet.where(np.flatnonzero(possible & (cell == cell[row])))
        raise ValueError(f"{same}: {_named(keys, known, group[row])} has more than one reward")
    given = np.full((episode.max() + 1, len(known)), np.nan)
    given.flat[cell[possible]] = sheet.numbers("reward")[0][possible]

    is_arrival = payees["is_arrival"].to_numpy()
    needed = np.unique(payees["group"].to_numpy()[~is_arrival])
    if default is None and (absent := np.isnan(given[:, needed])).any():
        when, i = np.unravel_index(absent.argmax(), absent.shape)
        raise ValueError(
            f"{sheet.name} has no reward for {_named(keys, known, needed[i])}"
            f"{f' in episode {when}' * timed}: add it, or give a default"
        )
    shape = (depth, *mdp.shape[1:])
    rewards = _expected(given, _checked_default(default), payees.loc[~is_arrival], shape)
    if is_arrival.any():
        rewards += _expected(given, 0.0, payees.loc[is_arrival], shape)
    rewards = rewards.repeat(mdp.shape[0] // depth, axis=1)
    return rewards if timed else rewards[0]


def _read(source: Source | Mapping[Key, float], decimal: str | None, encoding: str) -> Sheet:
    table = _as_frame(source) if isinstance(source, Mapping) else source
    required = {column: [column] for column in ("state", "reward")}
    optional = {column: [column] for column in (*KEYS[1:], "episode", "probability")}
    sheet = Sheet.read(table, required, optional, decimal=decimal, encoding=encoding)
    for ours, titles in OTHER_TITLES.items():
        is_there = any(f"'{column}'" in ours for column in sheet.columns)
        if (places := sheet.spare(*titles)) and not is_there:
            title = sheet.cells.header[places[0]]
            raise ValueError(f"{sheet.name} has a column {title!r}: call it {ours}, or remove it")
    return sheet


def _as_frame(rewards: Mapping[Key, float]) -> pd.DataFrame:
    keys = [key if isinstance(key, tuple) else (key,) for key in rewards]
    if {len(key) for key in keys} not in ({1}, {2}, {3}):
        raise ValueError(
            "the keys of the rewards must all be states, all (state, action), or all "
            "(state, action, next_state)"
        )
    columns = ["state", "action", "next_state"][: len(keys[0])]
    values = [np.nan if np.ma.is_masked(value) else value for value in rewards.values()]
    return pd.DataFrame(keys, columns=columns, dtype=object).assign(reward=values)


def _checked_default(default: float | None) -> float:
    value = tables.host_array("default", 0 if default is None else default)
    if value.ndim or np.isnan(value):
        raise ValueError(f"default must be one number, not {default!r}")
    return float(value)


def _payees(sheet: Sheet, mdp: MDP, keys: list[str]) -> tuple[pd.DataFrame, int]:
    """All that a row could name, each with its pair and its probability, and how many layers.

    That is one layer, if it stands for all.
    """
    k, s, a = np.nonzero(np.asarray(mdp.available & ~mdp.added[..., None]))
    pairs = mdp.to_frame().assign(k=k, s=s, a=a, is_arrival=False)
    by_move = "next_state" in keys
    moves = outcomes_of(mdp) if by_move or "action" not in keys else None
    if moves is None and by_move:
        raise ValueError(
            f"{sheet.name} has rewards by next state, but this MDP does not keep where its last "
            "layer leads: give each pair's expected reward"
        )
    if moves is None:
        return pairs.assign(probability=1.0), mdp.shape[0]

    depth, are_alike = mdp.shape[0], bool((moves["k"] == EVERY_LAYER).all())
    moves = moves if by_move else moves.loc[moves["ends"]]
    if are_alike and "layer" not in keys:
        pairs, depth = pairs.loc[k == 0], 1
    if are_alike:
        tables.check_size("the moves of all layers", (depth, len(moves), len(pairs.columns)))
        moves = moves.drop(columns="k")
    moves = pairs.merge(moves)
    if by_move:
        return moves, depth
    arrivals = moves.assign(state=moves["next_state"], layer=moves["k"] + 1, is_arrival=True)
    return pd.concat([pairs.assign(probability=1.0), arrivals], ignore_index=True), depth


def _groups(
    sheet: Sheet, keys: list[str], payees: pd.DataFrame, known: pd.Index
) -> Int[np.ndarray, " N"]:
    """Each row's place among the `known`; -1 for a move that has probability 0."""
    rows = pd.DataFrame({key: _column(sheet, key, payees) for key in keys})
    own = [key for key in keys if key != "next_state"]
    pairs = pd.MultiIndex.from_frame(payees.loc[:, own]).unique()
    is_unknown = pairs.get_indexer(pd.MultiIndex.from_frame(rows.loc[:, own])) < 0
    sheet.refuse_any(is_unknown, own[-1], "does not go with that state in the MDP")
    return known.get_indexer(pd.MultiIndex.from_frame(rows))


def _column(sheet: Sheet, key: str, payees: pd.DataFrame) -> Shaped[np.ndarray, " N"]:
    if key == "layer":
        return _whole_numbers(sheet, key)
    (codes,), names = sheet.labels(key)
    known = {*payees[key].unique(), *(payees["state"].unique() if key == "next_state" else ())}
    if (is_unknown := ~pd.Index(names).isin(known)).any():
        hint = f"{suggestion(names[is_unknown.argmax()], sorted(known)):.200}"
        what = "state that has actions" if key == "state" and "action" in sheet.columns else key
        sheet.refuse_any(is_unknown[codes], key, f"is not in the MDP as a {what}; {hint}")
    return np.array(names, object)[codes]


def _check_probabilities(sheet: Sheet, payees: pd.DataFrame, group: Int[np.ndarray, " N"]) -> None:
    own, chances = payees["group"].to_numpy(), payees["probability"].to_numpy()
    sheet.refuse_any(
        np.isin(group, own[chances < 0]),
        "reward",
        "depends on where a move leads, which the MDP no longer says once its transitions are "
        "replaced: give each pair's expected reward",
    )
    if "probability" in sheet.columns:
        # A row may serve several pairs, as in every layer.
        pairs = np.bincount(payees.drop_duplicates(["group", "k", "s", "a"])["group"])
        actual = np.append(np.bincount(own, chances) / pairs, 0)[group]
        differs = abs(sheet.numbers("probability", "reward")[0] - actual) > tables.ROUNDING_PER_ROW
        fix = "remove the column, and give expected rewards or a next_state"
        sheet.refuse_any(differs, "probability", f"is not the MDP's: {fix}")


def _expected(
    given: Float[np.ndarray, "T G"], default: float, payees: pd.DataFrame, shape: tuple[int, ...]
) -> Float[np.ndarray, "T L S A"]:
    pair = np.ravel_multi_index(tuple(payees[axis].to_numpy() for axis in "ksa"), shape)
    entries = payees["probability"].to_numpy(), (payees["group"].to_numpy(), pair)
    weights = sparse.csr_array(entries, (given.shape[1], np.prod(shape)))
    return (np.where(np.isnan(given), default, given) @ weights).reshape(-1, *shape)


def _whole_numbers(sheet: Sheet, column: str) -> Int[np.ndarray, " N"]:
    (values,) = sheet.numbers(column)
    is_wrong = (values < 0) | (values > LARGEST_COUNT) | (values % 1 != 0)
    sheet.refuse_any(is_wrong, column, "must be a whole number, counted from 0")
    return values.astype(int)


def _named(keys: list[str], known: pd.Index, group: int) -> str:
    return ", ".join(f"{key} {str(known.get_level_values(key)[group])!r}" for key in keys)
