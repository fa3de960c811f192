"""Stepping a learner by hand."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
from jaxtyping import PRNGKeyArray

from jaxssp.core.checks import is_traced
from jaxssp.core.types import PyTree
from jaxssp.model.cycles import WITH_PATHS
from jaxssp.model.task import HiddenError, Task
from jaxssp.parts.arguments import Visits, check_on_the_mdp

Update = TypeVar("Update", bound=Callable[..., object])


def compiled(update: Update) -> Update:
    """A decorator for `update`, which makes it quick to call by hand. `simulate` needs none.

    It is `jax.jit`, but to read a path that leaves the MDP is still an error, and a subclass, whose
    helpers may read variables that change, gets the plain method.
    """
    jitted = jax.jit(update)

    @functools.wraps(update)
    def method(
        self: object, task: Task, state: PyTree, feedback: Visits, key: PRNGKeyArray
    ) -> object:
        if vars(type(self)).get("update") is not method or is_traced(self, task, state, feedback):
            return update(self, task, state, feedback, key)
        try:
            if task.kind in WITH_PATHS:
                check_on_the_mdp(task, feedback)
        except (HiddenError, TypeError, ValueError):
            # That matters only if a part reads the path, and then it raises.
            return update(self, task, state, feedback, key)
        return jitted(self, task, state, feedback, key)

    return cast(Update, method)
