"""The multi-task lasso as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from sparsejax.core.batch import Data
from sparsejax.data import outcomes
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator


@options
class MultiTaskLasso(Regressor, LassoOptions, TunedEstimator):
    """The lasso for T targets that share one support. With `alpha` given, it gives scikit-learn's.

    y is (N, T), and the fit minimises the RSS of all targets over 2N, plus α Σ ‖β_j‖, where β_j holds a
    feature's T coefficients. A target counts in proportion to its variance, so give them like units.

    Args:
        alpha: the penalty, which is one number for all targets. None chooses it by `select`.
        select: "cv" or "cv_1se", on the squared error averaged over the targets.

    Attributes:
        coef_: (T, D).
        support_: (D,) the features that all targets use.

    >>> import sparsejax as sj
    >>> model = sj.MultiTaskLasso(alpha=1).fit([[-1.0], [1]], [[-3, -4], [3, 4]])
    >>> model.coef_.round(2).tolist()
    [[2.4], [3.2]]
    """

    _outcome = outcomes.NUMBERS._replace(
        loss="multitask", joint=True, decode=lambda dataset: dataset._replace(weights=dataset.weights[:, 0])
    )
    _rules = ()

    def _check_outcome(self, dataset: Dataset) -> None:
        if dataset.y.ndim != 2:
            raise ValueError(f"y has shape {dataset.y.shape}. Pass (samples, targets), or for one use Lasso.")
        if len(rows := np.flatnonzero(np.ptp(dataset.weights, axis=1))):
            raise ValueError(
                f"sample_weight differs among the targets at row {rows[0]}, but they are fitted as one. Pass "
                "one weight for each row, and 0 where any target is missing."
            )

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        return super()._describe(point, data) | {"n_samples_": np.count_nonzero(data.weights, axis=1)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags
