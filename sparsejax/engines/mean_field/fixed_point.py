"""The garrote's kernel: one step of its fixed-point equations, at two products with X.

Everything here is one lane, in the plain problem of `core.problem`. With r = y − X(m w), the equations are

    m = sigmoid(γ + N w² / 2σ²),    w = Xᵀr + m w,    σ² = ‖r‖² + Σ m (1 − m) w².

The first ties the inclusion m to the unknowns, the effects w and the noise variance σ². That leaves a smooth
free energy, stationary where the other two hold. Never dividing by m is what keeps float32 finite.

That is the garrote. Paired mean field puts a slab on w, which is a ridge λ on each column (`core.slab`):

    m = sigmoid(γ − ½ ln(1 + 1/λ) + N w² (1 + λ) / 2σ²),    (1 + λ) w = Xᵀr + m w,

the error gains Σ λ m w², and the slab's width is one more unknown. Without a slab those terms are not traced.

With a `likelihood`, its loss takes the place of ‖r‖² / 2σ² and its gradient that of r / σ², and σ² is held at
one over its mean curvature (docs/garrote.md derives this).
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.families.likelihood import Likelihood
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.slab import Slab

# Separable classes have no finite fit, so log-odds per standard deviation have a normal prior this wide.
EFFECT_SCALE = 5.0


class Variances(NamedTuple):
    """The scalar unknowns, or one number about each."""

    noise: Array
    width: Any  # The slab's, if there is one.


class Model(NamedTuple):
    """What one lane minimises."""

    problem: Problem
    prior: Array  # (D,) log-odds of inclusion.
    known_noise: Any  # The noise variance, or 0 to learn it.
    slab: Slab | None
    error_elsewhere: Array | None = None  # What features left out of a working set add to the error.
    likelihood: Likelihood | None = None

    def residual(self, fitted: Array) -> tuple[Array, Array]:
        """r and ‖r‖², or what stands for them, where X(m w) is `fitted`."""
        problem, loss = self.problem, self.likelihood
        if loss is None:
            return problem.target - fitted, jnp.sum((problem.target - fitted) ** 2)
        fit = problem.target_scale * fitted, loss.best_intercepts(problem, problem.target_scale * fitted)
        residual = problem.target_scale * loss.residual(problem, loss.linear(problem, *fit))
        return self.known_noise * residual, 2 * self.known_noise * loss.value(problem, *fit)

    def with_intercepts(self, design: Design, coef: Array) -> Problem:
        """The problem whose `restore` gives the unpenalised coefficients that go with `coef` (D,)."""
        problem, loss = self.problem, self.likelihood
        if loss is None:
            return problem
        fitted = problem.target_scale * problem.multiply(design, coef)
        return loss.with_intercepts(problem, loss.best_intercepts(problem, fitted))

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
    fitted: Array  # (N,) X(m w).
    update: Array  # (D,) the undamped change in w.
    metric: Array  # (D,) (1 + λ) d(m w)/dw.
    error: Array  # The expected squared error, ‖r‖² + Σ m (1 − m + λ) w².
    mass: Array  # Σ m.
    free_energy: Array


def evaluate(design: Design, model: Model, effect: Array, variances: Variances) -> Point:
    """The step: what the equations ask of w and of the variances, and the free energy where they stand."""
    problem, noise = model.problem, variances.noise
    chex.assert_shape([effect, model.prior, problem.scale], design.shape[1:])
    chex.assert_shape(problem.target, design.shape[:1])
    log_odds = model.log_odds(effect, variances)
    # `smaller` is min(m, 1 − m), which keeps its digits where m rounds to 1.
    smaller = jax.nn.sigmoid(-jnp.abs(log_odds)) * problem.free
    inclusion = jnp.where(log_odds > 0, 1 - smaller, smaller) * problem.free
    variance = smaller * (1 - smaller) * effect**2
    entropy = smaller * jnp.abs(log_odds) - jnp.log1p(-smaller)

    # Subnormal numbers would make the product several times slower.
    coef = jnp.where(inclusion > epsilon(effect) ** 3, inclusion * effect, 0)
    fitted = problem.multiply(design, coef)
    residual, error = model.residual(fitted)
    error += jnp.sum(variance)
    if model.error_elsewhere is not None:
        error += model.error_elsewhere
    update = problem.correlate(design, problem.project(residual)) - (1 - inclusion) * effect
    if model.likelihood is not None:
        weak_ridge = noise * problem.target_scale**2 / (EFFECT_SCALE**2 * problem.samples)
        update, error = update - weak_ridge * coef, error + weak_ridge * jnp.sum(coef**2)
    precision, stiffness, width_slope = problem.samples / noise, model.stiffness(variances), None
    if model.slab is not None:
        ridge = model.ridge(variances)
        update = (update - ridge * effect) / stiffness
        error += jnp.sum(ridge * inclusion * effect**2)
        # The width acts on the energy directly, and through m while w is off its fixed point.
        direct, squares = 1 / stiffness, precision * ridge * effect**2
        indirect = smaller * (1 - smaller) * precision * (stiffness * effect) * update
        width_slope = jnp.sum(inclusion * (direct - squares) + indirect * (direct + squares)) / 2
    indirect = precision * jnp.sum(variance * (stiffness * effect) * (stiffness * update))
    return Point(
        effect=effect,
        variances=variances,
        wanted=model.variances_for(error, inclusion, effect, variances),
        slopes=Variances(precision / 2 * (noise - error + indirect), width_slope),
        fitted=fitted,
        update=update,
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
    rounding = 4 * epsilon(point.update) * (1 + jnp.max(jnp.abs(point.effect)))
    now, wanted, stiffness = point.variances, point.wanted, model.stiffness(point.variances)
    update = point.update - jnp.clip(point.update, -rounding / stiffness, rounding / stiffness)
    inclusion = model.inclusion(point.effect + update, wanted) - model.inclusion(point.effect, now)
    standard_errors = jnp.abs(update) * jnp.sqrt(stiffness * model.problem.samples / wanted.noise)
    drift = jax.tree.map(lambda new, old: jnp.abs(jnp.log(new / old)), wanted, now)
    if drift.width is not None:  # The width of an empty slab does not matter.
        drift = drift._replace(noise=jnp.maximum(drift.noise, drift.width * jnp.minimum(point.mass, 1)))
    change = jnp.max(jnp.maximum(jnp.abs(inclusion), standard_errors))
    change = jnp.maximum(change, drift.noise - rounding / jnp.sqrt(wanted.noise))
    return jnp.where(jnp.isfinite(point.free_energy), change, jnp.inf)
