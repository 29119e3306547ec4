"""Ridge regression as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import standardizes
from sparsejax.estimators.common.tuned import TunedEstimator
from sparsejax.solvers.ridge import RidgeSolver
from sparsejax.tuning.criteria import CRITERIA


@options
class Ridge(Regressor, TunedEstimator):
    """Ridge regression. With `alpha` given, it gives scikit-learn's `Ridge`.

    >>> import sparsejax as sj
    >>> round(float(sj.Ridge(alpha=20).fit([[0], [2], [4], [6]], [1, 5, 9, 13]).coef_[0]), 3)
    1.0
    """

    _rules = CRITERIA

    alpha: Any = None
    _: KW_ONLY
    alphas: Any = None
    standardize: bool | None = None

    @property
    def _weighs_as_given(self) -> bool:  # type: ignore[override]
        """A given penalty is weighed against the weights as they are, as in scikit-learn."""
        return self.alpha is not None or np.ndim(self.alphas) > 0

    def _solver(self) -> RidgeSolver:
        return RidgeSolver(self._grid, standardizes(self), self.max_size)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        return {"standardize_": standardizes(self)}
