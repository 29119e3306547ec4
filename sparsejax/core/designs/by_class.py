"""K copies of X along a diagonal, which turn a model with K linear predictors into one with a single one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ByClass(Design):
    """Column k D + j is column j of X in the rows k N to (k + 1) N. A product is one with X, on K lanes."""

    design: Design
    classes: int = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.classes * self.design.shape[0], self.classes * self.design.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.design.dtype

    @property
    def entries(self) -> int:
        return self.classes * self.design.entries

    def multiply(self, coef: Array, mean: Array) -> Array:
        return _join(self.design.multiply(self._split(coef), self._split(mean)[0]))

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return _join(self.design.correlate(self._split(vectors), self._split(mean)[0]))

    def columns(self, index: Array, mean: Array) -> Array:
        block, column = jnp.divmod(index, self.design.shape[1])
        columns = self.design.columns(column, self._split(mean)[0])
        return _join(jax.nn.one_hot(block, self.classes, dtype=self.dtype)[..., None] * columns[..., None, :])

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Within each column's own block."""
        mean, magnitude = jax.vmap(self.design.moments)(self._split(weights))
        return _join(mean), _join(magnitude)

    def _split(self, vectors: Array) -> Array:
        return vectors.reshape(*vectors.shape[:-1], self.classes, -1)


def _join(parts: Array) -> Array:
    return lax.collapse(parts, parts.ndim - 2)
