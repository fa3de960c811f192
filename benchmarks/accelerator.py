"""`simulate` on a GPU or TPU, beside a plain vmap of `run` and the baseline on the host's cores.

python benchmarks/accelerator.py [--only small,grid] [--quick]
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
from speed import time_baseline
from workloads import (
    EVERY,
    LEARNERS,
    WORKLOADS,
    best_of,
    print_header,
    print_machine,
    print_row,
    rate,
    time_simulate,
)

import jaxssp as js
from jaxssp.runner.allowance import usable_cores

SEEDS = {"small": 65_536, "large": 8192, "grid": 65_536, "deep": 2048}


def copy_bandwidth(entries):
    """Bytes read and written per second by a large elementwise pass."""
    passes = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda i, x: x * 0.5 + i, x))
    array = passes(jax.random.uniform(jax.random.key(0), (entries,)))
    return 100 * 2 * array.nbytes / best_of(lambda: passes(array))[0]


def least_bytes(mdp, results):
    """What an episode must move: read the rewards, and read and write the weights in each sweep."""
    sweeps = float(results.iterations.mean()) if "iterations" in results else 1
    return 4 * mdp.available.sum() * (1 + 2 * sweeps)


def time_plain_vmap(mdp, learner, seeds, episodes):
    one = functools.partial(
        js.run, mdp, learner, js.adversaries.Switching(EVERY), episodes=episodes
    )
    regrets = jax.jit(jax.vmap(lambda seed: one(jax.random.key(seed)).regret))
    compiled = regrets.lower(jnp.arange(seeds)).compile()
    return best_of(lambda: compiled(jnp.arange(seeds)), enough=1)[0]


def distance_from_cpu(mdp, learner):
    """The largest difference in a seed's regret, over 50 episodes in float64."""
    call = functools.partial(js.simulate, mdp, learner, js.adversaries.Switching(5))
    with jax.enable_x64(True):
        there = call(episodes=50, seeds=64, record=1)
        with jax.default_device(jax.devices("cpu")[0]):
            here = call(episodes=50, seeds=64, record=1)
    return float(np.abs(there.regret - here.regret).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="workloads, separated by commas")
    parser.add_argument("--quick", action="store_true", help="a smoke test, with no useful figures")
    options = parser.parse_args()

    print_machine()
    bandwidth = copy_bandwidth(2**10 if options.quick else 2**28)
    print(f"Memory bandwidth: {bandwidth / 1e12:.2f} TB/s")
    print_header(
        "Workload", "Learner", "Seeds", "simulate", "vmap", "Numba", "Bandwidth", "Compile"
    )
    for label in options.only.split(",") if options.only else WORKLOADS:
        mdp, _, episodes = WORKLOADS[label]()
        seeds, episodes = (32, 10) if options.quick else (SEEDS[label], episodes)
        for name, learner in LEARNERS.items():
            compiling, seconds, results = time_simulate(mdp, learner, seeds, episodes)
            speed = seeds * episodes / seconds
            # The rivals are slower, so they get an eighth of the seeds or fewer.
            mapped = seeds // 8 * episodes / time_plain_vmap(mdp, learner, seeds // 8, episodes)
            few = usable_cores() * (1 if label in ("deep", "large") else 16)
            numba = few * episodes / time_baseline(mdp, name, few, episodes)[0]
            share = f"{speed * least_bytes(mdp, results) / bandwidth:.0%}"
            speeds = map(rate, (speed, mapped, numba))
            print_row(label, name, f"{seeds:,}", *speeds, share, f"{compiling:.0f} s")
    print("\nSeed-episodes per second. Largest difference from the CPU in a seed's regret:")
    for name, learner in LEARNERS.items():
        print(f"{name}: {distance_from_cpu(js.problems.random_layered(4, 5, 3), learner):.1e}")


if __name__ == "__main__":
    main()
