"""A job's programs, compiled for one device and block size."""

import functools
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxssp.core.settings import as_arrays, evolve
from jaxssp.game.episode import Setup
from jaxssp.runner.compiling import Outline, compile_with, programs_of, state_shapes
from jaxssp.runner.jobs import Job

# How much of a streamed array a block holds at a time.
WINDOW_BYTES = 2**26


class Engine:
    """Runs blocks of one job on one device."""

    def __init__(self, job: Job, size: int, device: Any, compiler: Executor) -> None:
        """Trace here, where the user's JAX settings hold, and compile in the background."""
        self.job, self.size, self.device = job, size, device
        self.window = _window(job, size)
        # How many episodes make a chunk of a good length; the blocks adjust it.
        self.stride = 1
        self._shared = self.put(evolve(job.shared, adversary=None) if self.window else job.shared)
        programs = programs_of(outline_of(job, size), device, job.request.policies)
        self.state_shapes, self._structure = programs.state_shapes, programs.structure
        self.programs = {
            name: compiler.submit(compile_with, lowered, programs.options)
            for name, lowered in programs.lowered.items()
        }

    def call(self, name: str, *arguments: Any) -> Any:
        return self.programs[name].result()(*arguments)[0]

    @property
    def bytes_needed(self) -> float:
        """By the compiler's own count, which sees temporary arrays too."""
        usage = _memory_use(self.programs["advance"].result().runtime_executable())
        return usage.argument_size_in_bytes + usage.temp_size_in_bytes

    def setup(self, runs: Int[np.ndarray, " R"], episode: int) -> Setup:
        """On the device, for these runs from `episode` to the end of the window."""
        setup = evolve(self._shared, **self.put(_particulars(self.job, runs, episode, self.window)))
        return self._structure.unflatten(jax.tree.leaves(setup))

    def put(self, tree: Any) -> Any:
        return jax.device_put(as_arrays(tree), self.device)


def footprint(job: Job) -> tuple[float, float]:
    """The bytes that a block's runs share, and those that each run adds. Allocates nothing."""
    two, four = (_outline(job, runs, min(_window(job, runs), 1)) for runs in (2, 4))
    per_run = (four.size - two.size) / 2
    shared = two.size - 2 * per_run
    for leaf in state_shapes(two):  # the last axis has both runs, or is 1 if they share it
        size = leaf.size * leaf.dtype.itemsize
        if leaf.shape[-1] == 2:
            per_run += size / 2
        else:
            shared += size
    return shared, max(per_run, 1)


def outline_of(job: Job, size: int) -> Outline:
    return _outline(job, size, _window(job, size))


@functools.lru_cache(maxsize=32)  # counting takes longer than a small simulation
def _memory_use(executable: Any) -> Any:
    return executable.get_compiled_memory_stats()


def _window(job: Job, runs: int) -> int:
    """How many episodes of a streamed adversary go to the device at a time; 0 if it goes whole."""
    adversary: Any = job.shared.adversary
    per_episode = adversary.streamed_bytes(runs) if adversary.is_batched else 0
    return int(np.clip(WINDOW_BYTES // per_episode, 1, adversary.length)) if per_episode else 0


def _particulars(job: Job, runs: np.ndarray, episode: int, window: int) -> dict[str, Any]:
    fields = job.particulars(runs)
    adversary: Any = job.shared.adversary
    if window:
        fields["adversary"] = adversary.part(job.seeds_of(runs), episode, window)
    return fields


def _outline(job: Job, runs: int, window: int) -> Outline:
    return Outline.of(evolve(job.shared, **_particulars(job, np.zeros(runs, int), 0, window)))
