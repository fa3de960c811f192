"""The parts on their own, against NumPy, and the back end that maps them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from cases import Hedge, problem, random_policy, random_table
from jax import lax
from test_kernel import assert_close, in_one_kernel, normal

import jaxssp as js
from jaxssp import parts
from jaxssp.backend.arrays import spread
from jaxssp.backend.mapping import map_last

MDP = problem("sparse")
TASK = js.Task(MDP, js.OREPS(), episodes=100)


def test_a_sum_is_right_after_a_million_terms():
    def total(add, start):
        return lax.fori_loop(0, 10**6, lambda _, x: add(x, jnp.float32(0.9)), start)

    assert total(parts.Sum.plus, parts.Sum.zeros()).value == pytest.approx(900_000, rel=3e-7)
    assert abs(total(jnp.add, jnp.zeros(())) - 900_000) > 1000
    with pytest.raises(ValueError, match=r"must have shape \(3,\), not \(2, 3\)"):
        parts.Sum.zeros((3,)).plus(np.ones((2, 3)))


def test_importance_weighting_is_unbiased_by_enumeration(float64):
    mdp = problem("dense")
    task, policy, table = (
        js.Task(mdp, js.OREPS(), episodes=9),
        random_policy(mdp),
        np.nan_to_num(random_table(mdp, 1)),
    )
    (p, _, start), layers = reference.arrays(mdp), np.arange(3)

    @jax.jit
    def estimate(path):
        chances = parts.path_occupancy(task, path, policy)
        return parts.importance_weighted(task, path, parts.along_path(task, path, table), chances)

    mean = 0
    for x, a in itertools.product(itertools.product(*map(range, mdp.widths)), np.ndindex(2, 2, 2)):
        chance = start[x[0]] * policy[layers, x, a].prod() * p[layers, x, a, (*x[1:], 0)].prod()
        mean += chance * estimate(js.Path(np.array(x), np.array(a)))
    np.testing.assert_allclose(mean, table, atol=1e-12)


@pytest.mark.parametrize("dense", [False, True])
def test_counts_and_epochs_follow_their_definition(dense):
    task, keys = js.Task(MDP, Hedge(), episodes=60), jax.random.split(jax.random.key(0), 60)
    paths = jax.vmap(js.sample_path, (None, None, 0))(MDP, random_policy(MDP), keys)
    epochs, ended = lax.scan(
        lambda x, path: x.observe(task, path), parts.Epochs.first(task, dense=dense), paths
    )

    moves, expected = np.zeros((*MDP.shape, MDP.shape[1])), []
    before = moves.copy()
    for x, a in zip(*jax.device_get(paths), strict=True):
        moves[range(3), x, a, (*x[1:], 0)] += 1
        expected.append(((moves - before).sum(-1) >= np.maximum(before.sum(-1), 1)).any())
        before = moves.copy() if expected[-1] else before
    assert ended.tolist() == expected
    assert 5 < epochs.number == 1 + sum(expected) < 55
    for counts, seen in (epochs.counts, moves), (epochs.before, before):
        shares = seen / np.maximum(seen.sum(-1, keepdims=True), 1)
        np.testing.assert_allclose(counts.frequencies(task), shares, atol=1e-6)


def test_a_descent_is_the_projection_of_its_steps():
    steps = 3 * random_table(MDP, 0, 4)

    @jax.jit
    def descend(steps):
        first = parts.Descent.at_greatest_entropy(TASK)
        last = lax.scan(lambda x, step: (x.stepped(TASK, step), None), first, steps)[0]
        return last.occupancy(TASK), jnp.exp(last.log_occupancy(TASK))

    for found in descend(steps):
        np.testing.assert_allclose(found, js.project(MDP, steps.sum(0)).occupancy, atol=2e-4)


@pytest.mark.parametrize("share", [0, 0.2, 0.9])
def test_when_changes_the_runs_that_need_it(share, float64):
    def change(needed, table, factor):
        return parts.when(needed, lambda: (table * factor, factor + 1), (table, factor))

    needed = np.random.default_rng(0).random(32) < share
    given = needed, normal(3, 4, 32), normal(1)
    expected = np.where(needed, given[1] * given[2], given[1]), given[2] + needed
    assert_close(in_one_kernel(lambda *x: map_last(change, *x), *given), expected)
    assert_close(jax.jit(jax.vmap(change, (0, -1, None), -1))(*given[:2], given[2][0]), expected)


def test_when_does_no_work_in_a_batch_that_needs_none():
    def endless(x):
        return parts.when(x < 0, lambda: lax.while_loop(lambda y: y == y, jnp.negative, x), x)

    assert jax.jit(jax.vmap(endless))(jnp.arange(4.0)).tolist() == [0, 1, 2, 3]


def test_when_has_derivatives_and_checks_its_branch():
    def result(x):
        return parts.when(x > 1, lambda: x**3, x)

    assert jax.vmap(jax.grad(result))(jnp.array([0.5, 2.0])).tolist() == [1, 12]
    assert jax.grad(lambda x: jax.vmap(result)(x).sum())(jnp.array([0.5, 2.0])).tolist() == [1, 12]
    with pytest.raises(
        TypeError, match=r"arrays like otherwise, which is float32\[\], not float32\[2\]"
    ):
        jax.jit(lambda x: parts.when(x > 1, lambda: jnp.stack([x, x]), x))(1.0)
    with pytest.raises(TypeError, match="one boolean"):
        parts.when(np.ones(2, bool), lambda: 0, 1)


def test_loops_and_branches_keep_their_meaning_when_mapped(float64):
    """Each carries a value that is shared at first and then differs, and one that never does."""

    def function(x, count, table):
        def step(carry, row):
            first, second, shared = carry
            return (second, first + row * x + jnp.exp(table).sum(), shared + 1), first

        scanned = lax.scan(step, (table[0], table[1], 0), table, reverse=True)
        looped = lax.while_loop(
            lambda c: c[0] < count, lambda c: (c[0] + 1, c[2], c[1] + x), (0, table[0], table[1])
        )
        uneven = lax.while_loop(lambda y: y.sum() < 9, lambda y: 2 * y + x * x + 1, table[0] ** 2)
        chosen = lax.switch(count, [lambda: table[0], lambda: x * table[1], lambda: table[2]])
        placed = lax.dynamic_update_index_in_dim(table, x * table[count], count, 0)
        return (
            scanned,
            looped,
            uneven,
            chosen,
            placed,
            lax.fori_loop(0, 3, lambda i, y: y.at[i].add(x), table),
        )

    given = normal(32), np.array([2]), normal(4, 3, 1)
    expected = jax.jit(jax.vmap(function, (0, None, None), -1))(given[0], 2, given[2][..., 0])
    assert_close(in_one_kernel(lambda *x: spread(map_last(function, *x)), *given), expected)


def test_the_pure_functions_keep_the_runs_last_under_vmap():
    def both(table):
        return js.evaluate(MDP, js.plan(MDP, table).policy, table).value

    tables = np.nan_to_num(random_table(MDP, 0, 7))
    assert "tensor<10x3x7xf32>" in jax.jit(jax.vmap(both)).lower(tables).as_text()
    nested = jax.vmap(jax.vmap(both))(tables[:6].reshape(2, 3, *MDP.shape))
    np.testing.assert_allclose(nested.ravel(), [js.plan(MDP, x).value for x in tables[:6]], 1e-6)
    assert jax.vmap(both)(tables[:0]).shape == (0,)
    slopes = jax.grad(lambda x: jax.vmap(both)(x).sum())(tables)
    np.testing.assert_allclose(
        slopes[3], js.occupancy(MDP, js.plan(MDP, tables[3]).policy), atol=1e-6
    )
