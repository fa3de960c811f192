"""O-REPS with values that are linear in features of the states."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxssp.backend.arrays import per_run
from jaxssp.core import random
from jaxssp.core.checks import float_array
from jaxssp.core.sums import Sum
from jaxssp.learners.batched import BatchFeedback, BatchLearner, Lesson
from jaxssp.learners.oreps import OREPS
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.model.task import BatchTask
from jaxssp.solvers.features import project_on_features
from jaxssp.solvers.softmax import even_logits
from jaxssp.solvers.sweeps import usable_pairs
from jaxssp.solvers.transforms import without_derivative
from jaxssp.solvers.values import Pairs


class State(NamedTuple):
    # Normalised in each layer. Only feature averages of its flow match, so it is no occupancy.
    log_weights: Sum
    usable: Bool[Array, "L S A R"]
    updates: Int[Array, " R"]
    mean_steps: Float[Array, " R"]
    converged: Bool[Array, " R"]


class FeatureREPS(BatchLearner):
    """O-REPS whose dual is minimised only over the values `features[l] @ theta_l`.

    `features` is `[L, S, F]`, and is ignored at states that no policy reaches. It plays the policy
    that the resulting weights imply. It has full information and knows the transitions. One-hot
    features give O-REPS, whose default `eta` it shares.
    """

    features: Float[ArrayLike, "L S F"]
    eta: float | None = None
    eta_scale: float = 1.0

    knows_transitions = True
    failure = (
        "the dual was not minimised: check that the features are finite at every state that can be "
        "reached (else a smaller eta, or float64, may help)"
    )

    def __post_init__(self) -> None:
        check_rate(self)
        table = self.features if isinstance(self.features, jax.Array) else np.asarray(self.features)
        if table.ndim != 3 or table.size == 0 or table.dtype.kind not in "biuf":
            raise ValueError(
                "FeatureREPS's features must be an array of numbers with shape [L, S, F], not of "
                f"{table.dtype} with shape {table.shape}"
            )
        vars(self).update(features=table.astype(float))

    def __repr__(self) -> str:
        features = f"<{np.shape(self.features)} array>"
        return f"FeatureREPS({features}, eta={self.eta}, eta_scale={self.eta_scale})"

    def tuned(self, task: BatchTask) -> Self:
        shape = (*task.shape[:2], np.shape(self.features)[2])
        features = float_array("FeatureREPS's features", self.features, shape, "L, S, F")
        default: Any = OREPS().tuned(task).eta
        return with_rate(self, default, features=features)

    def begin(self, task: BatchTask, keys: random.Keys) -> State:
        usable = usable_pairs(task.dynamics.looping(), task.available)
        ones, count = Sum.starting_at(jnp.zeros(usable.shape)), task.counter()
        log_weights, _, converged = self._projected(task, ones, usable)
        first = State(log_weights.settle(), usable, count, jnp.zeros(1), converged)
        return jax.tree.map(lambda leaf: per_run(leaf, task.runs), first)

    def act(self, task: BatchTask, state: State) -> Pairs:
        logits = jnp.where(state.usable, state.log_weights.total, 0)
        logits += even_logits(task.dynamics.stacked.playable)
        return task.dynamics.layout.split(jax.nn.softmax(logits, axis=2))

    def learn(self, task: BatchTask, state: State, feedback: BatchFeedback) -> Lesson:
        rewards: Any = task.dynamics.layout.join(feedback.shifted)
        tilted = state.log_weights.plus(rewards * self.eta)
        log_weights, steps, converged = self._projected(task, tilted, state.usable)
        updates = state.updates + 1
        mean_steps = state.mean_steps + (steps - state.mean_steps) / updates
        converged &= state.converged
        return Lesson(State(log_weights.settle(), state.usable, updates, mean_steps, converged))

    def report(self, task: BatchTask, state: State) -> dict[str, Array]:
        return {"iterations": state.mean_steps}

    def failed(self, state: State) -> Bool[Array, " R"]:
        return ~state.converged

    def _projected(self, task: BatchTask, log_weights: Sum, usable: Array) -> Any:
        inputs = task.dynamics.looping(), self.features, log_weights, usable
        return project_on_features(*without_derivative("FeatureREPS", inputs))
