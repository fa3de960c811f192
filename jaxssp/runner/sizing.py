"""How many runs go into a block."""

import math
from concurrent import futures

import numpy as np

from jaxssp.core.types import Device
from jaxssp.game.fingerprint import is_debugging
from jaxssp.runner import hosts, limits
from jaxssp.runner.allowance import usable_cores
from jaxssp.runner.compiling import is_one_kernel
from jaxssp.runner.devices import Team
from jaxssp.runner.engines import CompiledEngine, Engine, Engines, footprint, outline_of
from jaxssp.runner.jobs import Job

# On a CPU a block should stay in cache. One kernel needs only a few vectors of runs, though larger
# blocks mean less work for the host. Other programs must outweigh each operation's overhead.
KERNEL_BLOCK_BYTES = 1e6
KERNEL_BLOCK_RUNS = (64, 256)
CPU_BLOCK_BYTES = 8e6
CPU_BLOCK_RUNS = (128, 256)
# It also keeps a flat index into any of a block's arrays below 2^31.
MOST_CPU_BLOCK_BYTES = 5e8
ACCELERATOR_BLOCK_RUNS = 2**17
VECTOR_LANES = 16
# The loop's temporary arrays, as a multiple of its state.
WORKING_FACTOR = 3


def prepare(jobs: list[Job], team: Team, earlier: dict[Job, int]) -> tuple[dict[Job, int], Engines]:
    """Block sizes on which all processes agree, and an engine for each job and device."""
    if is_debugging():
        return dict.fromkeys(jobs, 1), {
            (job, team.devices[0]): Engine(job, team.devices[0]) for job in jobs
        }
    with hosts.failing_together(team):
        wanted = [block_size(job, team, earlier.get(job)) for job in jobs]
    sizes, engines = {}, {}
    # An estimate misses large temporary arrays, so the compiler's count may lower a size again.
    while True:
        agreed = dict(zip(jobs, team.gather(np.array(wanted)).min(axis=0).tolist(), strict=True))
        if agreed == sizes:
            return sizes, engines
        sizes = agreed
        with hosts.failing_together(team):
            engines = _compiled({j: n for j, n in sizes.items() if not j.done.all()}, team)
            wanted = [_fitting(engines.get((j, team.devices[0])), sizes[j], team) for j in jobs]


def block_size(job: Job, team: Team, earlier: int | None = None) -> int:
    """Runs per block: an `earlier` size if that still fits, or one that keeps all workers busy."""
    fixed, per_run = footprint(job)
    most = int((team.budget - fixed) / (WORKING_FACTOR * per_run))
    if most < 1:
        needed = fixed + WORKING_FACTOR * per_run
        raise limits.refuse_run(job.name, needed, team.budget, job.request.mdp.shape)
    if earlier is not None and earlier <= most:
        return earlier
    if team.platform != "cpu":
        return _evenly(job.runs, ACCELERATOR_BLOCK_RUNS, most, team)
    most = min(most, max(int(MOST_CPU_BLOCK_BYTES / per_run), 1))
    cached = 1 << max(int(math.log2(KERNEL_BLOCK_BYTES / per_run)), 0)
    size = _evenly(job.runs, int(np.clip(cached, *KERNEL_BLOCK_RUNS)), most, team)
    if size <= VECTOR_LANES:  # such short loops are vectorised only at these lengths
        size = min(1 << (size - 1).bit_length(), VECTOR_LANES // 2, most)
    if is_one_kernel(outline_of(job, size), team.devices[0], job.request.policies):
        return size
    return _evenly(job.runs, int(np.clip(CPU_BLOCK_BYTES / per_run, *CPU_BLOCK_RUNS)), most, team)


def _evenly(runs: int, wanted: int, most: int, team: Team) -> int:
    """Near the `wanted` size, so that each worker gets as many blocks, of whole vectors."""
    rounds = math.ceil(runs / min(wanted, most) / team.everyone)
    size = math.ceil(runs / (rounds * team.everyone))
    padded = VECTOR_LANES * math.ceil(size / VECTOR_LANES)
    return padded if size > VECTOR_LANES and padded <= most else size


def _compiled(sizes: dict[Job, int], team: Team) -> dict[tuple[Job, Device], CompiledEngine]:
    compiler = futures.ThreadPoolExecutor(usable_cores())
    try:
        engines = {
            (job, device): CompiledEngine(job, size, device, compiler)
            for job, size in sizes.items()
            for device in list(dict.fromkeys(team.devices))[: math.ceil(job.runs / size)]
        }
        futures.wait(
            [program for engine in engines.values() for program in engine.programs.values()]
        )
        return engines
    finally:
        compiler.shutdown(wait=False, cancel_futures=True)


def _fitting(engine: CompiledEngine | None, size: int, team: Team) -> int:
    if engine is None or (needed := engine.bytes_needed) <= team.budget:
        return size
    if size == 1:
        raise limits.refuse_run(engine.job.name, needed, team.budget, engine.job.request.mdp.shape)
    return max(int(0.9 * size * team.budget / needed), 1)
