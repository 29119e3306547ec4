"""What a loss must offer."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import inner


class Outcome(NamedTuple):
    """What was observed of each row. The last axis of every field runs over the rows."""

    y: Any  # (N,), or for K classes their shares (K, N).
    offset: Any  # Added to the linear predictor; or None.
    event: Any  # For a time y, whether it ended in the event; or None.


class Family(abc.ABC):
    """A loss that is convex in the linear predictors η (..., N). Instances are empty and static."""

    quadratic: ClassVar[bool] = False  # Whether it is (y − η)² / 2, so that one Gram matrix serves a path.
    separable: ClassVar[bool] = True  # Whether each term depends on its own η alone.
    has_classes: ClassVar[bool] = False  # Whether a row has an η for each class.
    has_events: ClassVar[bool] = False  # Whether y is a time. The loss then ignores any intercept.
    error_name: ClassVar[str] = "loss"
    ratio_name: ClassVar[str | None] = None  # What the exponential of a coefficient is called.

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls))

    @abc.abstractmethod
    def admits(self, y: Any) -> Any:
        """Whether y is in range, in NumPy or JAX."""

    def bind(self, outcome: Outcome, shares: Array) -> Any:
        """The `y` that the methods below are given, for rows whose weights `shares` sum to 1."""
        return outcome.y

    def null(self, y: Any, shares: Array) -> Array:
        """(N,) the η of the model that has only an intercept."""
        return jnp.full_like(shares, self.link(inner(y, shares)))

    @abc.abstractmethod
    def value(self, y: Any, linear: Array) -> Array:
        """Half the unit deviance, or that plus any term in y alone. Its weighted sum must not be negative."""

    @abc.abstractmethod
    def gradient(self, y: Any, linear: Array) -> Array:
        """The derivative of `value` in η,"""

    @abc.abstractmethod
    def curvature(self, y: Any, linear: Array) -> Array:
        """and its second derivative. If the terms are not `separable`, a diagonal above the Hessian."""

    @abc.abstractmethod
    def dual(self, y: Any, linear: Array, residual: Array, scale: Array) -> Array:
        """The loss's share of the duality gap at `scale` × `residual`. It is 0 at minus the gradient."""

    def link(self, mean: Array) -> Array:
        """The finite η that predicts `mean`."""
        return mean

    def mean(self, linear: np.ndarray) -> np.ndarray:
        """The inverse of `link`, in NumPy."""
        return linear

    @abc.abstractmethod
    def error(self, y: Any, linear: np.ndarray) -> np.ndarray:
        """What cross-validation averages over held-out rows, in NumPy."""

    def held_out(self, outcome: Outcome, linear: np.ndarray, seen: np.ndarray, scored: np.ndarray) -> Any:
        """The mean `error` (L,) of L models over rows of weights `scored`, and its variance over those rows.

        `seen` weighs the other rows that the models were fitted on.
        """
        return weighted_moments(self.error(outcome.y, linear), scored)

    def deviance(self, error: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Minus twice the log-likelihood of `count` rows with this mean `error`, up to a constant."""
        return 2 * count * error


def weighted_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shares = weights / (weights.sum() or 1)
    mean = np.einsum("ln,n->l", values, shares)
    return mean, np.einsum("ln,n->l", (values - mean[:, None]) ** 2, shares)
