"""MDPs with cycles: O-REPS on the ring beside cvxpy, and `plan` beside QuantEcon.

python benchmarks/cycles.py

QuantEcon must be installed. In the timings, every seed has costs of its own, so that no two
runs share work.
"""

import time

import cvxpy as cp
import jax
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from workloads import best_of, print_header, print_machine, print_row, time_simulate

import jaxssp as js

EPISODES, SEEDS = 1000, 256
ETA, CAP = EPISODES**-0.5, 25 * EPISODES**0.25
STATES, ACTIONS, SUCCESSORS = 10_000, 4, 3


def ring():
    ahead, behind = (np.roll(np.eye(100), step, axis=1) for step in (1, -1))
    moves = np.stack([0.9 * ahead + 0.1 * behind, 0.1 * ahead + 0.9 * behind], axis=1)
    return js.MDP.shortest_path(moves, layout="state-first", start=0, goal=18, max_length=CAP)


def cvxpy_step(mdp, steps=30):
    """The median seconds of a step, with the problem compiled once, and its distance from ours."""
    pairs, going_on = mdp.available[0], np.asarray(mdp.dense_transitions()[0], float) * ~mdp.goal
    flows = sparse.csr_array((np.eye(100)[:, None] - going_on)[pairs].T[~mdp.goal])
    q, w = cp.Variable(pairs.sum()), cp.Parameter(pairs.sum())
    divergence = -cp.sum(cp.entr(q)) - q @ w - cp.sum(q)
    balanced = [flows @ q == mdp.start[~mdp.goal], cp.sum(q) <= CAP]
    problem, rng = cp.Problem(cp.Minimize(divergence), balanced), np.random.default_rng(0)
    logs, costs, seconds = np.zeros(mdp.shape), rng.integers(2, size=pairs.sum()), []
    for _ in range(steps):
        w.value = logs[0, pairs] = 0 * costs if q.value is None else np.log(q.value) - ETA * costs
        started = time.perf_counter()
        problem.solve()
        seconds.append(time.perf_counter() - started)
    ours = js.project(mdp, logs).occupancy[0, pairs]
    return np.median(seconds), np.abs(ours - q.value).sum() / q.value.sum()


def on_the_ring():
    mdp, costs = ring(), js.adversaries.Losses(js.adversaries.Switching(50))
    theirs, distance = cvxpy_step(mdp)
    print_header("Ring", "µs per seed and step", "cvxpy / ours", "Compile, s")
    print_row(f"cvxpy, within {distance:.0e} of `project`", f"{1e6 * theirs:,.0f}", "", "")
    for seeds in SEEDS, 1:
        compiling, seconds, _ = time_simulate(mdp, js.OREPS(ETA), seeds, EPISODES, costs)
        each = seconds / (seeds * EPISODES)
        print_row(
            f"O-REPS, {seeds} seeds",
            f"{1e6 * each:.1f}",
            f"{theirs / each:.0f}",
            f"{compiling:.1f}",
        )


def pynol():
    """The grid and the ring of PyNOL's applications/online_mdp, and their total costs."""
    cells = np.arange(100)
    right = np.where(cells % 10 < 9, cells + 1, cells + 10)
    down = np.where(cells < 90, cells + 10, cells + 1)
    right, down = (np.eye(100)[np.minimum(x, 99)] for x in (right, down))
    moves = np.stack([0.9 * right + 0.1 * down, 0.1 * right + 0.9 * down], axis=1)
    grid = js.MDP.shortest_path(moves, layout="state-first", start=0, goal=99)
    draws = np.random.RandomState(0)
    free = np.repeat([draws.randint(2, size=(1, 100)) for _ in range(20)], 50, axis=0)
    trading = np.broadcast_to((np.arange(EPISODES) // 50 % 2)[:, None, None], free.shape)
    learners = {"O-REPS": js.OREPS(ETA, prior=-1.0), "DynamicOREPS": js.DynamicOREPS()}
    print_header("Total cost", *learners)
    for name, mdp, actions in ("Grid", grid, free), ("Ring", ring(), trading):
        costs = js.adversaries.Replay(1.0 * (actions[..., None] != np.arange(2)))
        results = js.simulate(mdp, learners, js.adversaries.Losses(costs), record=1)
        print_row(name, *(f"{-x:,.2f}" for x in results.reward.values.ravel()))


def large_problem(reach):
    """Each row has its successors within `reach` of its state."""
    rng, shape = np.random.default_rng(0), (STATES, ACTIONS, SUCCESSORS)
    following = (np.arange(STATES)[:, None, None] + rng.integers(-reach, reach + 1, shape)) % STATES
    entries = np.arange(STATES * ACTIONS).repeat(SUCCESSORS), following.ravel()
    rows = sparse.csr_array((rng.dirichlet(np.ones(SUCCESSORS), shape[:2]).ravel(), entries))
    return rows, rng.random(shape[:2])


def planning():
    print_header("Successors", "Discount", "`plan`, ms", "Its error", "QuantEcon, ms", "Its error")
    for name, reach in ("anywhere", STATES // 2), ("within 5", 5):
        rows, rewards = large_problem(reach)
        for discount in 0.9, 0.99:
            by_action = [rows[a::ACTIONS] for a in range(ACTIONS)]
            mdp = js.MDP.discounted(by_action, layout="action-first", discount=discount, start=0)
            given = jax.device_put((mdp, rewards))
            js.plan(*given)
            seconds, ours = best_of(lambda given=given: js.plan(*given), most=20)
            pairs = np.divmod(np.arange(STATES * ACTIONS), ACTIONS)
            rival = DiscreteDP(rewards.ravel(), sparse.csr_matrix(rows), discount, *pairs)
            exact = rival.solve("mpi", epsilon=1e-9, max_iter=10**5).v
            # Its policy iteration takes minutes where a sparse factorisation fills in.
            timings = {
                method: best_of(lambda m=method, dp=rival: dp.solve(m, max_iter=10**5).v, most=20)
                for method in ("mpi", "vi", "pi")[: 2 + (reach < 100)]
            }
            method = min(timings, key=lambda method: timings[method][0])
            errors = (
                f"{np.abs(x - exact).max():.0e}" for x in (ours.values[0], timings[method][1])
            )
            best = f"{1e3 * timings[method][0]:.1f} ({method})"
            print_row(name, discount, f"{1e3 * seconds:.1f}", next(errors), best, next(errors))


if __name__ == "__main__":
    print_machine()
    pynol()
    on_the_ring()
    planning()
