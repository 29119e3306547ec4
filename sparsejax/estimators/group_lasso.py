"""The group lasso as a scikit-learn estimator."""

from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.base import CROSS_VALIDATION, PathRegressor
from sparsejax.estimators.penalized import Penalized
from sparsejax.solvers.group_lasso import GroupSolver, group_leaders
from sparsejax.solvers.lasso import LassoPath
from sparsejax.tuning.cross_validation import Fits


class GroupLasso(Penalized, PathRegressor):
    """The group lasso, which selects whole groups of columns.

    Args:
        feature_groups: (D,) each column's group, as any labels.
        select: "cv" or "cv_1se". The information criteria are not defined for it.

    The other arguments and the attributes are those of `Lasso` with the same names.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> model = sj.GroupLasso(["ab", "ab", "c"], alpha=0.7).fit(X, [7, -1, 1, -7])
    >>> model.summary()["group"].tolist()
    ['ab', 'ab']
    """

    _rules = CROSS_VALIDATION
    _group_labels: np.ndarray

    def __init__(
        self,
        feature_groups: Any,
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
        init: LassoPath | None = None,
        tol: float = 1e-4,
        max_steps: int = 10_000,
        dtype: Any = None,
        progress: bool = True,
    ) -> None:
        self.feature_groups = feature_groups
        self.alpha = alpha
        self.alphas = alphas
        self.select = select
        self.cv = cv
        self.random_state = random_state
        self.standardize = standardize
        self.keep = keep
        self.fit_intercept = fit_intercept
        self.max_size = max_size
        self.init = init
        self.tol = tol
        self.max_steps = max_steps
        self.dtype = dtype
        self.progress = progress

    def _solver(self, grid: np.ndarray | None) -> GroupSolver:
        limits = (self.max_size, self.init, self.tol, self.max_steps)
        return GroupSolver(
            group_leaders(self.feature_groups), self._alphas(grid), self._standardizes(), *limits
        )

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        labels = np.fromiter(self.feature_groups, object)
        return super()._choose(fits, data, rule) | {"_group_labels": labels}

    def _summary_columns(self) -> dict[str, np.ndarray]:
        return {"group": self._group_labels}
