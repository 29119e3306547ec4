"""What each column holds that the others do not: its residual on those that resemble it, or on them all.

A feature's debiased estimate is a regression on that residual, z. An error in another coefficient biases the
estimate in proportion to that column's correlation with z. Everything here belongs to the plain problem.
"""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import report
from sparsejax.core.problem import Problem, gram_rows, plain_columns, plain_product

MOST_LANES, FEWEST_LANES = 256, 16
BLOCK_ENTRIES = 2**22  # Of the lanes' residuals, or of their products with X.
SPANNED = 100  # In machine epsilons. A smaller squared length or eigenvalue is rounding error.

Residuals = Iterator[tuple[np.ndarray, np.ndarray]]  # Blocks of features (B,), and their z (B, N).


def on_neighbours(design: Design, problem: Problem, features: np.ndarray) -> Residuals:
    """By orthogonal matching pursuit, until no other column correlates with z more than chance allows.

    That bounds each estimate's bias beside its standard error (Zhang and Zhang, 2014). A lasso of the column
    at one penalty would not: where z is short, it leaves out columns that z still resembles. z is 0 for a
    column that the others span.
    """
    # The largest correlation among D unrelated columns. It is about √(2 ln D / N), but always below 1.
    chance = np.sqrt(1 - max(int(problem.free.sum()), 2) ** (-2 / float(problem.samples)))
    for block in _blocks(design, features):
        yield block, _pursue(design, problem, block, chance)
        report((block[-1] + 1) / design.shape[1])


def _pursue(design: Design, problem: Problem, features: np.ndarray, chance: float) -> np.ndarray:
    residuals, lanes = _padded(plain_columns, design, problem, features), np.arange(len(features))
    shortest, basis = np.sqrt(SPANNED * np.finfo(design.dtype).eps), list[np.ndarray]()
    for _ in range(np.count_nonzero(problem.root_weight)):
        lengths = np.linalg.norm(residuals[lanes], axis=1)
        residuals[lanes[lengths < shortest]] = 0
        nearest, product = _padded(_nearest, design, problem, features[lanes], residuals[lanes])
        going = (lengths >= shortest) & (product > chance * lengths)
        if not going.any():
            break
        lanes, basis = lanes[going], basis if going.all() else [vectors[going] for vectors in basis]
        # It correlates with z, which is orthogonal to the basis. So one sweep leaves it enough digits.
        novel = _padded(plain_columns, design, problem, nearest[going])
        for vectors in basis:
            novel -= _along(novel, vectors)
        basis.append(novel / np.linalg.norm(novel, axis=1, keepdims=True))
        residuals[lanes] -= _along(residuals[lanes], basis[-1])
    return residuals


@kernel()
def _nearest(design: Design, problem: Problem, features: Array, residuals: Array) -> tuple[Array, Array]:
    """For each residual, the other column that has the largest product with it, and that product."""
    products = jnp.abs(problem.correlate(design, residuals))
    products = jnp.where(jnp.arange(design.shape[1]) == features[:, None], 0, products)
    return products.argmax(axis=1), products.max(axis=1)


class AllColumns:
    """Least squares on every column, from the eigenvectors of their Gram matrix."""

    def __init__(self, design: Design, problem: Problem) -> None:
        self.design, self.problem, self.features = design, problem, np.flatnonzero(problem.free)
        gram = np.zeros((len(self.features), design.shape[1]))
        for block in _blocks(design, np.arange(len(gram))):
            gram[block] = _padded(gram_rows, design, problem, self.features[block])
        values, vectors = np.linalg.eigh(gram[:, self.features])
        rounding = np.finfo(design.dtype).eps
        is_null = values < SPANNED * rounding * values.max(initial=0)
        self.is_spanned = np.sum(vectors[:, is_null] ** 2, axis=1) > np.sqrt(rounding)
        self.whitener = vectors[:, ~is_null] / np.sqrt(values[~is_null])

    def basis(self) -> Iterator[np.ndarray]:
        """Blocks (B, N) of an orthonormal basis of the columns."""
        for block in _blocks(self.design, np.arange(self.whitener.shape[1])):
            yield self._combined(self.whitener.T[block])

    def residuals(self) -> Residuals:
        """Of each column on all the others, unless they span it."""
        for block in _blocks(self.design, np.flatnonzero(~self.is_spanned)):
            inverse = self.whitener[block] @ self.whitener.T
            diagonal = inverse[np.arange(len(block)), block]
            yield self.features[block], self._combined(inverse / diagonal[:, None])

    def _combined(self, coef: np.ndarray) -> np.ndarray:
        wide = np.zeros((len(coef), self.design.shape[1]), self.design.dtype)
        wide[:, self.features] = coef
        return _padded(plain_product, self.design, self.problem, wide)


def _along(vectors: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.einsum("bn,bn->b", vectors, units)[:, None] * units


def _blocks(design: Design, index: np.ndarray) -> list[np.ndarray]:
    size = FEWEST_LANES
    while 4 * size <= min(MOST_LANES, BLOCK_ENTRIES // max(design.shape)):
        size *= 4
    return [index[start : start + size] for start in range(0, len(index), size)]


def _padded(function: Any, design: Design, problem: Problem, *lanes: np.ndarray) -> Any:
    """Call a kernel with one of a few numbers of lanes, so that few programs compile."""
    count, size = len(lanes[0]), FEWEST_LANES
    while size < count:
        size *= 4
    found = function(design, problem, *(pad_to(part, (size, *part.shape[1:])) for part in lanes))
    return [np.array(part)[:count] for part in found] if isinstance(found, tuple) else np.array(found)[:count]
