"""The `polygenic` option: which targets are fitted on a background of small effects."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.solved import SolverEstimator
from sparsejax.solvers.background import Backgrounds, Rival
from sparsejax.solvers.polygenic import Polygenic
from sparsejax.tuning.walk import Job


@options
class WithBackground(SolverEstimator):
    _backgrounds = None  # Only a draft holds them.

    _: KW_ONLY
    polygenic: bool | str = "auto"

    def _jobs(self, solver: Any, data: Data) -> list[Job]:
        check_choice("polygenic", self.polygenic, ("auto", True, False))
        if not self.polygenic:
            return super()._jobs(solver, data)
        backgrounds = self._backgrounds = Backgrounds(
            data, data.per_feature("gamma_offset", getattr(self, "gamma_offset", None), 0)
        )
        always, quiet = self.polygenic != "auto", np.zeros(len(data.y), bool)
        for target in range(len(data.y)):
            suggested, quiet[target] = (True, False) if always else backgrounds.screen(target)
            if suggested:
                backgrounds.learn(target, always, self._rival(solver))
        found = np.isin(np.arange(len(data.y)), list(backgrounds.found))
        # An earlier result holds the small effects too, and so is no start for the large ones.
        large = (
            dataclasses.replace(solver, init=None) if getattr(solver, "init", None) is not None else solver
        )
        polygenic = Polygenic(self._without_dense_search(large, data), backgrounds)
        jobs = [Job(polygenic, np.array([target])) for target in backgrounds.found]
        if (brief := self._without_dense_search(solver, data)) is solver:
            quiet[:] = False
        jobs += [Job(brief, np.flatnonzero(~found & quiet)), Job(solver, np.flatnonzero(~found & ~quiet))]
        return [job for job in jobs if len(job.targets)]

    def _rival(self, solver: Any) -> Rival | None:
        """A better search than stepwise regression for a purely sparse model, if the method has one."""
        return None

    def _without_dense_search(self, solver: Any, data: Data) -> Any:
        """The solver for a target that is known not to hide a sparse model with very many features."""
        return solver

    def _present(self, point: Any) -> dict[str, Any]:
        return {"background_share_": np.zeros_like(point.coef[:, 0])} | super()._present(point)
