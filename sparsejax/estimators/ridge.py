"""Ridge regression as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.penalized import PenalizedEstimator
from sparsejax.solvers.ridge import RidgeSolver


@options
class Ridge(Regressor, PenalizedEstimator):
    """Ridge regression. With `alpha` given, it gives scikit-learn's `Ridge`.

    The arguments and attributes are those of `Lasso` with the same names, and the grid is `ridge_path`'s.

    >>> import sparsejax as sj
    >>> round(float(sj.Ridge(alpha=20).fit([[0], [2], [4], [6]], [1, 5, 9, 13]).coef_[0]), 3)
    1.0
    """

    _has_degrees = True

    alpha: Any = None

    @property
    def _takes_shares(self) -> bool:
        """A given penalty is weighed against the weights as they are, as in scikit-learn."""
        return self.alpha is None and np.ndim(self.alphas) == 0

    def _solver(self, grid: np.ndarray | None) -> RidgeSolver:
        return RidgeSolver(self._alphas(grid), self._standardizes(), self.max_size)
