"""The lasso and the elastic net as scikit-learn estimators."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.loss import Loss
from sparsejax.data import outcomes
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator
from sparsejax.losses import LOSSES, as_loss
from sparsejax.losses.pilot import Learnt
from sparsejax.losses.rowwise import LogLink

NAMED_LOSSES = ("squared", "huber", "gamma", "poisson", "negative_binomial")


@options
class Lasso(Regressor, LassoOptions, TunedEstimator):
    """The lasso or the elastic net. With `alpha` given, it gives scikit-learn's `ElasticNet`.

    Args:
        loss: "squared"; "huber" to resist outliers in y; "gamma" for positive amounts; "poisson" for
            counts, or "negative_binomial" if they vary more than that allows; or a `Loss`, such as a
            `Tweedie` for amounts that may be 0, or a `Quantile`.

    Attributes:
        threshold_: under Huber's loss, the residual past which a row counts as an outlier.
        dispersion_: under the negative binomial loss, a count of mean μ has the variance μ + this × μ².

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
            check_choice("loss", self.loss, NAMED_LOSSES)
        return as_loss(self.loss)

    @property
    def _outcome(self) -> outcomes.Reader:  # type: ignore[override]
        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else self.loss  # A fit checks the name.
        return outcomes.NOT_NEGATIVE[loss.observes] if isinstance(loss, LogLink) else outcomes.NUMBERS

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        if not hasattr(self, "_predicts_y") and type(self._loss).mean is Loss.mean:  # Stored by 0.3.0.
            return self._linear_predictor(X, absent, offset)
        return super().predict(X, offset=offset, absent=absent)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        loss = data.loss
        learnt = {f"{loss.parameter}_": getattr(loss, loss.parameter)} if isinstance(loss, Learnt) else {}
        return super()._describe(point, data) | learnt | {"_predicts_y": True}
