"""The lasso for counts as a scikit-learn estimator."""

import functools
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from sparsejax.data import outcomes
from sparsejax.data.dataset import Dataset
from sparsejax.data.rows import match_rows
from sparsejax.data.values import check_offset
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.lasso import ElasticNetEstimator


@options
class PoissonLasso(Regressor, ElasticNetEstimator):
    """Poisson regression with a lasso or elastic-net penalty. The coefficients are logarithms of rate ratios.

    Cross-validation and the criteria use the deviance. The arguments and attributes are those of `Lasso` with
    the same names.

    >>> import sparsejax as sj
    >>> model = sj.PoissonLasso(alpha=0, tol=1e-8).fit([[0.0], [0], [1], [1]], [1, 3, 5, 7])
    >>> model.summary()["rate_ratio"].round(2).tolist()
    [3.0]
    """

    _loss = "poisson"
    _outcome = outcomes.COUNTS

    alpha: Any = None
    _: KW_ONLY
    l1_ratio: float = 1.0

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Fit the model, as for any estimator. `offset` (N,) is the logarithm of each row's exposure."""
        return self._fit(X, y, sample_weight, groups, offset)

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The expected count of each row. After a fit with an offset it needs one, and 0 asks for rates."""
        linear = self._linear_predictor(X, absent)
        if offset is None and self._has_offset:
            raise ValueError(
                "The model was fitted with an offset. Pass offset for counts, or offset=0 for rates. In a "
                "scikit-learn search, call sklearn.set_config(enable_metadata_routing=True) and use "
                "model.set_fit_request(offset=True).set_score_request(offset=True)."
            )
        matched, lacking = match_rows(X, offset=offset)
        if lacking:
            raise ValueError(
                f"offset has no row for {X._who(lacking['offset'])}. Add them, or leave them out of X."
            )
        offset = check_offset(matched["offset"], np.ones(len(linear), bool))
        return self._family.mean(linear if offset is None else (linear.T + offset).T)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """D², the share of the Poisson deviance that is explained, averaged over targets."""
        dataset, _ = self._scored(X, y, sample_weight, offset)
        predictions = self.predict(dataset.X, offset=dataset.offset)
        return self._mean_score(functools.partial(d2_tweedie_score, power=1), dataset, predictions)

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
