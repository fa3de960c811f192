import contextlib
import os
import signal
import subprocess
import sys
import time
import tomllib
from ipaddress import ip_address
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from click.testing import CliRunner

import jaxssp as js
from jaxssp.cli import main
from jaxssp.experiment import commands

SMALL = """
episodes = 12
seeds = 4
record = 3
learners = ["Uniform"]
problem = { name = "chain", layers = 1 }
adversary = { name = "Switching", every = 2 }
"""
OUTPUTS = {"results.nc", "summary.csv", "resolved.toml", "regret.png"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("small.toml").write_text(SMALL)


def jaxssp(line, status=0):
    """Any exception that the command lets out, and would show as a traceback, fails the test."""
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def start(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(js.__file__).parents[1])} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **pipes)


def small(seeds=4, **options):
    mdp, adversary = js.problems.chain(1), js.adversaries.Switching(2)
    return js.simulate(mdp, js.Uniform(), adversary, episodes=12, seeds=seeds, record=3, **options)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def no_simulation(monkeypatch):
    monkeypatch.setattr(js, "simulate", lambda *_, **__: pytest.fail("the simulation started"))


@pytest.mark.parametrize("line", ["--help", "run --help", "--version"])
def test_help_imports_nothing_heavy(line):
    text, imports = start("-X", "importtime", "-m", "jaxssp", *line.split()).communicate()
    assert "jaxssp" in text
    packages = {row.rpartition("|")[2].strip().partition(".")[0] for row in imports.splitlines()}
    assert "click" in packages
    assert not packages & {"jax", "numpy", "xarray", "pandas", "matplotlib"}


def test_the_built_in_experiment_shows_three_learners_learning():
    text = jaxssp("run")
    assert set(files_in("jaxssp-results")) == OUTPUTS
    results = js.load("jaxssp-results/results.nc")
    assert results.sizes["seed"] == 1024
    mean = results.regret.mean("seed")
    half, whole = mean.sel(episode=1000), mean.sel(episode=2000)
    assert float((whole / half).sel(learner="Uniform")) == pytest.approx(2, rel=0.02)
    summary = pd.read_csv("jaxssp-results/summary.csv", index_col="learner")
    for name in ("O-REPS", "MDP-EXP3", "FPOP"):
        assert 0 < whole.sel(learner=name) < 1.15 * half.sel(learner=name)
        assert whole.sel(learner=name) < whole.sel(learner="Uniform") / 5
        assert summary.regret[name] == pytest.approx(float(whole.sel(learner=name)))
        assert f"{summary.regret[name]:.1f}" in text


def test_a_run_equals_simulate_and_its_resolved_file_repeats_it():
    jaxssp("run small.toml --seeds 4-7 --out a/b")
    xr.testing.assert_equal(js.load("a/b/results.nc"), small(range(4, 8)))
    jaxssp("run a/b/resolved.toml --out again")
    xr.testing.assert_identical(js.load("again/results.nc"), js.load("a/b/results.nc"))


def test_options_of_a_file_reach_the_simulation():
    more = 'switches = [4]\nprecision = "float64"\ncheckpoint = "saved"\n'
    Path("more.toml").write_text(f"{SMALL}{more}sweep.adversary.every = [1, 3]")
    text = jaxssp("run more.toml --policies --out out")
    assert set(files_in("out")) == OUTPUTS | {"sweep.png", "policies.png"}
    assert "adversary.every" in text
    results = js.load("out/results.nc")
    assert results.attrs["precision"] == "float64"
    with jax.enable_x64(True):
        expected = small(switches=[4], sweep={"adversary.every": [1, 3]}, policies=True)
    xr.testing.assert_equal(results, expected)
    assert "different experiment" in jaxssp("run more.toml --episodes 1e2", 1)


def test_earlier_output_is_replaced_only_on_request():
    jaxssp("run small.toml")
    Path("jaxssp-results/sweep.png").write_text("of the earlier run")
    Path("jaxssp-results/notes.txt").write_text("mine")
    before = files_in("jaxssp-results")
    assert "jaxssp-results-2" in jaxssp("run small.toml --seeds 4-7")
    assert "--overwrite" in jaxssp("run small.toml --out jaxssp-results", 1)
    jaxssp("run small.toml --out jaxssp-results --overwrite --seeds 0,0", 1)
    assert files_in("jaxssp-results") == before

    jaxssp("run small.toml --out jaxssp-results --overwrite --seeds 4-7")
    assert set(files_in("jaxssp-results")) == OUTPUTS | {"notes.txt"}
    assert tomllib.loads(Path("jaxssp-results/resolved.toml").read_text())["seeds"] == "4-7"


def test_a_run_that_finished_meanwhile_is_kept(monkeypatch):
    results = small()

    def while_another_finishes(*_, **__):
        Path("out/results.nc").write_text("the other run")
        return results

    monkeypatch.setattr(js, "simulate", while_another_finishes)
    assert "out-2" in jaxssp("run small.toml --out out")
    assert files_in("out") == {"results.nc": b"the other run"}
    assert set(files_in("out-2")) == OUTPUTS


@pytest.mark.parametrize("out", ["small.toml", "small.toml/inside", "full", "locked"])
def test_an_output_problem_is_found_before_the_simulation(out, no_simulation):
    Path("full").mkdir()
    Path("full/summary.csv").touch()
    Path("locked").mkdir(0o500)
    if out == "locked" and os.access(out, os.W_OK):
        pytest.skip("this user may write anywhere")
    assert out in jaxssp(f"run small.toml --out {out}", 1)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run absent.toml", 2, "does not exist"),
        ("run small.toml --seeds 0", 1, "seeds must be"),
        ("run small.toml --seeds 1,024", 2, "write 1024"),
        ("run small.toml --seeds 1000000000000", 1, "would need"),
        ("run small.toml --episodes 1.000", 2, "not a count"),
        ("run small.toml --processes 2", 2, "go together"),
        ("merge small.toml", 1, "not a netCDF file"),
        ("merge .", 1, "results.nc: No such file"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_nothing(line, status, message):
    assert message in jaxssp(line, status)
    assert os.listdir() == ["small.toml"]


def test_a_fault_in_a_users_class_is_shown_with_its_line():
    Path("faulty.py").write_text(
        "import jaxssp as js\nclass Mine(js.Learner):\n"
        "    def init(self, task, key):\n        return zeros(3)\n"
    )
    Path("mine.toml").write_text(SMALL.replace("Uniform", "faulty:Mine"))
    text = jaxssp("run mine.toml", 1)
    assert "NameError" in text
    assert "faulty.py, line 4: return zeros(3)" in text
    with pytest.raises(NameError):
        jaxssp("run mine.toml --traceback")


def test_merge_joins_a_job_array_and_refuses_what_does_not_fit():
    js.save(small(range(4, 8)), "high/results.nc")
    js.save(small(4), "low.nc")
    js.save(small(range(8, 12), switches=[4]), "other.nc")
    assert "8 seeds" in jaxssp("merge high low.nc --out all")
    assert set(files_in("all")) == OUTPUTS - {"resolved.toml"}
    merged = js.load("all/results.nc").regret
    np.testing.assert_array_equal(merged, np.hstack([small(4).regret, small(range(4, 8)).regret]))
    overlap = jaxssp("merge high low.nc high", 1)
    assert "seeds overlap" in overlap
    assert "entry 2: high" in overlap
    assert "switches was" in jaxssp("merge low.nc other.nc", 1)


def test_list_shows_each_kind_with_its_settings():
    text = jaxssp("list")
    for entry in ("OREPS(eta=none,", "grid(rows, columns, success=0.9)", "Switching(every)"):
        assert entry in text
    assert "grid(" not in jaxssp("list adversaries")


def test_ctrl_c_keeps_the_work_and_waits_for_no_thread():
    # The thread stands for a compilation that cannot be stopped.
    Path("busy.py").write_text(
        "import threading\nfrom jaxssp import Uniform\n"
        "threading.Thread(target=threading.Event().wait).start()\n"
    )
    Path("long.toml").write_text(SMALL.replace("Uniform", "busy:Uniform"))
    line = "-m jaxssp run long.toml --episodes 2e9 --checkpoint saved"
    with start(*line.split()) as process:
        try:
            while process.poll() is None and not list(Path().glob("saved/running*")):
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, errors.split()[-1]) == (130, "Interrupted.")
    assert "Traceback" not in errors
    assert list(Path().glob("saved/running*"))
    assert not Path("jaxssp-results").exists()


@pytest.mark.parametrize("place", ["import fragile", "Finalised()"])
def test_ctrl_c_is_clean_where_an_exception_would_not_be(place):
    Path("fragile.py").write_text(
        "import os, signal\n"
        "try:\n    signal.raise_signal(signal.SIGINT)\nexcept BaseException:\n    os.abort()\n"
    )
    Path("script.py").write_text(
        "import signal, time\nfrom jaxssp.experiment.endings import prompt_interrupt\n"
        "class Finalised:\n    def __del__(self): signal.raise_signal(signal.SIGINT)\n"
        f"with prompt_interrupt():\n    {place}\n    for _ in range(3000): time.sleep(0.01)\n"
    )
    process = start("script.py")
    assert (process.communicate()[1].strip(), process.returncode) == ("Interrupted.", 130)


def test_the_summary_escapes_what_the_output_cannot_encode():
    Path("greek.toml").write_text(
        SMALL.replace('["Uniform"]', '{ "\\u03b7" = { name = "Uniform" } }')
    )
    result = CliRunner(charset="cp1252").invoke(main, ["run", "greek.toml"])
    assert (result.exit_code, "\\u03b7" in result.output) == (0, True), result.output


def slurm_task(process, port, **more):
    """What srun sets for one of two tasks on this host."""
    return {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_GTIDS": "0,1",
        "SLURM_PROCID": str(process),
        "SLURM_LOCALID": str(process),
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_PLATFORMS": "cpu",
    } | more


@pytest.fixture
def joined(monkeypatch):
    """The output of `--distributed` in an environment, and the calls that would start JAX's."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *x, **named: calls.append((x, named)))
    monkeypatch.setattr(commands, "run", lambda *_: None)

    def join(variables, status=0):
        monkeypatch.setattr(os, "environ", variables)
        return jaxssp("run --distributed", status), calls

    return join


def test_distributed_needs_a_cluster(joined):
    text, calls = joined({}, 1)
    assert "found no cluster" in text
    assert not calls


def test_the_coordinator_listens_on_the_jobs_address_or_the_users(joined):
    joined(slurm_task(0, 7000))
    _, calls = joined(slurm_task(0, 7000, JAX_COORDINATOR_BIND_ADDRESS="127.0.0.2:7000"))
    assert calls[0][0] == ("127.0.0.1:7000", 2, 0, [0])
    bound = [named["coordinator_bind_address"] for _, named in calls]
    assert bound == ["127.0.0.1:7000", "127.0.0.2:7000"]


def test_a_coordinator_that_other_hosts_cannot_reach_is_refused(joined):
    text, calls = joined(slurm_task(0, 7000, SLURM_STEP_NUM_NODES="2"), 1)
    assert "JAX_COORDINATOR_BIND_ADDRESS=ADDRESS:7000" in text
    assert not calls


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"SLURM_GPUS_ON_NODE": "8"}, "Warning: 6 of the 8 GPUs"),
        ({"CUDA_VISIBLE_DEVICES": "0,1,3"}, "Warning: 1 of the 3 GPUs"),
        ({"SLURM_GPUS_ON_NODE": "2"}, ""),
        ({"SLURM_GPUS_ON_NODE": "8", "JAX_LOCAL_DEVICE_IDS": "0,1,2,3"}, ""),
    ],
)
def test_idle_gpus_are_pointed_out(variables, warning, joined):
    text, _ = joined(slurm_task(0, 7000, **variables))
    assert text.partition(" on ")[0] == warning


@contextlib.contextmanager
def two_tasks(port, *arguments):
    tasks = [start(*arguments, "--out", f"out{i}", **slurm_task(i, port)) for i in range(2)]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.kill()


def test_of_two_processes_only_the_first_writes_and_it_may_take_its_time(port):
    Path("slow.py").write_text(
        "import functools, os, sys, time, jax, jaxssp as js, jaxssp.cli\n"
        "jax.distributed.initialize = functools.partial(\n"
        "    jax.distributed.initialize, shutdown_timeout_seconds=5)\n"
        "js.save = lambda *given, save=js.save: time.sleep(6) or save(*given)\n"
        "jaxssp.cli.main([*sys.argv[1:], '--process', os.environ['SLURM_PROCID']])\n"
    )
    line = f"slow.py run small.toml --coordinator 127.0.0.1:{port} --processes 2"
    with two_tasks(port, *line.split()) as tasks:
        first, second = (task.communicate(timeout=300) for task in tasks)
    assert [task.returncode for task in tasks] == [0, 0], (first, second)
    assert "Uniform" in first[0]
    assert "Uniform" not in second[0]
    assert not Path("out1").exists()
    xr.testing.assert_allclose(js.load("out0/results.nc"), small())


def test_under_slurm_the_coordinator_is_private_and_sigterm_ends_every_process(port):
    # With one seed, process 0 is at work while process 1 waits for it.
    line = "-m jaxssp run small.toml --distributed --seeds 1 --episodes 2e9 --checkpoint saved"
    with two_tasks(port, *line.split()) as tasks:
        while tasks[0].poll() is None and len(list(Path().glob("saved/running*"))) < 2:
            time.sleep(0.05)
        sockets = [x for x in psutil.Process(tasks[0].pid).net_connections() if not x.raddr]
        assert port in [x.laddr.port for x in sockets]
        assert all(ip_address(x.laddr.ip.removeprefix("::ffff:")).is_loopback for x in sockets)
        for task in reversed(tasks):
            task.terminate()
            errors = task.communicate(timeout=60)[1]
            assert (task.returncode, "Interrupted." in errors) == (143, True), errors
