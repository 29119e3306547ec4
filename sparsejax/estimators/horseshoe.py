"""The horseshoe as a scikit-learn estimator."""

import dataclasses
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.data.levels import source_columns
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.uncertainty import WithIntervals, seed_words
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
        """With an indicator for every level, the data cannot tell a shift of them all from the intercept.

        That shift would widen every interval until it held 0, so it is taken out of each draw.
        """
        path, source = fits.path, source_columns(getattr(self, "_levels", {}), data.shape[1])
        for position, (reference, *_) in getattr(self, "_references", {}).items():
            levels = source == position
            if reference is not None or not data.fit_intercept or levels[data.kept].any():
                continue
            shift = np.median(path._draws[..., levels], axis=-1, keepdims=True)
            draws, mean = path._draws - shift * levels, shift.mean(axis=(2, 3))
            one_sided = np.maximum((draws > 0).mean(axis=(2, 3)), (draws < 0).mean(axis=(2, 3))) > 0.975
            path = dataclasses.replace(
                path,
                coef=path.coef - mean * levels,
                intercept=path.intercept + mean[..., 0],
                support=np.where(levels, one_sided, path.support),
                _draws=draws,
            )
        return super()._choose(fits._replace(path=path), data, selection)

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        return np.quantile(self._path_of(target)._draws, shares, axis=(0, 1))
