"""Accelerated proximal gradient steps (FISTA), for all lanes at once. With r the residual at a,

    a = b + momentum × (last move),    b ← prox(a + Xᵀr / curvature)

The step length adapts to the curvature along recent steps, which is usually far below the largest eigenvalue
of XᵀX. Momentum restarts whenever it points uphill.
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
    age: Array  # (W,) steps since the momentum last restarted.
    curvature: Array  # (W,) the inverse of the step length.


class Objective(NamedTuple):
    """A loss of a linear map, plus a penalty."""

    multiply: Callable[[Array], Array]  # From the unknowns (U, *outputs, W) to the fit (W, *outputs, N),
    correlate: Callable[[Array], Array]  # and its transpose.
    residual: Callable[[Array], Array]  # Minus the loss's gradient at a fit.
    quadratic: bool  # Whether the loss is squared error.
    prox: Callable[[Array, Array, Array, Array], Array]  # Its arguments: point, step length, a, step number.
    unfinished: Callable[[Array, Array], Array]  # Whether the unknowns, with their fit, need more steps.


def init(coef: Array) -> Motion:
    """No momentum, and a step length of 1."""
    zeros = jnp.zeros(coef.shape[-1], coef.dtype)
    return Motion(jnp.zeros_like(coef), zeros, zeros + 1)


def accelerate(
    objective: Objective, coef: Array, motion: Motion, budget: Array
) -> tuple[Array, Motion, Array]:
    """Take at most `budget` steps from `coef`, and return how many. Under `vmap`, all take as many."""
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
        observed = divide(jax.vmap(jnp.sum)(response * fall), total(change**2))
        # Cap the estimate, which rounding or an overflow may inflate. For squared error the cap is tr(XᵀX).
        observed = jnp.fmin(observed, len(coef) if quadratic else 4 * curvature)
        accepted, downhill = observed <= curvature, total(change * (new - coef)) >= 0
        factor = jnp.where(accepted, jnp.where(observed > 0, 0.95, 1), 1.5)
        motion = Motion(
            velocity=jnp.where(accepted, new - coef, velocity),
            age=jnp.where(accepted, downhill * (age + 1), age),
            curvature=jnp.maximum(factor * curvature, observed),
        )
        return (
            jnp.where(accepted, new, coef),
            *select(accepted, (fitted + moved, moved), (fitted, fitted_velocity)),
            motion,
        )

    def run_chunk(loop: tuple[tuple, Array, Array]) -> tuple[tuple, Array, Array]:
        end = jnp.minimum(loop[2] + CHUNK, budget).astype(jnp.int32)
        state = lax.fori_loop(loop[2], end, step, loop[0])
        return state, in_any_lane(unfinished(*state[:2])), end

    start = (coef, multiply(coef), multiply(motion.velocity), motion), jnp.bool_(True), jnp.int32(0)
    (coef, *_, motion), _, steps = lax.while_loop(lambda loop: loop[1] & (loop[2] < budget), run_chunk, start)
    return coef, motion, steps
