"""What the solvers of the lasso family share: the default grid, warm starts, α = 0 and the result."""

import abc
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import take
from sparsejax.core.plan import Plan, plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.result import finish
from sparsejax.core.solver import USUAL_POINTS, Iterative, Resumable
from sparsejax.core.stages import Stages, falling
from sparsejax.data.tables import is_traced
from sparsejax.engines.convex.optimum import Penalized
from sparsejax.engines.convex.path import solve_path
from sparsejax.engines.convex.stopping import SLACK
from sparsejax.engines.convex.task import Limits, Task, on_grid
from sparsejax.engines.convex.window import Record, with_least_squares
from sparsejax.engines.direct.least_squares import Solution, least_squares

GRID_POINTS = 100


class Stage(NamedTuple):
    """What one stage of a path leaves for the next."""

    last: Array  # (P, 1, *outputs, D) its last point.
    carried: Any  # What `run` returned beside its record.
    tasks: Task  # They hold the empty model, and may have had to sort the rows.


class ConvexSolver(Resumable, Iterative):
    """A subclass makes its `tasks` and its `result`."""

    matrix_free = streams = True

    @abc.abstractmethod
    def tasks(self, batch: Batch) -> Task:
        """Each problem's loss and penalty."""

    @abc.abstractmethod
    def result(self, batch: Batch, grid: Any, fields: dict[str, Array]) -> Any:
        """The method's `Path`, from the fields that all share."""

    def run(self, batch: Batch, tasks: Task, start: Array | None, state: Any) -> tuple[Record, Any]:
        """Every point, and a `state` for the next stage."""
        return solve_path(batch.design, tasks, start), None

    def unpenalized_columns(self, tasks: Task) -> Array | None:
        """(P, D) the columns of least squares, if that is what α = 0 means."""
        return tasks.problem.scale

    def default_grid(self, batch: Batch) -> Array:
        return default_alphas(batch.design, self.tasks(batch))

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is None:
            return self.default_grid(batch)
        return batch.per_point("alphas", self.given_grid)

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        return falling(grid, plan_for(batch.design, problems=len(batch.targets)).stage)

    def points_held(self, plan: Plan) -> int:
        return 4 * plan.stage if plan.candidates else USUAL_POINTS

    def optimum(self, batch: Batch, grid: Any) -> Any:
        return Penalized(*self.tasks(batch)[:3])

    def resume(self, batch: Batch, grid: Any, state: Stage | None) -> tuple[Any, Stage | None]:
        zeros = holds_zero(self.given_grid)
        if zeros and not batch.design.has_columns:
            raise ValueError(
                "The grid holds 0, which an operator this large cannot take. Pass values above 0."
            )
        state = state or Stage(self._start(batch, grid), None, self.tasks(batch))
        tasks = state.tasks
        usable = self.unpenalized_columns(tasks) if zeros else None
        tasks = on_grid(tasks, grid, usable is not None, self.denser)
        record, carried = self.run(batch, tasks, state.last, state.carried)
        if usable is not None:
            solutions = least_squares(batch.design, tasks.problem, usable, grid)
            record = _fill_zeros(tasks, grid, solutions, record)
        fields, last = _fields(tasks, record, self.max_size)
        return self.result(batch, grid, fields), Stage(last, carried, state.tasks)

    def _start(self, batch: Batch, grid: Any) -> Any:
        if batch.staged:  # The first stage then shares its programs with the later ones.
            return np.zeros((len(grid), 1, *batch.data.outputs, batch.design.shape[1]), batch.design.dtype)
        if self.init is None:
            return None
        return batch.from_init(self.init, "coef", grid.shape[1], inner=batch.data.outputs)


def limits_of(batch: Batch, tol: Any, max_steps: int, max_size: int | None, slack: float = SLACK) -> Limits:
    """Each problem's, with a leading axis P."""
    ones = np.ones(len(batch.targets), np.int32)
    slacks = np.where(batch.returned, 1, slack * ones).astype(batch.design.dtype)
    tols = (tol if is_traced(tol) else np.asarray(tol, slacks.dtype)) * np.ones_like(slacks)
    steps, size = min(max_steps, 2**30) * ones, None if max_size is None else min(max_size, 2**30) * ones
    return Limits(tols, steps, size, np.full(len(ones), batch.differentiated), slacks)


def holds_zero(alphas: Any) -> bool:
    """Whether α = 0 is known to be on the caller's grid. A traced 0 is iterated on, like any other value."""
    return alphas is not None and not is_traced(alphas) and not np.asarray(alphas).all()


def falling_grid(problem: Problem, largest: Array) -> Array:
    """Geometric from `largest` down to 0.01 of it, or to 0.001 if N > D. With nothing to explain, from 1."""
    ratio = jnp.where(problem.samples > problem.free.sum(), 1e-3, 1e-2).astype(largest.dtype)
    return jnp.where(largest > 0, largest, 1) * ratio ** jnp.linspace(0, 1, GRID_POINTS, dtype=largest.dtype)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0))
def default_alphas(design: Design, task: Task) -> Array:
    gradient = task.problem.correlate(design, task.datafit.null_residual(task.problem, task.null_intercepts))
    return falling_grid(task.problem, task.penalty.alpha_max(gradient.T[..., None]))


@kernel()
@jax.vmap
def _fill_zeros(task: Task, alphas: Array, solution: Solution, record: Record) -> Record:
    return with_least_squares(task.problem.valid & (alphas[task.order] == 0), solution, record)


@kernel(static=("max_size",))
def _fields(tasks: Task, records: Record, max_size: int | None) -> tuple[dict[str, Array], Array]:
    """The fields of a result, in the caller's units and order, and its last point."""

    def one(task: Task, record: Record) -> dict[str, Array]:
        record = take(record, jnp.argsort(task.order))
        problem = task.datafit.with_intercepts(task.problem, record.intercepts)
        fields = finish(problem, record.coef, record.status, max_size)
        return fields | {"gap": record.gap, "steps": record.steps}

    fields = jax.vmap(one)(tasks, records)
    return fields, fields["coef"][:, -1:]
