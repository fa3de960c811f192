"""Joining the other processes of `jax.distributed`."""

import ipaddress
import os
import signal
import socket
import warnings
from pathlib import Path

import jax
from jax._src.clusters import ClusterEnv  # JAX has no public way to ask for the address it finds

from jaxssp.experiment.endings import stop_signals_to
from jaxssp.runner.allowance import processes_on_host

BIND_ADDRESS = "JAX_COORDINATOR_BIND_ADDRESS"
DETECTION_SECONDS = 300
DEVICE_FILES = Path("/dev")


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """With no arguments, JAX finds them in the cluster's environment."""
    devices = None
    if coordinator is None:
        coordinator, processes, process, devices = ClusterEnv.auto_detect_unset_distributed_params(
            os.environ.get("JAX_COORDINATOR_ADDRESS"), None, None, None, None, DETECTION_SECONDS
        )
    if coordinator is None or process is None:
        raise ValueError(
            "--distributed found no cluster: start the command with srun or mpirun or on a TPU "
            "pod, or give --coordinator, --processes and --process"
        )
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):  # JAX reads the user's choice itself
        devices = None
    # JAX would listen on every interface, with no authentication.
    bind_address = os.environ.get(BIND_ADDRESS) or coordinator
    if process == 0 and not os.environ.get(BIND_ADDRESS):
        _check_reachable(coordinator)
    # The wait for the others is in C++, where Python's handlers would not run. Putting them back
    # also removes JAX's handler of SIGTERM, which only takes note of it.
    with stop_signals_to(signal.SIG_DFL):
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            devices,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind_address,
        )
    if devices is not None:
        _warn_of_idle_gpus(is_first_on_host=0 in devices)


def _check_reachable(coordinator: str) -> None:
    """Debian, for one, gives a host's own name a loopback address."""
    if int(os.environ.get("SLURM_STEP_NUM_NODES", "1")) == 1:
        return
    host, _, port = coordinator.rpartition(":")
    addresses = [entry[4][0] for entry in socket.getaddrinfo(host.strip("[]"), None)]
    if all(ipaddress.ip_address(address).is_loopback for address in addresses):
        raise ValueError(
            f"the coordinator's name, {host}, means {addresses[0]} on its own host, which the "
            f"other hosts cannot reach: set {BIND_ADDRESS}=ADDRESS:{port} to one that they can"
        )


def _warn_of_idle_gpus(is_first_on_host: bool) -> None:
    gpus, processes = _gpus_on_host(), processes_on_host()
    if gpus > processes and is_first_on_host:
        warnings.warn(
            f"{gpus - processes} of the {gpus} GPUs on {socket.gethostname()} will be idle, since "
            f"each process gets one: start {gpus} processes there (srun --ntasks-per-node={gpus}), "
            "or list each one's GPUs in JAX_LOCAL_DEVICE_IDS",
            stacklevel=2,
        )


def _gpus_on_host() -> int:
    """Those that the job may use. JAX itself sees only this process's one."""
    if allocated := os.environ.get("SLURM_GPUS_ON_NODE"):
        return int(allocated)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len(visible.split(","))
    # Under Slurm, GPUs that the job did not ask for are not its own.
    return 0 if "SLURM_JOB_ID" in os.environ else len(list(DEVICE_FILES.glob("nvidia[0-9]*")))
