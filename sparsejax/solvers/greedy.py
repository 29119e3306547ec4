"""Orthogonal matching pursuit and forward selection."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, check_limit
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.memory import require_short_grid
from sparsejax.core.driver import fit_path
from sparsejax.core.problem import support_limits
from sparsejax.core.result import Path, result
from sparsejax.core.solver import Solver
from sparsejax.core.stages import Stages
from sparsejax.core.status import Status
from sparsejax.engines.preparing import prepare
from sparsejax.engines.subsets.optimum import Refit
from sparsejax.engines.subsets.path import Searched, describe, explore, largest_size, size_limit
from sparsejax.engines.subsets.rules import METHODS, GreedyRule, fits


@result
class GreedyPath(Path):
    """A `Path` of least-squares fits, each on a subset of the features.

    Attributes:
        size: (L,) how many features were selected. Kept columns do not count.
        rss: (L,) the weighted residual sum of squares.
    """

    _attributes: ClassVar[tuple[str, ...]] = ("size",)

    size: Array
    rss: Array


def omp_path(
    X: Matrix,
    y: ArrayLike,
    max_size: int | None = None,
    *,
    max_rss: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
) -> GreedyPath:
    """Orthogonal matching pursuit: add the column with the largest |x_jᵀr| / ‖x_j‖, refit, and repeat.

    Row k holds k features, and row 0 none. When nothing more can be added, later rows repeat the last.
    The intercept and kept columns are first projected out of y and of every column.

    Args:
        X: (N, D). The units of its columns do not matter.
        y: (N,), or (N, T) for T separate problems.
        max_size: the size of the last row. By default, min(D − kept, N − 1 − kept, 100).
        max_rss: a scalar or (T,). The result then has one row: the first model whose residual sum of
            squares is at most this, or else the last, with `Status.MAX_SIZE`.
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model.
        fit_intercept: whether to fit an intercept.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> bool((sj.omp_path(X, y, 5).support[3] == (coef != 0)).all())
    True
    """
    return fit_path(Greedy("omp", None, max_size, max_rss), prepare(X, y, sample_weight, keep, fit_intercept))


def forward_path(
    X: Matrix,
    y: ArrayLike,
    max_size: int | None = None,
    *,
    max_rss: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
) -> GreedyPath:
    """Forward selection: add the column that most lowers the refitted residual sum of squares, and repeat.

    With P the projection on the columns so far, that is the largest (x_jᵀr)² / ‖(I − P) x_j‖². The
    arguments and the result are those of `omp_path`.
    """
    solver = Greedy("forward", None, max_size, max_rss)
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


class SubsetSolver(Solver):
    """What the solvers of a `GreedyPath` have in common."""

    matrix_free = streams = True

    def optimum(self, batch: Batch, grid: Any) -> Refit:
        return Refit(batch.problems)

    def degrees(self, batch: Batch, path: GreedyPath) -> np.ndarray:
        """Each point's size, or NaN, which no criterion accepts, if the point is close to interpolating.

        A criterion's own limit comes from the sum of the weights, which repeated rows inflate.
        """
        limits = np.asarray(support_limits(batch.design, batch.problems))[:, None]
        return np.where(np.asarray(path.size) <= limits, path.size, np.nan)


@dataclasses.dataclass(frozen=True)
class Greedy(SubsetSolver):
    """Any greedy method as a solver whose grid is of sizes.

    SBR may pass through a size several times, and gives the best subset that it saw there.
    """

    denser = 1

    method: str
    sizes: np.ndarray | None  # By default, all of them.
    max_size: int | None
    max_rss: Any

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_limit("max_size", self.max_size)
        if self.max_size is not None and self.sizes is not None and self.sizes.max() > self.max_size:
            raise ValueError(
                f"size is {self.sizes.max()}, but max_size is {self.max_size}. Raise or drop max_size."
            )

    def grid(self, batch: Batch) -> np.ndarray:
        if self.sizes is not None:
            return batch.per_point("size", np.minimum(self.sizes, batch.data.shape[1])).astype(np.int32)
        limit = self._limit(batch)
        require_short_grid("max_size", limit if self.max_rss is None else 1)
        sizes = np.arange(0 if self.max_rss is None else limit, limit + 1, dtype=np.int32)
        return np.broadcast_to(sizes, (len(batch.targets), len(sizes)))

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        """The default limit on the size doubles. A search starts again at each stage, so they are few."""
        ends, most = [grid.shape[1]], largest_size(batch.data) + 1 if self.max_size is None else 0
        while ends[-1] < most:
            ends.append(min(2 * ends[-1] - 1, most))
        return Stages(np.tile(np.arange(ends[-1], dtype=grid.dtype), (len(grid), 1)), ends, ends[0])

    def solve(self, batch: Batch, grid: Any) -> GreedyPath:
        if self.max_rss is None:
            limit = max(self._limit(batch), int(grid.max())) if batch.staged else self._limit(batch)
            return _by_size(*explore(batch, self.method, limit), grid)
        max_rss = batch.per_target("max_rss", self.max_rss)
        return _by_rss(*explore(batch, self.method, self._limit(batch), max_rss=max_rss))

    def _limit(self, batch: Batch) -> int:
        limit = size_limit(batch, self.max_size)
        if self.sizes is None:
            return limit
        wanted = int(self.sizes.max())
        # SBR often finds its best subset of a size on the way back from a larger one.
        return max(wanted, limit) if self.method == "sbr" else wanted


@kernel()
@jax.vmap
def _by_size(rule: GreedyRule, outcome: Searched, sizes: Array) -> GreedyPath:
    log = outcome.log
    reached = jnp.minimum(sizes, jnp.max(log.size))
    rows = jnp.argmin(jnp.where(log.size == reached[:, None], log.rss, jnp.inf), axis=1)
    status = jnp.where(outcome.finished | (reached == sizes), Status.CONVERGED, Status.MAX_STEPS)
    return GreedyPath(**describe(rule.problem, log, rows, status))


@kernel()
@jax.vmap
def _by_rss(rule: GreedyRule, outcome: Searched) -> GreedyPath:
    missed = jnp.where(outcome.finished, Status.MAX_SIZE, Status.MAX_STEPS)
    status = jnp.where(fits(outcome.log.rss, rule.max_rss), Status.CONVERGED, missed)
    return GreedyPath(**describe(rule.problem, outcome.log, jnp.zeros(1, jnp.int32), status))
