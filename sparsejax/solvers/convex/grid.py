"""The two ends of a grid of penalties: where the default one runs, and α = 0."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.lanes import is_traced
from sparsejax.core.problem import Problem
from sparsejax.solvers.convex.window import Record, Task
from sparsejax.solvers.least_squares import Solution, least_squares

GRID_POINTS = 100


def falling_grid(problem: Problem, largest: Array) -> Array:
    """Geometric from `largest` down to 0.01 of it, or to 0.001 if N > D. With nothing to explain, from 1."""
    ratio = jnp.where(problem.samples > problem.free.sum(), 1e-3, 1e-2).astype(largest.dtype)
    return jnp.where(largest > 0, largest, 1) * ratio ** jnp.linspace(0, 1, GRID_POINTS, dtype=largest.dtype)


def unusable(problem: Problem, alphas: Array, direct: Any = True) -> Array:
    """The points that the engine skips: invalid ones, and α = 0 if that is solved `direct`ly."""
    return ~(problem.valid & jnp.isfinite(alphas) & (alphas >= 0)) | (direct & (alphas == 0))


def may_hold_zero(alphas: Any) -> bool:
    """Whether α = 0 may be on the caller's grid."""
    return alphas is not None and (is_traced(alphas) or not np.asarray(alphas).all())


def add_least_squares(design: Design, tasks: Task, alphas: Array, usable: Array, record: Record) -> Record:
    """Fill in the points at α = 0, on the `usable` (P, D) columns."""
    return _fill(tasks, alphas, least_squares(design, tasks.problem, usable, alphas), record)


@kernel()
@jax.vmap
def _fill(task: Task, alphas: Array, solution: Solution, record: Record) -> Record:
    direct = task.problem.valid & (alphas[task.order] == 0)
    return record._replace(
        coef=jnp.where(direct[:, None], solution.coef, record.coef),
        gap=jnp.where(direct, 0, record.gap),
        status=jnp.where(direct, solution.status, record.status),
    )
