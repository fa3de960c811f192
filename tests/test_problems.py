"""The ready-made problems, against their descriptions."""

import itertools
import math
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse
from scipy.sparse import csgraph

import jaxssp as js
from jaxssp import problems

DATA = Path(__file__).parents[2] / "shared" / "data"
WALK = np.random.default_rng(0).normal(size=14).cumsum()
SQUARE = pd.DataFrame({"from": [*"aabcbc"], "to": [*"bcddcb"], "time": [1, 4, 5, 1, 1, 1]})
ON_SERIES = {
    "investment": lambda x: problems.investment(x, 3, cost=0.1, commission=0.02),
    "inventory": lambda x: problems.inventory(x + 3, x, horizon=3, holding_cost=0.1),
    "control": lambda x: problems.control(x, -2, 2, 5, 3, slip=0.2, move_cost=0.1),
    "battery": lambda x: problems.battery(x, 2, 3, efficiency=0.9),
}


def drawn(mdp, adversary, episodes, seeds=1):
    """The rewards `[seeds, T, L, S, A]`."""
    task = js.Task(mdp, adversary, episodes=episodes)

    def run(key):
        state = adversary.init(task, key)
        return jax.vmap(lambda t: adversary.rewards(task, state, t, key))(np.arange(episodes))

    return np.asarray(jax.vmap(run)(jax.vmap(jax.random.key)(np.arange(seeds))), float)


def best_value(mdp, rewards):
    return reference.best_value(*reference.arrays(mdp), rewards)


def test_grid():
    mdp = problems.grid(3, 4, success=0.8)
    p, available, _ = reference.arrays(mdp)
    cells = [[(r, k - r) for r in range(3) if 0 <= k - r < 4] for k in range(6)]
    expected = np.zeros(p.shape)
    for k in range(5):
        for (i, (r, c)), action, move in itertools.product(enumerate(cells[k]), (0, 1), (0, 1)):
            down = c == 3 or (move == 1 and r < 2)
            there = cells[k + 1].index((r + 1, c) if down else (r, c + 1))
            expected[k, i, action, there] += 0.8 if move == action else 0.2
    np.testing.assert_allclose(p, expected, atol=1e-15)
    assert available.sum() == 2 * 11


def test_random_layered():
    p, available, _ = reference.arrays(problems.random_layered(4, 12, 3, successors=2, seed=1))
    assert available.any(axis=-1).sum(axis=-1).tolist() == [1, 12, 12, 12]
    assert ((p[:-1] > 0).sum(axis=-1)[available[:-1]] == 2).all()
    first, again, other = (problems.random_layered(2, 3, 2, seed=n) for n in (1, 1, 2))
    assert (first.probabilities == again.probabilities).all()
    assert (first.probabilities != other.probabilities).any()


def test_investment_pays_what_a_trader_would_earn():
    mdp, adversary = ON_SERIES["investment"](WALK)
    assert WALK.min() < 0 < WALK.max()
    assert (adversary.length, mdp.state_labels[0, mdp.start.argmax()]) == (4, "0")
    rewards, p = drawn(mdp, adversary, 4)[0], reference.arrays(mdp)[0]
    for t, held in itertools.product(range(4), itertools.product((-1, 0, 1), repeat=3)):
        prices, trades = WALK[3 * t : 3 * t + 4], np.diff([0, *held, 0])
        cash = -trades @ prices - np.abs(trades) @ (0.1 + 0.02 * np.abs(prices))
        state, total = 1, 0.0
        for k, position in enumerate(held):
            total += rewards[t, k, state, position + 1]
            state = p[k, state, position + 1].argmax()
        assert total == pytest.approx(cash, abs=1e-6)


def test_small_moves_of_a_large_price_survive_float32():
    mdp, adversary = problems.investment(1e8 + np.array([0, 0.01]), 1, min_position=0)
    assert drawn(mdp, adversary, 1)[0, 0, 0, 0].tolist() == pytest.approx([0, 0.01], 1e-5)


@pytest.mark.parametrize("price", [8, [8, 8, 8]])
def test_putermans_inventory(price):
    mdp, adversary = problems.inventory(price, 2, horizon=3, order_cost=4, holding_cost=1)
    best = js.plan(mdp, drawn(mdp, adversary, 1)[0, 0])
    np.testing.assert_allclose(best.values[0], np.array([67, 129, 194, 227]) / 16)
    assert best.policy[0].argmax(axis=-1).tolist() == [3, 0, 0, 0]


def test_inventory_follows_its_series():
    demand = [0.1, 0, 0.3, 0.2, 0.4]
    mdp, adversary = problems.inventory(WALK + 3, WALK, demand, 2, 3, order_cost=0.5, start=1)
    rewards, (p, available, start) = drawn(mdp, adversary, 4)[0], reference.arrays(mdp)
    assert start.tolist() == [0, 1, 0]
    for t, k, stock, order in np.ndindex(rewards.shape):
        assert available[k, stock, order] == (stock + order <= 2)
        if stock + order <= 2:
            sold, cost = np.minimum(stock + order, range(5)), WALK[3 * t + k]
            gain = (cost + 3) * (sold @ demand) - cost * order - 0.5 * (order > 0)
            assert rewards[t, k, stock, order] == pytest.approx(gain, abs=2e-6)
            np.testing.assert_allclose(p[0, stock, order], np.bincount(sold[-1] - sold, demand, 3))


def test_control_pays_the_expected_distance():
    mdp, adversary = ON_SERIES["control"](WALK)
    rewards, (p, available, start) = drawn(mdp, adversary, 4)[0], reference.arrays(mdp)
    assert start.argmax() == 2
    assert available.sum() == 3 * 13
    assert mdp.state_labels[0].tolist() == ["-2", "-1", "0", "1", "2"]
    for t, (k, level, action) in itertools.product(range(4), np.argwhere(available)):
        ends = 0.2 * np.eye(5)[level] + 0.8 * np.eye(5)[level + action - 1]
        np.testing.assert_allclose(p[0, level, action], ends)
        loss = ends @ np.abs(np.arange(-2, 3) - WALK[3 * t + k]) + 0.1 * (action != 1)
        assert rewards[t, k, level, action] == pytest.approx(-loss, abs=1e-6)


def test_battery_buys_low_and_sells_high():
    mdp, adversary = problems.battery([1, 2, 10, 8, -1], 2, 5, efficiency=0.5)
    assert best_value(mdp, drawn(mdp, adversary, 1)[0, 0]) == pytest.approx(-1 - 2 + 5 + 4 + 1)


@pytest.mark.parametrize("name", ON_SERIES)
def test_only_the_bounds_depend_on_later_steps(name):
    later = np.where(np.arange(14) > 6, 10 * WALK, WALK)
    (mdp, adversary), (same, other) = ON_SERIES[name](WALK), ON_SERIES[name](later)
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, mdp, same)))
    rewards, changed = drawn(mdp, adversary, 5)[0], drawn(mdp, other, 5)[0]
    np.testing.assert_array_equal(rewards[:2], changed[:2])
    real = rewards[:4, mdp.available]
    low, high = adversary.bounds
    assert low <= real.min() < low + 1e-5
    assert high - 1e-5 < real.max() <= high
    assert np.isnan(rewards[4, mdp.available]).all()


def test_a_long_series_is_not_expanded():
    prices = np.random.default_rng(0).normal(size=100_001).cumsum()
    tracemalloc.start()
    mdp, adversary = problems.investment(prices, 10, min_position=-10, max_position=10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < adversary.length * math.prod(mdp.shape) * 8 / 4


def test_a_series_runs_to_its_end_and_no_further():
    mdp, adversary = ON_SERIES["investment"](WALK)
    rewards = drawn(mdp, adversary, 4)[0]
    expected = reference.regret(mdp, [np.full(mdp.shape, 1 / 3)] * 4, rewards)
    last = js.simulate(mdp, js.Uniform(), adversary).sel(episode=4)
    assert (last.regret.item(), last.reward.item()) == pytest.approx(expected, 1e-5)
    with pytest.raises(ValueError, match="holds only 4"):
        js.simulate(mdp, js.Uniform(), adversary, episodes=5)
    with pytest.raises(ValueError, match="the MDP of this"):
        js.simulate(problems.grid(2, 2), js.Uniform(), adversary)


def fixed_rewards(adversary):
    return -adversary.times[adversary.link_at]


@pytest.mark.parametrize("seed", range(12))
def test_routing_equals_the_shortest_path(seed):
    rng, acyclic = np.random.default_rng(seed), seed % 2
    times = rng.uniform(1, 9, (9, 9)) * (rng.random((9, 9)) < 0.3) + np.eye(9, k=1)
    times = np.triu(times, 1) if acyclic else times
    links = sparse.coo_array(times)
    edges = pd.DataFrame({"from": links.row, "to": links.col, "time": links.data})

    def value(hops):
        mdp, adversary = problems.routing(edges.sample(frac=1, random_state=seed), 1, 7, hops)
        return best_value(mdp, fixed_rewards(adversary) * ~mdp.added[..., None])

    assert -value(None if acyclic else 8) == pytest.approx(csgraph.dijkstra(times)[1, 7])
    within = np.where(np.arange(9) == 1, 0, np.inf)
    for hops in range(1, 5):
        within = np.minimum(within, (within[:, None] + np.where(times, times, np.inf)).min(axis=0))
        if np.isfinite(within[7]):
            assert -value(hops) == pytest.approx(within[7])
        else:
            with pytest.raises(ValueError, match=f"hops or more, not {hops}"):
                value(hops)


def test_congestion_belongs_to_the_link_and_the_seed():
    mdp, adversary = problems.routing(SQUARE, "a", "d", 4, congestion=3, every=2)
    rewards, table = drawn(mdp, adversary, 4, seeds=200), mdp.to_frame()
    real = mdp.available & ~mdp.added[..., None]
    links = table.merge(SQUARE, "left", left_on=["state", "action"], right_on=["from", "to"])
    factors = -rewards[:, :, real] / links.time.to_numpy()
    assert 1 <= factors.min() < 1.01
    assert 2.99 < factors.max() <= 3
    assert factors.mean() == pytest.approx(2, abs=0.05)
    assert (factors[:, 0] == factors[:, 1]).all()
    assert (factors[:, 1] != factors[:, 2]).all()
    assert len(np.unique(factors[0, 0])) == len(SQUARE) < len(table)
    assert adversary.bounds_on(mdp) == (-15, -1)

    sweep = {"adversary.congestion": [1, 3]}
    results = js.simulate(mdp, js.Uniform(), adversary, episodes=4, seeds=2, sweep=sweep)
    best = (results.regret + results.reward)[0, :, :, -1]
    expected = [best_value(mdp, rewards[seed].sum(axis=0)) for seed in (0, 1)]
    np.testing.assert_allclose(best, [[-12, -12], expected], 1e-5)


def test_routing_on_given_times_and_parallel_links():
    edges = pd.DataFrame({"from": [*"aaab"], "to": [*"xbbc"]})
    mdp, adversary = problems.routing(edges, "a", "c", times=[[9, 1, 2, 3], [9, 6, 5, 4]])
    assert adversary.length == 2
    table = mdp.to_frame(reward=drawn(mdp, adversary, 2)[0, 1])
    assert table.values.tolist() == [[0, "a", "b", -6], [0, "a", "b (2)", -5], [1, "b", "c", -4]]


def test_riverswim():
    mdp, adversary = problems.riverswim(3, 4)
    p = reference.arrays(mdp)[0][0]
    np.testing.assert_allclose(p[:, 1], [[0.4, 0.6, 0], [0.05, 0.6, 0.35], [0, 0.4, 0.6]])
    assert p[:, 0].argmax(axis=-1).tolist() == [0, 0, 1]
    assert adversary.table[0].tolist() == [[0.005, 0], [0, 0], [0, 1]]


def test_coin_flips_have_the_known_regret():
    mdp, adversary = problems.coin_flips(3)
    results = js.simulate(mdp, js.MDPExp3(), adversary, episodes=20, seeds=4096)
    regret = results.regret.sel(episode=20)
    assert abs(regret.mean() - 3 * 10 * math.comb(20, 10) / 2**20) < 4 * regret.std() / 64


def test_hidden_arm_raises_one_action_per_state():
    mdp, adversary = problems.hidden_arm(2, 3, gap=0.3)
    means = drawn(mdp, adversary, 400, seeds=90).mean(axis=1)
    np.testing.assert_allclose(np.sort(means).mean(axis=(0, 1, 2)), [0.5, 0.5, 0.8], atol=0.02)
    assert np.bincount(means.argmax(axis=-1).ravel()).min() > 40
    sweep = {"adversary.gap": [0.2, 0.5]}
    results = js.simulate(mdp, js.Uniform(), adversary, episodes=400, seeds=90, sweep=sweep)
    per_step = results.regret.sel(episode=400).mean("seed")[0] / 800
    np.testing.assert_allclose(per_step, np.array([0.2, 0.5]) * 2 / 3, atol=0.008)


def test_hidden_transition():
    mdp, adversary = problems.hidden_transition(4, 3, gap=0.2, best=1)
    policy = mdp.available / 3
    values = reference.action_values(reference.arrays(mdp)[0], policy, adversary.table)
    np.testing.assert_allclose(values[0, 0], [1.5, 2.1, 1.5])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: problems.investment([1, np.nan, 2], 1), r"prices\[1\] is nan"),
        (lambda: problems.investment([1, 2, 3], 3), "2 steps, but one episode needs 3"),
        (lambda: problems.investment([], 3), "0 steps"),
        (lambda: problems.investment(np.ones((9, 2))), "one series"),
        (lambda: problems.investment(WALK, cost=-1), "cost"),
        (lambda: problems.investment(WALK, max_position=10**6), "the limit is"),
        (lambda: problems.inventory(WALK, WALK[1:]), "14 prices but 13 costs"),
        (lambda: problems.inventory(WALK, 1, [0.5, 0.6]), "demand: the probabilities sum to 1.1"),
        (lambda: problems.inventory(WALK, 1, capacity=10**6), "the limit is"),
        (lambda: problems.control(WALK, 1, 1), "low < high"),
        (lambda: problems.battery(WALK, efficiency=2), "efficiency"),
        (lambda: problems.routing(SQUARE, "a", "d"), "cycle 'b' -> 'c' -> 'b': give a limit"),
        (lambda: problems.routing(SQUARE, "d", "a", 3), "no route from 'd' to 'a'"),
        (lambda: problems.routing(SQUARE, "a", "a", 3), "both 'a'"),
        (lambda: problems.routing(SQUARE, "A", "d", 3), "no node 'A'; did you mean 'a'"),
        (lambda: problems.routing(SQUARE.assign(time=-1), "a", "d", 3), "row 0 .* is negative"),
        (lambda: problems.routing(SQUARE.assign(v=0), "a", "d", 3, speed="v"), "must be above 0"),
        (lambda: problems.routing(SQUARE, "a", "d", 3, congestion=0.5), "at least 1"),
        (lambda: problems.routing(SQUARE, "a", "d", 3, times=[[1, 2]]), r"\[episodes, 6\]"),
        (lambda: problems.hidden_arm(gap=0.6), "gap"),
        (lambda: problems.grid(1, 1), "two cells"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data")
def test_real_files():
    for name, column in [
        ("wti-daily", "Price"),
        ("henry-hub-daily", "Price"),
        ("nyc_taxi", "value"),
    ]:
        expected = pd.read_csv(DATA / f"{name}.csv")[column].ffill()
        series = js.read_series(DATA / f"{name}.csv", column, missing="previous")
        np.testing.assert_allclose(series, expected, 1e-14)

    columns = {
        "tail": "from_node_id",
        "head": "to_node_id",
        "time": "length",
        "speed": "free_speed",
    }
    mdp, adversary = problems.routing(DATA / "lima_links.csv", 102002, 103521, 30, **columns)
    assert mdp.shape == (30, 113, 5)
    unnamed = problems.routing(DATA / "lima_links.csv", 102002, 103521, 30)[1]
    np.testing.assert_array_equal(unnamed.times, adversary.times)
    links = pd.read_csv(DATA / "lima_links.csv")
    within = np.full(links[["from_node_id", "to_node_id"]].max().max() + 1, np.inf)
    within[102002] = 0
    for _ in range(30):
        arrivals = within[links.from_node_id] + (links.length / links.free_speed).to_numpy()
        np.minimum.at(within, links.to_node_id, arrivals)
    value = js.plan(mdp, drawn(mdp, adversary, 1)[0, 0]).value
    assert -value == pytest.approx(within[103521], 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ON_SERIES["investment"](np.tile(WALK, 3)),
        lambda: ON_SERIES["control"](np.tile(WALK, 3)),
        lambda: problems.routing(SQUARE, "a", "d", 3, congestion=3, every=2),
        lambda: problems.coin_flips(2),
        lambda: problems.hidden_arm(2),
    ],
    ids=["Priced", "Tracking", "Traffic", "CoinFlips", "HiddenArm"],
)
def test_the_adversaries_keep_the_contract(build):
    mdp, adversary = build()
    js.testing.check_adversary(adversary, mdp)
