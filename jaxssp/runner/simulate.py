"""Many runs of many learners: the library's main entry."""

import os
from collections.abc import Iterable, Mapping

import xarray as xr

from jaxssp.game.adversary import Adversary
from jaxssp.game.learner import Learner
from jaxssp.model.mdp import MDP
from jaxssp.runner import hosts
from jaxssp.runner.checkpoint import Checkpoint
from jaxssp.runner.dataset import as_dataset
from jaxssp.runner.devices import Team
from jaxssp.runner.jobs import jobs_of
from jaxssp.runner.record import experiment_of, with_seeds
from jaxssp.runner.request import Request
from jaxssp.runner.schedule import Schedule
from jaxssp.runner.sizing import prepare


def simulate(
    mdp: MDP,
    learners: Learner | Mapping[str, Learner],
    adversary: Adversary,
    *,
    episodes: int | None = None,
    seeds: int | Iterable[int] | None = None,
    record: int | Iterable[int] = 100,
    sweep: Mapping[str, Iterable[object]] | None = None,
    switches: Iterable[int] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    policies: bool = False,
) -> xr.Dataset:
    """Play each learner against the adversary for each seed, on all cores or devices.

    Args:
        mdp: One MDP, or a stack whose entry `i` goes to seed `i`.
        learners: One learner, or a dict of them by name.
        adversary: The source of the rewards.
        episodes: May be left out where the adversary has a length.
        seeds: `n` for seeds 0 to n - 1, or distinct integers below 2^32. By default, one for each
            entry of a stack or of per-seed rewards, and otherwise 1.
        record: How many evenly spaced episodes to report, or a list of them, counted from 1.
        sweep: Values of settings, such as `{"eta": [...], "O-REPS.eta_scale": [...],
            "adversary.every": [...]}`. Each key becomes a dimension. `"eta"` also reaches a
            learner held in another's field, and `"name.inner.eta"` reaches that one alone.
        switches: Episodes after which the best policy in hindsight may change.
        checkpoint: A folder. The same call resumes from it.
        progress: Whether to show a bar; by default, in a terminal or notebook.
        policies: Whether to add `policy`, what each run would play after its last episode.

    Returns:
        `regret`, `reward` and the learners' diagnostics, by learner, swept setting, seed and
        episode. `reward` is the cumulative expected reward of the policies played, and `regret`
        the best fixed policy's value less that. Both are exact, and in the adversary's units.

    Raises:
        SimulationError: A solver failed, or a run met a NaN, an invalid policy or a reward
            outside its bounds.
    """
    options = {"seeds": seeds, "record": record, "sweep": sweep, "switches": switches}
    team = Team.here()
    with hosts.failing_together(team):
        request = Request.of(mdp, learners, adversary, episodes, policies=policies, **options)
        jobs = jobs_of(request)
        experiment = experiment_of(request, jobs)
    identity = with_seeds(experiment, request)
    hosts.check_same_experiment(team, identity)

    with hosts.failing_together(team):
        saved = None if checkpoint is None else Checkpoint(checkpoint, identity, jobs, team)
    sizes, engines = prepare(jobs, team, {} if saved is None else saved.sizes)
    with hosts.failing_together(team):
        blocks = hosts.dealt(sizes, team.process, team.processes)
        blocks = [(job, i) for job, i in blocks if not job.done[i : i + sizes[job]].all()]
        if saved is not None:
            saved.start(engines, blocks)
        Schedule(blocks, engines, team, saved).complete(progress)
    hosts.exchange_results(team, sizes)
    return as_dataset(request, jobs, experiment, team.platform)
