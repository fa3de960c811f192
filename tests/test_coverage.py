"""The true transitions stay in the confidence sets at least as often as promised."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from cases import problem

import jaxssp as js

MDP, SEEDS, EPISODES, DELTA = problem("dense"), 200, 1000, 0.05
TRUTH = np.asarray(MDP.probabilities)


def in_balls(state):
    balls = state.sets.rows
    return abs(balls.center - TRUTH).sum(axis=3) <= balls.radius


def in_intersections(state):
    # A ball that was left out may have missed the truth.
    members = np.array(list(itertools.product([0, 1], repeat=3)))[:, ::-1]
    masses = np.einsum("uk,lsak->lusa", members, TRUTH).reshape(3, 8, -1)
    return (masses >= state.sets.rows.floors - 1e-6) & (state.sets.rows.refused == 0)


def in_boxes(state):
    low, high = state.boxes
    return ((low <= TRUTH) & (high >= TRUTH)) | ~MDP.available[..., None]


class Watched(js.Learner):
    """Reports whether the learner that it holds has always covered the truth."""

    inner: js.Learner
    covers: object
    feedback: str = "full"

    def init(self, task, key):
        return self.inner.init(task, key), jnp.array(True)

    def policy(self, task, state, key):
        return self.inner.policy(task, state[0], key)

    def update(self, task, state, feedback, key):
        inner = self.inner.update(task, state[0], feedback, key)
        return inner, state[1] & self.covers(inner).all()

    def diagnostics(self, task, state):
        return {"covered": state[1]}


@pytest.mark.parametrize(
    ("learner", "covers", "narrow"),
    [
        (js.FPOP(delta=DELTA), in_balls, 0.1),
        (js.FPOP(delta=DELTA, confidence="intersection"), in_intersections, 0.1),
        (js.UOBREPS(delta=DELTA), in_boxes, 0.01),
    ],
    ids=["balls", "intersections", "boxes"],
)
def test_coverage(learner, covers, narrow):
    watched, sweep = Watched(learner, covers, learner.feedback), {"radius_scale": [1, narrow]}
    options = {"episodes": EPISODES, "seeds": SEEDS, "record": 1, "sweep": sweep}
    covered = js.simulate(MDP, watched, js.adversaries.Switching(50), **options).covered
    assert covered.sel(radius_scale=1).mean() >= 1 - DELTA
    assert covered.sel(radius_scale=narrow).mean() < 0.5  # so the check can fail
