"""A sparse X with its columns dealt into blocks, whose products cost in proportion to a block's entries."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.sparse import Sparse, Strips


class SparseBlocks(Sparse):
    """Block k has the columns k, k + blocks, k + 2 blocks, and so on. Tables have an axis of lanes last."""

    strips: Strips  # (S,) and (S, width), in order of block. A strip's `line` is its column's place there.
    bounds: Array  # (blocks + 1,) where each block's strips start.

    @classmethod
    def of(cls, design: Sparse, blocks: int) -> "SparseBlocks":
        line, position, value = (lax.collapse(field, 0, 2) for field in design.by_column)
        block = jnp.where(jnp.arange(len(line)) < design.first_strip[-1], line % blocks, blocks)
        order = jnp.argsort(block)
        strips = Strips(line[order] // blocks, position[order], value[order])
        bounds = jnp.searchsorted(block[order], jnp.arange(blocks + 1)).astype(jnp.int32)
        return cls(**vars(design), strips=strips, bounds=bounds)

    def correlate_block(self, block: Array, table: Array, size: int) -> Array:
        """(size, lanes) the products of the block's columns with a `table` (N, lanes)."""

        def add(totals: Array, strips: Strips) -> Array:
            terms = zip(strips.position.T, strips.value.T, strict=True)
            sums = sum(table.at[row].get(mode="promise_in_bounds") * value[:, None] for row, value in terms)
            return totals.at[strips.line].add(sums, mode="promise_in_bounds")

        return self._fold(block, add, jnp.zeros((size, table.shape[1]), table.dtype))

    def add_block(self, block: Array, table: Array, coef: Array, weights: Array) -> Array:
        """`table` plus the block's columns times `coef` (size, lanes), with each row times its weight."""

        def add(table: Array, strips: Strips) -> Array:
            values = weights[strips.position] * strips.value
            return table.at[strips.position].add(
                values[..., None] * coef[strips.line][:, None], mode="promise_in_bounds"
            )

        return self._fold(block, add, table)

    def _fold(self, block: Array, step: Callable[[Array, Strips], Array], state: Array) -> Array:
        """Blocks differ in length, so each is taken a third of a typical one at a time."""
        total, first, end = len(self.strips.line), self.bounds[block], self.bounds[block + 1]
        size = -(-total // (3 * (len(self.bounds) - 1)))

        def of_chunk(chunk: Array, state: Array) -> Array:
            wanted = first + chunk * size
            start = jnp.minimum(wanted, total - size)
            line, position, value = (lax.dynamic_slice_in_dim(field, start, size) for field in self.strips)
            place = start + jnp.arange(size)
            return step(
                state,
                Strips(line, position, jnp.where(((place >= wanted) & (place < end))[:, None], value, 0)),
            )

        return lax.fori_loop(0, -((first - end) // size), of_chunk, state)
