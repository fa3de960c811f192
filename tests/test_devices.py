"""Several devices and several processes, simulated on the CPU and the loopback address."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from cases import problem
from jax.experimental import multihost_utils

import jaxssp as js
from jaxssp.runner import blocks, hosts, limits
from jaxssp.runner.devices import Team


def experiment(**options):
    learners = {"full": js.MDPExp3(), "bandit": js.MDPExp3(feedback="bandit")}
    options = {
        "episodes": 50,
        "seeds": 11,
        "record": 2,
        "sweep": {"full.eta": [0.1, 0.4]},
    } | options
    with jax.enable_x64(True):
        return js.simulate(problem("dense"), learners, js.adversaries.Switching(4), **options)


def on_three_devices(folder):
    used, advance = set(), blocks.Block.advance

    def spy(block):
        used.update(block._state.fault.cause.devices())
        return advance(block)

    blocks.Block.advance = spy
    js.save(experiment(), Path(folder) / "results.nc")
    assert len(used) == 3, used


def wait_for_a_slow_process(ready):
    """A collective times out, so no process may enter one before all are ready."""
    collective = multihost_utils.process_allgather

    def spy(array):
        assert ready.exists()
        return collective(array)

    team = Team.here()
    multihost_utils.process_allgather = spy
    with hosts.failing_together(team):
        if team.process == 1:
            time.sleep(1)
            ready.touch()


def as_one_of_two(folder, process, port):
    address, folder = f"127.0.0.1:{port}", Path(folder)
    cores, memory = os.cpu_count(), limits.host_budget()
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    assert len(Team.here().devices) <= (cores + 1) // 2
    assert limits.host_budget() == memory / 2
    wait_for_a_slow_process(folder / "ready")
    results = experiment(checkpoint=folder / "checkpoint")
    assert experiment(checkpoint=folder / "checkpoint").identical(results)
    js.save(results, folder / f"results-{process}.nc")
    np.save(folder / f"regret-{process}.npy", results.regret.values)

    rewards = np.zeros((2, 3, *problem("dense").shape))
    rewards[1, 1] = 7
    failures = [
        lambda: experiment(episodes=50 + int(process)),
        lambda: js.simulate(
            problem("dense"), js.Uniform(), js.adversaries.Replay(rewards, (0, 1)), seeds=2
        ),
    ]
    for call in failures:
        try:
            call()
        except (ValueError, js.SimulationError) as error:
            print(error)


def start(function, *arguments, **environment):
    script = f"import sys, test_devices; test_devices.{function.__name__}(*sys.argv[1:])"
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        cwd=Path(__file__).parent,
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def outputs(*processes):
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


def test_three_devices_give_the_results_of_one(tmp_path):
    outputs(start(on_three_devices, tmp_path, JAX_NUM_CPU_DEVICES="3"))
    found = js.load(tmp_path / "results.nc")
    np.testing.assert_allclose(found.regret, experiment().regret, atol=1e-7)


def test_two_processes_share_the_host_wait_for_each_other_and_agree_with_one(tmp_path, port):
    for printed in outputs(*(start(as_one_of_two, tmp_path, i, port) for i in range(2))):
        assert "make different calls: episodes was 50 and is 51" in printed
        assert "seed 1, episode 2" in printed
    expected = experiment().regret
    for process in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"regret-{process}.npy"), expected, atol=1e-7)
    assert [path.name for path in tmp_path.glob("*.nc")] == ["results-0.nc"]
