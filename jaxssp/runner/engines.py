"""A job's programs, for one device and block size."""

import functools
from collections.abc import Mapping
from concurrent.futures import Executor

import jax
import numpy as np
from jaxtyping import Int

from jaxssp.adversaries.given import Replay
from jaxssp.core.settings import as_arrays, evolve
from jaxssp.core.types import Device, PyTree
from jaxssp.game.episode import State
from jaxssp.runner import program
from jaxssp.runner.compiling import Outline, compile_with, programs_of, state_bytes
from jaxssp.runner.jobs import Job
from jaxssp.runner.program import Batch
from jaxssp.runner.streaming import Window, window_length, window_of


class Engine:
    """Runs blocks of one job on one device, without compiling them: for one who debugs."""

    def __init__(self, job: Job, device: Device, size: int = 1, window: int = 0) -> None:
        self.job, self.size, self.device, self.window = job, size, device, window
        # How many episodes make a chunk of a good length; the blocks adjust it.
        self.stride = 1
        # Read here, since the workers' threads do not share the user's settings.
        self.stops_at_nans: bool = jax.config.jax_debug_nans  # pyright: ignore[reportAttributeAccessIssue]
        self._shared = self.put(evolve(job.shared, adversary=None) if window else job.shared)

    def call(self, name: str, *arguments: PyTree) -> PyTree:
        with jax.disable_jit():
            return getattr(program, name)(*arguments)

    @functools.cached_property
    def state_shapes(self) -> State:
        return self.call("begin", self.setup(np.zeros(self.size, int), 0))

    def setup(self, runs: Int[np.ndarray, " R"], episode: int) -> Batch:
        """On the device, for these runs from `episode` to the end of the window."""
        return evolve(self._shared, **self.put(_particulars(self.job, runs, episode, self.window)))

    def put(self, tree: PyTree) -> PyTree:
        return jax.device_put(as_arrays(tree), self.device)


class CompiledEngine(Engine):
    def __init__(self, job: Job, size: int, device: Device, compiler: Executor) -> None:
        """Trace here, where the user's JAX settings hold, and compile in the background."""
        super().__init__(job, device, size, window_length(job.shared.adversary, size))
        programs = programs_of(outline_of(job, size), device, job.request.policies)
        if taken := sorted({axis.key for axis in job.request.sweep.axes} & programs.readings):
            raise ValueError(
                f"sweep: {job.name!r} has a diagnostic called {taken[0]!r}, so give that setting "
                "with its learner's name and a dot before it"
            )
        self.state_shapes, self._structure = programs.state_shapes, programs.structure
        self.programs = {
            name: compiler.submit(compile_with, lowered(), programs.options)
            for name, lowered in programs.lowered.items()
        }

    def call(self, name: str, *arguments: PyTree) -> PyTree:
        with jax.debug_nans(False):  # a block looks for them itself, and knows whose they are
            return self.programs[name].result()(*arguments)[0]

    @property
    def bytes_needed(self) -> float:
        """By the compiler's own count, which sees temporary arrays too."""
        usage = _memory_use(self.programs["advance"].result().runtime_executable())
        return usage.argument_size_in_bytes + usage.temp_size_in_bytes

    def setup(self, runs: Int[np.ndarray, " R"], episode: int) -> Batch:
        return self._structure.unflatten(jax.tree.leaves(super().setup(runs, episode)))


Engines = Mapping[tuple[Job, Device], Engine]


def footprint(job: Job) -> tuple[float, float]:
    """The bytes that a block's runs share, and those that each run adds. Allocates nothing."""
    two, four = (
        _outline(job, runs, min(window_length(job.shared.adversary, runs), 1)) for runs in (2, 4)
    )
    per_run = (four.size - two.size) / 2
    return two.size - 2 * per_run, max(per_run + state_bytes(two), 1)


def outline_of(job: Job, size: int) -> Outline:
    return _outline(job, size, window_length(job.shared.adversary, size))


@functools.lru_cache(maxsize=32)  # counting takes longer than a small simulation
def _memory_use(executable: PyTree) -> PyTree:
    return executable.get_compiled_memory_stats()


def _particulars(job: Job, runs: np.ndarray, episode: int, window: int) -> dict[str, PyTree]:
    fields = job.particulars(runs)
    if window and isinstance(replay := job.shared.adversary, Replay):
        fields["adversarys_values"] = window_of(replay, job.seeds_of(runs), episode, window)
        fields["adversary"] = Window(None, None)  # pyright: ignore[reportArgumentType]
    return fields


def _outline(job: Job, runs: int, window: int) -> Outline:
    return Outline.of(evolve(job.shared, **_particulars(job, np.zeros(runs, int), 0, window)))
