"""A graph of states and actions, laid out in layers."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp.core.checks import whole_number
from jaxssp.core.settings import evolve
from jaxssp.model import tables
from jaxssp.model.cycles import Kind
from jaxssp.model.labels import END, EVERY_LAYER, Labels
from jaxssp.model.mdp import MDP, MOST_LAYERS

MOST_NAMED_IN_CYCLE = 12


class Graph(NamedTuple):
    """`P` pairs over `N` states. A state that has no pair is terminal."""

    state: Int[np.ndarray, " P"]
    # The pair's index on the MDP's action axis, and its place among the action names.
    slot: Int[np.ndarray, " P"]
    action: Int[np.ndarray, " P"]
    # [P, N]; each row is a distribution, and stores no zeros.
    moves: sparse.csr_array
    state_names: Sequence[str]
    action_names: Sequence[str]

    def links(self) -> sparse.csr_array:
        """[N, N]: nonzero where some action may lead from one state to the other."""
        moves, count = self.moves.tocoo(), len(self.state_names)
        return sparse.csr_array((moves.data, (self.state[moves.row], moves.col)), (count, count))


class Laid(NamedTuple):
    mdp: MDP
    # Which of the graph's pairs each entry is; -1 if it is none of them.
    pairs: Int[np.ndarray, "#L S A"]

    def spread(self, values: Float[np.ndarray, " P"]) -> Float[np.ndarray, "L S A"]:
        """A number for each of the graph's pairs as an array, which is 0 elsewhere."""
        return np.append(values, 0.0)[np.broadcast_to(self.pairs, self.mdp.shape)]

    def with_moves(self, graph: Graph) -> MDP:
        """The MDP, whose labels then tell where each pair leads."""
        assert self.mdp.labels is not None
        *layer, state, action = taken = np.nonzero(self.pairs >= 0)
        moves = graph.moves[self.pairs[taken]].tocoo()
        layer = layer[0] if layer else np.full_like(state, EVERY_LAYER)
        pairs = [axis[moves.row] for axis in (layer, state, action)]
        ends = ~np.isin(moves.col, graph.state)
        table = np.stack([*pairs, 1 + moves.col, ends], axis=1, dtype=np.int32)
        return evolve(self.mdp, labels=self.mdp.labels._replace(moves=table, chances=moves.data))


class CycleError(ValueError):
    """The message is the cycle."""


def with_endings(
    following: Int[np.ndarray, " M"], ends: Bool[np.ndarray, " M"], names: list[str]
) -> tuple[Int[np.ndarray, " M"], list[str]]:
    """Moves that end the episode lead to a terminal state with the name of their next state."""
    ended, place = np.unique(following[ends], return_inverse=True)
    following = following.copy()
    following[ends] = len(names) + place
    return following, [*names, *(names[i] for i in ended)]


def unrolled(graph: Graph, horizon: int, start: Float[np.ndarray, " N"]) -> Laid:
    """Every layer holds the states that have actions, then one added for all terminal ones."""
    horizon = whole_number("horizon", horizon, most=MOST_LAYERS)
    table, first, states, pairs = _one_table(graph, start, horizon, end_waits=True)
    mdp = MDP.from_tables([table] * horizon, first, [states < 0] * horizon)
    return _labelled(mdp, graph, graph.state_names, states, pairs)


def looping(graph: Graph, kind: Kind, start: Float[np.ndarray, " N"]) -> Laid:
    """As one layer of `unrolled`. On a shortest path, the added state is the goal."""
    has_goal = kind.name == "shortest_path"
    table, first, states, pairs = _one_table(graph, start, 1, end_waits=not has_goal)
    ends = np.setdiff1d(graph.moves.indices, graph.state)
    if has_goal and not ends.size:
        raise ValueError("a shortest path needs a goal, but no move ends an episode")
    if kind.name == "continuing" and ends.size:
        raise ValueError(
            f"a continuing MDP never ends, but moves to {graph.state_names[ends[0]]!r} end an "
            'episode: say where they lead, or give kind="shortest_path" or a discount'
        )
    names = [repr(graph.state_names[i] if i >= 0 else END) for i in states]
    stop = kind.stop(states < 0)
    mdp = MDP.from_looping(kind.name, table, first, stop, kind.max_length, states < 0, names)
    return _labelled(mdp, graph, graph.state_names, states, pairs)


def _one_table(
    graph: Graph, start: Float[np.ndarray, " N"], depth: int, end_waits: bool
) -> tuple[tables.Table, Float[np.ndarray, " S"], Int[np.ndarray, " S"], Int[np.ndarray, "S A"]]:
    """The table, its start, and which of the graph's states and pairs its own are, or -1."""
    acting = np.unique(graph.state)
    index = np.full(len(start), len(acting))
    index[acting] = np.arange(len(acting))
    states = np.append(acting, np.full(int(len(acting) < len(start)), -1))
    shape = (depth, len(states), graph.slot.max() + 1)
    tables.check_size("a policy", shape)

    pairs = np.full(shape[1:], -1)
    pairs[index[graph.state], graph.slot] = np.arange(len(graph.state))
    available, end = pairs >= 0, np.flatnonzero((states < 0) & end_waits)
    available[end, 0] = True
    moves = graph.moves.tocoo()
    row = np.append((index[graph.state] * shape[2] + graph.slot)[moves.row], end * shape[2])
    entries = np.append(moves.data, np.ones(len(end))), (row, np.append(index[moves.col], end))
    table = tables.Table(sparse.csr_array(entries, (available.size, len(states))), available)
    return table, np.bincount(index, start, minlength=len(states)), states, pairs


def layered(graph: Graph, start: int) -> Laid:
    """Each state that `start` leads to goes in the layer of its longest path from there.

    Terminal states are one, after the last layer. Moves that skip layers enter a chain of added
    states, of which there is one for each destination.
    """
    count = len(graph.state_names)
    is_terminal = np.bincount(graph.state, minlength=count) == 0
    layer = np.where(is_terminal, -1, longest_paths(graph, start))
    depth = whole_number("the length of the longest path", layer.max() + 1, most=MOST_LAYERS)
    real, kept = np.flatnonzero(layer >= 0), np.flatnonzero(layer[graph.state] >= 0)
    moves = graph.moves[kept].tocoo()
    # Destination number `count` is the end.
    source, target = kept[moves.row], np.where(is_terminal[moves.col], count, moves.col)
    layer = np.append(layer, depth)

    # A destination's places are its chain, from the earliest layer that needs it, and then itself.
    earliest = layer.copy()
    np.minimum.at(earliest, target, layer[graph.state[source]] + 1)
    nodes = np.append(real, count)
    spans = layer[nodes] - earliest[nodes] + 1
    edges = np.bincount(earliest[nodes], minlength=depth + 2)
    widths = np.cumsum(edges - np.bincount(layer[nodes] + 1, minlength=depth + 2))[:-1]
    shape = (depth, widths.max(), graph.slot[kept].max() + 1)
    tables.check_size("a policy", shape)
    offset = np.zeros(count + 1, int)
    offset[nodes] = np.cumsum(spans) - spans - earliest[nodes]
    node = np.repeat(nodes, spans)
    level = np.arange(len(node)) - offset[node]
    is_added = level < layer[node]
    # Within a layer the real states come first, in the order given.
    order = np.lexsort((is_added, level))
    firsts = np.cumsum(widths) - widths
    rank = np.argsort(order)
    index = rank - firsts[level]

    own, chain = (offset + layer)[graph.state], np.flatnonzero(is_added)
    row = np.append(rank[own[source]] * shape[2] + graph.slot[source], rank[chain] * shape[2])
    column = index[np.append(offset[target] + layer[graph.state[source]] + 1, chain + 1)]
    entries = np.append(moves.data, np.ones(len(chain))), (row, column)
    rows = sparse.csr_array(entries, (len(node) * shape[2], shape[1]))
    mdp = MDP.from_tables(
        _cut(rows, widths, shape[2]), start=0, added=np.split(is_added[order], firsts[1:])[:-1]
    )

    awaited, awaiting = np.unique(node[chain], return_inverse=True)
    names = [
        *graph.state_names,
        *(f"(to {graph.state_names[i]})" for i in awaited[awaited < count]),
    ]
    states, pairs = np.full(shape[:2], -1), np.full(shape, -1)
    states[layer[real], index[(offset + layer)[real]]] = real
    states[level[chain], index[chain]] = np.where(node[chain] < count, count + awaiting, -1)
    pairs[level[own[kept]], index[own[kept]], graph.slot[kept]] = kept
    return _labelled(mdp, graph, names, states, pairs)


def longest_paths(graph: Graph, start: int) -> Int[np.ndarray, " N"]:
    """The most moves from `start` to each state; -1 where there is no way."""
    links = graph.links()
    reached = csgraph.breadth_first_order(links, start, return_predecessors=False)
    check_acyclic(graph, links, reached)
    waiting = np.bincount(links[reached].indices, minlength=len(graph.state_names))
    lengths, ready = np.full(len(waiting), -1), np.array([start])
    for length in range(MOST_LAYERS + 2):
        lengths[ready] = length
        sizes = links.indptr[ready + 1] - links.indptr[ready]
        following = links.indices[ranges(links.indptr[ready], sizes)]
        np.subtract.at(waiting, following, 1)
        ready = np.unique(following[waiting[following] == 0])
        if not len(ready):
            return lengths
    raise ValueError(f"the longest path has more than {MOST_LAYERS:,} steps, which is the limit")


def check_acyclic(graph: Graph, links: sparse.csr_array, among: Int[np.ndarray, " M"]) -> None:
    _, component = csgraph.connected_components(links, connection="strong")
    loops = (np.bincount(component)[component] > 1) | (links.diagonal() > 0)
    if loops[among].any():
        first = among[loops[among].argmax()]
        nearest, before = csgraph.breadth_first_order(links, first)
        leads_back = links[:, [first]].toarray()[:, 0] > 0
        cycle = [first, nearest[leads_back[nearest]][0]]
        while cycle[-1] != first:
            cycle.append(before[cycle[-1]])
        names = [repr(graph.state_names[i]) for i in reversed(cycle)]
        if len(names) > MOST_NAMED_IN_CYCLE:
            names[MOST_NAMED_IN_CYCLE - 2 : -1] = ["..."]
        raise CycleError(" -> ".join(names))


def ranges(firsts: Int[np.ndarray, " M"], sizes: Int[np.ndarray, " M"]) -> Int[np.ndarray, " _"]:
    """The ranges of these sizes from these first numbers, end to end."""
    return np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def slots_in_order(state: Int[np.ndarray, " P"]) -> Int[np.ndarray, " P"]:
    """Number each state's pairs from 0."""
    order, slots = np.argsort(state, kind="stable"), np.empty_like(state)
    sizes = np.bincount(state)
    slots[order] = ranges(0 * sizes, sizes)
    return slots


def _cut(
    rows: sparse.csr_array, widths: Int[np.ndarray, " L+1"], actions: int
) -> list[tables.Table]:
    """The rows of all layers as a table for each."""
    layers = []
    edges = itertools.pairwise(np.append(0, np.cumsum(widths[:-1]) * actions))
    for (low, high), following in zip(edges, widths[1:], strict=True):
        pointers = rows.indptr[low : high + 1]
        part = slice(pointers[0], pointers[-1])
        stored = rows.data[part], rows.indices[part], pointers - pointers[0]
        available = np.diff(pointers).reshape(-1, actions) > 0
        layers.append(tables.Table(sparse.csr_array(stored, (high - low, following)), available))
    return layers


def _labelled(
    mdp: MDP,
    graph: Graph,
    names: Sequence[str],
    states: Int[np.ndarray, "#L S"],
    pairs: Int[np.ndarray, "#L S A"],
) -> Laid:
    actions = np.append(graph.action, -1)[pairs]
    labels = Labels.of(mdp.shape, names, graph.action_names, states, actions)
    return Laid(evolve(mdp, labels=labels), pairs)
