"""The lasso and the elastic net as scikit-learn estimators."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import require
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.penalized import PenalizedEstimator
from sparsejax.estimators.common.tuned import IterativeEstimator
from sparsejax.solvers.lasso import LassoSolver
from sparsejax.solvers.relaxed_lasso import RelaxedLasso
from sparsejax.tuning.cross_validation import Fits

BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)


@options
class ElasticNetEstimator(PenalizedEstimator, IterativeEstimator):
    """What the lasso's estimators share, whatever their loss. Each has an `l1_ratio`."""

    _has_degrees = True

    _: KW_ONLY
    penalty_factor: Any = None
    positive: bool = False
    solver: str = "auto"
    lower: Any = None
    upper: Any = None

    def _lasso(self, grid: np.ndarray | None) -> LassoSolver:
        require("penalty_factor", self.penalty_factor, lambda f: f >= 0, "Pass factors from 0 to inf.")
        require("lower", self.lower, lambda bound: bound <= 0, "Pass bounds of at most 0.")
        require("upper", self.upper, lambda bound: bound >= 0, "Pass bounds of at least 0.")
        penalty = (self.l1_ratio, self.penalty_factor, self.positive, self._standardizes())
        return LassoSolver(self._alphas(grid), *self._limits(), *penalty, self.solver, self.lower, self.upper)

    def _solver(self, grid: np.ndarray | None) -> RelaxedLasso:
        return RelaxedLasso(self._lasso(grid))  # With no blends it only adds `degrees`.

    def _prepare(self, dataset: Dataset, dtype: np.dtype) -> Data:
        return self._solver(None).lasso.adapt(super()._prepare(dataset, dtype))


@options
class Lasso(Regressor, ElasticNetEstimator):
    """The lasso or the elastic net. With `alpha` given, it gives scikit-learn's `ElasticNet`.

    Args:
        alpha: the penalty. None chooses it by `select`.
        l1_ratio: from 0 (ridge) to 1 (lasso).
        relax: whether to blend each solution with least squares on its support. The blend is chosen along
            with `alpha`; if `alpha` is given, the result is least squares alone.
        alphas: the values to choose among. By default, those of `lasso_path`, for as long as the
            held-out loss falls. A whole number asks for that many between its ends.
        select: "cv", "cv_1se", "aic", "bic", "ebic" or "mdl".
        standardize: as in `lasso_path`. None is on, unless `alpha` or `alphas` is given.

    `cv`, `scoring`, `random_state`, `keep`, `dtype` and `progress` are as in `VariationalGarrote`, and the
    other arguments are those of `lasso_path`.

    Attributes:
        coef_, intercept_, support_, path_, scores_, scores_se_: as in `VariationalGarrote`.
        alpha_: the value used, and standardize_: whether it applies to standardised columns.
        relaxation_: the share of least squares in `coef_` and `path_`, from 0 to 1. `path_.gap` is always
            that of the lasso itself.

    >>> import sparsejax as sj
    >>> model = sj.Lasso(alpha=0.5).fit([[0], [2], [4], [6]], [1, 5, 9, 13])
    >>> round(float(model.coef_[0]), 2)
    1.9
    """

    alpha: Any = None
    l1_ratio: float = 1.0
    relax: bool = False

    def _blends(self) -> tuple[float, ...]:
        return (0.0,) if not self.relax else BLENDS if self.alpha is None else (1.0,)

    def _solver(self, grid: np.ndarray | None) -> RelaxedLasso:
        check_choice("relax", self.relax, (True, False))
        if self.relax and self._lasso(grid).bounded:
            raise ValueError(
                "relax refits by least squares, which may undo positive or a bound. Set only one of them."
            )
        return RelaxedLasso(self._lasso(grid), self._blends())

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        """Keep each target's best blend, and choose α along that."""
        blends, best = np.array(self._blends()), np.zeros(len(fits.grid), int)
        if rule is not None and len(blends) > 1:
            best = np.argmin(self._scores(fits, data, rule)[0], axis=1) % len(blends)
            fits = fits.at_points(best[:, None] + np.arange(0, fits.grid.shape[1], len(blends)))
        return super()._choose(fits, data, rule) | {
            "relaxation_": blends[best].reshape(data.target_shape)[()]
        }
