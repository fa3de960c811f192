"""UOB-REPS (Jin, Jin, Luo, Sra and Yu 2020): bandit feedback and unknown transitions."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import Feedback, Learner, Task, parts


class State(NamedTuple):
    descent: parts.SetDescent
    epochs: parts.Epochs
    boxes: parts.Boxes


class UOBREPS(Learner):
    """`q(x, a, x')` becomes the projection of `q exp(eta g)`. Sees only its own path.

    On the path, `g` is minus the loss over `u + gamma`, where `u` is the largest occupancy that
    the policy has under any model in the confidence boxes. They fail with a probability of the
    order of `delta`, and `radius_scale` multiplies their widths.
    """

    eta: float | None = None
    delta: float | None = None
    radius_scale: float = 1.0
    eta_scale: float = 1.0
    gamma: float | None = None

    feedback = "bandit"
    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.check_confidence(self)
        parts.check_number("UOBREPS's gamma", self.gamma, optional=True)

    def with_defaults(self, task: Task) -> parts.Tuned:
        sizes, pairs = task.sizes, task.sizes.states * task.shape[2]
        tuned = parts.filled_in(self, delta=1 / sizes.episodes)
        log_term = jnp.log(sizes.depth * pairs) - jnp.log(tuned.delta)
        rate = jnp.sqrt(sizes.depth * log_term / (sizes.episodes * pairs))
        return parts.with_rate(parts.filled_in(tuned, gamma=rate), rate)

    def boxes(self, task: Task, counts: parts.Counts) -> parts.Boxes:
        """Empirical Bernstein intervals. An unvisited row allows every distribution."""
        center, visits = counts.frequencies(task), counts.visits[..., None].astype(float)
        log_term = parts.log_term(task.sizes, self.with_defaults(task).delta)
        per_visit = log_term / jnp.maximum(visits - 1, 1)
        width = self.radius_scale * (2 * jnp.sqrt(center * per_visit) + 14 / 3 * per_visit)
        width = jnp.where(visits > 0, width, 1)
        return parts.Boxes(center - width, center + width)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        epochs = parts.Epochs.first(task, dense=True)
        return State(
            parts.SetDescent.at_greatest_entropy(task), epochs, self.boxes(task, epochs.before)
        )

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.descent.policy(task)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        tuned, played = self.with_defaults(task), feedback.policy_or(state.descent.policy(task))
        chances = parts.upper_occupancy(task, feedback, played, state.boxes) + tuned.gamma
        gains = parts.importance_weighted(task, feedback, feedback.path_rewards - 1, chances)
        epochs, ended = state.epochs.observe(task, feedback)
        boxes = parts.when(ended, lambda: self.boxes(task, epochs.before), state.boxes)
        return State(state.descent.stepped(task, tuned.eta * gains, boxes), epochs, boxes)

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        return {"epochs": state.epochs.number, "iterations": state.descent.iterations}
