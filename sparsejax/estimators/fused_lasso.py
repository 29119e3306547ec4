"""The fused lasso as a scikit-learn estimator."""

import copy
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import check_target
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating, TunedEstimator
from sparsejax.solvers.fused_lasso import Fused, prepare_signal
from sparsejax.tuning.criteria import CRITERIA


@options
class FusedLasso(Regressor, Iterating, TunedEstimator):
    """Regression with coefficients that are constant over runs of columns, tuned unless `alpha` is given.

    `fit(None, y)` denoises the signal y, and `predict(None)` then returns the fit.

    Args:
        alpha: the penalty on jumps between neighbouring coefficients. None chooses it.
        alphas: the values to choose among. By default, 50 that fall from where the first jump appears.
        l1_weight: a lasso penalty on the coefficients themselves. Above 0, whole runs become exactly zero.
        select: "cv", "cv_1se", "aic", "bic", "ebic" or "mdl". A criterion counts the runs that are not zero.
        keep: names or positions of columns that are never penalised, and so are not in the chain.

    Attributes:
        coef_: (D,) or (T, D).
        support_: a mask, true where `coef_` is not zero.
        path_: the result of `fused_lasso_path` on all rows, in NumPy arrays.
        scores_: each point's held-out squared error or criterion; infinite if it cannot be chosen.
    """

    _rules = CRITERIA
    _needs_references = True  # A shift of all the coefficients is free.
    _signal = False  # Whether X was None.

    alpha: Any = None
    _: KW_ONLY
    alphas: Any = None
    l1_weight: Any = 0.0

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Fit the model, with the arguments of every estimator's `fit`. X is None if y is a signal."""
        draft = copy.copy(self)  # An earlier fit must survive an error in this one.
        draft._signal = X is None and y is not None
        if draft._signal and offset is not None:
            raise ValueError("A signal takes no offset. Subtract it from y.")
        if draft._signal:
            # One column stands in for the identity while the input is checked.
            given = np.asarray(y)
            rows = len(check_target(y, len(np.atleast_1d(given)), sample_weight)[0])
            X = np.zeros((rows, 1), given.dtype if given.dtype.kind in "biuf" else np.float64)
        draft._fit(X, y, sample_weight, groups=groups, offset=offset)
        if draft._signal:
            draft.n_features_in_ = draft.coef_.shape[-1]
        self.__dict__ = draft.__dict__
        return self

    def predict(self, X: Any = None, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """Predictions for the rows of X, or for X=None the denoised signal: (rows,), or (rows, T)."""
        check_is_fitted(self)
        if X is not None:
            return super().predict(X, offset=offset, absent=absent)
        if not self._signal:
            raise ValueError("X is None, but the model was fitted on a matrix. Pass the rows to predict.")
        return self.coef_.T.copy()

    def _to_device(self, dataset: Dataset, dtype: np.dtype) -> Data:
        if self._signal:
            return prepare_signal(dataset.y, dataset.weights, self.keep, dtype)
        return super()._to_device(dataset, dtype)

    def _solver(self) -> Fused:
        return Fused(self._grid, *self._limits, self.l1_weight)
