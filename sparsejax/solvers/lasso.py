"""The lasso and the elastic net, for every loss."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, shaped
from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.plan import Plan
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.data.tables import is_traced
from sparsejax.engines.convex.candidates import on_candidates
from sparsejax.engines.convex.exact.path import with_exact_steps
from sparsejax.engines.convex.path import plan_path, solve_stage
from sparsejax.engines.convex.refit import penalized, ranks_and_traces
from sparsejax.engines.convex.solver import ConvexSolver, default_alphas, limits_of
from sparsejax.engines.convex.task import Limits, Task, make_task
from sparsejax.engines.convex.window import Record
from sparsejax.engines.preparing import prepare
from sparsejax.losses.measured import datafit_of, require_finite_start
from sparsejax.losses.pilot import Learnt, with_parameter
from sparsejax.losses.quantile import Quantile
from sparsejax.penalties.concave import ConcavePenalty, as_shape
from sparsejax.penalties.options import PenaltyArrays, PenaltyOptions, make_penalty

LARGEST_COUNTED = 1024  # A larger support is taken to have as many degrees of freedom as features.
TRACED_UNPENALIZED = 16


@result
class LassoPath(Path):
    """A `Path` whose points carry their duality gaps.

    Attributes:
        alphas: (L,).
        gap: (L,) the duality gap over the objective of the empty model, which has the intercept and every
            unpenalised column. The objective is within that much of its minimum.
        steps: (L,) sweeps or proximal steps taken.
    """

    _grid, _measure, _attributes = "alphas", "gap", ("steps",)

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
    loss: str | Loss = "squared",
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
    strata: Any = None,
    entry: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    penalty: str | ConcavePenalty = "l1",
    concavity: ArrayLike | None = None,
) -> LassoPath:
    """Fit the lasso or the elastic net at every α, with the duality gap of each.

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
            or a proportion. For "poisson" and "negative_binomial" it is a count, for "gamma" a positive
            amount, and for a `Tweedie` an amount that may be 0. For "cox" it is a time, with no intercept.
            For "multinomial" it is (N, K) indicators or counts, and |β_j| is the 2-norm over the K classes.
            "multitask" is likewise the RSS of K targets that share a support. "huber", or a `Huber` with a
            threshold of your own, resists outliers in y. A `Quantile` fits that quantile of y.
        solver: "cd" (coordinate descent), "proximal" (matrix products only) or "auto".
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model and never penalised.
        fit_intercept: whether to fit an intercept.
        max_size: a point that needs more features gets `Status.MAX_SIZE`, and the path ends soon after.
        init: an earlier result of the same shapes to start from.
        tol: bound on `gap`.
        max_steps: a point that needs more steps gets `Status.MAX_STEPS`.
        offset: (N,), added to the linear predictor; (N, K) for "multinomial" and "multitask".
        event: (N,) for "cox": true where the time is the event's, and false where it is censored.
        strata: (N,) for "cox": labels of groups that each have their own baseline hazard. By default, one.
        entry: (N,) for "cox": the time after which each row is at risk. By default, from the start.
        lower, upper: bounds on the coefficients, scalars or (D,), with 0 between them. Kept columns are
            exempt.
        penalty: "l1"; or "mcp", "scad" or a `ConcavePenalty` to take the place of α |β_j|. Those are not
            convex, and each point is then a stationary point.
        concavity: "mcp" and "scad" leave a coefficient unshrunk past this multiple of α. None is 3 for "mcp"
            and 3.7 for "scad", on a likelihood's coefficients times its curvature at the empty model.

    >>> import sparsejax as sj
    >>> path = sj.lasso_path([[0], [2], [4], [6]], [1, 5, 9, 13], [10, 0.5])
    >>> [round(float(slope), 2) for slope in path.coef[:, 0]]
    [0.0, 1.9]
    """
    options = PenaltyOptions(
        l1_ratio=l1_ratio,
        penalty_factor=penalty_factor,
        standardize=standardize,
        positive=positive,
        lower=lower,
        upper=upper,
        shape=as_shape(penalty, concavity),
    )
    observed: dict[str, Any] = {"offset": offset, "event": event, "strata": strata, "entry": entry}
    data = prepare(X, y, sample_weight, keep, fit_intercept, loss=loss, **observed)
    return fit_path(LassoSolver(alphas, max_size, init, tol, max_steps, options, solver), data)


@dataclasses.dataclass(frozen=True)
class LassoSolver(ConvexSolver):
    """Any loss, with any penalty that `PenaltyOptions` describes."""

    penalty: PenaltyOptions = dataclasses.field(default_factory=PenaltyOptions)
    method: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("solver", self.method, ("auto", "cd", "proximal"))

    def adapt(self, data: Data) -> Data:
        if data.loss.has_outputs and not data.outputs:
            raise ValueError("y has one axis, but this loss fits several outputs. Pass (samples, outputs).")
        self.penalty.check(data, self.method)
        if isinstance(data.loss, Quantile):
            self._check_quantile(data.loss, data.design)
        data = self._with_unpenalized(data)
        require_finite_start(data)
        if not isinstance(data.loss, Learnt):
            return data
        options = PenaltyOptions(standardize=True, shape=as_shape("mcp", None))
        if self.penalty.penalty_factor is not None:  # Of the factors, only those that exclude apply.
            factor = data.per_feature("penalty_factor", self.penalty.penalty_factor, 1)
            where = jnp.where if is_traced(factor) else np.where
            options = options._replace(penalty_factor=where(factor == np.inf, np.inf, 1.0))
        return with_parameter(
            data, lambda last: LassoSolver(last.alphas, None, last, self.tol, self.max_steps, options)
        )

    def _check_quantile(self, loss: Quantile, design: Design) -> None:
        share = shaped("quantile", loss.quantile, design.dtype, ())
        if not is_traced(share) and not 0 < share < 1:
            raise ValueError(f"quantile is {loss.quantile}. Pass a number between 0 and 1, such as 0.9.")
        if self.penalty.shape is not None:
            raise ValueError(
                "A concave penalty is scaled by a curvature, and a quantile has none. Drop penalty."
            )
        if self.method == "cd":
            raise ValueError("Coordinate descent stalls at the quantile loss's kink. Drop solver.")
        if not design.has_columns:
            raise ValueError("The quantile loss reads columns, and the operator is too large. Pass a matrix.")

    def optimum(self, batch: Batch, grid: Any) -> Any:
        if batch.data.loss.has_kink:
            raise TypeError(
                "A quantile fit jumps as its penalty or its weights change, and has no derivatives. Pass its "
                "inputs through jax.lax.stop_gradient, or use loss='huber' or an expectile."
            )
        return super().optimum(batch, grid)

    def _with_unpenalized(self, data: Data) -> Data:
        """Unpenalised columns are counted among the kept ones."""
        if self.penalty.penalty_factor is None or self.penalty.bounded:
            return data
        factor = data.per_feature("penalty_factor", self.penalty.penalty_factor, 1)
        if not is_traced(factor):
            kept = np.union1d(data.kept, np.flatnonzero(np.asarray(factor) == 0))
            return dataclasses.replace(data, kept=kept)
        # Any more than this many are left to the solver, which is right but slower.
        most = min(len(factor), TRACED_UNPENALIZED)
        zeros = jnp.flatnonzero(factor == 0, size=most, fill_value=len(factor))
        return dataclasses.replace(data, kept=jnp.concatenate([data.kept, zeros]))

    def tasks(self, batch: Batch, least_l1_ratio: float = 0) -> Task:
        data, limits = batch.data, limits_of(batch, self.tol, self.max_steps, self.max_size)
        arrays = self.penalty.arrays(data, least_l1_ratio)
        return _make_tasks(batch.problems, batch.targets, data.loss, batch.outcome, arrays, limits)

    def default_grid(self, batch: Batch) -> Array:
        # No α empties a ridge fit. As in glmnet, its path starts where that of l1_ratio = 0.001 would.
        return default_alphas(batch.design, self.tasks(batch, least_l1_ratio=1e-3))

    def run(self, batch: Batch, tasks: Task, start: Array | None, state: Any) -> tuple[Record, Any]:
        options = {"same_rows": batch.same_rows, "stacked": batch.stacked and not batch.differentiated}

        def plan_of(design: Design, tasks: Task, start: Any) -> Plan:
            return plan_path(design, tasks, start, method=self.method, staged=batch.staged, **options)

        def solve(design: Design, tasks: Task, start: Any, state: Any = None) -> tuple[Record, Any]:
            plan, (exact, matrices) = plan_of(design, tasks, start), state or (None, None)

            def rounds(design: Design, tasks: Task, start: Any) -> Record:
                nonlocal matrices
                record, matrices = solve_stage(plan, design, tasks, start, matrices)
                return record

            if steps := plan.convex.exact_steps:
                record, exact = with_exact_steps(steps, rounds, design, tasks, start, exact)
            else:
                record = rounds(design, tasks, start)
            return record, (exact, matrices)

        if tasks.datafit.has_kink:  # Exact steps and the bound on other columns both need a gradient.
            return super().run(batch, tasks, start, state)
        if capacities := plan_of(batch.design, tasks, start).candidates:
            return on_candidates(
                capacities, lambda *given: solve(*given)[0], batch.design, tasks, start, state
            )
        return solve(batch.design, tasks, start, state)

    def result(self, batch: Batch, grid: Any, fields: dict[str, Array]) -> LassoPath:
        if self.penalty.lower is not None or self.penalty.upper is not None:
            bounds = self.penalty.arrays(batch.data).bounds
            fields["coef"] = _within(fields["coef"], bounds, batch.problems.scale)
        return LassoPath(**fields, alphas=grid)

    def unpenalized_columns(self, tasks: Task) -> Array | None:
        return tasks.problem.scale if tasks.datafit.quadratic and not self.penalty.bounded else None

    def degrees(self, batch: Batch, path: LassoPath, blends: Any = 0) -> Any:
        """The rank of each support, or for the elastic net the trace of its hat matrix, or a blend."""
        support, samples = penalized(batch, path.support), np.asarray(batch.problems.samples)[:, None]
        sizes = support.sum(axis=2)
        if batch.data.outputs:  # A feature's coefficients for the classes sum to 0.
            return sizes * (batch.data.outputs[0] - (batch.data.loss.observes == "classes"))
        counted = sizes <= LARGEST_COUNTED
        if self.penalty.l1_ratio == 1 and support.shape[2] > samples.min() / 2:
            counted &= sizes <= 3 * samples / np.log(samples + 1)  # Far past what a criterion may choose.
        ridge = np.asarray(self.tasks(batch).penalty.l2)[..., 0]
        rank, trace = ranks_and_traces(batch, support & counted[..., None], ridge, np.asarray(path.alphas))
        return np.where(counted, blends * rank + (1 - blends) * trace, sizes)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None, Outcome(0), None, 0))
def _make_tasks(
    problem: Problem, target: Array, loss: Loss, outcome: Outcome, options: PenaltyArrays, limits: Limits
) -> Task:
    datafit, problem = datafit_of(loss.of_target(target), problem, outcome)
    curvature = datafit.null_curvature(problem)
    problem, penalty = make_penalty(problem, options, loss.has_outputs, curvature, datafit.stiffness)
    return make_task(problem, datafit, penalty, limits)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None, 0))
def _within(coef: Array, bounds: tuple[Array, Array], scale: Array) -> Array:
    """Undo any rounding past a bound, which the change of units may have caused."""
    return jnp.where(scale > 0, jnp.clip(coef, *bounds), coef)
