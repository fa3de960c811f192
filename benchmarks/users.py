"""Learners as a user would first write them: on the pure functions, with no parts."""

import importlib.util
import inspect
import shutil
import sys
import tempfile

import jax
import jax.numpy as jnp

import jaxssp as js


class ShortExp3(js.Learner):
    eta: float = 0.03
    knows_transitions = True

    def init(self, task, key):
        return jnp.zeros(task.shape)

    def policy(self, task, state, key):
        return jax.nn.softmax(state, where=task.available)

    def update(self, task, state, feedback, key):
        played = js.evaluate(task.mdp, feedback.policy, feedback.rewards)
        return state + self.eta * played.action_values


class ShortLeader(js.Learner):
    knows_transitions = True

    def init(self, task, key):
        return jnp.zeros(task.shape)

    def policy(self, task, state, key):
        return js.plan(task.mdp, state).policy

    def update(self, task, state, feedback, key):
        return state + feedback.rewards


class ColdOREPS(js.Learner):
    eta: float = 0.03
    knows_transitions = True

    def init(self, task, key):
        return js.project(task.mdp, jnp.zeros(task.shape))

    def policy(self, task, state, key):
        return state.policy

    def update(self, task, state, feedback, key):
        return js.project(task.mdp, state.log_occupancy + self.eta * feedback.rewards)


def copied(cls):
    """A built-in class, from a copy of its file outside the package."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(inspect.getfile(cls), folder)
        spec = importlib.util.spec_from_file_location(f"copy_of_{cls.__name__}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return getattr(module, cls.__name__)
