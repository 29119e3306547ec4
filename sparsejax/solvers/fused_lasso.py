"""The fused lasso (Tibshirani, Saunders, Rosset, Zhu and Knight, JRSS B 67, 2005)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice
from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.identity import Identity
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.memory import chunk_entries
from sparsejax.core.driver import fit_path
from sparsejax.core.plan import SHORT_STAGE, plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, finish, result
from sparsejax.core.solver import Iterative, Resumable
from sparsejax.core.stages import Stages, falling
from sparsejax.data.tables import as_array, is_traced
from sparsejax.engines.convex.solver import holds_zero, limits_of
from sparsejax.engines.convex.stopping import MARGIN
from sparsejax.engines.convex.window import Record
from sparsejax.engines.fused import regression, signal
from sparsejax.engines.fused.optimum import Runs, make_runs
from sparsejax.engines.preparing import prepare

GRID_POINTS = 50
GRID_DEPTH = 1e-3  # The last default alpha over the first.
SIGNAL_GRID_DEPTH = 1e-4  # A long signal is flat only at an alpha far above its noise.
SIGNAL_COPIES = 40  # A signal's scratch, in arrays of its length.


@result
class FusedLassoPath(Path):
    """A `Path` whose `coef` is made of runs of exactly equal values.

    Attributes:
        alphas: (L,) penalties.
        gap: (L,) the duality gap, over the objective of the empty model. With no L1 term that model is flat.
        steps: (L,) gradient steps, each of two products with X. A point that is found exactly takes none.
    """

    _grid, _measure, _attributes = "alphas", "gap", ("steps",)

    alphas: Array
    gap: Array
    steps: Array


def fused_lasso_path(
    X: Matrix | None,
    y: ArrayLike,
    alphas: ArrayLike | None = None,
    *,
    l1_weight: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: FusedLassoPath | None = None,
    tol: float = 1e-4,
    max_steps: int = 10000,
) -> FusedLassoPath:
    """Fit coefficients that are constant over runs of neighbouring columns, at every alpha.

    Each point minimises

        ‖y − intercept − X coef‖² / (2N) + alpha · (Σ |coef_{j+1} − coef_j| + l1_weight · Σ |coef_j|).

    Kept and constant columns are not in the chain: the columns on either side of one are neighbours.

    Args:
        X: (N, D), with its columns in order and in comparable units. None is the identity: y is a signal,
            `coef` is its fit, and there is no intercept. A sample of weight 0 takes the value before it.
        y: (N,), or (N, T) for T separate problems.
        alphas: a scalar, (L,) or (T, L). By default, 50 that fall from where the first jump appears.
        l1_weight: a scalar or (T,). Above 0, whole runs become exactly zero.
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are never penalised.
        fit_intercept: whether to fit an intercept.
        max_size: a point with more non-zero coefficients gets `Status.MAX_SIZE`.
        init: an earlier result of the same shapes to start from. A signal is solved directly, and needs none.
        tol: bound on `gap`.
        max_steps: a point that needs more steps gets `Status.MAX_STEPS`.

    >>> import sparsejax as sj
    >>> path = sj.fused_lasso_path(None, [1.0, 0.0, 5.0, 4.0], 0.25)
    >>> [round(float(value), 3) for value in path.coef[0]]
    [1.0, 1.0, 4.0, 4.0]
    """
    solver = Fused(alphas, max_size, init, tol, max_steps, l1_weight)
    if X is not None:
        return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))
    check_choice("fit_intercept", fit_intercept, (True, False))
    data = prepare_signal(y, sample_weight, keep)
    return fit_path(solver, data, chunk_entries(data.design) // (SIGNAL_COPIES * data.shape[0]))


def prepare_signal(y: Any, sample_weight: Any, keep: Any, dtype: Any = None) -> Data:
    """`prepare` for the identity design."""
    given, y = y, as_array("y", y)
    if y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(
            f"y has shape {y.shape}. With X=None, pass a signal (samples,) or (samples, targets)."
        )
    if keep is not None and np.size(keep):
        raise ValueError("keep names columns, but X is None. Drop keep, or pass a matrix.")
    dtype = np.dtype(dtype or jnp.result_type(jax.dtypes.canonicalize_dtype(y.dtype), jnp.float32))
    return prepare(Identity(len(y), dtype), given, sample_weight, None, False, dtype)


@dataclasses.dataclass(frozen=True)
class Fused(Resumable, Iterative):
    """The fused lasso as a solver."""

    l1_weight: Any

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is not None:
            return batch.per_point("alphas", self.given_grid)
        is_signal = isinstance(batch.design, Identity)
        engine, depth = (signal, SIGNAL_GRID_DEPTH) if is_signal else (regression, GRID_DEPTH)
        return _default_alphas(engine.set_up(batch, self._l1_weight(batch)).alpha_max, depth)

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        """A homotopy would have to start again at each stage, and a signal's points are found directly."""
        is_whole = isinstance(batch.design, Identity) or plan_for(batch.design).homotopy
        return falling(grid, GRID_POINTS if is_whole else SHORT_STAGE)

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[FusedLassoPath, Any]:
        """The `state` is the last point of the stage before."""
        l1_weight = self._l1_weight(batch)
        start = state if self.init is None else batch.from_init(self.init, "coef", grid.shape[1])
        if isinstance(batch.design, Identity):
            solved = signal.solve(batch, signal.set_up(batch, l1_weight), grid, self.tol)
        else:
            limits = limits_of(batch, self.tol / MARGIN, self.max_steps, None)
            may_hold_zero = is_traced(self.given_grid) or holds_zero(self.given_grid)
            solved = regression.solve(batch, l1_weight, grid, start, limits, may_hold_zero)
        path = _finish(*solved, grid, self.max_size)
        return path, np.asarray(path.coef)[:, -1:] if batch.staged and grid.shape[1] == SHORT_STAGE else None

    def optimum(self, batch: Batch, grid: Any) -> Runs:
        return make_runs(batch.problems, self._l1_weight(batch))

    def degrees(self, batch: Batch, path: FusedLassoPath) -> np.ndarray:
        """(P, L), the number of runs that are not zero (Tibshirani and Taylor, 2011)."""

        def runs(coef: np.ndarray) -> np.ndarray:
            return np.sum((coef != 0) & (np.diff(coef, prepend=coef[:, :1] * 0) != 0), axis=1)

        chains = zip(np.asarray(path.coef), np.asarray(batch.problems.scale) > 0, strict=True)
        return np.stack([runs(coef[:, free]) for coef, free in chains])

    def _l1_weight(self, batch: Batch) -> Any:
        return batch.per_target("l1_weight", self.l1_weight)


@kernel()
def _default_alphas(alpha_max: Array, depth: float) -> Array:
    first = jnp.where(alpha_max > 0, alpha_max, 1)  # With nothing to explain, any grid will do.
    return first[:, None] * depth ** jnp.linspace(0, 1, GRID_POINTS, dtype=alpha_max.dtype)


@kernel(static=("max_size",), donate=("records",))
def _finish(problems: Problem, records: Record, alphas: Array, max_size: int | None) -> FusedLassoPath:
    def one(problem: Problem, record: Record, alphas: Array) -> FusedLassoPath:
        fields = finish(problem, record.coef, record.status, max_size, gap=record.gap)
        return FusedLassoPath(**fields, alphas=alphas, steps=record.steps)

    return jax.vmap(one)(problems, records, alphas)
