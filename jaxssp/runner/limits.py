"""What fits in memory. A request that does not is refused before any work."""

from jaxssp.core.types import Device
from jaxssp.runner.allowance import usable_memory

# The results may take this share of the process's memory, and the blocks at work another.
MEMORY_SHARE = 0.4
# A result is a float64, and a copy in the working precision until the end.
BYTES_PER_RESULT = 12


def host_budget() -> float:
    return MEMORY_SHARE * usable_memory()


def device_budget(accelerator: Device) -> float:
    """Some back ends and allocators state no limit, and then the host's stands for it."""
    limit = (accelerator.memory_stats() or {}).get("bytes_limit")
    return 2 * MEMORY_SHARE * limit if limit else host_budget()


def check_results_fit(
    *, learners: int, points: int, seeds: int, records: int, policy_size: int
) -> None:
    needed = BYTES_PER_RESULT * learners * points * seeds * (2 * records + policy_size)
    if needed > host_budget():
        policies = ", with their policies" if policy_size else ""
        raise ValueError(
            f"the results would need {size_text(needed)} ({learners} learners x {points:,} "
            f"settings x {seeds:,} seeds x {records:,} records{policies}), and the limit for "
            f"this process is {size_text(host_budget())}: lower `seeds` or `record`, or run "
            "ranges of seeds apart"
        )


def refuse_run(name: str, needed: float, budget: float, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"one run of {name!r} on an MDP of shape {shape} would need {size_text(needed)}, and the "
        f"limit on this device is {size_text(budget)}: use fewer layers, states or successors, or "
        "a learner that keeps less, such as one that knows the transitions"
    )


def size_text(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e6:.1f} MB"
