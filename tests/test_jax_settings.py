"""The library under JAX's strict settings, and under those for debugging."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from cases import Hedge, chain, problem, random_table
from family import variants

import jaxssp as js
from jaxssp.adversaries import Adaptive, Alternating, Bernoulli, Drifting, Fixed, Replay, Switching

MDP, KEY = problem("sparse"), jax.random.key(0)
TABLE = np.nan_to_num(random_table(MDP))


@pytest.fixture
def strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def regrets_type(mdp, learner, adversary):
    """Promotion is decided while tracing, and every batched call is traced for its shapes."""
    return jax.eval_shape(lambda: js.run(mdp, learner, adversary, KEY, episodes=3).regret).dtype


@pytest.mark.parametrize(("name", "options"), variants())
def test_every_learner_is_strictly_typed(name, options, strict):
    features = [np.ones((*MDP.shape[:2], 2))] * (name == "FeatureREPS")
    learner = getattr(js, name)(*features, **options)
    assert regrets_type(MDP, learner, Fixed(TABLE - 1)) == np.float32
    assert isinstance(learner.bound(MDP, episodes=9), js.Bound)


def test_every_adversary_is_strictly_typed(strict):
    roads = pd.DataFrame({"from": [0, 0, 1], "to": [1, 2, 2], "time": [1.0, 3.0, 1.0]})
    series = np.arange(1.0, 30)
    adversaries = Adaptive(), Alternating(), Bernoulli(TABLE), Drifting(2), Switching(2)
    for mdp, adversary in [
        *((MDP, x) for x in (*adversaries, Replay([TABLE] * 3), Replay([[TABLE] * 3] * 2))),
        js.problems.hidden_arm(2, 3),
        js.problems.coin_flips(2),
        js.problems.routing(roads, 0, 2, congestion=2),
        js.problems.routing(roads, 0, 2, times=np.ones((3, 3))),
        js.problems.investment(series),
        js.problems.inventory(series, series),
        js.problems.battery(series, horizon=4),
    ]:
        assert regrets_type(mdp, js.Uniform(), adversary) == np.float32


def test_strict_settings_change_no_result():
    def everything(table):
        moved = MDP.with_transitions(MDP.dense_transitions() * table[..., None])
        policy = js.policy_of(MDP, js.occupancy(moved, js.project(moved, table).policy))
        hope = js.plan_optimistic(MDP, table, MDP.dense_transitions(), table)
        played = js.run(MDP, js.MDPExp3(table[0, 0, 0]), Switching(2), KEY, episodes=3)
        values = js.evaluate(MDP, policy, table).value + js.plan(MDP, table).value + hope.value
        return values + js.dual_objective(MDP, table, table[..., 0]) + played.regret

    def results():
        swept = js.simulate(MDP, Hedge(), Drifting(2), episodes=5, seeds=8, sweep={"eta": [1, 2]})
        jax.eval_shape(
            lambda: (js.sample_path(MDP, TABLE, KEY), js.project_with(MDP, TABLE, descent))
        )
        return jax.jit(jax.grad(everything)).lower(TABLE).out_info.dtype, swept.regret.values

    descent = optax.sgd(0.1)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = results()
    assert found[0] == np.float32
    usual = js.simulate(MDP, Hedge(), Drifting(2), episodes=5, seeds=8, sweep={"eta": [1, 2]})
    np.testing.assert_array_equal(found[1], usual.regret)


def test_a_users_own_code_is_still_held_to_them(strict):
    class Sloppy(Hedge):
        def update(self, task, state, feedback, key):
            return state + jnp.ones(2)

    with pytest.raises(ValueError, match="could not be broadcast together"):
        js.simulate(chain(1), Sloppy(), Alternating(), episodes=2)


def test_without_jit_a_learner_sees_numbers():
    seen = []

    class Curious(js.MDPExp3):
        def update(self, task, state, feedback, key):
            if feedback.rewards[0, 0, 0] > 0:
                seen.append(float(feedback.policy[0, 0, 1]))
            return super().update(task, state, feedback, key)

    game = chain(1), Curious(1.0), Alternating()
    with jax.disable_jit(), jax.debug_nans(True):
        many = js.simulate(*game, episodes=3, seeds=2, record=1, policies=True)
        one = js.run(*game, KEY, episodes=3)
    ahead = 1 / (1 + np.exp(-0.5))
    np.testing.assert_allclose(seen, [0.5, ahead] * 3, rtol=1e-6)
    np.testing.assert_allclose(
        [*many.regret.values.ravel(), one.regret], 1.25 - 2 * (1 - ahead), rtol=1e-6
    )


class Fading(Hedge):
    def update(self, task, state, feedback, key):
        return jnp.sqrt(2 - state) + 1 + feedback.rewards


@pytest.mark.parametrize("play", [js.simulate, lambda *game, **x: js.run(*game, KEY, **x)])
def test_debug_nans_stops_at_the_users_line(play):
    with jax.debug_nans(True):
        healthy = play(chain(1), js.OREPS(), Bernoulli([[[0.2, 0.7]]]), episodes=4)
        with pytest.raises(FloatingPointError, match="sqrt") as caught:
            play(chain(1), Fading(), Bernoulli([[[0.2, 0.7]]]), episodes=4)
    assert np.isfinite(healthy.regret).all()
    assert "update" in [
        entry.name for entry in caught.traceback if entry.path.name == "test_jax_settings.py"
    ]


def test_a_users_function_that_is_the_first_to_call_run_is_traced_once():
    program = """
import jax, jaxssp as js
mdp = js.MDP.from_layers([[[[1.0]]]])
@jax.jit
def play(key):
    print("traced")
    return js.run(mdp, js.Uniform(), js.adversaries.Alternating(), key, episodes=1)
for _ in range(2):
    play.trace(jax.random.key(0))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "traced\n", done.stderr
