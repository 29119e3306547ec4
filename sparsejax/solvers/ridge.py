"""Ridge regression."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, check_limit
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.memory import require_memory
from sparsejax.core.driver import fit_path
from sparsejax.core.linalg import divide
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, finish, result
from sparsejax.core.solver import Solver
from sparsejax.core.stages import Stages, falling
from sparsejax.core.status import Status
from sparsejax.engines.direct.least_squares import RidgeTask, Solution, solve_ridge
from sparsejax.engines.direct.optimum import Primal, ridge_optimum
from sparsejax.engines.preparing import prepare

GRID_POINTS = 100


@result
class RidgePath(Path):
    """A `Path` of ridge regressions.

    Attributes:
        alphas: (L,).
        degrees_of_freedom: (L,) the trace of the hat matrix, not counting the intercept and kept columns.
            For a sparse X with both sides over 2,048 it is estimated, to within about its square root.
    """

    _grid = "alphas"

    alphas: Array
    degrees_of_freedom: Array


def ridge_path(
    X: Matrix,
    y: ArrayLike,
    alphas: ArrayLike | None = None,
    *,
    standardize: bool = False,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
) -> RidgePath:
    """Minimise RSS + α‖coef‖² at every α, from one decomposition of X. This is scikit-learn's α.

    Args:
        alphas: a scalar, (L,) or (T, L). 0 gives the least-squares solution of least norm. By default, 100
            from where the fit is nearly flat to where it is nearly least squares.

    The other arguments are those of `lasso_path`.

    >>> import sparsejax as sj
    >>> path = sj.ridge_path([[0], [2], [4], [6]], [1, 5, 9, 13], [0, 20])
    >>> [round(float(slope), 3) for slope in path.coef[:, 0]]
    [2.0, 1.0]
    """
    data = prepare(X, y, sample_weight, keep, fit_intercept, shares=False)
    return fit_path(RidgeSolver(alphas, standardize, max_size), data)


@dataclasses.dataclass(frozen=True)
class RidgeSolver(Solver):
    """Ridge regression as a solver."""

    alphas: Any
    standardize: bool
    max_size: int | None

    def __post_init__(self) -> None:
        check_choice("standardize", self.standardize, (True, False))
        check_limit("max_size", self.max_size)

    def grid(self, batch: Batch) -> Any:
        if self.alphas is None:
            return _default_alphas(batch.problems, bool(self.standardize))
        return batch.per_point("alphas", self.alphas)

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        return falling(grid, GRID_POINTS)  # One decomposition serves them all.

    def solve(self, batch: Batch, grid: Any) -> RidgePath:
        rows, features = map(min, batch.data.shape, batch.design.shape)
        if "svd" in plan_for(batch.design).decompositions:
            require_memory(
                # The columns that are decomposed at once, and the decomposition's copy of them.
                2 * rows * min(features, 5 * rows),
                batch.design.dtype,
                f"Ridge regression on {rows:,} × {features:,} values",
                "Use the lasso with a small l1_ratio, which expands only the columns in use.",
            )
        ridges = _make_ridges(batch.problems, grid, bool(self.standardize))
        return _finish(ridges, solve_ridge(batch.design, ridges), grid, self.max_size)

    def optimum(self, batch: Batch, grid: Any) -> Primal:
        return ridge_optimum(batch, self.standardize, 1.0)

    def degrees(self, batch: Batch, path: RidgePath) -> Array:
        return path.degrees_of_freedom


def _lengths(problem: Problem, standardize: bool) -> Array:
    """Each column's length, in the units in which its coefficient is penalised."""
    return divide(problem.scale, problem.units(standardize))


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None))
def _default_alphas(problem: Problem, standardize: bool) -> Array:
    """From 100 times the sum of XᵀX's eigenvalues to a thousandth of its smallest diagonal entry."""
    squares = problem.samples * _lengths(problem, standardize) ** 2
    total = jnp.where(squares.any(), squares.sum(), 1)
    return jnp.geomspace(100 * total, jnp.min(jnp.where(squares > 0, squares, total)) / 1000, GRID_POINTS)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _make_ridges(problem: Problem, alphas: Array, standardize: bool) -> RidgeTask:
    valid = problem.valid & jnp.isfinite(alphas) & (alphas >= 0)
    lengths = _lengths(problem, standardize)
    unit = jnp.max(lengths)
    plain = jnp.where(valid, divide(divide(alphas / problem.samples, unit), unit), 1)
    return RidgeTask(problem, divide(lengths, unit), jnp.minimum(plain, jnp.finfo(unit.dtype).max / 4), valid)


@kernel(static=("max_size",))
def _finish(ridges: RidgeTask, solutions: Solution, grid: Array, max_size: int | None) -> RidgePath:
    def one(ridge: RidgeTask, solution: Solution, alphas: Array) -> RidgePath:
        status = jnp.where(ridge.wanted, solution.status, Status.INVALID_INPUT)
        fields = finish(ridge.problem, solution.coef, status, max_size)
        return RidgePath(**fields, alphas=alphas, degrees_of_freedom=solution.degrees)

    return jax.vmap(one)(ridges, solutions, grid)
