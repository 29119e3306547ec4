"""L-BFGS on the free energy, which drives `model.evaluate` to a fixed point in few steps.

The update that the equations ask of w is minus the gradient in the metric d(m w)/dw, so the quasi-Newton
steps are taken in that metric. Where effects share a switch, its diagonal alone serves as well.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.lanes import select
from sparsejax.core.linalg import divide, epsilon, inner, matmul
from sparsejax.engines.mean_field.model import Model, Point, Variances, evaluate

MEMORY = 8
FORGETTING = 0.3  # How far each step pulls the ceiling down to the free energy.


class Descent(NamedTuple):
    """L-BFGS with non-monotone backtracking (Zhang and Hager, 2004). Each new pair replaces the oldest."""

    point: Point
    moves: Array  # (MEMORY, D) changes in w, laid flat if there are several targets.
    responses: Array  # (MEMORY, D) the fall in `update` that each move caused.
    ages: Array  # (MEMORY,) from 0, for the newest pair.
    gain: Array  # The scale of the initial inverse Hessian: the step length in directions outside the pairs.
    damping: Array  # 1, or less after a step that raised the free energy.
    ceiling: Array  # What the next free energy must stay below: an average of the recent ones.


def energy_rounding(model: Model, point: Point) -> Array:
    """How far rounding alone may move the free energy."""
    size = model.problem.samples * (1 + jnp.sqrt(point.error) / point.variances.noise)
    size = (size.sum() if model.has_targets else size) + jnp.abs(point.free_energy)
    return 4 * epsilon(size) * size


def begin_descent(model: Model, effect: Array, variances: Variances, gain: Array) -> Descent:
    """A descent whose first step only evaluates its start."""
    zero, one = jnp.zeros_like(effect), jnp.ones_like(gain)
    fitted, error = jnp.zeros_like(model.problem.target), jnp.ones_like(variances.noise)
    point = Point(effect, variances, variances, variances, fitted, zero, zero, error, one, jnp.inf * one)
    point = point if model.switches is None else point._replace(size=one)
    no_pairs = jnp.zeros((MEMORY, effect.size), effect.dtype)
    return Descent(point, no_pairs, no_pairs, jnp.arange(MEMORY), gain, one, point.free_energy)


def descend(design: Design, model: Model, descent: Descent) -> Descent:
    """Try one step. Keep it if the free energy is below its ceiling, and otherwise shorten the next."""
    old = descent.point
    move = descent.damping * _direction(descent).reshape(old.effect.shape)

    def damped(value: Array, wanted: Array, slope: Array) -> Array:
        # A variance also changes m, so its update can raise the free energy while w is far from converged.
        # When a rejected step is retried, hold such a variance still.
        ratio = wanted / value
        uphill = (descent.damping < 1) & ((ratio - 1) * slope > 0)
        return value * jnp.where(uphill, 1, ratio**descent.damping)

    variances = jax.tree.map(damped, old.variances, old.wanted, old.slopes)
    new = evaluate(design, model, old.effect + move, variances, old.fitted)

    # Where the energy is concave, use the curvature's absolute value, so that L-BFGS still descends.
    response = jnp.where(jnp.isfinite(old.free_energy), old.update - new.update, 0)
    slope, length = jnp.sum(new.metric * move * response), jnp.sum(new.metric * move**2)
    curvature = divide(slope, length)
    response += jnp.maximum(jnp.abs(curvature) - curvature, 0) * move
    gain = divide(jnp.abs(slope), jnp.sum(new.metric * response**2))
    ceiling = descent.ceiling + FORGETTING * (new.free_energy - descent.ceiling)
    fell = new.free_energy <= descent.ceiling + energy_rounding(model, old)
    replaced = (fell & (descent.ages == MEMORY - 1))[:, None]
    return Descent(
        point=select(fell, new, old),
        moves=jnp.where(replaced, move.ravel(), descent.moves),
        responses=jnp.where(replaced, response.ravel(), descent.responses),
        ages=(descent.ages + fell) % MEMORY,
        gain=jnp.where(fell & (gain > 0), jnp.clip(gain, 1e-3, 1), descent.gain),
        damping=jnp.where(fell, 1, descent.damping / 4),
        ceiling=jnp.where(fell, jnp.where(jnp.isfinite(ceiling), ceiling, new.free_energy), descent.ceiling),
    )


def _direction(descent: Descent) -> Array:
    """The two-loop recursion, with inner products in the current metric.

    Each loop is a triangular system in the pairs' weights (Byrd, Nocedal and Schnabel, 1994).
    """
    moves, responses = descent.moves, descent.responses
    metric, update = descent.point.metric.ravel(), descent.point.update.ravel()
    products, ages = inner(metric * moves, responses), descent.ages
    inverses = divide(1.0, jnp.maximum(jnp.diagonal(products), 0))
    solver = _invert_unit_triangle(inverses[:, None] * products * (ages[:, None] > ages)) * inverses
    shares = jnp.sum(solver * inner(moves, metric * update), axis=1)
    plain = descent.gain * (update - matmul(shares, responses))
    wanted = jnp.diagonal(products) * shares - inner(responses, metric * plain)
    return plain + matmul(jnp.sum(solver * wanted[:, None], axis=0), moves)


def _invert_unit_triangle(below: Array) -> Array:
    """(I + B)⁻¹ = (I − B)(I + B²)(I + B⁴)…, for B strictly triangular in some order. LAPACK costs more."""

    def times(left: Array, right: Array) -> Array:
        return jnp.sum(left[:, :, None] * right, axis=1)

    inverse = jnp.eye(MEMORY, dtype=below.dtype) - below
    for _ in range((MEMORY - 1).bit_length() - 1):
        below = times(below, below)
        inverse += times(inverse, below)
    return inverse
