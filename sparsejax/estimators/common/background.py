"""The `polygenic` option: which targets are fitted on a background of small effects."""

import collections
import dataclasses
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.solved import SolverEstimator
from sparsejax.solvers.background import Backgrounds, Rival
from sparsejax.solvers.candidates import OnCandidates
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
        always, jobs, together = self.polygenic != "auto", [], collections.defaultdict(list)
        # An earlier result holds the small effects too, and so is no start for the large ones.
        cold = solver if getattr(solver, "init", None) is None else dataclasses.replace(solver, init=None)
        brief, on_background = (self._without_dense_search(each, data) for each in (solver, cold))
        for target in range(len(data.y)):
            screening = None if always else backgrounds.screen(target)
            if screening is None or screening.suggests_background:
                backgrounds.learn(target, always, self._rival(solver))
            quiet = screening is not None and screening.is_mostly_noise
            if target in backgrounds.found:
                jobs.append(Job(Polygenic(on_background, backgrounds), np.array([target])))
            elif screening is not None and quiet and self._needs_candidates(data):
                jobs.append(Job(OnCandidates(brief, screening.clear), np.array([target])))
            else:
                together[quiet and brief is not solver].append(target)
        return jobs + [Job(brief if key else solver, np.array(targets)) for key, targets in together.items()]

    def _needs_candidates(self, data: Data) -> bool:
        """Whether X is so large that a target with a few clear effects is fitted on some of its columns."""
        return False

    def _rival(self, solver: Any) -> Rival | None:
        """A better search than stepwise regression for a purely sparse model, if the method has one."""
        return None

    def _without_dense_search(self, solver: Any, data: Data) -> Any:
        """The solver for a target that is known not to hide a sparse model with very many features."""
        return solver

    def _present(self, point: Any) -> dict[str, Any]:
        return {"background_share_": np.zeros_like(point.coef[:, 0])} | super()._present(point)
