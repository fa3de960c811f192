"""An experiment file, turned into the arguments of `simulate`."""

import dataclasses
import re
import tomllib
from pathlib import Path

import jaxssp as js
from jaxssp.core.checks import check_choice, default_float
from jaxssp.core.types import Json
from jaxssp.experiment import catalogue, parts
from jaxssp.experiment.parts import OPTIONS, Context, Part, at
from jaxssp.experiment.seeds import parse_seeds
from jaxssp.runner.request import default_seeds

BUILT_IN = Path(__file__).with_name("builtin.toml")
TABLES = ("problem", "adversary", "learners", "sweep")
DEFAULTS = {"record": 100, "switches": [], "policies": False}
MOST_BYTES = 20_000_000


@dataclasses.dataclass(frozen=True)
class Experiment:
    mdp: js.MDP
    learners: dict[str, js.Learner]
    adversary: js.Adversary
    # The keyword arguments of `simulate`.
    options: dict[str, Json]
    # The file with the command line's changes and every default, which runs from any folder.
    resolved: dict[str, Json]


def read_document(path: Path, changes: dict[str, object]) -> dict[str, Json]:
    """The file's contents with defaults and `changes`, and its top level checked."""
    with at(str(path)):
        document = _parsed(path)
        parts.check_keys(document, [*OPTIONS, *TABLES])
        for table in ("problem", "learners"):
            if not document.get(table):
                raise ValueError(f"[{table}] is missing or empty")

        document = DEFAULTS | {"precision": default_float().name} | document
        with at("folder"):
            folder = parts.path_in(path.parent, document.get("folder", ".")).resolve()
        if "checkpoint" in document:
            with at("checkpoint"):
                document["checkpoint"] = str(parts.path_in(folder, document["checkpoint"]))
        document |= {"folder": str(folder)} | changes
        check_choice("precision", document["precision"], ("float32", "float64"))
        if not isinstance(document["policies"], bool):
            raise ValueError(f"policies must be true or false, not {document['policies']!r}")
    return document


def _parsed(path: Path) -> dict[str, Json]:
    with path.open("rb") as file:
        contents = file.read(MOST_BYTES + 1)
    if len(contents) > MOST_BYTES:
        raise ValueError(
            f"an experiment file may have {MOST_BYTES // 10**6} MB at most: put large arrays in "
            ".npy files"
        )
    try:
        text = contents.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("this is not text in UTF-8, which TOML requires") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:200] if place else ""
        # As a repr, in which an invisible character shows.
        shown = f"\n  {line!r}" if line else ""
        hint = "\nA path with backslashes needs 'single quotes'." if "\\" in line else ""
        raise ValueError(f"this is not valid TOML: {error}{shown}{hint}") from None


def build_experiment(document: dict[str, Json]) -> Experiment:
    """Read the data and import the classes that a document names."""
    folder = Path(document["folder"])
    with at("[problem]"):
        problem = parts.build(document["problem"], catalogue.problems(), Context(folder))
    mdp, rewards = problem.made if isinstance(problem.made, tuple) else (problem.made, None)
    with at("[adversary]"):
        adversary = _adversary(document.get("adversary"), Context(folder, mdp, rewards))
    learners = _learners(document["learners"], Context(folder))

    if "seeds" not in document:
        document = document | {"seeds": default_seeds(mdp, adversary.made)}
    options = {key: document.get(key) for key in OPTIONS if key not in ("folder", "precision")}
    if isinstance(options["seeds"], str):
        options["seeds"] = parse_seeds(options["seeds"])
    options["sweep"] = _flattened(document.get("sweep", {}))
    episodes = document.get("episodes", adversary.made.length)
    resolved = {key: value for key, value in document.items() if key in OPTIONS} | {
        "episodes": episodes,
        "problem": problem.table,
        "adversary": adversary.table or None,
        "learners": {label: learner.table for label, learner in learners.items()},
        "sweep": options["sweep"] or None,
    }
    resolved = {key: resolved[key] for key in (*OPTIONS, *TABLES) if resolved.get(key) is not None}
    made = {label: learner.made for label, learner in learners.items()}
    return Experiment(mdp, made, adversary.made, options, resolved)


def _adversary(table: object, context: Context) -> Part:
    if isinstance(context.rewards, js.Adversary):
        if table is None:
            return Part(context.rewards, {})
        context = context._replace(rewards=None)
    known = catalogue.adversaries()
    if table is None and context.rewards is None:
        raise ValueError(
            f"it is missing, and the problem has no rewards of its own: name one of "
            f"{', '.join(known)}"
        )
    return parts.build("Fixed" if table is None else table, known, context, base=js.Adversary)


def _learners(tables: object, context: Context) -> dict[str, Part]:
    if isinstance(tables, list) and all(isinstance(name, str) for name in tables):
        if len(set(tables)) < len(tables):
            raise ValueError("learners: a name is given twice")
        tables = {name: name for name in tables}
    if not isinstance(tables, dict) or "name" in tables:
        raise ValueError(
            'give each learner a table, such as [learners.FPOP], or write learners = ["FPOP", ...]'
        )
    known, learners = catalogue.learners(), {}
    for label, table in tables.items():
        with at(f"[learners.{label}]"):
            learners[label] = parts.build(table, known, context, base=js.Learner, name=label)
    return learners


def _flattened(table: object, prefix: str = "") -> dict[str, object]:
    """TOML reads `adversary.every = [...]` as a table in a table; `simulate` wants one key."""
    if not isinstance(table, dict):
        raise ValueError(f"sweep must be a table of lists, such as eta = [0.1, 1], not {table!r}")
    flat = {}
    for key, value in table.items():
        inner = (
            _flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
        if twice := flat.keys() & inner.keys():
            raise ValueError(f"sweep: {min(twice)!r} is given twice")
        flat |= inner
    return flat
