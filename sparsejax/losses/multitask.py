"""The squared loss of several targets that are fitted as one."""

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
