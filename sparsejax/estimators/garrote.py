"""The Variational Garrote as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.inputs import require
from sparsejax.estimators.common.tuned import IterativeEstimator
from sparsejax.estimators.common.uncertainty import WithSets, conditional_sets
from sparsejax.solvers.garrote import Garrote
from sparsejax.solvers.polygenic import whitened, with_background


@options
class GarroteEstimator(IterativeEstimator):
    """What the garrote's estimators share, whatever their loss."""

    _tuned = "gamma"
    _denser = 1
    _counts_rows = True

    gamma: Any = None
    _: KW_ONLY
    gammas: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 2000

    def _garrote(self, grid: np.ndarray | None, noise_variance: Any) -> Garrote:
        require("gammas", self.gammas, np.isfinite, "Pass finite log-odds.")
        require(
            "gamma_offset", self.gamma_offset, np.isfinite, "Pass finite log-odds; -1000 excludes a feature."
        )
        return Garrote(
            self.gammas if grid is None else grid, *self._limits(), noise_variance, self.gamma_offset
        )


@options
class VariationalGarrote(WithSets, Regressor, GarroteEstimator):
    """Sparse regression by the Variational Garrote, tuned by cross-validation unless `gamma` is given.

    Args:
        gamma: the prior log-odds that a feature belongs; more negative is sparser. None chooses it.
        gammas: the values to choose among. By default, 50 from sparse to dense.
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error.
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one pair.
        random_state: seeds the folds.
        scoring: the name of a scikit-learn scorer, such as "r2", to judge the folds by. `scores_` is minus
            it.
        polygenic: whether every feature also has a small effect, of a size that is learnt. `coef_` then holds
            both parts, and `support_` the large effects.
        keep: names or positions of columns that are always in the model.
        dtype: "float32" or "float64". By default float32, unless X needs more.
        progress: whether a long fit shows a progress bar.

    The other arguments are those of `garrote_path`.

    Attributes:
        coef_: (D,) or (T, D), the mean effects. Those outside `support_` are small, not zero.
        intercept_: a number, or (T,).
        support_: a mask, true where `inclusion_` is above 1/2.
        inclusion_: m. It is not a calibrated probability, and of two identical columns one may take all.
        gamma_: the value used, and select_: the rule that chose it.
        background_share_: if `polygenic`, the small effects' share of the variance of y.
        path_: the result of `garrote_path` on all rows, in NumPy arrays.
        scores_: the held-out squared error of each point; infinite where a fold has no solution.
        scores_se_: its standard error. Both are None if `gamma` was given.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.VariationalGarrote().fit(X, y)
    >>> bool((model.support_ == (coef != 0)).all())
    True
    """

    _: KW_ONLY
    noise_variance: Any = None
    polygenic: bool = False

    def _solver(self, grid: np.ndarray | None) -> Any:
        require(
            "noise_variance",
            self.noise_variance,
            lambda v: np.isfinite(v) & (v > 0),
            "Pass a positive number.",
        )
        return with_background(self._garrote(grid, self.noise_variance), self.polygenic)

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        sets = []
        for target, support in enumerate(point.support):
            batch = data.batch(np.array([target]))
            white = next(whitened(batch)).batch if self.polygenic and support.any() else None
            sets.append(conditional_sets(batch, support, white))
        return {"_sets": sets}


@options
class LogisticGarrote(Classifier, GarroteEstimator):
    """The garrote for cases and controls, or any two labels. The coefficients are log-odds of `classes_[1]`.

    Cross-validation uses stratified folds and the log-loss. The arguments and attributes are those of
    `VariationalGarrote` with the same names.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(300, 50, effects=3, seed=0)
    >>> bool((sj.LogisticGarrote(-6.0).fit(X, y > 0).support_ == (coef != 0)).all())
    True
    """

    _most_classes = 2

    def _solver(self, grid: np.ndarray | None) -> Garrote:
        return self._garrote(grid, None)
