"""Any squared-error solver, on a background of small effects. It needs concrete arrays."""

import dataclasses
from typing import Any

import jax
import numpy as np

from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import end_rehearsal
from sparsejax.core.lanes import stage
from sparsejax.core.result import Path
from sparsejax.core.stages import Stages
from sparsejax.engines.background.whitening import add_background
from sparsejax.engines.mean_field.path import MeanField
from sparsejax.solvers.background import Backgrounds
from sparsejax.solvers.candidates import OnCandidates


@dataclasses.dataclass(frozen=True)
class Polygenic:
    """A `core.batch.Solver` whose `coef` holds both parts. Its other fields are the large effects'."""

    large: Any
    backgrounds: Backgrounds

    def grid(self, batch: Batch) -> Any:
        return self.large.grid(batch)

    def stages(self, grid: np.ndarray, data: Data) -> Stages:
        # Beside a background the loss is nearly flat in γ, and every other value will do.
        return self.large.stages(grid[:, 1::2] if isinstance(self.large, MeanField) else grid, data)

    def solve(self, batch: Batch, grid: Any) -> Path:
        end_rehearsal()
        paths = []
        for position, target in enumerate(batch.targets.tolist()):
            white = self.backgrounds.whitened(target, batch.row_weights[position])
            white = white if batch.carried is not None else dataclasses.replace(white, carried=None)
            solver, background = self.large, self.backgrounds.found[target]
            if isinstance(solver, MeanField):
                solver = OnCandidates(solver, background.large)
            with stage(position / len(grid), (position + 1) / len(grid)):
                path = jax.device_get(solver.solve(white, np.asarray(grid)[position, None]))
            coef, intercept = jax.device_get(add_background(white.design, path.coef))
            shares = np.full_like(intercept, background.share)
            paths.append(dataclasses.replace(path, coef=coef, intercept=intercept, _background=shares))
        return jax.tree.map(lambda *fields: np.concatenate(fields), *paths)

    def degrees(self, batch: Batch, path: Any) -> Any:
        return self.large.degrees(batch, path)
