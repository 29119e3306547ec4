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

from sparsejax.core.arguments import Matrix, on_host
from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.lanes import drive, progress_span, select
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.core.status import RUNNING, Status
from sparsejax.engines.convex.path import solve_path
from sparsejax.engines.convex.solver import GRID_POINTS, ConvexSolver, falling_grid, limits_of
from sparsejax.engines.convex.stopping import PATIENCE
from sparsejax.engines.convex.task import Limits, Task, make_task
from sparsejax.engines.convex.window import Record, empty_record
from sparsejax.engines.direct.optimum import ridge_optimum
from sparsejax.engines.preparing import prepare
from sparsejax.losses.datafit import LeastSquares
from sparsejax.penalties.elastic_net import ElasticNet
from sparsejax.penalties.power import Power
from sparsejax.solvers.lasso import LassoPath, LassoSolver
from sparsejax.solvers.ridge import RidgeSolver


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
        return fit_path(LassoSolver(alphas, *limits), data)
    return fit_path(Bridge(alphas, *limits, float(q)), data)


@dataclasses.dataclass(frozen=True)
class Bridge(ConvexSolver):
    """The bridge, for any q but 1."""

    q: float

    def default_grid(self, batch: Batch) -> Array:
        return _default_alphas(batch.design, self.tasks(batch))

    def result(self, batch: Batch, grid: Any, fields: dict[str, Array]) -> LassoPath:
        return LassoPath(**fields, alphas=grid)

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[LassoPath, Any]:
        if self.q != 2:
            return super().resume(batch, grid, state)
        ridge_alphas = 2 * on_host(batch.problems.samples)[:, None] * grid
        path = RidgeSolver(None, False, self.max_size).solve(batch, ridge_alphas)
        gap, steps = jax.device_put((np.zeros(grid.shape, grid.dtype), np.zeros(grid.shape, np.int32)))
        return LassoPath(path.coef, path.intercept, path.support, path.status, grid, gap, steps), None

    def run(self, batch: Batch, tasks: Task, start: Array | None, state: Any) -> tuple[Record, Any]:
        if self.q > 1:
            return super().run(batch, tasks, start, state)
        return drive(functools.partial(_reweight, batch.design, tasks), _begin(tasks, start)).record, None

    def optimum(self, batch: Batch, grid: Any) -> Any:
        if self.q == 2:
            return ridge_optimum(batch, False, 2 * batch.problems.samples)
        return super().optimum(batch, grid)

    def tasks(self, batch: Batch) -> Task:
        # A support above the cap may still shrink, so the cap is applied only at the end.
        limits = limits_of(batch, self.tol, self.max_steps, None)
        return _make_tasks(batch.problems, np.asarray(self.q, batch.design.dtype), limits)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None, 0))
def _make_tasks(problem: Problem, q: Array, limits: Limits) -> Task:
    unit = problem.target_unit
    weight = problem.free * (unit / jnp.where(problem.free, problem.scale, 1)) ** q / unit / unit
    return make_task(problem, LeastSquares(), Power(weight[:, None], q), limits)


def _entry(q: Array) -> Array:
    """For q < 1, a lone feature with correlation z is selected at prices below this times z^(2 − q)."""
    return (2 * (1 - q)) ** (1 - q) / (2 - q) ** (2 - q)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0))
def _default_alphas(design: Design, task: Task) -> Array:
    problem, weight, q = task.problem, task.penalty.weight, task.penalty.q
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
        return on_host(self.record.status) != RUNNING


@kernel()
@jax.vmap
def _begin(task: Task, start: Array | None) -> _Reweighting:
    record = empty_record(task)
    if start is not None:
        coef = jnp.nan_to_num(task.problem.standardize(start)[task.order], posinf=0, neginf=0)
        record = record._replace(coef=coef)
    return _Reweighting(record, jnp.int32(0))


def _reweight(design: Design, tasks: Task, state: _Reweighting) -> _Reweighting:
    """Solve the lasso that touches the penalty at each point. A point that this does not move is finished."""
    with progress_span(0, 0):
        return _update(tasks, state, solve_path(design, *_linearize(tasks, state)))


@kernel()
@jax.vmap
def _linearize(task: Task, state: _Reweighting) -> tuple[Task, Array]:
    """Zero is always a local minimum, so only the first round lets features in.

    It admits those that would be selected on their own, and the second lifts them to the least size that
    such a feature has. With orthogonal columns, the path is then the global minimum.
    """
    weight, q, size = task.penalty.weight, task.penalty.q, jnp.abs(state.record.coef.T)
    price = jnp.where(weight > 0, task.alphas * weight, 1)
    least = jnp.where(state.rounds < 2, (2 * (1 - q) * price) ** (1 / (2 - q)), 0)
    tangent = q * price * jnp.maximum(size, least) ** (q - 1)
    slope = jnp.where(size > 0, tangent, (price / _entry(q)) ** (1 / (2 - q)))
    bound = jnp.where((weight > 0) & ((size > 0) | (state.rounds == 0)), jnp.inf, jnp.zeros_like(size))
    penalty = ElasticNet(slope / task.alphas, jnp.zeros_like(weight), -bound, bound, jnp.bool_(False))
    patient = state.record.steps.max() < PATIENCE
    limits = task.limits._replace(differentiated=task.limits.differentiated & patient)
    start = state.record.coef * divide(task.problem.target_scale, task.problem.scale)
    return task._replace(penalty=penalty, skip=state.finished, limits=limits), start[jnp.argsort(task.order)]


@kernel()
@jax.vmap
def _update(task: Task, state: _Reweighting, new: Record) -> _Reweighting:
    steps = state.record.steps + new.steps
    status = jnp.where(steps >= task.limits.max_steps, Status.MAX_STEPS, RUNNING)
    status = jnp.where((new.steps == 0) & (state.rounds >= 2), Status.CONVERGED, status).astype(jnp.int32)
    record = select(state.finished, state.record, new._replace(steps=steps, status=status))
    return _Reweighting(record, state.rounds + 1)
