"""The group lasso as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.penalized import PenalizedEstimator
from sparsejax.estimators.common.tuned import IterativeEstimator
from sparsejax.solvers.group_lasso import group_leaders
from sparsejax.solvers.lasso import LassoSolver


@options
class GroupLasso(Regressor, PenalizedEstimator, IterativeEstimator):
    """The group lasso, which selects whole groups of columns.

    Args:
        feature_groups: (D,) each column's group, as any labels. The levels of a text column share its
            group. If X has text columns this may be None, and each column is then a group.
        l1_share: above 0, the sparse group lasso.
        select: "cv" or "cv_1se". The information criteria are not defined for it.

    The other arguments and the attributes are those of `Lasso` with the same names.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> model = sj.GroupLasso(["ab", "ab", "c"], alpha=0.7).fit(X, [7, -1, 1, -7])
    >>> model.summary()["group"].tolist()
    ['ab', 'ab']
    """

    _groups_by_default = True

    feature_groups: Any = None
    alpha: Any = None
    _: KW_ONLY
    l1_share: float = 0.0

    def _solver(self, grid: np.ndarray | None) -> LassoSolver:
        if self.feature_groups is None:
            raise ValueError(
                "feature_groups is None, and X has no text columns to group. Pass a label for each column."
            )
        leaders, standardize = group_leaders(self.feature_groups), self._standardizes()
        return LassoSolver(
            self._alphas(grid),
            *self._limits(),
            standardize=standardize,
            leaders=leaders,
            l1_share=self.l1_share,
        )

    def _prepare(self, dataset: Dataset, dtype: np.dtype) -> Data:
        return self._solver(None).adapt(super()._prepare(dataset, dtype))

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        return {"_group_labels": np.fromiter(self.feature_groups, object)}

    def _summary_columns(self) -> dict[str, np.ndarray]:
        return {"group": self._group_labels}
