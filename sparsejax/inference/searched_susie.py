"""SuSiE from further starts, which a subset search finds. It needs concrete arrays.

SuSiE fits one effect at a time. So it stays at a poor optimum where effects mask each other, or where so
many share the signal that the first few pass for noise.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import gammaln

from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import end_rehearsal
from sparsejax.core.driver import concatenate
from sparsejax.core.lanes import progress_span, take
from sparsejax.core.passes import in_step
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.solver import Wrapper
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.posterior.stepwise import InclusionOdds, SubsetFit, eliminate, least_squares
from sparsejax.solvers.susie import Susie, SusiePath

FIRST_SWEEPS = 40

Subset = list[tuple[int, float]]  # Features and their coefficients, the largest first.


@dataclasses.dataclass(frozen=True)
class SearchedSusie(Wrapper):
    """`inner` is a `Susie`. Each problem keeps the fit with the higher bound on the evidence."""

    search: SubsetSearch

    def solve(self, batch: Batch, grid: Any) -> SusiePath:
        # From nothing, effects on correlated columns may take hundreds of sweeps to settle.
        brief = dataclasses.replace(self.inner, max_steps=min(self.inner.max_steps, FIRST_SWEEPS))
        with progress_span(0, 0.6):
            first = jax.device_get(self._first_fit(brief, batch))
        end_rehearsal()
        problems, count = jax.device_get(batch.problems), len(batch.targets)
        starts = [self._starts(batch, take(problems, at), take(first, (at, 0))) for at in range(count)]
        best = first
        for position, subsets in enumerate(zip(*starts, strict=True)):
            if any(subsets):
                with progress_span(0.6 + 0.15 * position, 0.75 + 0.15 * position):
                    best = _better(batch, best, _from_subsets(self.inner, batch, subsets))
        if (best.steps == brief.max_steps).any() and brief.max_steps < self.inner.max_steps:
            solver = dataclasses.replace(self.inner, effects=best.prior_variance.shape[-1], jointly=True)
            with progress_span(0.9, 1):
                best = _better(
                    batch, best, solver.solve_from(batch, (best.effect_inclusion * best.effect_mean)[:, 0])
                )
        return best

    def _first_fit(self, solver: Susie, batch: Batch) -> SusiePath:
        """On a large X, a search counts the effects in far fewer passes than doubling their number does."""
        plan = plan_for(batch.design)
        if not (solver.grows and plan.resident_for_effects(solver.effects)):
            return solver.solve(batch, None)
        end_rehearsal()
        offset = batch.data.per_feature("gamma_offset", solver.gamma_offset, 0)

        def search(problem: Problem) -> Subset:
            if not problem.valid or not problem.target_scale:
                return []
            evidence = InclusionOdds.of(problem, offset)
            return _subset(problem, self.search.best(batch.design, problem, evidence, np.zeros(0, int)))

        problems = jax.device_get(batch.problems)
        with progress_span(0, 0.3):
            subsets = in_step(
                lambda at: search(take(problems, at)), range(len(batch.targets)), plan.jobs_at_once
            )
        with progress_span(0.3, 1):
            return _from_subsets(solver, batch, subsets)

    def _starts(self, batch: Batch, problem: Problem, fit: SusiePath) -> tuple[Subset, Subset]:
        """The most probable subset, and a wider one. Each is empty if it adds nothing to SuSiE's own."""
        if not problem.valid or not problem.target_scale:
            return [], []
        offset = batch.data.per_feature("gamma_offset", self.inner.gamma_offset, 0)
        design, evidence = batch.design, InclusionOdds.of(problem, offset)
        leads = np.unique(fit.effect_inclusion[fit.prior_variance > 0].argmax(axis=1))
        own = eliminate(least_squares(design, problem, leads), evidence)
        best = self.search.best(design, problem, evidence, own.members, prune=True)
        # SuSiE may have the right features, and still be far from least squares on them.
        shortfall = (
            evidence.samples / 2 * np.log(fit.noise_variance / problem.target_scale**2 / max(own.rss, 1e-300))
        )
        has_settled = fit.converged and shortfall < 3 * len(leads) + 1
        is_better = not has_settled or evidence.log_posterior(best) >= evidence.log_posterior(own) + 1
        wider = self.search.widened(design, problem, evidence, best)
        is_wider = len(wider.members) > max(len(best.members), len(own.members))
        return _subset(problem, best) if is_better else [], _subset(problem, wider) if is_wider else []


def _from_subsets(solver: Susie, batch: Batch, subsets: Sequence[Subset]) -> SusiePath:
    solver = dataclasses.replace(solver, jointly=True)
    while solver.effects <= max(map(len, subsets)) and solver.may_double(batch):
        solver = dataclasses.replace(solver, effects=2 * solver.effects)
    start = np.zeros((len(subsets), solver.effects, batch.design.shape[1]), batch.design.dtype)
    for own, subset in zip(start, subsets, strict=True):
        for effect, (feature, coef) in zip(own, subset, strict=False):
            effect[feature] = coef
    return solver.solve_from(batch, start)


def _subset(problem: Problem, fit: SubsetFit) -> Subset:
    coef = fit.coef * problem.target_scale / problem.scale[fit.members]
    return [(fit.members[at], coef[at]) for at in np.argsort(-np.abs(fit.coef), kind="stable")]


def _better(batch: Batch, first: SusiePath, second: SusiePath) -> SusiePath:
    """For each problem. A fit that is short of its optimum gives way, unless its bound is clearly higher."""
    second, count = jax.device_get(second), len(first.elbo)
    bounds = [_tightened(batch, path) + path.converged[:, 0] for path in (first, second)]
    is_better = (bounds[1] > bounds[0] + 0.01) | (~first.converged[:, 0] & (bounds[1] >= bounds[0]))
    return take(concatenate([first, second]), np.arange(count) + count * is_better)


def _tightened(batch: Batch, path: SusiePath) -> np.ndarray:
    """(P,) the ELBO, and what it loses on the k effects that it has placed.

    It takes those on correlated columns to be independent, and so would prefer no effects to several that
    nearly cancel. It also counts one of their k! orders, and so would prefer vague effects to clear ones.
    """
    bounds, problems = np.array(path.elbo[:, 0], float), jax.device_get(batch.problems)
    for at, (inclusion, variance) in enumerate(
        zip(path.effect_inclusion[:, 0], path.prior_variance[:, 0], strict=True)
    ):
        placed = np.unique(inclusion.argmax(axis=1)[(variance > 0) & (inclusion.max(axis=1) > 0.9)])
        fit = least_squares(batch.design, take(problems, at), placed)
        bounds[at] += gammaln(len(placed) + 1) - np.log(np.abs(np.diag(fit.factor))).sum()
    return bounds
