"""The horseshoe as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.uncertainty import WithIntervals, seed_words
from sparsejax.solvers.horseshoe import HorseshoeSampler


@options
class Horseshoe(WithIntervals, Regressor, Estimator):
    """Bayesian regression under the horseshoe prior, which shrinks small effects hard and spares large ones.

    Attributes:
        coef_: the posterior mean. No coefficient is exactly zero.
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

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        return np.quantile(self._path_of(target)._draws, shares, axis=(0, 1))
