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

from sparsejax.core.arguments import Matrix, check_choice
from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import is_traced, kernel
from sparsejax.core.fitting import fit_path
from sparsejax.core.linalg import divide
from sparsejax.core.preparing import prepare
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.dispatch import solve_dense_path
from sparsejax.engines.convex.solver import ConvexSolver
from sparsejax.engines.convex.squared import SquaredLoss
from sparsejax.engines.convex.structured import GroupNorms
from sparsejax.engines.convex.task import Limits, Task, penalized_task
from sparsejax.engines.convex.window import Record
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
    return fit_path(GroupSolver(alphas, max_size, init, tol, max_steps, leaders, standardize), data)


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
class GroupSolver(ConvexSolver):
    """The group lasso, with the `leaders` that `group_leaders` finds."""

    leaders: np.ndarray
    standardize: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("standardize", self.standardize, (True, False))

    def solve(self, batch: Batch, grid: Any) -> LassoPath:
        return LassoPath(**self.fields(batch, grid), alphas=grid)

    def run(self, batch: Batch, tasks: Task, start: Array | None) -> Record:
        return solve_dense_path(batch.design, tasks, start, sparse=True)

    def tasks(self, batch: Batch, grid: Any) -> Task:
        return _pose(
            batch.problems, grid, *self._groups(batch.data), bool(self.standardize), self.limits(batch)
        )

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
    return penalized_task(problem, SquaredLoss(), GroupNorms(leader, weight[:, None]), alphas, limits)
