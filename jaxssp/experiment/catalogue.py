"""What an experiment file can name, taken from the code."""

import inspect
import json
import textwrap
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float

import jaxssp as js
from jaxssp.core.checks import suggestion
from jaxssp.core.types import Json

Catalogue = dict[str, Callable[..., object]]


def learners() -> Catalogue:
    classes = [name for name in dir(js) if name[0].isupper()]
    return _subclasses({name: getattr(js, name) for name in classes}, js.Learner)


def adversaries() -> Catalogue:
    members = {name: getattr(js.adversaries, name) for name in js.adversaries.__all__}
    return _subclasses(members, js.Adversary)


def problems() -> Catalogue:
    members = {name: getattr(js.problems, name) for name in js.problems.__all__}
    return {name: member for name, member in members.items() if inspect.isfunction(member)} | {
        "read_transitions": js.read_transitions,
        "from_gymnasium": from_gymnasium,
        "from_layers": js.MDP.from_layers,
        "unroll": js.MDP.unroll,
        "continuing": js.MDP.continuing,
        "discounted": js.MDP.discounted,
        "shortest_path": js.MDP.shortest_path,
    }


KINDS = {"learners": learners, "problems": problems, "adversaries": adversaries}


def from_gymnasium(
    env: str,
    *,
    horizon: int | None = None,
    kind: str | None = None,
    discount: float | None = None,
    max_length: float | None = None,
    options: dict[str, Json] | None = None,
) -> tuple[js.MDP, Float[np.ndarray, "L S A"]]:
    """A toy-text environment of Gymnasium's, by its id, made with these `options`."""
    try:
        import gymnasium
    except ImportError:
        raise ValueError("Gymnasium is missing: pip install 'jaxssp[gymnasium]'") from None
    # Registered ids only: gymnasium.make would import the module of "module:id".
    if not isinstance(env, str) or env not in gymnasium.registry:
        raise ValueError(f"there is no environment {env!r}; {suggestion(env, gymnasium.registry)}")
    return js.from_gymnasium(
        gymnasium.make(env, **(options or {})),
        horizon=horizon,
        kind=kind,
        discount=discount,
        max_length=max_length,
    )


def settings_of(maker: Callable[..., object]) -> dict[str, inspect.Parameter]:
    settings = inspect.signature(maker).parameters.values()
    return {s.name: s for s in settings if s.kind not in (s.VAR_POSITIONAL, s.VAR_KEYWORD)}


def listing(kind: str) -> str:
    """Each entry with its settings and their defaults, and the first line of its documentation."""
    lines = [f"{kind.capitalize()}:"]
    for name, maker in KINDS[kind]().items():
        settings = [
            name if setting.default is setting.empty else f"{name}={_as_written(setting.default)}"
            for name, setting in settings_of(maker).items()
        ]
        about = " ".join((inspect.getdoc(maker) or "").partition("\n\n")[0].split())
        for text, first, later in ((f"{name}({', '.join(settings)})", 2, 4), (about, 6, 6)):
            lines += textwrap.TextWrapper(100, " " * first, " " * later).wrap(text)
    return "\n".join(lines)


def _as_written(default: object) -> str:
    if default is None:
        return "none"
    return json.dumps(default) if is_plain(default) else "..."


def is_plain(value: object) -> bool:
    """Whether TOML can hold this default."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return isinstance(value, str | int | float)


def _subclasses(members: Mapping[str, object], base: type) -> Catalogue:
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, type) and issubclass(member, base) and member is not base
    }
