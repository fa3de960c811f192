"""Finished jobs as an xarray Dataset, with a record of the experiment."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxssp._version import __version__
from jaxssp.core.random import STREAM_VERSION
from jaxssp.core.settings import as_arrays, with_declared_floats
from jaxssp.learners.batched import BatchLearner
from jaxssp.learners.bounds import tuned_for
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


def _resolved_settings(request: Request, name: str) -> dict[str, Any]:
    """A learner's settings as they were used. Defaults that vary from run to run stay None."""
    learner: Any = request.learners[name]
    swept = [axis.field for axis in request.sweep.axes if name in axis.learners]
    masks = np.asarray(request.mdp.available).reshape(-1, *request.mdp.shape)
    if isinstance(learner, BatchLearner) and not swept and (masks == masks[0]).all():
        mdp = request.mdp
        mdp = mdp if mdp.stack_size is None else jax.tree.map(lambda leaf: leaf[0], mdp)
        tuned = tuned_for(as_arrays(with_declared_floats(learner)), mdp, request.episodes)
        learner = jax.tree.map(np.squeeze, jax.device_get(tuned))
    return {
        field.name: "swept" if field.name in swept else describe(getattr(learner, field.name), 1000)
        for field in dataclasses.fields(learner)
    }
