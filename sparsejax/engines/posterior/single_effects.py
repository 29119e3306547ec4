"""The sum of single effects (Wang, Sarkar, Carbonetto and Stephens, JRSS B 82, 2020), in the plain problem.

Each effect in turn is fitted to the residual of the others. With b̂ = Xᵀr, its variance s² = σ²/N, z = b̂/s, a
prior variance v and ρ = v/(v + s²), and with π the prior on its position,

    α = softmax(ln π + ρ z²/2),    the effect, given its position, is N(ρ b̂, ρ s²),

v maximises the mean Bayes factor √(1 − ρ) exp(ρ z²/2), and σ² is the expected squared error.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.arguments import on_host
from sparsejax.core.derivatives import Optimum
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import block, block_width, drive, next_lanes, once, over_problems, put, select, take
from sparsejax.core.linalg import divide, epsilon, factorize, inner, root
from sparsejax.core.problem import Problem
from sparsejax.core.status import RUNNING, Status

SWEEPS_PER_BLOCK = 8
NEWTON_STEPS = 6
LANES = 64
NEVER = -1e30  # A log probability.


class SumOfEffects(NamedTuple):
    """One problem. A variance of 0 is to be learnt."""

    problem: Problem
    known_noise: Array
    known_prior: Array
    log_share: Array  # (D,) the prior probability of each position; or (E, D), if each effect has its own.

    def of_effect(self, which: Array) -> "SumOfEffects":
        if self.log_share.ndim == 1:
            return self
        own = self.log_share[which]
        problem = self.problem._replace(scale=self.problem.scale * (own > NEVER / 2))
        return self._replace(problem=problem, log_share=own)

    def noise_for(self, error: Array) -> Array:
        """σ² for an expected squared error. The floor is for noise-free data, where that is all rounding."""
        return jnp.maximum(jnp.where(self.known_noise > 0, self.known_noise, error), 30 * epsilon(error))


class Effect(NamedTuple):
    """The posterior of one effect, or with a leading axis of several."""

    probability: Array  # (D,) α.
    mean: Array  # (D,)
    variance: Array
    prior: Array  # v. An effect with 0 is absent.
    divergence: Array  # The Kullback-Leibler divergence from its prior.

    @property
    def coef(self) -> Array:
        return self.probability * self.mean


class Fit(NamedTuple):
    effects: Effect  # (E,)
    fitted: Array  # (E, N) X times each effect's coefficients,
    response: Any  # (E, D) and Xᵀ times that, if sweeps are made over X.
    noise: Array
    change: Array
    steps: Array
    status: Array

    @property
    def finished(self) -> Array:
        return on_host(self.status) != RUNNING


def single_effect(model: SumOfEffects, estimate: Array, prior: Array, noise: Array) -> Effect:
    problem = model.problem
    chex.assert_equal_shape([estimate, problem.scale])
    sampling = noise / problem.samples
    shrinkage, noise_share = prior / (prior + sampling), sampling / (prior + sampling)  # ρ and 1 − ρ.
    squares = estimate**2 / sampling
    log_probability = log_softmax(problem, model.log_share + shrinkage * squares / 2)
    probability = jnp.exp(log_probability) * problem.free
    log_ratio = log_probability - model.log_share
    divergence = jnp.sum(probability * (log_ratio + shrinkage * noise_share * squares / 2))
    divergence -= (jnp.log(noise_share) + shrinkage) / 2
    return Effect(probability, shrinkage * estimate, shrinkage * sampling, prior, divergence)


def best_prior(model: SumOfEffects, estimate: Array, noise: Array) -> Array:
    """The best v, which may be 0. It is stationary where 1 − ρ is one over the mean of z² under α."""
    problem, sampling = model.problem, noise / model.problem.samples
    squares, shares = estimate**2 / sampling * problem.free, jnp.exp(model.log_share) * problem.free
    top = jnp.maximum(squares.max(), 1)
    below = squares - top

    def newton(_: Array, noise_share: Array) -> Array:
        weights = jnp.exp((1 - noise_share) * below / 2) * shares
        total, first, second = jnp.sum(jnp.stack([weights, weights * below, weights * below**2]), axis=1)
        shortfall = divide(first, total)
        mean, spread = jnp.maximum(top + shortfall, 1), divide(second, total) - shortfall**2
        # Start at the largest possible ρ and limit the steps, so as not to pass the first stationary point.
        step = (1 / mean - noise_share) / jnp.clip(1 - spread / (2 * mean**2), 0.25, 1)
        return jnp.clip(noise_share + step, 1 / top, 1)

    noise_share = lax.fori_loop(0, NEWTON_STEPS, newton, 1 / top)
    average = jnp.sum(jnp.exp((1 - noise_share) * below / 2) * shares)
    log_factor = (jnp.log(noise_share) + (1 - noise_share) * top) / 2 + jnp.log(average)
    return jnp.where(log_factor > 1e-5, sampling * (1 - noise_share) / noise_share, 0)


def best_effect(model: SumOfEffects, estimate: Array, noise: Array) -> Effect:
    prior = jnp.where(model.known_prior > 0, model.known_prior, best_prior(model, estimate, noise))
    return single_effect(model, estimate, prior, noise)


def expected_error(problem: Problem, effects: Effect, fitted: Array) -> Array:
    squares = jnp.sum(effects.probability * (effects.mean**2 + effects.variance[:, None]))
    return jnp.sum((problem.target - fitted.sum(axis=0)) ** 2) + squares - jnp.sum(fitted**2)


def elbo(problem: Problem, effects: Effect, fitted: Array, noise: Array) -> Array:
    misfit = expected_error(problem, effects, fitted) / noise + jnp.log(2 * jnp.pi * noise)
    return -problem.samples / 2 * misfit - effects.divergence.sum()


def solve_effects(
    design: Design,
    models: SumOfEffects,
    start: Array | None,
    count: int,
    tol: Any,
    max_steps: int,
    jointly: bool,
) -> Fit:
    """Fit `count` effects to each of P problems, from nothing or from coefficients `start` (P, E, D).

    If `jointly`, each sweep first rescales all effects together, which the published method does not do.
    """
    covariance, fits = _init(design, models, start, count)
    width = min(len(covariance), LANES)

    def advance(fits: Fit) -> Fit:
        lanes = block_width(fits.finished, width) if width > 4 else width
        return _advance(design, models, covariance, fits, tol, max_steps, lanes, jointly)

    return drive(advance, fits)


def uses_all(models: SumOfEffects, fits: Fit) -> bool:
    """Whether some problem may need more effects: all of its own have √v above two standard errors."""
    prior, noise, samples = jax.device_get((fits.effects.prior, fits.noise, models.problem.samples))
    return bool(np.any(prior.min(axis=1) * samples > 4 * noise))


@kernel(static=("count",))
def _init(design: Design, models: SumOfEffects, starts: Array | None, count: int) -> tuple[Array, Fit]:
    def init(model: SumOfEffects, start: Array | None) -> tuple[Array, Fit]:
        problem, zeros = model.problem, functools.partial(jnp.zeros, dtype=design.dtype)
        wide, fitted, response = zeros((count, design.shape[1])), zeros((count, design.shape[0])), None
        if start is not None:
            fitted = problem.multiply(design, jnp.nan_to_num(problem.standardize(start), posinf=0, neginf=0))
            response = problem.correlate(design, problem.project(fitted))
        noise = model.noise_for(jnp.sum((problem.target - fitted.sum(axis=0)) ** 2))
        status = jnp.where(problem.valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
        effects = Effect(wide, wide, *[zeros(count)] * 3)
        fit = Fit(
            effects, fitted, wide if response is None else response, noise, zeros(()), jnp.int32(0), status
        )
        return problem.correlate(design, problem.target), fit

    return jax.vmap(init)(models, starts)


@kernel(static=("width", "jointly"), donate=("fits",))
def _advance(
    design: Design,
    models: SumOfEffects,
    covariance: Array,
    fits: Fit,
    tol: Array,
    max_steps: Array,
    width: int,
    jointly: bool,
) -> Fit:
    index = next_lanes(fits.finished, width)
    models, covariance, chosen = take((models, covariance, fits), index)

    def step(model: SumOfEffects, covariance: Array, old: Fit) -> Fit:
        new = _sweep(design, model, covariance, _rescaled(model.problem, old) if jointly else old)
        status = jnp.where(new.steps < max_steps, RUNNING, Status.MAX_STEPS)
        status = jnp.where(new.change <= tol, Status.CONVERGED, status)
        return select(old.finished, old, new._replace(status=status.astype(jnp.int32)))

    steps = functools.partial(over_problems(step), models, covariance)
    return put(fits, index, block(steps, chosen, SWEEPS_PER_BLOCK, lambda fits: ~fits.finished.all()))


def _rescaled(problem: Problem, fit: Fit) -> Fit:
    """The fit with each effect's means multiplied by the factors that together raise the ELBO most.

    Sweeps alone are very slow to shift weight between correlated effects. At an optimum, the factors
    are all 1.
    """
    effects, gram = fit.effects, inner(fit.fitted, fit.fitted)
    squares = jnp.sum(effects.probability * effects.mean**2, axis=1)
    own = squares * (1 + divide(fit.noise / problem.samples, effects.prior))
    excess = jnp.maximum(own - jnp.diag(gram), 0)
    slope = inner(fit.fitted, problem.target - fit.fitted.sum(axis=0)) - excess
    units = divide(1.0, root(own)) * (effects.prior > 0)
    hessian = units[:, None] * (gram + jnp.diag(excess)) * units
    hessian += jnp.diag(jnp.where(units > 0, 100 * epsilon(own), 1))
    factors = 1 + units * factorize(jnp.linalg.solve, hessian, units * slope)
    return fit._replace(fitted=factors[:, None] * fit.fitted, response=factors[:, None] * fit.response)


def _sweep(design: Design, model: SumOfEffects, covariance: Array, old: Fit) -> Fit:
    problem = model.problem

    def refit(which: Array, state: tuple[Array, tuple[Effect, Array, Array]]) -> Any:
        gradient, parts = state
        estimate = gradient + parts[2][which]
        effect = best_effect(model.of_effect(which), estimate, old.noise)

        def products() -> tuple[Array, Array]:
            # Subnormal numbers would make these products several times slower.
            possible = effect.probability > epsilon(estimate) ** 3
            fitted = problem.multiply(design, jnp.where(possible, effect.coef, 0))
            return fitted, problem.correlate(design, problem.project(fitted))

        absent = jnp.zeros_like(problem.target), jnp.zeros_like(estimate)
        fitted, response = once(effect.prior > 0, products, absent)
        return estimate - response, put(parts, which, (effect, fitted, response))

    start = covariance - old.response.sum(axis=0), (old.effects, old.fitted, old.response)
    effects, fitted, response = lax.fori_loop(0, len(old.fitted), refit, start)[1]
    noise = model.noise_for(expected_error(problem, effects, fitted))
    change = largest_change(problem, old, effects, noise)
    return Fit(effects, fitted, response, noise, change, old.steps + 1, old.status)


def largest_change(problem: Problem, old: Fit, effects: Effect, noise: Array) -> Array:
    """In α, in a coefficient measured in standard errors, or in ln σ², beyond rounding."""
    error, rounding = jnp.sqrt(noise / problem.samples), 8 * epsilon(noise)
    largest = 1 + jnp.abs(effects.mean).max()
    present = (effects.prior + old.effects.prior > 0)[:, None]
    moved = jnp.abs(effects.probability - old.effects.probability) * present
    odds_rounding = rounding * largest * jnp.abs(effects.mean) / error**2
    slack = odds_rounding * effects.probability * (1 - effects.probability)
    shifted = jnp.abs(effects.coef - old.effects.coef) - slack * jnp.abs(effects.mean) - rounding * largest
    of_noise = (jnp.abs(noise - old.noise) - rounding) / noise
    return jnp.maximum(jnp.maximum(moved - slack, shifted / error).max(initial=0), of_noise)


def log_softmax(problem: Problem, scores: Array) -> Array:
    return jax.nn.log_softmax(jnp.where(problem.free, scores, NEVER))


def describe_effects(problem: Problem, effects: Effect, fitted: Array, noise: Array) -> dict[str, Array]:
    """A result's fields in the caller's units, except those that every `Path` has."""
    scale, units = problem.target_scale, divide(problem.target_scale, problem.scale)
    present = effects.probability * (effects.prior > 0)[:, None]
    return {
        "inclusion": 1 - jnp.prod(1 - present, axis=0),
        "effect_inclusion": effects.probability,
        "effect_mean": effects.mean * units,
        "effect_sd": root(effects.variance)[:, None] * units,
        "prior_variance": effects.prior * scale**2,
        "noise_variance": noise * scale**2,
        "elbo": elbo(problem, effects, fitted, noise) - problem.samples * jnp.log(problem.target_unit),
    }


class BestEffects(Optimum):
    """Minus the ELBO. The unknowns are every b̂, every ln v, and ln σ²."""

    model: SumOfEffects

    def locate(self, design: Design, point: Any, parameter: Array) -> tuple[Array, Array]:
        problem = self.model.problem
        prior = divide(point.prior_variance, problem.target_scale**2)
        noise = divide(point.noise_variance, problem.target_scale**2)
        noise = self.model.noise_for(noise)
        shrinkage = (prior / (prior + noise / problem.samples))[:, None]
        estimate = divide(problem.standardize(point.effect_mean), shrinkage)
        precision = problem.samples / noise
        weight = point.effect_inclusion * (point.effect_inclusion > epsilon(noise) ** 2)
        curvature = weight * shrinkage * precision * (1 + (1 - weight) * shrinkage * precision * estimate**2)
        learnt = self.model.noise_for(0.99 * noise) < 0.995 * noise
        of_priors = (prior > 0) * (self.model.known_prior == 0) * shrinkage[:, 0] ** 2
        of_logs = jnp.append(of_priors, learnt * problem.samples)
        logs = jnp.append(jnp.log(prior), jnp.log(noise) - ~learnt).clip(-1e4)
        return jnp.append(estimate, logs), divide(1.0, root(jnp.append(curvature, of_logs / 2)))

    def energy(self, design: Design, unknowns: Array, parameter: Array) -> Array:
        return -elbo(self.model.problem, *self._state(design, unknowns))

    def fields(self, design: Design, unknowns: Array, parameter: Array) -> dict[str, Array]:
        # One more update gives derivatives to the positions that are too improbable to be unknowns.
        problem, (effects, fitted, noise) = self.model.problem, self._state(design, unknowns)
        estimate = problem.correlate(design, problem.target - fitted.sum(axis=0) + fitted)
        effects = jax.vmap(single_effect, (None, 0, 0, None))(self.model, estimate, effects.prior, noise)
        coef, intercept = problem.restore(effects.coef.sum(axis=0))
        fields = describe_effects(problem, effects, problem.multiply(design, effects.coef), noise)
        return fields | {"coef": coef, "intercept": intercept}

    def _state(self, design: Design, unknowns: Array) -> tuple[Effect, Array, Array]:
        model, count = self.model, (len(unknowns) - 1) // (design.shape[1] + 1)
        estimate, variances = unknowns[: -count - 1].reshape(count, -1), jnp.exp(unknowns[-count - 1 :])
        prior = jnp.where(model.known_prior > 0, model.known_prior, variances[:-1])
        noise = model.noise_for(variances[-1])
        effects = jax.vmap(single_effect, (None, 0, 0, None))(model, estimate, prior, noise)
        return effects, model.problem.multiply(design, effects.coef), noise
