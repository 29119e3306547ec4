"""Least squares inside an ℓ1 ball."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.engines.convex.solver import ConvexSolver, limits_of
from sparsejax.engines.convex.task import Limits, Task, make_task
from sparsejax.engines.preparing import prepare
from sparsejax.losses.datafit import LeastSquares
from sparsejax.penalties.l1_ball import L1Ball


@result
class ConstrainedLassoPath(Path):
    """A `Path` with `bounds` (L,), and the `gap` and `steps` of a `LassoPath`."""

    _grid, _measure = "bounds", "gap"

    bounds: Array
    gap: Array
    steps: Array


def constrained_lasso_path(
    X: Matrix,
    y: ArrayLike,
    bounds: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: ConstrainedLassoPath | None = None,
    tol: float = 1e-4,
    max_steps: int = 10_000,
) -> ConstrainedLassoPath:
    """Minimise the RSS subject to Σ |β_j| ≤ bound, at every bound. Kept columns are outside the sum.

    `bounds` is a scalar, (L,) or (T, L). The other arguments are those of `lasso_path`.

    >>> import sparsejax as sj
    >>> path = sj.constrained_lasso_path([[0], [2], [4], [6]], [1, 5, 9, 13], [1.5, 10], tol=1e-6)
    >>> [round(float(slope), 2) for slope in path.coef[:, 0]]
    [1.5, 2.0]
    """
    solver = ConstrainedLasso(bounds, max_size, init, tol, max_steps)
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


@dataclasses.dataclass(frozen=True)
class ConstrainedLasso(ConvexSolver):
    """The constrained lasso, whose grid is of bounds."""

    denser = 1

    def grid(self, batch: Batch) -> Any:
        return batch.per_point("bounds", self.given_grid)

    def result(self, batch: Batch, grid: Any, fields: dict[str, Array]) -> ConstrainedLassoPath:
        return ConstrainedLassoPath(**fields, bounds=grid)

    def tasks(self, batch: Batch) -> Task:
        # Inside a wide ball the objective may reach 0, so that no gap is small beside it.
        limits = limits_of(batch, self.tol, self.max_steps, self.max_size, slack=1e30)
        return _make_tasks(batch.problems, limits)

    def unpenalized_columns(self, tasks: Task) -> None:
        return None


@kernel()
@jax.vmap
def _make_tasks(problem: Problem, limits: Limits) -> Task:
    ball = L1Ball(divide(problem.target_scale, problem.scale)[:, None])
    return make_task(problem, LeastSquares(), ball, limits)
