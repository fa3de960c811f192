import gc
import os
import socket
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "Agg")
# Workers share a GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The tests are what covers a version of JAX, so they must not fall back from the kernel.
os.environ.setdefault("JAXSSP_ONE_KERNEL", "1")
# Most of the tests' time would go into optimising programs that run once. `simulate` sets its own
# level, and so is compiled as it is for users. `XLA_FLAGS= pytest` optimises the rest too.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0"
    + " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

import jax
import pytest

from jaxssp.runner import compiling

if "fusion_emitters" in os.environ["XLA_FLAGS"]:
    compiling.CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = True
# Tracing makes millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(100_000, 20, 100)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return save


@pytest.fixture
def inputs():
    """A folder of made-up files, each of a kind that people bring."""
    return Path(__file__).with_name("inputs")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows with each program that XLA compiles."""
    seen = []

    def listen(event, *_, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def port():
    """A free one, for processes of `jax.distributed` that listen on the loopback address alone."""
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's CPU collectives would listen on an address other than the loopback")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
