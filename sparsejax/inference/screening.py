"""Mean field on the columns that might have a large effect. It needs concrete arrays.

A feature that is hardly associated with y keeps a faint inclusion. Together such features act as a weak
ridge, and cost nearly all the work. They can be left out beside a background, or where y has been shown to
hold nothing but a few clear effects and noise.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import end_rehearsal, kernel
from sparsejax.core.driver import concatenate
from sparsejax.core.lanes import progress_span, take
from sparsejax.core.linalg import norm
from sparsejax.core.passes import in_step
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path
from sparsejax.core.solver import Resumable, Wrapper
from sparsejax.core.stages import Stages
from sparsejax.engines.posterior.stepwise import InclusionOdds, correlations, eliminate, least_squares

FEWEST, PER_EFFECT = 1024, 8
FOLDS = 6  # Of a plain call, with the fit on all rows. Each holds its candidates.

_of_columns = kernel()(Problem.of_columns)


class Screened(NamedTuple):
    """P folds, each as a problem on its own candidates."""

    candidates: np.ndarray  # (P, K)
    features: int  # D
    solver: Any
    batch: Batch
    state: Any  # The solver's.


@dataclasses.dataclass(frozen=True)
class OnCandidates(Resumable, Wrapper):
    """A `MeanField` solver on one target. Each fold has its own candidates, and other effects are 0."""

    shares_passes = True

    large: np.ndarray  # The features that are known to have an effect.
    # Whether every other γ will do, as beside a background, where the loss is nearly flat.
    coarse: bool = False

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        return self.inner.stages(grid[:, 1::2] if self.coarse else grid, batch)

    def resume(self, batch: Batch, grid: Any, state: list[Screened] | None) -> tuple[Path, list[Screened]]:
        end_rehearsal()
        problems = jax.device_get(batch.problems)

        def fold(at: int) -> Batch:
            return dataclasses.replace(batch, problems=take(problems, [at]))

        paths, state = self.resume_each(fold, np.asarray(grid), state)
        return concatenate(paths), state

    def resume_each(
        self, batch_at: Callable[[int], Batch], grid: np.ndarray, state: list[Screened] | None
    ) -> tuple[list[Path], list[Screened]]:
        if state is None:
            at_once = plan_for(batch_at(0).design).jobs_at_once
            with progress_span(0, 0):
                state = in_step(lambda at: self._screened(batch_at(at)), range(len(grid)), at_once)
            if (
                self.inner.gamma_offset is None
                and plan_for(state[0].batch.design, problems=len(state)).stacks_folds
            ):
                state = [_stacked(state)]
        paths, after = list[Path](), []
        for group in state:
            first, last = len(paths), len(paths) + len(group.candidates)
            with progress_span(first / len(grid), last / len(grid)):
                path, own = group.solver.resume(group.batch, grid[first:last], group.state)
            after.append(group._replace(state=own))
            for at, candidates in enumerate(group.candidates):
                paths.append(
                    jax.tree.map(
                        functools.partial(_widen, candidates, group.features),
                        take(jax.device_get(path), np.s_[at : at + 1]),
                    )
                )
        return paths, after

    def _screened(self, batch: Batch) -> Screened:
        offset = batch.data.per_feature("gamma_offset", self.inner.gamma_offset, 0)
        problem = batch.first
        candidates = _choose(batch.design, problem, self.large, offset)
        passed_over = int(problem.free.sum() - problem.free[candidates].sum())
        solver = dataclasses.replace(
            self.inner, gamma_offset=offset[candidates], passed_over=passed_over, search=None
        )
        return Screened(
            candidates[None], batch.design.shape[1], solver, _narrow(batch, problem, candidates), None
        )


def _stacked(folds: list[Screened]) -> Screened:
    """The folds as lanes of one batch. Their rows follow each other, and each fold weighs only its own."""
    first, count = folds[0], len(folds)
    design, problems = _stack([fold.batch.design for fold in folds], [fold.batch.problems for fold in folds])
    data = dataclasses.replace(first.batch.data, design=design, y=np.tile(first.batch.data.y, count))
    solver = dataclasses.replace(
        first.solver, passed_over=np.array([fold.solver.passed_over for fold in folds], np.int32)
    )
    batch = Batch(data, problems, first.batch.targets.repeat(count), staged=first.batch.staged)
    return Screened(np.concatenate([fold.candidates for fold in folds]), first.features, solver, batch, None)


@kernel()
def _stack(designs: list[Dense], problems: list[Problem]) -> tuple[Dense, Problem]:
    joined = jax.tree.map(lambda *fields: jnp.concatenate(fields), *problems)
    by_row = {name: getattr(joined, name) for name in ("root_weight", "target", "basis")}
    in_place = jax.vmap(lambda own, rows: lax.collapse(own[:, None] * rows[..., None, :], rows.ndim - 1))
    by_row = jax.tree.map(functools.partial(in_place, jnp.eye(len(designs), dtype=designs[0].dtype)), by_row)
    return Dense(jnp.hstack([design.transposed for design in designs])), joined._replace(**by_row)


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
    kept: Any = np.searchsorted(candidates, problem.kept)
    if plan_for(batch.design, problems=FOLDS).keeps_packed:
        problems = take(_of_columns(problem, candidates)._replace(kept=kept), None)
        design = batch.design.resident(candidates).with_common_mean(problems.mean)
    else:
        design, problems = _restrict(batch.design, problem, candidates, kept)
    shape = batch.data.shape[0], len(candidates)
    data = dataclasses.replace(batch.data, shape=shape, design=design, kept=kept, names=None)
    return Batch(data, problems, batch.targets[:1], staged=batch.staged)


@kernel()
def _restrict(design: Design, problem: Problem, members: Array, kept: Array) -> tuple[Dense, Problem]:
    columns = design.columns(members, problem.mean)
    scale = norm(problem.project(problem.root_weight * columns)) * problem.free[members]
    narrow = problem.of_columns(members)._replace(mean=jnp.zeros_like(scale), scale=scale, kept=kept)
    return Dense(columns), take(narrow, None)
