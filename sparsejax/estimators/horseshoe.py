"""The horseshoe as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.solved import Plan, SolverEstimator
from sparsejax.estimators.common.uncertainty import WithIntervals, seed_words
from sparsejax.solvers.horseshoe import DISAGREEMENT, HorseshoeSampler
from sparsejax.tuning.cross_validation import Fits


@options
class Horseshoe(WithIntervals, Regressor, SolverEstimator):
    """Bayesian regression under the horseshoe prior, which shrinks small effects hard and spares large ones.

    Args:
        chains, draws: as in `sample_horseshoe`. Chains that disagree give a `ConvergenceWarning`.
        random_state: seeds them.

    `keep`, `dtype` and `progress` are as in `VariationalGarrote`.

    Attributes:
        coef_, intercept_: the posterior mean. No coefficient is exactly zero.
        support_: a mask, true where the 95% interval excludes 0, and for kept columns.
        r_hat_, effective_size_: each coefficient's split R-hat and effective number of draws.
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

    def _plan(self, dataset: Dataset) -> Plan:
        return Plan(HorseshoeSampler(seed_words(self.random_state), self.chains, self.draws))

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        reporting.warn_of_disagreement(fits.status, "R-hat", fits.path.r_hat.max(), DISAGREEMENT)
        return super()._choose(fits, data, rule)

    def _present(self, point: Any) -> dict[str, Any]:
        names = ("r_hat", "effective_size", "noise_variance")
        return super()._present(point) | {f"{name}_": getattr(point, name) for name in names}

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        return np.quantile(self._path_of(target)._draws, shares, axis=(0, 1))
