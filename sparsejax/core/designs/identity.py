"""The design of a signal, which has a coefficient for each sample."""

from typing import Any

import jax
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import root
from sparsejax.core.pytree import static


class Identity(Design):
    """The identity matrix."""

    size: int = static()
    precision: Any = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def dtype(self) -> Any:
        return self.precision

    def multiply(self, coef: Array, mean: Array) -> Array:
        return coef

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return vectors

    def columns(self, index: Array, mean: Array) -> Array:
        return jax.nn.one_hot(index, self.size, dtype=self.dtype)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return weights, root(weights)
