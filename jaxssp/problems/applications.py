"""Decisions against a user's own series. An episode is `horizon` consecutive steps of it.

States hold only what the learner did, so nothing but the bounds depends on later steps.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxssp.adversaries.given import Bounds, Fixed
from jaxssp.core.checks import LARGEST_COUNT, check_number, whole_number
from jaxssp.core.types import EitherArray
from jaxssp.game.adversary import Adversary
from jaxssp.model import tables
from jaxssp.model.mdp import MDP, MOST_LAYERS
from jaxssp.problems.series import Factors, FromSeries, Priced, Series, checked_series, in_episodes


def investment(
    prices: Series,
    horizon: int = 5,
    *,
    min_position: int = -1,
    max_position: int = 1,
    cost: float = 0.0,
    commission: float = 0.0,
    bounds: Bounds | None = None,
) -> tuple[MDP, Adversary]:
    """Hold a position in one asset, with trading costs.

    The state is the position held, and the action the one to hold until the next price. It earns
    that position times the change in price. Each unit traded costs `cost` plus the share
    `commission` of its absolute price. An episode starts and ends with no position.
    """
    prices, horizon = checked_series("prices", prices), _checked_horizon(horizon)
    lowest = whole_number("min_position", min_position, least=-LARGEST_COUNT, most=0)
    highest = whole_number("max_position", max_position, least=0)
    check_number("cost", cost)
    check_number("commission", commission, most=1)
    count = highest - lowest + 1
    tables.check_size("a policy", (horizon, count, count))

    positions = np.arange(lowest, highest + 1)
    table = tables.listed_table(np.arange(count)[:, None], np.ones((count, 1, 1)), count)
    mdp = MDP.from_tables([table] * horizon, -lowest).with_labels(positions, positions)
    fees = cost + commission * np.abs(prices)
    steps = in_episodes("prices", horizon, np.diff(prices), fees[:-1], fees[1:])
    steps[:, :-1, 2] = 0  # only the last step closes the position
    amounts = [positions, -np.abs(positions - positions[:, None]), -np.abs(positions)]
    return mdp, Priced.on(mdp, steps, amounts, bounds)


def inventory(
    prices: Series | float,
    costs: Series | float,
    demand: Sequence[float] = (0.25, 0.5, 0.25),
    capacity: int = 3,
    horizon: int = 5,
    *,
    order_cost: float = 0.0,
    holding_cost: float = 0.0,
    start: int = 0,
    bounds: Bounds | None = None,
) -> tuple[MDP, Adversary]:
    """Order stock at changing `costs` per unit, and sell it at changing `prices`.

    The state is the stock, and the action an order that fits in `capacity` and arrives at once.
    `demand[n]` is the chance that n units are wanted; unmet demand is lost. Any order costs
    `order_cost`, and each unit in stock after it `holding_cost`. An episode begins with `start`
    units, and what is left at its end is worth nothing. Rewards are expected over the demand.
    """
    given = {"prices": tables.host_array("prices", prices)}
    given["costs"] = tables.host_array("costs", costs)
    series = {name: checked_series(name, np.atleast_1d(x)) for name, x in given.items()}
    lengths = [len(series[name]) for name in given if np.ndim(given[name])]
    if len(set(lengths)) > 1:
        raise ValueError(f"there are {lengths[0]} prices but {lengths[1]} costs")
    chances = tables.distribution("demand", checked_series("demand", demand), "{} units")
    capacity, horizon = whole_number("capacity", capacity), _checked_horizon(horizon)
    check_number("order_cost", order_cost)
    check_number("holding_cost", holding_cost)
    # No more than a full store can be sold.
    chances = np.bincount(np.minimum(np.arange(len(chances)), capacity), chances)
    wanted = np.flatnonzero(chances)
    tables.check_size("the inventory", (max(horizon, len(wanted)), capacity + 1, capacity + 1))

    units = np.arange(capacity + 1)
    stocked = units[:, None] + units
    sold = np.minimum(stocked[..., None], wanted)
    left = np.minimum(stocked[..., None] - sold, capacity)
    table = tables.listed_table(left, chances[wanted], len(units), stocked <= capacity)
    start = whole_number("start", start, least=0, most=capacity)
    mdp = MDP.from_tables([table] * horizon, start).with_labels(units, units)
    overhead = order_cost * (units > 0) + holding_cost * stocked
    amounts = [sold @ chances[wanted], -units, -overhead]
    if not lengths:
        rewards = sum(Priced.terms([*series.values(), 1], amounts))
        return mdp, Fixed(np.where(mdp.available, rewards, 0), bounds)
    steps = in_episodes("the series", horizon, *series.values(), 1)
    return mdp, Priced.on(mdp, steps, amounts, bounds)


def control(
    targets: Series,
    low: float,
    high: float,
    levels: int = 11,
    horizon: int = 48,
    *,
    max_step: int = 1,
    move_cost: float = 0.0,
    slip: float = 0.0,
    bounds: Bounds | None = None,
) -> tuple[MDP, Adversary]:
    """Track a moving target with a setting that changes slowly.

    The state is one of `levels` evenly spaced settings from `low` to `high`, at first the middle
    one. An action moves it by up to `max_step` levels, but fails with probability `slip`. The
    reward is minus the expected distance from the new setting to the target, less `move_cost` for
    each level of the move that was asked for.
    """
    targets, horizon = checked_series("targets", targets), _checked_horizon(horizon)
    if not -np.inf < tables.host_array("low", low) < tables.host_array("high", high) < np.inf:
        raise ValueError(f"low and high must be finite, with low < high, not {low} and {high}")
    levels = whole_number("levels", levels, least=2)
    check_number("move_cost", move_cost)
    check_number("slip", slip, most=1)
    reach = min(whole_number("max_step", max_step), levels - 1)
    mdp, moves = _ladder(levels, reach, horizon, (levels - 1) // 2, slip)
    settings, spacing = np.linspace(low, high, levels, retstep=True)
    rounded = settings.round(3 - int(np.floor(np.log10(spacing)))) + 0.0  # adding 0 turns -0 into 0
    names = [f"{setting:.15g}" for setting in rounded]
    mdp = mdp.with_labels(names, [f"{move:+}" if move else "0" for move in moves])
    # Measured from `low`, so that float32 keeps small distances between large numbers.
    here = spacing * np.arange(levels)[:, None]
    pairs = [here, here + spacing * moves, slip, move_cost * np.abs(moves)]
    return mdp, Tracking.on(mdp, in_episodes("targets", horizon, targets - low), pairs, bounds)


def battery(
    prices: Series,
    capacity: int = 4,
    horizon: int = 24,
    *,
    rate: int = 1,
    efficiency: float = 1.0,
    bounds: Bounds | None = None,
) -> tuple[MDP, Adversary]:
    """Buy energy when it is cheap, store it, and sell it when it is dear.

    The state is the charge, from 0 to `capacity` units, and is 0 when an episode starts. An action
    stores or releases up to `rate` units at that step's price. Of each unit released, the share
    `efficiency` is sold. Charge that is left at the end is worth nothing.
    """
    prices, horizon = checked_series("prices", prices), _checked_horizon(horizon)
    capacity = whole_number("capacity", capacity)
    check_number("efficiency", efficiency, most=1)
    mdp, moves = _ladder(capacity + 1, min(whole_number("rate", rate), capacity), horizon, 0, 0.0)
    names = [f"{'buy' if move > 0 else 'sell'} {abs(move)}" if move else "hold" for move in moves]
    mdp = mdp.with_labels(range(capacity + 1), names)
    sold = -moves * np.where(moves < 0, efficiency, 1)
    return mdp, Priced.on(mdp, in_episodes("prices", horizon, prices), [sold], bounds)


class Tracking(FromSeries):
    """Pays minus the expected distance to the step's target, and minus the cost of the move."""

    @staticmethod
    def terms(step: Factors, pair: Factors) -> list[Float[EitherArray, "..."] | float]:
        (target,), (here, there, slip, cost) = step, pair
        return [-slip * abs(here - target), (slip - 1) * abs(there - target), -cost]


def _ladder(
    levels: int, reach: int, horizon: int, start: int, slip: float
) -> tuple[MDP, Int[np.ndarray, " A"]]:
    """An MDP whose actions move up or down by at most `reach` levels, and those moves."""
    tables.check_size("a policy", (horizon, levels, 2 * reach + 1))
    here, moves = np.arange(levels)[:, None], np.arange(-reach, reach + 1)
    there = np.clip(here + moves, 0, levels - 1)
    successors = np.stack(np.broadcast_arrays(there, here), axis=-1)
    table = tables.listed_table(successors, [1 - slip, slip], levels, there == here + moves)
    return MDP.from_tables([table] * horizon, start), moves


def _checked_horizon(horizon: int) -> int:
    return whole_number("horizon", horizon, most=MOST_LAYERS)
