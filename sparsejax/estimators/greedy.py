"""Greedy subset selection as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.driver import Job
from sparsejax.engines.subsets.rules import METHODS
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import TunedEstimator
from sparsejax.inference.polygenic import background_jobs, backgrounds_of
from sparsejax.solvers.greedy import Greedy
from sparsejax.solvers.sbr import SBR
from sparsejax.tuning.criteria import CRITERIA


@options
class GreedySubset(Regressor, TunedEstimator):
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

    Attributes:
        coef_: (D,) or (T, D), exactly zero outside `support_`.
        support_: a mask of the selected and the kept features.
        size_: how many features were selected.
        alpha_: the chosen penalty, if `alphas` was given.
        path_: the candidates on all rows, in NumPy arrays, with the fields of `forward_path`'s result.
        scores_: the score of each, lower being better; infinite where it cannot be chosen.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.GreedySubset().fit(X, y)
    >>> sorted(model.summary().index[:3]), coef.nonzero()[0].tolist()
    (['x262', 'x315', 'x348'], [262, 315, 348])
    """

    _rules = CRITERIA

    method: str = "sbr"
    size: Any = None
    _: KW_ONLY
    max_rss: Any = None
    alphas: Any = None
    select: str = "ebic"
    polygenic: bool | str = False

    @property
    def _tuned(self) -> str:  # type: ignore[override]
        return "size" if self.alphas is None else "alpha"

    @property
    def _given(self) -> Any:
        return self.size if self.max_rss is None else self.max_rss

    def _solver(self) -> Greedy | SBR:
        check_choice("method", self.method, METHODS)
        given = [name for name in ("size", "max_rss", "alphas") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each set the size of the model. Pass only one of them.")
        if self.alphas is None:
            return Greedy(self.method, None if self.size is None else self._grid, self.max_size, self.max_rss)
        if self.method != "sbr":
            raise ValueError(f"method={self.method!r} has no penalty. Drop alphas, or pass method='sbr'.")
        return SBR(self._grid, self.max_size)

    def _jobs(self, data: Data) -> list[Job]:
        backgrounds = backgrounds_of(data, self.polygenic, self._search)
        return background_jobs(self._solver_for(data), data, backgrounds)
