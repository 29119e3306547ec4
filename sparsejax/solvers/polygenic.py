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
from sparsejax.engines.background.candidates import choose_candidates, on_candidates
from sparsejax.engines.background.whitening import add_background
from sparsejax.engines.mean_field.path import MeanField
from sparsejax.solvers.background import Backgrounds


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
            solve = self._on_candidates if isinstance(self.large, MeanField) else self.large.solve
            with stage(position / len(grid), (position + 1) / len(grid)):
                path = jax.device_get(solve(white, np.asarray(grid)[position, None]))
            coef, intercept = jax.device_get(add_background(white.design, path.coef))
            shares = np.full_like(intercept, self.backgrounds.found[target].share)
            paths.append(dataclasses.replace(path, coef=coef, intercept=intercept, _background=shares))
        return jax.tree.map(lambda *fields: np.concatenate(fields), *paths)

    def degrees(self, batch: Batch, path: Any) -> Any:
        return self.large.degrees(batch, path)

    def _on_candidates(self, white: Batch, grid: np.ndarray) -> Path:
        offset, carried = self.backgrounds.offset, {} if white.carried is None else white.carried
        if "candidates" not in carried:
            candidates = choose_candidates(white, self.backgrounds.found[white.targets[0]].large, offset)
            carried["candidates"] = candidates, on_candidates(white, candidates)
        candidates, narrow = carried["candidates"]
        solver = dataclasses.replace(self.large, gamma_offset=offset[candidates])

        def widen(field: np.ndarray) -> np.ndarray:
            if field.ndim < 3:
                return field
            wide = np.zeros((*field.shape[:2], len(offset)), field.dtype)
            wide[..., candidates] = field
            return wide

        return jax.tree.map(widen, jax.device_get(solver.solve(narrow, grid)))
