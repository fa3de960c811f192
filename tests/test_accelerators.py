"""What can be checked for a GPU or TPU without one."""

import re

import jax
import numpy as np
import pytest
from cases import Hedge, problem
from family import variants

import jaxssp as js
from jaxssp.runner import program


def assert_lowers_in_full_precision(function, *arguments):
    """A CPU cannot show it, but by default a GPU multiplies in TF32 and a TPU in bfloat16."""
    module = jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", module)
    assert [line for line in products if "HIGHEST" not in line and "xf32" in line] == []
    return len(products)


@pytest.mark.parametrize(("name", "options"), [*variants(), pytest.param("Hedge", {}, id="Hedge")])
def test_every_learner_lowers_for_a_tpu(name, options):
    features = [np.ones((*problem("dense").shape[:2], 2))] * (name == "FeatureREPS")
    learner = getattr(js, name, Hedge)(*features, **options)
    seeds, bounds = np.zeros((2, 8), np.uint32), np.array([[0.0], [1.0]])
    setup = program.Batch.of(
        problem("dense"), learner, js.adversaries.Switching(3), 10, bounds, seeds
    )
    chunk = program.Chunk(0, np.ones(1, np.int32), np.zeros(1, bool), 1)

    def play():
        return program.advance(program.begin(setup), setup, jax.device_put(chunk))[1]

    assert assert_lowers_in_full_precision(play) > 0


def test_the_pure_functions_lower_for_a_tpu():
    mdp = problem("masked")

    def everything(table):
        policy = js.project(mdp, table).policy
        value = js.evaluate(mdp, policy, table).value + js.plan(mdp, table).value
        dual = js.dual_objective(mdp, table, table[..., 0])
        hope = js.plan_optimistic(mdp, table, mdp.dense_transitions(), table).value
        return value + dual + hope + js.occupancy(mdp, policy).sum()

    assert assert_lowers_in_full_precision(jax.value_and_grad(everything), np.ones(mdp.shape)) > 0
