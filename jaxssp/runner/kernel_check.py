"""Whether to trust the one-kernel request and our compiler options, which XLA does not document.

Where the tests have not covered them, a tiny problem is solved with and without them, once. Each
solution has a process of its own, since XLA aborts on some programs that it cannot emit.
"""

import contextlib
import functools
import hashlib
import json
import os
import platform
import subprocess
import sys
import warnings
from concurrent import futures
from pathlib import Path
from typing import Protocol

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
import platformdirs
from jaxtyping import Array

import jaxssp as js
from jaxssp.core.files import replacing

SWITCH = "JAXSSP_ONE_KERNEL"
# What .ci/run tests: the system, the processor, and the versions of jax and jaxlib.
COVERED = {("Linux", "x86_64", version, version) for version in ("0.10.2", "0.12.2")}
# Enough to fill the vectors.
RUNS_PER_CORE = 32
TOLERANCE = 1e-3
TRIAL_SECONDS = 600
TRIAL = f"import {__name__} as check; check._print_trial()"
# Return codes after SIGHUP, SIGINT, SIGKILL and SIGTERM, which say nothing about the compiler.
STOPPED_FROM_OUTSIDE = (-1, -2, -9, -15)


class _Device(Protocol):
    @property
    def platform(self) -> str: ...


def kernel_allowed(device: _Device) -> bool:
    """If not, programs get JAX's ordinary compilation, with none of our options."""
    return device.platform == "cpu" and _is_trusted()


@functools.cache  # for the whole process, as the programs are that depend on it
def _is_trusted() -> bool:
    choice = os.environ.get(SWITCH, "")
    if choice not in ("", "0", "1"):
        raise ValueError(f"{SWITCH} must be 0 (off), 1 (on, unchecked) or unset, not {choice!r}")
    if choice:
        return choice == "1"
    setting = platform.system(), platform.machine(), jax.__version__, jaxlib.version.__version__
    if setting in COVERED:
        return True
    path = _verdict_path(setting)
    with contextlib.suppress(OSError, KeyError):
        return {b"agrees\n": True, b"fails\n": False}[path.read_bytes()]
    try:
        agrees = _kernel_agrees()
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        _warn(f"could not be checked ({error})")
        return False
    with contextlib.suppress(OSError):  # with no cache, the next process checks again
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(b"agrees\n" if agrees else b"fails\n")
    if not agrees:
        _warn("fails its check")
    return agrees


def _warn(finding: str) -> None:
    warnings.warn(
        f"with JAX {jax.__version__} on {platform.machine()}, the one-kernel compilation "
        f"{finding}. Simulations use the ordinary one, which is slower",
        stacklevel=2,
    )


def _verdict_path(setting: tuple[str, ...]) -> Path:
    """A cluster's hosts share a home, but not always a kind of processor."""
    instructions = np.show_config(mode="dicts").get("SIMD Extensions")
    key = repr([*setting, instructions, js.__version__, os.environ.get("XLA_FLAGS")])
    name = f"kernel-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return platformdirs.user_cache_path("jaxssp", appauthor=False) / name


def _kernel_agrees() -> bool:
    with futures.ThreadPoolExecutor() as pool:
        ordinary, kernel = pool.map(_trial, "01")
    if ordinary.returncode or kernel.returncode in STOPPED_FROM_OUTSIDE:
        failed = ordinary if ordinary.returncode else kernel
        reason = failed.stderr.strip().rpartition("\n")[2]
        raise subprocess.SubprocessError(reason or f"status {failed.returncode}")
    if kernel.returncode:
        return False
    found, expected = (json.loads(x.stdout.strip().rpartition("\n")[2]) for x in (kernel, ordinary))
    return np.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE)


def _trial(choice: str) -> subprocess.CompletedProcess[str]:
    """With this process's packages, but with JAX's default settings and no accelerator."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("JAX_")}
    packages = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    environment |= {SWITCH: choice, "JAX_PLATFORMS": "cpu", "PYTHONPATH": packages}
    return subprocess.run(
        [sys.executable, "-P", "-c", TRIAL],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TRIAL_SECONDS,
    )


def _print_trial() -> None:
    class Counting(js.Learner):
        """A compiler option once let an inner loop see the outer one's next number."""

        def init(self, task: js.Task, key: Array) -> Array:
            return jnp.zeros((), jnp.int32)

        def policy(self, task: js.Task, state: Array, key: Array) -> Array:
            return jax.nn.softmax(jnp.zeros(task.shape).at[..., 0].set(state % 11))

        def update(self, task: js.Task, state: Array, feedback: js.Feedback, key: Array) -> Array:
            def row(i: Array, total: Array) -> Array:
                return jax.lax.fori_loop(0, 64, lambda j, total: total + i * j, total)

            return jax.lax.fori_loop(0, 5, row, state)

    learners = {"O-REPS": js.OREPS(), "FPOP": js.FPOP(radius_scale=0.1), "Counting": Counting()}
    mdp, adversary = js.problems.random_layered(3, 3, 2, seed=0), js.adversaries.Switching(5)
    seeds = RUNS_PER_CORE * (os.cpu_count() or 1)
    results = js.simulate(mdp, learners, adversary, episodes=30, seeds=seeds, record=3)
    print(json.dumps(results["regret"].isel(seed=slice(RUNS_PER_CORE)).values.tolist()))
