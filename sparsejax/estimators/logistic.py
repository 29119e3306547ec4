"""The lasso for classes as a scikit-learn estimator."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.lasso import ElasticNetEstimator
from sparsejax.solvers.group_lasso import group_leaders
from sparsejax.solvers.relaxed_lasso import RelaxedLasso
from sparsejax.tuning.criteria import CRITERIA


@options
class LogisticLasso(Classifier, ElasticNetEstimator):
    """Logistic regression with a lasso or elastic-net penalty, for any labels.

    For two classes the coefficients are log-odds of `classes_[1]`. For K more, `coef_` is (K, D) and sums to
    0 over the classes, and a feature is in or out for all of them. Cross-validation uses stratified folds and
    the log-loss, and the criteria use the deviance.

    `feature_groups` selects whole groups, as in `GroupLasso`. The other arguments and the attributes are
    those of `Lasso` with the same names.

    >>> import sparsejax as sj
    >>> model = sj.LogisticLasso(alpha=0.1).fit([[0], [1], [2], [3]], ["case", "case", "control", "control"])
    >>> model.predict([[0], [3]]).tolist()
    ['case', 'control']
    """

    alpha: Any = None
    _: KW_ONLY
    l1_ratio: float = 1.0
    feature_groups: Any = None

    def _solver(self, grid: np.ndarray | None) -> RelaxedLasso:
        if self.feature_groups is None:
            return super()._solver(grid)
        if self.select in CRITERIA and self.alpha is None:
            raise ValueError(
                "The information criteria are not defined for groups. Pass select='cv' or 'cv_1se'."
            )
        return RelaxedLasso(
            dataclasses.replace(self._lasso(grid), leaders=group_leaders(self.feature_groups))
        )

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        return (
            {} if self.feature_groups is None else {"_group_labels": np.fromiter(self.feature_groups, object)}
        )

    def _summary_columns(self) -> dict[str, np.ndarray]:
        return {"group": self._group_labels} if hasattr(self, "_group_labels") else {}
