"""The Variational Garrote as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.estimators.base import Regressor, options
from sparsejax.estimators.inputs import require
from sparsejax.estimators.tuned import IterativeEstimator
from sparsejax.solvers.garrote import Garrote


@options
class VariationalGarrote(Regressor, IterativeEstimator):
    """Sparse regression by the Variational Garrote, tuned by cross-validation unless `gamma` is given.

    Args:
        gamma: the prior log-odds that a feature belongs; more negative is sparser. None chooses it.
        gammas: the values to choose among. By default, 50 from sparse to dense.
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error.
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one pair.
        random_state: seeds the folds.
        keep: names or positions of columns that are always in the model.
        dtype: "float32" or "float64". By default float32, unless X needs more.
        progress: whether a long fit shows a progress bar.

    The other arguments are those of `garrote_path`.

    Attributes:
        coef_: (D,) or (T, D), the mean effects. Those outside `support_` are small, not zero.
        intercept_: a number, or (T,).
        support_: a mask, true where `inclusion_` is above 1/2.
        inclusion_: m. It is not a calibrated probability, and of two identical columns one may take all.
        gamma_: the value used.
        path_: the result of `garrote_path` on all rows, in NumPy arrays.
        scores_: the held-out squared error of each point; infinite where a fold has no solution.
        scores_se_: its standard error. Both are None if `gamma` was given.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.VariationalGarrote().fit(X, y)
    >>> bool((model.support_ == (coef != 0)).all())
    True
    """

    _tuned = "gamma"
    _denser = 1
    _counts_rows = True

    gamma: Any = None
    _: KW_ONLY
    gammas: Any = None
    noise_variance: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 2000

    def _solver(self, grid: np.ndarray | None) -> Garrote:
        require("gammas", self.gammas, np.isfinite, "Pass finite log-odds.")
        require(
            "gamma_offset", self.gamma_offset, np.isfinite, "Pass finite log-odds; -1000 excludes a feature."
        )
        require(
            "noise_variance",
            self.noise_variance,
            lambda v: np.isfinite(v) & (v > 0),
            "Pass a positive number.",
        )
        grid = self.gammas if grid is None else grid
        return Garrote(grid, *self._limits(), self.noise_variance, self.gamma_offset)
