"""Whether to compile each layer's step apart, at its true width, or one step for all."""

import numpy as np

from jaxssp.backend.arrays import SHORT_AXIS
from jaxssp.backend.kernel import setting

# What a pair costs apart from its row, in entries of the row.
PAIR_WORK = 16
# Each unit takes about a second to compile.
MOST_CODE = 5
# The code for one layer with short rows and few actions, in those units, by what a solver does.
EVALUATING, PROJECTING, PLANNING, PROJECTING_ROWS = 0.025, 0.06, 0.12, 0.25


def is_worth_unrolling(
    layer_sizes: tuple[int, ...],
    actions: int,
    successors: int | None,
    step_code: float,
    stacked: bool,
) -> bool:
    """`successors` is the length of the successor lists, if the rows are not dense.

    Tables that come `stacked` must be cut into layers, and the results padded and joined again.
    """
    widths, depth, states = np.array([*layer_sizes, 1]), len(layer_sizes), max(layer_sizes)
    slots, most = (widths[1:], states) if successors is None else (successors, successors)
    terms = PAIR_WORK + min(most, SHORT_AXIS) + 2 * min(actions, SHORT_AXIS)
    code = step_code * depth * terms / PAIR_WORK
    if setting() != "kernel":  # a lone call is bound by its compilation
        return setting() == "episodes" and code <= MOST_CODE
    # There a loop is free, and unrolling only saves the work on padding states.
    unrolled = (widths[:-1] * (PAIR_WORK + slots)).sum() + stacked * depth * states * PAIR_WORK / 2
    return bool(depth * states * (PAIR_WORK + most) / unrolled > 1 + code)
