"""Gymnasium's toy-text environments, which publish their transitions as `env.P`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxssp.model import tables
from jaxssp.model.cycles import Kind
from jaxssp.model.labels import as_labels
from jaxssp.model.mdp import MDP
from jaxssp.readers import layering

if TYPE_CHECKING:
    import gymnasium

# The wrappers that leave moves and rewards as the table has them.
HARMLESS_WRAPPERS = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "Autoreset"),
}
# Gymnasium's name for the start distribution, and that of Gym's DiscreteEnv.
STARTS = ("initial_state_distrib", "isd")


def from_gymnasium(
    env: "gymnasium.Env[Any, Any] | str",
    *,
    horizon: int | None = None,
    kind: str | None = None,
    discount: float | None = None,
    max_length: float | None = None,
) -> tuple[MDP, Float[np.ndarray, "L S A"]]:
    """A toy-text environment as an MDP and its expected rewards.

    States and actions keep their numbers. Ended episodes rest in one added state after them, which
    pays 0, or is a shortest path's goal. An MDP with cycles has no step limit.

    Args:
        env: An environment or its id. `P[state][action]` must list `(probability, next state,
            reward, terminated)`, and `initial_state_distrib` or `isd` must be the start.
        horizon: The number of layers; by default the environment's step limit.
        kind: "continuing" or "shortest_path", for an MDP that keeps its cycles.
        discount: For a discounted MDP that keeps its cycles.
        max_length: A shortest path's cap.

    Raises:
        ValueError: If a wrapper or a subclass may do what `P` does not show.
    """
    wanted = Kind.of(kind, discount, max_length, horizon=horizon)
    bare, limits = (env, []) if "P" in getattr(env, "__dict__", ()) else _unwrapped(env)
    _check_described(bare)
    graph, rewards = _graph_of(bare)
    start = _start_of(bare, len(bare.P))  # pyright: ignore[reportAttributeAccessIssue]
    start = np.pad(start, (0, len(graph.state_names) - len(start)))
    if wanted.name != "layered":
        laid = layering.looping(graph, wanted, start)
    elif horizon is None and not limits:
        name = type(bare).__name__
        raise ValueError(f"{name} has no step limit, so give a horizon, a discount or a kind")
    else:
        laid = layering.unrolled(graph, min(limits) if horizon is None else horizon, start)
    return laid.with_moves(graph), laid.spread(rewards)


def _unwrapped(env: object) -> tuple[object, list[int]]:
    """The environment inside its wrappers, and their step limits."""
    try:
        import gymnasium
    except ImportError:
        raise ImportError("this needs Gymnasium: pip install 'jaxssp[gymnasium]'") from None
    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from None
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"env must be one Gymnasium environment, not {type(env).__name__}")
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        name = type(env).__name__
        is_known = name in HARMLESS_WRAPPERS or isinstance(env, gymnasium.ObservationWrapper)
        modules = (getattr(method, "__module__", "") for method in (env.step, env.reset))
        if not (is_known and all(module.startswith("gymnasium.") for module in modules)):
            raise ValueError(
                f"the wrapper {name} may change moves or rewards, which the environment's table "
                "does not show: pass env.unwrapped and a horizon to leave it out"
            )
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return env, limits


def _check_described(env: object) -> None:
    name = type(env).__name__
    if not (hasattr(env, "P") and any(hasattr(env, start) for start in STARTS)):
        raise ValueError(
            f"{name} does not publish its transitions as `P`, and its start as "
            "`initial_state_distrib` or `isd`, as FrozenLake, Taxi and CliffWalking do"
        )
    if getattr(env, "fickle_passenger", False):
        raise ValueError(f"{name}'s table leaves out the fickle passenger: make it without one")
    # Gymnasium's `Env`, like Gym's, only declares the two methods.
    owners = [env, *(cls for cls in type(env).__mro__ if cls.__name__ != "Env")]
    for method, table in (("step", "`P`"), ("reset", "its start distribution")):
        if sum(method in getattr(owner, "__dict__", ()) for owner in owners) > 1:
            raise ValueError(
                f"{name} replaces the `{method}` that it inherits, so {table} may no longer "
                f"describe it: make the change in {table}, and keep the inherited `{method}`"
            )


def _graph_of(env: Any) -> tuple[layering.Graph, Float[np.ndarray, " P"]]:
    name, states, actions = type(env).__name__, len(env.P), int(env.action_space.n)
    try:
        outcomes = [
            (state * actions + action, chance, following, reward, ended)
            for state in range(states)
            for action in range(actions)
            for chance, following, reward, ended in env.P[state][action]
        ]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name}.P must list (probability, next state, reward, terminated) for each of "
            f"{states} states and {actions} actions, counted from 0: {error!r}"
        ) from None
    pair, chance, following, reward, ended = tables.host_array(f"{name}.P", outcomes).T
    if (bad := ~(np.isin(following, np.arange(states)) & np.isfinite(reward + ended))).any():
        first, *outcome = outcomes[bad.argmax()]
        raise ValueError(
            f"{name}.P[{first // actions}][{first % actions}] has {tuple(outcome)}, which needs a "
            f"next state from 0 to {states - 1} and a finite reward"
        )
    pair, labels = pair.astype(int), as_labels(range(states))
    following, labels = layering.with_endings(following.astype(int), ended != 0, labels)
    listed = sparse.coo_array((chance, (pair, following)), shape=(states * actions, len(labels)))
    moves = tables.checked_table(listed, (states, actions), None, name).rows
    state, action = np.divmod(np.arange(states * actions), actions)
    graph = layering.Graph(state, action, action, moves, labels, as_labels(range(actions)))
    return graph, np.bincount(pair, chance * reward) / np.bincount(pair, chance)


def _start_of(env: object, states: int) -> Float[np.ndarray, " S"]:
    given = [getattr(env, start) for start in STARTS if hasattr(env, start)]
    first, *other = (tables.start_distribution(start, states) for start in given)
    if other and not np.allclose(first, other[0]):
        raise ValueError(f"{type(env).__name__}'s `{STARTS[0]}` and `{STARTS[1]}` differ")
    return first
