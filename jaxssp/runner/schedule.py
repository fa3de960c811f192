"""Hands blocks to the workers until all are done, pausing now and then for a checkpoint."""

import collections
import errno
import math
import sys
import threading
import time
import warnings
from concurrent import futures

import jax
import numpy as np
from tqdm import tqdm

from jaxssp.game.fingerprint import is_debugging
from jaxssp.runner.blocks import Block
from jaxssp.runner.checkpoint import Checkpoint
from jaxssp.runner.devices import Team
from jaxssp.runner.engines import Engines
from jaxssp.runner.jobs import Job


class Schedule:
    def __init__(
        self,
        blocks: list[tuple[Job, int]],
        engines: Engines,
        team: Team,
        checkpoint: Checkpoint | None,
    ) -> None:
        """`blocks` gives the job and first run of each block that this process has to do."""
        self._engines, self._team, self._checkpoint = engines, team, checkpoint
        self._waiting = collections.deque(blocks)
        self._at_work: list[Block | None] = [None] * len(team.devices)
        self._finished: list[tuple[Job, np.ndarray]] = []
        self._played = [0] * len(team.devices)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._x64 = jax.config.jax_enable_x64  # pyright: ignore[reportAttributeAccessIssue]

    def complete(self, progress: bool | None) -> None:
        sizes = {job: engine.size for (job, _), engine in self._engines.items()}
        total = sum(
            min(sizes[job], job.runs - i) * job.request.episodes for job, i in self._waiting
        )
        if progress is None:
            progress = self._team.process == 0 and (
                sys.stderr.isatty() or "ipykernel" in sys.modules
            )
            delay = 1
        else:
            delay = 0
        style = {"unit": " seed-episodes", "unit_scale": True, "leave": not delay, "delay": delay}
        with (
            tqdm(total=total, disable=not progress, **style) as bar,
            futures.ThreadPoolExecutor(len(self._at_work)) as pool,
        ):
            while self._waiting or any(self._at_work):
                self._round(pool, bar)

    def _round(self, pool: futures.Executor, bar: tqdm) -> None:
        """Work until the next checkpoint is due. After Ctrl-C, too, the work so far is saved."""
        until = (
            math.inf if self._checkpoint is None else time.monotonic() + self._checkpoint.interval
        )
        shifts: list[futures.Future[None]] = []
        try:
            if is_debugging():  # in this thread, which has the user's settings and debugger
                self._work(0, until)
            for worker in range(0 if is_debugging() else len(self._at_work)):
                shifts.append(pool.submit(self._work, worker, until))
            while futures.wait(shifts, timeout=0.2).not_done:
                bar.update(sum(self._played) - bar.n)
            bar.update(sum(self._played) - bar.n)
        except BaseException:
            self._stop.set()
            raise
        finally:
            futures.wait(shifts)
            if self._checkpoint is not None:
                self._save(self._checkpoint)
        for shift in shifts:
            shift.result()

    def _save(self, checkpoint: Checkpoint) -> None:
        try:
            checkpoint.save(self._finished, [block for block in self._at_work if block is not None])
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # The last checkpoint is still good, and the file may be free next time.
            warnings.warn(f"{error.filename}: {error.strerror}. The run goes on.", stacklevel=5)
        else:
            self._finished.clear()

    def _work(self, worker: int, until: float) -> None:
        try:
            # JAX's settings belong to a thread, and the user may have set this one in a `with`.
            with jax.enable_x64(self._x64):
                while not self._stop.is_set() and time.monotonic() < until:
                    if not self._advance(worker):
                        return
        except BaseException:
            self._at_work[worker] = None
            self._stop.set()
            raise

    def _advance(self, worker: int) -> bool:
        """Play one chunk; false if there is nothing left for this worker."""
        block = self._at_work[worker] = self._at_work[worker] or self._take(worker)
        if block is None:
            return False
        self._played[worker] += block.advance()
        if block.finished:
            block.engine.job.store(block.runs, block.tables)
            self._finished.append((block.engine.job, block.runs))
            self._at_work[worker] = None
        return True

    def _take(self, worker: int) -> Block | None:
        device = self._team.devices[worker]
        with self._lock:
            # A job with few blocks is compiled for only as many devices.
            entry = next((x for x in self._waiting if (x[0], device) in self._engines), None)
            if entry is None:
                return None
            self._waiting.remove(entry)
        engine = self._engines[entry[0], device]
        snapshot = None if self._checkpoint is None else self._checkpoint.take(engine, entry[1])
        block = Block(engine, entry[1], snapshot)
        self._played[worker] += block.episode * len(block.runs)
        return block
