"""Ridge regression as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.estimators.base import PathRegressor
from sparsejax.estimators.penalized import Penalized
from sparsejax.solvers.ridge import RidgeSolver


class Ridge(Penalized, PathRegressor):
    """Ridge regression. With `alpha` given, it gives scikit-learn's `Ridge`.

    The arguments and attributes are those of `Lasso` with the same names, and the grid is `ridge_path`'s.

    >>> import sparsejax as sj
    >>> round(float(sj.Ridge(alpha=20).fit([[0], [2], [4], [6]], [1, 5, 9, 13]).coef_[0]), 3)
    1.0
    """

    def __init__(
        self,
        alpha: Any = None,
        *,
        alphas: Any = None,
        select: str = "cv",
        cv: Any = 5,
        random_state: Any = 0,
        standardize: bool | None = None,
        keep: Any = None,
        fit_intercept: bool = True,
        max_size: int | None = None,
        dtype: Any = None,
        progress: bool = True,
    ) -> None:
        self.alpha = alpha
        self.alphas = alphas
        self.select = select
        self.cv = cv
        self.random_state = random_state
        self.standardize = standardize
        self.keep = keep
        self.fit_intercept = fit_intercept
        self.max_size = max_size
        self.dtype = dtype
        self.progress = progress

    def _solver(self, grid: np.ndarray | None) -> RidgeSolver:
        return RidgeSolver(self._alphas(grid), self._standardizes(), self.max_size)
