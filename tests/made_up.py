"""Results with chosen numbers, for the tests of what shows them."""

import numpy as np
import xarray as xr


def results_of(regret, learners=("A", "B"), knows=None, sweep=None):
    """`regret` is `[learner, *sweep, seed, episode]`, recorded every 10 episodes."""
    regret, sweep = np.asarray(regret, float), sweep or {}
    dims = ("learner", *sweep, "seed", "episode")
    coordinates = {
        "learner": list(learners),
        **sweep,
        "seed": np.arange(regret.shape[-2]),
        "episode": 10 * np.arange(1, regret.shape[-1] + 1),
        "knows_transitions": ("learner", knows or [True] * len(learners)),
    }
    attributes = {"episodes": 10 * regret.shape[-1], "precision": "float32", "bounds": [0, 1]}
    variables = {"regret": (dims, regret), "reward": (dims, 100 - regret)}
    return xr.Dataset(variables, coordinates, attributes)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)
