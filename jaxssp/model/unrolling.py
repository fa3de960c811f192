"""Whether to compile each layer's step apart, at its true width, or one step for all."""

import numpy as np

from jaxssp.backend.arrays import SHORT_AXIS
from jaxssp.backend.kernel import in_one_kernel
from jaxssp.model.mdp import MDP

# What a pair costs apart from its row, in entries of the row.
PAIR_WORK = 16
# Each unit takes about a second to compile.
MOST_CODE = 5


def is_worth_unrolling(mdp: MDP, step_code: float) -> bool:
    """`step_code` is the learner's code for one layer with short rows and few actions."""
    (depth, states, actions), lists = mdp.shape, mdp.successors
    widths = np.array([*mdp.widths, 1])
    slots, most = (widths[1:], states) if lists is None else (lists.shape[-1],) * 2
    terms = PAIR_WORK + min(most, SHORT_AXIS) + 2 * min(actions, SHORT_AXIS)
    code = step_code * depth * terms / PAIR_WORK
    if not in_one_kernel():
        return code <= MOST_CODE
    # There a loop is free, and unrolling only saves the work on padding states.
    gain = depth * states * (PAIR_WORK + most) / (widths[:-1] * (PAIR_WORK + slots)).sum()
    return bool(gain > 1 + code)
