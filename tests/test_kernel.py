"""Code compiled as one CPU kernel, against NumPy and against JAX's ordinary compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Hedge, problem, random_layers
from family import variants
from jax import lax

import jaxssp as js
from jaxssp.adversaries import Adaptive, Drifting, Switching
from jaxssp.backend import arrays, kernel, lookup
from jaxssp.backend.control import wherever
from jaxssp.backend.mapping import map_last
from jaxssp.backend.products import add_at, matmul
from jaxssp.runner import compiling, sizing
from jaxssp.runner.program import Batch

CPU = jax.devices("cpu")[0]


@pytest.fixture(autouse=True)
def on_a_cpu():
    with jax.default_device(CPU):
        yield


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def in_one_kernel(function, *arguments):
    traced = jax.jit(kernel.as_one_kernel(function, updates_first=False)).trace(*arguments)
    assert kernel.fits_one_kernel(traced.jaxpr)
    program = compiling.compile_with(traced.lower(), compiling.CPU_OPTIONS)
    assert "xla_cpu_small_call" in program.as_text()
    return program(*arguments)[0]


def assert_close(found, expected, tolerance=1e-12):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def is_one_kernel(learner, adversary):
    seeds, bounds = np.zeros((2, 4), np.uint32), np.array([[0.0], [1.0]])
    setup = Batch.of(problem("sparse"), learner, adversary, 10, bounds, seeds)
    return compiling.is_one_kernel(compiling.Outline.of(setup), CPU, False)


def operations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for body in jax.tree.leaves(equation.params):
            yield from operations(body) if hasattr(body, "eqns") else ()


def every_operation(x, n, key):
    smooth = "abs cbrt ceil cos exp exp2 expm1 floor log log1p log2 round sign sin sqrt square tanh"
    keys = jax.random.split(jax.random.fold_in(key, 1))
    passed, mapped = jax.custom_vjp(jnp.sin), jax.custom_batching.custom_vmap(jnp.cos)
    passed.defvjp(lambda x: (jnp.sin(x), None), lambda _, change: (change,))
    mapped.def_vmap(lambda size, axes, x: (jnp.cos(x), True))
    return (
        [getattr(jnp, name)(x) for name in smooth.split()],
        [getattr(x, name)(axis=0) for name in ("sum", "prod", "max", "min", "argmax", "argmin")],
        (lax.rsqrt(x), jax.nn.sigmoid(-x), jax.nn.relu(x - 0.5), jnp.arctan2(x, 2), x**x, x**3),
        (lax.clamp(0.2, x, 0.6), jnp.minimum(x, x[0]), jnp.isfinite(x / n), x.cumsum(axis=1)),
        (n % 3, ~n & 6 | 1 ^ n, n << 2, n >> 1, n.astype("uint8") >> 1, n.view("float32") * 0),
        ((x > 0.5).all(axis=0), (x <= 0.5).any(), x >= x[0], x == x[1], n != 2, x.copy()),
        (x.T, x[::-1], x[n[0] % 4], x[n[0, 0] % 4], jnp.pad(x, 1), jnp.split(x, 2), jnp.tile(x, 2)),
        (jnp.stack(jnp.unstack(x)), jnp.concatenate([x, x]).ravel(), lax.stop_gradient(x)),
        (lax.dynamic_update_slice(x, x[:1], (n[0, 0], n[0, 1])), lax.optimization_barrier(x)),
        (jax.grad(lambda x: (x * x).sum())(x), passed(x), mapped(x), jnp.arange(3)),
        lax.scan(lambda total, row: (total + row, total), x[0], x),
        lax.while_loop(lambda y: y.sum() < 99, lambda y: 2 * y, x),
        lax.cond(n[0, 0] > 0, jnp.sin, jnp.cos, x),
        lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
        jax.random.normal(jax.random.wrap_key_data(jax.random.key_data(keys)[1]), (5,)),
        kernel.fenced(x),
    )


@pytest.mark.parametrize(("wide", "tolerance"), [(False, 1e-5), (True, 1e-12)])
def test_every_operation_that_is_let_into_a_kernel_works_there(wide, tolerance):
    with jax.enable_x64(wide):
        x = jnp.asarray(np.random.default_rng(0).uniform(0.1, 0.9, (4, 40)))
        given = x, (9 * x).astype("int32"), jax.random.key(0)
        found = in_one_kernel(every_operation, *given)
        assert_close(found, jax.jit(every_operation)(*given), tolerance)
        traced = jax.make_jaxpr(kernel.as_one_kernel(every_operation, updates_first=False))(*given)
    # Only some versions of JAX have operations of these names.
    assert kernel.EMITTED - set(operations(traced)) <= {"log2", "stack", "tile", "unstack"}


def test_an_argument_that_the_compiler_finds_useless_does_not_abort_it():
    found = in_one_kernel(lambda x, y, z: x + 0 * y, np.int32(3), np.int32(4), np.zeros(5))
    assert found == 3


@pytest.mark.parametrize("runs", [1, 32])
def test_products_and_long_reductions(runs, float64):
    sizes = [(5, 1), (3, 12), (2, 13), (40, 33), (7, 49), (3, 64), (2, 389)]
    given = [(normal(rows, terms), normal(terms, runs)) for rows, terms in sizes]

    def compute(given):
        return [
            (matmul(a, b), matmul(a.T, b, transposed=True), arrays.sum_over(b, 0)) for a, b in given
        ], [arrays.max_over(a, 1) for a, _ in given]

    expected = [(a @ b, a @ b, b.sum(0)) for a, b in given], [a.max(1) for a, _ in given]
    assert_close(in_one_kernel(compute, given), expected)


@pytest.mark.parametrize("columns", [1, 32])
def test_scattered_sums_add_up_repeated_rows(columns, float64):
    rows = np.random.default_rng(0).integers(5, size=(20, columns))
    table, amounts = normal(5, 32), normal(20, 32)
    expected = table.copy()
    np.add.at(expected, (rows, np.arange(32)), amounts)
    assert_close(in_one_kernel(add_at, table, rows, amounts), expected)


@pytest.mark.parametrize(("layers", "states", "columns"), [(3, 4, 32), (1, 4, 1), (3, 60, 32)])
def test_lookups(layers, states, columns, float64):
    table, rng = normal(layers, states, 2, 5, columns), np.random.default_rng(0)
    x, a, slot = (rng.integers(size, size=(3, 32)) for size in (states, 2, 5))
    rows = np.broadcast_to(table, (3, states, 2, 5, 32))[np.arange(3)[:, None], x, a, :, range(32)]

    def look(table, k, x, a, slot):
        return (
            lookup.row_at(table, None, x, a),
            lookup.row_at(table, k, x[k], a[k]),
            lookup.entry_at(table, None, x, a, slot),
        )

    expected = rows.swapaxes(1, 2), rows[2].T, np.take_along_axis(rows, slot[..., None], 2)[..., 0]
    assert_close(in_one_kernel(look, table, 2, x, a, slot), expected)


def test_a_table_too_large_to_index_is_refused():
    table, index = jax.ShapeDtypeStruct((2**11,) * 3 + (1,), "int32"), np.zeros((2**11, 1), int)
    with pytest.raises(ValueError, match="the limit is 2,147,483,648 entries"):
        lookup.flat_index(table, None, index, index)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_only_the_needed_entries_change(share, float64):
    table, shared = normal(2, 3, 4, 5), normal(2, 1, 4, 5)
    needed = np.random.default_rng(0).random((3, 4)) < share
    found = in_one_kernel(
        lambda needed, *x: wherever(needed, 1, jnp.add, *x), needed, table, shared
    )
    assert_close(found, table + needed[..., None] * shared)


@pytest.mark.parametrize("runs", [1, 3])
def test_users_scatters_keep_their_meaning(runs, float64):
    def update(table, index, amounts):
        return (
            table.at[jnp.arange(4), index].add(amounts),
            table.at[index % 2, 0].subtract(amounts),
            table.at[index[0], 1:3].set(amounts[:2]),
            table.at[:, index].multiply(amounts),
            table.at[index].max(amounts[:, None], mode="clip"),
            table.at[-1].min(amounts[0]),
            table.at[np.array([0, 9])].set(7.0),
            jax.vmap(lambda row, i: row.at[i].set(0.0))(table, index),
        )

    # With negative indices, repeated ones and some that lie outside.
    index = np.array([[1, 4, -1], [-7, 1, 5], [9, 1, 0], [-2, 3, 0]])[:, :runs]
    given = normal(4, 5, runs), index, normal(4, runs)
    found = in_one_kernel(lambda *given: map_last(update, *given), *given)
    assert_close(found, jax.jit(jax.vmap(update, -1, -1))(*given))


@pytest.mark.parametrize(("name", "options"), [v for v in variants() if v.id != "FeatureREPS"])
def test_built_in_learners_are_one_kernel(name, options):
    assert is_one_kernel(getattr(js, name)(**options), Adaptive())


class Sorting(Hedge):
    def update(self, task, state, feedback, key):
        return state + feedback.rewards + 0 * jnp.sort(feedback.rewards)


class Applying(Hedge):
    def update(self, task, state, feedback, key):
        return (state - feedback.rewards).at[jnp.arange(3)].apply(
            lambda x: x
        ) + 2 * feedback.rewards


class Hollow(Hedge):
    nothing: np.ndarray = None


class Differentiating(Hedge):
    knows_transitions = True

    def update(self, task, state, feedback, key):
        policy = task.available * 1.0
        slope = jax.grad(lambda r: js.evaluate(task.mdp, policy, r).action_values[0].sum())(state)
        return state + feedback.rewards * slope[0, 0].max()


def test_users_learners_give_the_same_in_a_kernel_and_outside_one():
    learners = {"Hedge": Hedge(), "Sorting": Sorting(), "Applying": Applying()}
    assert [is_one_kernel(x, Switching(3)) for x in learners.values()] == [True, False, False]
    learners |= {"Hollow": Hollow(nothing=np.zeros(0)), "Differentiating": Differentiating()}
    regret = js.simulate(problem("sparse"), learners, Switching(3), episodes=10, seeds=8).regret
    np.testing.assert_allclose(regret, regret[0].broadcast_like(regret), atol=1e-5)


@pytest.mark.parametrize(
    ("learner", "widths", "successors"),
    [
        (js.FPOP(0.3, radius_scale=0.05), (1, 18, 18), None),
        (js.OPPO(radius_scale=0.05), (1, 6, 6, 6), 2),
        (js.OREPS(feedback="bandit"), (1, 6, 6, 6), 2),
    ],
    ids=["FPOP", "OPPO", "OREPS"],
)
def test_a_full_block_agrees_with_single_runs(learner, widths, successors, float64, monkeypatch):
    """`run` has none of a kernel's forms or compiler options."""
    monkeypatch.setattr(sizing.Team, "everyone", 1)
    mdp, adversary = js.MDP.from_layers(random_layers(widths, 2, 0, successors)), Drifting(9)
    block = js.simulate(mdp, learner, adversary, episodes=150, seeds=64, record=1)
    alone = [js.run(mdp, learner, adversary, jax.random.key(n), episodes=150) for n in range(64)]
    assert_close(block.regret.values.ravel(), np.array([run.regret for run in alone]), 1e-7)


def test_nested_loops_count_rightly_under_the_compiler_options():
    """XLA's region analysis would let the inner loop see the outer one's next number."""

    def row(i, total):
        return lax.fori_loop(0, 64, lambda j, total: total + i * j, total)

    found = in_one_kernel(lambda rows, total: lax.fori_loop(0, rows, row, total), 5, 0)
    assert found == sum(range(5)) * sum(range(64))


def test_a_seeds_noise_is_the_same_whether_drawn_alone_or_with_the_block(monkeypatch):
    monkeypatch.setattr(sizing.Team, "everyone", 1)
    results = [
        js.simulate(problem("dense"), js.FPOP(0.3), Drifting(9), episodes=300, seeds=seeds)
        for seeds in (range(32), range(16, 48))
    ]
    shared = {"seed": range(16, 32)}
    assert results[0].sel(shared).equals(results[1].sel(shared))


def test_programs_follow_jaxs_settings():
    class Drawing(Hedge):
        def init(self, task, key):
            return 30 * jax.random.uniform(key, task.shape)

    def reward():
        return js.simulate(problem("dense"), Drawing(), Switching(3), episodes=1).reward.item()

    with jax.threefry_partitionable(True):
        first = reward()
    with jax.threefry_partitionable(False):
        assert reward() != first
