"""The lasso for survival times as a scikit-learn estimator."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.batch import Data
from sparsejax.core.designs.placing import gather_columns, multiply
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.driver import Job
from sparsejax.core.loss import Outcome
from sparsejax.data import follow_up, outcomes
from sparsejax.data.dataset import Dataset, for_every_row, read_scored
from sparsejax.data.values import require
from sparsejax.estimators.common.cohorts import OnGenotypes
from sparsejax.estimators.common.model import options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.scoring import concordance
from sparsejax.estimators.common.tuned import TunedEstimator
from sparsejax.losses.cox import Cox
from sparsejax.losses.risk_sets import log_at_risk, spans
from sparsejax.tuning.folds import Folds, make_folds


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """A step function of time, used as scikit-survival's is. It is `y` from each `x`, and `start` before."""

    x: np.ndarray
    y: np.ndarray
    start: float
    in_days: bool

    def __call__(self, times: Any) -> Any:
        return np.append([self.start], self.y)[_steps_until(self.x, times, self.in_days)]


@options
class CoxLasso(OnGenotypes, LassoOptions, TunedEstimator):
    """Cox's proportional hazards with a lasso or elastic-net penalty.

    y is scikit-survival's array of (event, time) records, or a frame of those two columns. An event is
    true or 1, or else 2 beside 1 for a censored time, and times are numbers or durations. The coefficients
    are logarithms of hazard ratios, and `intercept_` is 0. Folds are stratified by the event, and judged by
    the partial deviance of all rows less that of the training rows, or with `scoring="concordance"` by
    that.

    Args:
        ties: the rule for events at the same time: "breslow", or "efron", which is less
            biased when many are tied. As in R, it gives each of the tied rows their mean weight.

    Attributes:
        strata_: the distinct labels, after a fit with `strata`.
        unique_times_: the distinct times of y, in days if they were durations.

    >>> import pandas as pd, sparsejax as sj
    >>> y = pd.DataFrame({"event": [True, True, False, True], "time": [1, 2, 3, 4]})
    >>> sj.CoxLasso(alpha=0.1).fit([[3], [2], [1], [0]], y).score([[3], [2], [1], [0]], y)
    1.0
    """

    _outcome = outcomes.SURVIVAL
    _in_days = False  # Whether the times were durations.
    # Where `_log_hazard` steps, as stratum × len(_times) + the time's place. Older fits step at every time.
    _steps = None

    _: KW_ONLY
    ties: str = "breslow"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
        entry: Any = None,
    ) -> Self:
        """Fit the model. The other arguments are those of `Lasso.fit`.

        Args:
            strata: (N,) labels of any kind, or a frame whose combinations are the labels. Each stratum has
                its own baseline hazard. By default all rows share one.
            entry: (N,) in the units of y. A row is at risk after its entry, up to and at its time. By
                default every row is at risk from the start.
        """
        return self._fit(X, y, sample_weight, groups=groups, offset=offset, strata=strata, entry=entry)

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The risk score of each row, `X @ coef_`: within a stratum, higher means an earlier event."""
        return self._linear_predictor(X, absent, offset)

    def predict_survival(
        self, X: Any, times: Any, *, strata: Any = None, offset: Any = None, absent: str = "error"
    ) -> np.ndarray:
        """(rows, times), the probability of no event up to and at each time.

        After a fit with `strata` it needs each row's, or one label for all. Past the last event of its
        stratum, a curve stays at its last value.
        """
        check_is_fitted(self)
        steps = np.ravel(_steps_until(self._times, times, self._in_days))
        return np.exp(-self._hazard(X, steps, strata, offset, absent))

    def predict_survival_function(
        self, X: Any, return_array: bool = False, *, strata: Any = None, offset: Any = None
    ) -> np.ndarray:
        """The same as scikit-survival gives it: for each row a function of time, with fields `x` and `y`.

        With `return_array`, which is false by default, it is the values (rows, times) at `unique_times_`.
        """
        values = np.exp(-self.predict_cumulative_hazard_function(X, True, strata=strata, offset=offset))
        return values if return_array else self._curves(values, 1.0)

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False, *, strata: Any = None, offset: Any = None
    ) -> np.ndarray:
        """Minus the logarithm of `predict_survival_function`, with the same arguments."""
        values = self._hazard(X, 1 + np.arange(len(self.unique_times_)), strata, offset, "error")
        return values if return_array else self._curves(values, 0.0)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
        entry: Any = None,
    ) -> float:
        """Harrell's concordance, over the pairs of these rows that are at risk together in a stratum.

        After a fit with `strata` it needs them, though they may be new ones. `entry` is as in `fit`.
        """
        check_is_fitted(self)
        self._require_strata(strata)
        dataset, _ = read_scored(X, y, sample_weight, self._outcome, offset, strata=strata, entry=entry)
        risk = self.predict(dataset.X, offset=dataset.offset)
        if np.isnan(found := concordance(_outcome_of(dataset), risk, dataset.weights)):
            raise ValueError(
                "No row outlasts another's event, so there is no order to score. Pass more rows."
            )
        return found

    @property
    def unique_times_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._times

    @property
    def _loss(self) -> Cox:
        return Cox(self.ties)

    def _require_strata(self, strata: Any) -> None:
        if strata is None and hasattr(self, "strata_"):
            raise ValueError(
                "The model was fitted with strata, and each has its own baseline hazard. Pass strata. In a "
                "scikit-learn search, call sklearn.set_config(enable_metadata_routing=True) and use "
                "model.set_fit_request(strata=True).set_score_request(strata=True)."
            )

    def _hazard(self, X: Any, steps: np.ndarray, strata: Any, offset: Any, absent: str) -> np.ndarray:
        """(rows, times), the cumulative hazard once so many `steps` of `_times` have passed."""
        self._require_strata(strata)
        risk, begins = self._linear_predictor(X, absent, offset), np.zeros((1, 1), int)
        if strata is not None:
            if not hasattr(self, "strata_"):
                raise ValueError("The model was fitted without strata. Drop them, or fit it with strata.")
            found = follow_up.find_strata(for_every_row(X, "strata", strata), len(risk), self.strata_)
            begins = found[:, None] * len(self._times)
        known = np.arange(len(self._times)) if self._steps is None else self._steps
        passed = np.searchsorted(known, begins + steps)
        baseline = np.where(passed > np.searchsorted(known, begins), self._log_hazard[passed - 1], -np.inf)
        return np.exp(np.minimum(risk[:, None] + baseline, 700))

    def _curves(self, values: np.ndarray, start: float) -> np.ndarray:
        return np.fromiter((Curve(self._times, row, start, self._in_days) for row in values), object)

    def _check_outcome(self, dataset: Dataset) -> None:
        if not (dataset.y > 0).any():
            raise ValueError(
                "y has no events: every time is censored. Pass rows that have some, with event true."
            )
        if dataset.strata is not None or dataset.entry is not None:
            start, own = spans(_outcome_of(dataset))
            sizes = log_at_risk(start, own + 1, np.where(dataset.counted, 0, -np.inf), own.max() + 1)
            if not sizes[own[dataset.y > 0]].any():
                raise ValueError(
                    "No event has another row at risk beside it, so there is nothing to compare. Pass "
                    "coarser strata, or check entry."
                )

    def _folds(self, dataset: Dataset) -> Folds:
        y = dataset.y
        fewest = np.bincount(y[dataset.counted] > 0, minlength=2).min()
        stratify = fewest >= (self.cv if isinstance(self.cv, int) else 5)
        folds = make_folds(self.cv, dataset._replace(y=y > 0), self.random_state, stratify)
        if len(lacking := np.flatnonzero(folds.train @ (y > 0) == 0)):
            raise ValueError(f"Fold {lacking[0]} would train on no events. Pass another cv, or give alpha.")
        return folds

    def _jobs(self, data: Data) -> list[Job]:
        if data.observed.strata is not None and len(data.kept):
            rows, mean = data.weights[0] > 0, np.asarray(data.batch().problems.mean)[0]
            columns = np.asarray(gather_columns(data.design, data.kept.astype(np.int32), mean))[:, rows]
            _, first, stratum = np.unique(data.observed.strata[rows], return_index=True, return_inverse=True)
            absorbed = (columns == columns[:, first[stratum]]).all(axis=1) & (np.ptp(columns, axis=1) > 0)
            if len(found := data.kept[absorbed]):
                name = f"x{found[0]}" if data.names is None else data.names[found[0]]
                raise ValueError(
                    f"The unpenalised column {name!r} is constant within each stratum, so the baseline "
                    "hazards absorb its effect and it has no estimate. Drop it from X."
                )
        return super()._jobs(data)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        coef, rows = pad_to(point.coef[0], data.design.shape[1:]), data.weights[0] > 0
        mean = np.asarray(data.batch().problems.mean)[0]
        risk = np.asarray(multiply(data.design, coef, mean), np.float64)[rows]
        risk += coef @ np.asarray(data.origin, np.float64)
        outcome, weights = jax.tree.map(lambda x: x[rows].astype(float), (data.outcome(0), data.weights[0]))
        risk += 0 if outcome.offset is None else outcome.offset
        events, hazards = self._loss.log_hazards(outcome, weights, risk)
        strata = np.zeros(len(events)) if outcome.strata is None else outcome.strata[events]
        parts = np.split(hazards, 1 + np.flatnonzero(np.diff(strata)))
        return super()._describe(point, data) | {
            "_steps": (strata * len(self._times) + outcome.y[events]).astype(np.int64),
            "_log_hazard": np.concatenate([np.logaddexp.accumulate(part) for part in parts]),
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _outcome_of(dataset: Dataset) -> Outcome:
    return Outcome(np.abs(dataset.y), None, dataset.y > 0, dataset.strata, dataset.entry)


def _steps_until(known: np.ndarray, times: Any, in_days: bool) -> Any:
    """How many of the `known` times are no later than each of `times`."""
    times = outcomes.as_times_like("times", times, in_days)
    require("times", times, lambda times: ~np.isnan(times), "Pass times in the units of y.")
    return np.searchsorted(known, times, "right")
