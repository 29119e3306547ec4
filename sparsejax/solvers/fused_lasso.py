"""The fused lasso (Tibshirani, Saunders, Rosset, Zhu and Knight, JRSS B 67, 2005)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, as_array, check_choice, check_limits
from sparsejax.core.batch import Batch, Data, largest, prepare
from sparsejax.core.compiling import kernel
from sparsejax.core.fitting import fit_path
from sparsejax.core.lanes import is_traced
from sparsejax.core.limits import Limits
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.core.status import Status
from sparsejax.solvers import fused_descent, fused_signal
from sparsejax.solvers.fused_chain import Points
from sparsejax.solvers.fused_optimum import Runs, make_runs
from sparsejax.solvers.fused_signal import Identity

GRID_POINTS = 50
GRID_DEPTH = 1e-3  # The last default alpha over the first.
SIGNAL_GRID_DEPTH = 1e-4  # A long signal is flat only at an alpha far above its noise.


@result
class FusedLassoPath(Path):
    """A `Path` whose `coef` is made of runs of exactly equal values.

    Attributes:
        alphas: (L,) penalties.
        gap: (L,) the duality gap, over the objective of the empty model. With no L1 term that model is flat.
        steps: (L,) steps taken, each of two products with X.
    """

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
    solver = Fused(alphas, l1_weight, max_size, init, tol, max_steps)
    if X is not None:
        return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))
    check_choice("fit_intercept", fit_intercept, (True, False))
    return fit_path(solver, prepare_signal(y, sample_weight, keep))


def prepare_signal(y: Any, sample_weight: Any, keep: Any, dtype: Any = None) -> Data:
    """`core.batch.prepare` for the identity design."""
    given, y = y, as_array("y", y)
    if y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(
            f"y has shape {y.shape}. With X=None, pass a signal (samples,) or (samples, targets)."
        )
    if keep is not None and np.size(keep):
        raise ValueError("keep names columns, but X is None. Drop keep, or pass a matrix.")
    dtype = np.dtype(dtype or jnp.result_type(jax.dtypes.canonicalize_dtype(y.dtype), jnp.float32))
    data = prepare(Identity(len(y), dtype), given, sample_weight, None, False, dtype)
    if is_traced(y):  # XLA would spend minutes folding sums over a million constant weights.
        return dataclasses.replace(data, weights=jax.lax.optimization_barrier(data.weights))
    return data


@dataclasses.dataclass(frozen=True)
class Fused:
    """The fused lasso as a `core.batch.Solver`."""

    alphas: Any
    l1_weight: Any
    max_size: int | None
    init: FusedLassoPath | None
    tol: float
    max_steps: int

    def __post_init__(self) -> None:
        check_limits(self.max_size, self.tol, self.max_steps)

    def grid(self, batch: Batch) -> Any:
        if self.alphas is not None:
            return batch.per_point("alphas", self.alphas)
        signal = isinstance(batch.design, Identity)
        models = (fused_signal if signal else fused_descent).pose(batch, self._l1_weight(batch))
        return _default_alphas(models.emptying, SIGNAL_GRID_DEPTH if signal else GRID_DEPTH)

    def solve(self, batch: Batch, grid: Any) -> FusedLassoPath:
        l1_weight = self._l1_weight(batch)
        valid = _valid(batch.problems, grid, l1_weight)
        init = None if self.init is None else batch.from_init(self.init, "coef", grid.shape[1])
        if isinstance(batch.design, Identity):
            solved = fused_signal.solve(fused_signal.pose(batch, l1_weight), grid, valid)
        else:
            models = fused_descent.pose(batch, l1_weight)
            limits = Limits(self.tol, self.max_steps, None, batch.sharp)
            solved = fused_descent.solve(batch, models, grid, valid, init, limits)
        return _finish(batch.problems, grid, valid, *solved, self.tol, self.max_size)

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
def _default_alphas(emptying: Array, depth: float) -> Array:
    first = jnp.where(emptying > 0, emptying, 1)  # With nothing to explain, any grid will do.
    return first[:, None] * depth ** jnp.linspace(0, 1, GRID_POINTS, dtype=emptying.dtype)


@kernel()
def _valid(problems: Problem, alphas: Array, l1_weight: Array) -> Array:
    usable = problems.valid & jnp.isfinite(l1_weight) & (l1_weight >= 0)
    return usable[:, None] & jnp.isfinite(alphas) & (alphas >= 0)


@kernel(static=("max_size",), donate=("points",))
def _finish(
    problems: Problem,
    alphas: Array,
    valid: Array,
    points: Points,
    intercept: Array,
    tol: float,
    max_size: int | None,
) -> FusedLassoPath:
    coef = points.coef
    valid &= jnp.isfinite(points.gap) & jnp.isfinite(coef).all(axis=-1)
    missed = jnp.where(alphas == 0, Status.ILL_CONDITIONED, Status.MAX_STEPS)  # α = 0 is solved directly.
    status = jnp.where(points.gap <= tol, Status.CONVERGED, missed)
    if max_size is not None:
        penalized = jnp.ones(coef.shape[-1], bool).at[problems.kept[0]].set(False)
        strength = jnp.abs(coef) * penalized
        status = jnp.where(jnp.count_nonzero(strength, axis=-1) > max_size, Status.MAX_SIZE, status)
        coef = jnp.where(largest(strength, max_size) | ~penalized, coef, 0)
    coef = jnp.where(valid[..., None], coef, 0)
    return FusedLassoPath(
        coef=coef,
        intercept=jnp.where(valid, intercept, 0),
        support=coef != 0,
        status=jnp.where(valid, status, Status.INVALID_INPUT).astype(jnp.int32),
        alphas=alphas,
        gap=jnp.where(valid, points.gap, 0),
        steps=points.steps,
    )
