import errno
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from cases import Hedge, problem, random_table
from test_simulate import Dice, Echo

import jaxssp as js
from jaxssp.adversaries import Replay, Switching
from jaxssp.runner import blocks, checkpoint, record, schedule, sizing

MDP = problem("masked")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def played(monkeypatch):
    """Counts seed-episodes, in short chunks, and raises Ctrl-C once `played.limit` is passed."""

    class Counter:
        total, limit = 0, np.inf

    advance, complete, schedules = blocks.Block.advance, schedule.Schedule.complete, []

    def counted(block):
        block.engine.stride = 7
        count = advance(block)
        Counter.total += count
        if Counter.total >= Counter.limit:
            Counter.limit = np.inf
            signal.raise_signal(signal.SIGINT)
            assert schedules[-1]._stop.wait(timeout=60)
        return count

    monkeypatch.setattr(blocks.Block, "advance", counted)
    monkeypatch.setattr(
        schedule.Schedule, "complete", lambda *x: schedules.append(x[0]) or complete(*x)
    )
    monkeypatch.setattr(sizing, "CPU_BLOCK_RUNS", (4, 4))
    monkeypatch.setattr(sizing, "KERNEL_BLOCK_RUNS", (4, 4))
    monkeypatch.setattr(sizing, "ACCELERATOR_BLOCK_RUNS", 4)
    monkeypatch.setattr(
        sizing.Team, "here", classmethod(lambda cls: cls((jax.devices()[0],), 0, 1))
    )
    # A job that a shell starts in the background inherits an ignored Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Counter
    signal.signal(signal.SIGINT, handler)


def interrupted(played, limit, call, folder):
    played.total, played.limit = 0, limit
    with pytest.raises(KeyboardInterrupt):
        call(checkpoint=folder)


def mixed(**options):
    learners = {"Dice": Dice(), "FPOP": js.FPOP(radius_scale=0.1)}
    return js.simulate(
        MDP, learners, Echo(), episodes=60, seeds=7, switches=[30], policies=True, **options
    )


@pytest.mark.parametrize("limit", [30, 300, 500, 830])
def test_ctrl_c_loses_nothing_and_the_resumed_run_is_bit_identical(limit, played, tmp_path):
    straight = mixed()
    interrupted(played, limit, mixed, tmp_path)
    assert mixed(checkpoint=tmp_path).identical(straight)
    assert played.total == 2 * 7 * 60
    assert mixed(checkpoint=tmp_path).identical(straight)
    assert played.total == 2 * 7 * 60


def test_another_version_keeps_finished_runs_and_restarts_the_others(played, tmp_path, monkeypatch):
    straight = mixed()
    interrupted(played, 300, mixed, tmp_path)
    monkeypatch.setattr(record, "__version__", "99")
    played.total = 0
    with (
        pytest.warns(UserWarning, match="3 unfinished runs .* restart from their seeds"),
        pytest.warns(UserWarning, match="compared by their source"),
    ):
        assert mixed(checkpoint=tmp_path).equals(straight)
    assert played.total == (2 * 7 - 4) * 60


def test_a_full_disk_leaves_the_last_good_files(played, tmp_path, monkeypatch):
    straight = mixed()
    interrupted(played, 300, mixed, tmp_path)
    before = contents(tmp_path)

    def fill_up(file, **arrays):
        file.write(b"half of it")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_up)
        with pytest.raises(OSError, match=r"No space left.*the last one is kept"):
            mixed(checkpoint=tmp_path)
    assert contents(tmp_path) == before
    assert mixed(checkpoint=tmp_path).identical(straight)


def test_a_different_experiment_is_refused_and_left_untouched(tmp_path):
    def learner_class(boost):
        class Mine(Hedge):
            def update(self, task, state, feedback, key):
                return state + boost * feedback.rewards

        return Mine

    class Mine(Hedge):
        def update(self, task, state, feedback, key):
            return state - feedback.rewards

    rewards = random_table(MDP, 0, 9)
    base = {"mdp": MDP, "learners": learner_class(1)(), "adversary": Replay(rewards), "seeds": 2}
    first = js.simulate(**base, checkpoint=tmp_path)
    before = contents(tmp_path)
    moved = MDP.with_transitions(np.asarray(MDP.dense_transitions()) ** 2)
    for change, message in [
        ({"mdp": moved}, "mdp.transitions"),
        ({"learners": learner_class(1)(0.2)}, r"learners.Mine.eta was 0.1 and is 0.2"),
        ({"learners": learner_class(2)()}, "what learner 'Mine' computes"),
        ({"learners": Mine()}, "what learner 'Mine' computes"),
        ({"adversary": Replay(rewards[::-1])}, "adversary.table"),
        ({"episodes": 8}, "episodes was 9 and is 8"),
        ({"seeds": [1, 0]}, r"seeds was \[0, 1\] and is \[1, 0\]"),
        ({"record": 2}, "record"),
        ({"switches": [4]}, "switches"),
        ({"sweep": {"eta": [0.1]}}, "sweep.eta was absent"),
    ]:
        with pytest.raises(ValueError, match=f"different experiment.*{message}"):
            js.simulate(**base | change, checkpoint=tmp_path)
    with (
        jax.enable_x64(True),
        pytest.raises(ValueError, match="precision was float32 and is float64"),
    ):
        js.simulate(**base, checkpoint=tmp_path)
    assert contents(tmp_path) == before
    assert js.simulate(**base | {"learners": learner_class(1)()}, checkpoint=tmp_path).identical(
        first
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"header": np.frombuffer(json.dumps({"format_version": 2}).encode(), np.uint8)},
            "upgrade",
        ),
        ({"header": np.array([object()])}, "damaged"),  # never unpickled
        ({}, "damaged"),
        ({"header": np.frombuffer(b'{"format_version": 1}', np.uint8)}, "damaged"),
    ],
)
def test_newer_and_damaged_files_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "running-0.checkpoint.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        js.simulate(MDP, js.Uniform(), Switching(2), episodes=3, checkpoint=tmp_path)


def test_any_damage_is_named_or_harmless(tmp_path):
    def call():
        # Tables so long that reading one's start does not reach its checksum.
        options = {"episodes": 600, "record": 600, "seeds": 2, "checkpoint": tmp_path}
        return js.simulate(MDP, js.Uniform(), Switching(2), **options)

    whole = call()
    path = next(tmp_path.glob("finished-*"))
    good = path.read_bytes()
    starts = [found.start() for found in re.finditer(b"PK\x03\x04", good)]
    # The archive's and the arrays' headers, and a sample of the rest.
    places = {*range(good.index(b"PK\x01\x02"), len(good)), *range(0, len(good), 199)}
    places |= {start + i for start in starts for i in range(140)}
    variants = [good[:length] for length in range(0, len(good), 499)]
    variants += [good[:i] + bytes([good[i] ^ 1 << i % 8]) + good[i + 1 :] for i in sorted(places)]
    variants.append(good.replace(b"(2, 600)", b"(2,   1)"))
    expected = checkpoint._Saved.read(path)
    for variant in variants:
        path.write_bytes(variant)
        try:
            np.testing.assert_equal(checkpoint._Saved.read(path), expected)
        except ValueError as error:
            assert str(error).startswith(f"{path} is damaged")
    with pytest.raises(ValueError, match=r"is damaged .* delete it"):
        call()
    path.unlink()
    assert call().identical(whole)


LONG_RUN = """
import sys
from cases import problem
import jaxssp as js
from jaxssp.runner import checkpoint
checkpoint.SECONDS_BETWEEN = 0.05
checkpoint.WRITING_SHARE = 1
js.simulate(problem("masked"), js.MDPExp3(feedback="bandit"), js.adversaries.Switching(9),
            episodes=200_000, seeds=2, checkpoint=sys.argv[1])
"""


def saved_episodes(path):
    with np.load(path) as file:
        return [entry["episode"] for entry in json.loads(file["header"].tobytes())["running"]]


def test_a_killed_process_resumes_inside_one_long_run(tmp_path, monkeypatch):
    running = tmp_path / "running-0.checkpoint.npz"
    command = [sys.executable, "-c", LONG_RUN, tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as process:
        while process.poll() is None and not (running.exists() and saved_episodes(running)):
            time.sleep(0.01)
        process.kill()
    assert 0 < min(saved_episodes(running)) < 200_000

    def call(**options):
        learner = js.MDPExp3(feedback="bandit")
        return js.simulate(MDP, learner, Switching(9), episodes=200_000, seeds=2, **options)

    straight, snapshots, block = call(), [], blocks.Block.__init__
    monkeypatch.setattr(blocks.Block, "__init__", lambda *x: snapshots.append(x[-1]) or block(*x))
    assert call(checkpoint=tmp_path).identical(straight)
    assert any(snapshots)
    assert not list(tmp_path.glob(".*"))
