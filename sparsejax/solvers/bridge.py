"""The bridge, or ℓq, penalty (Frank and Friedman, Technometrics 35, 1993)."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_limits
from sparsejax.core.batch import Batch, prepare
from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.fitting import fit_path
from sparsejax.core.lanes import drive, select, stage
from sparsejax.core.limits import SHARP_STEPS, Limits
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.solvers.convex.dispatch import solve_dense_path, solve_path
from sparsejax.solvers.convex.grid import (
    GRID_POINTS,
    add_least_squares,
    falling_grid,
    may_hold_zero,
    unusable,
)
from sparsejax.solvers.convex.optimum import Penalized
from sparsejax.solvers.convex.penalties import ElasticNet
from sparsejax.solvers.convex.rounds import path_fields
from sparsejax.solvers.convex.squared import Squared
from sparsejax.solvers.convex.structured import Power
from sparsejax.solvers.convex.window import RUNNING, Record, Task, make_task
from sparsejax.solvers.lasso import LassoPath, LassoSolver
from sparsejax.solvers.ridge import RidgeSolver
from sparsejax.solvers.ridge_optimum import ridge_optimum


def bridge_path(
    X: Matrix,
    y: ArrayLike,
    alphas: ArrayLike | None = None,
    *,
    q: float = 0.5,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: LassoPath | None = None,
    tol: float = 1e-4,
    max_steps: int = 10_000,
) -> LassoPath:
    """Minimise RSS / 2N + α Σ |β_j|^q at every α, for 0 < q ≤ 2. Under `jit`, q is static.

    q = 1 is the lasso and q = 2 is ridge; between them no coefficient is zero. Below 1 the problem is not
    convex. Each point is then a stationary point, and its `gap` is that of the lasso which touches the
    penalty there. The other arguments and the result are those of `lasso_path`.

    >>> import sparsejax as sj
    >>> path = sj.bridge_path([[-1], [1]], [-4.25, 4.25], [1, 5], tol=1e-6)
    >>> [round(float(slope), 2) for slope in path.coef[:, 0]]
    [4.0, 0.0]
    """
    if isinstance(q, jax.core.Tracer):
        raise TypeError(
            "q is traced, but it chooses the solver. Close over it, or name it in static_argnames."
        )
    if not (isinstance(q, numbers.Real | Array) and 0 < float(q) <= 2):
        raise ValueError(f"q is {q!r}. Pass a number above 0 and at most 2: 1 is the lasso, and 2 is ridge.")
    data, limits = prepare(X, y, sample_weight, keep, fit_intercept), (max_size, init, tol, max_steps)
    if q == 1:
        return fit_path(LassoSolver(alphas, 1.0, None, False, False, "squared", "auto", *limits), data)
    return fit_path(Bridge(alphas, float(q), *limits), data)


@dataclasses.dataclass(frozen=True)
class Bridge:
    """The bridge as a `core.batch.Solver`, for any q but 1."""

    alphas: Any
    q: float
    max_size: int | None
    init: LassoPath | None
    tol: float
    max_steps: int

    def __post_init__(self) -> None:
        check_limits(self.max_size, self.tol, self.max_steps)

    def grid(self, batch: Batch) -> Any:
        if self.alphas is not None:
            return batch.per_point("alphas", self.alphas)
        any_grid = np.ones((len(batch.targets), GRID_POINTS), batch.design.dtype)
        return _default_alphas(batch.design, self._tasks(batch, any_grid))

    def solve(self, batch: Batch, grid: Any) -> LassoPath:
        if self.q == 2:
            path = RidgeSolver(None, False, self.max_size).solve(
                batch, 2 * batch.problems.samples[:, None] * grid
            )
            gap, steps = jnp.zeros_like(path.intercept), jnp.zeros_like(path.status)
            return LassoPath(path.coef, path.intercept, path.support, path.status, grid, gap, steps)
        tasks = self._tasks(batch, grid)
        start = None if self.init is None else batch.from_init(self.init, "coef", grid.shape[1])
        if self.q > 1:
            record = solve_dense_path(batch.design, tasks, start, sparse=False)
        else:
            record = drive(functools.partial(_reweight, batch.design, tasks), _begin(tasks, start)).record
        if may_hold_zero(self.alphas):
            record = add_least_squares(batch.design, tasks, grid, tasks.problem.free, record)
        return LassoPath(**path_fields(tasks, record, self.max_size), alphas=grid)

    def optimum(self, batch: Batch, grid: Any) -> Any:
        if self.q == 2:
            return ridge_optimum(batch, False, 2 * batch.problems.samples)
        tasks = self._tasks(batch, grid)
        return Penalized(tasks.problem, tasks.loss, tasks.penalty)

    def _tasks(self, batch: Batch, grid: Any) -> Task:
        # A support above the cap may still shrink, so the cap is applied only at the end.
        limits = Limits(self.tol, self.max_steps, None, batch.sharp)
        return _pose(batch.problems, grid, np.asarray(self.q, batch.design.dtype), limits)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None, None))
def _pose(problem: Problem, alphas: Array, q: Array, limits: Limits) -> Task:
    unit = jnp.where(problem.target_scale > 0, problem.target_scale, 1)
    weight = problem.free * (unit / jnp.where(problem.free, problem.scale, 1)) ** q / unit / unit
    penalty = Power(weight[:, None], q)
    return make_task(
        problem, Squared(), penalty, alphas, -alphas, unusable(problem, alphas), limits, "proximal"
    )


def _entry(q: Array) -> Array:
    """For q < 1, a lone feature with correlation z is selected at prices below this times z^(2 − q)."""
    return (2 * (1 - q)) ** (1 - q) / (2 - q) ** (2 - q)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0))
def _default_alphas(design: Design, task: Task) -> Array:
    problem, (weight, q) = task.problem, task.penalty
    correlation = jnp.abs(problem.correlate(design, problem.target))
    strength = jnp.where(correlation > 0, correlation, 1) ** (2 - q) * (correlation > 0)
    grid = falling_grid(problem, jnp.max(divide(strength, weight[:, 0])))
    # No penalty empties a fit with q > 1. Its grid starts where the strongest feature is shrunk 100-fold.
    lift = (100 ** (q - 1) / q) ** jnp.linspace(1, 0, GRID_POINTS, dtype=grid.dtype)
    return grid * jnp.where(q < 1, _entry(jnp.minimum(q, 1)), lift)


class _Reweighting(NamedTuple):
    record: Record
    rounds: Array

    @property
    def finished(self) -> Array:
        return self.record.status != RUNNING


@kernel()
@jax.vmap
def _begin(task: Task, start: Array | None) -> _Reweighting:
    points, problem = len(task.levels), task.problem
    coef = jnp.zeros((points, len(problem.scale)), problem.scale.dtype)
    if start is not None:
        coef = jnp.nan_to_num(problem.standardize(start)[task.order], posinf=0, neginf=0)
    status = jnp.where(task.skip, Status.INVALID_INPUT, RUNNING).astype(jnp.int32)
    offset, gap = jnp.tile(task.null_offset, (points, 1)), jnp.full_like(task.levels, jnp.inf)
    return _Reweighting(Record(coef, offset, gap, jnp.zeros_like(status), status), jnp.int32(0))


def _reweight(design: Design, tasks: Task, state: _Reweighting) -> _Reweighting:
    """Solve the lasso that touches the penalty at each point. A point that this does not move is finished."""
    with stage(0, 0):
        return _update(tasks, state, solve_path(design, *_linearize(tasks, state)))


@kernel()
@jax.vmap
def _linearize(task: Task, state: _Reweighting) -> tuple[Task, Array]:
    """Zero is always a local minimum, so only the first round lets features in.

    It admits those that would be selected on their own, and the second lifts them to the least size that
    such a feature has. With orthogonal columns, the path is then the global minimum.
    """
    (weight, q), size = task.penalty, jnp.abs(state.record.coef.T)
    price = jnp.where(weight > 0, task.levels * weight, 1)
    least = jnp.where(state.rounds < 2, (2 * (1 - q) * price) ** (1 / (2 - q)), 0)
    slope = jnp.where(
        size > 0, q * price * jnp.maximum(size, least) ** (q - 1), (price / _entry(q)) ** (1 / (2 - q))
    )
    bound = jnp.where((weight > 0) & ((size > 0) | (state.rounds == 0)), jnp.inf, jnp.zeros_like(size))
    penalty = ElasticNet(slope / task.levels, jnp.zeros_like(weight), -bound, bound, jnp.bool_(False))
    limits = task.limits._replace(sharp=task.limits.sharp & (state.record.steps.max() < SHARP_STEPS))
    start = state.record.coef * divide(task.problem.target_scale, task.problem.scale)
    return dataclasses.replace(task, penalty=penalty, skip=state.finished, limits=limits), start[
        jnp.argsort(task.order)
    ]


@kernel()
@jax.vmap
def _update(task: Task, state: _Reweighting, new: Record) -> _Reweighting:
    steps = state.record.steps + new.steps
    status = jnp.where(steps >= task.limits.max_steps, Status.MAX_STEPS, RUNNING)
    status = jnp.where((new.steps == 0) & (state.rounds >= 2), Status.CONVERGED, status).astype(jnp.int32)
    return _Reweighting(
        select(state.finished, state.record, new._replace(steps=steps, status=status)), state.rounds + 1
    )
