"""Names for the kinds of value that pass between the layers of the library."""

from typing import Any, TypeAlias

from jaxtyping import Array, Float

# Arrays in any nesting of tuples, dicts and settings, whose form only its maker knows.
PyTree: TypeAlias = Any
# A setting that is a Python number as the user gives it, and an array once it is traced or tuned.
Number: TypeAlias = float | Float[Array, "..."]
# A `jax.Device`, which JAX does not offer to type checkers as a class.
Device: TypeAlias = Any
