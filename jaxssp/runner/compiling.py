"""The programs of a block, traced in the form that suits the device, and compiled."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import numpy as np

from jaxssp.backend.arrays import one_run
from jaxssp.backend.kernel import as_one_kernel, fits_one_kernel, on_its_own
from jaxssp.core.settings import as_arrays, evolve
from jaxssp.core.types import Device, PyTree
from jaxssp.game.episode import Game
from jaxssp.game.fingerprint import tracing_anew
from jaxssp.runner import program
from jaxssp.runner.kernel_check import kernel_allowed
from jaxssp.runner.program import Batch

# JAX offers neither class to type checkers. The dtype may be that of a key.
PyTreeDef: TypeAlias = Any
DType: TypeAlias = Any
# The values are also integers, though JAX declares only text and booleans.
Options: TypeAlias = dict[str, Any]

# Measured on x86. Do not add xla_cpu_copy_insertion_use_region_analysis: with it, JAX 0.10 and
# 0.11 give wrong results for nested loops.
CPU_OPTIONS = {
    # At these sizes the library's reductions are slow, and they cannot be part of one kernel.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # Level 3 unrolls a loop over up to 64 runs into scalar code.
    "xla_backend_optimization_level": 2,
    # Each block has a core of its own, and work that is split among threads cannot be one kernel.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


@dataclasses.dataclass(frozen=True)
class Outline:
    """All of a setup that decides its programs. It holds no array, and serves as a cache's key."""

    structure: PyTreeDef = dataclasses.field(compare=False)
    # The structure with fingerprints in place of users' classes, which a notebook defines anew.
    essence: PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], DType], ...]
    # JAX traces anew when any of its settings changes, so one trace stands for them all.
    settings: object

    @classmethod
    def of(cls, setup: Batch) -> Self:
        leaves, structure = jax.tree.flatten(setup)
        kinds = tuple((x.shape, _dtype(x)) for x in as_arrays(leaves))
        players = zip(("learner", "adversary"), setup.fingerprints, strict=True)
        known = {name: None for name, found in players if found and not found.calls_back}
        digests = tuple(found and found.digest for found in setup.fingerprints)
        essence = jax.tree.structure(evolve(setup, fingerprints=digests, **known))
        return cls(structure, essence, kinds, _nothing.trace().jaxpr)

    def shapes(self, device: Device | None = None) -> Batch:
        return self.structure.unflatten(_shape(*leaf, device) for leaf in self.leaves)

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.leaves)


class Programs(NamedTuple):
    """Each program returns its results and a token."""

    # Each is lowered when first asked for, so that the longest can be compiling meanwhile.
    lowered: dict[str, Callable[[], jax.stages.Lowered]]
    state_shapes: PyTree
    options: Options
    # That of the setup which they were traced for, and the only one that they accept.
    structure: PyTreeDef
    readings: set[str]


@functools.lru_cache(maxsize=64)
def programs_of(outline: Outline, device: Device, policies: bool) -> Programs:
    setup, one_kernel = outline.shapes(device), is_one_kernel(outline, device, policies)
    traced = dict(_traced(setup, device, policies, one_kernel))
    options = dict(CPU_OPTIONS) if kernel_allowed(device) else {}
    if options and setup.seeds.shape[-1] == 1:  # one run's steps are too short to share out
        options["xla_cpu_enable_concurrency_optimized_scheduler"] = False
    lowered = {name: functools.cache(traced[name].lower) for name in sorted(traced)}
    state = _shapes(traced["begin"].out_info[0], device)
    return Programs(
        lowered, state, options, outline.structure, set(traced["advance"].out_info[0][1])
    )


@functools.lru_cache(maxsize=256)
def is_one_kernel(outline: Outline, device: Device, policies: bool) -> bool:
    """On a CPU, each program is one kernel, unless an operation in one of them rules that out."""
    traced = _traced(outline.shapes(device), device, policies, one_kernel=True)
    return kernel_allowed(device) and all(fits_one_kernel(each.jaxpr) for _, each in traced)


@functools.lru_cache(maxsize=256)
def state_bytes(outline: Outline) -> int:
    """Of one run, if it shares nothing with the others."""
    batch = outline.shapes()
    with tracing_anew(batch.fingerprints), on_its_own(for_shapes=True):
        state = jax.eval_shape(lambda batch: Game.of(one_run(batch.with_run_axis())).begin(), batch)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))


def compile_with(lowered: jax.stages.Lowered, options: Options) -> jax.stages.Compiled:
    """An option that a later XLA has dropped is left out."""
    try:
        return lowered.compile(options or None)
    except jax.errors.JaxRuntimeError as error:
        known = {name: value for name, value in options.items() if name not in str(error)}
        if known == options:
            raise
        return compile_with(lowered, known)


def _traced(
    setup: Batch, device: Device, policies: bool, one_kernel: bool
) -> Iterator[tuple[str, jax.stages.Traced]]:
    def trace(function: Callable[..., PyTree], *arguments: PyTree) -> jax.stages.Traced:
        with tracing_anew(setup.fingerprints):
            return _jitted(function, one_kernel).trace(*arguments)

    begin = trace(program.begin, setup)
    yield "begin", begin
    state, chunk = _shapes((begin.out_info[0], program.Chunk.empty()), device)
    yield "advance", trace(program.advance, state, setup, chunk)
    if policies:
        yield "next_policy", trace(program.next_policy, setup, state)


@functools.cache
def _jitted(function: Callable[..., PyTree], one_kernel: bool) -> jax.stages.Wrapped:
    def plain(*arguments: PyTree) -> tuple[PyTree, None]:
        return function(*arguments), None

    updates = function is program.advance
    whole = as_one_kernel(function, updates_first=updates) if one_kernel else plain
    return jax.jit(whole, donate_argnums=(0,) if updates else ())


@jax.jit
def _nothing() -> None:
    return None


def _dtype(leaf: np.ndarray | jax.Array) -> DType:
    return jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)


def _shape(shape: tuple[int, ...], dtype: DType, device: Device) -> jax.ShapeDtypeStruct:
    sharding = device and jax.sharding.make_single_device_sharding(device)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def _shapes(tree: PyTree, device: Device) -> PyTree:
    return jax.tree.map(lambda leaf: _shape(leaf.shape, leaf.dtype, device), tree)
