"""What a user's learner or adversary computes now, found by tracing it.

JAX keeps a trace for as long as the class is the same, whatever has happened to the variables and
helpers that it reads. So compiled programs and experiments are told apart by this instead.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from jaxtyping import PyTree

from jaxssp.backend.copies import forget_stale_copies, is_copied
from jaxssp.core import contexts
from jaxssp.core.checks import default_float
from jaxssp.core.settings import Settings, as_arrays, evolve
from jaxssp.game.adversary import Adversary
from jaxssp.game.digests import Digests, is_callback, is_draw, package_of
from jaxssp.game.feedback import Feedback
from jaxssp.game.learner import Learner
from jaxssp.model.cycles import WITH_PATHS
from jaxssp.model.mdp import MDP
from jaxssp.model.task import EpisodesNeeded, Task, for_any_episodes
from jaxssp.solvers.paths import Path

# All that a compiled game takes from a player: these attributes, and the calls in `_play`.
# `bounds` and `length` reach it as data, the bounds as used and the number of episodes.
ATTRIBUTES = ("feedback", "adaptive", "knows_transitions")

# `call(name, *arguments)` traces a player's method, and returns the shapes of its results.
Call = Callable[..., PyTree]


class Fingerprint(NamedTuple):
    digest: str
    # Whether it uses `jax.random`, whose draws depend on JAX's settings.
    draws: bool
    # Whether its compiled program holds on to Python functions.
    calls_back: bool
    # The ids of the NumPy arrays whose memory a trace shares. They may be changed later, so that
    # trace cannot stand in for one of other, equal arrays.
    arrays: tuple[int, ...]
    # Whether it needs the number of episodes compiled in.
    reads_episodes: bool


def _play(call: Call, player: Learner | Adversary, task: Task) -> None:
    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    episode = jax.ShapeDtypeStruct((), np.int32)
    path = Path._make([jax.ShapeDtypeStruct(task.shape[:1], np.int32)] * 2)
    state = call("init", task, key)
    if isinstance(player, Learner):
        earned, table = (
            jax.ShapeDtypeStruct(shape, default_float()) for shape in (task.shape[:1], task.shape)
        )
        shown = table if player.feedback == "full" else None
        seen = (*path, earned) if task.kind in WITH_PATHS else (None,) * 3
        told = evolve(jax.eval_shape(Feedback, *seen, shown, table), _signed=shown)
        call("policy", task, state, key)
        call("update", task, state, told, key)
        call("diagnostics", task, state)
    else:
        call("rewards", task, state, episode, key)
        call("update", task, state, path if player.adaptive else None, key)
        call("rewards_change", episode)


def fingerprint(player: Learner | Adversary, mdp: MDP, episodes: int) -> Fingerprint | None:
    """None for a built-in. The values of traced fields, and the MDP's, are no part of it."""
    forget_stale_copies(jax.tree.leaves((player, mdp)))
    if not has_users_code(player):
        return None
    if is_debugging():
        return Fingerprint(
            uuid.uuid4().hex, draws=False, calls_back=False, arrays=(), reads_episodes=True
        )
    if mdp.stack_size is not None:
        mdp = jax.tree.map(lambda leaf: leaf[0], mdp)
    bases = [cls.__name__ for cls in type(player).__mro__ if _is_ours(cls)]
    parts: list[object] = [bases, _places(player), [getattr(player, x, None) for x in ATTRIBUTES]]

    def call(name: str, *arguments: PyTree) -> PyTree:
        def method(player: Settings, *arguments: PyTree) -> PyTree:
            return getattr(player, name)(*arguments)

        method.__name__ = method.__qualname__ = f"{type(player).__name__}.{name}"  # for errors
        jaxpr, results = jax.make_jaxpr(method, return_shape=True)(*_shapes((player, *arguments)))
        parts.append((name, jaxpr, _places(results)))
        return results

    # The methods are run afresh, but JAX also keeps traces of jitted helpers and loops' bodies.
    # A new context sets those aside. It is new only if something that the code names has changed,
    # because JAX never frees a context's traces, which take up to megabytes.
    package = package_of(type(player))
    reader = Digests(package)
    try:
        code = reader.of(_shapes(player))
    except Exception:  # it names an object that cannot be read, and which may have changed
        code = uuid.uuid4().hex
    arrays = tuple(id(x) for x in reader.arrays if not is_copied(x))
    forget_stale_copies(reader.arrays)
    with contexts.version((code, arrays)):
        task, reads_episodes = Task(mdp.without_labels(), player, episodes=episodes), False
        try:
            _play(call, player, for_any_episodes(task))
        except EpisodesNeeded:
            reads_episodes = True
        if reads_episodes:
            _play(call, player, task)
    digests = Digests(package)
    digest, found = digests.of(parts), digests.primitives
    return Fingerprint(
        digest, any(map(is_draw, found)), any(map(is_callback, found)), arrays, reads_episodes
    )


def is_debugging() -> bool:
    """Without jit, a method may need its numbers. It is then not traced, and matches nothing."""
    return jax.config.jax_disable_jit  # pyright: ignore[reportAttributeAccessIssue]


@contextlib.contextmanager
def tracing_anew(fingerprints: tuple[Fingerprint | None, ...]) -> Iterator[None]:
    """A context in which JAX reuses no trace, however deep, made under other fingerprints."""
    with contexts.version(fingerprints if any(fingerprints) else None):
        yield


def has_users_code(value: object) -> bool:
    """Whether a player is of a user's class, or holds a function or a user's object in a field."""
    if isinstance(value, np.ndarray | np.generic | jax.Array | Tracer):
        return False
    if not all(map(_is_ours, type(value).__mro__)):
        return True
    if isinstance(value, Settings):
        value = vars(value)
    if isinstance(value, Mapping | tuple | list):
        return any(map(has_users_code, value.values() if isinstance(value, Mapping) else value))
    return callable(value)


def _is_ours(cls: type) -> bool:
    return package_of(cls) in ("jaxssp", "builtins", "abc", "typing")


def _shapes(tree: PyTree) -> PyTree:
    def shape(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct(leaf.shape, dtype)

    return jax.tree.map(shape, as_arrays(tree))


def _places(tree: PyTree) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
