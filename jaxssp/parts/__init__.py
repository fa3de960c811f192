"""What the built-in learners and adversaries are made of, and what yours can be.

Each part is for one run. Those that hold arrays are immutable pytrees, to be kept in a learner's
state. Under `simulate` or `jax.vmap`, a part works on the whole batch at once.
"""

from jaxssp.backend.branching import repeat, when
from jaxssp.core.checks import check_choice, check_number, numbers, whole_setting
from jaxssp.core.types import Number
from jaxssp.model.sizes import Sizes
from jaxssp.parts.bounds import EVERY_RUN, IN_THE_MEAN, NO_BOUND_FOR_A_LEADER, Bound, trade_off
from jaxssp.parts.confidence import (
    CONFIDENCE_KINDS,
    ConfidenceSets,
    OptimisticPolicy,
    ball_radii,
    log_term,
)
from jaxssp.parts.counts import Counts, Epochs
from jaxssp.parts.descent import Descent
from jaxssp.parts.estimators import along_path, importance_weighted, path_occupancy
from jaxssp.parts.feature_descent import FeatureDescent
from jaxssp.parts.lag import Lag
from jaxssp.parts.leader import best_advantages, leader
from jaxssp.parts.mixing import longest_episode, mixing_or_stand_in, mixing_steps, on_kind
from jaxssp.parts.noise import Noise
from jaxssp.parts.rates import Tuned, check_confidence, check_rate, filled_in, with_rate
from jaxssp.parts.rewards import paid
from jaxssp.parts.set_descent import Balls, Boxes, SetDescent, upper_occupancy
from jaxssp.parts.status import Status, nan_unless
from jaxssp.parts.stepping import compiled
from jaxssp.parts.sums import Sum
from jaxssp.parts.tally import Tally
from jaxssp.parts.weights import Weights, weights_bound, weights_rates
from jaxssp.solvers.reach import least_visits

__all__ = [
    "CONFIDENCE_KINDS",
    "EVERY_RUN",
    "IN_THE_MEAN",
    "NO_BOUND_FOR_A_LEADER",
    "Balls",
    "Bound",
    "Boxes",
    "ConfidenceSets",
    "Counts",
    "Descent",
    "Epochs",
    "FeatureDescent",
    "Lag",
    "Noise",
    "Number",
    "OptimisticPolicy",
    "SetDescent",
    "Sizes",
    "Status",
    "Sum",
    "Tally",
    "Tuned",
    "Weights",
    "along_path",
    "ball_radii",
    "best_advantages",
    "check_choice",
    "check_confidence",
    "check_number",
    "check_rate",
    "compiled",
    "filled_in",
    "importance_weighted",
    "leader",
    "least_visits",
    "log_term",
    "longest_episode",
    "mixing_or_stand_in",
    "mixing_steps",
    "nan_unless",
    "numbers",
    "on_kind",
    "paid",
    "path_occupancy",
    "repeat",
    "trade_off",
    "upper_occupancy",
    "weights_bound",
    "weights_rates",
    "when",
    "whole_setting",
    "with_rate",
]
