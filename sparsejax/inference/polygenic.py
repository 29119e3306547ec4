"""Any squared-error solver, on a background of small effects. It needs concrete arrays."""

import dataclasses
from typing import Any

import jax
import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Batch, Data
from sparsejax.core.driver import Job, one_at_a_time
from sparsejax.core.lanes import progress_span, report
from sparsejax.core.plan import CHEAP_STEP, plan_for
from sparsejax.core.result import Path
from sparsejax.core.solver import Wrapper
from sparsejax.core.stages import Stages
from sparsejax.engines.background.whitening import add_background
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.inference.background import Background, Backgrounds
from sparsejax.inference.screening import OnCandidates
from sparsejax.solvers.garrote import Garrote

MANY_FEATURES = 8192  # Among fewer, candidate columns would save a garrote little.


@dataclasses.dataclass(frozen=True)
class Polygenic(Wrapper):
    """For one target. Its result's `coef` holds both parts, and the other fields are the large effects'."""

    backgrounds: Backgrounds
    beside: Background | None  # The large effects are fitted beside this one, if any,
    background: Background  # and this one is fitted to what they leave.

    def stages(self, grid: np.ndarray, data: Data) -> Stages:
        # Beside a background the loss is nearly flat in γ, and every other value will do.
        return self.inner.stages(grid[:, 1::2] if isinstance(self.inner, Garrote) else grid, data)

    def solve(self, batch: Batch, grid: Any) -> Path:
        def solve_one(position: int) -> Path:
            solver, background, rows = self.inner, self.background, batch.row_weights[position]
            own = (
                self.backgrounds.whitened(self.beside, rows)
                if self.beside
                else batch.data.batch(batch.targets[:1], rows)
            )
            own = own if batch.carried is not None else dataclasses.replace(own, carried=None)
            solver = OnCandidates(solver, background.large) if isinstance(solver, Garrote) else solver
            path = jax.device_get(solver.solve(own, np.asarray(grid)[position, None]))
            white = self.backgrounds.whitened(background, rows)
            coef, intercept = jax.device_get(add_background(white.design, path.coef))
            shares = np.full_like(intercept, self.beside.share if self.beside else 0)
            return dataclasses.replace(path, coef=coef, intercept=intercept, _background=shares)

        return one_at_a_time(solve_one, len(grid))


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


def background_jobs(solver: Any, data: Data, backgrounds: Backgrounds | None) -> list[Job]:
    """Which targets are fitted on a background of all the features.

    A target with a background has a job of its own, and so has one that is fitted on screened columns. The
    rest are fitted together.
    """
    if backgrounds is None:
        return [Job(solver, np.arange(len(data.y)))]
    jobs, plain, sparse = [], list[int](), list[int]()
    garrote, without_restarts = isinstance(solver, Garrote), solver
    if garrote and data.design.entries > CHEAP_STEP:  # Restarts only find models with very many features.
        without_restarts = dataclasses.replace(solver, restarts=False)
    use_candidates = garrote and solver.given_grid is None and solver.init is None
    use_candidates &= plan_for(data.design).screens and data.shape[1] >= MANY_FEATURES
    # An earlier result holds the small effects too, and so is no start for the large ones.
    warm = getattr(solver, "init", None) is not None
    without_init = dataclasses.replace(without_restarts, init=None) if warm else without_restarts
    for target in range(len(data.y)):
        screening, background = None if backgrounds.always else backgrounds.screen(target), None
        if screening is None or screening.suggests_background:
            with progress_span((target + 0.3) / len(data.y), (target + 1) / len(data.y)):
                background = backgrounds.of_all_features(target, solver.selections if garrote else None)
        report((target + 1) / len(data.y))
        mostly_noise = screening is not None and screening.is_mostly_noise
        if background is not None:
            jobs.append(Job(Polygenic(without_init, backgrounds, background, background), np.array([target])))
        elif screening is not None and mostly_noise and use_candidates:
            jobs.append(Job(OnCandidates(without_restarts, screening.clear), np.array([target])))
        elif mostly_noise and without_restarts is not solver:
            sparse.append(target)
        else:
            plain.append(target)
    together = (solver, plain), (without_restarts, sparse)
    return jobs + [Job(each, np.array(targets)) for each, targets in together if targets]
