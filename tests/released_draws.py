"""Numbers that depend on every kind of draw. `stored/draws-1.json` has those of version 0.1.0."""

import jax
import numpy as np
import pandas as pd

import jaxssp as js


def draws():
    grid, key = js.problems.grid(2, 3), jax.random.key(7)
    roads = pd.DataFrame({"from": [0, 0, 1], "to": [1, 2, 2], "time": [1.0, 3.0, 1.0]})
    games = {
        "Switching": (grid, js.adversaries.Switching(2)),
        "Drifting": (grid, js.adversaries.Drifting(2)),
        "Bernoulli": (grid, js.adversaries.Bernoulli(np.full(grid.shape, 0.4))),
        "hidden_arm": js.problems.hidden_arm(2, 3, gap=0.4),
        "coin_flips": js.problems.coin_flips(4),
        "routing": js.problems.routing(roads, 0, 2, congestion=2.0, every=2),
    }
    learners = {
        "FPL": js.FPL(0.5),
        "FPOP": js.FPOP(0.5, radius_scale=0.1),
        "MDPExp3": js.MDPExp3(0.3, "bandit"),
    }
    with jax.enable_x64(True):
        results = js.simulate(
            *games["Drifting"][:1], learners, games["Drifting"][1], episodes=40, seeds=4, record=2
        )
        found = {name: results.regret.sel(learner=name).values.tolist() for name in learners}
        for name, (mdp, adversary) in games.items():
            found[name] = np.asarray(
                _third_rewards(js.Task(mdp, adversary, episodes=9), adversary, key)
            ).tolist()
    return found


@jax.jit
def _third_rewards(task, adversary, key):
    return adversary.rewards(task, adversary.init(task, key), np.int32(3), key)
