"""Mean field on the columns that might have a large effect. It needs concrete arrays.

A feature that is hardly associated with y keeps a faint inclusion. Together such features act as a weak
ridge, and cost nearly all the work. They can be left out beside a background, or where y has been shown to
hold nothing but a few clear effects and noise.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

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
from sparsejax.core.solver import Resumable, Wrapper
from sparsejax.core.stages import Stages
from sparsejax.engines.posterior.stepwise import InclusionOdds, correlations, eliminate, least_squares

FEWEST, PER_EFFECT = 1024, 8


class Screened(NamedTuple):
    """One fold, as a problem on its candidates alone."""

    candidates: np.ndarray
    solver: Any
    batch: Batch
    state: Any  # The solver's.


@dataclasses.dataclass(frozen=True)
class OnCandidates(Resumable, Wrapper):
    """A `MeanField` solver on one target. Each fold has its own candidates, and other effects are 0."""

    large: np.ndarray  # The features that are known to have an effect.
    coarse: bool = (
        False  # Whether every other γ will do, as beside a background, where the loss is nearly flat.
    )

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        return self.inner.stages(grid[:, 1::2] if self.coarse else grid, batch)

    def resume(self, batch: Batch, grid: Any, state: list[Screened] | None) -> tuple[Path, list[Screened]]:
        grid, folds = np.asarray(grid), list[Screened]()

        def solve_one(position: int) -> Path:
            fold = state[position] if state else self._screened(batch, position)
            path, own = fold.solver.resume(fold.batch, grid[position, None], fold.state)
            folds.append(fold._replace(state=own))
            widen = functools.partial(_widen, fold.candidates, batch.design.shape[1])
            return jax.tree.map(widen, jax.device_get(path))

        return one_at_a_time(solve_one, len(grid)), folds

    def _screened(self, batch: Batch, position: int) -> Screened:
        offset = batch.data.per_feature("gamma_offset", self.inner.gamma_offset, 0)
        problem = take(jax.device_get(batch.problems), position)
        candidates = _choose(batch.design, problem, self.large, offset)
        passed_over = int(problem.free.sum() - problem.free[candidates].sum())
        solver = dataclasses.replace(
            self.inner, gamma_offset=offset[candidates], passed_over=passed_over, search=None
        )
        return Screened(candidates, solver, _narrow(batch, problem, candidates), None)


def _widen(candidates: np.ndarray, features: int, field: np.ndarray) -> np.ndarray:
    """A field of a result, with zeros for the other features if it has an axis for them."""
    if field.ndim < 3:
        return field
    wide = np.zeros((*field.shape[:2], features), field.dtype)
    wide[..., candidates] = field
    return wide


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
    return Batch(data, problems, batch.targets[:1], staged=batch.staged)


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
