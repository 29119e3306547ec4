"""L-BFGS on the free energy, which drives `fixed_point.evaluate` to a fixed point in few steps.

The update that the equations ask of w is minus the gradient in the metric d(m w)/dw, so the quasi-Newton
steps are taken in that metric.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.lanes import select
from sparsejax.core.linalg import divide, epsilon, inner, matmul
from sparsejax.engines.mean_field.fixed_point import Model, Point, Variances, evaluate

MEMORY = 8
FORGETTING = 0.3  # How far each step pulls the ceiling down to the free energy.


class Descent(NamedTuple):
    """L-BFGS with non-monotone backtracking (Zhang and Hager, 2004). The pairs are newest first."""

    point: Point
    moves: Array  # (MEMORY, D) changes in w.
    responses: Array  # (MEMORY, D) the fall in `update` that each move caused.
    gain: Array  # The step length that suits directions the pairs have not seen.
    damping: Array  # 1, or less after a step that raised the free energy.
    ceiling: Array  # What the next free energy must stay below: an average of the recent ones.


def energy_rounding(model: Model, point: Point) -> Array:
    """How far rounding alone may move the free energy."""
    size = model.problem.samples * (1 + jnp.sqrt(point.error) / point.variances.noise)
    size += jnp.abs(point.free_energy)
    return 4 * epsilon(size) * size


def begin_descent(model: Model, effect: Array, variances: Variances, gain: Array) -> Descent:
    """A descent whose first step only evaluates its start."""
    zero, one = jnp.zeros_like(effect), jnp.ones_like(gain)
    fitted = jnp.zeros_like(model.problem.target)
    point = Point(effect, variances, variances, variances, fitted, zero, zero, one, one, jnp.inf * one)
    no_pairs = jnp.zeros((MEMORY, len(effect)), effect.dtype)
    return Descent(point, no_pairs, no_pairs, gain, one, point.free_energy)


def descend(design: Design, model: Model, descent: Descent) -> Descent:
    """Try one step. Keep it if the free energy is below its ceiling, and otherwise shorten the next."""
    old = descent.point
    move = descent.damping * _direction(descent)

    def damped(value: Array, wanted: Array, slope: Array) -> Array:
        # A variance moves m too, so while w is far off its update can lead uphill. A retry must not.
        ratio = wanted / value
        uphill = (descent.damping < 1) & ((ratio - 1) * slope > 0)
        return value * jnp.where(uphill, 1, ratio**descent.damping)

    new = evaluate(
        design, model, old.effect + move, jax.tree.map(damped, old.variances, old.wanted, old.slopes)
    )

    # Where the energy is flat or concave, assume a slight curvature: the next step is then long.
    response = jnp.where(jnp.isfinite(old.free_energy), old.update - new.update, 0)
    slope, length = jnp.sum(new.metric * move * response), jnp.sum(new.metric * move**2)
    curvature = divide(slope, length)
    response += jnp.maximum(jnp.abs(curvature) - curvature, 0) * move
    gain = divide(jnp.abs(slope), jnp.sum(new.metric * response**2))
    accepted = Descent(
        point=new,
        moves=jnp.concatenate([move[None], descent.moves[:-1]]),
        responses=jnp.concatenate([response[None], descent.responses[:-1]]),
        gain=jnp.where(gain > 0, jnp.clip(gain, 1e-3, 1), descent.gain),
        damping=jnp.ones_like(gain),
        ceiling=jnp.where(
            jnp.isfinite(descent.ceiling),
            descent.ceiling + FORGETTING * (new.free_energy - descent.ceiling),
            new.free_energy,
        ),
    )
    fell = new.free_energy <= descent.ceiling + energy_rounding(model, old)
    return select(fell, accepted, descent._replace(damping=descent.damping / 4))


def _direction(descent: Descent) -> Array:
    """The two-loop recursion, with inner products in the current metric.

    It runs on the weights of a combination of the pairs and the update, so that long vectors are read twice.
    """
    vectors = jnp.concatenate([descent.moves, descent.responses, descent.point.update[None]])
    products = inner(descent.point.metric * vectors, vectors)
    inverses = [divide(1.0, jnp.maximum(products[k, MEMORY + k], 0)) for k in range(MEMORY)]
    weights, shares = {2 * MEMORY: jnp.ones_like(descent.gain)}, []

    def product(row: int) -> Any:
        return sum(products[row, column] * weight for column, weight in weights.items())

    for k in range(MEMORY):
        shares.append(inverses[k] * product(k))
        weights[MEMORY + k] = -shares[k]
    weights = {column: descent.gain * weight for column, weight in weights.items()}
    for k in reversed(range(MEMORY)):
        weights[k] = shares[k] - inverses[k] * product(MEMORY + k)
    return matmul(jnp.stack([weights[column] for column in range(len(vectors))]), vectors)
