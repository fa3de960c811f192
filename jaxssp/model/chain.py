"""An MDP with cycles as its solvers see it, with the runs on the last axis."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxssp.backend.arrays import indices_along, runs_in, sum_of, sum_over
from jaxssp.backend.kernel import fenced
from jaxssp.core.checks import as_float
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.settings import Settings, evolve, static
from jaxssp.model.dynamics import Layer
from jaxssp.model.mdp import MDP, check_single


class Chain(Settings):
    """Each pair either stops the episode, moves to another state, or stays where it is.

    The chance of staying is never used, since `1 - stay` would lose a rare way out to rounding.
    """

    # Its probabilities are those of moving to another state, and going on from there.
    layer: Layer
    stops: Float[Array, "S A R"]
    start: Float[Array, "S R"]
    cap: Float[Array, " R"]
    # None for dense rows, which have no band.
    order: Int[Array, "S R"] | None
    place: Int[Array, "S R"] | None
    kind: str = static()
    window: int = static()

    @classmethod
    @standard_promotion()
    def of(cls, mdp: MDP) -> Self:
        """It has the axis of runs only in a batched call."""
        check_single(mdp)
        assert mdp.cycles is not None
        rows, available = as_float(mdp.probabilities)[0], jnp.asarray(mdp.available)[0]
        lists = None if mdp.successors is None else jnp.asarray(mdp.successors)[0]
        following = indices_along(rows, 2) if lists is None else lists
        stop = as_float(mdp.cycles.stop)
        stop = stop[0] if mdp.kind != "shortest_path" else stop[following]
        moves = jnp.where(following == indices_along(rows, 0), 0, rows * (1 - stop))
        layer = Layer(available, available, available.any(axis=1), lists, moves)
        start, cap = as_float(mdp.start), as_float(mdp.cycles.max_length)
        order, place = jnp.asarray(mdp.cycles.order), jnp.asarray(mdp.cycles.place)
        band = (None, None) if lists is None else (order, place)
        window = len(start) if lists is None and mdp.window else mdp.window
        return cls(layer, (rows * stop).sum(axis=2), start, cap, *band, mdp.kind, window)

    @property
    def available(self) -> Bool[Array, "S A R"]:
        return self.layer.available

    @property
    def moves(self) -> Float[Array, "S A K R"]:
        return self.layer.probabilities

    @property
    def leaves(self) -> Float[Array, "S A R"]:
        """The chance of not staying."""
        return self.stops + sum_over(self.moves, axis=2)

    def runs_with(self, *trees: object) -> int:
        return runs_in((self, trees))

    def change(self, values: Float[Array, "S R"]) -> Float[Array, "S A R"]:
        """The mean of `values` after each pair, with 0 for stopping, less its own state's."""
        own = fenced(values)[:, None]
        ahead = self.layer.by_slot(values)
        moved = sum_of(lambda p, value: p * (value - own), self.moves, ahead, axis=2)
        return fenced(moved - self.stops * own)

    def carried(self, amounts: Float[Array, "S A K R"]) -> Float[Array, "S R"]:
        """What each state receives when every slot of every row sends its amount."""
        ones = jnp.ones((*amounts.shape[:2], amounts.shape[-1]), amounts.dtype)
        return self.layer._replace(probabilities=amounts).push(ones)

    def under(self, policy: Float[Array, "S A R"]) -> "Chain":
        """With one action in each state, which plays the policy."""
        moves, lists = policy[:, :, None] * self.moves, self.layer.successors
        if lists is None:
            moves = sum_over(moves, axis=1)[:, None]
        else:
            moves, lists = (x.reshape(len(x), 1, -1, x.shape[-1]) for x in (moves, lists))
        return self._single(lists, moves, sum_over(policy * self.stops, axis=1)[:, None])

    def taking(self, actions: Int[Array, "S R"]) -> "Chain":
        """As `under`, for a policy that is sure of each action."""
        if self.runs_with(actions) > 1:  # whose runs then still share their successor lists
            taken = indices_along(self.stops, 1) == actions[:, None]
            return self.under(taken.astype(self.stops.dtype))

        def chosen(x: Shaped[Array, "S A ..."]) -> Shaped[Array, "S 1 ..."]:
            return x.at[jnp.arange(len(x)), actions[:, 0]].get(mode="clip")[:, None]

        lists = None if self.layer.successors is None else chosen(self.layer.successors)
        return self._single(lists, chosen(self.moves), chosen(self.stops))

    def stopping(self, chance: Float[Array, "#S R"] | Bool[Array, "S R"]) -> "Chain":
        """With this further chance of stopping in each state, in place of taking its action."""
        chance = chance.astype(self.stops.dtype)[:, None]
        layer = self.layer._replace(probabilities=fenced(self.moves * (1 - chance[:, :, None])))
        return evolve(self, layer=layer, stops=self.stops * (1 - chance) + chance)

    def _single(self, lists: Array | None, moves: Array, stops: Array) -> "Chain":
        real = self.layer.next_real
        layer = Layer(real[:, None], real[:, None], real, lists, fenced(moves))
        return evolve(self, layer=layer, stops=stops)
