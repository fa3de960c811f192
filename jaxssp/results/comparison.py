"""Whether two records are of one experiment, though other versions may have made them."""

import re
from typing import TypeAlias

from jaxssp.core.types import Json
from jaxssp.results.identity import differences

# What `simulate` records, as JSON. That of 0.1.0 has no bounds, traces or random settings.
Experiment: TypeAlias = dict[str, Json]

# The bounds that 0.1.0 would have inferred at each point of the adversary's sweep.
FORMER_BOUNDS = "bounds_in_0.1.0"
BY_SOURCE = (
    "another version of jaxssp, JAX or Python, or from a run without jit. So your own classes and "
    "functions were compared by their source, and not by what they compute. That misses changes "
    "in imported code and in global dicts, tuples and strings."
)


def conflicts(before: Experiment, after: Experiment) -> str:
    """What differs in words, but for the bounds; empty if nothing does."""
    return differences(_comparable(before, after), _comparable(after, before))


def bounds_conflict(earlier: object, later: object) -> str:
    """How the bounds as used differ, and what continues the earlier ones; empty if they agree."""
    if earlier == later:
        return ""
    if isinstance(earlier, list):
        advice = f"give the adversary, or the problem that makes it, bounds={tuple(earlier)}"
    else:
        advice = "use the version that began them, since no one `bounds=` serves the whole sweep"
    changed = differences({"bounds": earlier}, {"bounds": later})
    return f"{changed}. To continue the earlier runs, {advice}"


def is_judged_by_source(before: Experiment, after: Experiment) -> bool:
    has_users_code = any("traces" in x or _without_source(x) != x for x in (before, after))
    return has_users_code and not _common(before, after, "traces")


def joined(experiments: list[Experiment]) -> Experiment:
    """One record of these that lets a later comparison see all that any of them knows."""
    whole = dict(next((x for x in experiments if "bounds" in x), experiments[0]))
    for name in ("traces", "random_settings"):
        if known := {key: value for x in experiments for key, value in x.get(name, {}).items()}:
            whole[name] = known
    return whole


def _comparable(experiment: Experiment, other: Experiment) -> Experiment:
    """Without what only one of the two knows, or what something better stands for."""
    kept = {name: x for name, x in experiment.items() if name not in ("bounds", FORMER_BOUNDS)}
    settings = _common(experiment, other, "random_settings")
    kept["random_settings"] = {name: experiment["random_settings"][name] for name in settings}
    versions = _common(experiment, other, "traces")
    kept["traces"] = {
        f"what {player} computes": [experiment["traces"][v].get(player) for v in versions]
        for version in versions
        for player in experiment["traces"][version]
    }
    adversaries = experiment["adversary"], other["adversary"]
    # The bounds as used stand for the field, unless a user's code may read it too.
    if any(x.get("bounds") is None or "source" not in x for x in adversaries):
        kept["adversary"] = experiment["adversary"] | {"bounds": None}
    return _without_source(kept) if versions else kept


def _common(experiment: Experiment, other: Experiment, name: str) -> list[str]:
    return sorted(experiment.get(name, {}).keys() & other.get(name, {}).keys())


def _without_source(description: object, name: str = "") -> Json:
    """Without the digests of classes' and functions' source, as `describe` writes them."""
    if isinstance(description, dict):
        return {key: _without_source(value, key) for key, value in description.items()}
    if isinstance(description, list):
        return [_without_source(value) for value in description]
    pattern = "[0-9a-f]{16}" if name == "source" else r"[\w<>]+ [0-9a-f]{16}"
    return (
        "code"
        if isinstance(description, str) and re.fullmatch(pattern, description)
        else description
    )
