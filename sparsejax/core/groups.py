"""Groups of columns: sums over each, and an orthonormal basis for each.

Groups of like size are the rows of one table, so a sum is a gather. A scatter is several times slower.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.linalg import divide, epsilon, map_blocks, matmul, root
from sparsejax.core.problem import Problem

SMALLEST_TABLE = 32  # Entries.
GATHERED_ENTRIES = 2**17  # Of X, at a time and for each problem, so that they stay in the cache.
# What the columns before it leave of a column, in squared length. Below the first, in machine epsilons, it is
# rounding error. Below the second, times ε^(2/3), scaling it up to unit length would leave too few digits.
ROUNDING_LEVEL, LEAST_LEFT = 50, 2.5


class Groups(NamedTuple):
    """G groups that divide D columns among them. They go in the order of the tables, and some are empty."""

    tables: tuple[Array, ...]  # Each (groups, width) holds columns, and then D for padding.
    group: Array  # (D,) each column's.
    place: Array  # (D,) where each column is, in the tables laid end to end.

    @classmethod
    def of(cls, labels: np.ndarray, features: int) -> "Groups":
        """From whole numbers for the first columns. Any others, up to `features`, are alone."""
        labels = np.append(labels, labels.max() + 1 + np.arange(features - len(labels)))
        _, label, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        columns, starts = np.argsort(label, kind="stable"), np.cumsum(sizes) - sizes
        kinds, tables = np.ceil(np.log2(sizes)), []  # Padding then at most doubles a table.
        for kind in np.unique(kinds):
            own, steps = kinds == kind, np.arange(sizes[kinds == kind].max())
            listed = columns.take(starts[own, None] + steps, mode="clip")
            table = np.where(steps < sizes[own, None], listed, features).astype(np.int32)
            # Empty groups are added, so that groupings which are nearly alike share their programs.
            rows = round_up(len(table), 5, max(1, SMALLEST_TABLE // len(steps)))
            tables.append(pad_to(table, (rows, len(steps)), features))
        place = np.argsort(np.concatenate([table.ravel() for table in tables]), kind="stable")[:features]
        widths = np.concatenate([np.full(len(table), table.shape[1]) for table in tables])
        group = np.repeat(np.arange(len(widths)), widths)[place]
        return cls(tuple(tables), group.astype(np.int32), place.astype(np.int32))  # type: ignore[arg-type]

    def counted(self, values: Any) -> np.ndarray:
        """`total`, for a vector (D,) in NumPy."""
        return np.bincount(self.group, values, sum(map(len, self.tables)))

    def gathered(self, values: Array) -> list[Array]:
        """From (D, ...) to (groups, width, ...) for each table, with zeros for padding."""
        return [jnp.take(values, table, axis=0, fill_value=0) for table in self.tables]

    def total(self, values: Array) -> Array:
        """From (D, ...) to each group's sum: (G, ...)."""
        return jnp.concatenate([part.sum(axis=1) for part in self.gathered(values)])

    def times(self, blocks: tuple[Array, ...], vector: Array, transposed: bool = False) -> Array:
        """The product of a block-diagonal matrix with a `vector` (D,)."""
        parts = [
            (matmul(part[:, None], block) if transposed else matmul(block, part[..., None])).ravel()
            for block, part in zip(blocks, self.gathered(vector), strict=True)
        ]
        return jnp.concatenate(parts)[self.place]


class Bases(NamedTuple):
    """One problem's. With M the block-diagonal `mixing`, each group's columns of X Mᵀ are orthonormal."""

    mixing: tuple[Array, ...]  # (groups, width, width) for each table.
    unmixing: tuple[Array, ...]  # From coefficients on the columns to those on the basis.
    novel: Array  # (D,) false for a column that those before it in its group span. Its basis vector is 0.
    precise: Array  # False if one that counts as spanned is so only to within the dtype's digits.


def orthonormal_bases(design: Design, problem: Problem, groups: Groups) -> Bases:
    """It reads each column of X once."""

    def grams(table: Array) -> Array:
        columns = problem.padded_columns(design, table.ravel()).reshape(*table.shape, -1)
        return matmul(columns, columns.mT)

    mixing, unmixing, precise = [], [], jnp.bool_(True)
    for table, free in zip(groups.tables, groups.gathered(problem.free), strict=True):
        if table.shape[1] == 1:  # Columns already have unit length.
            gram = block = free[..., None].astype(design.dtype)
        else:
            gram = map_blocks(grams, table, max(1, GATHERED_ENTRIES // (design.shape[0] * table.shape[1])))
            block, has_digits = jax.vmap(_inverse_factor)(gram)
            precise &= has_digits.all()
        mixing.append(block)
        unmixing.append(matmul(block, gram))
    novel = jnp.concatenate([(block != 0).any(axis=2).ravel() for block in mixing])[groups.place]
    return Bases(tuple(mixing), tuple(unmixing), novel, precise)


def _inverse_factor(gram: Array) -> tuple[Array, Array]:
    """Gram-Schmidt from a Gram matrix. Unlike an eigenvector, it has derivatives wherever the rank holds."""

    def extend(k: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        mixing, precise = found
        recipe = (jnp.arange(len(gram)) == k) - matmul(matmul(mixing, gram[k]), mixing)
        left = matmul(matmul(gram, recipe), recipe)
        share = left / jnp.sum(recipe**2)
        is_novel = share > LEAST_LEFT * epsilon(gram) ** (2 / 3)
        precise &= is_novel | (share < ROUNDING_LEVEL * epsilon(gram))
        return mixing.at[k].set(recipe * divide(1.0, root(is_novel * left))), precise

    return lax.fori_loop(0, len(gram), extend, (jnp.zeros_like(gram), jnp.bool_(True)))
