"""A block-diagonal X, which stands in for a genome's summary statistics. Its columns count as centred."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.hardware import hardware
from sparsejax.core.linalg import inner, map_blocks, matmul, root


class Marginals(NamedTuple):
    """The z scores themselves, which a block's leading directions only approximate."""

    z: Any  # (D,) less what the neighbouring blocks' effects add.
    own_noise: Any  # (D,) the variance that each has for its other number of samples.
    shared_noise: Any  # (blocks,) that which taking those effects out has left.
    caution: Any  # (blocks,) the factor by which the rows' noise allows for the panel's worst errors.
    samples: Any  # (blocks,)
    people: Any  # In the panel.


class BlockDiagonal(Design):
    """Consecutive columns form blocks of any width, each of which is held as tiles of T columns.

    A block has K rows, some of which may be padding. Column j is `spread[j] * gains[block] * factor[j]`, and
    the rows of a block's `factor` are orthogonal.
    """

    fills = is_genome = True

    factor: Array  # (tiles, T, K) in float16.
    block: Array  # (tiles,) the block that each is part of, rising.
    gains: Array  # (blocks, K), which are 0 for padding.
    member: Array  # (tiles, T) the column in each slot, or D.
    slot: Array  # (D,) where each column is, counting through the tiles.
    spread: Array  # (D,) the standard deviations of the real columns,
    origin: Array  # and their means.
    marginals: Marginals

    @property
    def shape(self) -> tuple[int, int]:
        return self.gains.size, len(self.slot)

    @property
    def dtype(self) -> np.dtype:
        return self.gains.dtype

    @property
    def entries(self) -> int:
        return self.factor.size

    @property
    def row_shares(self) -> Array:
        """(N,) weights under which the sum of squares of X @ coef is the real one's variance."""
        return ((self.gains > 0) / (self.gains + (self.gains == 0)) ** 2).ravel()

    def multiply(self, coef: Array, mean: Array) -> Array:
        flat = (coef * self.spread).reshape(-1, len(self.slot))
        parts = jnp.take(flat, self.member, axis=-1, fill_value=0).swapaxes(0, 1)
        sums = self._by_tile(lambda tile, factor: matmul(parts[tile], factor))
        rows = jax.ops.segment_sum(sums, self.block, len(self.gains), indices_are_sorted=True)
        return (rows.swapaxes(0, 1) * self.gains).reshape(*coef.shape[:-1], -1)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return (
            self.products(vectors.reshape(*vectors.shape[:-1], *self.gains.shape) * self.gains) * self.spread
        )

    def columns(self, index: Array, mean: Array) -> Array:
        block = self.block[self.slot[index] // self.factor.shape[1]]
        own = jax.nn.one_hot(block, len(self.gains), dtype=self.dtype)[..., None]
        values = self.rows_of(index) * self.gains[block] * self.spread[index][..., None]
        return lax.collapse(own * values[..., None, :], jnp.ndim(index))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        squares = self.products(weights.reshape(self.gains.shape) * self.gains**2, 2)
        return jnp.zeros(len(self.slot), self.dtype), root(squares) * self.spread

    def eigenvalues(self) -> Array:
        """(blocks, K) the squared length of each row of the factor."""
        sums = self._by_tile(lambda _, factor: jnp.sum(factor**2, axis=0))
        return jax.ops.segment_sum(sums, self.block, len(self.gains), indices_are_sorted=True)

    def rows_of(self, index: Array, count: int | None = None) -> Array:
        """(..., K) the factor of the columns at `index`, or its first `count` rows."""
        # Indexing with a slice compiles to a far slower gather on a CPU.
        axes = lax.GatherDimensionNumbers((jnp.ndim(index),), (0,), (0,))
        rows, sizes = lax.collapse(self.factor, 0, 2), (1, count or self.factor.shape[2])
        return lax.gather(rows, self.slot[index][..., None], axes, sizes, mode="clip").astype(self.dtype)

    def products(self, vectors: Array, power: int = 1) -> Array:
        """Of each column's factor, to a `power`, with its block's vector: (..., blocks, K) to (..., D)."""
        flat = vectors.reshape(-1, *self.gains.shape).swapaxes(0, 1)
        parts = self._by_tile(lambda tile, factor: inner(flat[self.block[tile]], factor**power))
        return lax.collapse(parts.swapaxes(0, 1), 1)[:, self.slot].reshape(*vectors.shape[:-2], -1)

    def _by_tile(self, function: Callable[[Array, Array], Array]) -> Array:
        """`function(tile, factor)`, a few tiles at a time, so that the whole factor is never widened."""
        count = max(1, hardware().packed_block // self.factor[0].size)

        def some(tiles: Array) -> Array:
            factor = lax.dynamic_slice_in_dim(self.factor, tiles[0], len(tiles))
            return jax.vmap(function)(tiles, factor.astype(self.dtype))

        return map_blocks(some, jnp.arange(len(self.block)), count)


def members_of(design: BlockDiagonal) -> list[slice]:
    """The columns of each block, for a design on the host."""
    blocks = design.block[design.slot // design.factor.shape[1]]
    ends = np.searchsorted(blocks, np.arange(len(design.gains) + 1)).tolist()
    return list(map(slice, ends[:-1], ends[1:]))


def factor_of(design: BlockDiagonal, members: slice) -> np.ndarray:
    """(M, K) in the design's dtype, for a design on the host."""
    return np.asarray(design.factor.reshape(-1, design.factor.shape[2])[design.slot[members]], design.dtype)
