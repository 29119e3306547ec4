"""What the estimators with a penalty α on the size of the coefficients share."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.inputs import require
from sparsejax.estimators.common.tuned import PathEstimator
from sparsejax.tuning.cross_validation import Fits

SCALE_RATIO = 100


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
        return False if self.standardize is None else self.standardize

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        spread = np.delete(fits.spread.max(axis=0), data.kept)
        spread = spread[spread > 0]
        if self.standardize is None and spread.size and spread.max() > SCALE_RATIO * spread.min():
            reporting.warn(
                f"The columns' standard deviations run from {spread.min():.3g} to {spread.max():.3g}, so the "
                "penalty falls mostly on those in small units. Pass standardize=True to treat them alike, or "
                "standardize=False to keep this."
            )
        return super()._choose(fits, data, rule)
