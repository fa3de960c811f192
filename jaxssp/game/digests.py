"""Digests of traced programs and of Python code, which are the same in every process.

A jaxpr's printed form will not do: it leaves out arrays, and shows addresses.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import re
import sys
import types
import uuid
from collections.abc import Iterator, Mapping, Set

import jax
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxssp.backend.calls import Call
from jaxssp.core.random import plain_numbers
from jaxssp.core.settings import Settings

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_PLAIN = str | bytes | int | float | complex | None | enum.Enum
# Libraries' objects, such as a logger or a figure, lead to a great many others.
MOST_NESTED_OBJECTS = 2


class Digests:
    """Gives the digest of any value, and notes the JAX primitives and NumPy arrays within it.

    A user's function is followed into all that it names. A library's is not, but for the library
    `own_package`.
    """

    def __init__(self, own_package: str = "", *, reads_variables: bool = True) -> None:
        self.primitives: set[str] = set()
        self.arrays: list[np.ndarray] = []
        self._own_package, self._reads_variables = own_package, reads_variables
        # Holding each value keeps its id from being used again.
        self._known: dict[int, tuple[object, str]] = {}
        self._nested_objects = 0

    def of(self, value: object) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "a cycle"
            text = "\n".join(map(self.of, self._parts(value)))
            self._known[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()[:16]
        return self._known[id(value)][1]

    def _parts(self, value: object) -> Iterator[object]:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            yield from self._program(value)
        elif isinstance(value, Tracer):  # in a closure: an input of the program that made it
            yield _kind(value.aval)
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            self.arrays += [value] if isinstance(value, np.ndarray) else []
            yield from _array(value)
        elif isinstance(value, Call):
            yield from (value.function.__qualname__, str(value.structure), value.options)
        elif isinstance(value, tuple | list):
            yield from (type(value), *value)
        elif isinstance(value, Mapping):
            yield from (type(value), *value.keys(), *value.values())
        elif isinstance(value, Set):
            yield from sorted(map(self.of, value))
        elif isinstance(value, jax.sharding.Sharding | jax.Device):
            yield "a place"  # which changes no result
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif isinstance(value, type):
            yield from self._class(value)
        else:
            yield from self._object(value)

    def _program(self, program: Jaxpr | ClosedJaxpr) -> Iterator[object]:
        jaxpr = program if isinstance(program, Jaxpr) else program.jaxpr
        numbers: dict[Var, int] = {}

        def names(*variables: Var | Literal) -> Iterator[object]:
            yield len(variables)
            for x in variables:
                yield _kind(x.aval)
                is_literal = isinstance(x, Literal)
                yield _constant(x.val) if is_literal else numbers.setdefault(x, len(numbers))

        yield from map(_constant, getattr(program, "consts", ()))
        yield from names(*jaxpr.constvars, *jaxpr.invars)
        for equation in jaxpr.eqns:
            yield from self._operation(equation)
            yield from names(*equation.invars)
            yield from names(*equation.outvars)
        yield from names(*jaxpr.outvars)

    def _operation(self, equation: JaxprEqn) -> tuple[str, object]:
        name, parameters = equation.primitive.name, dict(sorted(equation.params.items()))
        self.primitives.add(name)
        if name == "jit":
            del parameters["name"]
        if is_draw(name):
            with equation.ctx.manager:  # the settings under which it will be lowered
                parameters["partitionable"] = jax.threefry_partitionable.value
        if is_callback(name) and not equation.outvars:
            # It changes no result, and the log that it appends to differs at every call.
            return name, Digests(reads_variables=False).of(parameters)
        return name, parameters

    def _function(self, function: types.FunctionType) -> Iterator[object]:
        code, cells = function.__code__, []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                cells.append(cell.cell_contents)
        yield code
        if not self._reads_variables or not self._is_users(function.__globals__):
            # JAX wraps a user's function in closures, beside state of its own.
            yield from (x for x in cells if callable(x) or _wrapped_by(x) is not None)
            return
        loaded = _operands(code, "LOAD_GLOBAL", "LOAD_NAME")
        named = [*cells, *map(function.__globals__.get, loaded)]
        named += map(sys.modules.get, _operands(code, "IMPORT_NAME"))
        attributes = _operands(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        opened = set()
        for value in named:  # which grows, for names such as package.module.TABLE
            if inspect.ismodule(value) and value not in opened and self._is_users(vars(value)):
                opened.add(value)
                named += map(vars(value).get, attributes)
        yield from (function.__defaults__, function.__kwdefaults__, vars(function), *named)

    def _class(self, cls: type) -> Iterator[object]:
        yield cls.__name__
        module = getattr(inspect.getmodule(cls), "__dict__", {})
        if self._reads_variables and self._is_users(module):
            yield cls.__bases__
            for name, member in vars(cls).items():
                if inspect.isfunction(member) or not name.startswith("__"):
                    yield from (name, member.fget if isinstance(member, property) else member)

    def _object(self, value: object) -> Iterator[object]:
        if (function := _wrapped_by(value)) is not None:
            yield function
            return
        yield type(value)
        module = getattr(inspect.getmodule(type(value)), "__dict__", {})
        if isinstance(value, Settings) or self._is_users(module):
            yield _fields(value) if self._reads_variables else None
        elif package_of(type(value)) == "pandas" and hasattr(value, "__array__"):
            yield from (*_array(np.asarray(value)), *getattr(value, "axes", ()))
        else:
            yield _ADDRESS.sub("", repr(value)) if self._reads_variables else None
            if self._nested_objects < MOST_NESTED_OBJECTS:
                self._nested_objects += 1
                yield {name: x for name, x in _fields(value).items() if name[0] != "_"}
                self._nested_objects -= 1

    def _is_users(self, module: Mapping[str, object]) -> bool:
        package = str(module.get("__name__")).partition(".")[0]
        if package in ("jaxssp", "jax", "builtins"):
            return False
        is_installed = re.search(r"(site|dist)-packages", str(module.get("__file__")))
        is_library = is_installed or package in sys.stdlib_module_names
        return package == self._own_package or not is_library


def is_draw(primitive: str) -> bool:
    return primitive.startswith(("random_", "threefry", "rng_"))


def is_callback(primitive: str) -> bool:
    return primitive.endswith("callback")


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _kind(aval: object) -> str:
    return str([getattr(aval, name, None) for name in ("dtype", "shape", "weak_type")])


def _constant(value: object) -> object:
    if isinstance(value, Tracer | jax.Ref):  # its numbers are not known, so it matches nothing
        return uuid.uuid4().hex
    return value if isinstance(value, jax.Array) else np.asarray(value)


def _array(value: np.ndarray | np.generic | jax.Array) -> tuple[str, object]:
    array = np.asarray(plain_numbers(value) if isinstance(value, jax.Array) else value)
    if array.dtype.hasobject:
        return "objects", array.tolist()
    contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return f"{array.dtype}{array.shape}", hashlib.sha256(contents).hexdigest()


def _fields(value: object) -> dict[str, object]:
    state = object.__getstate__(value)  # a pair if the class has slots
    parts = state if isinstance(state, tuple) else (state,)
    return {name: x for part in parts if isinstance(part, dict) for name, x in part.items()}


def _wrapped_by(value: object) -> object:
    """The function inside `jax.jit`, `staticmethod` and the like, or JAX's `WrappedFun`."""
    name = "f" if hasattr(type(value), "call_wrapped") else "__wrapped__"
    # Asked statically first, since a class's own `__getattr__` may answer or raise anything.
    return None if inspect.getattr_static(value, name, None) is None else getattr(value, name, None)


@functools.lru_cache(maxsize=4096)
def _operands(code: types.CodeType, *instructions: str) -> tuple[str, ...]:
    """The names that these instructions take, here and in the functions defined here."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in instructions}
    inner = (_operands(x, *instructions) for x in code.co_consts if isinstance(x, types.CodeType))
    return tuple(sorted(names.union(*inner)))
