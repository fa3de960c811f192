"""One run as a pure function."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxssp.backend.branching import as_one_block
from jaxssp.core import random
from jaxssp.core.types import PyTree
from jaxssp.game.adversary import Adversary
from jaxssp.game.episode import Game
from jaxssp.game.faults import Cause
from jaxssp.game.fingerprint import tracing_anew
from jaxssp.game.learner import Learner
from jaxssp.game.players import check_adversary, check_learner, episode_count, reward_bounds
from jaxssp.game.setup import Setup
from jaxssp.model.mdp import MDP, check_single
from jaxssp.parts.status import nan_unless


class Run(NamedTuple):
    """What `run` returns. `state` is the learner's last, and `ok` is false after a fault."""

    regret: Float[Array, ""]
    reward: Float[Array, ""]
    state: PyTree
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
    setup = Setup.of(
        mdp, learner, adversary, episodes, reward_bounds(mdp, adversary), random.from_jax(key)
    )
    try:
        with tracing_anew(setup.fingerprints):
            return _run(setup, episodes)
    except FloatingPointError:  # under jax_debug_nans, which finds the line only without jit
        with jax.disable_jit():
            _run(setup, episodes)
        raise


@functools.partial(jax.jit, static_argnums=1)
def _run(setup: Setup, episodes: int) -> Run:
    def whole_run() -> Run:
        game, numbers = Game.of(setup), jnp.arange(episodes, dtype=jnp.int32)
        last, _ = jax.lax.scan(lambda state, t: (game.play(state, t), None), game.begin(), numbers)
        outcome, _ = game.measure(last, episodes)
        ok = (last.fault.cause == int(Cause.NONE)) & jnp.isfinite(
            outcome["regret"] + outcome["reward"]
        )
        poison = nan_unless(ok, 1.0)  # a product, so that derivatives are NaN too
        return Run(poison * outcome["regret"], poison * outcome["reward"], last.learner, ok)

    return as_one_block(whole_run)
