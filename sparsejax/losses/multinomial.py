"""The softmax loss, which has a linear predictor for each of K classes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.core.loss import Loss


class Multinomial(Loss):
    """y (K, N) holds each row's shares of the classes."""

    is_built_in = True
    observes = "classes"
    separable = False
    has_outputs = True
    error_name = "log-loss"
    ratio_name = "odds_ratio"

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y <= 1)

    def value(self, y: Array, linear: Array) -> Array:
        return -jnp.sum(y * jax.nn.log_softmax(linear, axis=-2), axis=-2)

    def gradient(self, y: Array, linear: Array) -> Array:
        return jax.nn.softmax(linear, axis=-2) - y

    def curvature(self, y: Array, linear: Array) -> Array:
        log_probability = jax.nn.log_softmax(linear, axis=-2)
        return -2 * jnp.exp(log_probability) * jnp.expm1(log_probability)

    def dual(self, y: Array, linear: Array, residual: Array, scale: Array) -> Array:
        """The divergence of the dual point's probabilities from the model's."""
        own, log_probability = jnp.maximum(y - scale * residual, 0), jax.nn.log_softmax(linear, axis=-2)
        terms = jax.scipy.special.xlogy(own, own) - own * log_probability - own + jnp.exp(log_probability)
        return terms.sum(axis=-2)

    def identified(self, intercepts: Array) -> Array:
        return intercepts - intercepts.mean(axis=-2, keepdims=True)

    def link(self, mean: Array) -> Array:
        return jnp.log(jnp.maximum(mean, epsilon(mean)))

    def mean(self, linear: np.ndarray) -> np.ndarray:
        """Here the classes are the last axis."""
        return np.exp(linear - np.logaddexp.reduce(linear, axis=-1, keepdims=True))

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(linear, axis=-2) - (y * linear).sum(axis=-2)
