"""Follow the perturbed optimistic policy (Neu, György and Szepesvári 2012)."""

import math
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array

from jaxssp.learners.bounds import IN_THE_MEAN, Bound, Sizes, model_error
from jaxssp.learners.confidence import tuned_delta
from jaxssp.learners.optimist import Optimist
from jaxssp.learners.rates import check_rate, with_rate
from jaxssp.model.task import BatchTask


class FPOP(Optimist):
    """Plays the optimistic policy for the rewards so far plus noise. Learns the transitions.

    The noise is exponential with mean `1 / eta`. It is redrawn, and the confidence sets are
    renewed, whenever some pair's visits have doubled. The sets fail with probability `delta`, and
    `radius_scale` multiplies their radii. With `confidence="intersection"` a set never grows, as
    the proof needs, but that is slow. With "nested" it grows only rarely, and "latest" always takes
    the newest ball.
    """

    eta: float | None = None
    delta: float | None = None
    radius_scale: float = 1.0
    confidence: str = "nested"
    eta_scale: float = 1.0

    def __post_init__(self) -> None:
        check_rate(self, positive=True)
        super().__post_init__()

    def tuned(self, task: BatchTask) -> Self:
        depth, _, actions = task.shape
        factor = _noise_factor(task.episodes, task.states * actions, depth)
        rate = jnp.sqrt(factor / ((math.e - 1) * task.episodes))
        return with_rate(self, rate, delta=tuned_delta(self, task))

    @property
    def mean_noise(self: Any) -> Any:
        return 1 / self.eta

    def _guarantee(self: Any, sizes: Sizes) -> Bound:
        """Theorem 2, in the paper's appendix."""
        eta, episodes, depth = float(self.eta), sizes.episodes, sizes.depth
        pairs = sizes.states * sizes.actions
        conditions = {
            # With room for the rounding of a given 1 / (XA) to float32.
            f"eta <= 1 / (XA) = {1 / pairs:.3g} (it is {eta:.3g})": eta * pairs <= 1 + 1e-6,
            'confidence="intersection"': self.confidence == "intersection",
            "radius_scale=1": self.radius_scale == 1,
            "a single start state": (sizes.mdp.start > 0).sum() == 1,
        }
        if unmet := [condition for condition, met in conditions.items() if not met]:
            return Bound.none(f"the theorem needs {' and '.join(unmet)}")
        noise = pairs * float(_noise_factor(episodes, pairs, depth)) / eta
        changes = (math.e - 1) * eta * episodes * pairs
        return Bound(depth * (noise + changes) + model_error(sizes, self.delta), IN_THE_MEAN)


def _noise_factor(episodes: Any, pairs: Any, depth: int) -> Array:
    """`K c`: the epochs per pair, times the largest noise in a layer in units of its mean."""
    return jnp.maximum(jnp.log2(8 * episodes / pairs), 1) * (1 + jnp.log(pairs / depth))
