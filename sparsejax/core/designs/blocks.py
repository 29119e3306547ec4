"""A block-diagonal X, which stands in for a genome's summary statistics. Its columns count as centred."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import inner, matmul, root


class BlockDiagonal(Design):
    """Consecutive columns form blocks. Each is padded to M columns, and to K rows with no weight."""

    fills = True

    transposed: Array  # (blocks, M, K)
    member: Array  # (blocks, M) the column in each slot, or D.
    slot: Array  # (D,) where each column is, counting through the blocks.
    origin: Array  # (D,) the means of the real columns.
    # (blocks × K,) weights under which the mean square of X @ coef is the real one's variance.
    row_shares: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.transposed) * self.transposed.shape[2], len(self.slot)

    @property
    def dtype(self) -> np.dtype:
        return self.transposed.dtype

    @property
    def entries(self) -> int:
        return self.transposed.size

    @property
    def reach(self) -> int:
        return self.transposed.shape[1]

    def multiply(self, coef: Array, mean: Array) -> Array:
        parts = jnp.take(coef, self.member, axis=-1, fill_value=0)
        return lax.collapse(jax.vmap(matmul, (-2, 0), -2)(parts, self.transposed), coef.ndim - 1)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return self._by_column(jax.vmap(inner, (-2, 0), -2)(self._by_block(vectors), self.transposed))

    def columns(self, index: Array, mean: Array) -> Array:
        block, place = jnp.divmod(self.slot[index], self.reach)
        own = jax.nn.one_hot(block, len(self.transposed), dtype=self.dtype)[..., None]
        return lax.collapse(own * self.transposed[block, place][..., None, :], jnp.ndim(index))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        blocks = self.transposed, self._by_block(weights)
        squares = lax.map(lambda block: inner(block[0] ** 2, block[1]), blocks)
        return jnp.zeros(len(self.slot), self.dtype), root(self._by_column(squares))

    def _by_block(self, vectors: Array) -> Array:
        return vectors.reshape(*vectors.shape[:-1], len(self.transposed), -1)

    def _by_column(self, parts: Array) -> Array:
        return lax.collapse(parts, parts.ndim - 2)[..., self.slot]
