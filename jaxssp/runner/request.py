"""The arguments of `simulate`, checked and spelt out."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sized
from typing import Self, TypeGuard

import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxssp.core.checks import is_traced, whole_number
from jaxssp.game.adversary import Adversary
from jaxssp.game.learner import Learner
from jaxssp.game.players import check_adversary, check_learner, episode_count, reward_bounds
from jaxssp.model.mdp import MDP, check_mdp
from jaxssp.runner.limits import check_results_fit
from jaxssp.runner.sweep import Sweep, with_settings

SEED_LIMIT = 2**32

# A point of the adversary's sweep: the key and index of each of its settings, in order of key.
Point = tuple[tuple[str, int], ...]


@dataclasses.dataclass(frozen=True)
class Request:
    mdp: MDP
    learners: dict[str, Learner]
    adversary: Adversary
    episodes: int
    seeds: UInt32[np.ndarray, " N"]
    records: Int[np.ndarray, " E"]
    switches: Int[np.ndarray, " C"]
    sweep: Sweep
    policies: bool

    @classmethod
    def of(
        cls,
        mdp: MDP,
        learners: Learner | Mapping[str, Learner],
        adversary: Adversary,
        episodes: int | None,
        **options: object,
    ) -> Self:
        check_mdp(mdp)
        mdp = mdp.without_labels()  # so that other labels compile nothing
        check_adversary(adversary)
        learners = _named(learners)
        if is_traced(mdp, learners, adversary):
            raise TypeError("simulate runs on the host: under jit, vmap or grad, use jaxssp.run")
        episodes = episode_count(adversary, episodes)
        sweep = Sweep.of(options["sweep"], learners, adversary)
        seeds, record, policies = options["seeds"], options["record"], bool(options["policies"])
        seeds = default_seeds(mdp, adversary) if seeds is None else seeds
        seeds = (
            _sized(seeds) if _is_list(seeds) else range(whole_number("seeds", seeds, most=2**62))
        )
        listed = _sized(record) if _is_list(record) else None
        count = min(whole_number("record", record), episodes) if listed is None else len(listed)
        # Before either list is spelt out, since that alone may not fit.
        check_results_fit(
            learners=len(learners),
            points=math.prod(sweep.shape),
            seeds=len(seeds),
            records=count,
            policy_size=math.prod(mdp.shape) * policies,
        )
        seeds = _seed_numbers(seeds, mdp, adversary)
        if listed is None:
            listed = -(-episodes * np.arange(1, count + 1) // count)
        records = np.unique(_whole_numbers("record", listed, 1, episodes))
        if not records.size:
            raise ValueError("record is empty: give a count, or at least one episode")
        switches = np.unique(_whole_numbers("switches", options["switches"], 1, episodes))
        return cls(mdp, learners, adversary, episodes, seeds, records, switches, sweep, policies)

    @functools.cached_property
    def adversaries(self) -> dict[Point, Adversary]:
        axes = sorted((axis for axis in self.sweep.axes if axis.is_adversarys), key=lambda x: x.key)
        found = {}
        for indices in itertools.product(*(range(len(axis.values)) for axis in axes)):
            chosen = list(zip(axes, indices, strict=True))
            settings = {path: x for axis, i in chosen for path, x in axis.settings(None, i).items()}
            adversary = with_settings(self.adversary, settings)
            episode_count(adversary, self.episodes)
            found[tuple((axis.key, i) for axis, i in chosen)] = adversary
        return found

    @functools.cached_property  # finding them may read a large array
    def bounds(self) -> dict[Point, Float[np.ndarray, " 2"]]:
        return {point: reward_bounds(self.mdp, each) for point, each in self.adversaries.items()}


def default_seeds(mdp: MDP, adversary: Adversary) -> int:
    stacked, rows = mdp.stack_size, adversary.seed_count
    if stacked and rows and stacked != rows:
        raise ValueError(
            f"give seeds: the stack holds {stacked} MDPs, but {type(adversary).__name__} holds "
            f"rewards for {rows} seeds"
        )
    return stacked or rows or 1


def _is_list(value: object) -> TypeGuard[Iterable[object]]:
    return (
        isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def _sized(values: Iterable[object]) -> Sized:
    return values if isinstance(values, Sized) else list(values)


def _named(learners: Learner | Mapping[str, Learner]) -> dict[str, Learner]:
    if isinstance(learners, list | tuple):
        raise TypeError("learners must be one learner, or a dict of them by name")
    if not isinstance(learners, Mapping):
        check_learner(learners, "learners")
        return {type(learners).__name__: learners}
    if not learners:
        raise ValueError("learners is empty")
    for name, learner in learners.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"a learner's name must be text, not {name!r}")
        check_learner(learner, f"learners[{name!r}]")
    return dict(learners)


def _whole_numbers(name: str, values: object, least: int, most: int) -> Int[np.ndarray, " N"]:
    if isinstance(values, range):
        array = np.arange(values.start, values.stop, values.step)
    else:
        array = np.asarray(
            values if hasattr(values, "ndim") or not _is_list(values) else list(values)
        )
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a flat list of whole numbers, not {values!r}")
    wrong = array[~((array >= least) & (array <= most) & (array == np.floor(array)))]
    if wrong.size:
        raise ValueError(f"{name} must hold whole numbers from {least} to {most:,}, not {wrong[0]}")
    return array.astype(np.int64)


def _seed_numbers(seeds: object, mdp: MDP, adversary: Adversary) -> UInt32[np.ndarray, " N"]:
    numbers = _whole_numbers("seeds", seeds, 0, SEED_LIMIT - 1).astype(np.uint32)
    if not numbers.size:
        raise ValueError("seeds is empty")
    ordered = np.sort(numbers)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        raise ValueError(f"seeds must be distinct, but {repeated[0]} is given twice")
    if mdp.stack_size is not None and ordered[-1] >= mdp.stack_size:
        raise ValueError(f"seed {ordered[-1]} has no MDP: the stack holds {mdp.stack_size}")
    adversary.check_seeds(numbers)
    return numbers
