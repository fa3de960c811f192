"""What a learner is told after each episode."""

from typing import NoReturn

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxssp.core.checks import LARGEST_COUNT, as_float
from jaxssp.core.settings import Settings
from jaxssp.model.task import HiddenError

OF_THE_PATH = ("states", "actions", "path_rewards")
BANDIT = (
    "feedback.rewards is hidden, because this is bandit feedback: only feedback.path_rewards is "
    'known. Full information needs `feedback = "full"`'
)


class Feedback(Settings):
    """One episode's path and, unless the feedback is bandit, all its rewards, rescaled to [0, 1].

    On a shortest path they are in [-1, 0]. That and a discounted MDP have no path, so the first
    three arguments are None, and reading them is an error.

    Attributes:
        states: The state in each layer.
        actions: The action in each layer.
        path_rewards: What each of those pairs paid.
        policy: The policy that was played. `simulate` and `run` give it; by hand it may be None.
    """

    states: Int[Array, " L"]
    actions: Int[Array, " L"]
    path_rewards: Float[Array, " L"]
    policy: Float[Array, "L S A"] | None
    _rewards: Float[Array, "L S A"] | None
    # None where they are the rewards themselves.
    _signed: Float[Array, "L S A"] | None

    def __init__(
        self,
        states: Int[ArrayLike, " L"] | None,
        actions: Int[ArrayLike, " L"] | None,
        path_rewards: Float[ArrayLike, " L"] | None,
        rewards: Float[ArrayLike, "L S A"] | None = None,
        policy: Float[ArrayLike, "L S A"] | None = None,
    ) -> None:
        if states is not None and actions is not None and path_rewards is not None:
            path = _indices(states), _indices(actions), as_float(path_rewards)
            vars(self).update(zip(OF_THE_PATH, path, strict=True))
        vars(self).update(
            policy=None if policy is None else as_float(policy),
            _rewards=None if rewards is None else as_float(rewards),
            _signed=None,
        )

    def __repr__(self) -> str:
        return f"Feedback({', '.join(f'{name}={x!r}' for name, x in vars(self).items())})"

    def __getattr__(self, name: str) -> NoReturn:
        """Python comes here for what is missing, and after a property's `HiddenError`."""
        if name in OF_THE_PATH:
            raise HiddenError(
                f"there is no feedback.{name}: an episode has a path only in a layered or a "
                "continuing MDP"
            )
        raise (
            HiddenError(BANDIT)
            if name in ("rewards", "signed_rewards")
            else AttributeError(f"Feedback has no {name!r}")
        )

    @property
    def rewards(self) -> Float[Array, "L S A"]:
        """Every pair's reward. Under bandit feedback, reading it is an error."""
        if self._rewards is None:
            raise HiddenError(BANDIT)
        return self._rewards

    @property
    def signed_rewards(self) -> Float[Array, "L S A"]:
        """`rewards` less a constant, which keeps the adversary's 0 at 0 where its bounds hold it.

        A rule that is blind to a constant loses fewer digits on these.
        """
        return self.rewards if self._signed is None else self._signed

    def policy_or(self, own: Float[Array, "L S A"]) -> Float[Array, "L S A"]:
        """The policy that was played if that was told, and else the learner's `own`."""
        return own if self.policy is None else self.policy


def _indices(given: Int[ArrayLike, " L"]) -> Int[Array, " L"]:
    if isinstance(given, np.ndarray) and given.dtype.kind in "iu":  # JAX would wrap them around
        given = np.clip(given.astype(np.int64), -LARGEST_COUNT, LARGEST_COUNT)
    return jnp.asarray(given)
