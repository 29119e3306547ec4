"""The losses that are a sum of one term for each row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.core.loss import Loss


class Squared(Loss):
    """Gaussian noise of unknown variance."""

    is_built_in = True
    quadratic = True
    reads_moments = True
    additive = True
    error_name = "squared error"

    def value(self, y: Array, linear: Array) -> Array:
        return (y - linear) ** 2 / 2

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return (y - linear) ** 2


class Logistic(Loss):
    """y is 0 or 1, or a proportion, and η is its log-odds."""

    is_built_in = True
    is_exponential_family = True
    observes = "proportions"
    error_name = "log-loss"
    ratio_name = "odds_ratio"

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y <= 1)

    def value(self, y: Array, linear: Array) -> Array:
        return jnp.log1p(lesser_odds(linear)) + jnp.where(linear > 0, 1 - y, -y) * linear

    def gradient(self, y: Array, linear: Array) -> Array:
        lesser = lesser_probability(linear)
        return jnp.where(linear > 0, 1 - y - lesser, lesser - y)

    def increase(self, y: Array, linear: Array, shift: Array) -> Array:
        away = jnp.where(linear > 0, -shift, shift)  # From the likelier class.
        growth = lesser_probability(linear) * jnp.expm1(away)
        return jnp.log1p(growth) + jnp.where(linear > 0, 1 - y, -y) * shift

    def curvature(self, y: Array, linear: Array) -> Array:
        lesser = lesser_probability(linear)
        return lesser * (1 - lesser)

    def dual(self, y: Array, linear: Array, residual: Array, scale: Array) -> Array:
        """The divergence of the dual point's probabilities from the model's."""
        case, control = jnp.clip(y - scale * residual, 0, 1), jnp.clip(1 - y + scale * residual, 0, 1)
        entropy = jax.scipy.special.xlogy(case, case) + jax.scipy.special.xlogy(control, control)
        return entropy + jnp.log1p(lesser_odds(linear)) + jnp.where(linear > 0, control, -case) * linear

    def link(self, mean: Array) -> Array:
        return jax.scipy.special.logit(jnp.clip(mean, epsilon(mean), 1 - epsilon(mean)))

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -linear))

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return np.log1p(np.exp(-np.abs(linear))) + ((linear > 0) - y) * linear


def lesser_odds(linear: Array) -> Array:
    """e^−|η|, from which all of the logistic's terms follow. The derivative of `abs` would be wrong at 0."""
    return jnp.exp(jnp.where(linear > 0, -linear, linear))


def lesser_probability(linear: Array) -> Array:
    """It keeps its digits where the other class's rounds to 1."""
    return lesser_odds(linear) / (1 + lesser_odds(linear))


class Probit(Loss):
    """y is 0 or 1, and η is the mean of a standard normal liability that is positive for a 1."""

    observes = "proportions"

    def value(self, y: Array, linear: Array) -> Array:
        return -jax.scipy.special.log_ndtr((2 * y - 1) * linear)


class LogLink(Loss):
    """Half a deviance, for a y of at least 0 whose mean is e^η."""

    is_built_in = True
    is_exponential_family = True
    error_name = "half deviance"

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y < np.inf)

    def link(self, mean: Array) -> Array:
        return jnp.log(jnp.maximum(mean, epsilon(mean) ** 2))

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return np.exp(linear)


class Poisson(LogLink):
    """y is a count, and η the logarithm of its mean."""

    observes = "counts"
    ratio_name = "rate_ratio"

    def value(self, y: Array, linear: Array) -> Array:
        # In terms of the ratio of the mean to y, so that a large count does not cancel every digit.
        excess = self._excess(y, linear)
        return jnp.where(y > 0, y * (jnp.expm1(excess) - excess), jnp.exp(linear) - y * linear)

    def gradient(self, y: Array, linear: Array) -> Array:
        return jnp.exp(linear) - y

    def curvature(self, y: Array, linear: Array) -> Array:
        return jnp.exp(linear)

    def dual(self, y: Array, linear: Array, residual: Array, scale: Array) -> Array:
        return self.value(jnp.maximum(y - scale * residual, 0), linear)

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        linear = np.clip(linear, -1e30, 100)  # Far worse than any model, and with a finite square.
        return np.exp(linear) - y * linear + y * np.log(np.where(y > 0, y, 1)) - y

    def _excess(self, y: Array, linear: Array) -> Array:
        return jnp.where(y > 0, linear - jnp.log(jnp.where(y > 0, y, 1)), 0)
