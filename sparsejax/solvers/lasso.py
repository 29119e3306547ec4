"""The lasso and the elastic net, for squared and logistic loss."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, shaped
from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import is_traced, kernel
from sparsejax.core.family import FAMILIES, Family
from sparsejax.core.fitting import fit_path
from sparsejax.core.linalg import divide
from sparsejax.core.preparing import prepare
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.engines.convex.dispatch import solve_path
from sparsejax.engines.convex.newton import NewtonLoss
from sparsejax.engines.convex.penalties import ElasticNet
from sparsejax.engines.convex.solver import ConvexSolver, any_grid
from sparsejax.engines.convex.squared import SquaredLoss
from sparsejax.engines.convex.task import Limits, Task, penalized_task
from sparsejax.engines.convex.window import Record

TRACED_UNPENALIZED = 16


@result
class LassoPath(Path):
    """A `Path` whose points carry their certificates.

    Attributes:
        alphas: (L,).
        gap: (L,) the duality gap over the objective of the empty model, which has the intercept and every
            unpenalised column. The objective is within that much of its minimum.
        steps: (L,) sweeps or proximal steps taken.
    """

    alphas: Array
    gap: Array
    steps: Array


def lasso_path(
    X: Matrix,
    y: ArrayLike,
    alphas: ArrayLike | None = None,
    *,
    l1_ratio: ArrayLike = 1.0,
    penalty_factor: ArrayLike | None = None,
    positive: bool = False,
    standardize: bool = False,
    loss: str = "squared",
    solver: str = "auto",
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: LassoPath | None = None,
    tol: float = 1e-4,
    max_steps: int = 10_000,
) -> LassoPath:
    """Fit the lasso or the elastic net at every α, with a certificate for each.

    With f the penalty factors, each point minimises

        RSS / 2N + α Σ f_j (l1_ratio |β_j| + (1 − l1_ratio) β_j² / 2).

    Args:
        X: (N, D).
        y: (N,), or (N, T) for T separate problems. For the logistic loss, 0 or 1, or a proportion.
        alphas: a scalar, (L,) or (T, L), in any order. By default, 100 from the largest useful one down to
            0.01 of it, or to 0.001 if N > D. For the squared loss, 0 is least squares, solved directly.
        l1_ratio: from 0 (ridge) to 1 (lasso).
        penalty_factor: (D,), not rescaled. 0 leaves a feature unpenalised and inf excludes it.
        positive: whether coefficients must be at least 0. Kept columns are exempt.
        standardize: whether to penalise each β_j times its column's standard deviation. The result is in
            the caller's units either way.
        loss: "squared", or "logistic" for the mean log-loss in place of RSS / 2N.
        solver: "cd" (coordinate descent), "proximal" (matrix products only) or "auto".
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model and never penalised.
        fit_intercept: whether to fit an intercept.
        max_size: a point that needs more features gets `Status.MAX_SIZE`, and the path ends soon after.
        init: an earlier result of the same shapes to start from.
        tol: bound on `gap`.
        max_steps: a point that needs more steps gets `Status.MAX_STEPS`.

    >>> import sparsejax as sj
    >>> path = sj.lasso_path([[0], [2], [4], [6]], [1, 5, 9, 13], [10, 0.5])
    >>> [round(float(slope), 2) for slope in path.coef[:, 0]]
    [0.0, 1.9]
    """
    options = (l1_ratio, penalty_factor, positive, standardize, loss, solver)
    method = LassoSolver(alphas, max_size, init, tol, max_steps, *options)
    return fit_path(method, method.adapt(prepare(X, y, sample_weight, keep, fit_intercept)))


@dataclasses.dataclass(frozen=True)
class LassoSolver(ConvexSolver):
    """The lasso, for data that have been through `adapt`."""

    l1_ratio: Any = 1.0
    penalty_factor: Any = None
    positive: bool = False
    standardize: bool = False
    loss: str = "squared"
    solver: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("positive", self.positive, (True, False))
        check_choice("standardize", self.standardize, (True, False))
        check_choice("loss", self.loss, FAMILIES)
        check_choice("solver", self.solver, ("auto", "cd", "proximal"))
        ratio = shaped("l1_ratio", self.l1_ratio, np.float32, ())
        if not is_traced(ratio) and not 0 <= float(ratio) <= 1:
            raise ValueError(f"l1_ratio is {self.l1_ratio}. Pass a number from 0 (ridge) to 1 (lasso).")

    @property
    def family(self) -> Family:
        return FAMILIES[self.loss]

    def adapt(self, data: Data) -> Data:
        """Count the unpenalised columns among the kept ones, and give y back an origin that matters."""
        if not self.family.quadratic:
            y = data.y + data.y_origin[:, None].astype(data.y.dtype)
            data = dataclasses.replace(data, y=y, y_origin=0 * data.y_origin)
        if self.penalty_factor is None or self.positive:
            return data
        factor = data.by_feature("penalty_factor", self.penalty_factor)
        factor = shaped("penalty_factor", factor, data.design.dtype, data.shape[1:])
        if not is_traced(factor):
            return dataclasses.replace(
                data, kept=np.union1d(data.kept, np.flatnonzero(np.asarray(factor) == 0))
            )
        # Any more than this many are left to the solver, which is right but slower.
        size = min(len(factor), TRACED_UNPENALIZED)
        zeros = jnp.flatnonzero(factor == 0, size=size, fill_value=len(factor))
        return dataclasses.replace(data, kept=jnp.concatenate([data.kept, zeros]))

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is not None:
            return super().grid(batch)
        # No α empties a ridge fit. As in glmnet, its path starts where that of l1_ratio = 0.001 would.
        return self.default_grid(batch.design, self.tasks(batch, any_grid(batch), least_l1_ratio=1e-3))

    def solve(self, batch: Batch, grid: Any) -> LassoPath:
        return LassoPath(**self.fields(batch, grid), alphas=grid)

    def run(self, batch: Batch, tasks: Task, start: Array | None) -> Record:
        may_try = self.solver == "auto" and self.family.quadratic and not batch.sharp
        return solve_path(batch.design, tasks, start, may_try)

    def unpenalized_columns(self, tasks: Task) -> Array | None:
        return tasks.penalty.upper if self._is_direct() else None

    def _is_direct(self) -> bool:
        """Whether α = 0 would be plain least squares."""
        return self.family.quadratic and not self.positive

    def tasks(self, batch: Batch, grid: Any, least_l1_ratio: float = 0) -> Task:
        return _pose(
            batch.problems,
            self.family,
            None if self.family.quadratic else batch.data.y[batch.targets],
            grid,
            batch.per_feature("penalty_factor", self.penalty_factor, 1),
            shaped("l1_ratio", self.l1_ratio, batch.design.dtype, ()).clip(least_l1_ratio or -1),
            (bool(self.positive), bool(self.standardize), self._is_direct()),
            self.limits(batch),
            # It is the faster on a CPU at every shape, and launches fewer kernels on an accelerator.
            method="proximal" if self.solver == "auto" else self.solver,
        )


@kernel(static=("method",))
def _pose(
    problems: Problem,
    family: Family,
    y: Array | None,
    grid: Array,
    factor: Array,
    l1_ratio: Array,
    flags: tuple[bool, bool, bool],
    limits: Limits,
    method: str,
) -> Task:
    positive, standardize, direct = flags

    def pose(problem: Problem, y: Array | None, alphas: Array) -> Task:
        valid = problem.valid & jnp.all(factor >= 0) & (l1_ratio >= 0) & (l1_ratio <= 1)
        loss: SquaredLoss | NewtonLoss = SquaredLoss()
        if y is not None:
            counts = problem.root_weight > 0
            valid &= jnp.all(family.admits(y) | ~counts)
            loss = NewtonLoss(family, jnp.where(valid & counts, y, 0))
            problem = problem._replace(target_scale=jnp.ones_like(problem.samples))
        usable = valid & problem.free & (factor < jnp.inf)
        unit = jnp.where(usable, divide(problem.units(standardize), problem.scale), 0)
        weight = jnp.where(usable, factor, 0) * unit
        penalty = ElasticNet(
            l1=(l1_ratio * weight / jnp.where(problem.target_scale > 0, problem.target_scale, 1))[:, None],
            l2=((1 - l1_ratio) * weight * unit)[:, None],
            lower=jnp.where(usable & ~positive, -jnp.inf, jnp.zeros_like(unit))[:, None],
            upper=jnp.where(usable, jnp.inf, jnp.zeros_like(unit))[:, None],
            mostly_ridge=l1_ratio < 0.01,
        )
        return penalized_task(problem._replace(valid=valid), loss, penalty, alphas, limits, method, direct)

    return jax.vmap(pose)(problems, y, grid)
