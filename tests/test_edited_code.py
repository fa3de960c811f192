"""Edited code is compiled again and is another experiment. Unchanged code is neither."""

import inspect
import json
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from cases import Hedge, chain

import jaxssp as js
from jaxssp.adversaries import Fixed, Switching
from jaxssp.game import fingerprint as fingerprints
from jaxssp.game.fingerprint import fingerprint, has_users_code
from jaxssp.runner import record

ARMS, KEY = chain(1), jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PAYS = """
class Pays(js.Adversary):
    def rewards(self, task, state, episode, key):
        return jnp.array([[[0.0, 1.0]]]) * {}
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs text as a notebook does, and returns its variables. It may import `helpers`."""
    variables = {"__name__": "notebook", "js": js, "jax": jax, "jnp": jnp, "np": np}
    monkeypatch.setitem(sys.modules, "helpers", types.ModuleType("helpers"))

    def run(text):
        exec(text, variables)
        return types.SimpleNamespace(**variables)

    return run


def simulate(adversary, learner=None, **options):
    """Under `PAYS`, uniform play has a regret of 5 times the gap."""
    return js.simulate(ARMS, learner or js.Uniform(), adversary, episodes=10, record=1, **options)


def digest(player):
    return fingerprint(player, ARMS, 10).digest


def test_a_loop_over_a_global_table_gives_each_its_regret(cell):
    table = cell("TABLE = np.zeros(2)" + PAYS.format("TABLE")).TABLE
    adversary = cell("").Pays()
    for gap in (0.1, 0.5):
        table[1] = gap
        assert simulate(adversary).regret.item() == pytest.approx(5 * gap)
        assert js.run(ARMS, js.Uniform(), adversary, KEY, episodes=10).regret == pytest.approx(
            5 * gap
        )


def test_an_array_that_jax_has_converted_is_read_again(cell):
    names = cell("TABLE = np.full((1, 1, 2), 0.1); held = jax.jit(lambda: TABLE); held()")
    names.TABLE[..., 1] = 0.5
    assert simulate(Fixed(names.TABLE)).regret.item() == pytest.approx(2)
    adversary = cell("held.clear_cache(); held()" + PAYS.format("TABLE")).Pays()
    names.TABLE[..., 1] = 0.1
    assert js.run(ARMS, js.Uniform(), adversary, KEY, episodes=10).regret == pytest.approx(0.5)
    with jax.enable_x64(True):
        regret = js.run(ARMS, js.Uniform(), adversary, KEY, episodes=10).regret
        assert float(regret) == pytest.approx(0.5, abs=1e-14)


def test_an_array_may_return_to_its_earlier_values(cell):
    fresh = "A = np.zeros(2, np.float32)\n"
    adversary = cell(fresh + "f = jax.jit(lambda: A)" + PAYS.format("f()")).Pays()
    before = digest(adversary)
    cell("A[1] = 1\n" + fresh)
    assert digest(adversary) == before


def test_a_learners_jitted_helper_is_not_stale(cell):
    learner = cell("""
@jax.jit
def mix():
    return jnp.array([[[SHARE["bad"], 1 - SHARE["bad"]]]])

class Mixes(js.Learner):
    init = update = lambda *_: ()
    policy = lambda *_: mix()
""").Mixes()
    arms = Fixed([[[0, 1]]])
    for share in (0.2, 0.7):
        cell(f"SHARE = dict(bad={share})")
        assert simulate(arms, learner).regret.item() == pytest.approx(10 * share)
        assert js.run(ARMS, learner, arms, KEY, episodes=10).regret == pytest.approx(10 * share)


CALLBACK = "jax.pure_callback({}, jnp.float32(0), episode, vmap_method='sequential')"
# What is defined first, the gap, and an edit.
EDITS = {
    "dict": ("D = {'gap': 0.1}", "D['gap']", "D['gap'] = 0.2"),
    "tuple": ("T = (0.1, 1)", "T[0]", "T = (0.2, 1)"),
    "string": ("S = 'low'", "(0.1 if S == 'low' else 0.2)", "S = 'high'"),
    "last bit": ("G = 0.5", "G", "G = float(np.nextafter(np.float32(0.5), 1))"),
    "long array": ("A = np.zeros(5000)", "jnp.asarray(A)[episode]", "A[2500] = 1"),
    "class attribute": ("class C: gap = 0.1", "C.gap", "C.gap = 0.2"),
    "own attribute": ("js_gap = 0.1", "getattr(self, 'gap', js_gap)", "Pays.gap = 0.2"),
    "helper": ("def f(): return 0.1", "f()", "def f(): return 0.2"),
    "imported": ("import helpers; helpers.f = lambda: 0.1", "helpers.f()", "helpers.f = lambda: 1"),
    "looked up by name": ("G = 0.1", "globals()['G']", "G = 0.2"),
    "key": ("K = jax.random.key(0)", "jax.random.uniform(K)", "K = jax.random.key(1)"),
    "loop's body": (
        "G = [0.1]\ndef body(i, x): return x + G[0]",
        "jax.lax.fori_loop(0, 2, body, 0.0)",
        "G[0] = 0.2",
    ),
    "object under jit": (
        "import types; C = types.SimpleNamespace(a=np.zeros(5000)); f = jax.jit(lambda: C.a.sum())",
        "f()",
        "C.a[2500] = 1",
    ),
    "too deep to read": (
        "L = [0.1, ()]; f = jax.jit(lambda: L[0])\nfor _ in range(5000): L[1] = (L[1],)",
        "f()",
        "L[0] = 0.2",
    ),
    "import under jit": (
        "import helpers; helpers.G = 0.1\n@jax.jit\ndef f():\n from helpers import G\n return G",
        "f()",
        "helpers.G = 0.2",
    ),
    "callback": ("def f(t): return np.float32(0.1)", CALLBACK.format("f"), "f = lambda t: t / 9"),
    "callback's global": ("G = (1,)", CALLBACK.format("lambda t: np.float32(G[0])"), "G = (0,)"),
    "forward rule": (
        "f = jax.custom_jvp(lambda x: x); f.defjvp(lambda x, t: (x[0], t[0]))",
        "f(episode / 10)",
        "f.defjvp(lambda x, t: (x[0], 2 * t[0]))",
    ),
    "backward rule": (
        "f = jax.custom_vjp(lambda x: x); f.defvjp(lambda x: (x, ()), lambda _, g: (g,))",
        "f(episode / 10)",
        "f.defvjp(lambda x: (x, ()), lambda _, g: (2 * g,))",
    ),
    "setting of a draw": (
        "P = True\ndef f(key):\n with jax.threefry_partitionable(P): return jax.random.bits(key)",
        "f(key)",
        "P = False",
    ),
    "adaptive": ("", "1", "Pays.adaptive = True"),
}


@pytest.mark.parametrize("name", EDITS)
def test_each_kind_of_edit_changes_the_fingerprint(name, cell):
    first, gap, edit = EDITS[name]
    before = digest(cell(first + PAYS.format(gap)).Pays())
    adversary = cell(first + PAYS.format(gap)).Pays()
    assert digest(adversary) == before
    cell(edit)
    assert digest(adversary) != before


def test_an_edit_that_the_source_hides_is_another_experiment(cell, tmp_path):
    adversary = cell("D = {'gap': 0.1}" + PAYS.format("D['gap']")).Pays()
    first = simulate(adversary, checkpoint=tmp_path)
    cell("D['gap'] = 0.5")
    with pytest.raises(ValueError, match=r"different experiment.*what the adversary computes"):
        simulate(adversary, checkpoint=tmp_path)
    later = simulate(adversary, seeds=[1])
    with pytest.raises(ValueError, match="what the adversary computes"):
        js.merge([first, later])

    # A part from another version agrees with both, but must not bring them together.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record, "__version__", "99")
        other = simulate(adversary, seeds=[2])
    with pytest.raises(ValueError, match="entries 1 and 2 are different"):
        js.merge([other, first, later])
    with pytest.warns(UserWarning, match="compared by their source"):
        merged = js.merge([other, first])
    with pytest.raises(ValueError, match="what the adversary computes"):
        js.merge([merged, later])


def test_unchanged_code_compiles_nothing_and_resumes(cell, compilations, tmp_path):
    adversary = cell(PAYS.format("0.3")).Pays()
    first = simulate(adversary, checkpoint=tmp_path)
    js.run(ARMS, js.Uniform(), adversary, KEY, episodes=10)
    compilations.clear()
    js.run(ARMS, js.Uniform(), adversary, KEY, episodes=10)
    reworded = cell("GAP = 0.3" + PAYS.format("GAP")).Pays()
    assert simulate(reworded).equals(first)
    assert simulate(reworded, checkpoint=tmp_path).equals(first)
    assert not compilations


def test_a_class_defined_anew_calls_its_own_callback():
    def watched(log):
        class Watched(Hedge):
            def diagnostics(self, task, state):
                jax.debug.callback(lambda total: log.append(total), state.sum())
                return {}

        return Watched()

    for log in [], []:
        learner = watched(log)
        before = digest(learner)
        simulate(Switching(2), learner)
        assert log[-1] == 10
        assert digest(learner) == before


class Scheduled(js.Adversary):
    gap: object

    def rewards(self, task, state, episode, key):
        return jnp.array([[[0.0, 1.0]]]) * self.gap(episode)


@jax.tree_util.register_pytree_node_class
class Level:
    def __init__(self, level):
        self._level = level

    def __call__(self, episode):
        return self._level

    def tree_flatten(self):
        return (self._level,), None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)


@pytest.mark.parametrize("function", [optax.constant_schedule, Level])
def test_functions_in_fields_count(function):
    parts = [simulate(Scheduled(function(gap)), seeds=[i]) for i, gap in enumerate([0.2, 0.4])]
    assert [part.regret.item() for part in parts] == pytest.approx([1, 2])
    with pytest.raises(ValueError, match="different experiments"):
        js.merge(parts)


def test_every_swept_function_counts(cell):
    names = cell("G = [0.2]\ndef low(t): return 0.1\ndef high(t): return G[0]")
    sweep = {"adversary.gap": [names.low, names.high]}
    first = simulate(Scheduled(names.low), sweep=sweep)
    cell("G[0] = 0.4")
    later = simulate(Scheduled(names.low), sweep=sweep, seeds=[1])
    np.testing.assert_allclose(later.regret.squeeze(), [0.5, 2], rtol=1e-6)
    with pytest.raises(ValueError, match="what the adversary computes"):
        js.merge([first, later])


def test_settings_that_change_a_users_draws_are_another_experiment(cell, monkeypatch):
    noise = cell(PAYS.format("jax.random.uniform(key, (2,))")).Pays()
    first, steady = simulate(noise), cell(PAYS.format("0.3")).Pays()
    unmoved = simulate(steady)
    with jax.threefry_partitionable(False):
        assert js.merge([unmoved, simulate(steady, seeds=[1])]).sizes["seed"] == 2
        monkeypatch.setattr(record, "__version__", "99")  # so that the traces are not compared
        later = simulate(noise, seeds=[1])
    with pytest.raises(ValueError, match="jax_threefry_partitionable was True and is False"):
        js.merge([first, later])


def test_every_setting_of_jax_random_is_recorded_or_changes_no_draw():
    harmless = {"jax_legacy_prng_key", "jax_enable_custom_prng", "jax_threefry_gpu_kernel_lowering"}
    found = {name for name in jax.config.values if re.search("random|prng|threefry|gumbel", name)}
    assert found - harmless <= set(record.RANDOM_SETTINGS)


def test_a_class_may_close_over_a_traced_value():
    def regret(gap):
        return js.run(ARMS, js.Uniform(), Scheduled(lambda _: gap), KEY, episodes=10).regret

    assert jax.value_and_grad(regret)(0.2) == pytest.approx((1, 5))


def test_without_jit_nothing_is_traced_for_a_fingerprint():
    with jax.disable_jit():
        assert digest(Scheduled(float)) != digest(Scheduled(float))


def test_only_users_code_is_traced():
    class Subclass(js.OREPS):
        pass

    for player in js.OREPS(), js.FPOP(), Switching(2), Fixed([[[0, 1]]], (0, 1)):
        assert fingerprint(player, ARMS, 10) is None
    assert "traces" not in json.loads(simulate(Switching(2)).attrs["experiment"])
    assert all(map(has_users_code, [Subclass(), [js.OREPS(), Hedge()], {"eta": optax.identity}]))


def test_every_method_of_the_protocols_is_traced_or_runs_on_the_host():
    on_the_host = {"bound", "unit_bound", "bounds_on", "check_seeds", "check_plays_on"}
    on_the_host |= {"with_defaults"}  # the game leaves it to the other methods to call
    for player, base in (Hedge(), js.Learner), (Scheduled(abs), js.Adversary):
        traced = set()
        task = js.Task(ARMS, player, episodes=10)
        fingerprints._play(lambda name, *_, traced=traced: traced.add(name), player, task)
        methods = {name for name, x in vars(base).items() if inspect.isfunction(x)}
        assert {name for name in methods if name[0] != "_"} - on_the_host <= traced


ELSEWHERE = """
import jax, jax.numpy as jnp, numpy as np, jaxssp as js
from jaxssp.game.fingerprint import fingerprint

class Busy(js.Learner):
    knows_transitions = True

    def init(self, task, key):
        return {"a": jax.random.normal(key, task.shape), "b": jax.random.key(1)}

    def policy(self, task, state, key):
        jax.debug.print("{}", state["a"])
        return js.project(task.mdp, jax.checkpoint(jax.nn.relu)(state["a"])).policy

    def update(self, task, state, feedback, key):
        move = lambda x: np.sin(x) * ("a" in {"a", "b", "c"})
        return state | {"a": jax.pure_callback(move, state["a"], jax.device_put(state["a"]))}

found = fingerprint(Busy(), js.problems.chain(1), 10).digest
"""


def test_another_process_finds_the_same_fingerprint(cell):
    paths = {"PYTHONPATH": str(Path(js.__file__).parents[1]), "PYTHONHASHSEED": "7"}
    command = [sys.executable, "-c", ELSEWHERE + "print(found)"]
    printed = subprocess.check_output(command, env=os.environ | paths, text=True)
    assert printed.strip() == cell(ELSEWHERE).found
