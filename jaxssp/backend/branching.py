"""Control flow for one run, whose code is mapped over the batch only where that is needed."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import Tracer, eval_jaxpr
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxssp.backend import control
from jaxssp.backend.arrays import per_run, runs_in
from jaxssp.backend.calls import Call, batched, bind, strongly_typed
from jaxssp.backend.kernel import in_one_kernel, playing
from jaxssp.backend.mapping import replay
from jaxssp.backend.traces import Trace
from jaxssp.core.checks import check_same_kind, is_traced

T = TypeVar("T")

# Beyond this share of the runs, working for all is faster than working for each in turn.
MOST_IN_TURN = 0.5


def when(condition: Bool[ArrayLike, ""], compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if `condition` holds, and else `otherwise`.

    In a batch, `lax.cond` takes both branches for every run. This does no work unless some run
    needs it, and on a CPU works for those runs alone while they are few.

    Args:
        condition: One boolean.
        compute: Takes no arguments, and may close over any arrays.
        otherwise: Arrays of the structure, shapes and dtypes that `compute` returns. They are
            changed in place.
    """
    if jnp.shape(condition) != () or jnp.result_type(condition) != jnp.bool_:
        raise TypeError(f"when needs one boolean as its condition, not {jax.typeof(condition)}")
    if not isinstance(condition, Tracer):
        return compute() if condition else otherwise
    old, form = jax.tree.flatten(jax.tree.map(strongly_typed, otherwise))
    traced, shapes = jax.make_jaxpr(lambda: compute(), return_shape=True)()
    check_same_kind("when's compute must return arrays like otherwise", form.unflatten(old), shapes)
    if traced.effects or not old:
        return lax.cond(condition, compute, lambda: otherwise)
    body, others = _with_arguments(traced, old)
    call = _When(_when, jax.tree.structure([0, old, others]), (("body", body),))
    return form.unflatten(bind(call, [condition, *old, *others], old))


def repeat(count: Int[Array, ""] | int, step: Callable[[Array, T], T], state: T, *, most: int) -> T:
    """`state = step(i, state)` for each `i` below `count`, which may be traced, up to `most`.

    Unlike `lax.fori_loop` with a traced end, it has a reverse mode. It skips work as `when` does.
    """
    if not is_traced(count, state):
        return functools.reduce(
            lambda state, i: step(jnp.int32(i), state), range(int(count)), state
        )

    def if_needed(state: T, i: Array) -> tuple[T, None]:
        return when(i < count, lambda: step(i, state), state), None

    return lax.scan(if_needed, state, jnp.arange(most, dtype=jnp.int32))[0]


def as_one_block(function: Callable[[], T]) -> T:
    """`function()`, which plays episodes. Under `jax.vmap` it keeps the runs on the last axis."""
    if jax.config.jax_disable_jit:  # pyright: ignore[reportAttributeAccessIssue]
        return function()
    with playing():
        traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    if traced.effects:
        return function()
    (body, arrays), (results, form) = _with_arguments(traced, []), jax.tree.flatten(shapes)
    call = Call(_play, jax.tree.structure([arrays]), (("body", body),))
    return form.unflatten(bind(call, arrays, results))


def in_any_run(condition: Bool[Array, ""]) -> Bool[Array, ""]:
    """Whether the condition holds in some run of the batch."""
    return bind(_Shared(_any, jax.tree.structure([0])), [condition], [condition])[0]


def reads_its_argument(function: Callable[[T], object], argument: T) -> bool:
    """Whether the results may depend on it. Code that cannot be traced is taken to read it."""
    try:
        with jax.disable_jit(False):
            trace = Trace.of(jax.make_jaxpr(function)(argument))
    except jax.errors.JAXTypeError:
        return True
    return any(trace.varying([True] * len(trace.inputs)))


@batched
def computed_once(arrays: T) -> T:
    """`arrays`, which XLA would otherwise compute again for each of their readers."""
    return control.apart(lambda x: x, arrays)


class _When(Call):
    def varying(self, arguments: Sequence[bool], results: int) -> list[bool]:
        body = dict(self.options)["body"]
        assert isinstance(body, ClosedJaxpr)
        return [True] * results if arguments[0] else _changed(Trace.of(body), arguments[1:])


class _Shared(Call):
    def varying(self, arguments: Sequence[bool], results: int) -> list[bool]:
        return [False] * results


def _with_arguments(traced: ClosedJaxpr, first: list[Array]) -> tuple[ClosedJaxpr, list[Array]]:
    """A trace that closes over nothing, and the arguments that it takes after the `first`."""
    places = {id(x): i for i, x in enumerate(first)}
    others = [x for x in traced.consts if id(x) not in places]
    places |= {id(x): i for i, x in enumerate(others, len(first))}

    def function(*arrays: Array) -> list[Array]:
        return eval_jaxpr(traced.jaxpr, [arrays[places[id(x)]] for x in traced.consts])

    return jax.make_jaxpr(function)(*first, *others), others


def _changed(trace: Trace, flags: Sequence[bool]) -> list[bool]:
    return trace.steady(flags, 0, len(trace.outputs))


def _when(
    needed: Bool[Array, " R"], old: list[Array], others: list[Array], *, body: ClosedJaxpr
) -> list[Array]:
    trace, runs = Trace.of(body), runs_in((needed, old, others))

    def change(old: list[Array], others: list[Array], needed: Array | None = None) -> list[Array]:
        pairs = zip(replay(trace, [*old, *others]), old, strict=True)
        if needed is None:
            return [per_run(new, x.shape[-1]) for new, x in pairs]
        return [jnp.where(needed, new, x) for new, x in pairs]

    if len(needed) == 1:
        flags = _changed(trace, [x.shape[-1] > 1 for x in (*old, *others)])
        old = [per_run(x, runs) if varies else x for x, varies in zip(old, flags, strict=True)]
        return control.when(needed[0], change, old, others)
    old = [per_run(x, runs) for x in old]
    if not in_one_kernel():
        return control.when(needed.any(), change, old, others, needed)
    many = needed.sum() > MOST_IN_TURN * runs
    old = control.when(many, change, old, others, needed)
    return control.wherever(needed & ~many, -1, change, old, others)


def _play(arrays: list[Array], *, body: ClosedJaxpr) -> list[Array]:
    with playing():
        return replay(Trace.of(body), arrays)


def _any(condition: Bool[Array, " R"]) -> Bool[Array, " 1"]:
    return condition.any(keepdims=True)
