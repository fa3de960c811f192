"""Several processes of `jax.distributed` share a simulation by dealing out its blocks."""

import contextlib
import json
from collections.abc import Iterator

import numpy as np

from jaxssp.core.checks import default_float
from jaxssp.game.faults import SimulationError
from jaxssp.results.identity import differences
from jaxssp.runner.devices import Team
from jaxssp.runner.jobs import Job


@contextlib.contextmanager
def failing_together(team: Team) -> Iterator[None]:
    """An error in one process becomes an error in all, which would otherwise wait for it."""
    try:
        yield
    except Exception as error:
        team.gather_text(f"process {team.process}: {error}")
        raise
    for message in filter(None, team.gather_text("")):
        raise SimulationError(message)


def check_same_experiment(team: Team, identity: dict[str, object]) -> None:
    first, *others = map(json.loads, team.gather_text(json.dumps(identity)))
    for process, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise ValueError(f"processes 0 and {process} make different calls: {changed}")


def dealt(sizes: dict[Job, int], process: int, processes: int) -> list[tuple[Job, int]]:
    """The job and first run of each block that falls to a process."""
    blocks = [(job, first) for job, size in sizes.items() for first in range(0, job.runs, size)]
    return blocks[process::processes]


def exchange_results(team: Team, sizes: dict[Job, int]) -> None:
    """Give every process the runs of all the others."""
    if team.processes == 1:
        return
    hands = [dealt(sizes, process, team.processes) for process in range(team.processes)]
    for job, size in sizes.items():
        firsts = [np.array([first for j, first in hand if j is job], int) for hand in hands]
        shares = [(first[:, None] + np.arange(size)).ravel() for first in firsts]
        shares = [runs[runs < job.runs] for runs in shares]
        # A process that had no block of this job does not know its diagnostics.
        known = json.dumps({name: table.shape[1:] for name, table in job.tables.items()})
        shapes = {k: v for text in team.gather_text(known) for k, v in json.loads(text).items()}
        for name in sorted(shapes):
            mine = np.zeros((max(map(len, shares)), *shapes[name]), default_float())
            if name in job.tables:
                mine[: len(shares[team.process])] = job.tables[name][shares[team.process]]
            for runs, rows in zip(shares, team.gather(mine), strict=True):
                job.store(runs, {name: rows[: len(runs)]})
