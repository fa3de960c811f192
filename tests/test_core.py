import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Hedge, chain
from jax.extend.random import threefry_2x32

import jaxssp as js
from jaxssp.backend.arrays import spread
from jaxssp.backend.control import when
from jaxssp.backend.mapping import map_last
from jaxssp.backend.sums import Compensated
from jaxssp.core import random
from jaxssp.solvers.iteration import Guess, iterate


def test_importing_changes_no_setting_and_starts_no_back_end():
    script = """
import jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import jaxssp as js
for name in js.__all__:
    getattr(js, name)
js.problems.grid(3, 3), js.OREPS(), js.adversaries.Switching(5)
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_jit_never_confuses_classes_with_the_same_fields():
    def learner_class(factor):
        class Scaled(js.Learner):
            eta: float = 1.0

            def scaled(self):
                return factor * self.eta

        return Scaled

    learners = [learner_class(factor)() for factor in range(12)]
    call = jax.jit(lambda learner: learner.scaled())
    assert [float(call(learner)) for learner in learners * 2] == [*range(12)] * 2
    assert len({jax.tree.structure(learner) for learner in learners}) == 12


def test_numbers_and_arrays_are_traced_and_the_rest_is_compiled_in():
    class Mixed(js.Learner):
        eta: float = 0.5
        table: object = None
        count: int = 3
        name: str = "text"
        flag: bool = True
        nothing: object = None
        function: object = jnp.tanh
        size: int = js.static(4)

    learner = Mixed(table=np.ones(2))
    paths = [path[0].name for path, _ in jax.tree.leaves_with_path(learner)]
    assert paths == ["count", "eta", "table"]
    assert jax.jit(lambda x: jnp.zeros(x.size))(learner).shape == (4,)
    assert jax.tree.structure(Mixed(size=1)) != jax.tree.structure(Mixed(size=True))
    with pytest.raises(dataclasses.FrozenInstanceError):
        learner.eta = 1.0


def test_a_subclass_can_change_a_default_without_annotating_it():
    class Bandit(js.OREPS):
        feedback = "bandit"

    class Faster(Hedge):
        eta = 0.7

    assert (Bandit().feedback, Bandit(0.2).eta, Faster().eta) == ("bandit", 0.2, 0.7)


def test_the_hash_is_threefry():
    words = np.random.default_rng(0).integers(2**32, size=(4, 8), dtype=np.uint32)
    ours = np.stack(random.threefry(jnp.asarray(words[:2]), words[2], words[3]))
    theirs = [threefry_2x32(jnp.asarray(run[:2]), jnp.asarray(run[2:])) for run in words.T]
    np.testing.assert_array_equal(ours, np.stack(theirs, axis=1))
    # The first known answer of Random123, the reference implementation.
    zero = random.threefry(jnp.zeros((2, 1), jnp.uint32), 0, 0)
    assert [int(word[0]) for word in zero] == [0x6B200159, 0x99BA4EFE]


@pytest.mark.parametrize("x64", [False, True])
def test_the_random_stream_is_pinned(x64):
    """If this has to change, `STREAM_VERSION` must rise with it."""
    mdp, key = chain(4, actions=5), jax.random.key(2**32 - 1)

    class Draws(js.Uniform):
        def init(self, task, key):
            return jnp.zeros((2, 4), jnp.int32), jnp.zeros((), jnp.uint32), jax.random.key_data(key)

        def policy(self, task, state, key):
            return jnp.full(task.shape, 0.2)

        def update(self, task, state, feedback, key):
            seen = jnp.stack([feedback.actions, feedback.rewards[:, 0].argmax(-1)])
            return seen.astype(jnp.int32), jax.random.key_data(key)[0], state[2]

    with jax.enable_x64(x64):
        seen, word, first = js.run(mdp, Draws(), js.adversaries.Switching(2), key, episodes=3).state
    assert random.STREAM_VERSION == 1
    pinned = [[2, 2, 4, 0], [3, 1, 2, 0]], 4188982575, [3261012805, 780618079]
    assert (seen.tolist(), int(word), first.tolist()) == pinned


def test_uniform_draws_are_uniform_and_independent():
    keys = jnp.arange(200, dtype=jnp.uint32) * jnp.uint32([[0], [1]])
    draws = np.stack([random.uniform(keys, step, (250,)) for step in (0, 1)]).astype(float)
    assert 0 < draws.min() < draws.max() < 1
    counts = np.histogram(draws, 10, (0, 1))[0]
    assert np.abs(counts - 10_000).max() < 4 * 95
    for axis in range(3):
        product = (draws - 0.5) * (np.roll(draws, 1, axis) - 0.5)
        assert abs(12 * product.mean()) < 4 / np.sqrt(50_000)


def test_a_sum_does_not_drift():
    def add(total, i):
        return total.plus(jnp.full(1, 9.1)).settle_at_times(i[None]), None

    total, _ = jax.lax.scan(add, Compensated.starting_at(jnp.zeros(1)), jnp.arange(100_000))
    assert float(total.total[0]) == pytest.approx(910_000, abs=0.5)


def test_occasional_work_has_a_reverse_mode():
    def result(x, needed):
        return when(needed, lambda state, factor: state * factor, x, 3 * x)

    slope = jax.grad(result)
    assert (slope(2.0, jnp.array(True)), slope(2.0, jnp.array(False))) == (12, 1)


def test_mapping_each_operation_is_vmap():
    def function(x, number, key):
        table = jax.nn.softmax(x * number, where=jnp.arange(3) != 1) + jax.random.normal(
            key, (2, 1)
        )
        table = jax.lax.cond(number > 0, jnp.cumsum, jnp.ravel, table).reshape(2, 3)
        total = jax.lax.fori_loop(0, (x > 0).sum(), lambda i, total: total + jax.nn.relu(x), table)
        slope = jax.grad(lambda y: jnp.sort(y @ y.T)[0, -1])(x)
        return {"both": (total, slope[x.argmax(0) % 2]), "constant": jnp.ones(2), "plain": 3}

    rng = np.random.default_rng(0)
    arguments = (
        rng.normal(size=(2, 3, 3)),
        rng.normal(size=3),
        jax.random.split(jax.random.key(0), 3),
    )
    ours = jax.jit(lambda *x: spread(map_last(function, *x)))(*arguments)
    theirs = jax.jit(jax.vmap(function, -1, -1))(*arguments)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, strict=True), ours, theirs
    )


def test_a_finished_run_stays_converged_if_sweeps_round_differently():
    """A GPU adds up successor lists in no fixed order, so a gap near the limit can cross it."""

    def sweep(count, change, active):
        # Run 0 is done at once and then wobbles; run 1 needs three sweeps.
        error = jnp.stack([jnp.where(count == 0, 0, 0.005), jnp.where(count < 2, 0.005, 0)])
        return count + 1, jnp.exp(error)[None], jnp.zeros(2)

    guess = Guess(jnp.zeros((1, 2)), jnp.zeros((1, 2)), jnp.ones(2))
    found = iterate(sweep, 0, guess, 1, 1e-8, polish=False)
    assert found.converged.tolist() == [True, True]
    assert found.sweeps[0] == 1 < found.sweeps[1]
    assert found.gap.max() <= 1e-8
