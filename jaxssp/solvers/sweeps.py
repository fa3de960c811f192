"""The projection on the occupancy polytope for a batch of runs, from a cold or a warm start."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxssp.backend import layers
from jaxssp.backend.arrays import any_over, spread
from jaxssp.backend.calls import batched
from jaxssp.backend.sums import Compensated
from jaxssp.core.promotion import standard_promotion
from jaxssp.core.types import PyTree
from jaxssp.model.dynamics import Dynamics, Layer
from jaxssp.solvers.derivative import Point, model_change, solution_change
from jaxssp.solvers.flows import States, state_masses
from jaxssp.solvers.iteration import MASS_FLOOR, Guess, Solution, gap_tolerance, iterate
from jaxssp.solvers.softmax import even_logits, softmax
from jaxssp.solvers.transforms import keeping_its_rule, on_run_axis
from jaxssp.solvers.values import Pairs, action_values


class Centred(NamedTuple):
    """Weights after a sweep: `log_policy + log_mass` has the same projection as they had before."""

    log_policy: Compensated
    policy: Pairs
    # The dual solution so far.
    values: States


def reproject(
    dynamics: Dynamics, logits: Compensated, guess: Guess, tolerance: ArrayLike, *, polish: bool
) -> Solution:
    """Project the weights `logits + guess.log_mass`. The solution's weights are `Centred`.

    Its derivative is that of the exact solution, whatever the sweeps were.
    """
    tolerances = jnp.broadcast_to(jnp.asarray(tolerance, guess.rate.dtype), guess.rate.shape)
    return _reproject(polish, dynamics, logits, guess, tolerances)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _reproject(
    polish: bool, dynamics: Dynamics, logits: Compensated, guess: Guess, tolerance: Array
) -> Solution:
    found = on_run_axis(_sweep_until_done, dynamics, logits, guess, tolerance, polish=polish)
    recent, policy, values = found.weights
    return found._replace(weights=Centred(Compensated(logits.settled, recent), policy, values))


@functools.partial(_reproject.defjvp, symbolic_zeros=True)
@standard_promotion()
def _reproject_jvp(polish: bool, primals: PyTree, tangents: PyTree) -> tuple[Solution, Solution]:
    dynamics, probe = primals[0], jax.tree.leaves(primals[1].recent)[0]
    found = keeping_its_rule(functools.partial(_reproject, polish), probe, *primals)
    point = Point(found.weights.policy, found.mass)
    model = tangents[0].start, tangents[0].layers.probabilities
    logits, log_mass = _written_out((tangents[1], tangents[2].log_mass))
    weights = layers.each(
        lambda logits, u: logits.total + u[:, None], logits, dynamics.layout.unpack(log_mass)
    )
    drift = jnp.zeros_like(found.mass)
    if not all(map(_is_zero, jax.tree.leaves(model))):
        more, drift = model_change(dynamics, point, found.weights.values, *_written_out(model))
        weights = jax.tree.map(jnp.add, weights, more)
    change = solution_change(dynamics, point, weights, drift)
    still = zero_from_primal(found, symbolic_zeros=True)
    centred = Centred(
        still.weights.log_policy._replace(recent=change.log_policy),
        jax.tree.map(jnp.multiply, point.policy, change.log_policy),
        change.values,
    )
    mass = jnp.where(found.mass > 0, found.mass + MASS_FLOOR, 0) * change.log_mass
    return found, still._replace(weights=centred, log_mass=change.log_mass, mass=mass)


def _written_out(tangents: PyTree) -> PyTree:
    def written(x: PyTree) -> Array:
        return jnp.zeros(x.shape, x.dtype) if _is_zero(x) else x

    return jax.tree.map(written, tangents)


def _is_zero(tangent: PyTree) -> bool:
    return isinstance(tangent, SymbolicZero)


def _sweep_until_done(
    dynamics: Dynamics, logits: Compensated, guess: Guess, tolerance: Array, *, polish: bool
) -> Solution:
    layout, runs = dynamics.layout, len(guess.rate)

    def sweep(last: PyTree, change: Array, active: Array) -> tuple[PyTree, Array, Array]:
        def step(
            next_values: Array, layer: Layer, settled: Array, change: Array, last: PyTree
        ) -> PyTree:
            recent, _, values = last
            q = action_values(layer, recent, next_values)
            choice = softmax(settled + q)
            log_norm = jnp.log(choice.norm)
            value = choice.top + log_norm - change
            new = q - choice.top[:, None] - log_norm[:, None], choice.policy, values + value
            return value, jax.tree.map(lambda a, b: jnp.where(active, a, b), new, last)

        inputs = dynamics.layers, logits.settled, layout.unpack(change), last
        first, new = layers.backward(step, dynamics.terminal_values(runs), *inputs, into=last)
        return new, layout.pack(state_masses(dynamics, new[1])), dynamics.from_start(first)

    blank = jax.tree.map(jnp.zeros_like, (logits.recent, layout.unpack(guess.step)))
    return iterate(sweep, (logits.recent, *blank), guess, layout.depth, tolerance, polish=polish)


def project_afresh(
    dynamics: Dynamics,
    log_weights: Float[Array, "L S A R"],
    usable: Bool[Array, "L S A R"],
    *,
    polish: bool,
) -> Solution:
    """Project `exp(log_weights)` on the `usable` pairs. `dynamics` must not be unrolled."""
    depth, runs = dynamics.layout.depth, dynamics.runs_with(log_weights)
    live = any_over(usable, axis=2)
    allowed = jnp.where(live[:, :, None], usable, dynamics.stacked.playable)
    logits = spread(Compensated(even_logits(allowed), jnp.where(usable, log_weights, 0)), dynamics)
    totals = jax.nn.logsumexp(jax.lax.stop_gradient(logits.total), axis=2)
    shares = jax.nn.log_softmax(totals, axis=1, where=live)
    log_mass = dynamics.layout.pack(jnp.fmax(shares, jnp.log(MASS_FLOOR)))
    guess = Guess(jnp.zeros_like(log_mass), log_mass, jnp.full(runs, 1 / depth, log_mass.dtype))
    return reproject(dynamics, logits, guess, gap_tolerance(depth, log_mass.dtype), polish=polish)


def usable_pairs(dynamics: Dynamics, allowed: Bool[Array, "L S A R"]) -> Bool[Array, "L S A R"]:
    """The pairs that some policy reaches, among the policies that use only `allowed` pairs."""
    return on_run_axis(_usable_pairs, jax.lax.stop_gradient(dynamics), allowed)


def _safe_pairs(dynamics: Dynamics, allowed: Bool[Array, "L S A R"]) -> Bool[Array, "L S A R"]:
    """The `allowed` pairs after which some policy keeps to allowed ones."""

    def avoid(doomed: Array, layer: Layer, allowed: Array) -> tuple[Array, Array]:
        safe = allowed & (layer.expect(doomed) == 0)
        return (~any_over(safe, axis=1)).astype(doomed.dtype), safe

    last = dynamics.terminal_values(dynamics.runs_with(allowed))
    return layers.backward(avoid, last, dynamics.layers, allowed)[1]


safe_pairs = batched(_safe_pairs)


def _usable_pairs(dynamics: Dynamics, allowed: Array) -> Array:
    def reach(reached: Array, layer: Layer, safe: Array) -> tuple[Array, Array]:
        usable = safe & (reached[:, None] != 0)
        return layer.push(usable.astype(reached.dtype)), usable

    first = dynamics.start_mass(dynamics.runs_with(allowed))
    return layers.forward(reach, first, dynamics.layers, _safe_pairs(dynamics, allowed))[1]
