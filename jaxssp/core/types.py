"""Names for the kinds of value that pass between the layers of the library."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Array, Float

# Arrays in any nesting of tuples, dicts and settings, whose form only its maker knows.
PyTree: TypeAlias = Any
# A setting that is a Python number as the user gives it, and an array once it is traced or tuned.
Number: TypeAlias = float | Float[Array, "..."]
# A `jax.Device`, which JAX does not offer to type checkers as a class.
Device: TypeAlias = Any
# An array that is NumPy's on the host, and JAX's once it is traced or on a device.
EitherArray: TypeAlias = np.ndarray | Array
# What a JSON or TOML text holds. The form of each entry depends on its key.
Json: TypeAlias = Any
