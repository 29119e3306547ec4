"""Any squared-error solver, on a background of small effects. It needs concrete arrays."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Batch, Solver
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import end_rehearsal
from sparsejax.core.lanes import stage, take
from sparsejax.core.problem import Problem, plain_columns
from sparsejax.core.result import Path
from sparsejax.engines.posterior.background import (
    RATIOS,
    Kinship,
    Whitened,
    add_background,
    best_ratio,
    kinship_of,
    whiten,
)
from sparsejax.solvers.greedy import Greedy

MOST_LARGE = 50  # Effects that are set aside while the background's size is learnt.


class White(NamedTuple):
    """One problem of a batch, with its noise made white."""

    position: int
    batch: Batch
    share: float  # The background's, of the variance of y once the kept columns are fitted.


def with_background(solver: Solver, polygenic: bool) -> Solver:
    check_choice("polygenic", polygenic, (True, False))
    if polygenic and getattr(solver, "init", None) is not None:
        raise ValueError(
            "A polygenic fit cannot start from init, which holds the background too. Drop one of them."
        )
    return Polygenic(solver) if polygenic else solver


@dataclasses.dataclass(frozen=True)
class Polygenic:
    """A `core.batch.Solver` whose `coef` holds both parts. Its other fields are the large effects'."""

    large: Any

    def grid(self, batch: Batch) -> Any:
        return self.large.grid(batch)

    def solve(self, batch: Batch, grid: Any) -> Path:
        end_rehearsal()
        paths: dict[int, Path] = {}
        for position, white, share in whitened(batch):
            with stage(len(paths) / len(grid), (len(paths) + 1) / len(grid)):
                path = jax.device_get(self.large.solve(white, np.asarray(grid)[position, None]))
            coef, intercept = take(jax.device_get(add_background(white.design, path.coef[0])), None)
            shares = np.full_like(intercept, share)
            paths[position] = dataclasses.replace(path, coef=coef, intercept=intercept, _background=shares)
        return jax.tree.map(
            lambda *fields: np.concatenate(fields), *(paths[position] for position in sorted(paths))
        )

    def degrees(self, batch: Batch, path: Any) -> Any:
        return self.large.degrees(batch, path)


def whitened(batch: Batch) -> Iterator[White]:
    """Each problem, with a background learnt from its own rows. Equal weights share a decomposition."""
    problems = jax.device_get(batch.problems)
    kinds = np.unique(np.c_[problems.root_weight, problems.samples], axis=0, return_inverse=True)[1].ravel()
    for kind in range(kinds.max() + 1):
        positions = np.flatnonzero(kinds == kind).tolist()
        spectrum = kinship_of(batch.design, take(problems, positions[0]))
        for position in positions:
            yield White(position, *_learn(batch, position, take(problems, position), *spectrum))


def _learn(
    batch: Batch, position: int, problem: Problem, kinship: Kinship, lengths: Array
) -> tuple[Batch, float]:
    """Large effects and the background would each pass for the other, so they are found in turns."""

    def at(rung: int) -> Batch:
        design = Whitened(
            batch.design, jax.device_put(problem), kinship, np.asarray(RATIOS[rung], batch.design.dtype)
        )
        data = dataclasses.replace(batch.data, design=design)
        return Batch(data, whiten(problem, kinship, lengths, rung), batch.targets[position, None])

    rung, _ = best_ratio(problem, kinship, np.zeros((0, len(problem.target))))
    search, white = Greedy("forward", None, min(MOST_LARGE, int(problem.samples) // 10), None), at(rung)
    with stage(0, 0):
        path = take(jax.device_get(search.solve(white, search.grid(white))), 0)
    # The best of D useless features lowers N ln RSS by about 2 ln D.
    price = 2 * np.log(1 + problem.free.sum())
    size = np.argmin(
        problem.samples * np.log(np.maximum(path.rss, 1e-6 * path.rss[0] + 1e-30)) + price * path.size
    )
    large = np.flatnonzero(path.support[size] & problem.free)
    columns = np.asarray(plain_columns(batch.design, problem, pad_to(large, (MOST_LARGE,))))[: len(large)]
    rung, noise = best_ratio(problem, kinship, columns)
    return at(rung), min(RATIOS[rung] * noise, 1.0)
