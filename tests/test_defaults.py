"""What `simulate` takes for the bounds and the seeds, and what it records."""

import jax
import numpy as np
import pandas as pd
import pytest
from cases import chain
from made_up import results_of

import jaxssp as js
from jaxssp.adversaries import Fixed, Replay, Switching
from jaxssp.experiment.reading import build_experiment, read_document
from jaxssp.experiment.report import summary_text

ARMS = chain(1)


def regret(rewards, bounds=None):
    arms = Fixed([[rewards]], bounds)
    return js.simulate(ARMS, js.MDPExp3(eta=0.1), arms, episodes=50, record=1).regret.item()


@pytest.mark.parametrize("rewards", [(0.5, 0.6), (0.5, 0.59), (-0.6, -0.4), (-0.01, 0)])
def test_the_learner_is_not_told_the_gap(rewards):
    gap = rewards[1] - rewards[0]
    worse = 1 / (1 + np.exp(0.1 * gap * np.arange(50)))
    assert regret(rewards) == pytest.approx(gap * worse.sum(), rel=1e-4)


def test_problems_follow_the_same_rule_and_take_bounds():
    links = pd.DataFrame({"from": "a", "to": "b", "time": [0.2, 0.4]})
    series = [0.1, 0.2, 0.15]
    for make, default in [
        (lambda **given: js.problems.routing(links, "a", "b", **given), (-1, 0)),
        (lambda **given: js.problems.control(series, 0, 0.4, 3, 1, **given), (-1, 0)),
        (lambda **given: js.problems.inventory(0.05, 0, capacity=1, **given), (0, 1)),
        (lambda **given: js.problems.inventory(series, 0, horizon=1, **given), (0, 1)),
        (lambda **given: js.problems.battery(series, 1, 1, **given), (-0.2, 0.2)),
        (lambda **given: js.problems.investment(series, 1, **given), (-0.1, 0.1)),
    ]:
        mdp, adversary = make()
        np.testing.assert_allclose(adversary.bounds_on(mdp), default, atol=1e-6)
        assert make(bounds=[-3, 4])[1].bounds_on(mdp) == (-3, 4)
        with pytest.raises(ValueError, match="low < high"):
            make(bounds=(1, 0))


def test_the_bounds_as_used_tell_experiments_apart():
    def part(seed, bounds):
        return js.simulate(ARMS, js.Uniform(), Fixed([[[0, 1]]], bounds), episodes=2, seeds=[seed])

    assert js.merge([part(0, None), part(1, (0, 1))]).sizes["seed"] == 2
    with pytest.raises(ValueError, match=r"bounds was \[0.0, 1.0\] and is \[0.0, 2.0\]"):
        js.merge([part(0, None), part(1, (0, 2))])


def test_the_summary_shows_the_bounds():
    results = results_of(np.ones((2, 2, 1))).assign_attrs(bounds=np.array([-2.5, 40]))
    assert "bounds: -2.5 to 40\n" in summary_text(results, js.summarize(results))


def test_each_entry_of_a_stack_or_of_the_rewards_gets_a_seed():
    gaps = np.array([0.2, 0.4, 0.8])
    rows, stack = Replay(gaps.reshape(3, 1, 1, 1, 1) * [0, 1]), js.MDP.stack([ARMS] * 2)
    np.testing.assert_allclose(js.simulate(ARMS, js.Uniform(), rows).regret.squeeze(), gaps / 2)
    assert js.simulate(stack, js.Uniform(), Switching(1), episodes=1).seed.values.tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"give seeds: .* 2 MDPs, .* 3 seeds"):
        js.simulate(stack, js.Uniform(), rows)


def test_an_experiment_file_has_the_same_default_seeds(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((3, 1, 1, 1, 2)))
    path = tmp_path / "experiment.toml"
    path.write_text(
        'learners = ["Uniform"]\nproblem = { name = "chain", layers = 1 }\n'
        'adversary = { name = "Replay", rewards.file = "rows.npy" }'
    )
    experiment = build_experiment(read_document(path, {}))
    assert experiment.options["seeds"] == experiment.resolved["seeds"] == 3


def test_the_platform_is_that_of_the_device_used(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        results = js.simulate(ARMS, js.Uniform(), Fixed([[[0, 1]]]), episodes=2)
    assert results.attrs["platform"] == "cpu"
