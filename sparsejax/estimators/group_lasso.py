"""The group lasso as a scikit-learn estimator."""

from typing import Any

from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator


@options
class GroupLasso(Regressor, LassoOptions, TunedEstimator):
    """The group lasso, which selects whole groups of columns.

    Args:
        feature_groups: (D,) each column's group, as any labels. The levels of a text column share its
            group. If X has text columns this may be None, and each column is then a group. Or a list
            of lists of columns, which may overlap, as in `group_lasso_path`.
        l1_share: above 0, the sparse group lasso.
        select: "cv" or "cv_1se". The information criteria are not defined for it.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> model = sj.GroupLasso(["ab", "ab", "c"], alpha=0.7).fit(X, [7, -1, 1, -7])
    >>> model.summary()["group"].tolist()
    ['ab', 'ab']
    """

    _groups_by_default = True

    feature_groups: Any = None

    def _check_outcome(self, dataset: Dataset) -> None:
        if self.feature_groups is None:
            raise ValueError(
                "feature_groups is None, and X has no text columns to group. Pass a label for each column."
            )
