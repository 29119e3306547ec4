"""The lasso and the elastic net, for every loss."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, shaped
from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import kernel
from sparsejax.core.fitting import fit_path
from sparsejax.core.preparing import prepare
from sparsejax.core.result import Path, result
from sparsejax.data.tables import as_array, is_traced
from sparsejax.engines.convex.dispatch import solve_dense_path, solve_path
from sparsejax.engines.convex.posing import Bounds, Groups, Shrinkage, pose_tasks
from sparsejax.engines.convex.solver import ConvexSolver, any_grid, engine_design
from sparsejax.engines.convex.task import Task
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
    offset: ArrayLike | None = None,
    event: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
) -> LassoPath:
    """Fit the lasso or the elastic net at every α, with a certificate for each.

    With f the penalty factors, each point minimises

        RSS / 2N + α Σ f_j (l1_ratio |β_j| + (1 − l1_ratio) β_j² / 2).

    Args:
        X: (N, D).
        y: (N,), or (N, T) for T separate problems. See `loss`.
        alphas: a scalar, (L,) or (T, L), in any order. By default, 100 from the largest useful one down to
            0.01 of it, or to 0.001 if N > D. For the squared loss, 0 is least squares, solved directly.
        l1_ratio: from 0 (ridge) to 1 (lasso).
        penalty_factor: (D,), not rescaled. 0 leaves a feature unpenalised and inf excludes it.
        positive: whether coefficients must be at least 0. Kept columns are exempt.
        standardize: whether to penalise each β_j times its column's standard deviation. The result is in
            the caller's units either way.
        loss: "squared", or a mean negative log-likelihood in place of RSS / 2N. For "logistic", y is 0 or 1,
            or a proportion. For "poisson" it is a count. For "cox" it is a time, and there is no intercept.
            For "multinomial" it is (N, K) indicators or counts, and |β_j| is the 2-norm over the K classes.
        solver: "cd" (coordinate descent), "proximal" (matrix products only) or "auto".
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model and never penalised.
        fit_intercept: whether to fit an intercept.
        max_size: a point that needs more features gets `Status.MAX_SIZE`, and the path ends soon after.
        init: an earlier result of the same shapes to start from.
        tol: bound on `gap`.
        max_steps: a point that needs more steps gets `Status.MAX_STEPS`.
        offset: (N,), added to the linear predictor; (N, K) for "multinomial".
        event: (N,) for "cox": true where the time is the event's, and false where it is censored.
        lower, upper: bounds on the coefficients, scalars or (D,), with 0 between them. Kept columns are
            exempt.

    >>> import sparsejax as sj
    >>> path = sj.lasso_path([[0], [2], [4], [6]], [1, 5, 9, 13], [10, 0.5])
    >>> [round(float(slope), 2) for slope in path.coef[:, 0]]
    [0.0, 1.9]
    """
    options = (l1_ratio, penalty_factor, positive, standardize, solver, lower, upper)
    method = LassoSolver(alphas, max_size, init, tol, max_steps, *options)
    data = prepare(X, y, sample_weight, keep, fit_intercept, loss=loss, offset=offset, event=event)
    return fit_path(method, method.adapt(data))


@dataclasses.dataclass(frozen=True)
class LassoSolver(ConvexSolver):
    """The lasso, or with `leaders` the group lasso, for data that have been through `adapt`."""

    l1_ratio: Any = 1.0
    penalty_factor: Any = None
    positive: bool = False
    standardize: bool = False
    solver: str = "auto"
    lower: Any = None
    upper: Any = None
    leaders: np.ndarray | None = None  # The first column of each column's group.
    l1_share: Any = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("positive", self.positive, (True, False))
        check_choice("standardize", self.standardize, (True, False))
        check_choice("solver", self.solver, ("auto", "cd", "proximal"))
        for name, zero in {"l1_ratio": "ridge", "l1_share": "group lasso"}.items():
            share = shaped(name, getattr(self, name), np.float32, ())
            if not is_traced(share) and not 0 <= float(share) <= 1:
                raise ValueError(
                    f"{name} is {getattr(self, name)}. Pass a number from 0 ({zero}) to 1 (lasso)."
                )

    @property
    def bounded(self) -> bool:
        return bool(self.positive) or self.lower is not None or self.upper is not None

    def adapt(self, data: Data) -> Data:
        """Check the options against the data, and count the unpenalised columns among the kept ones."""
        self._check_structure(data)
        if self.penalty_factor is None or self.bounded:
            return data
        factor = data.by_feature("penalty_factor", self.penalty_factor)
        factor = shaped("penalty_factor", factor, data.design.dtype, data.shape[1:])
        if not is_traced(factor):
            return dataclasses.replace(
                data, kept=np.union1d(data.kept, np.flatnonzero(np.asarray(factor) == 0))
            )
        # Any more than this many are left to the solver, which is right but slower.
        size = min(len(factor), TRACED_UNPENALIZED)
        zeros = jnp.flatnonzero(factor == 0, size=size, fill_value=data.design.shape[1])
        return dataclasses.replace(data, kept=jnp.concatenate([data.kept, zeros]))

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is not None:
            return super().grid(batch)
        # No α empties a ridge fit. As in glmnet, its path starts where that of l1_ratio = 0.001 would.
        return self.default_grid(
            engine_design(batch), self.tasks(batch, any_grid(batch), least_l1_ratio=1e-3)
        )

    def solve(self, batch: Batch, grid: Any) -> LassoPath:
        fields = self.fields(batch, grid)
        if self.lower is not None or self.upper is not None:
            fields["coef"] = _within(fields["coef"], self._bounds(batch), batch.problems.scale)
        return LassoPath(**fields, alphas=grid)

    def run(self, batch: Batch, tasks: Task, start: Array | None) -> Record:
        quadratic, design = batch.data.family.quadratic, engine_design(batch)
        if self.leaders is not None or batch.data.classes:
            return solve_dense_path(design, tasks, start, sparse=True)
        may_try = self.solver == "auto" and quadratic and batch.stacked and not batch.sharp
        return solve_path(design, tasks, start, may_try, batch.same_rows)

    def unpenalized_columns(self, tasks: Task) -> Array | None:
        if self.bounded or not tasks.loss.shares_gram:
            return None
        return tasks.penalty.upper if self.leaders is None else tasks.problem.scale

    def tasks(self, batch: Batch, grid: Any, least_l1_ratio: float = 0) -> Task:
        data, dtype = batch.data, batch.design.dtype
        grouped = self.leaders is not None or data.family.has_classes
        ratio = shaped("l1_ratio", self.l1_ratio, dtype, ()).clip(least_l1_ratio or -1)
        shrinkage = Shrinkage(
            factor=batch.per_feature("penalty_factor", self.penalty_factor, 1),
            l1_ratio=None if grouped and _is(1, ratio) else ratio,
            standardize=bool(self.standardize),
            direct=data.family.quadratic and not self.bounded,
        )
        outcome = None if data.family.quadratic else data.outcome(batch.targets)
        structure = self._groups(data) if grouped else self._bounds(batch)
        # "proximal" is the faster on a CPU at every shape, and launches fewer kernels on an accelerator.
        method = "proximal" if self.solver == "auto" else self.solver
        return pose_tasks(
            batch.problems, data.family, outcome, grid, shrinkage, structure, self.limits(batch), method
        )

    def _bounds(self, batch: Batch) -> Bounds:
        def each(name: str, value: Any, default: float) -> Any:
            if value is not None and not isinstance(value, Mapping) and np.ndim(value) == 0:
                value = as_array(name, value) * np.ones(batch.data.shape[1], np.float32)
            return batch.per_feature(name, value, default)

        lower, upper = each("lower", self.lower, -np.inf), each("upper", self.upper, np.inf)
        if not is_traced((lower, upper)) and not (np.all(lower <= 0) and np.all(upper >= 0)):
            raise ValueError(
                "The bounds must allow 0. Pass a lower of at most 0, and an upper of at least 0."
            )
        return Bounds(lower.clip(0) if self.positive else lower, upper)

    def _groups(self, data: Data) -> Groups:
        """A column of padding is alone in its group, as is every column if there are only classes."""
        given = np.zeros(0, np.int32) if self.leaders is None else self.leaders
        leaders = np.append(given, np.arange(len(given), data.design.shape[1], dtype=np.int32))
        counted = leaders if self.leaders is None else np.delete(leaders, data.kept)
        share = shaped("l1_share", self.l1_share, data.design.dtype, ())
        return Groups(
            leaders, np.bincount(counted, minlength=len(leaders))[leaders], None if _is(0, share) else share
        )

    def _check_structure(self, data: Data) -> None:
        if self.leaders is not None and len(self.leaders) != data.shape[1]:
            raise ValueError(
                f"feature_groups has {len(self.leaders)} labels, but X has {data.shape[1]} columns. "
                "Pass one label for each column."
            )
        if self.leaders is not None and self.penalty_factor is not None:
            raise ValueError("A group has one penalty, so penalty_factor cannot apply. Drop it, or use keep.")
        if (self.leaders is not None or data.classes) and (self.bounded or self.solver == "cd"):
            raise ValueError(
                "The penalty on a group, or on a feature's classes, takes no bounds and no coordinate "
                "descent. Drop lower, upper, positive and solver='cd'."
            )
        if data.classes and not _is(0, self.l1_share):
            raise ValueError("A multinomial feature is in or out for all classes. Drop l1_share.")


def _is(number: float, value: Any) -> bool:
    """Whether a value is known to be that number."""
    return not is_traced(value) and bool(np.asarray(value) == number)


@kernel()
def _within(coef: Array, bounds: Bounds, scale: Array) -> Array:
    """Undo any rounding past a bound, which the change of units may have caused."""
    return jnp.where(scale[:, None] > 0, jnp.clip(coef, *bounds), coef)
