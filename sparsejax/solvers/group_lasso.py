"""The group lasso (Yuan and Lin, JRSS B 68, 2006)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, check_limits
from sparsejax.core.batch import Batch, Data, prepare
from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.fitting import fit_path
from sparsejax.core.lanes import is_traced
from sparsejax.core.limits import Limits
from sparsejax.core.linalg import divide, root
from sparsejax.core.problem import Problem
from sparsejax.solvers.convex.dispatch import solve_dense_path
from sparsejax.solvers.convex.grid import (
    GRID_POINTS,
    add_least_squares,
    falling_grid,
    may_hold_zero,
    unusable,
)
from sparsejax.solvers.convex.optimum import Penalized
from sparsejax.solvers.convex.rounds import path_fields
from sparsejax.solvers.convex.squared import Squared
from sparsejax.solvers.convex.structured import GroupNorms
from sparsejax.solvers.convex.window import Task, make_task
from sparsejax.solvers.lasso import LassoPath


def group_lasso_path(
    X: Matrix,
    y: ArrayLike,
    feature_groups: Any,
    alphas: ArrayLike | None = None,
    *,
    standardize: bool = False,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: LassoPath | None = None,
    tol: float = 1e-4,
    max_steps: int = 10_000,
) -> LassoPath:
    """Select whole groups of columns: minimise RSS / 2N + α Σ_g √|g| ‖β_g‖ at every α.

    Args:
        feature_groups: (D,) each column's group. Any labels will do, in any order; under `jit` they are
            static. A kept column leaves its group, and does not count in |g|.
        max_size: a cap on the number of features, not of groups.

    The other arguments and the result are those of `lasso_path`.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> path = sj.group_lasso_path(X, [7, -1, 1, -7], ["ab", "ab", "c"], 0.5**0.5, tol=1e-6)
    >>> [round(float(slope), 2) for slope in path.coef[0]]
    [2.4, 3.2, 0.0]
    """
    data = prepare(X, y, sample_weight, keep, fit_intercept)
    leaders = group_leaders(data.by_feature("feature_groups", feature_groups))
    return fit_path(GroupSolver(leaders, alphas, standardize, max_size, init, tol, max_steps), data)


def group_leaders(feature_groups: Any) -> np.ndarray:
    """For each column, the first one that has the same label."""
    if is_traced(feature_groups):
        raise TypeError("feature_groups is traced. Close over it, or pass it as a tuple in static_argnames.")
    first: dict[Any, int] = {}
    try:
        labels = list(np.asarray(feature_groups) if isinstance(feature_groups, Array) else feature_groups)
        labels = [None if label is np.ma.masked else label for label in labels]
        leaders = [first.setdefault(label, column) for column, label in enumerate(labels)]
    except TypeError:
        raise TypeError(
            "feature_groups must be one label for each column, such as [0, 0, 1] or ['a', 'a', 'b'], "
            "and not lists of columns."
        ) from None
    for label, column in first.items():
        if label is None or not isinstance(label == label, bool | np.bool_) or label != label:
            raise ValueError(f"feature_groups is missing at column {column}. Give it a label of its own.")
    return np.array(leaders, np.int32)


@dataclasses.dataclass(frozen=True)
class GroupSolver:
    """The group lasso as a `core.batch.Solver`."""

    leaders: np.ndarray
    alphas: Any
    standardize: bool
    max_size: int | None
    init: LassoPath | None
    tol: float
    max_steps: int

    def __post_init__(self) -> None:
        check_limits(self.max_size, self.tol, self.max_steps)
        check_choice("standardize", self.standardize, (True, False))

    def grid(self, batch: Batch) -> Any:
        if self.alphas is not None:
            return batch.per_point("alphas", self.alphas)
        any_grid = np.ones((len(batch.targets), GRID_POINTS), batch.design.dtype)
        return _default_alphas(batch.design, self._tasks(batch, any_grid))

    def solve(self, batch: Batch, grid: Any) -> LassoPath:
        tasks = self._tasks(batch, grid)
        start = None if self.init is None else batch.from_init(self.init, "coef", grid.shape[1])
        record = solve_dense_path(batch.design, tasks, start, sparse=True)
        if may_hold_zero(self.alphas):
            record = add_least_squares(batch.design, tasks, grid, tasks.problem.free, record)
        return LassoPath(**path_fields(tasks, record, self.max_size), alphas=grid)

    def optimum(self, batch: Batch, grid: Any) -> Penalized:
        tasks = self._tasks(batch, grid)
        return Penalized(tasks.problem, tasks.loss, tasks.penalty)

    def _tasks(self, batch: Batch, grid: Any) -> Task:
        limits = Limits(self.tol, self.max_steps, self.max_size, batch.sharp)
        return _pose(batch.problems, grid, *self._groups(batch.data), bool(self.standardize), limits)

    def _groups(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The leader and the size of each column's group. A column of padding is alone in its own."""
        if len(self.leaders) != data.shape[1]:
            raise ValueError(
                f"feature_groups has {len(self.leaders)} labels, but X has {data.shape[1]} columns. "
                "Pass one label for each column."
            )
        leaders = np.append(self.leaders, np.arange(data.shape[1], data.design.shape[1], dtype=np.int32))
        return leaders, np.bincount(np.delete(leaders, data.kept), minlength=len(leaders))[leaders]


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None, None, None, None))
def _pose(
    problem: Problem, alphas: Array, leader: Array, size: Array, standardize: bool, limits: Limits
) -> Task:
    # The penalty is round only if a group's columns share a scale. That of the longest keeps all within 1.
    units = problem.units(standardize)
    longest = jax.ops.segment_max(jax.lax.stop_gradient(problem.scale / units), leader, len(leader))[leader]
    problem = problem._replace(scale=jnp.where(problem.free, longest * units, 0))
    weight = divide(jnp.sqrt(size.astype(longest.dtype)), longest)
    weight /= jnp.where(problem.target_scale > 0, problem.target_scale, 1)
    penalty = GroupNorms(leader, weight[:, None])
    return make_task(
        problem, Squared(), penalty, alphas, -alphas, unusable(problem, alphas), limits, "proximal"
    )


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0))
def _default_alphas(design: Design, task: Task) -> Array:
    problem, penalty = task.problem, task.penalty
    squares = jax.ops.segment_sum(
        problem.correlate(design, problem.target) ** 2, penalty.leader, design.shape[1]
    )
    return falling_grid(problem, jnp.max(divide(root(squares), penalty.weight[:, 0])))
