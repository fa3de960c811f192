"""The problems and learners that are timed beside the Numba baseline, and how to time them."""

import os
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import gymnasium
import jax
import numpy as np

import jaxssp as js

ETA, EVERY = 0.03, 50
LEARNERS = {
    "MDP-EXP3": js.MDPExp3(ETA),
    "O-REPS": js.OREPS(ETA),
    "FPOP": js.FPOP(ETA, confidence="latest"),
}


class Hedge(js.Learner):
    """A user's learner, written for one run."""

    eta: float = ETA

    def init(self, task, key):
        return jax.numpy.zeros(task.shape)

    def policy(self, task, state, key):
        return jax.nn.softmax(self.eta * state, where=task.available)

    def update(self, task, state, feedback, key):
        return state + feedback.rewards


class Workload(NamedTuple):
    mdp: js.MDP
    seeds: int
    episodes: int


def frozen_lake(name, horizon):
    """Unrolled from the raw table, so that no state is added."""
    table = gymnasium.make(name).unwrapped.P
    transitions = np.zeros((len(table), 4, len(table)))
    for state, actions in table.items():
        for action, outcomes in actions.items():
            for probability, following, _, _ in outcomes:
                transitions[state, action, following] += probability
    return js.MDP.unroll(transitions, layout="state-first", horizon=horizon, start=0)


WORKLOADS = {
    "small": lambda: Workload(js.problems.random_layered(10, 10, 4), 1024, 2000),
    "large": lambda: Workload(js.problems.random_layered(20, 32, 8), 256, 2000),
    "grid": lambda: Workload(js.problems.grid(10, 10), 1024, 2000),
    "deep": lambda: Workload(frozen_lake("FrozenLake8x8-v1", 200), 128, 250),
}
# Of the same kinds, to show whether the speed carries over.
OTHER_SHAPES = {
    "7x13x3": lambda: Workload(js.problems.random_layered(7, 13, 3), 600, 2000),
    "14x24x6": lambda: Workload(js.problems.random_layered(14, 24, 6), 200, 1000),
    "grid 6x17": lambda: Workload(js.problems.grid(6, 17, 0.8), 600, 2000),
    "lake 4x4, 90": lambda: Workload(frozen_lake("FrozenLake-v1", 90), 200, 250),
}


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    return time.perf_counter() - started, result


def best_of(function, enough=1.5, most=5):
    """The shortest of a few calls; a call that takes `enough` seconds is made once."""
    calls = [timed(function)]
    while len(calls) < most and sum(seconds for seconds, _ in calls) < enough:
        calls.append(timed(function))
    return min(calls, key=lambda call: call[0])


def time_simulate(mdp, learner, seeds, episodes, adversary=None, record=1):
    """The seconds of compilation and of a warm call, and the warm call's results."""

    def call(episodes):
        rewards = adversary or js.adversaries.Switching(EVERY)
        options = {"episodes": episodes, "seeds": seeds, "record": record, "progress": False}
        return js.simulate(mdp, learner, rewards, **options)

    # None of these learners needs a new compilation for another number of episodes.
    compiling = timed(call, 1)[0] - timed(call, 1)[0]
    return max(compiling, 0), *best_of(lambda: call(episodes))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def rate(per_second):
    return f"{per_second / 1e6:.3g} M" if per_second >= 1e6 else f"{per_second / 1e3:.3g} k"


def print_machine():
    from jaxssp.runner.allowance import usable_cores  # which revisions.py may not find

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numba", "numpy"))
    print(
        f"{(names or [platform.processor()])[0]}, {usable_cores()} of {os.cpu_count()} cores;",
        end=" ",
    )
    print(f"device: {jax.devices()[0].device_kind}; Python {platform.python_version()}, {packages}")
