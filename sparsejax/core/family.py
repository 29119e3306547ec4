"""Losses. Engines, criteria and cross-validation ask a `Family`, so a new loss is one more class here.

Each method is given targets y and linear predictors η, and works row by row.
"""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import epsilon


class Family(abc.ABC):
    """A loss that is convex in η. Instances hold nothing, and are static under `jit`."""

    quadratic: ClassVar[bool] = False  # Whether it is (y − η)² / 2, so that one Gram matrix serves a path.

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls))

    @abc.abstractmethod
    def admits(self, y: Any) -> Any:
        """Whether y is in range, in NumPy or JAX."""

    @abc.abstractmethod
    def value(self, y: Array, linear: Array) -> Array:
        """Half the unit deviance, or that plus any term in y alone. It must not be negative."""

    @abc.abstractmethod
    def gradient(self, y: Array, linear: Array) -> Array:
        """The derivative of `value` in η,"""

    @abc.abstractmethod
    def curvature(self, y: Array, linear: Array) -> Array:
        """and its second derivative."""

    @abc.abstractmethod
    def dual(self, y: Array, linear: Array, residual: Array) -> Array:
        """The loss's share of the duality gap at a dual point. It is 0 if that is minus the gradient."""

    @abc.abstractmethod
    def link(self, mean: Array) -> Array:
        """The finite η that predicts `mean`. At the mean of y, that is the null fit."""

    @abc.abstractmethod
    def mean(self, linear: np.ndarray) -> np.ndarray:
        """The inverse of `link`, in NumPy."""

    @abc.abstractmethod
    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """What cross-validation averages over held-out rows, in NumPy."""

    def deviance(self, error: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Minus twice the log-likelihood of `count` rows with this mean `error`, up to a constant."""
        return 2 * count * error


class Squared(Family):
    """Gaussian noise of unknown variance."""

    quadratic = True

    def admits(self, y: Any) -> Any:
        return abs(y) < np.inf

    def value(self, y: Array, linear: Array) -> Array:
        return (y - linear) ** 2 / 2

    def gradient(self, y: Array, linear: Array) -> Array:
        return linear - y

    def curvature(self, y: Array, linear: Array) -> Array:
        return jnp.ones_like(linear)

    def dual(self, y: Array, linear: Array, residual: Array) -> Array:
        return (y - linear - residual) ** 2 / 2

    def link(self, mean: Array) -> Array:
        return mean

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return linear

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return (y - linear) ** 2

    def deviance(self, error: np.ndarray, count: np.ndarray) -> np.ndarray:
        return count * np.log(error)


class Logistic(Family):
    """y is 0 or 1, or a proportion, and η is its log-odds."""

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y <= 1)

    def value(self, y: Array, linear: Array) -> Array:
        # Not `abs`, whose derivative would be wrong at 0.
        size = jnp.where(linear > 0, linear, -linear)
        return jnp.log1p(jnp.exp(-size)) + jnp.where(linear > 0, 1 - y, -y) * linear

    def gradient(self, y: Array, linear: Array) -> Array:
        return (1 - y) * jax.nn.sigmoid(linear) - y * jax.nn.sigmoid(-linear)

    def curvature(self, y: Array, linear: Array) -> Array:
        smaller = jax.nn.sigmoid(-jnp.abs(linear))  # It keeps its digits where the other rounds to 1.
        return smaller * (1 - smaller)

    def dual(self, y: Array, linear: Array, residual: Array) -> Array:
        """The divergence of the dual point's probabilities from the model's."""
        case, control = jnp.clip(y - residual, 0, 1), jnp.clip(1 - y + residual, 0, 1)
        divergence = jax.scipy.special.xlogy(case, case) + case * jax.nn.softplus(-linear)
        return divergence + jax.scipy.special.xlogy(control, control) + control * jax.nn.softplus(linear)

    def link(self, mean: Array) -> Array:
        return jax.scipy.special.logit(jnp.clip(mean, epsilon(mean), 1 - epsilon(mean)))

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -linear))

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, linear) - y * linear


FAMILIES: dict[str, Family] = {"squared": Squared(), "logistic": Logistic()}
