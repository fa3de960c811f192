"""How per-layer arrays are held, and the one loop over layers.

A shallow problem may keep one array per layer, at its true width, and unroll its loops; `unrolling`
says when. Any other keeps a stacked array and loops, so that compile time does not grow with the
horizon. Solvers and learners give the step for one layer, and work with either.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, Generic, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Shaped

from jaxssp.backend.control import apart
from jaxssp.backend.kernel import in_one_kernel

MOST_UNROLLED_LAYERS = 20

T = TypeVar("T")


@jax.tree_util.register_pytree_node_class
class PerLayer(Generic[T]):
    """One array for each layer."""

    def __init__(self, arrays: Any) -> None:
        self.arrays: tuple[T, ...] = tuple(arrays)

    def __getitem__(self, layer: int) -> T:
        return self.arrays[layer]

    def tree_flatten(self) -> tuple[tuple[T, ...], None]:
        return self.arrays, None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Any) -> Self:
        return cls(arrays)


# A `PerLayer`, or one array whose first axis is the layer (of length 1 if all layers share it).
# The annotation gives the axes of one layer.
Layered: TypeAlias = PerLayer[T] | T


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of the decision layers and of the terminal one, and the form of their arrays."""

    widths: tuple[int, ...]
    unrolled: bool

    @classmethod
    def of(cls, widths: tuple[int, ...], *, may_unroll: bool) -> Self:
        return cls(widths, may_unroll and len(widths) - 1 <= MOST_UNROLLED_LAYERS)

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    def width(self, layer: int) -> int:
        """The length of the state axis in the arrays of a layer."""
        return self.widths[layer] if self.unrolled else max(self.widths)

    def numbers(self) -> Any:
        """Each layer's number, for steps that index a large stacked array only when needed."""
        return PerLayer(range(self.depth)) if self.unrolled else jnp.arange(self.depth)

    def split(self, array: Shaped[Array, "L S ..."], *, ahead: int = 0) -> Any:
        """A padded array as a layered one; `ahead=1` if its states are the next layer's."""
        if not self.unrolled:
            return array
        widths = self.widths[ahead : ahead + self.depth]
        return PerLayer(_at(array, k)[:width] for k, width in enumerate(widths))

    def join(self, layered: Layered[Shaped[Array, "S ..."]]) -> Shaped[Array, "L S ..."]:
        """A layered array as one, padded with zeros."""
        if not isinstance(layered, PerLayer):
            return jnp.broadcast_to(layered, (self.depth, *layered.shape[1:]))
        padded = [
            jnp.pad(x, [(0, max(self.widths) - len(x))] + [(0, 0)] * (x.ndim - 1))
            for x in layered.arrays
        ]
        return jnp.stack(jnp.broadcast_arrays(*padded))

    def pack(self, layered: Layered[Shaped[Array, "S ..."]]) -> Shaped[Array, "X ..."]:
        """The states of all layers on one axis."""
        if not isinstance(layered, PerLayer):
            return self.join(layered).reshape(-1, *layered.shape[2:])
        rest = jnp.broadcast_shapes(*(x.shape[1:] for x in layered.arrays))
        return jnp.concatenate([jnp.broadcast_to(x, (len(x), *rest)) for x in layered.arrays])

    def unpack(self, packed: Shaped[Array, "X ..."]) -> Any:
        if not self.unrolled:
            return packed.reshape(self.depth, -1, *packed.shape[1:])
        edges = itertools.pairwise(itertools.accumulate(self.widths[:-1], initial=0))
        return PerLayer(packed[low:high] for low, high in edges)


def each(function: Callable[..., Any], *inputs: Any) -> Any:
    """Apply `function` to every layer of `inputs`, which are pytrees of layered arrays."""
    depth, unrolled = _form(inputs)
    if unrolled:
        return _collect([function(*at(inputs, k)) for k in range(depth)])
    whole = jax.tree.map(lambda x: jnp.broadcast_to(x, (depth, *x.shape[1:])), inputs)
    return jax.vmap(function)(*whole)


def forward(step: Callable[..., Any], carry: Any, *inputs: Any, into: Any = None) -> Any:
    """Run `carry, outputs = step(carry, *layer)` from the first layer on; see `_sweep`."""
    return _sweep(step, carry, inputs, into, reverse=False)


def backward(step: Callable[..., Any], carry: Any, *inputs: Any, into: Any = None) -> Any:
    """As `forward`, from the last layer back."""
    return _sweep(step, carry, inputs, into, reverse=True)


def _sweep(step: Callable[..., Any], carry: Any, inputs: Any, into: Any, reverse: bool) -> Any:
    """Return the last carry and the layered outputs.

    `into` names arrays that the outputs replace, which may be among the inputs. It changes no
    result, but lets a deep loop on a CPU write over them and allocate nothing.
    """
    depth, unrolled = _form(inputs)
    if unrolled:
        outputs = {}
        for k in reversed(range(depth)) if reverse else range(depth):
            carry, outputs[k] = step(carry, *at(inputs, k))
        return carry, _collect([outputs[k] for k in range(depth)])
    arrays, form = jax.tree.flatten(inputs)
    replaced = {id(x): i for i, x in enumerate(jax.tree.leaves(into))}
    # What the scan slices itself has a reverse mode whose cost is linear in the depth.
    scanned = {i: x for i, x in enumerate(arrays) if len(x) == depth and id(x) not in replaced}

    def advance(state: Any, sliced: dict[int, Array]) -> Any:
        k, carry, buffers = state
        current = jax.tree.leaves(buffers)
        sources = [current[replaced[id(x)]] if id(x) in replaced else x for x in arrays]
        layer = [sliced[i] if i in sliced else _at(x, k) for i, x in enumerate(sources)]
        given = carry, *form.unflatten(layer)
        carry, outputs = step(*given) if in_one_kernel() else apart(step, *given)
        if into is not None:
            buffers, outputs = put(buffers, k, outputs), None
        return (k - 1 if reverse else k + 1, carry, buffers), outputs

    first = jnp.int32(depth - 1 if reverse else 0), carry, into
    (_, carry, buffers), outputs = lax.scan(advance, first, scanned, depth, reverse)
    return carry, outputs if into is None else buffers


def at(inputs: Any, k: Any) -> Any:
    """Layer `k` of each layered array in a pytree."""
    return jax.tree.map(lambda x: _at(x, k), inputs, is_leaf=_is_per_layer)


def put(stacked: Any, k: Array, layer: Any) -> Any:
    """A pytree of stacked arrays with another layer `k`."""
    return jax.tree.map(
        lambda x, new: lax.dynamic_update_index_in_dim(x, new, k, 0, allow_negative_indices=False),
        stacked,
        layer,
    )


def _is_per_layer(node: Any) -> bool:
    return isinstance(node, PerLayer)


def _form(inputs: Any) -> tuple[int, bool]:
    """The number of layers, and whether they are held one by one."""
    leaves = jax.tree.leaves(inputs, is_leaf=_is_per_layer)
    depths = [len(leaf.arrays) for leaf in leaves if _is_per_layer(leaf)]
    return (depths[0], True) if depths else (max(map(len, leaves)), False)


def _at(layered: Any, k: Any) -> Any:
    if _is_per_layer(layered):
        return layered[k]
    if len(layered) == 1 or isinstance(k, int):
        return lax.index_in_dim(layered, 0 if len(layered) == 1 else k, keepdims=False)
    return lax.dynamic_index_in_dim(layered, k, keepdims=False, allow_negative_indices=False)


def _collect(outputs: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: PerLayer(arrays), *outputs)
