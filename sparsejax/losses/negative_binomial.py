"""The negative binomial loss, and the dispersion that a preliminary fit gives it.

With θ one over the dispersion, a row's loss is (y + θ) ln(μ + θ) − yη. That is the logistic loss of y
successes and θ failures at the log-odds η − ln θ, which is how it is computed.
"""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.linalg import divide, inner
from sparsejax.core.loss import Outcome
from sparsejax.core.perfect_fit import bisect
from sparsejax.core.problem import Problem
from sparsejax.losses.pilot import Learnt
from sparsejax.losses.rowwise import LogLink, lesser_odds, lesser_probability

LEAST_EXCESS = 1e-4  # Of the Poisson variance, at the mean count. Counts that vary less get this much.
LARGEST_DISPERSION = 1e4
BISECTIONS = 18  # They find the dispersion to about 1e-4, and a Newton step then squares that.
RECURRENCES = 4  # After so many, three terms of the digamma function's series are right to 1e-7.


class NegativeBinomial(LogLink, Learnt):
    """The loss for counts whose variance is μ + dispersion × μ², to pass as `loss=`. η is ln μ.

    Args:
        dispersion: a positive number, or one for each target. It is statsmodels' `alpha`, and one over R's
            `theta`. None, which is `loss="negative_binomial"`, learns it from a sparse fit.

    >>> import sparsejax as sj
    >>> path = sj.lasso_path([[0], [0], [0]], [0, 1, 8], 1, loss=sj.NegativeBinomial(dispersion=0.5))
    >>> round(float(path.intercept[0]), 2)  # The logarithm of 3.
    1.1
    """

    observes = "counts"
    ratio_name = "rate_ratio"
    parameter = "dispersion"

    dispersion: Any = None

    def admits(self, y: Any) -> Any:
        return super().admits(y) & (self.dispersion > 0) & (self.dispersion < np.inf)

    def value(self, y: Array, linear: Array) -> Array:
        return _half_deviance(y, 1 / self.dispersion, self._log_odds(linear))

    def gradient(self, y: Array, linear: Array) -> Array:
        odds, failures = self._log_odds(linear), 1 / self.dispersion
        lesser = (y + failures) * lesser_probability(odds)
        return jnp.where(odds > 0, failures - lesser, lesser - y)

    def curvature(self, y: Array, linear: Array) -> Array:
        lesser = lesser_probability(self._log_odds(linear))
        return (y + 1 / self.dispersion) * lesser * (1 - lesser)

    def increase(self, y: Array, linear: Array, shift: Array) -> Array:
        odds = self._log_odds(linear)
        return _rise(y, 1 / self.dispersion, odds > 0, lesser_probability(odds), shift)

    def dual(self, y: Array, linear: Array, residual: Array, scale: Array) -> Array:
        """The dual point turns some successes into failures."""
        failures = 1 / self.dispersion
        moved = jnp.clip(scale * residual, -failures, y)
        return _half_deviance(y - moved, failures + moved, self._log_odds(linear))

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        failures, linear = 1 / float(self.dispersion), linear.clip(-1e30, 100)
        own = y * (np.log(np.where(y > 0, y, 1)) - linear)
        return own + (y + failures) * (np.log1p(np.exp(linear) / failures) - np.log1p(y / failures))

    def first_guess(self, problem: Problem, outcome: Outcome) -> tuple[Self, None]:
        """That of a common rate for all rows."""
        shares, offset = problem.root_weight**2, 0 * outcome.y if outcome.offset is None else outcome.offset
        rate = self.link(inner(outcome.y, shares)) - jax.nn.logsumexp(offset, b=shares)
        return self.next_guess(problem, outcome, rate + offset, 1 / problem.samples, None), None

    def next_guess(self, problem: Problem, outcome: Outcome, linear: Array, used: Array, _: None) -> Self:
        """By maximum likelihood. Only the last Newton step is differentiated, which is exact."""
        shares = problem.root_weight**2
        rows = outcome.y, jnp.exp(jnp.where(shares > 0, linear, 0)), shares, used
        score = functools.partial(_score, *lax.stop_gradient(rows))
        least = LEAST_EXCESS / jnp.maximum(inner(outcome.y, shares), LEAST_EXCESS)
        ends = lax.stop_gradient(least), jnp.full_like(least, LARGEST_DISPERSION)
        low, high = bisect(lambda dispersion: score(dispersion) < 0, *ends, BISECTIONS)
        slope = jax.jvp(score, [low], [jnp.ones_like(low)])[1]
        found = low - divide(_score(*rows, low), slope)
        is_inside = jnp.abs(found - low) <= 2 * (high - low)
        return self._replace(dispersion=jnp.where(low == ends[0], least, jnp.where(is_inside, found, low)))

    def gradient_spread(self, problem: Problem, outcome: Outcome) -> Array:
        mean = jnp.exp(self.link(inner(outcome.y, problem.root_weight**2)))
        return jnp.sqrt(mean / (1 + self.dispersion * mean))

    def _log_odds(self, linear: Array) -> Array:
        return linear + jnp.log(self.dispersion)


def _rise(successes: Array, failures: Array, is_likely: Array, lesser: Array, shift: Array) -> Array:
    """How far the loss rises when the log-odds move by `shift`, from where the `lesser` probability is given.

    Working from the rarer outcome keeps the digits, both of large counts and near the Poisson limit.
    """
    away = jnp.where(is_likely, -shift, shift)
    total = (successes + failures) * jnp.log1p(lesser * jnp.expm1(away))
    return total - jnp.where(is_likely, failures, successes) * away


def _half_deviance(successes: Array, failures: Array, log_odds: Array) -> Array:
    """The rise from the log-odds that fit perfectly, which are infinite if either count is 0."""
    fewer, total = jnp.minimum(successes, failures), successes + failures
    ratio = jnp.where(fewer > 0, successes, 1) / jnp.where(fewer > 0, failures, 1)
    mixed = _rise(successes, failures, successes > failures, fewer / total, log_odds - jnp.log(ratio))
    pure = total * jnp.log1p(lesser_odds(log_odds)) + jnp.where(log_odds > 0, failures, -successes) * log_odds
    return jnp.where(fewer > 0, mixed, pure)


def _score(y: Array, mean: Array, shares: Array, used: Array, dispersion: Array) -> Array:
    """θ² times the log-likelihood's slope in θ. It is negative while the dispersion is too small.

    A row's slope is ψ(y + θ) − ψ(θ) − ln(1 + μ/θ) + (μ − y) / (θ + μ), whose terms cancel to order 1/θ². So
    they are regrouped into terms of that order, by the recurrence and the series of ψ. The last term is the
    adjustment of Cox and Reid (1987) for a fit that has `used` this share of the degrees of freedom.
    """
    size = 1 / dispersion
    near, far = size + RECURRENCES, size + RECURRENCES + y
    terms = sum(y / (size + step) / (size + step + y) for step in range(RECURRENCES))
    terms += jnp.log1p(-RECURRENCES / near * y / (size + y)) + y / near / far / 2
    terms += y / near / far * (1 / near + 1 / far) / 12
    terms += (far**-4 - near**-4) / 120 - (far**-6 - near**-6) / 252
    change = (y - mean) / (size + mean)
    series = -(change**2) * (1 / 2 - change * (1 / 3 - change * (1 / 4 - change / 5)))
    terms += jnp.where(jnp.abs(change) < 0.02, series, jnp.log((size + y) / (size + mean)) - change)
    return size**2 * inner(terms - used / 2 * mean / size / (size + mean), shares)
