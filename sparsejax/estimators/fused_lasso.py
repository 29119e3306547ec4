"""The fused lasso as a scikit-learn estimator."""

import copy
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import check_target, require
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.tuned import IterativeEstimator, PathEstimator
from sparsejax.solvers.fused_lasso import Fused, prepare_signal


@options
class FusedLasso(Regressor, IterativeEstimator):
    """Regression with coefficients that are constant over runs of columns, tuned unless `alpha` is given.

    `fit(None, y)` denoises the signal y, and `predict(None)` then returns the fit.

    Args:
        alpha: the penalty on jumps between neighbouring coefficients. None chooses it.
        alphas: the values to choose among. By default, 50 that fall from where the first jump appears.
        select: "cv", "cv_1se", "aic", "bic", "ebic" or "mdl". A criterion counts the runs that are not zero.
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one pair.
        random_state: seeds the folds.
        keep: names or positions of columns that are never penalised, and so are not in the chain.
        dtype: "float32" or "float64". By default float32, unless X (or the signal) needs more.
        progress: whether a long fit shows a progress bar.

    The other arguments are those of `fused_lasso_path`.

    Attributes:
        coef_: (D,) or (T, D).
        intercept_: a number, or (T,).
        support_: a mask, true where `coef_` is not zero.
        alpha_: the value used.
        path_: the result of `fused_lasso_path` on all rows, in NumPy arrays.
        scores_: each point's held-out squared error or criterion; infinite if it cannot be chosen.
        scores_se_: its standard error. Both are None if `alpha` was given.
    """

    _tuned = "alpha"
    _denser = -1
    _has_degrees = True
    _signal = False  # Whether X was None.

    alpha: Any = None
    _: KW_ONLY
    alphas: Any = None
    l1_weight: Any = 0.0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, with the arguments of every estimator's `fit`. X is None if y is a signal."""
        draft = copy.copy(self)  # An earlier fit must survive an error in this one.
        draft._signal = X is None and y is not None
        if draft._signal:
            # One column stands in for the identity while the input is checked.
            given = np.asarray(y)
            rows = len(check_target(y, len(np.atleast_1d(given)), sample_weight)[0])
            X = np.zeros((rows, 1), given.dtype if given.dtype.kind in "biuf" else np.float64)
        PathEstimator.fit(draft, X, y, sample_weight, groups)
        draft.n_features_in_ = draft.coef_.shape[-1]
        self.__dict__ = draft.__dict__
        return self

    def predict(self, X: Any = None, *, absent: str = "error") -> np.ndarray:
        """Predictions for the rows of X, or for X=None the denoised signal: (rows,), or (rows, T)."""
        check_is_fitted(self)
        if X is not None:
            return super().predict(X, absent=absent)
        if not self._signal:
            raise ValueError("X is None, but the model was fitted on a matrix. Pass the rows to predict.")
        return self.coef_.T.copy()

    def _prepare(self, dataset: Dataset, dtype: np.dtype) -> Data:
        if self._signal:
            return prepare_signal(dataset.y, dataset.weights, self.keep, dtype)
        return super()._prepare(dataset, dtype)

    def _solver(self, grid: np.ndarray | None) -> Fused:
        for name in ("alpha", "alphas", "l1_weight"):
            value = getattr(self, name)
            require(name, value, lambda v: np.isfinite(v) & (v >= 0), "Pass finite numbers of at least 0.")
        grid = self.alphas if grid is None else grid
        return Fused(grid, *self._limits(), self.l1_weight)
