"""SuSiE's plain call: test for a background, solve, and judge each effect. It needs concrete arrays."""

import dataclasses
from typing import Any

import numpy as np

from sparsejax.core.batch import Data, each_problem
from sparsejax.core.driver import Job, for_each_target, jobs_of
from sparsejax.core.solver import Solver
from sparsejax.engines.posterior.credible_sets import leads, rank
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.inference.background import Background, Backgrounds, handicap
from sparsejax.inference.effects import EffectFinder, Judged
from sparsejax.inference.intervals import DRAWS, kept_posterior, sparse_quantiles
from sparsejax.inference.polygenic import Polygenic
from sparsejax.inference.searched_susie import SearchedSusie
from sparsejax.solvers.susie import Susie


@dataclasses.dataclass
class SusieCall:
    """`jobs` comes before the fit, and `effects` after it."""

    solver: Susie
    data: Data
    backgrounds: Backgrounds | None
    search: SubsetSearch
    beside: dict[int, Background | None] = dataclasses.field(default_factory=dict)  # By target.

    def jobs(self) -> list[Job]:
        # An earlier result holds the small effects too, and so is no start for the large ones.
        cold = SearchedSusie(dataclasses.replace(self.solver, init=None), self.search)
        solvers: list[Solver] = [cold if self.solver.init is None else self.solver] * len(self.data.y)
        if self.backgrounds is not None:
            for target, found in enumerate(for_each_target(self.backgrounds.beside_effects, self.data)):
                self.beside[target], background = found
                if background is not None:
                    solvers[target] = Polygenic(cold, self.backgrounds, self.beside[target], background)
        return jobs_of(solvers)

    def effects(self, points: Any) -> dict[str, Any]:
        """The fitted attributes, from each target's point."""
        data, inclusion, sets, kept = self.data, points.inclusion.copy(), [], []
        finder = EffectFinder(
            data, data.per_feature("gamma_offset", self.solver.gamma_offset, 0), self.search
        )
        for target, batch, problem in each_problem(data):
            effects = points.effect_inclusion[target, points.prior_variance[target] > 0]
            if self.solver.noise_variance is None and len(effects):
                judged = Judged(batch)
                if self.backgrounds and (background := self.beside[target]):
                    white = self.backgrounds.whitened(background)
                    judged = Judged(white, handicap=handicap(white))
                effects, credence = finder.checked(judged, effects)
                effects = credence[:, None] * effects
                inclusion[target] = 1 - np.prod(1 - effects, axis=0)
                inclusion[target, data.kept], effects = 1, effects[credence > 0.5]
            sets.append([rank(batch.design, problem, probability) for probability in effects])
            kept.append(kept_posterior(problem, data.shape[1]))
        support = np.array([leads(*own, self.solver.max_size) for own in zip(sets, inclusion, strict=True)])
        support[:, data.kept] = True
        return {"inclusion_": inclusion, "support_": support, "_sets": sets, "_kept": kept}


def susie_quantiles(point: Any, kept: dict[str, np.ndarray], shares: np.ndarray) -> np.ndarray:
    """(2, D), from draws of each effect's feature and size."""
    generator = np.random.default_rng(1)
    members = np.zeros((DRAWS, len(point.prior_variance)), int)
    values = np.zeros((DRAWS, len(point.prior_variance)))
    for effect in np.flatnonzero(point.prior_variance > 0):
        probability = point.effect_inclusion[effect].astype(np.float64)
        at = generator.choice(len(probability), DRAWS, p=probability / probability.sum())
        members[:, effect] = at
        values[:, effect] = generator.normal(point.effect_mean[effect, at], point.effect_sd[effect, at])
    return sparse_quantiles(point, members, values, kept, shares)
