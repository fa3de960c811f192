"""How code is being traced. JAX keys its caches by these.

Making one empties those caches. So all are made with the first MDP, and none by an import that a
user's jitted function sets off, which would then compile a second time.
"""

import jax
import jax.extend.core  # which makes some of its own

# Whether the code will be one kernel.
one_kernel = jax.make_user_context(default_value=False)
# What it is part of: None, a loop over "episodes", or one as a "kernel". For "shapes", only the
# results' shapes are wanted.
part_of = jax.make_user_context(default_value=None)
# Which version of a user's code it is.
version = jax.make_user_context(default_value=None)
