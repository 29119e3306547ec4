"""The lasso for counts as a scikit-learn estimator."""

import functools
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from sparsejax.estimators.common import inputs, labels, reporting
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

    alpha: Any = None
    _: KW_ONLY
    l1_ratio: float = 1.0

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Fit the model, as for any estimator. `offset` (N,) is the logarithm of each row's exposure."""
        return self._fit(X, y, sample_weight, groups, offset)

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The expected count of each row."""
        linear = self._linear_predictor(X, absent)
        if offset is None and self._has_offset:
            reporting.warn(
                "The model was fitted with an offset, so these are rates for an exposure of 1. Pass offset "
                "for counts."
            )
        labels.check_rows(X, offset=offset)
        offset = inputs.check_offset(offset, np.ones(len(linear)))
        return self._family.mean(linear if offset is None else (linear.T + offset).T)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """D², the share of the Poisson deviance that is explained, averaged over targets."""
        return self._mean_score(
            functools.partial(d2_tweedie_score, power=1), X, y, sample_weight, self.predict(X, offset=offset)
        )

    def _check_target(
        self, y: Any, rows: int, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        counts, weights = inputs.check_target(y, rows, sample_weight)
        inputs.require(
            "y",
            counts,
            lambda y: (y >= 0) | (weights == 0),
            "A count cannot be negative. Correct or drop that row.",
        )
        if not ((counts > 0) & (weights > 0)).any(axis=0).all():
            raise ValueError(
                "Every count of y is 0, so the rate has no finite logarithm. Pass rows that have some events."
            )
        return counts, weights, {"_target_names": inputs.column_names(y)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
