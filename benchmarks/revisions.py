"""Every learner beside an earlier revision, and users' learners beside the built-in ones.

python benchmarks/revisions.py [--against REVISION_OR_FOLDER] [--shapes dense,grid] [NAME ...]

Each revision has a process of its own, and the two take turns at each row.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
RELEASED = "a3d379c"
# Each shape's workload, and its seeds and episodes for the cheapest learners.
SHAPES = {"dense": ("small", 256, 1000), "grid": ("grid", 256, 1000), "deep": ("deep", 128, 50)}
# A user's learner, the built-in one that it is compared with, and the most that it may cost.
USERS = {
    "ShortExp3": ("MDPExp3", 2),
    "ShortLeader": ("FollowTheLeader", 1.5),
    "ColdOREPS": ("OREPS", 4),
    **{f"{name}, copied": (name, 1) for name in ("MDPExp3", "OREPS", "FPOP")},
}
# Their rows have 64 next states each, for every one of 51,200 pairs.
TOO_SLOW = {("deep", row) for row in ("UCOREPS", "UOBREPS", "FeatureREPS")}
TURNS = 3


def serve():
    """Answer each line of input, a shape and a row, with its timings."""
    import learners
    import users
    from workloads import EVERY, WORKLOADS

    import jaxssp as js

    copied = functools.cache(users.copied)
    for line in sys.stdin:
        shape, row, seeds, episodes = json.loads(line)
        mdp = WORKLOADS[SHAPES[shape][0]]().mdp
        if row.endswith("copied"):
            learner = copied(getattr(js, USERS[row][0]))()
        elif row in USERS:
            rival = learners.learner_of(USERS[row][0], mdp)
            tuned = rival.with_defaults(js.Task(mdp, rival, episodes=episodes))
            learner = getattr(users, row)(
                *[float(np.mean(tuned.eta))] if hasattr(rival, "eta") else []
            )
        else:
            learner = learners.learner_of(row, mdp)
        started = time.perf_counter()
        options = {"episodes": episodes, "seeds": seeds, "record": 1, "progress": False}
        results = js.simulate(mdp, learner, js.adversaries.Switching(EVERY), **options)
        print(
            json.dumps([time.perf_counter() - started, results.regret.values.ravel().tolist()]),
            flush=True,
        )


class Revision:
    def __init__(self, folder):
        self.process = subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.play("dense", "Uniform", 2, 2)  # so that no row pays for the imports

    def play(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def in_turns(*sides):
    """For each side: the seconds of a warm call and of compiling, and the regrets."""
    first, *others = (
        [revision.play(*request) for revision, request in sides] for _ in range(1 + TURNS)
    )
    warm = np.min([[seconds for seconds, _ in turn] for turn in others], axis=0)
    return [
        (best, cold - best, np.array(regrets))
        for best, (cold, regrets) in zip(warm, first, strict=True)
    ]


def checked_out(revision, folder):
    if Path(revision).is_dir():
        return Path(revision).resolve()
    archive = subprocess.run(
        ["git", "archive", revision, "jaxssp"], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def main():
    from learners import LEARNERS
    from workloads import print_header, print_row, rate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=RELEASED, help="a git revision, or a checkout")
    parser.add_argument("--shapes", default=",".join(SHAPES))
    parser.add_argument("--seeds", type=int, default=1, help="times as many, to fill a GPU")
    parser.add_argument("names", nargs="*", default=[*LEARNERS, *USERS], help="the rows")
    options = parser.parse_args()

    def request(shape, row):
        _, seeds, episodes = SHAPES[shape]
        fewer = LEARNERS[USERS[row][0] if row in USERS else row][2]
        return (
            shape,
            row,
            options.seeds * max(seeds // fewer**2, 128 // fewer),
            max(episodes // min(fewer, 10), 10),
        )

    with tempfile.TemporaryDirectory() as folder:
        before, now = Revision(checked_out(options.against, folder)), Revision(ROOT)
        rows = [(shape, row) for shape in options.shapes.split(",") for row in options.names]
        print_header(
            "Shape", "Learner", "Before", "Now", "Time", "Compile, s", "Median change in regret"
        )
        ratios = []
        for shape, row in (x for x in rows if x[1] in LEARNERS and x not in TOO_SLOW):
            asked = request(shape, row)
            old, new = in_turns((before, asked), (now, asked))
            ratios.append((new[0] / old[0], new[1] / old[1]))
            speeds = (rate(asked[2] * asked[3] / side[0]) for side in (old, new))
            change = np.median(np.abs(new[2] - old[2]))
            print_row(
                shape,
                row,
                *speeds,
                f"{ratios[-1][0]:.2f}",
                f"{old[1]:.1f}, {new[1]:.1f}",
                f"{change:.0e}",
            )
        if ratios:
            print(
                "\nGeometric means: time {:.2f}, compilation {:.2f}".format(
                    *np.exp(np.log(ratios).mean(axis=0))
                )
            )

        print_header("Shape", "A user's learner", "Speed", "Times the built-in's time", "Target")
        for shape, row in (x for x in rows if x[1] in USERS):
            rival, target = USERS[row]
            *_, seeds, episodes = request(shape, row)
            if shape != "deep" and rival != "OREPS":  # else the call's fixed cost would decide
                episodes *= 8
            asked = shape, row, seeds, episodes
            ours, theirs = in_turns((now, (shape, rival, seeds, episodes)), (now, asked))
            print_row(
                shape,
                row,
                rate(asked[2] * asked[3] / theirs[0]),
                f"{theirs[0] / ours[0]:.2f}",
                target,
            )


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else main()
