"""What the estimators with a penalty α on the size of the coefficients share."""

import copy
import numbers
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import require
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.tuned import PathEstimator
from sparsejax.tuning.cross_validation import Fits


@options
class PenalizedEstimator(PathEstimator):
    _tuned = "alpha"
    _denser = -1

    _: KW_ONLY
    alphas: Any = None
    standardize: bool | None = None

    def _alphas(self, grid: np.ndarray | None) -> Any:
        for name in ("alpha", "alphas"):
            require(
                name,
                getattr(self, name),
                lambda a: np.isfinite(a) & (a >= 0),
                "Pass finite values of 0 or more.",
            )
        return self.alphas if grid is None else grid

    def _standardizes(self) -> bool:
        """By default, if the penalty is learnt. One that is given keeps scikit-learn's meaning."""
        if self.standardize is not None:
            return self.standardize
        return self.alpha is None and (self.alphas is None or isinstance(self.alphas, numbers.Integral))

    def _draft(self, *arguments: Any) -> tuple[Self, Dataset, dict[str, Any]]:
        settled = copy.copy(self)
        settled.standardize = self._standardizes()  # Before a number of points becomes a grid.
        return super(PenalizedEstimator, settled)._draft(*arguments)

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        return super()._choose(fits, data, rule) | {"standardize_": self.standardize}
