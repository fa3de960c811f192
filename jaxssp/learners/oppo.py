"""OPPO (after Cai, Yang, Jin and Wang 2020): MDP-EXP3 on optimistic action values."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import Feedback, Learner, Task, parts


class State(NamedTuple):
    weights: parts.Weights
    epochs: parts.Epochs


class OPPO(Learner):
    """MDP-EXP3 on `Q = min(h, r + Pbar V + (h - 1) b / 2)`. Learns the transitions.

    `h` is the number of steps left. `Pbar` and `b` are the centre and radius of FPOP's latest ball,
    so they change only between epochs.
    """

    eta: float | None = None
    delta: float | None = None
    radius_scale: float = 1.0
    eta_scale: float = 1.0

    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.check_confidence(self)

    def with_defaults(self, task: Task) -> parts.Tuned:
        return parts.filled_in(
            parts.with_rate(self, parts.weights_rates(task.sizes)), delta=1 / task.sizes.episodes
        )

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        return State(parts.Weights.even(task), parts.Epochs.first(task))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.weights.policy(task)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        tuned, seen, h = self.with_defaults(task), state.epochs.before, task.sizes.steps_left
        radii = parts.ball_radii(task, seen.visits, tuned.delta, self.radius_scale)
        later = (h - 1)[:, None, None]
        hopes = feedback.rewards + later / 2 * jnp.where(later > 0, radii, 0)
        own = state.weights.policy(task)
        weights = state.weights.improved(task, tuned.eta, own, hopes, model=seen, ceiling=h)
        return State(weights, state.epochs.observe(task, feedback)[0])

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        return {"epochs": state.epochs.number}
