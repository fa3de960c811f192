"""A block of runs at work on a device, advanced a chunk of episodes at a time."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxssp.core.checks import is_key
from jaxssp.core.random import plain_numbers
from jaxssp.game.faults import Cause, SimulationError, explain
from jaxssp.runner.engines import CompiledEngine, Engine
from jaxssp.runner.program import STOPS_PER_CHUNK, Chunk

# Long enough to hide the host's work, short enough for progress and Ctrl-C.
CHUNK_SECONDS = 0.5


class Snapshot(NamedTuple):
    """An unfinished block on the host."""

    episode: int
    leaves: list[np.ndarray]
    tables: dict[str, np.ndarray]


class Block:
    def __init__(self, engine: Engine, first: int, snapshot: Snapshot | None) -> None:
        self.engine, self.first = engine, first
        job = engine.job
        self.runs = np.arange(first, min(first + engine.size, job.runs))
        # A short block is filled with copies of its last run, so that one program serves all.
        self._lanes = np.minimum(first + np.arange(engine.size), self.runs[-1])
        self.episode, _, self.tables = snapshot or Snapshot(0, [], {})
        self._load()
        if snapshot is None:
            self._state = engine.call("begin", self._setup)
        else:
            shapes, structure = jax.tree.flatten(engine.state_shapes)
            leaves = map(_restored, snapshot.leaves, shapes)
            self._state = engine.put(jax.tree.unflatten(structure, leaves))

    @property
    def finished(self) -> bool:
        return self.episode == self.engine.job.request.episodes

    def advance(self) -> int:
        """Play one chunk, and return the number of seed-episodes in it."""
        engine, request = self.engine, self.engine.job.request
        if self.episode == self._loaded_until:
            self._load()
        chunk, stops = self._next_chunk()
        started = time.perf_counter()
        self._state, readings = engine.call("advance", self._state, self._setup, chunk)
        causes, readings = jax.device_get((self._state.fault.cause, readings))
        played, self.episode = int(stops[-1]) - self.episode, int(stops[-1])
        fitting = played * CHUNK_SECONDS / (time.perf_counter() - started)
        engine.stride = max(int(min(fitting, 32 * engine.stride)), 1)

        if engine.stops_at_nans and isinstance(engine, CompiledEngine):
            self._trace_any_nan(causes != Cause.NONE)
        if (faulty := np.flatnonzero(causes != Cause.NONE)).size:
            raise self._fault_in(faulty[0])
        if not (finite := np.isfinite(readings["regret"] + readings["reward"]).all(axis=0)).all():
            run = engine.job.describe(int(self._lanes[finite.argmin()]))
            raise SimulationError(f"{run}: the totals overflow; use smaller units, or float64")
        columns = np.searchsorted(request.records, stops)
        wanted = np.flatnonzero(request.records.take(columns, mode="clip") == stops)
        for name, rows in readings.items():
            if name not in self.tables:
                self.tables[name] = np.zeros((len(self.runs), len(request.records)), rows.dtype)
            self.tables[name][:, columns[wanted]] = rows[wanted, : len(self.runs)].T
        if self.finished and request.policies:
            policies = np.asarray(engine.call("next_policy", self._setup, self._state))
            self.tables["policy"] = np.moveaxis(policies, -1, 0)[: len(self.runs)]
        return played * len(self.runs)

    def snapshot(self) -> Snapshot:
        leaves = [np.array(plain_numbers(leaf)) for leaf in jax.tree.leaves(self._state)]
        return Snapshot(self.episode, leaves, self.tables)

    def _load(self) -> None:
        self._setup = self.engine.setup(self._lanes, self.episode)
        episodes = self.engine.job.request.episodes
        self._loaded_until = min(self.episode + (self.engine.window or episodes), episodes)

    def _next_chunk(self) -> tuple[Chunk, np.ndarray]:
        request = self.engine.job.request
        last = min(self.episode + self.engine.stride, self._loaded_until)

        def within(episodes: np.ndarray) -> np.ndarray:
            low, high = np.searchsorted(episodes, (self.episode, last), side="right")
            return episodes[low:high][:STOPS_PER_CHUNK]

        switches = within(request.switches)
        stops = np.array(sorted({*within(request.records), *switches, last})[:STOPS_PER_CHUNK])
        padded = np.resize(stops, STOPS_PER_CHUNK).astype(np.int32)
        switching = (padded[:, None] == switches).any(axis=1)
        return Chunk(np.int32(self.episode), padded, switching, np.int32(len(stops))), stops

    def _trace_any_nan(self, suspects: np.ndarray) -> None:
        """Play a run that has met a NaN again without jit, so that JAX can stop at its cause."""
        for leaf in map(
            plain_numbers, jax.tree.leaves((self._state.learner, self._state.adversary))
        ):
            suspects = suspects | np.isnan(leaf).any(axis=tuple(range(leaf.ndim - 1)))
        if suspects.any():
            with jax.debug_nans(True):
                alone = Block(
                    Engine(self.engine.job, self.engine.device),
                    self._lanes[suspects.argmax()],
                    None,
                )
                while alone.episode < self.episode:
                    alone.advance()

    def _fault_in(self, lane: np.integer) -> SimulationError:
        job, run = self.engine.job, int(self._lanes[lane])
        fault = jax.tree.map(lambda leaf: np.asarray(leaf)[lane], self._state.fault)
        bounds = job.bounds[:, run // len(job.request.seeds)]
        cause = explain(fault, job.request.mdp.shape, bounds, self._state.learner)
        return SimulationError(f"{job.describe(run)}, episode {fault.episode + 1}: {cause}")


def _restored(leaf: Any, like: jax.ShapeDtypeStruct) -> np.ndarray | jax.Array:
    if is_key(like):
        return jax.random.wrap_key_data(leaf, dtype=like.dtype)
    return leaf.view(like.dtype)  # a file keeps bfloat16 as plain bytes
