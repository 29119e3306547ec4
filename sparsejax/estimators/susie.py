"""SuSiE as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.core.driver import Job
from sparsejax.engines.posterior.credible_sets import leads
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating
from sparsejax.estimators.common.uncertainty import WithIntervals, WithSets
from sparsejax.inference.loci import Loci
from sparsejax.inference.polygenic import backgrounds_of
from sparsejax.inference.susie import SusieCall, susie_quantiles
from sparsejax.solvers.loci import LociPath
from sparsejax.solvers.susie import Susie


@options
class SuSiE(WithSets, WithIntervals, Regressor, Iterating, Estimator):
    """The sum of single effects: which features matter, and which others could stand in for each.

    Args:
        effects: how many there may be. Those that the data do not need drop out. None starts with 10, and
            doubles that for as long as all are needed.

    Attributes:
        coef_: the posterior mean.
        inclusion_: the probability that some effect is at each feature.
        support_: a mask with the most probable feature of each effect that was found.
        noise_variance_: the value used or learnt.
        prior_variance_: likewise, for each effect. One with 0 is absent.
        path_: the result of `susie`, in NumPy arrays.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> sorted(sj.SuSiE().fit(X, y).credible_sets()["feature"]), coef.nonzero()[0].tolist()
    ([262, 315, 348], [262, 315, 348])
    """

    effects: int | None = None
    _: KW_ONLY
    polygenic: bool | str = "auto"
    noise_variance: Any = None
    prior_variance: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 500

    def _solver(self) -> Susie:
        first = 10 if self.init is None else self.init.prior_variance.shape[-1]
        effects, grows = (first, self.init is None) if self.effects is None else (self.effects, False)
        return Susie(
            None, *self._limits, effects, self.noise_variance, self.prior_variance, self.gamma_offset, grows
        )

    def _jobs(self, data: Data) -> list[Job]:
        if data.design.is_genome:
            chosen = {name: vars(self)[name] for name in ("keep", "init", "noise_variance", "prior_variance")}
            given = [name for name, value in chosen.items() if value is not None and np.size(value)]
            if given := given + ["polygenic"] * (self.polygenic is True):
                raise ValueError(
                    f"Each locus of a genome is fitted on its own. Drop {given[0]}, or pass one locus."
                )
            self._loci = Loci(self._solver())
            return [Job(self._loci, np.arange(1))]
        backgrounds = backgrounds_of(data, self.polygenic, self._search, self.gamma_offset)
        self._call = SusieCall(self._solver(), data, backgrounds, self._search)
        return self._call.jobs()

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        if isinstance(point, LociPath):
            found = self._loci.rankings
            mask = leads(found, np.asarray(point.inclusion[0]), self.max_size)
            return {"support_": mask[None], "_sets": [found]}
        return self._call.effects(point)

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        if isinstance(self.path_, LociPath):
            raise ValueError("A fit of a whole genome keeps no intervals. Fit the locus on its own.")
        return susie_quantiles(self._path_of(target), self._kept[target], shares)
