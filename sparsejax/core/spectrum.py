"""What products alone can tell of the eigenvalues of a matrix such as the samples' relationships."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.linalg
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem, weigh

LANES, MOST_LANES = 16, 64  # Vectors in a product. Sixteen cost about twice what one does.

Product = Callable[[np.ndarray], Any]  # A symmetric matrix times vectors (k, N).


@kernel()
def relate(design: Design, problem: Problem, vectors: Array) -> Array:
    """X Xᵀ times `vectors` (..., N), for the plain problem's X."""
    if not design.is_streamed:  # Its scales are applied one at a time, which keeps more range.
        return problem.multiply(design, problem.correlate(design, problem.project(vectors)))
    weighted, factors = weigh(problem.root_weight, problem.project(vectors)), divide(1.0, problem.scale) ** 2
    return problem.project(weigh(problem.root_weight, design.relate(weighted, factors, problem.mean)))


def in_blocks(function: Callable[[np.ndarray], Any], rows: np.ndarray, size: int) -> np.ndarray:
    """`function(rows)` in NumPy, for a kernel that is always given `size` rows so that it compiles once."""
    padded = np.concatenate([rows, np.zeros((-len(rows) % size, *rows.shape[1:]), rows.dtype)])
    parts = [wait(function(part)) for part in np.split(padded, len(padded) // size)]
    return np.concatenate(parts)[: len(rows)]


def random_signs(count: int, present: np.ndarray) -> np.ndarray:
    """(count, N), the same at every call. A row that is not `present` gets 0, and changes no other."""
    signs = np.zeros((count, len(present)))
    signs[:, present] = np.random.default_rng(0).choice([-1, 1], (present.sum(), count)).T
    return signs


def lanczos(times: Product, starts: np.ndarray, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """After each step, Gauss's nodes and weights (k, steps so far) for each of `starts` (k, N).

    For a start v of unit length, vᵀf(A)v is about Σ weight × f(node).
    """
    tridiagonal = np.zeros((len(starts), steps + 1, steps + 1))
    before = 0 * starts
    length = np.zeros(len(starts))
    vectors = starts / np.linalg.norm(starts, axis=1, keepdims=True).clip(1e-30)
    for step in range(steps):
        images = np.asarray(times(vectors.astype(starts.dtype)), float)
        along = np.einsum("kn,kn->k", images, vectors)
        rest = images - along[:, None] * vectors - length[:, None] * before
        length = np.linalg.norm(rest, axis=1)
        length *= length > 1e-5 * np.linalg.norm(images, axis=1)  # Or the start's span is exhausted.
        before, vectors = vectors, rest / np.where(length > 0, length, np.inf)[:, None]
        tridiagonal[:, step, step], tridiagonal[:, step + 1, step] = along, length
        nodes, mixing = np.linalg.eigh(tridiagonal[:, : step + 1, : step + 1])
        yield nodes, mixing[:, 0] ** 2


def leading_eigenpairs(
    times: Product, problem: Problem, count: int, width: int, max_steps: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of a matrix and their vectors (count, N), by block Lanczos on `width` vectors.

    It stops once each residual is within `tolerance` of its value.
    """
    present, dtype = np.asarray(problem.root_weight) > 0, problem.root_weight.dtype
    rows = len(present)
    block = np.random.default_rng(0).standard_normal((min(width, rows), rows)) * present
    basis, images = np.zeros((2, 0, rows))
    for _ in range(max_steps):
        for _ in range(2):  # The second projection removes the rounding error of the first.
            novel = block - (block @ basis.T) @ basis
            block = scipy.linalg.orth(novel.T, 1e-6).T[: present.sum() - len(basis)]
        if not len(block):
            break
        basis = np.vstack([basis, block])
        block = in_blocks(times, block.astype(dtype), min(width, MOST_LANES))
        images = np.vstack([images, block])
        values, mixing = np.linalg.eigh(images @ basis.T)
        values, mixing = values[::-1][:count], mixing.T[::-1][:count]
        residuals = mixing @ images - values[:, None] * (mixing @ basis)
        if np.all(np.linalg.norm(residuals, axis=1) <= tolerance * values):
            break
    return values, mixing @ basis
