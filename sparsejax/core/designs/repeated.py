"""A design in which some columns appear more than once, with no copy of X."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design


class Repeated(Design):
    """The columns of `inner` at `source`."""

    inner: Design
    source: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape[0], len(self.source)

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    @property
    def entries(self) -> int:
        return self.inner.entries

    @property
    def fills(self) -> bool:  # type: ignore[override]
        return self.inner.fills

    @property
    def has_columns(self) -> bool:  # type: ignore[override]
        return self.inner.has_columns

    def laid_out(self) -> "Repeated":
        return Repeated(self.inner.laid_out(), self.source)

    def multiply(self, coef: Array, mean: Array) -> Array:
        summed = jnp.zeros((*coef.shape[:-1], self.inner.shape[1]), coef.dtype).at[..., self.source].add(coef)
        return self.inner.multiply(summed, self._inner_mean(mean))

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return self.inner.correlate(vectors, self._inner_mean(mean))[..., self.source]

    def columns(self, index: Array, mean: Array) -> Array:
        return self.inner.columns(jnp.asarray(self.source)[index], self._inner_mean(mean))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean, magnitude = self.inner.moments(weights)
        return mean[self.source], magnitude[self.source]

    def _inner_mean(self, mean: Array) -> Array:
        return jnp.zeros(self.inner.shape[1], mean.dtype).at[self.source].set(mean)
