"""The lasso for survival times as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.utils import Tags

from sparsejax.core.batch import Data
from sparsejax.core.designs.placing import multiply
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.families.cox import log_at_risk
from sparsejax.data import outcomes
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import require
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.scoring import concordance
from sparsejax.estimators.lasso import ElasticNetEstimator
from sparsejax.tuning.folds import Folds, make_folds


@options
class CoxLasso(ElasticNetEstimator):
    """Cox's proportional hazards with a lasso or elastic-net penalty, and Breslow's rule for ties.

    y is scikit-survival's array of (event, time) records, or a frame of those two columns. An event is
    true or 1, or else 2 beside 1 for a censored time, and times are numbers or durations. The coefficients
    are logarithms of hazard ratios, and `intercept_` is 0. Folds are stratified by the event, and judged by
    the partial likelihood of all rows less that of the training rows, or with `scoring="concordance"` by
    that. The other arguments and the attributes are those of `Lasso` with the same names.

    >>> import pandas as pd, sparsejax as sj
    >>> y = pd.DataFrame({"event": [True, True, False, True], "time": [1, 2, 3, 4]})
    >>> sj.CoxLasso(alpha=0.1).fit([[3], [2], [1], [0]], y).score([[3], [2], [1], [0]], y)
    1.0
    """

    _loss = "cox"
    _outcome = outcomes.SURVIVAL
    _in_days = False  # Whether the times were durations.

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
        times, in_days = outcomes.as_times("times", times)
        if in_days != self._in_days:
            kinds = ("numbers", "durations")
            raise ValueError(
                f"times holds {kinds[in_days]}, and y held {kinds[self._in_days]}. Pass the same kind."
            )
        require("times", times, lambda times: ~np.isnan(times), "Pass times in the units of y.")
        baseline = np.append(-np.inf, self._log_hazard)[
            np.searchsorted(self._times, np.ravel(times), "right")
        ]
        return np.exp(-np.exp(np.minimum(risk[:, None] + baseline, 700)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance on these rows."""
        dataset, _ = self._scored(X, y, sample_weight)
        if np.isnan(
            found := concordance(np.abs(dataset.y), dataset.y > 0, self.predict(dataset.X), dataset.weights)
        ):
            raise ValueError(
                "No row outlasts another's event, so there is no order to score. Pass more rows."
            )
        return found

    def _check_outcome(self, dataset: Dataset) -> None:
        if not (dataset.y > 0).any():
            raise ValueError(
                "y has no events: every time is censored. Pass rows that have some, with event true."
            )

    def _decoded(self, dataset: Dataset) -> Dataset:
        return dataset._replace(y=np.abs(dataset.y), event=dataset.y > 0)

    def _folds(self, dataset: Dataset) -> Folds:
        y = dataset.y
        fewest = np.bincount(y[dataset.counted] > 0, minlength=2).min()
        stratify = fewest >= (self.cv if isinstance(self.cv, int) else 5)
        folds = make_folds(self.cv, dataset._replace(y=y > 0), self.random_state, stratify)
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
