"""Random MDPs with cycles, and answers for them from NumPy, an LP and a convex solver."""

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog

import jaxssp as js

KINDS = ("continuing", "discounted", "shortest_path")
MOVES = np.array([[[0.9, 0.1], [0.2, 0.8]], [[1.0, 0.0], [0.3, 0.7]]])


def built(kind, moves, start=0, **options):
    options = {"discounted": {"discount": 0.9}, "shortest_path": {"goal": len(moves) - 1}}.get(
        kind, {}
    ) | options
    return getattr(js.MDP, kind)(moves, layout="state-first", start=start, **options)


def random_chain(kind, seed, states=8, actions=3, successors=2, periodic=False):
    """The first well-posed one. With one successor it is deterministic; some are capped."""
    rng = np.random.default_rng(seed)
    while True:
        moves = np.zeros((states, actions, states))
        for state, action in np.ndindex(states, actions):
            others = np.arange((state + 1) % 2, states, 2) if periodic else np.arange(states)
            chosen = rng.choice(others, min(successors, len(others)), replace=False)
            moves[state, action, chosen] = rng.dirichlet(np.ones(len(chosen)))
        available = (rng.random((states, actions)) < 0.8) | (np.arange(actions) == 0)
        start = np.r_[0.3, 0.7, np.zeros(states - 2)]
        try:
            mdp = built(kind, moves, start, available=available)
        except ValueError:
            continue
        if kind != "shortest_path" or seed % 2:
            return mdp
        cap = -1.3 * best_value(mdp, -np.ones(mdp.shape))
        return built(kind, moves, start, available=available, max_length=cap)


def ring(states=100, goal=18, **options):
    ahead, behind = (np.roll(np.eye(states), step, axis=1) for step in (1, -1))
    moves = np.stack([0.9 * ahead + 0.1 * behind, 0.1 * ahead + 0.9 * behind], axis=1)
    return built("shortest_path", moves, goal=goal, **options)


def going_on(mdp):
    """[S, A, S]: the chance of each next state, if the episode goes on there."""
    rows = np.asarray(mdp.probabilities[0])
    moves = rows.copy() if mdp.successors is None else np.zeros((*mdp.shape[1:], mdp.shape[1]))
    if mdp.successors is not None:
        np.add.at(moves, (*np.indices(rows.shape)[:2], mdp.successors[0]), rows)
    return moves * {"continuing": 1, "discounted": mdp.discount}.get(mdp.kind, mdp.goal == 0)


def constraints(mdp):
    """`B` and `b`, over the available pairs."""
    states, pairs = mdp.shape[1], mdp.available[0]
    rows = (np.eye(states)[:, None] - going_on(mdp))[pairs].T
    if mdp.kind == "continuing":
        return np.vstack([rows, np.ones(pairs.sum())]), np.r_[np.zeros(states), 1]
    return rows, mdp.start


def best_value(mdp, rewards):
    rows, target = constraints(mdp)
    return -linprog(-rewards[mdp.available], A_eq=rows, b_eq=target).fun


def reachable(mdp):
    """The pairs of the states that the start may lead to. Others' cycles hold no flow."""
    links = going_on(mdp).sum(axis=1) + np.eye(mdp.shape[1])
    seen = mdp.start @ np.linalg.matrix_power(links, mdp.shape[1]) > 0
    return mdp.available & (seen[:, None] | (mdp.kind == "continuing"))


def convex_projection(mdp, log_weights):
    rows, target = constraints(mdp)
    kept = (reachable(mdp) & np.isfinite(log_weights))[mdp.available]
    q, w = cp.Variable(kept.sum()), log_weights[mdp.available][kept]
    cap = [cp.sum(q) <= mdp.max_length] if np.isfinite(mdp.max_length or np.inf) else []
    divergence = -cp.sum(cp.entr(q)) - q @ (w + 1)
    problem = cp.Problem(cp.Minimize(divergence), [rows[:, kept] @ q == target, *cap])
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    found = np.zeros(mdp.shape)
    found[tuple(axis[kept] for axis in np.nonzero(mdp.available))] = q.value
    return found


def policy_values(mdp, policy, rewards):
    """The value, the states' values and the occupancy, by dense algebra."""
    policy, eye = np.asarray(policy[0], float), np.eye(mdp.shape[1])
    moves, earned = np.einsum("sa,sat->st", policy, going_on(mdp)), (policy * rewards[0]).sum(1)
    if mdp.kind != "continuing":
        visits = np.linalg.inv(eye - moves)
        values = visits @ earned
    else:
        visits = (eye + moves) / 2
        for _ in range(60):
            visits = visits @ visits
            visits /= visits.sum(axis=1, keepdims=True)
        values = np.linalg.solve(eye - moves + visits, earned - visits @ earned)
    mass = mdp.start @ visits
    return mass @ earned, values, (mass[:, None] * policy)[None]
