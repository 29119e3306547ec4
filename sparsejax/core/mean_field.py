"""The mean-field free energy of a regression with a switch on each feature, and a descent on it.

Everything here is one lane, in the plain problem of `core.problem`. The unknowns are the effects w and the
noise variance σ². Inclusion is tied to them by its own fixed-point equation,

    m = sigmoid(γ + N w² / 2σ²),

which leaves a smooth free energy, stationary where w = Xᵀr + m w and σ² = ‖r‖² + Σ m (1 − m) w². The change
that the first equation asks of w is minus the gradient in the metric d(m w)/dw, so L-BFGS in that metric
solves it at two products with X a step. Never dividing by m is what keeps float32 finite.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.design import Design
from sparsejax.core.lanes import select
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem

MEMORY = 4


class Model(NamedTuple):
    """What one lane minimises."""

    problem: Problem
    prior: Array  # (D,) log-odds of inclusion.
    known_noise: Array  # The noise variance, or 0 to learn it.

    def inclusion(self, effect: Array, noise: Array) -> Array:
        return jax.nn.sigmoid(self.log_odds(effect, noise)) * self.problem.free

    def log_odds(self, effect: Array, noise: Array) -> Array:
        return self.prior + effect**2 * (self.problem.samples / (2 * noise))

    def noise_for(self, error: Array) -> Array:
        """The best noise variance for an expected squared error.

        It is floored so that, on noise-free data, rounding error is not taken for an effect.
        """
        floor = self.problem.samples * (16 * epsilon(error)) ** 2
        return jnp.maximum(jnp.where(self.known_noise > 0, self.known_noise, error), floor)

    def misfit(self, error: Array, noise: Array) -> Array:
        """Minus the expected log-likelihood."""
        return self.problem.samples / 2 * (error / noise + jnp.log(2 * jnp.pi * noise))


class Point(NamedTuple):
    """A state, with what one pass over X says about it."""

    effect: Array  # (D,) w.
    noise: Array
    pull: Array  # (D,) the undamped change in w.
    metric: Array  # (D,) d(m w)/dw.
    error: Array  # The expected squared error, ‖r‖² + Σ m (1 − m) w².
    noise_slope: Array  # The derivative of the free energy in ln σ², with w held still.
    mass: Array  # Σ m.
    free_energy: Array


class Descent(NamedTuple):
    """L-BFGS with backtracking. The pairs are newest first."""

    point: Point
    moves: Array  # (MEMORY, D) changes in w.
    responses: Array  # (MEMORY, D) the fall in `pull` that each move caused.
    gain: Array  # The step length that suits directions the pairs have not seen.
    damping: Array  # 1, or less after a step that raised the free energy.


def evaluate(design: Design, model: Model, effect: Array, noise: Array) -> Point:
    problem = model.problem
    log_odds = model.log_odds(effect, noise)
    # `doubt` is min(m, 1 − m), which keeps its digits where m rounds to 1.
    doubt = jax.nn.sigmoid(-jnp.abs(log_odds)) * problem.free
    inclusion = jnp.where(log_odds > 0, 1 - doubt, doubt) * problem.free
    variance = doubt * (1 - doubt) * effect**2
    entropy = doubt * jnp.abs(log_odds) - jnp.log1p(-doubt)

    residual = problem.target - problem.multiply(design, inclusion * effect)
    error = jnp.sum(residual**2) + jnp.sum(variance)
    pull = problem.correlate(design, problem.project(residual)) - (1 - inclusion) * effect
    precision = problem.samples / noise
    return Point(
        effect=effect,
        noise=noise,
        pull=pull,
        metric=inclusion + variance * precision,
        error=error,
        noise_slope=precision / 2 * (noise - error + precision * jnp.sum(variance * effect * pull)),
        mass=jnp.sum(inclusion),
        free_energy=model.misfit(error, noise) - jnp.sum(model.prior * inclusion + entropy),
    )


def undamped_change(model: Model, point: Point) -> Array:
    """The largest change that the fixed-point equations ask of m, of w in standard errors, or of ln σ².

    The last two count because an inclusion of 0 or 1 hides any error in them. Changes in w at the level
    of rounding do not count.
    """
    rounding = 4 * epsilon(point.pull) * (1 + jnp.max(jnp.abs(point.effect)))
    pull = point.pull - jnp.clip(point.pull, -rounding, rounding)
    noise = model.noise_for(point.error)
    inclusion = model.inclusion(point.effect + pull, noise) - model.inclusion(point.effect, point.noise)
    change = jnp.maximum(jnp.abs(inclusion), jnp.abs(pull) * jnp.sqrt(model.problem.samples / noise))
    noise_change = jnp.abs(jnp.log(noise / point.noise)) - rounding / jnp.sqrt(noise)
    change = jnp.maximum(jnp.max(change), noise_change)
    return jnp.where(jnp.isfinite(point.free_energy), change, jnp.inf)


def energy_rounding(model: Model, point: Point) -> Array:
    """How far rounding alone may move the free energy."""
    size = model.problem.samples * (1 + jnp.sqrt(point.error) / point.noise) + jnp.abs(point.free_energy)
    return 4 * epsilon(size) * size


def begin_descent(effect: Array, noise: Array, gain: Array) -> Descent:
    """A descent whose first step only evaluates its start."""
    zero, one = jnp.zeros_like(effect), jnp.ones_like(noise)
    point = Point(effect, noise, zero, zero, noise, noise_slope=one, mass=one, free_energy=jnp.inf * one)
    no_pairs = jnp.zeros((MEMORY, len(effect)), effect.dtype)
    return Descent(point, no_pairs, no_pairs, gain, one)


def descend(design: Design, model: Model, descent: Descent) -> Descent:
    """Try one step. Keep it if the free energy fell, and otherwise shorten the next."""
    old = descent.point
    move = descent.damping * _direction(descent)
    # σ² moves m too, so while w is unsettled its update can lead uphill. A retry must not.
    ratio = model.noise_for(old.error) / old.noise
    uphill = (descent.damping < 1) & ((ratio - 1) * old.noise_slope > 0)
    noise = old.noise * jnp.where(uphill, 1, ratio**descent.damping)
    new = evaluate(design, model, old.effect + move, noise)

    # Where the energy is flat or concave, assume a slight curvature: the next step is then long.
    response = jnp.where(jnp.isfinite(old.free_energy), old.pull - new.pull, 0)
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
    )
    fell = new.free_energy <= old.free_energy + energy_rounding(model, old)
    return select(fell, accepted, descent._replace(damping=descent.damping / 4))


def _direction(descent: Descent) -> Array:
    """The two-loop recursion, with inner products in the current metric."""
    metric = descent.point.metric
    inverses = divide(1.0, jnp.maximum(jnp.sum(metric * descent.moves * descent.responses, axis=1), 0))
    pairs = (descent.moves, descent.responses, inverses)

    def remove(direction: Array, pair: tuple[Array, ...]) -> tuple[Array, Array]:
        move, response, inverse = pair
        share = inverse * jnp.sum(metric * move * direction)
        return direction - share * response, share

    def restore(direction: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        move, response, inverse, share = pair
        return direction + (share - inverse * jnp.sum(metric * response * direction)) * move, None

    direction, shares = jax.lax.scan(remove, descent.point.pull, pairs)
    return jax.lax.scan(restore, descent.gain * direction, (*pairs, shares), reverse=True)[0]
