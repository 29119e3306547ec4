"""The lasso for survival times as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.utils import Tags

from sparsejax.core.batch import Data
from sparsejax.core.designs.placing import multiply
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.families.cox import log_at_risk
from sparsejax.core.tables import as_numbers
from sparsejax.estimators.common import inputs, labels
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.scoring import concordance
from sparsejax.estimators.lasso import ElasticNetEstimator
from sparsejax.tuning.folds import Folds, make_folds


@options
class CoxLasso(ElasticNetEstimator):
    """Cox's proportional hazards with a lasso or elastic-net penalty, and Breslow's rule for ties.

    y is scikit-survival's array of (event, time) records, or a frame of those two columns. The coefficients
    are logarithms of hazard ratios, and `intercept_` is 0. Folds are stratified by the event, and judged by
    the partial likelihood of all rows less that of the training rows, or with `scoring="concordance"` by
    that. The other arguments and the attributes are those of `Lasso` with the same names.

    >>> import pandas as pd, sparsejax as sj
    >>> y = pd.DataFrame({"event": [True, True, False, True], "time": [1, 2, 3, 4]})
    >>> sj.CoxLasso(alpha=0.1).fit([[3], [2], [1], [0]], y).score([[3], [2], [1], [0]], y)
    1.0
    """

    _loss = "cox"

    alpha: Any = None
    _: KW_ONLY
    l1_ratio: float = 1.0

    def predict(self, X: Any, *, absent: str = "error") -> np.ndarray:
        """The risk score of each row, X @ coef_: higher means an earlier event."""
        return self._linear_predictor(X, absent)

    def predict_survival(self, X: Any, times: Any, *, absent: str = "error") -> np.ndarray:
        """(rows, times), the probability of no event up to and at each time, by Breslow's baseline hazard.

        Past the last time that was seen, it stays at its last value.
        """
        risk = self._linear_predictor(X, absent)
        inputs.require("times", times, lambda times: ~np.isnan(times), "Pass times in the units of y.")
        baseline = np.append(-np.inf, self._log_hazard)[
            np.searchsorted(self._times, np.ravel(times), "right")
        ]
        return np.exp(-np.exp(np.minimum(risk[:, None] + baseline, 700)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance on these rows."""
        labels.check_rows(X, y=y, sample_weight=sample_weight)
        risk = self.predict(X)
        event, time, weights = _read_survival(y, len(risk), sample_weight)
        if np.isnan(found := concordance(time, event, risk, weights)):
            raise ValueError(
                "No row outlasts another's event, so there is no order to score. Pass more rows."
            )
        return found

    def _check_target(
        self, y: Any, rows: int, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Inside a fit, y is the time's place in `_times`, counted from 1, and negative if it is censored."""
        event, time, weights = _read_survival(y, rows, sample_weight)
        if not event.any():
            raise ValueError(
                "y has no events: every time is censored. Pass rows that have some, with event true."
            )
        times, places = np.unique(time, return_inverse=True)
        return np.where(event, 1.0, -1) * (places + 1), weights, {"_times": times}

    def _outcome(self, y: np.ndarray) -> dict[str, Any]:
        return {"y": np.abs(y), "event": y > 0}

    def _folds(self, y: np.ndarray, weights: np.ndarray, groups: Any) -> Folds:
        stratify = np.bincount(y[weights > 0] > 0, minlength=2).min() >= (
            self.cv if isinstance(self.cv, int) else 5
        )
        folds = make_folds(self.cv, y > 0, weights > 0, groups, self.random_state, stratify)
        if len(lacking := np.flatnonzero(folds.train @ (y > 0) == 0)):
            raise ValueError(f"Fold {lacking[0]} would train on no events. Pass another cv, or give alpha.")
        return folds

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        coef, rows = pad_to(point.coef[0], data.design.shape[1:]), data.weights[0] > 0
        mean = np.asarray(data.batch().problems.mean)[0]
        risk = np.asarray(multiply(data.design, coef, mean), np.float64)[rows] + coef @ np.asarray(
            data.origin, np.float64
        )
        place, weights = data.y[0, rows].round().astype(int), data.weights[0, rows].astype(np.float64)
        with np.errstate(divide="ignore"):
            steps = np.log(weights * data.event[rows]) - log_at_risk(place, weights, risk)
        hazard = np.full(len(self._times), -np.inf)
        np.logaddexp.at(hazard, place, steps)
        return {"_log_hazard": np.logaddexp.accumulate(hazard)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _read_survival(y: Any, rows: int, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The events, times and weights. The event's column is the boolean one, or is so named, or is first."""
    fields = list(getattr(y, "columns", getattr(getattr(y, "dtype", None), "names", None) or ()))
    if len(fields) != 2:
        raise ValueError("y must hold an event and a time for each row. Pass a frame with those two columns.")

    def looks_like_event(field: Any) -> tuple[bool, bool, bool]:
        values, name = as_numbers(y[field]), str(field).lower()
        return (
            values.dtype == bool,
            "event" in name and "time" not in name,
            bool(np.isin(values, (0, 1)).all()),
        )

    fields.sort(key=looks_like_event, reverse=True)
    time, weights = inputs.check_target(y[fields[1]], rows, sample_weight)
    event = inputs.check_target(y[fields[0]], rows, sample_weight)[0]
    remedy = "Pass true or 1 for an event, and false or 0 for a censored time."
    inputs.require(f"y[{fields[0]!r}]", event, lambda event: np.isin(event, (0, 1)) | (weights == 0), remedy)
    return (event == 1) & (weights > 0), np.where(weights > 0, time, time[weights.argmax()]), weights
