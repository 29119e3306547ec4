"""The mean-field free energy of a regression with a switch on each feature, and a descent on it.

Everything here is one lane, in the plain problem of `core.problem`. The unknowns are the effects w and the
noise variance σ². Inclusion is tied to them by its own fixed-point equation,

    m = sigmoid(γ + N w² / 2σ²),

which leaves a smooth free energy, stationary where w = Xᵀr + m w and σ² = ‖r‖² + Σ m (1 − m) w². The change
that the first equation asks of w is minus the gradient in the metric d(m w)/dw, so L-BFGS in that metric
solves it at two products with X a step. Never dividing by m is what keeps float32 finite.

That is the garrote. Paired mean field puts a slab on w, which is a ridge λ on each column (`core.slab`):

    m = sigmoid(γ − ½ ln(1 + 1/λ) + N w² (1 + λ) / 2σ²),    (1 + λ) w = Xᵀr + m w,

the error gains Σ λ m w², and the slab's width is one more unknown. Without a slab those terms are not traced.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.design import Design
from sparsejax.core.lanes import select
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.slab import Slab

MEMORY = 4


class Variances(NamedTuple):
    """The scalar unknowns, or one number about each."""

    noise: Array
    width: Any  # The slab's, if there is one.


class Model(NamedTuple):
    """What one lane minimises."""

    problem: Problem
    prior: Array  # (D,) log-odds of inclusion.
    known_noise: Array  # The noise variance, or 0 to learn it.
    slab: Slab | None
    error_elsewhere: Array | None = None  # What features left out of a working set add to the error.

    def inclusion(self, effect: Array, variances: Variances) -> Array:
        return jax.nn.sigmoid(self.log_odds(effect, variances)) * self.problem.free

    def log_odds(self, effect: Array, variances: Variances) -> Array:
        precision = self.problem.samples / (2 * variances.noise)
        return self.net_prior(variances) + effect**2 * self.stiffness(variances) * precision

    def ridge(self, variances: Variances) -> Array | float:
        """λ."""
        return 0.0 if self.slab is None else self.slab.ridge / variances.width

    def stiffness(self, variances: Variances) -> Array | float:
        """1 + λ."""
        return 1 + self.ridge(variances)

    def net_prior(self, variances: Variances) -> Array:
        """The prior log-odds, less the price of the slab's width."""
        if self.slab is None:
            return self.prior
        return self.prior - jnp.log1p(divide(1.0, self.slab.ridge / variances.width)) / 2

    def variances_for(self, error: Array, inclusion: Array, effect: Array, now: Variances) -> Variances:
        """What the fixed-point equations ask of the variances. The width's is in MacKay's form."""
        noise = self.noise_for(error)
        if self.slab is None:
            return Variances(noise, None)
        squares = jnp.sum(inclusion * self.slab.ridge * effect**2) * (self.problem.samples / noise)
        return Variances(
            noise, self.slab.width_for(divide(squares, jnp.sum(inclusion / self.stiffness(now))))
        )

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
    variances: Variances
    wanted: Variances  # Their undamped update.
    slopes: Variances  # The derivatives of the free energy in their logarithms, with w held still.
    residual: Array  # (N,) r.
    pull: Array  # (D,) the undamped change in w.
    metric: Array  # (D,) (1 + λ) d(m w)/dw.
    error: Array  # The expected squared error, ‖r‖² + Σ m (1 − m + λ) w².
    mass: Array  # Σ m.
    free_energy: Array


class Descent(NamedTuple):
    """L-BFGS with backtracking. The pairs are newest first."""

    point: Point
    moves: Array  # (MEMORY, D) changes in w.
    responses: Array  # (MEMORY, D) the fall in `pull` that each move caused.
    gain: Array  # The step length that suits directions the pairs have not seen.
    damping: Array  # 1, or less after a step that raised the free energy.


def evaluate(design: Design, model: Model, effect: Array, variances: Variances) -> Point:
    problem, noise = model.problem, variances.noise
    log_odds = model.log_odds(effect, variances)
    # `doubt` is min(m, 1 − m), which keeps its digits where m rounds to 1.
    doubt = jax.nn.sigmoid(-jnp.abs(log_odds)) * problem.free
    inclusion = jnp.where(log_odds > 0, 1 - doubt, doubt) * problem.free
    variance = doubt * (1 - doubt) * effect**2
    entropy = doubt * jnp.abs(log_odds) - jnp.log1p(-doubt)

    residual = problem.target - problem.multiply(design, inclusion * effect)
    error = jnp.sum(residual**2) + jnp.sum(variance)
    if model.error_elsewhere is not None:
        error += model.error_elsewhere
    pull = problem.correlate(design, problem.project(residual)) - (1 - inclusion) * effect
    precision, stiffness, width_slope = problem.samples / noise, model.stiffness(variances), None
    if model.slab is not None:
        ridge = model.ridge(variances)
        pull = (pull - ridge * effect) / stiffness
        error += jnp.sum(ridge * inclusion * effect**2)
        # The width acts on the energy directly, and through m while w is unsettled.
        direct, squares = 1 / stiffness, precision * ridge * effect**2
        unsettled = doubt * (1 - doubt) * precision * (stiffness * effect) * pull
        width_slope = jnp.sum(inclusion * (direct - squares) + unsettled * (direct + squares)) / 2
    unsettled = precision * jnp.sum(variance * (stiffness * effect) * (stiffness * pull))
    return Point(
        effect=effect,
        variances=variances,
        wanted=model.variances_for(error, inclusion, effect, variances),
        slopes=Variances(precision / 2 * (noise - error + unsettled), width_slope),
        residual=residual,
        pull=pull,
        metric=stiffness * (inclusion + stiffness * variance * precision),
        error=error,
        mass=jnp.sum(inclusion),
        free_energy=model.misfit(error, noise) - jnp.sum(model.net_prior(variances) * inclusion + entropy),
    )


def undamped_change(model: Model, point: Point) -> Array:
    """The largest change that the fixed-point equations ask of m, w in standard errors, or a log variance.

    The last two count because an inclusion of 0 or 1 hides any error in them. Changes in w at the level
    of rounding do not count.
    """
    rounding = 4 * epsilon(point.pull) * (1 + jnp.max(jnp.abs(point.effect)))
    now, wanted, stiffness = point.variances, point.wanted, model.stiffness(point.variances)
    pull = point.pull - jnp.clip(point.pull, -rounding / stiffness, rounding / stiffness)
    inclusion = model.inclusion(point.effect + pull, wanted) - model.inclusion(point.effect, now)
    standard_errors = jnp.abs(pull) * jnp.sqrt(stiffness * model.problem.samples / wanted.noise)
    drift = jax.tree.map(lambda new, old: jnp.abs(jnp.log(new / old)), wanted, now)
    if drift.width is not None:  # The width of an empty slab does not matter.
        drift = drift._replace(noise=jnp.maximum(drift.noise, drift.width * jnp.minimum(point.mass, 1)))
    change = jnp.max(jnp.maximum(jnp.abs(inclusion), standard_errors))
    change = jnp.maximum(change, drift.noise - rounding / jnp.sqrt(wanted.noise))
    return jnp.where(jnp.isfinite(point.free_energy), change, jnp.inf)


def energy_rounding(model: Model, point: Point) -> Array:
    """How far rounding alone may move the free energy."""
    size = model.problem.samples * (1 + jnp.sqrt(point.error) / point.variances.noise)
    size += jnp.abs(point.free_energy)
    return 4 * epsilon(size) * size


def begin_descent(model: Model, effect: Array, variances: Variances, gain: Array) -> Descent:
    """A descent whose first step only evaluates its start."""
    zero, one = jnp.zeros_like(effect), jnp.ones_like(gain)
    residual = model.problem.target
    point = Point(effect, variances, variances, variances, residual, zero, zero, one, one, jnp.inf * one)
    no_pairs = jnp.zeros((MEMORY, len(effect)), effect.dtype)
    return Descent(point, no_pairs, no_pairs, gain, one)


def descend(design: Design, model: Model, descent: Descent) -> Descent:
    """Try one step. Keep it if the free energy fell, and otherwise shorten the next."""
    old = descent.point
    move = descent.damping * _direction(descent)

    def update(value: Array, wanted: Array, slope: Array) -> Array:
        # A variance moves m too, so while w is unsettled its update can lead uphill. A retry must not.
        ratio = wanted / value
        uphill = (descent.damping < 1) & ((ratio - 1) * slope > 0)
        return value * jnp.where(uphill, 1, ratio**descent.damping)

    new = evaluate(
        design, model, old.effect + move, jax.tree.map(update, old.variances, old.wanted, old.slopes)
    )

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
