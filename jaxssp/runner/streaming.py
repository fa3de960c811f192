"""Sending a large `Replay` to the device a window of episodes at a time."""

import math

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxssp.adversaries.given import Replay
from jaxssp.core.checks import default_float
from jaxssp.game.adversary import Adversary
from jaxssp.model.task import Task

# How much of a streamed array a block holds at a time.
WINDOW_BYTES = 2**26


class Window(Adversary):
    """The part of a `Replay` that is on the device."""

    table: Float[Array, "T L S A"]
    first: Int[Array, ""]

    def rewards(self, task: Task, state: tuple[()], episode: Array, key: PRNGKeyArray) -> Array:
        return self.table[episode - self.first]


def window_length(adversary: Adversary, runs: int) -> int:
    """How many episodes go to the device at a time; 0 if the adversary goes whole."""
    methods = ("init", "rewards", "update", "rewards_change")
    replays = all(getattr(type(adversary), name) is getattr(Replay, name) for name in methods)
    if not (replays and isinstance(adversary, Replay) and isinstance(adversary.table, np.ndarray)):
        return 0
    per_episode = 8 * math.prod(adversary.table.shape[-3:]) * (runs if adversary.seed_count else 1)
    return int(np.clip(WINDOW_BYTES // per_episode, 1, adversary.length))


def window_of(
    replay: Replay, seeds: Int[np.ndarray, " R"], first: int, length: int
) -> dict[str, np.ndarray]:
    """The fields of the `Window` that holds episode `first`, with the runs on their last axis."""
    first = min(first, replay.length - length)
    rows = seeds if replay.seed_count else None
    table = np.asarray(replay.table[rows, first : first + length], default_float())
    return {"table": np.moveaxis(table, 0, -1), "first": np.array([first], np.int32)}
