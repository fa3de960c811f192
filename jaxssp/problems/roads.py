"""Routing on a directed graph whose travel times change."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp.adversaries.given import Bounds
from jaxssp.adversaries.patterns import Periodic
from jaxssp.core.checks import check_number, is_traced, suggestion, whole_number
from jaxssp.core.types import EitherArray, Number
from jaxssp.game.adversary import Adversary
from jaxssp.game.reward_range import checked_bounds, default_bounds
from jaxssp.model import tables
from jaxssp.model.cycles import Kind
from jaxssp.model.labels import as_label
from jaxssp.model.mdp import MDP, MOST_LAYERS
from jaxssp.model.task import Task
from jaxssp.parts import Noise, nan_unless, paid
from jaxssp.problems.series import check_made_for
from jaxssp.readers import layering
from jaxssp.readers.layering import Graph
from jaxssp.readers.links import Links, read_links
from jaxssp.readers.sheet import ENCODING, Sheet, Source
from jaxssp.readers.spelling import misspelling

Indices = Int[np.ndarray, " P"]

# Links are counted once for each hop at which they may be taken.
MOST_PAIRS = 2 * 10**7


def routing(
    edges: Source,
    origin: str | int,
    destination: str | int,
    hops: int | None = None,
    *,
    kind: str | None = None,
    discount: float | None = None,
    max_length: float | None = None,
    tail: str | None = None,
    head: str | None = None,
    time: str | None = None,
    speed: str | None = None,
    congestion: float = 1.0,
    every: int = 50,
    times: Float[ArrayLike, "T E"] | None = None,
    bounds: Bounds | None = None,
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> tuple[MDP, Adversary]:
    """Travel from `origin` to `destination` in at most `hops` links, or on a shortest path.

    The reward is minus each link's time. Links after which the destination is out of reach are left
    out. A TNTP or GMNS link file needs no column names.

    Args:
        edges: A file or a DataFrame with a row for each link. A link runs one way, unless a column
            such as `directed` says otherwise.
        origin: The first node's label.
        destination: The last node's label.
        hops: The most links in a route. A layered MDP needs it if the network has a cycle.
        kind: "shortest_path" for an MDP that keeps the network's cycles, and has no limit on hops.
        discount: For a discounted MDP that keeps them.
        max_length: A shortest path's cap.
        tail: The column of the nodes that links leave; by default `from`.
        head: The column of the nodes that links lead to; by default `to`.
        time: The column of travel times, or of lengths; by default `time`.
        speed: A column by which `time` is divided.
        congestion: Each seed multiplies each row's time by a factor, uniform from 1 to this.
        every: The number of episodes after which those factors are drawn anew.
        times: Travel times `[episodes, rows]`, in place of the `time` column.
        decimal: "." or ",". It is needed only where the numbers do not show which.
        encoding: The file's encoding.

    Returns:
        The MDP, whose states are nodes and whose actions are next nodes, and its adversary.
    """
    wanted = Kind.of(kind, discount, max_length, hops=hops)
    if wanted.name == "continuing":
        raise ValueError("a route ends at its destination, so it cannot be a continuing MDP")
    titles = {"tail": tail, "head": head, "time": time, "speed": speed}
    roads = read_links(edges, titles, timed=times is None, decimal=decimal, encoding=encoding)
    sheet, names, tails, heads = roads.sheet, roads.names, roads.tails, roads.heads
    durations = _checked_times(sheet, times) if roads.times is None else roads.times
    first, last = (_node(sheet, names, node) for node in (origin, destination))
    if first == last:
        raise ValueError(f"the origin and the destination are both {names[first]!r}")
    _check_spelling(roads, first, last)

    links = np.flatnonzero((tails != last) & (~roads.is_zone[heads] | (heads == last)))
    backwards = np.ones(len(links)), (heads[links], tails[links])
    to_go = csgraph.dijkstra(
        sparse.csr_array(backwards, (len(names), len(names))), indices=last, unweighted=True
    )
    trip = f"from {names[first]!r} to {names[last]!r}" + " outside zones" * int(roads.is_zone.any())
    if np.isinf(to_go[first]):
        raise ValueError(f"{sheet.name} has no route {trip}")
    links = links[np.isfinite(to_go[heads[links]])]
    nodes, state, following, start = np.arange(len(names)), tails[links], heads[links], first
    if hops is not None:
        if whole_number("hops", hops, most=MOST_LAYERS) < to_go[first]:
            raise ValueError(
                f"every route {trip} takes {to_go[first]:.0f} hops or more, not {hops}"
            )
        kept, nodes, state, following = _by_hop(state, following, to_go, first, int(hops))
        links, start = links[kept], 0

    moves = (np.ones(len(links)), following, np.arange(len(links) + 1))
    graph = Graph(
        state,
        layering.slots_in_order(state),
        links,
        sparse.csr_array(moves, (len(links), len(nodes))),
        [names[node] for node in nodes],
        _link_names(tails, heads, names),
    )
    try:
        if wanted.name == "layered":
            laid = layering.layered(graph, start)
        else:
            laid = layering.looping(graph, wanted, 1.0 * (np.arange(len(nodes)) == start))
    except layering.CycleError as cycle:
        fix = 'give a limit on hops, or kind="shortest_path"'
        raise ValueError(f"{sheet.name} has the cycle {cycle}: {fix}") from None
    pairs = np.broadcast_to(laid.pairs, laid.mdp.shape)
    taken = pairs >= 0
    used, place = np.unique(roads.rows[links[pairs[taken]]], return_inverse=True)
    link_at = np.zeros(laid.mdp.shape, np.int32)
    link_at[taken] = place
    return laid.mdp, Traffic(every, congestion, durations[..., used], link_at, bounds)


class Traffic(Periodic):
    """Pays minus each link's time, times a factor from 1 to `congestion` that is redrawn."""

    congestion: float
    times: Float[EitherArray, "*T E"]
    link_at: Int[EitherArray, "L S A"]
    bounds: Bounds | None = None  # pyright: ignore[reportIncompatibleVariableOverride]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("congestion", self.congestion)
        if not is_traced(self.congestion) and self.congestion < 1:
            raise ValueError(f"congestion must be at least 1, not {self.congestion!r}")
        if self.bounds is not None:
            vars(self)["bounds"] = checked_bounds("the problem", self.bounds)

    def __repr__(self) -> str:
        return f"Traffic(every={self.every}, congestion={self.congestion})"

    @property
    def length(self) -> int | None:
        return len(self.times) if self.times.ndim == 2 else None

    def bounds_on(self, mdp: MDP) -> tuple[Number | np.ndarray, Number | np.ndarray]:
        check_made_for(self, mdp, self.link_at.shape)
        if self.bounds is not None:
            return self.bounds
        xp = jnp if is_traced(self) else np
        extremes = xp.stack([self.times.max() * self.congestion, self.times.min()])
        return default_bounds(-extremes, np.ones(2, bool))

    def rewards_change(self, episode: Array) -> Bool[Array, ""] | bool:
        return self.times.ndim == 2 or self.period(episode)[1] == 0

    def rewards(
        self, task: Task, state: Noise, episode: Array, key: PRNGKeyArray
    ) -> Float[Array, "L S A"]:
        times = jnp.asarray(self.times)
        times = nan_unless(episode < len(times), times[episode]) if times.ndim == 2 else times
        draws = state.uniform(self.period(episode)[0], times.shape)
        return paid(task, (-times * (1 + (self.congestion - 1) * draws))[self.link_at])


def _by_hop(
    tails: Indices, heads: Indices, to_go: Float[np.ndarray, " N"], origin: int, hops: int
) -> tuple[Indices, Indices, Indices, Indices]:
    """The graph of the (hop, node) states from which there is time to arrive, the origin first.

    Returns each pair's link, each state's node, and each pair's state and next state.
    """
    order, degree = np.argsort(tails, kind="stable"), np.bincount(tails, minlength=len(to_go))
    firsts = np.cumsum(degree) - degree
    here, parts, states, pairs = np.array([origin]), [], 0, 0
    for left in range(hops - 1, -2, -1):
        links = order[layering.ranges(firsts[here], degree[here])]
        links = links[to_go[heads[links]] <= left]
        there, following = np.unique(heads[links], return_inverse=True)
        state = states + np.searchsorted(here, tails[links])
        states, pairs = states + len(here), pairs + len(links)
        if pairs > MOST_PAIRS:
            raise ValueError(f"the routes have over {MOST_PAIRS:,} choices: allow fewer hops")
        parts.append((links, here, state, states + following))
        here = there
    links, nodes, state, following = map(np.concatenate, zip(*parts, strict=True))
    return links, nodes, state, following


def _check_spelling(roads: Links, origin: int, destination: int) -> None:
    """A misspelt node has no way out or no way in, so its link would be left out."""
    count = len(roads.names)
    leaving, entering = (np.bincount(end, minlength=count) for end in (roads.tails, roads.heads))
    is_loose = (leaving == 0) | (entering == 0)
    is_loose[[origin, destination]] = False
    names = np.array(roads.names, object)
    if slip := misspelling(names[is_loose], list(names[~is_loose])):
        node = roads.names.index(slip[0])
        column, ends = ("tail", roads.tails) if leaving[node] else ("head", roads.heads)
        problem = f"is on no route, and is one slip away from {slip[1]!r}: correct it or remove it"
        roads.sheet.refuse_any(ends == node, column, problem)


def _checked_times(sheet: Sheet, times: object) -> Float[np.ndarray, "T E"]:
    array = tables.host_array("times", times)
    if array.ndim != 2 or not len(array) or array.shape[1] != len(sheet):
        raise ValueError(f"times must have shape [episodes, {len(sheet)}], not {array.shape}")
    if (bad := ~(np.isfinite(array) & (array >= 0))).any():
        episode, row = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"times[{episode}, {row}] is {array[episode, row]:g}, which is no time")
    return array


def _node(sheet: Sheet, names: list[str], node: object) -> int:
    if (label := as_label(node)) not in names:
        raise ValueError(f"{sheet.name} has no node {label!r}; {suggestion(label, names):.200}")
    return names.index(label)


def _link_names(tails: Indices, heads: Indices, names: list[str]) -> list[str]:
    """The node that each link leads to, numbered from the second of parallel links on."""
    copies = layering.slots_in_order(np.unique(tails * len(names) + heads, return_inverse=True)[1])
    return [names[i] + f" ({n + 1})" * bool(n) for i, n in zip(heads, copies, strict=True)]
