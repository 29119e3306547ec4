"""The lasso for two classes as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from sparsejax.core.tables import is_missing
from sparsejax.estimators import inputs
from sparsejax.estimators.base import options
from sparsejax.estimators.labels import check_rows
from sparsejax.estimators.lasso import ElasticNetEstimator


@options
class LogisticLasso(ClassifierMixin, ElasticNetEstimator):
    """Logistic regression with a lasso or elastic-net penalty, for any two labels.

    The coefficients are log-odds of `classes_[1]`. Cross-validation uses stratified folds and the log-loss,
    and the criteria use the deviance. The arguments and attributes are those of `Lasso` with the same names.

    >>> import sparsejax as sj
    >>> model = sj.LogisticLasso(alpha=0.1).fit([[0], [1], [2], [3]], ["case", "case", "control", "control"])
    >>> model.predict([[0], [3]]).tolist()
    ['case', 'control']
    """

    _loss = "logistic"

    alpha: Any = None
    _: KW_ONLY
    l1_ratio: float = 1.0

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of `classes_[1]` for each row."""
        return self._linear_predictor(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, 2) probabilities, in the order of `classes_`."""
        return self._family.mean(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """The likelier label of each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on these rows. y and the weights are read as in `fit`."""
        check_rows(X, y=y, sample_weight=sample_weight)
        predictions = self.predict(X)
        y, weights = _check_labels(y, len(predictions), sample_weight)
        rows = weights > 0
        return float(accuracy_score(y[rows].tolist(), predictions[rows], sample_weight=weights[rows]))

    def summary(self) -> pd.DataFrame:
        """As `Lasso.summary`, with the class that is modelled, and the one that each coefficient favours."""
        table = super().summary()
        return table.assign(
            log_odds_of=self.classes_[1], favours=self.classes_[(table["coef"] > 0).to_numpy(int)]
        )

    def _check_target(
        self, y: Any, rows: int, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        y, weights = _check_labels(y, rows, sample_weight)
        classes = np.unique(y[weights > 0])
        if classes.dtype.kind in "if":
            inputs.warn_of_missing_code(y, weights)
        if len(classes) > 2:
            kind = type_of_target(classes, raise_unknown=True)
            raise ValueError(
                f"Only binary classification is supported, but y is {kind}, with {len(classes)} values. "
                "Use sklearn.multiclass.OneVsRestClassifier, or Lasso for numbers."
            )
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]!r}. Pass rows of both classes.")
        labels = np.zeros(rows)
        labels[weights > 0] = y[weights > 0] == classes[1]
        return labels, weights, {"classes_": classes}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _check_labels(y: Any, rows: int, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    missing, y = is_missing(y).ravel(), column_or_1d(y, warn=True)
    inputs.check_length("y", y, rows)
    weights = inputs.check_weights(sample_weight, y)
    if len(bad := np.flatnonzero((missing | (y.dtype.kind == "f" and np.isinf(y))) & (weights > 0))):
        entry = "NaN" if missing[bad[0]] and y[bad[0]] is not None else y[bad[0]]
        raise ValueError(
            f"y holds {entry} at position {bad[0]}, and NaN or "
            "infinity is not a label. Drop that row, or give it a sample_weight of 0."
        )
    return y, weights
