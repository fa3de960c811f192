"""REPS with a hard limit on the KL divergence of each step."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import Feedback, Learner, Task, parts


class State(NamedTuple):
    descent: parts.Descent
    # Of the last step.
    eta: Float[Array, ""]
    divergence: Float[Array, ""]


class REPS(Learner):
    """The O-REPS step whose `eta` makes `KL(new q | q)`, summed over layers, equal `epsilon`.

    Where even `eta = 100` stays within the limit, it takes that step. It has full information and
    knows the transitions. Its regret can be linear, since faint rewards move it as far as strong
    ones.
    """

    epsilon: float | None = None

    knows_transitions = True
    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_number("REPS's epsilon", self.epsilon, positive=True, optional=True)

    def with_defaults(self, task: Task) -> parts.Tuned:
        return parts.filled_in(self, epsilon=task.sizes.entropy / task.sizes.episodes)

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        return State(parts.Descent.at_greatest_entropy(task), jnp.zeros(()), jnp.zeros(()))

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.descent.policy(task)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        epsilon = self.with_defaults(task).epsilon
        # For rewards with a variance of 1/8, the divergence is about L eta^2 / 16.
        guess = jnp.where(state.eta > 0, state.eta, 4 * jnp.sqrt(epsilon / task.shape[0]))
        return State(*state.descent.stepped_within(task, feedback.signed_rewards, epsilon, guess))

    def diagnostics(self, task: Task, state: State) -> dict[str, ArrayLike]:
        iterations = state.descent.iterations
        return {"iterations": iterations, "step_size": state.eta, "step_kl": state.divergence}
