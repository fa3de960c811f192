"""O-REPS (Zimin and Neu 2013): online mirror descent on the occupancy polytope."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import MDP, Feedback, Learner, Task, parts
from jaxssp.parts import Descent


class OREPS(Learner):
    """`q` becomes the projection of `q exp(eta g)` after each episode. Knows the transitions.

    With full information, `g` is the rewards. With bandit feedback it is minus the loss over the
    occupancy on the path, and 0 elsewhere. The first `q` is the projection of `exp(prior)`,
    which is a number or `[L, S, A]`; by default, the occupancy of greatest entropy. With full
    information it plays on every kind of MDP.
    """

    eta: float | None = None
    feedback: str = "full"
    eta_scale: float = 1.0
    prior: Float[ArrayLike, "..."] | None = None

    knows_transitions = True

    def __post_init__(self) -> None:
        parts.check_rate(self)
        parts.check_choice("OREPS's feedback", self.feedback, ("full", "bandit"))

    def check_plays_on(self, kind: str) -> None:
        if self.feedback == "bandit" and kind != "layered":
            raise ValueError(
                "OREPS with bandit feedback needs a layered MDP. On a continuing one, take "
                'MDPExp3(feedback="bandit") or UCRL2; other kinds have no path'
            )
        super().check_plays_on(kind)

    def with_defaults(self, task: Task) -> parts.Tuned:
        distance, variation = self.trade_off(task.mdp, task.sizes)
        return parts.with_rate(self, jnp.sqrt(distance / (variation * task.sizes.episodes)))

    def init(self, task: Task, key: PRNGKeyArray) -> Descent:
        return Descent.at(task, self.prior)

    def policy(self, task: Task, state: Descent, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.policy(task)

    @parts.compiled
    def update(self, task: Task, state: Descent, feedback: Feedback, key: PRNGKeyArray) -> Descent:
        if self.feedback == "full":
            gains = feedback.signed_rewards
        else:
            chances = parts.path_occupancy(task, feedback, feedback.policy_or(state.policy(task)))
            gains = parts.importance_weighted(task, feedback, feedback.path_rewards - 1, chances)
        return state.stepped(task, self.with_defaults(task).eta * gains)

    def diagnostics(self, task: Task, state: Descent) -> dict[str, ArrayLike]:
        return {"iterations": state.iterations}

    def trade_off(self, mdp: MDP, sizes: parts.Sizes) -> tuple[Array, Array | float]:
        """Regret is about `distance / eta + eta T variation`. Returns those two."""
        pairs = sizes.layer_pairs.sum()
        if mdp.kind == "layered":
            return sizes.entropy, sizes.depth / 8 if self.feedback == "full" else pairs / 2
        if mdp.kind == "continuing":
            return sizes.entropy, (1 + 2 * parts.mixing_or_stand_in(mdp)) / 8
        length = parts.longest_episode(mdp, stand_in=pairs)
        if mdp.kind == "discounted":
            return length * sizes.entropy, length / 8
        return length * (1 + jnp.log(pairs * length)), length / 2

    def unit_bound(self, mdp: MDP, sizes: parts.Sizes) -> parts.Bound:
        if self.prior is not None:
            return parts.Bound.none(
                "the bound is for the occupancy of greatest entropy, not a prior"
            )
        distance, variation = self.trade_off(mdp, sizes)
        holds = parts.EVERY_RUN if self.feedback == "full" else parts.IN_THE_MEAN
        return parts.on_kind(
            mdp, parts.trade_off(distance, self.eta, variation * sizes.episodes, holds)
        )
