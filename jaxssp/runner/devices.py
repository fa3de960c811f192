"""Who does the work: a thread for each core or accelerator, in each process."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxssp.core.types import Device
from jaxssp.runner import gathering, limits
from jaxssp.runner.allowance import usable_cores


class Team(NamedTuple):
    # One entry for each worker thread of this process.
    devices: tuple[Device, ...]
    process: int
    processes: int

    @classmethod
    def here(cls) -> Self:
        """All local devices, or the one that the user has made JAX's default."""
        chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
        devices = jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]
        # Counted on accelerators too: the processes exchange their counts once, here at the latest.
        cores = usable_cores()
        workers = max(cores, len(devices)) if devices[0].platform == "cpu" else len(devices)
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
        return gathering.gather(array)

    def gather_text(self, text: str) -> list[str]:
        return gathering.gather_text(text)
