"""Finished jobs as an xarray Dataset, with a record of the experiment."""

import dataclasses
import json
from typing import cast

import jax
import numpy as np
import xarray as xr

from jaxssp._version import __version__
from jaxssp.core.random import STREAM_VERSION
from jaxssp.core.settings import as_arrays, with_declared_floats, with_values
from jaxssp.game.fingerprint import has_users_code
from jaxssp.game.learner import Learner
from jaxssp.model.mdp import MDP
from jaxssp.model.task import Task
from jaxssp.results.comparison import Experiment
from jaxssp.results.identity import describe
from jaxssp.results.storage import FORMAT_VERSION
from jaxssp.runner.jobs import Job
from jaxssp.runner.request import Request


def as_dataset(
    request: Request, jobs: list[Job], experiment: Experiment, platform: str
) -> xr.Dataset:
    keys, names = [axis.key for axis in request.sweep.axes], list(request.learners)
    leading = (len(names), *request.sweep.shape, len(request.seeds))
    variables = {}
    for name in dict.fromkeys(["regret", "reward", *(n for job in jobs for n in job.tables)]):
        is_policy = name == "policy"
        trailing = request.mdp.shape if is_policy else request.records.shape
        values = np.full((*leading, *trailing), np.nan)
        for job in (job for job in jobs if name in job.tables):
            _place(values[names.index(job.name)], job, job.tables.pop(name))
        inner = ("layer", "state", "action") if is_policy else ("episode",)
        variables[name] = (("learner", *keys, "seed", *inner), values)

    knows = [bool(learner.knows_transitions) for learner in request.learners.values()]
    coordinates = {
        "learner": names,
        **{axis.key: axis.labels for axis in request.sweep.axes},
        "seed": request.seeds.astype(np.int64),
        "episode": request.records,
        "knows_transitions": ("learner", knows),
    }
    bounds = np.concatenate([job.bounds for job in jobs], axis=1)
    attributes = {
        "episodes": request.episodes,
        "bounds": np.array([bounds[0].min(), bounds[1].max()]),
        "settings": json.dumps({name: _resolved_settings(request, name) for name in names}),
        "experiment": json.dumps(experiment),
        "precision": experiment["precision"],
        "platform": platform,
        "jaxssp_version": __version__,
        "jax_version": jax.__version__,
        "stream_version": STREAM_VERSION,
        "format_version": FORMAT_VERSION,
    }
    return xr.Dataset(variables, coordinates, attributes)


def _place(values: np.ndarray, job: Job, table: np.ndarray) -> None:
    """Write a job's rows into its learner's array, repeated along the axes that are not its own."""
    sizes = zip(job.request.sweep.shape, job.place, strict=True)
    shape = [1 if at is None else size for size, at in sizes if not isinstance(at, int)]
    index = tuple(slice(None) if at is None else at for at in job.place)
    values[index] = table.reshape(*shape, len(job.request.seeds), *table.shape[1:])


def _resolved_settings(request: Request, name: str) -> dict[str, object]:
    """A learner's settings as they were used. Defaults that vary from run to run stay None."""
    learner, mdp = request.learners[name], request.mdp
    swept = [path for axis in request.sweep.axes for path in axis.paths_in(name)]
    masks = np.asarray(mdp.available).reshape(-1, *mdp.shape)
    if not swept and (masks == masks[0]).all():
        mdp = mdp if mdp.stack_size is None else jax.tree.map(lambda leaf: leaf[0], mdp)
        if has_users_code(learner):  # of which a compiled version could be stale
            learner = _with_defaults(learner, mdp, request.episodes)
        else:
            given = as_arrays((with_declared_floats(learner), mdp, request.episodes))
            learner = jax.jit(_with_defaults)(*given)
    learner = with_values(learner, dict.fromkeys(swept, "swept"))
    return {
        field.name: describe(getattr(learner, field.name), 1000)
        for field in dataclasses.fields(learner)
    }


def _with_defaults(learner: Learner, mdp: MDP, episodes: int) -> Learner:
    return cast(Learner, learner.with_defaults(Task(mdp, learner, episodes=episodes)))
