"""The group lasso as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.base import Regressor, options
from sparsejax.estimators.penalized import PenalizedEstimator
from sparsejax.estimators.tuned import IterativeEstimator
from sparsejax.solvers.group_lasso import GroupSolver, group_leaders
from sparsejax.tuning.cross_validation import Fits


@options
class GroupLasso(Regressor, PenalizedEstimator, IterativeEstimator):
    """The group lasso, which selects whole groups of columns.

    Args:
        feature_groups: (D,) each column's group, as any labels.
        select: "cv" or "cv_1se". The information criteria are not defined for it.

    The other arguments and the attributes are those of `Lasso` with the same names.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> model = sj.GroupLasso(["ab", "ab", "c"], alpha=0.7).fit(X, [7, -1, 1, -7])
    >>> model.summary()["group"].tolist()
    ['ab', 'ab']
    """

    feature_groups: Any
    alpha: Any = None

    def _solver(self, grid: np.ndarray | None) -> GroupSolver:
        leaders = group_leaders(self.feature_groups)
        return GroupSolver(self._alphas(grid), *self._limits(), leaders, self._standardizes())

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        labels = np.fromiter(self.feature_groups, object)
        return super()._choose(fits, data, rule) | {"_group_labels": labels}

    def _summary_columns(self) -> dict[str, np.ndarray]:
        return {"group": self._group_labels}
