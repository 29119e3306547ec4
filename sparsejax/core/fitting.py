"""The body of every path function."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.arguments import cast
from sparsejax.core.batch import Data, P, Solver
from sparsejax.core.compiling import kernel
from sparsejax.core.linalg import matmul
from sparsejax.core.status import Status


def fit_path(solver: Solver[P], data: Data) -> P:
    """Run a solver on every target: the body of each path function."""
    batch = data.batch()
    grid = solver.grid(batch)
    batch.require_room(grid.shape[1])
    path = solver.solve(batch, grid)
    origin, y_origin = cast(data.origin, data.design.dtype), cast(data.y_origin, data.design.dtype)
    return batch.with_fill(_present(path, origin, y_origin, single=not data.target_shape))


@kernel(static=("single",))
def _present(path: P, origin: Array, y_origin: Array, single: bool) -> P:
    intercept = path.intercept + y_origin[:, None] - matmul(path.coef, origin)
    intercept = jnp.where(path.status == Status.INVALID_INPUT, 0, intercept)
    path = dataclasses.replace(path, intercept=intercept)
    return jax.tree.map(lambda field: field[0], path) if single else path
