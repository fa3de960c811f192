"""O-REPS with values that are linear in features of the states."""

import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxssp import OREPS, Feedback, Learner, Task, parts
from jaxssp.parts import FeatureDescent


class FeatureREPS(Learner):
    """O-REPS whose dual is minimised only over the values `features[l] @ theta_l`.

    `features` is `[L, S, F]`, and is ignored at states that no policy reaches. It plays the policy
    that the resulting weights imply. It has full information and knows the transitions. One-hot
    features give O-REPS, whose default `eta` it shares.
    """

    features: Float[ArrayLike, "L S F"]
    eta: float | None = None
    eta_scale: float = 1.0

    knows_transitions = True
    kinds = ("layered",)

    def __post_init__(self) -> None:
        parts.check_rate(self)
        table = parts.numbers("FeatureREPS's features", self.features)
        if table.ndim != 3 or table.size == 0:
            raise ValueError(f"FeatureREPS's features must have shape [L, S, F], not {table.shape}")
        vars(self).update(features=table.astype(float))

    def __repr__(self) -> str:
        features = f"<{np.shape(self.features)} array>"
        return f"FeatureREPS({features}, eta={self.eta}, eta_scale={self.eta_scale})"

    def with_defaults(self, task: Task) -> parts.Tuned:
        return parts.with_rate(self, OREPS().with_defaults(task).eta)

    def init(self, task: Task, key: PRNGKeyArray) -> FeatureDescent:
        return FeatureDescent.at_greatest_entropy(task, self.features)

    def policy(self, task: Task, state: FeatureDescent, key: PRNGKeyArray) -> Float[Array, "L S A"]:
        return state.policy(task)

    @parts.compiled
    def update(
        self, task: Task, state: FeatureDescent, feedback: Feedback, key: PRNGKeyArray
    ) -> FeatureDescent:
        step = self.with_defaults(task).eta * feedback.signed_rewards
        return state.stepped(task, self.features, step)

    def diagnostics(self, task: Task, state: FeatureDescent) -> dict[str, ArrayLike]:
        return {"iterations": state.iterations}
