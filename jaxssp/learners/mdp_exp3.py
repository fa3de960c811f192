"""MDP-EXP3 (Neu, György and Szepesvári 2010): exponential weights on each state's actions."""

import math
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts, static
from jaxssp.parts import Weights

LONGEST_DEFAULT_DELAY = 64

State: TypeAlias = "Weights | Lagging"


class MDPExp3(Learner):
    """`pi(a|x)` is multiplied by `exp(eta_l Q(x, a))` after each episode. Knows the transitions.

    With full information, `Q` is the action value of its last policy. With bandit feedback
    it is minus the path's loss from that layer on, over the pair's occupancy. `alpha`, the least
    probability of visiting a state, tunes the bandit default; without it, `1 / S_l` stands in.

    On a continuing MDP it is MDP-E (Even-Dar, Kakade and Mansour 2009). With bandit feedback there
    (Neu, György, Szepesvári and Antos 2010), `Q` is that of the step's reward over its chance, and
    takes effect `delay` steps later: by default `tau ln T`, up to 64.
    """

    eta: float | None = None
    feedback: str = "full"
    eta_scale: float = 1.0
    alpha: float | None = None
    delay: int | None = static(default=None)

    knows_transitions = True
    kinds = ("layered", "continuing")

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.check_choice("MDPExp3's feedback", self.feedback, ("full", "bandit"))
        parts.check_number("MDPExp3's alpha", self.alpha, positive=True, most=1, optional=True)
        parts.whole_setting(self, "delay")

    def with_defaults(self, task: Task) -> parts.Tuned:
        if task.kind == "continuing":
            share = self.least_share(task) if self.feedback == "bandit" else None
            return parts.with_rate(self, continuing_rate(task, share))
        if self.feedback == "full":
            return parts.with_rate(self, parts.weights_rates(task.sizes))
        alpha = 1 / task.sizes.layer_sizes if self.alpha is None else self.alpha
        return parts.with_rate(self, parts.weights_rates(task.sizes, 2 * alpha / task.shape[2]))

    def init(self, task: Task, key: PRNGKeyArray) -> State:
        if task.kind == "continuing" and self.feedback == "bandit":
            return Lagging.even(task, self.delay)
        return Weights.even(task)

    def policy(self, task: Task, state: State, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.policy(task)

    @parts.compiled
    def update(self, task: Task, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        eta, own = self.with_defaults(task).eta, state.policy(task)
        if isinstance(state, Lagging):
            return state.after(task, feedback, eta, jnp.minimum(eta / self.least_share(task), 0.5))
        if self.feedback == "full":
            return state.improved(task, eta, own, feedback.signed_rewards)
        loss_to_go = jax.lax.cumsum(1 - feedback.path_rewards, reverse=True)
        chances = parts.path_occupancy(task, feedback, feedback.policy_or(own))
        return state.stepped(
            task, parts.importance_weighted(task, feedback, -eta * loss_to_go, chances)
        )

    def least_share(self, task: Task) -> parts.Number:
        """Of a pair in a continuing MDP, under uniform play."""
        return (1 / task.sizes.layer_sizes[0] if self.alpha is None else self.alpha) / task.shape[2]

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        if mdp.kind == "continuing" and self.feedback == "bandit":
            return parts.Bound.none(
                "its T^(2/3) bound is for other rates, and lacks constants here"
            )
        if mdp.kind == "continuing":
            distance, variation = np.log(sizes.actions), step_cost(mdp) * sizes.episodes
            return parts.on_kind(
                mdp, parts.trade_off(distance, self.eta, variation, parts.EVERY_RUN)
            )
        if self.feedback == "full":
            return parts.weights_bound(sizes, self.eta, parts.EVERY_RUN)
        constants = []
        for k, alpha in enumerate(parts.least_visits(mdp)):
            if alpha == 0:
                return parts.Bound.none(
                    "with bandit feedback, every policy must have a chance of visiting each "
                    f"reachable state, but some policy never visits one in layer {k}"
                )
            constants.append(2 * alpha / sizes.actions)
        return parts.weights_bound(sizes, self.eta, parts.IN_THE_MEAN, np.array(constants))


class Lagging(NamedTuple):
    """The state with bandit feedback on a continuing MDP."""

    weights: Weights
    lag: parts.Lag

    @classmethod
    def even(cls, task: Task, delay: int | None) -> Self:
        tau = -1 / jnp.log1p(-1 / parts.mixing_or_stand_in(task.mdp))
        steps = delay or jnp.ceil(tau * jnp.log(task.sizes.episodes))
        weights, most = Weights.even(task), delay or LONGEST_DEFAULT_DELAY
        return cls(weights, parts.Lag.of(task, weights.policy(task), steps, most))

    def policy(self, task: Task) -> Float[Array, "1 S A"]:
        return self.lag.policy

    def after(self, task: Task, feedback: Feedback, eta: Array, exploring: Array) -> "Lagging":
        chance = self.lag.chance(task, feedback)
        estimate = parts.importance_weighted(task, feedback, feedback.path_rewards, chance)
        weights = self.weights.improved(task, eta, self.lag.policy, estimate)
        mixed = (1 - exploring) * weights.policy(task) + exploring * Weights.even(task).policy(task)
        return Lagging(weights, self.lag.after(task, feedback, mixed))


def step_cost(mdp: MDP) -> Array:
    """What a step of MDP-E adds to its regret, over `eta`."""
    m = parts.mixing_or_stand_in(mdp)
    return (m + 1) * (m + 1 + 2 * m**2) / 8


def continuing_rate(task: Task, least_share: parts.Number | None) -> Array:
    """With full information, `least_share` is None."""
    cost = step_cost(task.mdp)
    if least_share is not None:
        cost = parts.mixing_or_stand_in(task.mdp) / least_share
    return jnp.sqrt(math.log(task.shape[2]) / (cost * task.sizes.episodes))
