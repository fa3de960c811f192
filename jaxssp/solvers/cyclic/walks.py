"""A policy's values and occupancy, from the linear systems of the chain that it walks."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxssp.backend.arrays import any_over, indices_along, spread, sum_over
from jaxssp.backend.calls import batched
from jaxssp.backend.kernel import in_one_kernel
from jaxssp.model.chain import Chain
from jaxssp.solvers import krylov
from jaxssp.solvers.cyclic import reach
from jaxssp.solvers.cyclic.elimination import Band, Factors, States
from jaxssp.solvers.values import Table

# The chance of stopping under which visits stand in for the stationary distribution.
ELIMINATED_PATIENCE, ITERATED_PATIENCE = 1e-12, 1e-2


def least_chance(dtype: jnp.dtype) -> float:
    """A weaker link between sets of states would leave no room above the smallest float."""
    return float(jnp.finfo(dtype).tiny) * 1e8


class Walk(NamedTuple):
    """A chain with one action, which is sure to stop."""

    chain: Chain
    factors: Factors | None

    @classmethod
    def of(cls, chain: Chain, ends: Bool[Array, "S R"], *, floored: bool = False) -> Self:
        """It stops after the `ends`. If `floored`, any step may stop it, with `least_chance`."""
        chain = chain.stopping(ends | ~chain.layer.next_real)
        if not chain.window:
            return cls(chain, None)
        fixed, least = lax.stop_gradient(chain), floored * least_chance(chain.start.dtype)
        if fixed.layer.successors is None:
            band = Band.whole(fixed.moves[:, 0])
        else:
            source = indices_along(fixed.layer.successors, 0)
            band = Band.of(fixed, (source, fixed.layer.successors, fixed.moves))
        return cls(chain, Factors.of(fixed, band, fixed.stops[:, 0] + least))

    def totals(self, rewards: States, guess: States | None = None) -> States:
        """What is earned from each state on."""
        return self._solved(rewards, guess, transposed=False)

    def visits(self, start: States) -> States:
        """How often each state is visited."""
        return self._solved(start, None, transposed=True)

    def _solved(self, target: States, guess: States | None, transposed: bool) -> States:
        fixed, target = lax.stop_gradient(self.chain), spread(target, self.chain, guess)

        def solve(target: Array, transposed: bool, guess: Array | None) -> Array:
            if self.factors is not None:
                return (self.factors.solve_transposed if transposed else self.factors.solve)(target)
            leaves = fixed.leaves[:, 0]
            if transposed:  # for how often each state is left
                return krylov.relax(lambda x: _applied(fixed, x / leaves, True), target) / leaves
            return krylov.relax(
                lambda x: _applied(fixed, x, False) / leaves, target / leaves, guess
            )

        if in_one_kernel():
            return solve(target, transposed, guess)
        return lax.custom_linear_solve(
            lambda x: _applied(self.chain, x, transposed),
            target,
            lambda _, b: solve(b, transposed, lax.stop_gradient(guess)),
            lambda _, b: solve(b, not transposed, None),
        )


def _applied(chain: Chain, x: States, transposed: bool) -> States:
    if transposed:
        return chain.leaves[:, 0] * x - chain.layer.push(x[:, None])
    return -chain.change(x)[:, 0]


class Tours(NamedTuple):
    """A chain with one action that never stops, cut into tours from an anchor back to it."""

    chain: Chain
    walk: Walk
    anchors: Bool[Array, "S R"]
    lengths: States

    @classmethod
    def of(cls, chain: Chain) -> Self:
        # Values are measured from an anchor, so one that is seldom visited would cost all digits.
        fixed, ones = lax.stop_gradient(chain), jnp.ones_like(chain.start)
        patience = ones * (ELIMINATED_PATIENCE if chain.window else ITERATED_PATIENCE)
        visits = Walk.of(fixed.stopping(patience), ones == 0).visits(patience)
        anchors = reach.anchors(fixed, visits)
        tours = cls(chain, Walk.of(chain, anchors, floored=True), anchors, ones)
        return tours._replace(lengths=tours._per_tour(ones))

    def gains(self, rewards: States) -> States:
        """The mean reward in the long run, from each state."""
        scale = lax.stop_gradient(jnp.maximum(krylov.magnitude(rewards), 1))  # tours can be long
        means = self._per_tour(rewards / scale) / self.lengths
        return scale * self.walk.totals(jnp.where(self.anchors, means, 0))

    def surplus(self, rewards: States, gains: States) -> States:
        """The bias, but for a constant in each closed set of states."""
        return self.walk.totals(jnp.where(self.anchors, 0, rewards - gains))

    def limit(self, start: States) -> States:
        """The share of the time spent in each state in the long run."""
        shares = jnp.where(self.anchors, self.walk.visits(start) / self.lengths, 0)
        return jnp.where(
            self.anchors, shares, self.walk.visits(self.chain.layer.push(shares[:, None]))
        )

    def _per_tour(self, rewards: States) -> States:
        """It has a meaning at the anchors."""
        until_back = self.walk.totals(jnp.where(self.anchors, 0, rewards))
        return rewards + self.chain.layer.expect(until_back)[:, 0]


def gains_and_bias(chain: Chain, rewards: States) -> tuple[States, States]:
    """Of a chain with one action. The bias has the mean 0 in the long run."""
    tours = Tours.of(chain)
    gains = tours.gains(rewards)
    surplus = tours.surplus(rewards, gains)
    return gains, surplus - tours.gains(surplus)


def endless(walk: Chain) -> Bool[Array, "S R"]:
    """The states of a chain with one action from which it cannot stop."""
    if walk.kind != "shortest_path":
        return jnp.zeros_like(walk.layer.next_real)
    return walk.layer.next_real & ~reach.may_stop(lax.stop_gradient(walk), walk.available)


@batched
def evaluated(chain: Chain, policy: Table, rewards: Table) -> tuple[Array, Array, Table]:
    """A policy's value, values and action values: -inf where it may never stop, or earn -inf."""
    policy, rewards = (jnp.where(chain.available, x[0], 0) for x in (policy, rewards))
    forbidden, walk = rewards == -jnp.inf, chain.under(policy)
    rewards = jnp.where(forbidden, 0, rewards)
    earned, lost = sum_over(policy * rewards, axis=1), endless(walk)
    if chain.kind == "continuing":
        worth, values = gains_and_bias(walk, earned)
        rewards -= worth[:, None]
    else:
        worth = values = Walk.of(walk, lost).totals(earned)
    q = jnp.where(chain.available, rewards + values[:, None] + chain.change(values), 0)

    lost |= any_over(forbidden & (policy > 0), axis=1)
    doomed = reach.may_reach(lax.stop_gradient(walk), walk.available, lost)
    stays = doomed[:, None] & (chain.leaves < 1 - 4 * jnp.finfo(q.dtype).eps)
    is_risky = forbidden | stays | reach.may_enter(lax.stop_gradient(chain), doomed)
    q = jnp.where(chain.available & is_risky, -jnp.inf, q)
    value = sum_over(chain.start * worth, axis=0)
    value = jnp.where(any_over(doomed & (chain.start > 0), axis=0), -jnp.inf, value)
    return value, jnp.where(doomed, -jnp.inf, values)[None], q[None]


@batched
def earned(chain: Chain, policy: Table, rewards: Table) -> Float[Array, " R"]:
    """`evaluated`'s value where episodes end, for tables that are 0 where there is no pair."""
    walk = chain.under(policy[0])
    visits = _visits(walk)
    total = sum_over(visits * sum_over(policy[0] * rewards[0], axis=1), axis=0)
    return jnp.where(any_over(visits == jnp.inf, axis=0), -jnp.inf, total)


def _visits(walk: Chain) -> States:
    """They are infinite in a state that is reached, and from which there is no stopping."""
    lost = endless(walk)
    visits = Walk.of(walk, lost).visits(walk.start)
    return jnp.where(lost & (visits > 0), jnp.inf, visits)


@batched
def occupied(chain: Chain, policy: Table) -> Table:
    """A policy's occupancy. It is NaN if the policy may never reach a goal."""
    policy = jnp.where(chain.available, policy[0], 0)
    walk = chain.under(policy)
    if chain.kind == "continuing":
        return (Tours.of(walk).limit(chain.start)[:, None] * policy)[None]
    visits = _visits(walk)
    poison = jnp.where(any_over(visits == jnp.inf, axis=0), jnp.nan, 1)
    return (poison * visits[:, None] * policy)[None]
