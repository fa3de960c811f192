"""One run as a pure function."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxssp.backend.arrays import one_run
from jaxssp.core import random
from jaxssp.game.adversary import Adversary
from jaxssp.game.episode import Game, Setup
from jaxssp.game.faults import Cause
from jaxssp.game.fingerprint import tracing_anew
from jaxssp.game.learner import Learner
from jaxssp.game.players import check_adversary, check_learner, episode_count, reward_bounds
from jaxssp.model.mdp import MDP, check_single


class Run(NamedTuple):
    regret: Float[Array, ""]
    reward: Float[Array, ""]
    state: Any
    ok: Bool[Array, ""]


def run(
    mdp: MDP, learner: Learner, adversary: Adversary, key: PRNGKeyArray, *, episodes: int
) -> Run:
    """Play one run, and return its regret, its reward and the learner's last state.

    With `jax.random.key(n)` it meets the draws of seed `n` in `simulate`. Where that would report
    a fault in the run, `ok` is false and both numbers are NaN. `episodes` is compiled in.
    """
    check_single(mdp)
    check_learner(learner)
    check_adversary(adversary)
    episodes = episode_count(adversary, episodes)
    bounds = reward_bounds(mdp, adversary)[:, None]
    setup = Setup.of(mdp, learner, adversary, episodes, bounds, random.from_jax(key))
    with tracing_anew(setup.fingerprints):
        return _run(setup, episodes)


@functools.partial(jax.jit, static_argnums=1)
def _run(setup: Setup, episodes: int) -> Run:
    game = Game.of(setup)
    numbers = jnp.arange(episodes, dtype=jnp.int32)
    last, _ = jax.lax.scan(
        lambda state, t: (game.play(state, t), None), game.begin(setup.seeds), numbers
    )
    outcome, _ = one_run(game.measure(last, episodes))
    ok = (last.fault.cause[0] == Cause.NONE) & jnp.isfinite(outcome["regret"] + outcome["reward"])
    poison = jnp.where(ok, 1, jnp.nan)  # a product, so that derivatives are NaN too
    state = one_run(last.learner if setup.learner.is_batched else last.learner.inner)
    return Run(poison * outcome["regret"], poison * outcome["reward"], state, ok)
