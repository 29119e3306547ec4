"""Accelerated proximal gradient steps (FISTA), for all lanes at once. With r the residual at a,

    a = b + momentum × (last move),    b ← prox(a + Xᵀr / curvature)

The step length follows the curvature that steps meet, which is far below the worst in X. Momentum restarts
whenever it points uphill.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.lanes import in_any_lane, select
from sparsejax.core.linalg import divide
from sparsejax.penalties.base import total

CHUNK = 10  # Steps between tests of the gap.


class Motion(NamedTuple):
    """What lanes carry from one step to the next, and from round to round."""

    velocity: Array  # The last move.
    age: Array  # (W,) steps since the momentum was last dropped.
    curvature: Array  # (W,) the inverse of the step length.


class Objective(NamedTuple):
    """A loss of a linear map, plus a penalty."""

    multiply: Callable[[Array], Array]  # From the unknowns (U, *outputs, W) to the fit (W, *outputs, N),
    correlate: Callable[[Array], Array]  # and its transpose.
    residual: Callable[[Array], Array]  # Minus the loss's gradient at a fit.
    quadratic: bool  # Whether that is a target less the fit.
    prox: Callable[[Array, Array, Array, Array], Array]  # Its arguments: point, step length, a, step number.
    unfinished: Callable[[Array, Array], Array]  # Whether the unknowns, with their fit, need more steps.


def init(coef: Array) -> Motion:
    """At rest."""
    zeros = jnp.zeros(coef.shape[-1], coef.dtype)
    return Motion(jnp.zeros_like(coef), zeros, zeros + 1)


def accelerate(
    objective: Objective, coef: Array, motion: Motion, budget: Array
) -> tuple[Array, Motion, Array]:
    """Take at most `budget` steps from `coef`. Also returns how many. A `vmap` of it works in step."""
    multiply, correlate, residual_at, quadratic, prox, unfinished = objective
    chex.assert_equal_shape([coef, motion.velocity])

    def step(count: Array, state: tuple[Array, Array, Array, Motion]) -> tuple[Array, Array, Array, Motion]:
        coef, fitted, fitted_velocity, (velocity, age, curvature) = state
        momentum = age / (age + 3)
        ahead, drift = coef + momentum * velocity, jax.vmap(jnp.multiply)(momentum, fitted_velocity)
        residual = residual_at(fitted + drift)
        new = prox(ahead + correlate(residual) / curvature, 1 / curvature, ahead, count)

        change, moved = new - ahead, multiply(new - coef)
        response = moved - drift
        fall = response if quadratic else residual - residual_at(fitted + moved)
        met = divide(jax.vmap(jnp.sum)(response * fall), total(change**2))
        # The trace bounds a quadratic's, whatever rounding says. An exponential's may overflow.
        met = jnp.fmin(met, len(coef) if quadratic else 4 * curvature)
        safe, onward = met <= curvature, total(change * (new - coef)) >= 0
        motion = Motion(
            velocity=jnp.where(safe, new - coef, velocity),
            age=jnp.where(safe, onward * (age + 1), age),
            curvature=jnp.maximum(jnp.where(safe, jnp.where(met > 0, 0.95, 1), 1.5) * curvature, met),
        )
        return (
            jnp.where(safe, new, coef),
            *select(safe, (fitted + moved, moved), (fitted, fitted_velocity)),
            motion,
        )

    def run_chunk(loop: tuple[tuple, Array, Array]) -> tuple[tuple, Array, Array]:
        end = jnp.minimum(loop[2] + CHUNK, budget).astype(jnp.int32)
        state = lax.fori_loop(loop[2], end, step, loop[0])
        return state, in_any_lane(unfinished(*state[:2])), end

    start = (coef, multiply(coef), multiply(motion.velocity), motion), jnp.bool_(True), jnp.int32(0)
    (coef, *_, motion), _, steps = lax.while_loop(lambda loop: loop[1] & (loop[2] < budget), run_chunk, start)
    return coef, motion, steps
