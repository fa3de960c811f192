"""A vmap that keeps the runs on the last axis throughout.

`jax.vmap` moves its axis to the front at the first broadcast, and XLA's CPU code then works along
the short action axis, four times slower. Mapping each step on its own prevents that. What the runs
share is computed once, and so is what stays the same throughout a loop.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxssp.backend import layers
from jaxssp.backend.arrays import per_run, runs_in
from jaxssp.backend.calls import call_p
from jaxssp.backend.kernel import after, as_usual, in_one_kernel
from jaxssp.backend.operations import Value, mapped
from jaxssp.backend.traces import Name, Step, Trace
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree

# Cheaper to repeat in a loop than to keep.
REPEATED = ("broadcast_in_dim", "iota")
# To copy fewer entries than this costs nothing.
FEWEST_WORTH_WAITING = 1024


def map_last(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """A function of one run, applied to a batch. Results that the runs share have length 1."""
    runs = runs_in(arguments)
    if jax.config.jax_disable_jit:  # pyright: ignore[reportAttributeAccessIssue]
        each = (
            jax.tree.map(lambda x, i=i: x[..., i % x.shape[-1]], arguments) for i in range(runs)
        )
        return jax.tree.map(lambda *x: jnp.stack(x, axis=-1), *(function(*run) for run in each))
    trace, form = _traced(function, arguments)
    return form.unflatten(replay(trace, jax.tree.leaves(arguments)))


def steady(function: Callable[..., PyTree], state: PyTree, *others: PyTree) -> PyTree:
    """`state`, with a copy for each run of whatever repeated calls of `function` make differ.

    `function` takes a state and returns the next, as its first result.
    """
    (trace, _), runs = _traced(function, (state, *others)), runs_in((state, others))
    leaves, form = jax.tree.flatten(state)
    flags = trace.steady(
        [x.shape[-1] > 1 for x in jax.tree.leaves((state, others))], 0, len(leaves)
    )
    return form.unflatten(per_run(x, runs) if v else x for x, v in zip(leaves, flags, strict=False))


def replay(trace: Trace, arrays: Sequence[Array]) -> list[Array]:
    """Compute a trace for a batch."""
    with standard_promotion(), layers.remembering():
        results = _evaluate(trace, [Value(x, True) for x in arrays], runs_in(arrays))
    return [result.spread(1) for result in results]


def _traced(function: Callable[..., PyTree], arguments: PyTree) -> tuple[Trace, PyTree]:
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), arguments)
    with as_usual():  # a kernel's loops have no reverse mode, which the function may need
        traced = jax.jit(function).trace(*one)
    return Trace.of(traced.jaxpr), jax.tree.structure(traced.out_info)


def _evaluate(
    trace: Trace, inputs: Sequence[Value], runs: int, known: dict[Name, Value] | None = None
) -> list[Value]:
    known = _steps_taken(trace, dict(zip(trace.inputs, inputs, strict=True)) | (known or {}), runs)
    return [known[name] for name in trace.outputs]


def _steps_taken(
    trace: Trace, given: dict[Name, Value], runs: int, *, effects: bool = True
) -> dict[Name, Value]:
    """All the values that follow from those given."""
    known = {name: Value(x, False) for name, x in trace.constants.items()} | given
    readers, waits = trace.readers(), trace.waits() if in_one_kernel() else {}
    for i, step in enumerate(trace.steps):
        is_due = effects if step.equation.effects else step.outputs[0] not in known
        if is_due and all(name in known for name in step.inputs):
            inputs = [_after(known[x], waits.get(i, {}).get(x, []), known) for x in step.inputs]
            outputs = _taken(step, inputs, runs)
            for name, value in zip(step.outputs, outputs, strict=True):
                known[name] = value
                if readers[name] > 1:
                    layers.keep_whole(value.array)
    return known


def _after(value: Value, earlier: list[Name], known: dict[Name, Value]) -> Value:
    if not earlier or value.array.size < FEWEST_WORTH_WAITING:
        return value
    ready = [layers.inputs_of(known[name].array) for name in earlier if name in known]
    return value._replace(array=after(ready, value.array))


def _taken(step: Step, inputs: list[Value], runs: int) -> list[Value]:
    given, flags = step.equation.params, [value.varies for value in inputs]
    if step.equation.primitive is call_p and not given["wide"]:
        results = given["call"](*(value.spread(1) for value in inputs))
        return [Value(x, True) for x in jax.tree.leaves(results)]
    if step.kind == "scan":
        return _scan(step, inputs, _Forms.of(step, step.varying(flags), runs), runs)
    if step.kind == "while" and (carried := step.in_step(flags)) is not None:
        return _while(step, inputs, _Forms.of(step, carried, runs), runs)
    if step.kind == "cond" and step.bodies and not flags[0]:
        return _branch(step, inputs, _Forms.of(step, step.varying(flags), runs), runs)
    return mapped(step.equation, inputs, runs)


def _looped(body: Trace, constants: Sequence[Value], runs: int) -> Callable[..., list[Value]]:
    """A loop's body as a function of its other inputs. What needs none of them is done here."""
    given = dict(zip(body.inputs, constants, strict=False))
    known = _steps_taken(body, given, runs, effects=False)
    for step in body.steps:
        if step.kind in REPEATED:
            known.pop(step.outputs[0], None)
    return lambda *others: _evaluate(body, [*constants, *others], runs, known)


class _Forms(NamedTuple):
    """For each output of a loop or a branch: the length of its axis of runs, or 0 for no axis."""

    lengths: list[int]

    @classmethod
    def of(cls, step: Step, varying: list[bool], runs: int) -> Self:
        # A shared table keeps its axis, since XLA may copy it to add or drop one.
        is_table = (len(getattr(x.aval, "shape", ())) > 1 for x in step.equation.outvars)
        return cls(
            [runs if flag else int(table) for flag, table in zip(varying, is_table, strict=True)]
        )

    def arrays(self, values: Sequence[Value]) -> list[Array]:
        return [x.spread(n) if n else x.plain for x, n in zip(values, self.lengths, strict=False)]

    def values(self, arrays: Sequence[Array]) -> list[Value]:
        return [Value(x, n > 0) for x, n in zip(arrays, self.lengths, strict=False)]


def _scan(step: Step, inputs: list[Value], forms: _Forms, runs: int) -> list[Value]:
    (first, count), given = step.loop_sizes, step.equation.params
    body, sliced = _looped(step.bodies[0], inputs[:first], runs), inputs[first + count :]

    def advance(carry: list[Array], slices: list[Array]) -> tuple[list[Array], list[Array]]:
        values = (value._replace(array=x) for value, x in zip(sliced, slices, strict=True))
        outputs = forms.arrays(body(*forms.values(carry), *values))
        return outputs[:count], outputs[count:]

    start, arrays = forms.arrays(inputs[first : first + count]), [x.array for x in sliced]
    last, stacked = lax.scan(
        advance, start, arrays, given["length"], given["reverse"], given["unroll"]
    )
    return forms.values([*last, *stacked])


def _while(step: Step, inputs: list[Value], forms: _Forms, runs: int) -> list[Value]:
    tested, first = step.equation.params["cond_nconsts"], step.loop_sizes[0]
    condition = _looped(step.bodies[0], inputs[:tested], runs)
    body = _looped(step.bodies[1], inputs[tested:first], runs)
    last = lax.while_loop(
        lambda carry: condition(*forms.values(carry))[0].plain,
        lambda carry: forms.arrays(body(*forms.values(carry))),
        forms.arrays(inputs[first:]),
    )
    return forms.values(last)


def _branch(step: Step, inputs: list[Value], forms: _Forms, runs: int) -> list[Value]:
    def branch(body: Trace) -> Callable[[], list[Array]]:
        return lambda: forms.arrays(_evaluate(body, inputs[1:], runs))

    return forms.values(lax.switch(inputs[0].plain, [branch(body) for body in step.bodies]))
