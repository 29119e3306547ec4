"""The lasso and the elastic net as scikit-learn estimators."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.loss import Loss
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator
from sparsejax.losses import as_loss
from sparsejax.losses.huber import Huber


@options
class Lasso(Regressor, LassoOptions, TunedEstimator):
    """The lasso or the elastic net. With `alpha` given, it gives scikit-learn's `ElasticNet`.

    Args:
        loss: "squared", "huber" to resist outliers in y, or a `Loss` such as a `Huber`.

    Attributes:
        threshold_: under Huber's loss, the residual past which a row counts as an outlier.

    >>> import sparsejax as sj
    >>> model = sj.Lasso(alpha=0.5).fit([[0], [2], [4], [6]], [1, 5, 9, 13])
    >>> round(float(model.coef_[0]), 2)
    1.9
    """

    l1_ratio: Any = 1.0
    relax: bool = False
    _: KW_ONLY
    loss: Any = "squared"

    @property
    def _loss(self) -> Loss:
        if not isinstance(self.loss, Loss):
            check_choice("loss", self.loss, ("squared", "huber"))
        return as_loss(self.loss)

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        if not hasattr(self, "_predicts_y") and type(self._loss).mean is Loss.mean:  # Stored by 0.3.0.
            return self._linear_predictor(X, absent, offset)
        return super().predict(X, offset=offset, absent=absent)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        robust = {"threshold_": data.loss.threshold} if isinstance(data.loss, Huber) else {}
        return super()._describe(point, data) | robust | {"_predicts_y": True}
