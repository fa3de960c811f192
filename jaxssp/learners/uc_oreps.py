"""UC-O-REPS (Rosenberg and Mansour 2019): O-REPS over the models in the confidence sets."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts


class State(NamedTuple):
    descent: parts.SetDescent
    epochs: parts.Epochs


class UCOREPS(Learner):
    """`q(x, a, x')` becomes the projection of `q exp(eta r)`. Learns the transitions.

    The projection keeps each row in an L1 ball around the moves seen before this epoch. The balls
    and the epochs are FPOP's: they fail with probability `delta`, and `radius_scale` multiplies
    their radii.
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
        sizes = task.sizes
        entropy = jnp.log(sizes.layer_sizes * sizes.actions * sizes.next_layer_sizes).sum()
        rate = jnp.sqrt(8 * entropy / (sizes.depth * sizes.episodes))
        return parts.filled_in(parts.with_rate(self, rate), delta=1 / task.sizes.episodes)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        return State(
            parts.SetDescent.at_greatest_entropy(task), parts.Epochs.first(task, dense=True)
        )

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.descent.policy(task)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        tuned, (epochs, _) = self.with_defaults(task), state.epochs.observe(task, feedback)
        radii = parts.ball_radii(task, epochs.before.visits, tuned.delta, self.radius_scale)
        balls = parts.Balls(epochs.before.frequencies(task), radii)
        return State(
            state.descent.stepped(task, tuned.eta * feedback.signed_rewards, balls), epochs
        )

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        return {"epochs": state.epochs.number, "iterations": state.descent.iterations}

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        """Mirror descent's regret, the model's error, and the chance that a ball fails."""
        if self.radius_scale < 1:
            return parts.Bound.none(
                "with radius_scale below 1 the balls may miss the true transitions"
            )
        entropy = np.log(sizes.layer_sizes * sizes.actions * sizes.next_layer_sizes).sum()
        steps, delta = sizes.depth * sizes.episodes, np.float64(self.delta)
        descent = parts.trade_off(entropy, self.eta, steps / 8, parts.IN_THE_MEAN)
        if descent.value is None:
            return descent
        log_term = np.log(sizes.episodes * sizes.states * sizes.actions / delta)
        first = self.radius_scale * np.sqrt(2 * sizes.next_layer_sizes * log_term)
        radii = (1 + np.sqrt(2)) * first * np.sqrt(sizes.layer_pairs * sizes.episodes)
        error = ((sizes.steps_left - 1) * radii)[sizes.next_layer_sizes > 1].sum()
        return descent._replace(value=descent.value + error + delta * steps)
