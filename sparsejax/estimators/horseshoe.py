"""The horseshoe as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.data.levels import source_columns
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.uncertainty import WithIntervals, seed_words
from sparsejax.inference.intervals import about_median_level
from sparsejax.solvers.horseshoe import HorseshoeSampler
from sparsejax.tuning.cross_validation import Fits
from sparsejax.tuning.selection import Selection


@options
class Horseshoe(WithIntervals, Regressor, Estimator):
    """Bayesian regression under the horseshoe prior, which shrinks small effects hard and spares large ones.

    Attributes:
        coef_: the posterior mean. No coefficient is exactly zero. The levels of a category that has no
            reference are compared with their median.
        support_: a mask, true where the 95% interval excludes 0, and for kept columns.
        r_hat_: each coefficient's split R-hat.
        effective_size_: its effective number of draws.
        noise_variance_: its posterior mean.
        path_: the result of `sample_horseshoe`, in NumPy arrays, with its `draws`.

    >>> import sparsejax as sj
    >>> X, y, _ = sj.datasets.make_regression(100, 4, effects=[1, 0, 0, 1])
    >>> (sj.Horseshoe().fit(X, y).intervals()["lower"] > 0).tolist()
    [True, False, False, True]
    """

    chains: int = 4
    draws: int = 1000
    random_state: Any = 0

    def _solver(self) -> HorseshoeSampler:
        return HorseshoeSampler(seed_words(self.random_state), self.chains, self.draws)

    def _dtypes(self, X: Any) -> list[np.dtype]:
        """Where a draw is dear, float32 comes first: its rounding is far below the Monte Carlo error."""
        dear = self.dtype is None and min(X.shape) >= 256
        return [np.dtype(np.float32), np.dtype(np.float64)] if dear else super()._dtypes(X)

    def _choose(self, fits: Fits, data: Data, selection: Selection) -> Any:
        path, source = fits.path, source_columns(getattr(self, "_levels", {}), data.shape[1])
        for position, (reference, *_) in getattr(self, "_references", {}).items():
            levels = source == position
            if reference is None and data.fit_intercept and not levels[data.kept].any():
                path = about_median_level(path, levels)
        return super()._choose(fits._replace(path=path), data, selection)

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        return np.quantile(self._path_of(target)._draws, shares, axis=(0, 1))
