"""Single Best Replacement (Soussen, Idier, Brie and Duan, 2011), continued over a falling penalty."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_limit
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.result import result
from sparsejax.core.status import Status
from sparsejax.engines.preparing import prepare
from sparsejax.engines.subsets.path import Searched, describe, explore, price_of, size_limit
from sparsejax.engines.subsets.rules import GreedyRule
from sparsejax.solvers.greedy import Greedy, GreedyPath, SubsetSolver


@result
class SBRPath(GreedyPath):
    """A `GreedyPath` whose every converged point no single addition or removal improves.

    Attributes:
        alphas: (L,) the penalty for each selected feature.
    """

    _grid = "alphas"

    alphas: Array


def sbr_path(
    X: Matrix,
    y: ArrayLike,
    alphas: ArrayLike | None = None,
    *,
    max_size: int | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
) -> SBRPath:
    """Find a local minimum of rss / (2N) + alpha × size for each alpha, by adding and removing features.

    The search starts empty, at a penalty too high for any feature. It makes the best single addition or
    removal until none helps, then lowers the penalty until one does. One search thus serves every alpha,
    and the answer at one does not depend on which others were asked for.

    Args:
        X: (N, D). The units of its columns do not matter.
        y: (N,), or (N, T) for T separate problems.
        alphas: a scalar, (L,) or (T, L). By default there are `max_size + 1`, found by the search: row k is
            its last solution before one that has more than k features.
        max_size: by default, min(D − kept, N − 1 − kept, 100). An alpha that needs more features gets
            `Status.MAX_SIZE`.
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model.
        fit_intercept: whether to fit an intercept.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> bool((sj.sbr_path(X, y, 0.1).support[0] == (coef != 0)).all())
    True
    """
    return fit_path(SBR(alphas, max_size), prepare(X, y, sample_weight, keep, fit_intercept))


@dataclasses.dataclass(frozen=True)
class SBR(SubsetSolver):
    """SBR as a solver. Its default grid is of sizes: only the search can find the penalties."""

    alphas: Any
    max_size: int | None

    def __post_init__(self) -> None:
        check_limit("max_size", self.max_size)

    def grid(self, batch: Batch) -> Any:
        if self.alphas is None:
            return Greedy("sbr", None, self.max_size, None).grid(batch)
        return batch.per_point("alphas", self.alphas)

    def grid_ends(self, batch: Batch) -> np.ndarray:
        """From the penalty at which no feature pays."""
        return np.asarray(batch.problems.target_scale, float)[:, None] ** 2 / 2 * np.array([1, 1e-4])

    def solve(self, batch: Batch, grid: Any) -> SBRPath:
        limit = size_limit(batch, self.max_size)
        if self.alphas is None:
            return _up_to_sizes(*explore(batch, "sbr", limit), grid)
        return _at_alphas(*explore(batch, "sbr", limit, alphas=grid), grid)


@kernel()
@jax.vmap
def _at_alphas(rule: GreedyRule, outcome: Searched, alphas: Array) -> SBRPath:
    lowest = outcome.prices.lowest
    solves = jnp.isfinite(lowest) & (lowest <= price_of(rule.problem, alphas)[:, None])
    solved = solves.any(axis=1)
    rows = jnp.where(solved, jnp.argmax(solves, axis=1), jnp.sum(outcome.log.size >= 0) - 1)
    missed = jnp.where(outcome.finished, Status.MAX_SIZE, Status.MAX_STEPS)
    status = jnp.where(solved, Status.CONVERGED, missed)
    status = jnp.where(jnp.isfinite(alphas) & (alphas >= 0), status, Status.INVALID_INPUT)
    return SBRPath(alphas=alphas, **describe(rule.problem, outcome.log, rows, status))


@kernel()
@jax.vmap
def _up_to_sizes(rule: GreedyRule, outcome: Searched, sizes: Array) -> SBRPath:
    log, prices = outcome.log, outcome.prices
    stable = jnp.isfinite(prices.lowest)
    within = stable & (lax.cummax(jnp.where(stable, log.size, 0)) <= sizes[:, None])
    rows = jnp.max(jnp.where(within, jnp.arange(len(stable)), 0), axis=1)
    lowest, highest = prices.lowest[rows], prices.highest[rows]
    # The middle of its range is where a solution is safest from rounding. The empty model's has no top.
    price = (lowest + jnp.where(jnp.isfinite(highest), highest, 2 * lowest)) / 2
    alphas = jnp.where(rule.problem.valid, price * rule.problem.target_scale**2 / 2, 0)
    status = jnp.full_like(sizes, Status.CONVERGED)
    return SBRPath(alphas=alphas, **describe(rule.problem, log, rows, status))
