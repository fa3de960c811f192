import inspect
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import jaxssp as js
from jaxssp.experiment import catalogue
from jaxssp.experiment.reading import build_experiment, read_document
from jaxssp.experiment.seeds import parse_seeds
from jaxssp.results.identity import describe
from jaxssp.runner.request import Request

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.toml"))
PROBLEM = '[problem]\nname = "grid"\nrows = 2\ncolumns = 3\n'
ADVERSARY = '[adversary]\nname = "Switching"\nevery = 5\n'
PLAIN = f"episodes = 10\n{PROBLEM}{ADVERSARY}[learners.O-REPS]\neta = 0.5\n"


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def read(tmp_path):
    def read(text, **changes):
        path = tmp_path / "experiment.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return build_experiment(read_document(path, changes))

    return read


def request_of(experiment):
    options = {key: value for key, value in experiment.options.items() if key != "checkpoint"}
    return Request.of(experiment.mdp, experiment.learners, experiment.adversary, **options)


def test_a_file_gives_the_arguments_of_simulate(read, tmp_path):
    top = 'seeds = "4-6"\nrecord = [2, 10]\nswitches = [5]\ncheckpoint = "saved"\npolicies = true\n'
    more = '[learners.mine]\nname = "fpop"\n[sweep]\nadversary.every = [1, 2]\n"mine.eta" = [1.5]\n'
    experiment = read(top + PLAIN + more, episodes=20)
    assert describe([experiment.mdp, experiment.learners, experiment.adversary]) == describe(
        [
            js.problems.grid(2, 3),
            {"O-REPS": js.OREPS(eta=0.5), "mine": js.FPOP()},
            js.adversaries.Switching(5),
        ]
    )
    assert experiment.options == {
        "episodes": 20,
        "seeds": range(4, 7),
        "record": [2, 10],
        "switches": [5],
        "policies": True,
        "checkpoint": str(tmp_path.resolve() / "saved"),
        "sweep": {"adversary.every": [1, 2], "mine.eta": [1.5]},
    }


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_is_a_valid_request_and_so_is_its_resolved_file(path, read):
    experiment = build_experiment(read_document(path, {}))
    again = read(tomli_w.dumps(experiment.resolved))
    assert again.resolved == experiment.resolved
    assert describe(request_of(again)) == describe(request_of(experiment))
    assert describe(again.adversary) == describe(experiment.adversary)


def test_there_is_an_example_of_each_application():
    named = {tomllib.loads(path.read_text())["problem"]["name"] for path in EXAMPLES}
    assert {"investment", "inventory", "control", "routing"} <= named


def test_a_file_from_windows_reads_the_same(read):
    windows = PLAIN.replace("\n", "\r\n").encode("utf-8-sig")
    assert read(windows).resolved == read(PLAIN).resolved


def test_every_learner_can_be_named_and_is_listed_with_its_settings(read):
    known, listing = catalogue.learners(), " ".join(catalogue.listing("learners").split())
    assert {"OREPS", "MDPExp3", "FPOP", "Uniform"} <= set(known)
    assert "Learner" not in known
    for name, cls in known.items():
        settings = inspect.signature(cls).parameters
        features = "features = [[[1.0]]]" if "features" in settings else ""
        assert type(read(f"{PLAIN}[learners.x]\nname = '{name}'\n{features}").learners["x"]) is cls
        listed = listing.partition(f" {name}(")[2].partition(")")[0]
        assert all(setting in listed for setting in settings)


def test_data_files_are_found_beside_the_experiment(read, tmp_path):
    (tmp_path / "moves.csv").write_text(
        "state,action,next_state,probability,reward\ns,a,t,1,0.25\ns,b,t,1,0.75\n"
    )
    (tmp_path / "pay.csv").write_text("state,action,reward\ns,b,3\ns,a,2\n")
    np.save(tmp_path / "pay.npy", np.arange(6.0).reshape(3, 1, 1, 2))
    top = 'learners = ["Uniform"]\n[problem]\nname = "read_transitions"\nsource = "moves.csv"\n'

    own = read(top).adversary
    assert (type(own), own.table.tolist()) == (js.adversaries.Fixed, [[[0.25, 0.75]]])
    assert read(f'adversary = "Bernoulli"\n{top}').adversary.means.tolist() == [[[0.25, 0.75]]]
    by_label = read(f'{top}[adversary]\nname = "Fixed"\nrewards.file = "pay.csv"\nbounds = [0, 5]')
    assert (by_label.adversary.table.tolist(), by_label.adversary.bounds) == ([[[2, 3]]], (0, 5))
    replay = read(f'{top}[adversary]\nname = "Replay"\nrewards = {{ file = "pay.npy" }}')
    assert replay.adversary.table.ravel().tolist() == list(range(6))
    assert replay.resolved["episodes"] == 3


def test_a_gymnasium_environment_is_made_with_its_options(read):
    pytest.importorskip("gymnasium")
    top = 'learners = ["Uniform"]\n[problem]\nname = "from_gymnasium"\nhorizon = 3\n'
    assert read(f'{top}env = "FrozenLake-v1"\noptions.map_name = "8x8"').mdp.shape == (3, 65, 4)


def test_data_never_runs_code(read, tmp_path):
    pytest.importorskip("gymnasium")
    (tmp_path / "side_effect.py").write_text("raise AssertionError('imported')")
    sys.path.insert(0, str(tmp_path))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    learners = 'learners = ["Uniform"]\n'
    for text, message in [
        ('[problem]\nname = "side_effect:grid"', "nothing called"),
        ('[problem]\nname = "from_gymnasium"\nenv = "side_effect:Env-v0"', "no environment"),
        (f'{PROBLEM}[adversary]\nname = "Fixed"\nrewards.file = "objects.npy"', "objects"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(learners + text)


def test_only_a_learner_or_an_adversary_comes_from_a_users_module(read, tmp_path):
    (tmp_path / "my_players.py").write_text(
        "import jaxssp as js\n"
        "class Mine(js.Learner):\n    size: int = js.static(2)\n"
        "class Foe(js.Adversary):\n    pay: tuple[float, ...]\n"
        "class Other:\n    def __init__(self): raise AssertionError('made')\n"
    )
    top = f'{PROBLEM}[adversary]\nname = "my_players:Foe"\npay = [0.5, 1]\n[learners.x]\n'
    experiment = read(f'{top}name = "my_players:Mine"\nsize = 3')
    assert (experiment.learners["x"].size, experiment.adversary.pay) == (3, (0.5, 1))
    for name, message in {
        "my_players:Other": "not a subclass of jaxssp.Learner",
        "my_players:Foe": "not a subclass of jaxssp.Learner",
        "math:sqrt": "not a subclass of jaxssp.Learner",
        "my_players:Mien": "did you mean 'Mine'",
        "my_players.py:Mine": "is not module:Class",
        "my_plyers:Mine": "no module 'my_plyers'",
    }.items():
        with pytest.raises(ValueError, match=message):
            read(f'{top}name = "{name}"')


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("episodes", "episods", "no key 'episods'; did you mean 'episodes'"),
        ("[adversary]", "[adversery]", "did you mean 'adversary'"),
        ("[learners.", "[learner.", "did you mean 'learners'"),
        ('"grid"', '"gird"', r"\[problem\].*did you mean 'grid'"),
        ('name = "grid"', 'nmae = "grid"', "did you mean 'name'"),
        ('name = "grid"', "", "give name"),
        ("rows", "row", r"\[problem\].*did you mean 'rows'"),
        ("Switching", "Swiching", r"\[adversary\].*did you mean 'Switching'"),
        ("every = 5", "", "Switching needs the setting 'every'"),
        ("O-REPS", "O-RESP", "did you mean 'OREPS'"),
        ("eta =", "etta =", r"\[learners.O-REPS\].*did you mean 'eta'"),
        ("eta = 0.5", "eta = -1", r"\[learners.O-REPS\]: OREPS's eta must"),
        ("eta = 0.5", "seeds = 3", "move it above the first"),
        ("eta = 0.5", "eta = 0,5", "not valid TOML.*line 10"),
        ("eta = 0.5", r'eta.file = "C:\data.csv"', "single quotes"),
        ("eta = 0.5", "eta =\xa00.5", r"eta =.xa00"),
        ("[learners.O-REPS]", "[[learners]]", "give each learner a table"),
        ("[learners.O-REPS]\neta = 0.5", "", r"\[learners\] is missing"),
        (ADVERSARY, "", "no rewards of its own"),
        ("episodes = 10", 'policies = "no"', "true or false"),
        ("episodes = 10", "precision = 64", "'float32' or 'float64'"),
        ("every = 5", 'every = { file = "no.csv", column = "x" }', "every: .*no.csv"),
        ("every = 5", 'every = { file = "no.csv", colum = "x" }', "did you mean 'column'"),
        ("rows = 2", 'rows = { file = "no.csv" }', "give column"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, right, wrong, message):
    with pytest.raises(ValueError, match=message):
        read(PLAIN.replace(right, wrong))


def test_seeds_as_text():
    assert parse_seeds("64") == 64
    assert parse_seeds("8-11") == range(8, 12)
    assert parse_seeds("7-7") == range(7, 8)
    assert parse_seeds("3, 8-9,1") == [3, 8, 9, 1]
    for text, message in {
        "1,024": "a count or a list",
        "9-3": "ends before",
        "0:8": "must be a count",
        "-1": "must be a count",
        "0-999999999,5": "at most",
    }.items():
        with pytest.raises(ValueError, match=message):
            parse_seeds(text)


@pytest.mark.parametrize(
    ("problem", "value"),
    [
        ('name = "routing"\nedges = "zones.tntp"\norigin = 1\ndestination = 2', -12),
        ('name = "read_transitions"\nsource = "misspelt.csv"\nterminal = ["staton", "work"]', -16),
        (
            'name = "read_transitions"\nsource = "other-names.csv"\nterminal = [2]\n'
            'columns = { state = "idstatefrom", action = "idaction", next_state = "idstateto" }',
            3,
        ),
        (
            'name = "read_transitions"\nsource = "bet.csv"\n[adversary]\nname = "Fixed"\n'
            'rewards = { file = "bet-rewards.csv", default = 0 }',
            2,
        ),
        (
            'name = "battery"\ncapacity = 1\nhorizon = 5\n'
            'prices = { file = "newest-first.csv", column = "Close", order = "file" }',
            0,
        ),
    ],
)
def test_a_file_reaches_the_readers_options(read, inputs, problem, value):
    experiment = read(f"learners = ['Uniform']\nfolder = '{inputs}'\n[problem]\n{problem}\n")
    assert read(tomli_w.dumps(experiment.resolved)).resolved == experiment.resolved
    results = js.simulate(experiment.mdp, js.Uniform(), experiment.adversary, episodes=1)
    assert (results.regret + results.reward).item() == pytest.approx(value, abs=1e-4)
