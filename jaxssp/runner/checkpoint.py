"""A folder from which a killed simulation resumes. docs/scaling.md describes its files."""

import io
import json
import os
import time
import uuid
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypedDict

import jax
import numpy as np

from jaxssp.core.files import PARTIAL_SUFFIX, replacing
from jaxssp.core.types import Json
from jaxssp.results import comparison
from jaxssp.results.comparison import Experiment
from jaxssp.runner.blocks import Block, Snapshot
from jaxssp.runner.devices import Team
from jaxssp.runner.engines import Engine, Engines
from jaxssp.runner.jobs import Job
from jaxssp.runner.record import former_bounds, library_versions

FORMAT_VERSION = 1
SECONDS_BETWEEN = 4.0
# Writing may take at most this share of the time.
WRITING_SHARE = 0.05
SUFFIX = ".checkpoint.npz"


class _Unfinished(TypedDict):
    """What a header says of a block at work, beside the names of its tables."""

    job: int
    first: int
    runs: int
    episode: int
    leaves: int
    signature: str


class Checkpoint:
    """Finished runs go into files that never change, unfinished ones into one per process."""

    def __init__(
        self, folder: str | os.PathLike[str], identity: Experiment, jobs: list[Job], team: Team
    ) -> None:
        """Read what the folder holds into the jobs. Nothing is written until `start`."""
        self._folder, self._identity, self._jobs, self._team = Path(folder), identity, jobs, team
        self._saved: dict[tuple[int, int], tuple[_Unfinished, Snapshot]] = {}
        self._accepted: list[Experiment] = []
        self.sizes: dict[Job, int] = {}
        self.interval = SECONDS_BETWEEN
        if self._folder.exists() and not self._folder.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {self._folder} is a file")
        for path in sorted(self._folder.glob(f"*{SUFFIX}")):
            self._read(path)
        if any(comparison.is_judged_by_source(x, identity) for x in self._accepted):
            warnings.warn(f"{self._folder} holds work from {comparison.BY_SOURCE}", stacklevel=3)

    def start(self, engines: Engines, blocks: list[tuple[Job, int]]) -> None:
        """Keep the snapshots that these blocks can go on from, and put those blocks first."""
        signatures = {job: _signature(engine) for (job, _), engine in engines.items()}
        self.sizes |= {job: engine.size for (job, _), engine in engines.items()}
        stale = [
            key
            for key, (entry, _) in self._saved.items()
            if not self._jobs[key[0]].done[key[1]]
            and entry["signature"] != signatures.get(self._jobs[key[0]], entry["signature"])
        ]
        if stale:
            warnings.warn(
                f"{self._folder}: {sum(self._saved[key][0]['runs'] for key in stale)} unfinished "
                "runs were saved by another version or on other hardware, and restart from their "
                "seeds. The finished runs are kept.",
                stacklevel=4,
            )
        ours = {(self._jobs.index(job), first) for job, first in blocks}
        self._saved = {k: saved for k, saved in self._saved.items() if k in ours and k not in stale}
        blocks.sort(key=lambda block: (self._jobs.index(block[0]), block[1]) not in self._saved)
        self._folder.mkdir(parents=True, exist_ok=True)
        for leftover in self._folder.glob(f".*-{self._team.process}{SUFFIX}.*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        self.save([], [])

    def take(self, engine: Engine, first: int) -> Snapshot | None:
        return self._saved.pop((self._jobs.index(engine.job), first), (None, None))[1]

    def save(self, finished: Sequence[tuple[Job, np.ndarray]], at_work: Sequence[Block]) -> None:
        started = time.monotonic()
        arrays, entries = {}, []
        for job in dict.fromkeys(job for job, _ in finished):
            runs = np.concatenate([runs for owner, runs in finished if owner is job])
            arrays[f"{len(entries)}/runs"] = runs
            tables = {name: table[runs] for name, table in job.tables.items()}
            entries.append(_stored(arrays, len(entries), {"job": self._jobs.index(job)}, tables))
        if entries:
            self._write(f"finished-{uuid.uuid4().hex[:12]}", {"finished": entries}, arrays)

        arrays, entries = {}, []
        for entry, snapshot in [*self._saved.values(), *map(self._snapshot, at_work)]:
            arrays |= {f"{len(entries)}/state/{i}": leaf for i, leaf in enumerate(snapshot.leaves)}
            entries.append(_stored(arrays, len(entries), entry, snapshot.tables))
        self._write("running", {"running": entries}, arrays)
        self.interval = max(SECONDS_BETWEEN, (time.monotonic() - started) / WRITING_SHARE)

    def _snapshot(self, block: Block) -> tuple[_Unfinished, Snapshot]:
        snapshot = block.snapshot()
        entry: _Unfinished = {
            "job": self._jobs.index(block.engine.job),
            "first": block.first,
            "runs": len(block.runs),
            "episode": snapshot.episode,
            "leaves": len(snapshot.leaves),
            "signature": _signature(block.engine),
        }
        return entry, snapshot

    def _write(self, name: str, contents: dict[str, object], arrays: dict[str, np.ndarray]) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "experiment": self._identity,
            "platform": self._team.platform,
            "block_sizes": [self.sizes.get(job) for job in self._jobs],
        }
        arrays["header"] = np.frombuffer(json.dumps(header | contents).encode(), np.uint8)
        path = self._folder / f"{name}-{self._team.process}{SUFFIX}"
        try:
            with replacing(path) as temporary, temporary.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as error:
            reason = f"{error.strerror}: cannot write the checkpoint, and the last one is kept"
            raise OSError(error.errno, reason, str(path)) from error

    def _read(self, path: Path) -> None:
        saved = _Saved.read(path)
        self._check_same(saved.experiment)
        if saved.platform == self._team.platform:
            self.sizes |= {j: n for j, n in zip(self._jobs, saved.block_sizes, strict=True) if n}
        for job, runs, tables in saved.finished:
            self._jobs[job].store(runs, tables)
        for entry, snapshot in saved.running:
            key = entry["job"], entry["first"]
            if key not in self._saved or self._saved[key][0]["episode"] < entry["episode"]:
                self._saved[key] = entry, snapshot

    def _check_same(self, earlier: Experiment) -> None:
        if earlier in self._accepted:
            return
        changed = comparison.conflicts(earlier, self._identity) or comparison.bounds_conflict(
            earlier.get("bounds")
            or former_bounds(self._jobs[0].request, earlier["adversary"].get("bounds")),
            self._identity["bounds"],
        )
        if changed:
            raise ValueError(
                f"{self._folder} is the checkpoint of a different experiment, and was left "
                f"untouched. From that one to this: {changed}"
            )
        self._accepted.append(earlier)


class _Saved(NamedTuple):
    """What one file holds."""

    experiment: Experiment
    platform: str
    block_sizes: list[int | None]
    finished: list[tuple[int, np.ndarray, dict[str, np.ndarray]]]
    running: list[tuple[_Unfinished, Snapshot]]

    @classmethod
    def read(cls, path: Path) -> Self:
        contents = io.BytesIO(path.read_bytes())
        try:
            arrays = _arrays(contents)
            header = json.loads(arrays["header"].tobytes())
            if (version := header["format_version"]) <= FORMAT_VERSION:
                return cls._of(header, arrays)
        except MemoryError:
            raise
        except Exception as error:  # zipfile and its decompressors raise many kinds
            raise ValueError(f"{path} is damaged ({error}); delete it to redo its runs") from None
        raise ValueError(
            f"{path} has checkpoint format {version}, and this jaxssp reads up to "
            f"{FORMAT_VERSION}: upgrade jaxssp"
        )

    @classmethod
    def _of(cls, header: dict[str, Json], arrays: dict[str, np.ndarray]) -> Self:
        finished, running = [], []
        for i, entry in enumerate(header.get("finished", [])):
            finished.append((entry["job"], arrays[f"{i}/runs"], _tables(arrays, i, entry)))
        for i, entry in enumerate(header.get("running", [])):
            leaves = [arrays[f"{i}/state/{n}"] for n in range(entry["leaves"])]
            running.append((entry, Snapshot(entry["episode"], leaves, _tables(arrays, i, entry))))
        return cls(
            header["experiment"], header["platform"], header["block_sizes"], finished, running
        )


def _arrays(contents: io.BytesIO) -> dict[str, np.ndarray]:
    """Each is read to its end, where its checksum is tested: `np.load` may stop short of that."""
    with zipfile.ZipFile(contents) as archive:
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }


def _signature(engine: Engine) -> str:
    """What must be the same for a private state to be taken up again."""
    leaves = [f"{x.dtype}{list(x.shape)}" for x in jax.tree.leaves(engine.state_shapes)]
    return f"{library_versions()}: {' '.join(leaves)}"


def _stored(
    arrays: dict[str, np.ndarray],
    i: int,
    entry: Mapping[str, object],
    tables: dict[str, np.ndarray],
) -> dict[str, object]:
    """Add the tables by number, since their names are users' text, and list the names."""
    arrays |= {f"{i}/table/{n}": table for n, table in enumerate(tables.values())}
    return {**entry, "tables": list(tables)}


def _tables(arrays: dict[str, np.ndarray], i: int, entry: dict[str, Json]) -> dict[str, np.ndarray]:
    return {name: arrays[f"{i}/table/{n}"] for n, name in enumerate(entry["tables"])}
