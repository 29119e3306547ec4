"""The lasso for counts as a scikit-learn estimator."""

import numpy as np
from sklearn.utils import Tags

from sparsejax.data import outcomes
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator


@options
class PoissonLasso(Regressor, LassoOptions, TunedEstimator):
    """Poisson regression with a lasso or elastic-net penalty. The coefficients are logarithms of rate ratios.

    Cross-validation and the criteria use the deviance.

    >>> import sparsejax as sj
    >>> model = sj.PoissonLasso(alpha=0, tol=1e-8).fit([[0.0], [0], [1], [1]], [1, 3, 5, 7])
    >>> model.summary()["rate_ratio"].round(2).tolist()
    [3.0]
    """

    _outcome = outcomes.COUNTS

    def _check_outcome(self, dataset: Dataset) -> None:
        fewest = np.min(np.count_nonzero((dataset.y > 0) & (dataset.weights > 0), axis=0))
        if not fewest:
            raise ValueError(
                "Every count of y is 0, so the rate has no finite logarithm. Pass rows that have some events."
            )
        if fewest == 1 and self.alpha is None:
            raise ValueError(
                "One row of y has every event, and whatever sets that row apart would be selected. Pass "
                "more rows, or give alpha."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
