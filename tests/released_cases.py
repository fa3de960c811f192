"""The experiments in stored/released-0.1.0, which that version ran for seeds 0 and 1.

Those files hold a digest of the source of these classes, so never edit them.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxssp as js

ARMS = js.MDP.from_layers([np.ones((1, 2, 1))])
GREED = 2.0


def greedy(totals):
    return jax.nn.softmax(GREED * totals)


class Greedy(js.Learner):
    def init(self, task, key):
        return jnp.zeros(task.shape)

    def policy(self, task, state, key):
        return greedy(state)

    def update(self, task, state, feedback, key):
        return state + feedback.rewards


class Slower(js.MDPExp3):
    eta_scale = 0.5


class Noise(js.Adversary):
    bounds = (0.0, 2.0)

    def rewards(self, task, state, episode, key):
        return 2 * jax.random.uniform(key, task.shape, jnp.float32)


def play(mdp, adversary, learners=None, **options):
    return js.simulate(mdp, learners or js.MDPExp3(), adversary, episodes=6, record=2, **options)


def own(**options):
    return play(ARMS, Noise(), {"Greedy": Greedy(), "Slower": Slower()}, **options)


def fixed(rewards, given, **options):
    return play(ARMS, js.adversaries.Fixed([[rewards]], **given), **options)


def routing(given, times=(0.2, 0.4), **options):
    links = pd.DataFrame({"from": "a", "to": "b", "time": times})
    return play(*js.problems.routing(links, "a", "b", **given), **options)


def control(given, **options):
    return play(*js.problems.control(np.linspace(0.1, 0.3, 6), 0, 0.4, 3, 1, **given), **options)


SWEEP = {"adversary.congestion": [1.0, 2.0]}
# Each takes the arguments that give the bounds, and then those of `simulate`.
CASES = {
    "wide": lambda given, **options: fixed([0.2, 0.7], given, **options),
    "narrow": lambda given, **options: fixed([0.5, 0.59], given, **options),
    "losses": lambda given, **options: fixed([-0.4, -0.6], given, **options),
    "routing": routing,
    "control": control,
    "long-roads": lambda given, **options: routing(given, (2, 4), sweep=SWEEP, **options),
    # The old and the new rule agree on the widest of these bounds, but not on each.
    "swept-roads": lambda given, **options: routing(
        given, (0.0, 0.5), sweep={"adversary.congestion": [1.0, 4.0]}, **options
    ),
}
