"""Passing data among the processes of `jax.distributed`. They must all make the same calls."""

import itertools
import time

import jax
import numpy as np
from jax._src import distributed  # JAX has no public way to wait without a time limit
from jax.experimental import multihost_utils

LONGEST_PAUSE_SECONDS = 0.5

_meetings = itertools.count()


def gather(array: np.ndarray) -> np.ndarray:
    """Every process's array, stacked. They must all have one shape."""
    if jax.process_count() == 1:
        return array[None]
    _wait_for_all()
    return np.asarray(multihost_utils.process_allgather(array))


def gather_text(text: str) -> list[str]:
    data = np.frombuffer(text.encode(errors="backslashreplace"), np.uint8)
    longest = int(gather(np.array(len(data))).max())
    rows = gather(np.pad(data, (0, longest + 1 - len(data))))
    return [row.tobytes().rstrip(b"\0").decode() for row in rows]


def _wait_for_all() -> None:
    """A collective gives up on a slow process, and hears no signal while it waits.

    This needs no limit of its own: the coordinator ends all processes when one has died.
    """
    coordinator = distributed.global_state.client
    if coordinator is None:  # a TPU pod's processes can do without one
        return
    meeting, process, started = next(_meetings), jax.process_index(), time.monotonic()
    coordinator.key_value_set(f"jaxssp/{meeting}/{process}", "here")
    while len(coordinator.key_value_dir_get(f"jaxssp/{meeting}/")) < jax.process_count():
        time.sleep(min((time.monotonic() - started) / 4, LONGEST_PAUSE_SECONDS))
    coordinator.key_value_delete(f"jaxssp/{meeting - 1}/{process}")
