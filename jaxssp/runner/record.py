"""The record of an experiment, by which checkpoints and merges tell it from others."""

import functools
import hashlib
import sys
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from jaxssp._version import __version__
from jaxssp.core.checks import default_float
from jaxssp.core.random import STREAM_VERSION
from jaxssp.core.settings import Settings, evolve
from jaxssp.game.digests import Digests
from jaxssp.game.fingerprint import is_debugging
from jaxssp.game.players import reward_bounds
from jaxssp.game.reward_range import former_rule
from jaxssp.results.comparison import FORMER_BOUNDS, Experiment
from jaxssp.results.identity import describe, describe_mdp
from jaxssp.runner.jobs import Job
from jaxssp.runner.request import Point, Request
from jaxssp.runner.sweep import ADVERSARY

# The settings that change the numbers of `jax.random`, and how a JAX that lacks one behaves.
RANDOM_SETTINGS = {
    "jax_default_prng_impl": "threefry2x32",
    "jax_high_dynamic_range_gumbel": False,
    "jax_legacy_random_uniform": True,
    "jax_random_normal_mode": "low",
    "jax_random_seed_offset": 0,
    "jax_threefry_partitionable": True,
}

# One pair, or a pair for each point of the adversary's sweep if they differ.
UsedBounds = list[float] | dict[str, list[float]]


def experiment_of(request: Request, jobs: list[Job]) -> Experiment:
    """Everything that decides a seed's results. Lists keep what has an order."""
    experiment = {
        "mdp": describe_mdp(request.mdp),
        "learners": {name: describe(learner) for name, learner in request.learners.items()},
        "adversary": describe(request.adversary),
        "bounds": _describe_bounds(request.bounds),
        "episodes": request.episodes,
        "record": describe(request.records),
        "switches": describe(request.switches),
        "sweep": {axis.key: describe(axis.values) for axis in request.sweep.axes},
        "policies": request.policies,
        "precision": default_float().name,
        "stream_version": STREAM_VERSION,
    }
    if len(request.bounds) > 1:  # of which the results of 0.1.0 keep only the widest
        experiment[FORMER_BOUNDS] = former_bounds(request, None)
    if not is_debugging() and (traces := _traces(jobs)):
        python = "Python {}.{}".format(*sys.version_info)
        experiment["traces"] = {f"{library_versions()}, {python}": traces}
    if any(found and found.draws for job in jobs for found in job.shared.fingerprints):
        values = jax.config.values
        experiment["random_settings"] = {
            name: values.get(name, x) for name, x in RANDOM_SETTINGS.items()
        }
    return experiment


def with_seeds(experiment: Experiment, request: Request) -> Experiment:
    """The experiment, and all else that decides how its runs are numbered."""
    order = {"learners": list(request.learners), "sweep": [axis.key for axis in request.sweep.axes]}
    return experiment | {"seeds": describe(request.seeds), "order": order}


def former_bounds(request: Request, given: list[float] | None) -> UsedBounds | None:
    """What 0.1.0 used if the adversary's field `bounds` was `given`; None if it refused that."""
    is_swept = any(axis.key == f"{ADVERSARY}.bounds" for axis in request.sweep.axes)
    field = {"bounds": given} if "bounds" in vars(request.adversary) and not is_swept else {}
    try:
        with former_rule():
            found = {
                point: reward_bounds(request.mdp, evolve(adversary, **field))
                for point, adversary in request.adversaries.items()
            }
    except (TypeError, ValueError):
        return None
    return _describe_bounds(found)


def library_versions() -> str:
    return f"jaxssp {__version__} ({_source_digest()}), jax {jax.__version__}"


@functools.cache
def _source_digest() -> str:
    """Two checkouts with one version number may still differ in their traces and states."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _describe_bounds(bounds: dict[Point, Float[np.ndarray, " 2"]]) -> UsedBounds:
    pairs = {
        " ".join(f"{key}[{i}]" for key, i in point): pair.tolist() for point, pair in bounds.items()
    }
    first = next(iter(pairs.values()))
    return first if all(pair == first for pair in pairs.values()) else pairs


def _traces(jobs: list[Job]) -> dict[str, str]:
    """A digest for each player with a user's code, over the swept values that are compiled in."""
    found: dict[str, set[str]] = {}
    for job in jobs:
        places = zip(job.request.sweep.axes, job.place, strict=True)
        fixed = [(axis, at) for axis, at in places if isinstance(at, int)]
        learner, adversary = job.shared.fingerprints
        for name, player, fingerprint in [
            (f"learner {job.name!r}", job.shared.learner, learner),
            ("the adversary", job.shared.adversary, adversary),
        ]:
            if fingerprint is not None:
                point = {(axis.key, at) for axis, at in fixed}
                digest = Digests().of([point, fingerprint.digest, _undescribed(player)])
                found.setdefault(name, set()).add(digest)
    return {name: Digests().of(digests) for name, digests in found.items()}


def _undescribed(player: Settings) -> list[object]:
    """The numbers in users' own pytrees, which a trace leaves open and `describe` may miss."""
    nodes = jax.tree.leaves(
        player, is_leaf=lambda node: not isinstance(node, Settings | dict | list | tuple)
    )
    return describe(jax.tree.leaves([x for x in nodes if not jax.tree_util.all_leaves([x])]))
