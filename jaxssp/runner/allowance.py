"""The cores and memory that fall to this process, in a container, under a scheduler or alone."""

import functools
import json
import math
import os
import socket
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import jax
import psutil

from jaxssp.runner.gathering import gather_text

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
SLURM_MEMORY_UNIT = 2**20


def usable_cores() -> int:
    quotas = map(_quota, _cgroups("cpu"))
    shared = min(os.cpu_count() or 1, _variable("SLURM_CPUS_ON_NODE"), *quotas)
    cores = _own_cores()
    own = len(cores) / max(_neighbours_cores().count(cores), 1)
    return math.ceil(min(own, shared / processes_on_host()))


def usable_memory() -> float:
    """In bytes."""
    limits = [
        _number(_read(folder / name))
        for folder in _cgroups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    by_core = _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE")
    allocated = SLURM_MEMORY_UNIT * min(_variable("SLURM_MEM_PER_NODE"), by_core)
    shared = min(psutil.virtual_memory().total, allocated, *limits)
    return min(shared / processes_on_host(), _address_space())


def processes_on_host() -> int:
    """Those of this job, whether or not they share one simulation."""
    by_slurm = len(os.environ.get("SLURM_GTIDS", "").split(","))
    by_mpi = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1"))
    return max(by_slurm, by_mpi, len(_neighbours_cores()))


def _own_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _neighbours_cores() -> list[list[int]]:
    """For each process of `jax.distributed` on this host, the cores that it may run on."""
    return _gathered_cores() if jax.distributed.is_initialized() else []


@functools.cache
def _gathered_cores() -> list[list[int]]:
    host = socket.gethostname()
    places = map(json.loads, gather_text(json.dumps([host, _own_cores()])))
    return [cores for other, cores in places if other == host]


def _address_space() -> float:
    """`ulimit -v`, by which some schedulers limit memory."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    return _number(str(psutil.Process().rlimit(psutil.RLIMIT_AS)[0]))


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of those above them, whose limits all hold.

    A container may see only its own group, as the root. Libraries such as joblib read the root
    alone, but Slurm and systemd set their limits below it.
    """
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        # Version 2 has one tree and names no controller; version 1 has a tree for each.
        if not controllers or controller in controllers.split(","):
            root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            group = PurePosixPath(name.lstrip("/"))
            yield from (root / path for path in (group, *group.parents))


def _quota(folder: Path) -> float:
    """How many cores' worth of time a group may use."""
    version_1 = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
    quota, period = map(_number, _read(folder / "cpu.max").split() or version_1)
    return quota / period if period < math.inf else math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _variable(name: str) -> float:
    return _number(os.environ.get(name, ""))


def _number(limit: str) -> float:
    """No limit is written as nothing, "max", -1 or, by Slurm, 0."""
    return int(limit) if limit.strip().isdecimal() and int(limit) else math.inf
