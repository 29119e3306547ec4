"""The softmax loss. Engines see the η of K classes end to end, as `designs.by_class` lays them out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.families.base import Family
from sparsejax.core.linalg import epsilon


class Multinomial(Family):
    """y (K, N) holds each row's shares of the classes."""

    separable = False
    has_classes = True
    error_name = "log-loss"
    ratio_name = "odds_ratio"

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y <= 1)

    def null(self, y: Array, shares: Array) -> Array:
        frequency = jnp.sum(y * shares.reshape(y.shape), axis=1)
        return jnp.repeat(self.link(frequency), y.shape[1])

    def value(self, y: Array, linear: Array) -> Array:
        return -y.ravel() * _log_probability(y, linear)

    def gradient(self, y: Array, linear: Array) -> Array:
        return jnp.exp(_log_probability(y, linear)) - y.ravel()

    def curvature(self, y: Array, linear: Array) -> Array:
        log_probability = _log_probability(y, linear)
        return -2 * jnp.exp(log_probability) * jnp.expm1(log_probability)

    def dual(self, y: Array, linear: Array, residual: Array, scale: Array) -> Array:
        """The divergence of the dual point's probabilities from the model's."""
        own, log_probability = jnp.maximum(y.ravel() - scale * residual, 0), _log_probability(y, linear)
        return jax.scipy.special.xlogy(own, own) - own * log_probability - own + jnp.exp(log_probability)

    def link(self, mean: Array) -> Array:
        return jnp.log(jnp.maximum(mean, epsilon(mean)))

    def mean(self, linear: np.ndarray) -> np.ndarray:
        """Here the classes are the last axis."""
        return np.exp(linear - np.logaddexp.reduce(linear, axis=-1, keepdims=True))

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """From `linear` (L, K, N) to (L, N)."""
        return np.logaddexp.reduce(linear, axis=1) - (y * linear).sum(axis=1)


def _log_probability(y: Array, linear: Array) -> Array:
    return jax.nn.log_softmax(linear.reshape(*linear.shape[:-1], *y.shape), axis=-2).reshape(linear.shape)
