"""How per-layer arrays are held, and the one loop over layers.

A shallow problem may keep one array per layer, at its true width, and unroll its loops; `unrolling`
says when. Any other keeps a stacked array and loops, so that compile time does not grow with the
horizon. Solvers give the step for one layer, and work with either.

Between batched calls, arrays are stacked. Within an episode, the next call gets the layered array
that one was joined from, so that the stacked one need never be made.
"""

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Shaped

from jaxssp.backend.control import apart
from jaxssp.backend.kernel import in_one_kernel
from jaxssp.core.types import PyTree

MOST_UNROLLED_LAYERS = 20

T = TypeVar("T")


@jax.tree_util.register_pytree_node_class
class PerLayer(Generic[T]):
    """One array for each layer."""

    def __init__(self, arrays: Iterable[T]) -> None:
        self.arrays: tuple[T, ...] = tuple(arrays)

    def __getitem__(self, layer: int) -> T:
        return self.arrays[layer]

    def tree_flatten(self) -> tuple[tuple[T, ...], None]:
        return self.arrays, None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Iterable[T]) -> Self:
        return cls(arrays)


@jax.tree_util.register_pytree_node_class
class Derived:
    """A function of stacked arrays, layer by layer, that the loop which reads it computes."""

    def __init__(self, function: Callable[..., Array], is_cheap: bool, inputs: PyTree) -> None:
        self.function, self.is_cheap, self.inputs = function, is_cheap, tuple(inputs)

    def tree_flatten(self) -> tuple[PyTree, PyTree]:
        return self.inputs, (self.function, self.is_cheap)

    @classmethod
    def tree_unflatten(cls, rule: PyTree, inputs: PyTree) -> Self:
        return cls(rule[0], rule[1], inputs)


# A `PerLayer`, or one array whose first axis is the layer (of length 1 if all layers share it).
# The annotation gives the axes of one layer.
Layered: TypeAlias = PerLayer[T] | T


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of the decision layers and of the terminal one, and the form of their arrays."""

    widths: tuple[int, ...]
    unrolled: bool

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    def width(self, layer: int) -> int:
        """The length of the state axis in the arrays of a layer."""
        return self.widths[layer] if self.unrolled else max(self.widths)

    def numbers(self) -> PyTree:
        """Each layer's number, for steps that index a large stacked array only when needed."""
        return PerLayer(range(self.depth)) if self.unrolled else jnp.arange(self.depth)

    def split(self, array: Shaped[Array, "L S ..."], *, ahead: int = 0) -> PyTree:
        """A padded array as a layered one; `ahead=1` if its states are the next layer's."""
        if not self.unrolled:
            return array
        if (known := _origin_of(array)) is not None and self._holds(known) and not ahead:
            return known.layered
        widths = self.widths[ahead : ahead + self.depth]
        return PerLayer(_at(array, k)[:width] for k, width in enumerate(widths))

    def source(self, array: Shaped[Array, "L S ..."]) -> PyTree:
        """As `split`, but it may be `Derived`, which only `each`, `derived` and the loops take."""
        known = _origin_of(array)
        return known.layered if known is not None and self._holds(known) else self.split(array)

    def join(self, layered: PyTree) -> Shaped[Array, "L S ..."]:
        """A layered array as one, padded with zeros."""
        array = self._stacked(layered)
        if (origins := _origins.get()) is not None:
            kept = layered if isinstance(layered, PerLayer | Derived) else array
            origins[id(array)] = Origin(array, self, kept)
        return array

    def _holds(self, origin: "Origin") -> bool:
        other = origin.layout  # whose terminal layer may be padded otherwise
        if other is None:
            return not self.unrolled  # where XLA itself fuses the arithmetic with the slices
        return other.unrolled == self.unrolled and other.widths[:-1] == self.widths[:-1]

    def _stacked(self, layered: Layered[Shaped[Array, "S ..."]]) -> Shaped[Array, "L S ..."]:
        if isinstance(layered, Derived):
            layered = each(layered.function, *layered.inputs)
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
            return self._stacked(layered).reshape(-1, *layered.shape[2:])
        rest = jnp.broadcast_shapes(*(x.shape[1:] for x in layered.arrays))
        return jnp.concatenate([jnp.broadcast_to(x, (len(x), *rest)) for x in layered.arrays])

    def unpack(self, packed: Shaped[Array, "X ..."]) -> PyTree:
        if not self.unrolled:
            return packed.reshape(self.depth, -1, *packed.shape[1:])
        edges = itertools.pairwise(itertools.accumulate(self.widths[:-1], initial=0))
        return PerLayer(packed[low:high] for low, high in edges)


class Origin(NamedTuple):
    """What a stacked array was joined from or, with no layout, what a loop can compute it from."""

    array: Array
    layout: Layout | None
    layered: PyTree


_origins = contextvars.ContextVar[dict[int, Origin] | None]("origins", default=None)


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """A context in which joined arrays have an `Origin`."""
    token = _origins.set({})
    try:
        yield
    finally:
        _origins.reset(token)


def _origin_of(array: Array) -> Origin | None:
    return (_origins.get() or {}).get(id(array))


def layout_of(array: Array) -> Layout | None:
    """That of the batched call which joined this array, if one did."""
    known = _origin_of(array)
    return known and known.layout


def note_formula(array: Array, function: Callable[..., Array], *operands: Array) -> None:
    """Let a loop compute `array` from its operands, which are stacked, a layer at a time."""

    def source(operand: Array) -> PyTree:
        known = _origin_of(operand)
        return known.layered if known and isinstance(known.layered, Derived) else operand

    if (origins := _origins.get()) is not None:
        origins[id(array)] = Origin(array, None, Derived(function, False, map(source, operands)))


def inputs_of(array: Array) -> PyTree:
    """What stands in for an array that may never be made."""
    known = _origin_of(array)
    return array if known is None else jax.tree.leaves(known.layered)


def keep_whole(array: Array) -> None:
    """Have the readers of this array share it, where each would derive it again at some cost."""
    origins, known = _origins.get(), _origin_of(array)
    if origins is not None and known is not None and isinstance(known.layered, Derived):
        origins[id(array)] = known if known.layered.is_cheap else known._replace(layered=array)


def derived(function: Callable[..., Array], *inputs: PyTree, cheap: bool = True) -> PyTree:
    """As `each`, for a result that only `join`, `each` and the loops read."""
    return each(function, *inputs) if is_unrolled(inputs) else Derived(function, cheap, inputs)


def is_unrolled(inputs: PyTree) -> bool:
    return any(map(_is_per_layer, jax.tree.leaves(inputs, is_leaf=_is_per_layer)))


def each(function: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """Apply `function` to every layer of `inputs`, which are pytrees of layered arrays."""
    depth, unrolled = _form(inputs)
    if unrolled:
        return _collect([function(*at(inputs, k)) for k in range(depth)])
    whole = jax.tree.map(lambda x: jnp.broadcast_to(x, (depth, *x.shape[1:])), inputs)
    return jax.vmap(lambda *layer: function(*_computed(layer)))(*whole)


def forward(
    step: Callable[..., PyTree], carry: PyTree, *inputs: PyTree, into: PyTree = None
) -> PyTree:
    """Run `carry, outputs = step(carry, *layer)` from the first layer on; see `_sweep`."""
    return _sweep(step, carry, inputs, into, reverse=False)


def backward(
    step: Callable[..., PyTree], carry: PyTree, *inputs: PyTree, into: PyTree = None
) -> PyTree:
    """As `forward`, from the last layer back."""
    return _sweep(step, carry, inputs, into, reverse=True)


def _sweep(
    step: Callable[..., PyTree], carry: PyTree, inputs: PyTree, into: PyTree, reverse: bool
) -> PyTree:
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

    def whole_step(carry: PyTree, layer: PyTree) -> PyTree:
        return step(carry, *_computed(layer))

    def advance(state: PyTree, sliced: dict[int, Array]) -> PyTree:
        k, carry, buffers = state
        current = jax.tree.leaves(buffers)
        sources = [current[replaced[id(x)]] if id(x) in replaced else x for x in arrays]
        layer = [sliced[i] if i in sliced else _at(x, k) for i, x in enumerate(sources)]
        given = carry, form.unflatten(layer)
        carry, outputs = whole_step(*given) if in_one_kernel() else apart(whole_step, *given)
        if into is not None:
            buffers, outputs = put(buffers, k, outputs), None
        return (k - 1 if reverse else k + 1, carry, buffers), outputs

    first = jnp.int32(depth - 1 if reverse else 0), carry, into
    (_, carry, buffers), outputs = lax.scan(advance, first, scanned, depth, reverse)
    return carry, outputs if into is None else buffers


def at(inputs: PyTree, k: PyTree) -> PyTree:
    """Layer `k` of each layered array in a pytree."""
    return jax.tree.map(lambda x: _at(x, k), inputs, is_leaf=_is_per_layer)


def put(stacked: PyTree, k: Array, layer: PyTree) -> PyTree:
    """A pytree of stacked arrays with another layer `k`."""
    return jax.tree.map(
        lambda x, new: lax.dynamic_update_index_in_dim(x, new, k, 0, allow_negative_indices=False),
        stacked,
        layer,
    )


def _computed(layer: PyTree) -> PyTree:
    """One layer of some inputs, with those that are `Derived` worked out."""
    return jax.tree.map(
        lambda x: x.function(*_computed(x.inputs)) if isinstance(x, Derived) else x,
        layer,
        is_leaf=lambda x: isinstance(x, Derived),
    )


def _is_per_layer(node: PyTree) -> bool:
    return isinstance(node, PerLayer)


def _form(inputs: PyTree) -> tuple[int, bool]:
    """The number of layers, and whether they are held one by one."""
    leaves = jax.tree.leaves(inputs, is_leaf=_is_per_layer)
    depths = [len(leaf.arrays) for leaf in leaves if _is_per_layer(leaf)]
    return (depths[0], True) if depths else (max(map(len, leaves)), False)


def _at(layered: PyTree, k: PyTree) -> PyTree:
    if _is_per_layer(layered):
        return layered[k]
    if len(layered) == 1 or isinstance(k, int):
        return lax.index_in_dim(layered, 0 if len(layered) == 1 else k, keepdims=False)
    return lax.dynamic_index_in_dim(layered, k, keepdims=False, allow_negative_indices=False)


def _collect(outputs: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *arrays: PerLayer(arrays), *outputs)
