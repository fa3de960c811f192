"""A request cut into jobs: sets of runs that share one compiled program."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxssp.core.checks import LARGEST_COUNT
from jaxssp.core.settings import Player, evolve, value_at
from jaxssp.game.players import check_learner
from jaxssp.runner.program import Batch
from jaxssp.runner.request import Request
from jaxssp.runner.sweep import Axis, with_settings


@dataclasses.dataclass(eq=False)
class Job:
    """One learner at every point of the traced axes, for every seed.

    Run number `point * seeds + i` is the i-th seed at that point.
    """

    request: Request
    name: str
    # For each axis of the sweep: an index if it is fixed here, ":" if traced, None if not ours.
    place: tuple[int | slice | None, ...]
    shared: Batch
    # These three have an entry for each point.
    learners_values: dict[str, np.ndarray]
    adversarys_values: dict[str, np.ndarray]
    bounds: Float[np.ndarray, "2 P"]

    def __post_init__(self) -> None:
        self.runs = self.bounds.shape[1] * len(self.request.seeds)
        self.done = np.zeros(self.runs, bool)
        self.tables: dict[str, Float[np.ndarray, "runs ..."]] = {}

    def seeds_of(self, runs: Int[np.ndarray, " R"]) -> np.ndarray:
        return self.request.seeds[runs % len(self.request.seeds)]

    def particulars(self, runs: Int[np.ndarray, " R"]) -> dict[str, object]:
        """The fields of the setup that differ from block to block."""
        seeds, points = self.seeds_of(runs), runs // len(self.request.seeds)
        mdp = self.request.mdp
        return {
            "seeds": np.stack([np.zeros_like(seeds), seeds]),
            "bounds": self.bounds[:, points if np.ptp(self.bounds, axis=1).any() else [0]],
            "learners_values": {name: x[points] for name, x in self.learners_values.items()},
            "adversarys_values": {name: x[points] for name, x in self.adversarys_values.items()},
        } | ({} if mdp.stack_size is None else {"mdp": jax.tree.map(lambda x: x[seeds], mdp)})

    def store(self, runs: Int[np.ndarray, " R"], tables: dict[str, np.ndarray]) -> None:
        for name, rows in tables.items():
            if name not in self.tables:
                self.tables.setdefault(name, np.empty((self.runs, *rows.shape[1:]), rows.dtype))
            self.tables[name][runs] = rows
        self.done[runs] = True

    def describe(self, run: int) -> str:
        """A run as the user knows it."""
        point = run // len(self.request.seeds)
        traced = iter(np.unravel_index(point, self.traced_shape))
        settings = [
            f", {axis.key}={axis.values[next(traced) if isinstance(at, slice) else at]!r}"
            for axis, at in zip(self.request.sweep.axes, self.place, strict=True)
            if at is not None
        ]
        return f"learner {self.name!r}{''.join(settings)}, seed {self.seeds_of(np.array(run))}"

    @property
    def traced_shape(self) -> tuple[int, ...]:
        sizes = zip(self.request.sweep.shape, self.place, strict=True)
        return tuple(size for size, at in sizes if isinstance(at, slice))


def jobs_of(request: Request) -> list[Job]:
    return [job for name in request.learners for job in _jobs_of(request, name)]


def _jobs_of(request: Request, name: str) -> Iterator[Job]:
    def places(axis: Axis) -> Sequence[int | slice | None]:
        owner = (None, request.adversary) if axis.is_adversarys else (name, request.learners[name])
        if not axis.paths_in(owner[0]):
            return [None]
        return [slice(None)] if axis.is_traced_in(*owner) else range(len(axis.values))

    for place in itertools.product(*map(places, request.sweep.axes)):
        yield _job(request, name, place)


def _job(request: Request, name: str, place: tuple[int | slice | None, ...]) -> Job:
    ours = [
        (axis, at) for axis, at in zip(request.sweep.axes, place, strict=True) if at is not None
    ]
    choices = [range(len(axis.values)) if isinstance(at, slice) else [at] for axis, at in ours]
    learners, adversaries, bounds = [], [], []
    for point in itertools.product(*choices):
        chosen = [(axis, i) for (axis, _), i in zip(ours, point, strict=True)]
        settings = {path: x for axis, i in chosen for path, x in axis.settings(name, i).items()}
        learners.append(with_settings(request.learners[name], settings))
        check_learner(learners[-1])
        own = tuple(sorted((axis.key, i) for axis, i in chosen if axis.is_adversarys))
        adversaries.append(request.adversaries[own])
        bounds.append(request.bounds[own])

    traced = [axis for axis, at in ours if isinstance(at, slice)]
    values = (
        _columns(learners, [path for axis in traced for path in axis.paths_in(name)]),
        _columns(adversaries, [path for axis in traced for path in axis.paths_in(None)]),
    )
    mdp = request.mdp if request.mdp.stack_size is None else None
    used = np.stack(bounds, axis=1)
    whole = Batch.of(
        request.mdp, learners[0], adversaries[0], request.episodes, used, request.seeds
    )
    return Job(request, name, place, evolve(whole, mdp=mdp, bounds=None, seeds=None), *values, used)


def _columns(players: Sequence[Player], fields: list[str]) -> dict[str, np.ndarray]:
    columns = {field: np.array([value_at(player, field) for player in players]) for field in fields}
    for field, column in columns.items():
        if column.dtype.kind == "i" and np.abs(column).max() > LARGEST_COUNT:
            raise ValueError(
                f"sweep: {field} has an integer above {LARGEST_COUNT:,}; write a float"
            )
    return columns
