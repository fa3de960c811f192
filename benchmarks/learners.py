"""What every built-in learner costs on the small workload: L=10, S=10, A=4, dense, Switching(50).

python benchmarks/learners.py [--quick] [NAME ...]
"""

import argparse

import numpy as np
from workloads import time_simulate

import jaxssp as js

# Each learner's name, class and options, and by how much it is given fewer seeds.
LEARNERS = {
    "FPOP": ("FPOP", {}, 1),
    "FPOP, latest": ("FPOP", {"confidence": "latest"}, 1),
    "Uniform": ("Uniform", {}, 1),
    "FollowTheLeader": ("FollowTheLeader", {}, 1),
    "FPL": ("FPL", {}, 1),
    "MDPExp3": ("MDPExp3", {}, 1),
    "MDPExp3, bandit": ("MDPExp3", {"feedback": "bandit"}, 1),
    "UCRL2": ("UCRL2", {}, 1),
    "UCBVI": ("UCBVI", {}, 1),
    "ExploreThenCommit": ("ExploreThenCommit", {}, 1),
    "OPPO": ("OPPO", {}, 1),
    "OREPS": ("OREPS", {}, 1),
    "OREPS, bandit": ("OREPS", {"feedback": "bandit"}, 1),
    "REPS": ("REPS", {}, 4),
    "FeatureREPS": ("FeatureREPS", {}, 32),
    "DynamicOREPS": ("DynamicOREPS", {}, 4),
    "UCOREPS": ("UCOREPS", {}, 4),
    "UOBREPS": ("UOBREPS", {}, 4),
    "FPOP, intersection": ("FPOP", {"confidence": "intersection"}, 64),
}
FEATURES = 4


def learner_of(row, mdp):
    name, options, _ = LEARNERS[row]
    features = np.random.default_rng(0).normal(size=(*mdp.shape[:2], FEATURES))
    return getattr(js, name)(*[features] * (name == "FeatureREPS"), **options)


def measure(mdp, learner, episodes, seeds):
    """Microseconds per seed-episode, seconds to compile, and the solver's mean iterations."""
    compiling, seconds, results = time_simulate(mdp, learner, seeds, episodes)
    iterations = float(results.iterations.mean()) if "iterations" in results else None
    return 1e6 * seconds / (episodes * seeds), compiling, iterations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test on a tiny problem")
    parser.add_argument("names", nargs="*", help="the rows to measure beside FPOP; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(LEARNERS):
        parser.error(f"there is no row {unknown.pop()!r}; the rows are {'; '.join(LEARNERS)}")
    shape, episodes, seeds = ((2, 3, 2), 20, 2) if arguments.quick else ((10, 10, 4), 2000, 256)
    mdp = js.problems.random_layered(*shape)

    print(f"{mdp}, {episodes:,} episodes, wall time on all cores\n")
    print("| Learner | Seeds | µs per seed-episode | Times FPOP | Compile, s | Iterations |")
    print("|---|---:|---:|---:|---:|---:|")
    costs = {}
    for row in dict.fromkeys(["FPOP", *(arguments.names or LEARNERS)]):
        learner, count = learner_of(row, mdp), max(seeds // LEARNERS[row][2], 2)
        costs[row], compiling, iterations = measure(mdp, learner, episodes, count)
        solver = "" if iterations is None else f"{iterations:.1f}"
        print(
            f"| {row} | {count} | {costs[row]:.2f} | {costs[row] / costs['FPOP']:.2f} | "
            f"{compiling:.1f} | {solver} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
