"""An estimator that runs a solver. One with a path to choose from is in `tuned`."""

import abc
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparsejax.core.batch import Data, Solver
from sparsejax.core.designs.summary import Summary
from sparsejax.core.device.tuning import beside
from sparsejax.core.families.outcomes import prepare_outcome
from sparsejax.core.lanes import take
from sparsejax.estimators.common import encoding, inputs, labels, reporting
from sparsejax.estimators.common.base import LinearModel, options
from sparsejax.tuning.cross_validation import Fits, Judge
from sparsejax.tuning.folds import Folds
from sparsejax.tuning.walk import Job, Scores, Tuner, fit_targets

Arrays = tuple[Any, np.ndarray, np.ndarray, Any]  # X, y, weights and groups.


class Plan(NamedTuple):
    """What to fit."""

    solver: Solver
    rule: str | None = None  # For choosing a point. None if there is only one.
    folds: Folds | None = None
    judge: Judge | None = None  # By default, the family's.
    degrees: bool = False


@options
class SolverEstimator(LinearModel, abc.ABC):
    """A subclass lists any further options, and makes a plan of them."""

    _counts_rows: ClassVar[bool] = False  # Whether the fit depends on N, the sum of the weights.

    _: KW_ONLY
    keep: Any = None
    fit_intercept: bool = True
    dtype: Any = None
    progress: bool = True

    @abc.abstractmethod
    def _plan(self, X: Any, y: np.ndarray, weights: np.ndarray, groups: Any) -> Plan:
        """Check the options' values and set up the solver."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit is left as it was.

        Args:
            X: (N, D): an array, a memory map, a pandas or polars frame, a SciPy sparse matrix or `Genotypes`.
                Or `SummaryStatistics`, with no other argument.
            y: (N,), or (N, T) for T targets, each tuned on its own.
            sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
            groups: (N,) labels. Rows that share one stay in the same fold.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any = None) -> Self:
        method, arrays, fitted = self._draft(X, y, sample_weight, groups, offset)
        return self._store(X, fitted | method._solve(*arrays))

    def _draft(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any
    ) -> tuple[Self, Arrays, dict[str, Any]]:
        """A copy to work on, whose options go by position; the checked arrays; and what describes them."""
        table, fitted = encoding.encode(X)
        matrix, target, weights, groups, described = self._check_data(table, y, sample_weight, groups)
        method = labels.with_options_matched(
            encoding.spread_options(self, X, fitted), table, matrix.shape[1], y, target.shape
        )
        method.keep = inputs.column_indices(method.keep, inputs.column_names(table))
        labels.check_rows(X, offset=offset)
        method._offset = inputs.check_offset(offset, weights)
        vars(method).update(described)
        return (
            method,
            (matrix, target, weights, groups),
            fitted | described | {"_has_offset": offset is not None},
        )

    def _solve(self, X: Any, y: np.ndarray, weights: np.ndarray, groups: Any) -> dict[str, Any]:
        """The fitted attributes, from checked arrays."""
        plan, dtypes = self._plan(X, y, weights, groups), self._dtypes(X)
        for dtype in dtypes:
            with (
                jax.enable_x64(dtype == np.float64),
                beside(X),
                reporting.progress_bar(type(self).__name__, self.progress),
            ):
                data = self._prepare(X, y, weights, dtype)
                judge, strict = plan.judge or data.family.held_out, dtype != dtypes[-1]
                tuner = Tuner(
                    plan.folds, judge, plan.degrees, plan.rule is None, self._guide(plan, data), strict
                )
                fits = fit_targets(self._jobs(plan.solver, data), data, tuner)
                if fits is not None:
                    return inputs.widen(self._choose(fits, data, plan.rule), X, self.dtype) | {
                        "_fill": fits.mean
                    }
        raise AssertionError("The last dtype is never given up.")

    def _jobs(self, solver: Solver, data: Data) -> list[Job]:
        """Which solver fits which targets."""
        return [Job(solver, np.arange(len(data.y)))]

    def _guide(self, plan: Plan, data: Data) -> Scores | None:
        """The scores that say how far to go, if the grid is the default."""
        return None

    def _dtypes(self, X: Any) -> list[np.dtype]:
        # float32 can certify a tenth of a method's default tolerance.
        tight = getattr(self, "tol", 1) < getattr(type(self), "tol", 1) / 10
        with beside(X):
            return inputs.dtypes_to_try(X, self.dtype, tight)

    def _prepare(self, X: Any, y: np.ndarray, weights: np.ndarray, dtype: np.dtype) -> Data:
        given = (None, None) if isinstance(X, Summary) else (y, weights)
        outcome = {"y": given[0], "offset": self._offset} | self._outcome(y)
        return prepare_outcome(
            X,
            sample_weight=given[1],
            keep=self.keep,
            fit_intercept=self.fit_intercept,
            dtype=dtype,
            loss=self._loss,
            **outcome,
        )

    def _outcome(self, y: np.ndarray) -> dict[str, Any]:
        """Arguments of `prepare_outcome`, if they are encoded in y."""
        return {}

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        """The fitted attributes, after any warnings about them."""
        reporting.warn_imprecise(fits.status, data.design.dtype)
        if flaw := reporting.why_no_solution(fits.status):
            reporting.warn(f"The fit is not a solution: {flaw}.", ConvergenceWarning)
        return self._attributes(fits, data, np.zeros(len(fits.grid), int), {})

    def _attributes(
        self, fits: Fits, data: Data, choices: np.ndarray, more: dict[str, Any]
    ) -> dict[str, Any]:
        """Those of each target's chosen point, and `more`, whose values have a leading axis T."""
        point = take(fits.path, (np.arange(len(choices)), choices))
        fitted = self._present(point) | self._remember(point, data) | more | {"path_": fits.path}
        public = {name: value for name, value in fitted.items() if name.endswith("_")}
        return fitted | (public if data.target_shape else take(public, 0)) | {"_spread": fits.spread}

    def _present(self, point: Any) -> dict[str, Any]:
        """The fitted attributes of the chosen point, whose fields have a leading axis T."""
        names = {"steps": "n_iter_", "_background": "background_share_"}
        names |= {name: f"{name}_" for name in ("coef", "intercept", "support", "inclusion")}
        return {
            name: getattr(point, field)
            for field, name in names.items()
            if getattr(point, field, None) is not None
        }

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        """The attributes that need X, each with an axis T. Private ones keep it even for one target."""
        return {}
