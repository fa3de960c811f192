"""Cores and memory, on a made-up machine with 64 cores and 512 GiB."""

import os
from types import SimpleNamespace

import psutil
import pytest

import jaxssp as js
from jaxssp.runner import allowance, limits

GIB = 2**30


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB))
    monkeypatch.setattr(allowance, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(allowance, "CGROUP_ROOT", tmp_path)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "OMPI_"))]:
        monkeypatch.delenv(name)


def allowed():
    return allowance.usable_cores(), allowance.usable_memory() / GIB


CGROUPS = {
    "none": ({}, (64, 512)),
    "version 2, in a container": (
        {"own": "0::/", "cpu.max": "250000 100000", "memory.max": 4 * GIB},
        (3, 4),
    ),
    "version 2, limited above": (
        {
            "own": "0::/slurm/job:7/task",
            "slurm/job:7/task/cpu.max": "max 100000",
            "slurm/job:7/task/memory.max": "max",
            "slurm/job:7/memory.max": 8 * GIB,
            "slurm/memory.max": 100 * GIB,
            "slurm/cpu.max": "50000 100000",
            "other/memory.max": GIB,
        },
        (1, 8),
    ),
    "version 1, in a container": (
        {
            "own": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
            "cpu/cpu.cfs_quota_us": 200000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2 * GIB,
        },
        (2, 2),
    ),
    "version 1, unlimited": (
        {
            "own": "4:memory:/job\n2:cpu:/job",
            "cpu/job/cpu.cfs_quota_us": -1,
            "cpu/job/cpu.cfs_period_us": 100000,
            "memory/job/memory.limit_in_bytes": 2**63 - 4096,
        },
        (64, 512),
    ),
}


@pytest.mark.parametrize(("files", "expected"), CGROUPS.values(), ids=CGROUPS)
def test_cgroups_set_the_limits(files, expected, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert allowed() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_CPUS_ON_NODE=8 SLURM_MEM_PER_CPU=2048", (8, 16)),
        ("SLURM_CPUS_ON_NODE=8 SLURM_MEM_PER_NODE=32768 SLURM_GTIDS=4,5,6,7", (2, 8)),
        ("SLURM_MEM_PER_NODE=0", (64, 512)),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=16", (4, 32)),
    ],
)
def test_a_jobs_processes_share_what_the_scheduler_gave(variables, expected, monkeypatch):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert allowed() == expected


def test_cores_that_are_a_process_own_are_not_shared_again(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6, 7})
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4")
    assert allowance.usable_cores() == 4


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system has no such limit")
def test_a_limit_on_the_address_space_counts(monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (6 * GIB, -1))
    assert allowed() == (64, 6)


def test_results_beyond_the_jobs_memory_are_refused(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "10")
    with pytest.raises(ValueError, match=r"would need 24\.0 MB .* this process is 4\.2 MB"):
        js.simulate(
            js.problems.chain(1),
            js.Uniform(),
            js.adversaries.Switching(2),
            episodes=100,
            seeds=10**4,
        )


@pytest.mark.parametrize(
    ("stats", "expected"),
    [(None, 0.4 * 512), ({"bytes_in_use": 1}, 0.4 * 512), ({"bytes_limit": 10 * GIB}, 8)],
)
def test_an_accelerator_need_not_state_its_memory(stats, expected):
    budget = limits.device_budget(SimpleNamespace(memory_stats=lambda: stats))
    assert budget / GIB == pytest.approx(expected)
