"""Least squares inside an ℓ1 ball."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_limits
from sparsejax.core.batch import Batch, prepare
from sparsejax.core.compiling import kernel
from sparsejax.core.fitting import fit_path
from sparsejax.core.limits import Limits
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.solvers.convex.dispatch import solve_path
from sparsejax.solvers.convex.optimum import Constrained
from sparsejax.solvers.convex.penalties import L1Ball
from sparsejax.solvers.convex.rounds import path_fields
from sparsejax.solvers.convex.squared import Squared
from sparsejax.solvers.convex.window import Task, make_task


@result
class ConstrainedLassoPath(Path):
    """A `Path` with `bounds` (L,), and the `gap` and `steps` of a `LassoPath`."""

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
class ConstrainedLasso:
    """The constrained lasso as a `core.batch.Solver`."""

    bounds: Any
    max_size: int | None
    init: ConstrainedLassoPath | None
    tol: float
    max_steps: int

    def __post_init__(self) -> None:
        check_limits(self.max_size, self.tol, self.max_steps)

    def grid(self, batch: Batch) -> Any:
        return batch.per_point("bounds", self.bounds)

    def solve(self, batch: Batch, grid: Any) -> ConstrainedLassoPath:
        tasks = self._tasks(batch, grid)
        start = None if self.init is None else batch.from_init(self.init, "coef", grid.shape[1])
        record = solve_path(batch.design, tasks, start)
        return ConstrainedLassoPath(**path_fields(tasks, record, self.max_size), bounds=grid)

    def optimum(self, batch: Batch, grid: Any) -> Constrained:
        tasks = self._tasks(batch, grid)
        return Constrained(tasks.problem, tasks.loss, tasks.penalty)

    def _tasks(self, batch: Batch, grid: Any) -> Task:
        return _pose(batch.problems, grid, Limits(self.tol, self.max_steps, self.max_size, batch.sharp))


@kernel()
def _pose(problems: Problem, grid: Array, limits: Limits) -> Task:
    def pose(problem: Problem, bounds: Array) -> Task:
        ball = L1Ball(divide(problem.target_scale, problem.scale)[:, None])
        skip = ~(problem.valid & (bounds >= 0))
        return make_task(problem, Squared(), ball, bounds, bounds, skip, limits, "proximal")

    return jax.vmap(pose)(problems, grid)
