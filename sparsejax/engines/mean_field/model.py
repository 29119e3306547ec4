"""What one mean-field lane minimises: the garrote of `kernels.garrote`, alone or with additions.

A slab on w is a ridge λ on each column (`core.slab`), or X augmented with the rows of diag(√λ). Paired
mean field is the garrote on those longer columns, scaled back to unit length, with γ less ½ ln(1 + 1/λ). The
slab's width is then one more unknown.

With a `likelihood`, its loss takes the place of ‖r‖² / 2σ² and its gradient that of r / σ², and σ² is held at
one over its mean curvature (docs/garrote.md derives this).

With `switches`, effects share their m. For several targets the `problem` and the noise have an axis for them.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import divide, epsilon, inner, matmul
from sparsejax.core.problem import Problem
from sparsejax.core.slab import Slab
from sparsejax.core.switches import Switches
from sparsejax.kernels import garrote
from sparsejax.losses.datafit import EFFECT_SCALE, Likelihood

INTERCEPT_TOLERANCE = 3e-4  # Of a Newton step, whose error is the square of that.


class Variances(NamedTuple):
    """The two scalar unknowns. The same tuple holds their updates and their derivatives."""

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
    switches: Switches | None = None  # If they are shared. They do not go with a slab.

    @property
    def has_targets(self) -> bool:
        return self.switches is not None and self.switches.has_targets

    @property
    def valid(self) -> Array:
        return self.problem.valid.all(axis=-1) if self.has_targets else self.problem.valid

    def multiply(self, design: Design, coef: Array) -> Array:
        """X(m w), where m w is `coef`: (N,), or (T, N)."""
        if self.switches is None:
            return self.problem.multiply(design, coef)
        multiply = self.switches.each_target(Problem.multiply, (0, None, 1))
        return multiply(self.problem, design, self.switches.to_columns(coef))

    def correlate(self, design: Design, residual: Array) -> Array:
        """Xᵀr, in the shape of the effects."""

        def of_target(problem: Problem, residual: Array) -> Array:
            return problem.correlate(design, problem.project(residual))

        if self.switches is None:
            return of_target(self.problem, residual)
        return self.switches.on_bases(self.switches.each_target(of_target, 0, 1)(self.problem, residual))

    def fit(self, design: Design, coef: Array, last: Array | None = None) -> garrote.Fit:
        """The residual's part in the equations, where m w is `coef`.

        A likelihood's `fitted` includes its intercepts, so that the `last` one is a start for the next.
        """
        problem, datafit, noise = self.problem, self.likelihood, self.known_noise
        fitted = self.multiply(design, coef)
        if datafit is None:
            residual, shrinkage = problem.target - fitted, 0.0
            rss = jnp.sum(residual**2, axis=-1)
        else:
            own = problem.target_scale * fitted
            if last is None:
                intercepts = datafit.best_intercepts(problem, own)
            else:
                start = problem.target_scale * inner(last, problem.basis)
                start = jnp.where(last.any(), start, datafit.first_intercepts(problem))
                intercepts = datafit.improved_intercepts(problem, own, start, INTERCEPT_TOLERANCE)
            linear = datafit.linear(problem, own, intercepts)
            fitted += matmul(intercepts / problem.target_scale, problem.basis)
            residual = noise * (problem.target_scale * datafit.residual(problem, linear))
            shrinkage = coef * (noise * problem.target_scale**2 / (EFFECT_SCALE**2 * problem.samples))
            rss = 2 * noise * datafit.value(problem, linear) + jnp.sum(shrinkage * coef)
        correlation = self.correlate(design, residual) - shrinkage
        elsewhere = 0 if self.error_elsewhere is None else self.error_elsewhere
        return garrote.Fit(fitted, correlation, rss + elsewhere)

    def with_intercepts(self, design: Design, coef: Array) -> Problem:
        """The problem whose `restore` gives the unpenalised coefficients that go with `coef` (D,)."""
        problem, loss = self.problem, self.likelihood
        if loss is None:
            return problem
        fitted = problem.target_scale * self.multiply(design, coef)
        return loss.with_intercepts(problem, loss.best_intercepts(problem, fitted))

    def inclusion(self, effect: Array, variances: Variances) -> Array:
        state = garrote.State(effect * self.squared_length(variances) ** 0.5, variances.noise)
        log_odds = garrote.log_odds(self.problem, self.net_prior(variances), state, self.switches)
        return jax.nn.sigmoid(log_odds) * (self.switches or self.problem).free

    def on_columns(self, coef: Array) -> Array:
        """From m w to the plain problem's coefficients, as a result has them: (D,), or (T, D)."""
        return coef if self.switches is None else self.switches.to_columns(coef).T

    def ridge(self, variances: Variances) -> Array | float:
        """(D,) λ, or 0 with no slab."""
        return 0.0 if self.slab is None else self.slab.ridge / variances.width

    def squared_length(self, variances: Variances) -> Array | float:
        """The squared length of each augmented column: 1 + λ."""
        return 1 + self.ridge(variances)

    def net_prior(self, variances: Variances) -> Array:
        """The prior log-odds, less the Occam penalty for the slab's width."""
        if self.slab is None:
            return self.prior[:, None] if self.has_targets else self.prior
        return self.prior - jnp.log1p(divide(1.0, self.slab.ridge / variances.width)) / 2

    def variances_for(self, error: Array, inclusion: Array, effect: Array, now: Variances) -> Variances:
        """What the fixed-point equations ask of the variances. The width's is in MacKay's form."""
        noise = self.noise_for(error)
        if self.slab is None:
            return Variances(noise, None)
        squares = jnp.sum(inclusion * self.slab.ridge * effect**2) * (self.problem.samples / noise)
        mean_square = divide(squares, jnp.sum(inclusion / self.squared_length(now)))
        return Variances(noise, self.slab.width_for(mean_square))

    def noise_for(self, error: Array) -> Array:
        """The best noise variance for an expected squared error."""
        return jnp.maximum(jnp.where(self.known_noise > 0, self.known_noise, error), self.noise_floor)

    @property
    def noise_floor(self) -> Array:
        """The least noise variance. On noise-free data it keeps rounding error from passing for an effect."""
        return self.problem.samples * (16 * epsilon(self.problem.samples)) ** 2

    def misfit(self, error: Array, noise: Array) -> Array:
        return garrote.misfit(self.problem, error, noise)


class Point(NamedTuple):
    """A state, with its updates and its free energy."""

    effect: Array  # (D,) w.
    variances: Variances
    wanted: Variances  # Their undamped update.
    slopes: Variances  # The derivatives of the free energy in their logarithms, with w held still.
    fitted: Array  # (N,) X(m w), and a likelihood's intercepts.
    update: Array  # (D,) the undamped change in w.
    metric: Array  # (D,) (1 + λ) d(m w)/dw.
    error: Array  # The expected squared error, ‖r‖² + Σ m (1 − m + λ) w².
    mass: Array  # Σ m.
    free_energy: Array
    size: Any = None  # Σ m over the columns, if the `mass` counts shared switches.


def evaluate(design: Design, model: Model, effect: Array, variances: Variances, last: Any = None) -> Point:
    """The fixed-point updates of w and of the variances, and the free energy before those updates."""
    problem, noise, fit_of = model.problem, variances.noise, functools.partial(model.fit, design, last=last)
    ridge, squared = model.ridge(variances), model.squared_length(variances)
    length, precision = squared**0.5, problem.samples / noise

    def with_ridge(scaled: Array) -> garrote.Fit:
        coef = scaled / length
        fitted, correlation, rss = fit_of(coef)
        return garrote.Fit(fitted, (correlation - ridge * coef) / length, rss + jnp.sum(ridge * coef**2))

    state = garrote.State(length * effect, noise)
    fit = fit_of if model.slab is None else with_ridge
    step = garrote.evaluate(fit, problem, model.net_prior(variances), state, model.switches)
    # The variances act on the energy directly, and through m while w is off its fixed point.
    variance = step.switch_variance * state.effect**2
    pull = precision * state.effect * step.update
    pull, width_slope = pull if model.switches is None else model.switches.pooled(pull), None
    if model.slab is not None:
        direct, squares = 1 / squared, precision * ridge * effect**2
        slopes = step.inclusion * (direct - squares) + step.switch_variance * pull * (direct + squares)
        width_slope = jnp.sum(slopes) / 2
    noise_slope = precision / 2 * (noise - step.expected_rss + jnp.sum(variance * pull, axis=0))
    point = Point(
        effect=effect,
        variances=variances,
        wanted=model.variances_for(step.expected_rss, step.inclusion, effect, variances),
        slopes=Variances(noise_slope, width_slope),
        fitted=step.fit.fitted,
        update=step.update / length,
        metric=squared * (step.inclusion + variance * precision),
        error=step.expected_rss,
        mass=jnp.sum(step.inclusion),
        free_energy=step.free_energy,
    )
    if model.switches is None:
        return point
    return point._replace(
        metric=point.metric * (precision / precision.min()),  # A precise target's effects count for more.
        mass=jnp.sum(model.switches.share * step.inclusion),
        size=jnp.sum(model.switches.novel * step.inclusion),
    )


def undamped_change(model: Model, point: Point) -> Array:
    """The largest change that the fixed-point equations ask of m, w in standard errors, or a log variance.

    The last two count because an inclusion of 0 or 1 hides any error in them. Changes in w at the level
    of rounding do not count.
    """
    rounding = 4 * epsilon(point.update) * (1 + jnp.max(jnp.abs(point.effect)))
    now, wanted, squared_length = point.variances, point.wanted, model.squared_length(point.variances)
    update = point.update - jnp.clip(point.update, -rounding / squared_length, rounding / squared_length)
    inclusion = model.inclusion(point.effect + update, wanted) - model.inclusion(point.effect, now)
    standard_errors = jnp.abs(update) * jnp.sqrt(squared_length * model.problem.samples / wanted.noise)
    drift = jax.tree.map(lambda new, old: jnp.abs(jnp.log(new / old)), wanted, now)
    if drift.width is not None:  # The width of an empty slab does not matter.
        drift = drift._replace(noise=jnp.maximum(drift.noise, drift.width * jnp.minimum(point.mass, 1)))
    change = jnp.max(jnp.maximum(jnp.abs(inclusion), standard_errors))
    change = jnp.maximum(change, jnp.max(drift.noise - rounding / jnp.sqrt(wanted.noise)))
    return jnp.where(jnp.isfinite(point.free_energy), change, jnp.inf)
