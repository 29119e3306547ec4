"""What the estimators of a class label share."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target

from sparsejax.core.loss import Loss
from sparsejax.data import outcomes
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import require
from sparsejax.estimators.common.cohorts import OnGenotypes
from sparsejax.estimators.common.model import options
from sparsejax.losses import LOSSES
from sparsejax.tuning.folds import Folds


@options
class Classifier(OnGenotypes, ClassifierMixin):
    """It goes with an `Estimator`. Inside a fit, y is each row's position in `classes_`."""

    _outcome = outcomes.CLASSES
    _most_classes: ClassVar[float] = np.inf

    _: KW_ONLY
    class_weight: Any = None

    @property
    def _loss(self) -> Loss:
        return LOSSES["multinomial" if len(getattr(self, "classes_", ())) > 2 else "logistic"]

    def decision_function(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The log-odds of `classes_[1]` for each row, or (rows, K) scores for more than two classes."""
        return self._linear_predictor(X, absent, offset)

    def predict_proba(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """(rows, K) probabilities, in the order of `classes_`."""
        return self._probabilities(self._linear_predictor(X, absent, offset))

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The likeliest label of each row. `absent` is as for a regressor."""
        linear = self.decision_function(X, offset=offset, absent=absent)
        return self.classes_[linear.argmax(axis=1) if linear.ndim == 2 else (linear > 0).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy on these rows. y and the weights are read as in `fit`."""
        dataset, described = self._scored(X, y, sample_weight, offset)
        rows = dataset.counted
        labels = described["classes_"][dataset.y[rows].astype(int)].tolist()
        predictions = self.predict(dataset.X, offset=dataset.offset)[rows]
        return float(accuracy_score(labels, predictions, sample_weight=dataset.weights[rows]))

    def summary(self) -> pd.DataFrame:
        """The selected features, with the largest effect first, and each one's `odds_ratio`.

        For two classes, `log_odds_of` is the class that is modelled and `favours` the one that each
        coefficient favours. For more there is a row for each `class`, and the ratio is against the classes'
        geometric mean.
        """
        table = super().summary()
        if len(self.classes_) > 2:
            return table
        favours = self.classes_[(table["coef"] > 0).to_numpy(int)]
        return table.assign(log_odds_of=self.classes_[1], favours=favours)

    def _probabilities(self, linear: np.ndarray) -> np.ndarray:
        return self._loss.mean(linear if linear.ndim == 2 else np.outer(linear, [-1, 1]))

    def _row_labels(self) -> tuple[str, Any]:
        return "class", self.classes_

    def _check_outcome(self, dataset: Dataset) -> None:
        classes = self.classes_
        kind = type_of_target(classes.tolist(), raise_unknown=True) if len(classes) > 2 else "binary"
        if kind == "continuous":
            raise ValueError(
                f"Unknown label type: y is continuous, with {len(classes)} values. Use Lasso for numbers. "
                "For proportions, give the cases and the controls a row each, with their counts as weights."
            )
        if len(classes) > self._most_classes:
            raise ValueError(
                f"Only binary classification is supported, but y is {kind}, with {len(classes)} values. "
                "Use LogisticLasso, or sklearn.multiclass.OneVsRestClassifier."
            )
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]!r}. Pass rows of both classes.")
        labels, weights = dataset.y[dataset.counted].astype(int), dataset.weights[dataset.counted]
        sizes = np.bincount(labels, np.maximum(weights, 1))
        if self._given is None and sizes.min() < 2:
            raise ValueError(
                f"y has one row of the class {classes.tolist()[sizes.argmin()]!r}, and whatever sets that "
                f"row apart would be selected. Merge or drop that class, or give {self._tuned}."
            )

    def _read_weights(self, dataset: Dataset) -> tuple[np.ndarray, str]:
        weights, reading = super()._read_weights(dataset)
        if self.class_weight is not None:
            labels = dataset.y.astype(int)
            totals = np.bincount(labels, weights)
            factors = self._class_factors(totals)
            weights = weights * factors[labels] * totals.sum() / (factors @ totals)
        return weights, reading

    def _class_factors(self, totals: np.ndarray) -> np.ndarray:
        """As in scikit-learn, a dictionary may leave classes out, or name some to spare, but not both."""
        given, classes = self.class_weight, self.classes_.tolist()
        if isinstance(given, str) and given == "balanced":
            return 1 / totals
        if not isinstance(given, Mapping) or (set(given) - set(classes) and set(classes) - set(given)):
            raise ValueError(
                f"class_weight is {given!r}. Pass 'balanced', None, or a dictionary whose keys are among the "
                f"classes {classes}."
            )
        factors = [given.get(label, 1) for label in classes]
        require("class_weight", factors, lambda x: np.isfinite(x) & (x > 0), "Pass positive numbers.")
        return np.array(factors, float)

    def _folds(self, dataset: Dataset) -> Folds:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # What matters is checked below.
            folds = super()._folds(dataset)
        members = np.eye(len(self.classes_))[dataset.y.astype(int)] * dataset.counted[:, None]
        if len(lacking := np.argwhere(folds.train @ members == 0)):
            fold, label = lacking[0]
            raise ValueError(
                f"Fold {fold} would train on no row of the class {self.classes_.tolist()[label]!r}, which "
                f"has {members[:, label].sum():.0f} in all. Merge or drop that class, pass another cv, or "
                f"give {self._tuned}."
            )
        return folds

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._most_classes > 2
        return tags
