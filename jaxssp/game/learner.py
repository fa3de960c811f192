"""The protocol of a learner."""

from typing import cast

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import jaxssp
from jaxssp.core.checks import is_traced, whole_number
from jaxssp.core.settings import Player
from jaxssp.core.types import PyTree
from jaxssp.game.feedback import Feedback
from jaxssp.game.reward_range import checked_bounds
from jaxssp.model.cycles import CALLED, KINDS, WITH_PATHS
from jaxssp.model.mdp import MDP, check_mdp
from jaxssp.model.sizes import Sizes
from jaxssp.model.task import Task
from jaxssp.parts.bounds import Bound
from jaxssp.parts.rates import Tuned, filled_in

FEEDBACK_KINDS = ("full", "bandit")


class Learner(Player):
    """Subclass this, declare hyper-parameters as annotated fields, and write the rule for one run.

    By default a learner has full information and does not know the transitions. Its class can set
    `feedback = "bandit"` and `knows_transitions = True`. It plays on every kind of MDP, unless it
    lists those that it is defined on, as in `kinds = ("layered",)`.
    """

    # Not annotated, so that they are no fields unless a subclass makes them so.
    feedback = "full"
    knows_transitions = False
    kinds = cast(tuple[str, ...], KINDS)

    def init(self, task: Task, key: PRNGKeyArray) -> PyTree:
        """The state before the first episode: any pytree of arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define init(task, key)")

    def policy(self, task: Task, state: PyTree, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        """The probability of each action in this episode."""
        raise NotImplementedError(f"{type(self).__name__} must define policy(task, state, key)")

    def update(self, task: Task, state: PyTree, feedback: Feedback, key: PRNGKeyArray) -> PyTree:
        """The state after this episode, with the same structure, shapes and dtypes."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(task, state, feedback, key)"
        )

    def diagnostics(self, task: Task, state: PyTree) -> dict[str, ArrayLike]:
        """Scalars for `simulate` to report at each recorded episode."""
        return {}

    def with_defaults(self, task: Task) -> Tuned:
        """A copy with the settings that this task gives to those left at None.

        The results report them. Calling it in every episode costs nothing, since what does not
        depend on the episode is computed once.
        """
        return filled_in(self)

    def check_plays_on(self, kind: str) -> None:
        """Raise unless it is defined on this kind of MDP."""
        name = type(self).__name__
        if kind not in self.kinds:
            ours = (getattr(jaxssp, name) for name in dir(jaxssp) if name[0].isupper())
            others = [
                x.__name__ for x in ours if x is not Learner and kind in getattr(x, "kinds", ())
            ]
            raise ValueError(
                f"{name} is not defined on {CALLED[kind]}, but only where the kind is "
                f"{' or '.join(self.kinds)}. Those that are defined there: {', '.join(others)}"
            )
        if self.feedback == "bandit" and kind not in WITH_PATHS:
            raise ValueError(
                f"{name} has bandit feedback, but {CALLED[kind]} has no path: that needs a layered "
                "or a continuing MDP"
            )

    def unit_bound(self, mdp: MDP, sizes: Sizes) -> Bound:
        """The bound for rewards in [0, 1], from which `bound` is made.

        A subclass does not inherit it. It is called on the result of `with_defaults`, and all
        numbers are NumPy's, in float64.
        """
        return Bound.none(f"no bound with explicit constants is known for {type(self).__name__}")

    def bound(self, mdp: MDP, *, episodes: int, bounds: tuple[float, float] = (0, 1)) -> Bound:
        """The bound on regret that these settings have, or the reason why they have none.

        `bounds` is the range of the rewards, and the result is in the same units. A stack gets the
        largest bound of its entries.
        """
        check_mdp(mdp)
        if is_traced(self, mdp, episodes, bounds):
            raise TypeError("bound runs on the host, and not under jit, vmap or grad")
        count, (low, high) = (
            whole_number("episodes", episodes),
            checked_bounds("the reward", bounds),
        )
        has_zero = mdp.added.any() or mdp.kind == "shortest_path"
        span = max(high, 0) - min(low, 0) if has_zero else high - low
        unit_bound, largest = (
            vars(type(self)).get("unit_bound", Learner.unit_bound),
            Bound(0.0, None),
        )
        for i in range(mdp.stack_size or 1):
            entry = mdp if mdp.stack_size is None else jax.tree.map(lambda leaf, i=i: leaf[i], mdp)
            tuned = self.with_defaults(Task(entry, self, episodes=count))
            tuned = jax.tree.map(lambda leaf: np.asarray(leaf, float), tuned)
            found = unit_bound(tuned, entry, Sizes.of(entry.available, count, np))
            if found.value is None:
                return found
            largest = Bound(max(largest.value or 0.0, span * float(found.value)), found.holds)
        return largest
