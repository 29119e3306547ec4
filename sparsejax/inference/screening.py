"""Mean field on the columns that might have a large effect. It needs concrete arrays.

A feature that is hardly associated with y keeps a faint inclusion. Together such features act as a weak
ridge, and cost nearly all the work. They can be left out beside a background, or where y has been shown to
hold nothing but a few clear effects and noise.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import one_at_a_time
from sparsejax.core.lanes import take
from sparsejax.core.linalg import norm
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path
from sparsejax.core.solver import Wrapper
from sparsejax.engines.posterior.stepwise import InclusionOdds, correlations, eliminate, least_squares

FEWEST, PER_EFFECT = 1024, 8


@dataclasses.dataclass(frozen=True)
class OnCandidates(Wrapper):
    """A `MeanField` solver on one target. Each fold has its own candidates, and other effects are 0."""

    large: np.ndarray  # The features that are known to have an effect.

    def solve(self, batch: Batch, grid: Any) -> Path:
        grid = np.asarray(grid)
        return one_at_a_time(lambda at: self._solve_one(batch, at, grid[at, None]), len(grid))

    def _solve_one(self, batch: Batch, position: int, grid: np.ndarray) -> Path:
        offset = batch.data.per_feature("gamma_offset", self.inner.gamma_offset, 0)
        carried, key = {} if batch.carried is None else batch.carried, f"candidates {position}"
        if key not in carried:
            problem = take(jax.device_get(batch.problems), position)
            candidates = _choose(batch.design, problem, self.large, offset)
            passed_over = int(problem.free.sum() - problem.free[candidates].sum())
            solver = dataclasses.replace(
                self.inner, gamma_offset=offset[candidates], passed_over=passed_over, search=None
            )
            carried[key] = candidates, solver, _narrow(batch, problem, candidates)
        candidates, solver, narrow = carried[key]

        def widen(field: np.ndarray) -> np.ndarray:
            if field.ndim < 3:
                return field
            wide = np.zeros((*field.shape[:2], len(offset)), field.dtype)
            wide[..., candidates] = field
            return wide

        return jax.tree.map(widen, jax.device_get(solver.solve(narrow, grid)))


def _choose(design: Design, problem: Problem, large: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The kept columns, the `large` effects, and those most associated with y or with what these leave."""
    count = max(FEWEST, round_up(PER_EFFECT * len(large) + len(problem.kept), 2))
    if design.shape[1] <= count:
        return np.arange(design.shape[1], dtype=np.int32)
    # They were found on all rows. A fold keeps only those that its own rows support.
    fit = eliminate(least_squares(design, problem, large), InclusionOdds.of(problem, offset))
    large, residual = fit.members, fit.residual
    vectors = np.array([problem.target, residual / (np.linalg.norm(residual) or 1)])
    products = correlations(design, problem, vectors)
    odds = np.where(problem.free, offset + problem.samples / 2 * products**2, -np.inf)
    ranks = np.argsort(np.argsort(-odds, kind="stable")).min(axis=0)
    ranks[large], ranks[problem.kept] = -1, -1
    return np.sort(np.argsort(ranks, kind="stable")[:count]).astype(np.int32)


def _narrow(batch: Batch, problem: Problem, candidates: np.ndarray) -> Batch:
    """A batch of one problem, on those columns alone."""
    kept = np.searchsorted(candidates, problem.kept)
    design, problems = _restrict(batch.design, problem, candidates, kept)
    shape = batch.data.shape[0], len(candidates)
    data = dataclasses.replace(batch.data, shape=shape, design=design, kept=kept, names=None)
    return Batch(data, problems, batch.targets[:1], carried=None if batch.carried is None else {})


@kernel()
def _restrict(design: Design, problem: Problem, members: Array, kept: Array) -> tuple[Dense, Problem]:
    columns = design.columns(members, problem.mean)
    narrow = problem._replace(
        mean=jnp.zeros(len(members), design.dtype),
        spread=problem.spread[members],
        scale=norm(problem.project(problem.root_weight * columns)) * problem.free[members],
        kept=kept,
        loadings=problem.loadings[:, members],
    )
    return Dense(columns), take(narrow, None)
