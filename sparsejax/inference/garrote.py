"""The garrote's plain call, from top to bottom. It needs concrete arrays.

1. Background: test each target for many small effects, beside which the large ones would then be fitted.
2. Screen: where that is safe, keep only the columns that might have a large effect.
3. Solve: `tuning.walk` takes each job along the grid of γ, and cross-validation chooses a point.
4. Infer: judge each effect that the point selects, and find the features that could stand in for it.

Switches that groups or targets share have only the last two steps.
"""

import dataclasses
from typing import Any

import numpy as np

from sparsejax.core.batch import Data, each_problem
from sparsejax.core.driver import Job, for_each_target, jobs_of
from sparsejax.core.lanes import take
from sparsejax.core.plan import plan_for
from sparsejax.core.solver import Solver
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.inference.background import Background, Backgrounds, Screening
from sparsejax.inference.effects import EffectFinder, Effects, effect_attributes
from sparsejax.inference.polygenic import Polygenic, each_background
from sparsejax.inference.screening import OnCandidates
from sparsejax.inference.shared_effects import shared_effects
from sparsejax.solvers.garrote import Garrote

MANY_FEATURES = 8192  # Among fewer, candidate columns would save little.


def garrote_jobs(solver: Garrote, data: Data, backgrounds: Backgrounds | None) -> list[Job]:
    """Steps 1 and 2. A target that has a background or is screened is fitted alone, and the rest together."""
    if backgrounds is None:
        return [Job(solver, np.arange(len(data.y)))]
    plan = plan_for(data.design)
    # Restarts only find models with very many features, which a background or a y of mostly noise rules out.
    for_few = solver if plan.has_cheap_steps else dataclasses.replace(solver, restarts=False)
    may_screen = plan.screens and data.shape[1] >= MANY_FEATURES
    may_screen &= solver.given_grid is None and solver.init is None

    def solver_for(screening: Screening | None, background: Background | None) -> Solver:
        if background is not None:
            # An earlier result holds the small effects too, and so is no start for the large ones.
            large = OnCandidates(dataclasses.replace(for_few, init=None), background.large, coarse=True)
            return Polygenic(large, backgrounds, background, background)
        if screening is None or not screening.is_mostly_noise:
            return solver
        return OnCandidates(for_few, screening.clear) if may_screen else for_few

    # A sparse fit on all columns would take a hundred passes. With so many rows, stepwise regression will do.
    rival = None if plan.streamed and plan.screens else solver.selections
    return jobs_of([solver_for(*found) for found in each_background(backgrounds, rival)])


def garrote_effects(
    solver: Garrote,
    data: Data,
    backgrounds: Backgrounds | None,
    search: SubsetSearch,
    points: Any,
    is_given: bool,
) -> dict[str, Any]:
    """Step 4, at each target's chosen point. If γ `is_given`, only what it selects is listed."""
    if solver.leaders is not None or data.outputs:
        return _of_shared_switches(solver, data, points, is_given)
    finder = EffectFinder(data, data.per_feature("gamma_offset", solver.gamma_offset, 0), search, backgrounds)

    def of_target(target: int) -> Effects:
        point = take(points, target)
        noise = None if solver.noise_variance is None else point.noise_variance
        options: dict[str, Any] = {"has_background": bool(point._background), "only_selected": is_given}
        return finder.find(data.batch(np.array([target])), point, noise_variance=noise, **options)

    effects = for_each_target(of_target, data)
    shares = np.array([own.background_share for own in effects], points.coef.dtype)
    return effect_attributes(effects, data, solver.max_size) | {"background_share_": shares}


def _of_shared_switches(solver: Garrote, data: Data, points: Any, is_given: bool) -> dict[str, Any]:
    options = solver.leaders, data.per_feature("gamma_offset", solver.gamma_offset, 0)
    known = solver.noise_variance is not None
    effects = [
        shared_effects(batch, take(points, target), *options, known, only_selected=is_given)
        for target, batch, _ in each_problem(data)
    ]
    fitted = effect_attributes(effects, data, solver.max_size)
    if solver.leaders is not None:
        for support, own in zip(fitted["support_"], effects, strict=True):
            # A group that `max_size` cuts short goes as a whole.
            is_cut = np.isin(solver.leaders, solver.leaders[(own.existence > 0.5) & ~support])
            support[np.setdiff1d(np.flatnonzero(is_cut), data.kept)] = False
    return fitted
