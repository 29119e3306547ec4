"""SuSiE as a scikit-learn estimator."""

import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data, each_problem
from sparsejax.core.driver import Job
from sparsejax.core.lanes import report
from sparsejax.engines.posterior.credible_sets import leads, rank
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating
from sparsejax.estimators.common.uncertainty import (
    DRAWS,
    WithIntervals,
    WithSets,
    kept_posterior,
    sparse_quantiles,
)
from sparsejax.inference.background import handicap
from sparsejax.inference.effects import EffectFinder, Judged
from sparsejax.inference.loci import Loci
from sparsejax.inference.polygenic import Polygenic, backgrounds_of
from sparsejax.inference.searched_susie import SearchedSusie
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
        self._whitened = {}
        search, solver = self._search, self._solver()
        jobs, plain = [], []
        for target in range(len(data.y)):
            apart, background = (None, None) if backgrounds is None else backgrounds.beside_effects(target)
            if backgrounds is None or background is None:
                plain.append(target)
            else:
                # An earlier result holds the small effects too, and so is no start for the large ones.
                cold = SearchedSusie(dataclasses.replace(solver, init=None), search)
                jobs.append(Job(Polygenic(cold, backgrounds, apart, background), np.array([target])))
                if apart is not None:
                    self._whitened[target] = functools.partial(backgrounds.whitened, apart)
            report((target + 1) / len(data.y))
        searched = solver if self.init is not None else SearchedSusie(solver, search)
        return jobs + [Job(searched, np.array(plain))] * bool(plain)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        if isinstance(point, LociPath):
            found = self._loci.rankings
            mask = leads(found, np.asarray(point.inclusion[0]), self.max_size)
            return {"support_": mask[None], "_sets": [found]}
        finder = EffectFinder(data, data.per_feature("gamma_offset", self.gamma_offset, 0), self._search)
        inclusion = point.inclusion.copy()
        sets, kept = [], []
        for target, batch, problem in each_problem(data):
            effects = point.effect_inclusion[target, point.prior_variance[target] > 0]
            if self.noise_variance is None and len(effects):
                white = self._whitened[target]() if target in self._whitened else None
                judged = Judged(batch) if white is None else Judged(white, handicap=handicap(white))
                effects, credence = finder.checked(judged, effects)
                effects = credence[:, None] * effects
                inclusion[target] = 1 - np.prod(1 - effects, axis=0)
                inclusion[target, data.kept], effects = 1, effects[credence > 0.5]
            sets.append([rank(batch.design, problem, probability) for probability in effects])
            kept.append(kept_posterior(problem, data.shape[1]))
        support = np.array([leads(*own, self.max_size) for own in zip(sets, inclusion, strict=True)])
        support[:, data.kept] = True
        return {"inclusion_": inclusion, "support_": support, "_sets": sets, "_kept": kept}

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        if isinstance(self.path_, LociPath):
            raise ValueError("A fit of a whole genome keeps no intervals. Fit the locus on its own.")
        point, generator = self._path_of(target), np.random.default_rng(1)
        members = np.zeros((DRAWS, len(point.prior_variance)), int)
        values = np.zeros((DRAWS, len(point.prior_variance)))
        for effect in np.flatnonzero(point.prior_variance > 0):
            probability = point.effect_inclusion[effect].astype(np.float64)
            at = generator.choice(len(probability), DRAWS, p=probability / probability.sum())
            members[:, effect] = at
            values[:, effect] = generator.normal(point.effect_mean[effect, at], point.effect_sd[effect, at])
        return sparse_quantiles(point, members, values, self._kept[target], shares)
