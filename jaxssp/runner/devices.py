"""Who does the work: a thread for each core or accelerator, in each process."""

import os
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxssp.runner import limits


class Team(NamedTuple):
    # One entry for each worker thread of this process.
    devices: tuple[Any, ...]
    process: int
    processes: int

    @classmethod
    def here(cls) -> Self:
        """All local devices, or the one that the user has made JAX's default."""
        chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
        devices = jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]
        workers = (
            max(usable_cores(), len(devices)) if devices[0].platform == "cpu" else len(devices)
        )
        threads = tuple(devices[i % len(devices)] for i in range(workers))
        return cls(threads, jax.process_index(), jax.process_count())

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def everyone(self) -> int:
        return len(self.devices) * self.processes

    @property
    def budget(self) -> float:
        """The bytes that each worker's block may use."""
        if self.platform == "cpu":
            return limits.host_budget() / len(self.devices)
        return limits.device_budget(self.devices[0])

    def gather(self, array: np.ndarray) -> np.ndarray:
        """Every process's array, stacked. They must all call this, with one shape."""
        if self.processes == 1:
            return array[None]
        return np.asarray(multihost_utils.process_allgather(array))

    def gather_text(self, text: str) -> list[str]:
        data = np.frombuffer(text.encode(), np.uint8)
        longest = int(self.gather(np.array(len(data))).max())
        rows = self.gather(np.pad(data, (0, longest + 1 - len(data))))
        return [row.tobytes().rstrip(b"\0").decode() for row in rows]


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
