"""A traced function of one run as a flat list of steps, none of them repeated or unused."""

import collections
import dataclasses
import functools
import itertools
import operator
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Self, cast

import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jaxtyping import ArrayLike

from jaxssp.backend.calls import Role, call_p
from jaxssp.backend.kernel import in_one_kernel
from jaxssp.core.types import PyTree

# A value in a trace.
Name = int


class Step(NamedTuple):
    equation: JaxprEqn
    inputs: tuple[Name, ...]
    outputs: tuple[Name, ...]
    # Of a loop or a branch. A while loop has its condition first.
    bodies: tuple["Trace", ...]

    @property
    def kind(self) -> str:
        return self.equation.primitive.name

    @property
    def loop_sizes(self) -> tuple[int, int]:
        """How many of a loop's inputs are constant, and how many after those are carried."""
        given = self.equation.params
        if self.kind == "while":
            return given["cond_nconsts"] + given["body_nconsts"], len(self.outputs)
        if "ft_in" in given:  # from JAX 0.11 on
            constant, carried, _ = map(len, given["ft_in"].unpack())
            return constant, carried
        return given["num_consts"], given["num_carry"]

    def varying(self, inputs: Sequence[bool]) -> list[bool]:
        """Which outputs may differ between runs, given which inputs do."""
        count = len(self.outputs)
        if self.equation.primitive is call_p and not self.equation.params["wide"]:
            return self.equation.params["call"].varying(inputs, count)
        if self.kind == "cond" and self.bodies and not inputs[0]:
            branches = (body.varying(inputs[1:]) for body in self.bodies)
            return [any(flags) for flags in zip(*branches, strict=True)]
        if self.kind == "scan":
            return self.bodies[0].steady(inputs, *self.loop_sizes)
        if self.kind == "while" and (carried := self.in_step(inputs)) is not None:
            return carried
        return [any(inputs)] * count

    def in_step(self, inputs: Sequence[bool]) -> list[bool] | None:
        """`varying` for a while loop, or None if its runs may stop at different times."""
        (condition, body), tested = self.bodies, self.equation.params["cond_nconsts"]
        carried = body.steady(inputs[tested:], self.loop_sizes[0] - tested, len(self.outputs))
        return None if condition.varying([*inputs[:tested], *carried])[0] else carried


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    inputs: tuple[Name, ...]
    constants: dict[Name, ArrayLike]
    steps: list[Step]
    outputs: tuple[Name, ...]

    @staticmethod
    def of(closed: ClosedJaxpr) -> "Trace":
        known = _traces.setdefault(closed, {})
        if in_one_kernel() not in known:
            known[in_one_kernel()] = Trace._written(closed)
        return known[in_one_kernel()]

    @classmethod
    def _written(cls, closed: ClosedJaxpr) -> Self:
        writer = _Writer()
        inputs = writer.fresh(closed.jaxpr.invars)
        outputs = writer.inlined(closed, inputs)
        needed, steps = set(outputs), []
        for step in reversed(writer.steps):
            if step.equation.effects or needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return cls(inputs, writer.constants, steps[::-1], outputs)

    def readers(self) -> collections.Counter[Name]:
        """How many steps read each value. To be an output counts as two."""
        read = (set(step.inputs) for step in self.steps)
        return collections.Counter(itertools.chain(self.outputs, self.outputs, *read))

    def waits(self) -> dict[int, dict[Name, list[Name]]]:
        """For each step that may overwrite an input of the trace: what it must wait for to do so.

        XLA copies an array before changing it, unless it can see that all its readers are done. A
        reader is done once the first batched call that depends on it has a result.
        """
        ancestors: dict[Name, int] = {}  # a bit for each step
        lineage: list[int] = []
        readers, read = collections.defaultdict(list), self.readers()
        for i, step in enumerate(self.steps):
            lineage.append(
                functools.reduce(operator.or_, (ancestors.get(x, 0) for x in step.inputs), 1 << i)
            )
            ancestors.update((name, lineage[i]) for name in step.outputs)
            for name in set(step.inputs):
                readers[name].append(i)
        found: dict[int, dict[Name, list[Name]]] = collections.defaultdict(dict)
        for name in set(self.inputs) - set(self.outputs):
            *earlier, last = readers[name] or [0]
            for reader in (i for i in earlier if not lineage[last] >> i & 1):
                calls = (self.steps[i] for i in range(reader, last) if lineage[i] >> reader & 1)
                call = next((step for step in calls if step.equation.primitive is call_p), None)
                results = [x for x in call.outputs if read[x]] if call else []
                found[last].setdefault(name, []).extend(results[:1])
        return found

    def varying(self, inputs: Sequence[bool]) -> list[bool]:
        """Which outputs may differ between runs, given which inputs do."""
        found = set(itertools.compress(self.inputs, inputs))
        for step in self.steps:
            if not found.isdisjoint(step.inputs):
                flags = step.varying([name in found for name in step.inputs])
                found.update(itertools.compress(step.outputs, flags))
        return [name in found for name in self.outputs]

    def steady(self, inputs: Sequence[bool], first: int, count: int) -> list[bool]:
        """As `varying`, where the first `count` outputs come back as the inputs from `first` on."""
        flags, carried = list(inputs), slice(first, first + count)
        while True:
            outputs = self.varying(flags)
            merged = [a or b for a, b in zip(flags[carried], outputs, strict=False)]
            if merged == flags[carried]:
                return merged + outputs[count:]
            flags[carried] = merged


_traces: weakref.WeakKeyDictionary[ClosedJaxpr, dict[bool, Trace]] = weakref.WeakKeyDictionary()


class _Writer:
    """Lists the steps of nested calls in one row, and each distinct computation once."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.constants: dict[Name, ArrayLike] = {}
        self._known: dict[Hashable, tuple[Name, ...]] = {}
        self._policies: set[Name] = set()
        self._names = itertools.count()

    def fresh(self, values: Iterable[object]) -> tuple[Name, ...]:
        return tuple(next(self._names) for _ in values)

    def inlined(self, closed: ClosedJaxpr, inputs: Sequence[Name]) -> tuple[Name, ...]:
        jaxpr = closed.jaxpr
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        names.update(zip(jaxpr.constvars, map(self._constant, closed.consts), strict=True))

        def read(atoms: PyTree) -> tuple[Name, ...]:
            return tuple(self._literal(x) if isinstance(x, Literal) else names[x] for x in atoms)

        for equation in jaxpr.eqns:
            outputs = self._outputs(equation, read(equation.invars))
            names.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    def _outputs(self, equation: JaxprEqn, inputs: tuple[Name, ...]) -> tuple[Name, ...]:
        kind, given = equation.primitive.name, equation.params
        if kind == "jit":
            return self.inlined(given["jaxpr"], inputs)
        if kind == "custom_jvp_call" and in_one_kernel():  # where no derivative is taken
            return self.inlined(given["call_jaxpr"], inputs)
        role = given["call"].role if equation.primitive is call_p and not given["wide"] else None
        if role is Role.NORMALISES and inputs[-1] in self._policies:
            return inputs[-1:]
        key = kind, tuple(given.items()), inputs
        if equation.effects or key not in self._known:
            step = Step(equation, inputs, self.fresh(equation.outvars), _bodies(equation))
            self.steps.append(step)
            self._known[key] = self._with_common_results(step)
        if role is Role.GIVES_POLICY:
            self._policies.add(self._known[key][0])
        return self._known[key]

    def _with_common_results(self, step: Step) -> tuple[Name, ...]:
        given = step.equation.params
        if step.equation.primitive is not call_p or given["wide"] or not given["call"].common:
            return step.outputs
        name, arguments, results = given["call"].common
        first = self._known.setdefault((name, step.inputs[:arguments]), step.outputs[:results])
        return first + step.outputs[results:]

    def _literal(self, literal: Literal) -> Name:
        value = np.asarray(literal.val, cast(ShapedArray, literal.aval).dtype)
        return self._constant(value, (value.dtype, value.shape, value.tobytes()))

    def _constant(self, value: ArrayLike, key: Hashable = None) -> Name:
        (name,) = self._known.setdefault(key or id(value), self.fresh([value]))
        self.constants[name] = value
        return name


def _bodies(equation: JaxprEqn) -> tuple[Trace, ...]:
    given = equation.params
    match equation.primitive.name:
        case "scan":
            return (Trace.of(given["jaxpr"]),)
        case "while":
            return Trace.of(given["cond_jaxpr"]), Trace.of(given["body_jaxpr"])
        case "cond" if "branches_platforms" not in given:
            return tuple(map(Trace.of, given["branches"]))
    return ()
