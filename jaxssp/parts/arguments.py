"""Checks of what a learner hands to a part."""

from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.core.checks import as_float, check_shape, float_array, is_traced
from jaxssp.model.task import Task, outline_of
from jaxssp.solvers.paths import Path

OFF_THE_MDP = "a path made a move that the task's MDP does not have"


class Visits(Protocol):
    """A `Path`, or the `Feedback` that holds one."""

    @property
    def states(self) -> Int[Array, " L"]: ...
    @property
    def actions(self) -> Int[Array, " L"]: ...


def table(name: str, task: Task, value: ArrayLike) -> Float[Array, "L S A"]:
    return float_array(name, value, task.shape, "L, S, A")


def by_layer(name: str, task: Task, value: ArrayLike | None) -> Float[Array, " L"]:
    """One number, or one for each layer."""
    if value is None:
        raise TypeError(f"{name} is None: fill in the default with the learner's with_defaults")
    if jnp.ndim(value):
        return float_array(name, value, task.shape[:1], "L")
    return jnp.broadcast_to(as_float(value), task.shape[:1])


def check_on_the_mdp(task: Task, path: Visits) -> None:
    """Refuse a path that is not one pair of each layer, as far as it is not traced."""
    for name, indices in ("states", path.states), ("actions", path.actions):
        check_shape(f"the path's {name}", np.shape(indices), task.shape[:1], "L")
        if not jnp.issubdtype(kind := jnp.result_type(indices), jnp.integer):
            raise TypeError(f"the path's {name} must be integers, not {kind}")
    available = outline_of(task).available
    if is_traced(available, path.states, path.actions):
        return
    pairs = np.asarray([path.states, path.actions])
    nearest = np.clip(pairs, 0, np.array(task.shape[1:])[:, None] - 1)
    exists = (pairs == nearest).all(axis=0) & np.asarray(available)[
        np.arange(task.shape[0]), *nearest
    ]
    if not exists.all():
        k = exists.argmin()
        raise ValueError(
            f"the path is in layer {k} at state {pairs[0, k]}, action {pairs[1, k]}, which "
            "does not exist"
        )


def checked_path(task: Task, path: Visits) -> tuple[Path, Bool[Array, ""]]:
    """A path that is safe to index with, and whether it is the one given."""
    check_on_the_mdp(task, path)
    widths = np.array(outline_of(task).widths, np.int32)
    states, actions = jnp.asarray(path.states, jnp.int32), jnp.asarray(path.actions, jnp.int32)
    inside = (states >= 0) & (states < widths) & (actions >= 0) & (actions < task.shape[2])
    return Path(jnp.where(inside, states, 0), jnp.where(inside, actions, 0)), inside.all()
