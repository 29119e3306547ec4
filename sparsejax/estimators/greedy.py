"""Greedy subset selection as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.data.values import require
from sparsejax.engines.subsets.greedy_scoring import METHODS
from sparsejax.estimators.common.background import WithBackground
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.tuned import PathEstimator
from sparsejax.solvers.greedy import Greedy
from sparsejax.solvers.sbr import SBR
from sparsejax.tuning.cross_validation import Fits


@options
class GreedySubset(Regressor, WithBackground, PathEstimator):
    """Least squares on a subset of the features, found by greedy search and sized by EBIC unless told how.

    Args:
        method: "sbr" adds and removes features, and offers the best subset that it saw of each size.
            "forward" and "omp" only add.
        size: how many features to select, besides those kept: a number, or one for each target. Fewer are
            selected if no more can lower the residual. None chooses it.
        max_size: the largest size that is searched. By default, min(D − kept, N − 1 − kept, 100), which
            doubles for as long as the score falls.
        max_rss: instead of `size`, stop at the first subset whose residual sum of squares is at most this.
        alphas: for "sbr", choose among the solutions at these penalties instead of among sizes.
        select: "ebic", "bic", "aic" or "mdl"; or "cv" for the lowest held-out error, "cv_1se" for the
            smallest size within one standard error of it.
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one pair.
        random_state: seeds the folds.
        scoring, polygenic: as in `VariationalGarrote`, but `polygenic` is False by default.
        keep: names or positions of columns that are always in the model.
        fit_intercept: whether to fit an intercept.
        dtype: "float32" or "float64". By default float32, unless X needs more.
        progress: whether a long fit shows a progress bar.

    Attributes:
        coef_: (D,) or (T, D), exactly zero outside `support_`.
        intercept_: a number, or (T,).
        support_: a mask of the selected and the kept features.
        size_: how many features were selected.
        alpha_: the chosen penalty, if `alphas` was given.
        path_: the candidates on all rows, in NumPy arrays, with the fields of `forward_path`'s result.
        scores_: the score of each, lower being better; infinite where it cannot be chosen.
        scores_se_: its standard error under cross-validation. Both are None if nothing was chosen.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.GreedySubset().fit(X, y)
    >>> sorted(model.summary().index[:3]), coef.nonzero()[0].tolist()
    (['x262', 'x315', 'x348'], [262, 315, 348])
    """

    _has_degrees = True

    method: str = "sbr"
    size: Any = None
    _: KW_ONLY
    max_rss: Any = None
    alphas: Any = None
    select: str = "ebic"
    polygenic: bool | str = False

    @property
    def _tuned(self) -> str:  # type: ignore[override]
        return "size" if self.max_rss is None else "max_rss"

    @property
    def _denser(self) -> int:  # type: ignore[override]
        return 1 if self.alphas is None else -1

    def _solver(self, grid: np.ndarray | None) -> Greedy | SBR:
        check_choice("method", self.method, METHODS)
        given = [name for name in ("size", "max_rss", "alphas") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each set the size of the model. Pass only one of them.")
        require("size", self.size, lambda k: (k >= 0) & (k % 1 == 0), "Pass a whole number of 0 or more.")
        require("max_rss", self.max_rss, lambda rss: rss >= 0, "Pass a sum of squares of 0 or more.")
        require("alphas", self.alphas, lambda a: np.isfinite(a) & (a >= 0), "Pass penalties of 0 or more.")
        if self.alphas is None:
            return Greedy(self.method, None if self.size is None else grid, self.max_size, self.max_rss)
        if self.method != "sbr":
            raise ValueError(f"method={self.method!r} has no penalty. Drop alphas, or pass method='sbr'.")
        return SBR(self.alphas, self.max_size)

    def _default_grid(self, data: Data) -> np.ndarray:
        """From the penalty at which no feature pays."""
        return np.asarray(data.batch().problems.target_scale, float)[:, None] ** 2 / 2 * np.array([1, 1e-4])

    def _present(self, point: Any) -> dict[str, Any]:
        return super()._present(point) | {"reached": point.size}

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        fitted = super()._choose(fits, data, rule)
        # The grid holds what was asked for, which may be a penalty, or a size that was out of reach.
        asked = fitted.pop(f"{self._tuned}_")
        fitted["size_"] = fitted.pop("reached")
        return fitted if self.alphas is None else fitted | {"alpha_": asked}
