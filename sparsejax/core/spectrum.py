"""The leading eigenvectors of the samples' relationship matrix, found with products alone."""

import numpy as np
import scipy.linalg
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.problem import Problem

LANES = 64


@kernel()
def relate(design: Design, problem: Problem, vectors: Array) -> Array:
    """X Xᵀ times `vectors` (..., N), for the plain problem's X."""
    return problem.multiply(design, problem.correlate(design, problem.project(vectors)))


def leading_eigenpairs(
    design: Design, problem: Problem, count: int, width: int, max_steps: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of X Xᵀ and their vectors (count, N), by block Lanczos on `width` vectors.

    It stops once each residual is within `tolerance` of its value. Each step is two passes over X.
    """
    rows = design.shape[0]
    present = np.asarray(problem.root_weight) > 0
    block = np.random.default_rng(0).standard_normal((min(width, rows), rows)) * present
    basis, images = np.zeros((2, 0, rows))
    for _ in range(max_steps):
        for _ in range(2):  # The second projection removes the rounding error of the first.
            block = scipy.linalg.orth((block - (block @ basis.T) @ basis).T, 1e-6).T[
                : present.sum() - len(basis)
            ]
        if not len(block):
            break
        lanes = min(width, LANES)
        padded = (
            np.pad(block, ((0, -len(block) % lanes), (0, 0))).astype(design.dtype).reshape(-1, lanes, rows)
        )
        block, basis = (
            np.vstack([wait(relate(design, problem, part)) for part in padded])[: len(block)],
            np.vstack([basis, block]),
        )
        images = np.vstack([images, block])
        values, mixing = np.linalg.eigh(images @ basis.T)
        values, mixing = values[::-1][:count], mixing.T[::-1][:count]
        if np.all(
            np.linalg.norm(mixing @ images - values[:, None] * (mixing @ basis), axis=1) <= tolerance * values
        ):
            break
    return values, mixing @ basis
