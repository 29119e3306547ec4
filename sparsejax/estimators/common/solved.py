"""An estimator that runs a solver. One with a path to choose from is in `tuned`."""

import abc
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparsejax.core.batch import Data, Solver
from sparsejax.core.device.tuning import beside
from sparsejax.core.lanes import take
from sparsejax.core.preparing import to_device
from sparsejax.data.dataset import Dataset, read_dataset
from sparsejax.data.summary import Summary
from sparsejax.data.tables import as_pandas, column_labels
from sparsejax.estimators.common import precision, reporting
from sparsejax.estimators.common.base import LinearModel, options
from sparsejax.estimators.common.options import with_options_matched
from sparsejax.tuning.cross_validation import Fits, Judge
from sparsejax.tuning.folds import Folds
from sparsejax.tuning.walk import Job, Scores, Tuner, fit_targets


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

    _: KW_ONLY
    keep: Any = None
    fit_intercept: bool = True
    dtype: Any = None
    progress: bool = True

    @abc.abstractmethod
    def _plan(self, dataset: Dataset) -> Plan:
        """Check the options' values and set up the solver."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit is left as it was.

        Args:
            X: (N, D): an array, a memory map, a pandas or polars frame, a SciPy sparse matrix or `Genotypes`.
                Or `SummaryStatistics`, with no other argument. Labelled rows are matched by their labels.
            y: (N,), or (N, T) for T targets, each tuned on its own. With genotypes, people who have no
                value for a trait are left out of its fit.
            sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
            groups: (N,) labels. Rows that share one stay in the same fold.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any = None) -> Self:
        X = as_pandas(X) if isinstance(X, np.ndarray) else X  # Records have names.
        method, dataset, fitted = self._draft(X, y, sample_weight, groups, offset)
        return self._store(X, fitted | method._solve(dataset))

    def _draft(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any
    ) -> tuple[Self, Dataset, dict[str, Any]]:
        """A copy to work on, whose options go by position; the data; and what describes them."""
        if y is None and not isinstance(X, Summary):
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        reading = {
            "intercept": bool(self.fit_intercept) or self._family.has_events,
            "shares": self._takes_shares,
        }
        dataset, fitted = read_dataset(
            X, y, sample_weight, self._outcome, groups=groups, offset=offset, **reading
        )
        method = with_options_matched(self, dataset, column_labels(X), fitted.get("_levels", {}))
        vars(method).update(fitted)
        method._check_outcome(dataset)
        return method, dataset, fitted

    @property
    def _takes_shares(self) -> bool:
        """Whether weights that sum to 1 are scaled to count the rows."""
        return True

    def _check_outcome(self, dataset: Dataset) -> None:
        """Refuse a y that this method cannot fit."""

    def _solve(self, dataset: Dataset) -> dict[str, Any]:
        """The fitted attributes."""
        plan, dtypes, X = self._plan(dataset), self._dtypes(dataset.X), dataset.X
        for dtype in dtypes:
            with (
                jax.enable_x64(dtype == np.float64),
                beside(X),
                reporting.progress_bar(type(self).__name__, self.progress),
            ):
                data = self._prepare(dataset, dtype)
                judge, strict = plan.judge or data.family.held_out, dtype != dtypes[-1]
                tuner = Tuner(
                    plan.folds, judge, plan.degrees, plan.rule is None, self._guide(plan, data), strict
                )
                fits = fit_targets(self._jobs(plan.solver, data), data, tuner)
                if fits is not None:
                    return precision.widen(self._choose(fits, data, plan.rule), X, self.dtype) | {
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
            return precision.dtypes_to_try(X, self.dtype, tight)

    def _prepare(self, dataset: Dataset, dtype: np.dtype) -> Data:
        return to_device(self._decoded(dataset), self.keep, self.fit_intercept, dtype, self._loss)

    def _decoded(self, dataset: Dataset) -> Dataset:
        """With y as the loss takes it, if it is encoded."""
        return dataset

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
