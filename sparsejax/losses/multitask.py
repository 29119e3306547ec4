"""The squared loss of several targets that are fitted as one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.loss import Loss


class MultiTask(Loss):
    """y (K, N) holds K targets, whose squared errors are summed."""

    is_built_in = True
    reads_moments = True
    additive = True
    has_outputs = True
    error_name = "squared error"

    def value(self, y: Array, linear: Array) -> Array:
        return ((y - linear) ** 2).sum(axis=-2) / 2

    def increase(self, y: Array, linear: Array, shift: Array) -> Array:
        return (shift * (shift / 2 + linear - y)).sum(axis=-2)

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return ((y - linear) ** 2).mean(axis=-2)


class OwnNoise(MultiTask):
    """Targets that each have a noise variance of their own, so that their units do not matter."""

    takes_gaps = True

    spread: Any = 1.0  # (K, 1) the standard deviations in which held-out errors are measured.

    def value(self, y: Array, linear: Array) -> Array:
        return super().value(jnp.where(jnp.isnan(y), linear, y), linear)

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """A missing cell adds nothing, so a row counts in proportion to the cells that it has."""
        return (np.where(np.isnan(y), 0, (y - linear) / self.spread) ** 2).mean(axis=-2)


class WithGaps(OwnNoise):
    """The same where cells may be missing. The targets then have no moments in common."""

    reads_moments = False
