"""The true transitions stay in FPOP's confidence sets at least as often as promised."""

import itertools

import jax
import numpy as np
import pytest
from cases import problem

import jaxssp as js
from jaxssp.game.episode import Game, Setup

MDP, SEEDS, EPISODES, DELTA = problem("dense"), 200, 500, 0.05
TRUTH = np.asarray(MDP.probabilities)[..., None]


def in_balls(sets):
    return abs(sets.balls.center - TRUTH).sum(axis=3) <= sets.balls.radius


def in_intersections(sets):
    # A ball that was left out may have missed the truth.
    members = np.array(list(itertools.product([0, 1], repeat=3)))[:, ::-1]
    masses = np.einsum("uk,lsakr->lusar", members, TRUTH).reshape(3, 8, -1, 1)
    return (masses >= sets.floors - 1e-6) & (sets.refused == 0)


@jax.jit(static_argnums=1)
def always_covered(setup, covers):
    game = Game.of(setup)

    def step(state, episode):
        state = game.play(state, episode)
        return state, covers(state.learner.epoch.sets).all(axis=(0, 1, 2))

    return jax.lax.scan(step, game.begin(setup.seeds), np.arange(EPISODES))[1].all(axis=0)


@pytest.mark.parametrize(
    ("confidence", "covers"), [("nested", in_balls), ("intersection", in_intersections)]
)
def test_coverage(confidence, covers):
    seeds = np.array([[0] * SEEDS, range(SEEDS)], np.uint32)

    def coverage(scale):
        learner = js.FPOP(delta=DELTA, radius_scale=scale, confidence=confidence)
        bounds = np.array([[0.0], [1.0]])
        setup = Setup.of(MDP, learner, js.adversaries.Switching(50), EPISODES, bounds, seeds)
        return np.mean(always_covered(setup, covers))

    assert coverage(1) >= 1 - DELTA
    assert coverage(0.1) < 0.5  # so the check can fail
