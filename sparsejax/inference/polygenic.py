"""Any squared-error solver, on a background of small effects. It needs concrete arrays."""

import dataclasses
from typing import Any

import jax
import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import end_rehearsal
from sparsejax.core.driver import Job, for_each_target, jobs_of, one_at_a_time
from sparsejax.core.lanes import progress_span
from sparsejax.core.plan import plan_for
from sparsejax.core.result import Path
from sparsejax.core.solver import Resumable, Wrapper
from sparsejax.engines.background.whitening import add_background
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.inference.background import Background, Backgrounds, Rival, Screening


@dataclasses.dataclass(frozen=True)
class Polygenic(Resumable, Wrapper):
    """For one target. Its result's `coef` holds both parts, and the other fields are the large effects'."""

    backgrounds: Backgrounds
    beside: Background | None  # The large effects are fitted beside this one, if any,
    background: Background  # and this one is fitted to what they leave.

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[Path, Any]:
        end_rehearsal()

        def beside(position: int) -> Batch:
            rows = batch.row_weights[position]
            own = (
                self.backgrounds.whitened(self.beside, rows)
                if self.beside
                else batch.data.batch(batch.targets[:1], rows)
            )
            return dataclasses.replace(own, staged=batch.staged)

        def with_background(position: int) -> Path:
            white = self.backgrounds.whitened(self.background, batch.row_weights[position])
            coef, intercept = jax.device_get(add_background(white.design, paths[position].coef))
            shares = np.full_like(intercept, self.beside.share if self.beside else 0)
            return dataclasses.replace(paths[position], coef=coef, intercept=intercept, _background=shares)

        at_once = plan_for(batch.design).jobs_at_once
        if self.beside:
            self.backgrounds.whitened(self.beside)  # Each fold's is found from this one.
        with progress_span(0, 0.8):
            paths, state = self.inner.resume_each(beside, np.asarray(grid), state)
        with progress_span(0.8, 1):
            return one_at_a_time(with_background, len(grid), at_once), state


def backgrounds_of(
    data: Data, polygenic: bool | str, search: SubsetSearch, gamma_offset: Any = None
) -> Backgrounds | None:
    """For an estimator with these options, unless it is to look for none."""
    check_choice("polygenic", polygenic, ("auto", True, False))
    if not data.design.has_columns and polygenic != "auto" and polygenic:
        raise ValueError("A background reads the columns of X, and this is a large operator. Drop polygenic.")
    if not (polygenic and data.design.has_columns):
        return None
    return Backgrounds(
        data, data.per_feature("gamma_offset", gamma_offset, 0), search, always=polygenic != "auto"
    )


def each_background(
    backgrounds: Backgrounds, rival: Rival | None = None
) -> list[tuple[Screening | None, Background | None]]:
    """For each target, the cheap test unless a background is always wanted; and any of all the features."""

    def of_target(target: int) -> tuple[Screening | None, Background | None]:
        screening = None if backgrounds.always else backgrounds.screen(target)
        if screening is not None and not screening.suggests_background:
            return screening, None
        with progress_span(0.3, 1):
            return screening, backgrounds.of_all_features(target, rival)

    return for_each_target(of_target, backgrounds.data)


def background_jobs(solver: Any, data: Data, backgrounds: Backgrounds | None) -> list[Job]:
    """A target with a background has a job of its own. The rest are fitted together."""
    if backgrounds is None:
        return [Job(solver, np.arange(len(data.y)))]
    found = [background for _, background in each_background(backgrounds)]
    return jobs_of([Polygenic(solver, backgrounds, own, own) if own else solver for own in found])
