"""Ridge regression for a whole grid from one decomposition, and least squares as its limit.

The decomposition is the SVD of a triangular factor of X, built a block at a time: of its columns if X is
tall, of its rows if it is wide. Going through the Gram matrix would square the condition number.
"""

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.design import Design
from sparsejax.core.lanes import once
from sparsejax.core.linalg import divide, epsilon, inner, matmul
from sparsejax.core.problem import Problem

REFINEMENTS = 2


def solve_ridge(design: Design, problem: Problem, lengths: Array, alphas: Array) -> tuple[Array, Array]:
    """Minimise ‖y − Xb‖² + α Σ (b_j / lengths_j)² in the plain problem, for `alphas` (L,).

    A length of 0 excludes a feature, and α = 0 gives the least-squares solution of least penalty. Returns
    the coefficients (L, D) and the trace of the hat matrix (L,).
    """
    rows, features = design.shape
    primal = features <= rows
    # Longest first: the SVD then resolves short columns beside long ones.
    order = jnp.argsort(-lengths)
    if primal:
        factor = jnp.linalg.qr((problem.columns(design, order) * (lengths[order] > 0)[:, None]).T, mode="r")
        rank = _rank(
            jnp.linalg.svd(factor, compute_uv=False), rows
        )  # Judged with all columns at unit length.
        _, values, vectors = jnp.linalg.svd(factor * lengths[order])
        vectors = vectors[:, jnp.argsort(order)]
    else:
        _, values, vectors = jnp.linalg.svd(_row_factor(design, problem, lengths, order))
        rank = _rank(values, rows)
    squares = jnp.where(jnp.arange(len(values)) < rank, values**2, 0)
    gains = jnp.where(squares > 0, divide(1.0, squares + alphas[:, None]), 0)

    def apply_inverse(vector: Array) -> Array:
        return matmul(inner(vector, vectors) * gains, vectors)

    def refine(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        unknown, coef = state
        residual = problem.project(problem.target - problem.multiply(design, coef))
        if primal:
            step = apply_inverse(lengths * problem.correlate(design, residual) - alphas[:, None] * unknown)
            return unknown + step, coef + lengths * step
        step = problem.project(apply_inverse(residual - alphas[:, None] * unknown))
        return unknown + step, coef + lengths**2 * problem.correlate(design, step)

    start = (jnp.zeros_like(gains), jnp.zeros((len(alphas), features), design.dtype))
    return lax.fori_loop(0, 1 + REFINEMENTS, refine, start)[1], inner(gains, squares)


def solve_where(needed: Array, design: Design, problem: Problem, usable: Array) -> Array:
    """Least squares (D,) on the `usable` columns, at no cost unless it is `needed`, even under `vmap`."""

    def solve() -> Array:
        return solve_ridge(design, problem, usable.astype(design.dtype), jnp.zeros(1, design.dtype))[0][0]

    return once(needed, solve, jnp.zeros_like(problem.scale))


def _rank(values: Array, rows: int) -> Array:
    return jnp.sum(values > values[0] * epsilon(values) * max(16, rows**0.5))


def _row_factor(design: Design, problem: Problem, lengths: Array, order: Array) -> Array:
    """R (N, N) with RᵀR = X diag(lengths²) Xᵀ."""
    rows, features = design.shape
    size = min(features, max(4 * rows, 1024))
    blocks = jnp.pad(order, (0, -features % size), constant_values=features).reshape(-1, size)

    def absorb(factor: Array, index: Array) -> tuple[Array, None]:
        block = problem.columns(design, index) * jnp.take(lengths, index, fill_value=0)[:, None]
        return jnp.linalg.qr(jnp.concatenate([factor, block]), mode="r"), None

    return lax.scan(absorb, jnp.zeros((rows, rows), design.dtype), blocks)[0]
