"""The sizes of a problem, in which default rates and bounds are stated."""

from types import ModuleType
from typing import NamedTuple, Self

from jaxtyping import Array, ArrayLike, Bool, Float


class Sizes(NamedTuple):
    """The sizes of a problem. All but `depth` and `actions` are floats, which cannot overflow.

    Attributes:
        episodes: `T`.
        depth: `L`, the number of decision layers.
        actions: `A`.
        states: `X`: all real states, the terminal one included.
        layer_pairs: `d_l`, the real pairs of each layer.
        layer_sizes: `S_l`, the real states of each layer.
        next_layer_sizes: `S_l+1`.
        steps_left: `h_l = L - l`.
        entropy: `D = sum ln d_l`, which no occupancy's entropy exceeds.
    """

    episodes: Float[Array, ""]
    depth: int
    actions: int
    states: Float[Array, ""]
    layer_pairs: Float[Array, " L"]
    layer_sizes: Float[Array, " L"]
    next_layer_sizes: Float[Array, " L"]
    steps_left: Float[Array, " L"]
    entropy: Float[Array, ""]

    @classmethod
    def of(cls, available: Bool[ArrayLike, "L S A"], episodes: ArrayLike, xp: ModuleType) -> Self:
        """From an MDP's mask of real pairs, computed with `xp`: NumPy or `jax.numpy`."""
        mask = xp.asarray(available)
        depth, _, actions = mask.shape
        pairs, sizes = mask.sum(axis=(1, 2), dtype=float), mask.any(axis=2).sum(axis=1, dtype=float)
        per_layer = pairs, sizes, xp.append(sizes[1:], 1.0), xp.arange(depth, 0, -1, dtype=float)
        count, entropy = xp.asarray(episodes, float), xp.log(pairs).sum()
        return cls(count, depth, actions, sizes.sum() + 1, *per_layer, entropy)
