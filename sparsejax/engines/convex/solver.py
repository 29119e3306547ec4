"""What the solvers of the lasso family share: the default grid, warm starts, α = 0 and the result."""

import abc
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch, Data, Iterative
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.by_class import ByClass
from sparsejax.core.device.compiling import kernel
from sparsejax.core.problem import Problem
from sparsejax.core.stages import Stages, falling
from sparsejax.data.tables import is_traced
from sparsejax.engines.convex.classes import PenalizedClasses, class_fields, one_class
from sparsejax.engines.convex.dispatch import solve_path
from sparsejax.engines.convex.optimum import Penalized
from sparsejax.engines.convex.rounds import path_fields
from sparsejax.engines.convex.task import Limits, Task
from sparsejax.engines.convex.window import Record
from sparsejax.engines.direct.least_squares import Solution, least_squares

GRID_POINTS, STAGE = 100, 20


class ConvexSolver(Iterative, abc.ABC):
    """A solver on this engine. A subclass poses its `tasks`, and wraps `fields` as its result."""

    @abc.abstractmethod
    def tasks(self, batch: Batch, grid: Any) -> Task:
        """Each problem's loss and penalty."""

    def run(self, batch: Batch, tasks: Task, start: Array | None) -> Record:
        return solve_path(engine_design(batch), tasks, start)

    def unpenalized_columns(self, tasks: Task) -> Array | None:
        """(P, D) the columns of least squares, if that is what α = 0 means."""
        return tasks.problem.scale

    def default_grid(self, design: Design, tasks: Task) -> Array:
        return _default_alphas(design, tasks)

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is not None:
            return batch.per_point("alphas", self.given_grid)
        return self.default_grid(engine_design(batch), self.tasks(batch, any_grid(batch)))

    def stages(self, grid: np.ndarray, data: Data) -> Stages:
        return falling(grid, STAGE)

    def fields(self, batch: Batch, grid: Any) -> dict[str, Array]:
        tasks = self.tasks(batch, grid)
        record, usable = self.run(batch, tasks, self.start(batch, grid)), self.unpenalized_columns(tasks)
        if usable is not None and may_hold_zero(self.given_grid):
            record = _fill_zeros(
                tasks, grid, least_squares(batch.design, tasks.problem, usable, grid), record
            )
        if batch.data.classes:
            fields = class_fields(batch.problems, tasks, record, self.max_size)
        else:
            fields = path_fields(tasks, record, self.max_size)
        if batch.carried is not None:
            batch.carried["start"] = _last_point(fields["coef"])
        return fields

    def optimum(self, batch: Batch, grid: Any) -> Any:
        tasks = self.tasks(batch, grid)
        optimum = Penalized(tasks.problem, tasks.loss, tasks.penalty)
        return (
            PenalizedClasses(jax.vmap(one_class)(batch.problems, tasks), optimum)
            if batch.data.classes
            else optimum
        )

    def limits(self, batch: Batch) -> Limits:
        cap = self.max_size and self.max_size * math.prod(batch.data.classes)
        return Limits(self.tol, self.max_steps, cap, batch.sharp)

    def start(self, batch: Batch, grid: Any) -> Any:
        if batch.carried is not None:
            nothing = np.zeros((len(grid), 1, engine_design(batch).shape[1]), batch.design.dtype)
            return batch.carried.get("start", nothing)
        if self.init is None:
            return None
        return batch.from_init(self.init, "coef", grid.shape[1], inner=batch.data.classes).reshape(
            *grid.shape, -1
        )


def engine_design(batch: Batch) -> Design:
    return ByClass(batch.design, *batch.data.classes) if batch.data.classes else batch.design


def may_hold_zero(alphas: Any) -> bool:
    """Whether α = 0 may be on the caller's grid."""
    return alphas is not None and (is_traced(alphas) or not np.asarray(alphas).all())


def any_grid(batch: Batch) -> np.ndarray:
    """A stand-in for the default grid. With its shape, the tasks that find it compile nothing more."""
    return np.ones((len(batch.targets), GRID_POINTS), batch.design.dtype)


def falling_grid(problem: Problem, largest: Array) -> Array:
    """Geometric from `largest` down to 0.01 of it, or to 0.001 if N > D. With nothing to explain, from 1."""
    ratio = jnp.where(problem.samples > problem.free.sum(), 1e-3, 1e-2).astype(largest.dtype)
    return jnp.where(largest > 0, largest, 1) * ratio ** jnp.linspace(0, 1, GRID_POINTS, dtype=largest.dtype)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0))
def _default_alphas(design: Design, task: Task) -> Array:
    gradient = task.problem.correlate(design, task.loss.null_residual(task.problem, task.null_intercepts))
    return falling_grid(task.problem, task.penalty.alpha_max(gradient[:, None]))


@kernel()
def _last_point(coef: Array) -> Array:
    return coef[:, -1].reshape(len(coef), 1, -1)


@kernel()
@jax.vmap
def _fill_zeros(task: Task, alphas: Array, solution: Solution, record: Record) -> Record:
    return with_least_squares(task.problem.valid & (alphas[task.order] == 0), solution, record)


def with_least_squares(points: Array, solution: Solution, record: Record) -> Record:
    """One problem's record, with a direct solution at the `points` (L,) that are marked."""
    return record._replace(
        coef=jnp.where(points[:, None], solution.coef, record.coef),
        gap=jnp.where(points, 0, record.gap),
        status=jnp.where(points, solution.status, record.status),
    )
