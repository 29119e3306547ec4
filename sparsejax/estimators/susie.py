"""SuSiE as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import require
from sparsejax.engines.posterior.credible_sets import Ranking, pure_sets, rank
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.background import WithBackground
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.solved import Plan
from sparsejax.estimators.common.uncertainty import (
    DRAWS,
    WithIntervals,
    WithSets,
    each_problem,
    kept_posterior,
    sparse_quantiles,
)
from sparsejax.solvers.susie import Susie
from sparsejax.tuning.cross_validation import Fits


@options
class SuSiE(WithSets, WithIntervals, Regressor, WithBackground):
    """The sum of single effects: which features matter, and which others could stand in for each.

    Args:
        effects: how many there may be. Those that the data do not need drop out.
        polygenic: as in `VariationalGarrote`.

    `keep`, `dtype` and `progress` are as in `VariationalGarrote`, and the other arguments are those of
    `susie`.

    Attributes:
        coef_, intercept_: the posterior mean.
        inclusion_: the probability that some effect is at each feature.
        support_: a mask with the most probable feature of each effect that was found.
        background_share_: as in `VariationalGarrote`.
        noise_variance_, prior_variance_: the values used or learnt.
        path_: the result of `susie`, in NumPy arrays.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> sorted(sj.SuSiE().fit(X, y).credible_sets()["feature"]), coef.nonzero()[0].tolist()
    ([262, 315, 348], [262, 315, 348])
    """

    effects: int = 10
    _: KW_ONLY
    noise_variance: Any = None
    prior_variance: Any = None
    max_size: int | None = None
    init: Any = None
    tol: float = 1e-3
    max_steps: int = 500

    def _plan(self, dataset: Dataset) -> Plan:
        for name in ("noise_variance", "prior_variance"):
            require(name, getattr(self, name), lambda v: np.isfinite(v) & (v > 0), "Pass a positive number.")
        limits = self.max_size, self.init, self.tol, self.max_steps
        solver = Susie(None, *limits, self.effects, self.noise_variance, self.prior_variance)
        return Plan(solver)

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        reporting.warn_unfinished(fits, self.tol, self.max_steps)
        return super()._choose(fits, data, rule)

    def _present(self, point: Any) -> dict[str, Any]:
        return super()._present(point) | {
            "noise_variance_": point.noise_variance,
            "prior_variance_": point.prior_variance,
        }

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        sets, kept = [], []
        for target, batch, problem in each_problem(data):
            effects = point.effect_inclusion[target, point.prior_variance[target] > 0]
            sets.append([rank(batch.design, problem, probability) for probability in effects])
            kept.append(kept_posterior(problem, data.shape[1]))
        support = list(map(self._leads, sets, point.inclusion))
        for leads in support:
            leads[data.kept] = True
        return {"support_": np.array(support), "_sets": sets, "_kept": kept}

    def _leads(self, rankings: list[Ranking], inclusion: np.ndarray) -> np.ndarray:
        """(D,) the most probable feature of each effect that has a credible set, or is probably there."""
        leads = {members[0] for members, _ in pure_sets(rankings, 0.95, 0.5)}
        leads |= {
            ranking["members"][0] for ranking in rankings if (inclusion[ranking["members"][:1]] > 0.5).any()
        }
        surest = sorted(leads, key=lambda feature: -inclusion[feature])[: self.max_size]
        return np.isin(np.arange(len(inclusion)), surest)

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        point, generator = self._path_of(target), np.random.default_rng(1)
        members, values = (
            np.zeros((DRAWS, len(point.prior_variance)), int),
            np.zeros((DRAWS, len(point.prior_variance))),
        )
        for effect in np.flatnonzero(point.prior_variance > 0):
            probability = point.effect_inclusion[effect].astype(np.float64)
            members[:, effect] = at = generator.choice(
                len(probability), DRAWS, p=probability / probability.sum()
            )
            values[:, effect] = generator.normal(point.effect_mean[effect, at], point.effect_sd[effect, at])
        return sparse_quantiles(point, members, values, self._kept[target], shares)
