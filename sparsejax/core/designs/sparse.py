"""A SciPy sparse matrix, as two tables of its entries: one ordered by column, and one by row.

A scatter costs many times what a gather does. So each column, and each row, is cut into strips of one fixed
width. A product then gathers and sums along the strips, and scatters only one number for each.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from sparsejax.core.arguments import cast
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.hardware import hardware
from sparsejax.core.linalg import banded_root, banded_squares
from sparsejax.core.pytree import static

WIDEST = 16  # A product has a gather for each entry of a strip.
RESIDENT_WIDTH = 4


class Strips(NamedTuple):
    """The entries of a matrix's lines (rows or columns), in B blocks of S strips. Padding is zeros."""

    line: Array  # (B, S) the line that each strip is part of.
    position: Array  # (B, S, width) each entry's place along its line.
    value: Array  # (B, S, width)

    def totals(
        self, terms: Callable[[Array, Array], Array], lines: int, leading: tuple[int, ...] = ()
    ) -> Array:
        """Sum `terms(position, value)` (S, *leading) over each line's entries: (lines, *leading)."""

        @jax.checkpoint  # Reverse mode would otherwise keep every gathered block.
        def add(total: Array, block: Strips) -> tuple[Array, None]:
            # Written out, the sum and its gathers are one loop. A reduction is ten times slower on a CPU.
            sums = functools.reduce(jnp.add, map(terms, block.position.T, block.value.T))
            return total.at[block.line].add(sums, mode="promise_in_bounds"), None

        return lax.scan(add, jnp.zeros((lines, *leading), self.value.dtype), self)[0]

    def product(self, vectors: Array, lines: int) -> Array:
        """The inner product of each line with `vectors` (..., length): (..., lines)."""
        return _merged_product(lines, self, vectors)


def _product(lines: int, strips: Strips, vectors: Array) -> Array:
    table = vectors.reshape(-1, vectors.shape[-1]).T  # An entry then reads all of its lanes from one place.

    def terms(position: Array, value: Array) -> Array:
        return table.at[position].get(mode="promise_in_bounds") * value[:, None]

    return strips.totals(terms, lines, table.shape[1:]).T.reshape(*vectors.shape[:-1], lines)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _merged_product(lines: int, strips: Strips, vectors: Array) -> Array:
    """`_product`, where a `vmap` adds to the lanes. Left to JAX, it would copy the strips' sums twice."""
    merged = jax.custom_batching.custom_vmap(lambda strips, vectors: _product(lines, strips, vectors))

    @merged.def_vmap
    def rule(size: int, batched: list[Any], strips: Strips, vectors: Array) -> tuple[Array, bool]:
        if not any(batched[0]):
            return merged(strips, vectors), True
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
        return jax.vmap(functools.partial(_product, lines), axes)(strips, vectors), True

    return merged(strips, vectors)


@_merged_product.defjvp
def _change_in_product(
    lines: int, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    """Reverse mode cannot pass through a `custom_vmap`."""
    return jax.jvp(functools.partial(_product, lines), primals, tangents)


class Sparse(Design):
    """A matrix whose memory and products cost in proportion to its entries that are not zero."""

    kind = "sparse"

    by_column: Strips
    by_row: Strips
    first_strip: Array  # (D + 1,) where each column starts in `by_column`, counting through the blocks.
    rows: int = static()
    longest: int = static()  # No column has more strips.

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.first_strip) - 1

    @property
    def dtype(self) -> np.dtype:
        return self.by_column.value.dtype

    @property
    def entries(self) -> int:
        return self.by_column.value.size

    def multiply(self, coef: Array, mean: Array) -> Array:
        return self.by_row.product(coef, self.rows)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return self.by_column.product(vectors, self.shape[1])

    def columns(self, index: Array, mean: Array) -> Array:
        def column(index: Array) -> Array:
            strip = self.first_strip[index] + jnp.arange(self.longest, dtype=jnp.int32)
            at = jnp.divmod(strip, self.by_column.line.shape[1])
            value = jnp.where((strip < self.first_strip[index + 1])[:, None], self.by_column.value[at], 0)
            return jnp.zeros(self.rows, self.dtype).at[self.by_column.position[at]].add(value)

        found = jax.vmap(column)(jnp.minimum(jnp.ravel(index), self.shape[1] - 1))
        return found.reshape(*jnp.shape(index), self.rows)

    def resident(self, members: np.ndarray) -> "Sparse":
        first, (_, position, value) = jax.device_get((self.first_strip, self.by_column))
        starts, ends, width = first[members], first[(members + 1).clip(max=self.shape[1])], value.shape[-1]
        bounds = np.append(0, np.cumsum(ends - starts))
        strips = np.repeat(starts - bounds[:-1], ends - starts) + np.arange(bounds[-1])
        values, rows = (table.reshape(-1, width)[strips].ravel() for table in (value, position))
        X = scipy.sparse.csc_array((values, rows, bounds * width), (self.rows, len(members)))
        X.eliminate_zeros()
        # One width and one rounded number of strips, so that most working sets share a program.
        most = round_up(X.nnz // RESIDENT_WIDTH + max(X.shape), 1)
        (by_column, first_strip), (by_row, _) = (
            _cut(A, self.dtype, RESIDENT_WIDTH, most) for A in (X, X.tocsr())
        )
        return jax.device_put(Sparse(by_column, by_row, first_strip, self.rows, self.longest * WIDEST))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        def terms(position: Array, value: Array) -> Array:
            return weights[position][:, None] * jnp.stack([value, *banded_squares(value)], axis=-1)

        sums = self.by_column.totals(terms, self.shape[1], (4,))
        return sums[:, 0], banded_root(sums[:, 1:])


def sparse_design(
    X: Any, dtype: Any, uses: np.ndarray | None, shape: tuple[int, int]
) -> tuple[Sparse, np.ndarray]:
    """Put a SciPy matrix on the device, with the origin (D,) subtracted from the rows that have `uses`.

    A column that is at least half zeros has a mean no larger than its standard deviation, so centring it
    inside products loses no digits. Any other is shifted by its median, which at most doubles its entries.
    """
    X = scipy.sparse.csc_array(X, dtype=np.promote_types(X.dtype, dtype), copy=True)
    X.sum_duplicates()
    origin = np.zeros(X.shape[1])
    if uses is not None and uses.any():
        present, typical = uses > 0, uses == uses.max()
        full = np.flatnonzero((X != 0).T @ typical.astype(np.int64) > typical.sum() / 2)
        origin[full] = np.median(X[:, full][typical].toarray(), axis=0)
        origin = np.where(np.isfinite(origin), origin, 0).astype(X.dtype)
        X = (X - scipy.sparse.csc_array(present[:, None]) @ scipy.sparse.csc_array(origin[None])).tocsc()
    X.resize(shape)
    by_column, first_strip = _cut(X, dtype)
    longest = round_up(np.diff(first_strip).max(), 2, 8)
    design = Sparse(by_column, _cut(X.tocsr(), dtype)[0], first_strip, X.shape[0], longest)
    return jax.device_put(design), pad_to(origin.astype(np.float64), shape[1:])


def _cut(X: Any, dtype: Any, width: int = 0, strips: int = 0) -> tuple[Strips, Any]:
    """The strips of a compressed matrix's lines, and the first strip of each line. 0 chooses a size."""
    lengths = np.diff(X.indptr)
    # At most half of a typical line, so that padding adds less than half.
    width = width or 2 ** int(np.log2(np.clip(X.nnz / max(1, np.count_nonzero(lengths)) / 2, 1, WIDEST)))
    counts = -(-lengths // width)
    first = np.append(0, np.cumsum(counts))
    # Rounded, so that similar matrices share their programs.
    strips = strips or round_up(first[-1], 3, 2**13 // width)
    size = min(strips, hardware().sparse_block // width)
    shape = (-(-strips // size), size, width)

    line, position, value = np.zeros(shape[:2], np.int32), np.zeros(shape, np.int32), np.zeros(shape, dtype)
    line.ravel()[: first[-1]] = np.repeat(np.arange(len(lengths)), counts)
    place = np.repeat(first[:-1] * width - X.indptr[:-1], lengths) + np.arange(X.nnz)
    position.ravel()[place], value.ravel()[place] = X.indices, cast(X.data, dtype)
    tables: Any = (line, position, value)
    return Strips(*tables), first.astype(np.int32)
