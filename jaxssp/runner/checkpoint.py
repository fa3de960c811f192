"""A folder from which a killed simulation resumes. docs/scaling.md describes its files."""

import functools
import hashlib
import json
import os
import time
import uuid
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxssp._version import __version__
from jaxssp.core.files import PARTIAL_SUFFIX, replacing
from jaxssp.results.identity import differences
from jaxssp.runner.blocks import Block, Snapshot
from jaxssp.runner.devices import Team
from jaxssp.runner.engines import Engine
from jaxssp.runner.jobs import Job

FORMAT_VERSION = 1
SECONDS_BETWEEN = 4.0
# Writing may take at most this share of the time.
WRITING_SHARE = 0.05
SUFFIX = ".checkpoint.npz"


class Checkpoint:
    """Finished runs go into files that never change, unfinished ones into one per process."""

    def __init__(
        self, folder: str | os.PathLike[str], identity: Any, jobs: list[Job], team: Team
    ) -> None:
        """Read what the folder holds into the jobs. Nothing is written until `start`."""
        self._folder, self._identity, self._jobs, self._team = Path(folder), identity, jobs, team
        self._saved: dict[tuple[int, int], tuple[dict[str, Any], Snapshot]] = {}
        self.sizes: dict[Job, int] = {}
        self.interval = SECONDS_BETWEEN
        if self._folder.exists() and not self._folder.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {self._folder} is a file")
        for path in sorted(self._folder.glob(f"*{SUFFIX}")):
            self._read(path)

    def start(self, engines: dict[Any, Engine], blocks: list[tuple[Job, int]]) -> None:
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

    def _snapshot(self, block: Block) -> tuple[dict[str, Any], Snapshot]:
        snapshot = block.snapshot()
        entry = {
            "job": self._jobs.index(block.engine.job),
            "first": block.first,
            "runs": len(block.runs),
            "episode": snapshot.episode,
            "leaves": len(snapshot.leaves),
            "signature": _signature(block.engine),
        }
        return entry, snapshot

    def _write(self, name: str, contents: dict[str, Any], arrays: dict[str, Any]) -> None:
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
        try:
            with np.load(path, allow_pickle=False) as file:
                arrays = dict(file)
            header = json.loads(arrays["header"].tobytes())
            version = header["format_version"]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is damaged ({error}); delete it to redo its runs") from None
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has checkpoint format {version}, and this jaxssp reads up to "
                f"{FORMAT_VERSION}: upgrade jaxssp"
            )
        if changed := differences(header["experiment"], self._identity):
            raise ValueError(
                f"{self._folder} is the checkpoint of a different experiment, and was left "
                f"untouched. From that one to this: {changed}"
            )
        if header["platform"] == self._team.platform:
            self.sizes |= {
                j: n for j, n in zip(self._jobs, header["block_sizes"], strict=True) if n
            }
        for i, entry in enumerate(header.get("finished", [])):
            self._jobs[entry["job"]].store(arrays[f"{i}/runs"], _tables(arrays, i, entry))
        for i, entry in enumerate(header.get("running", [])):
            leaves = [arrays[f"{i}/state/{n}"] for n in range(entry["leaves"])]
            key = entry["job"], entry["first"]
            if key not in self._saved or self._saved[key][0]["episode"] < entry["episode"]:
                self._saved[key] = (
                    entry,
                    Snapshot(entry["episode"], leaves, _tables(arrays, i, entry)),
                )


def _signature(engine: Engine) -> str:
    """What must be the same for a private state to be taken up again."""
    leaves = [f"{x.dtype}{list(x.shape)}" for x in jax.tree.leaves(engine.state_shapes)]
    return f"jaxssp {__version__} ({_source_digest()}), jax {jax.__version__}: {' '.join(leaves)}"


@functools.cache
def _source_digest() -> str:
    """Two checkouts with one version number may still give a state different meanings."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _stored(arrays: dict[str, Any], i: int, entry: dict[str, Any], tables: dict[str, Any]) -> Any:
    """Add the tables by number, since their names are users' text, and list the names."""
    arrays |= {f"{i}/table/{n}": table for n, table in enumerate(tables.values())}
    return entry | {"tables": list(tables)}


def _tables(arrays: dict[str, Any], i: int, entry: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: arrays[f"{i}/table/{n}"] for n, name in enumerate(entry["tables"])}
