"""The body of every path function, and where JAX's derivatives enter."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from sparsejax.core.arguments import cast
from sparsejax.core.batch import Batch, Data, P, P_co, Solver, mark_imprecise
from sparsejax.core.derivatives import Optimum, Posed, differentiate
from sparsejax.core.device.compiling import is_traced, kernel, wait
from sparsejax.core.device.tuning import beside
from sparsejax.core.lanes import select
from sparsejax.core.linalg import inner, matmul
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status

GRID_FIELDS = ("alphas", "gammas", "bounds")


class Differentiable(Solver[P_co], Protocol):
    """A solver that is a dataclass, and can say what its answers minimise."""

    def optimum(self, batch: Batch, grid: Any) -> Optimum:
        """Each array of it has a leading axis P."""


def fit_path(solver: Differentiable[P], data: Data) -> P:
    """Run a solver on every target: the body of each path function."""
    # Only tracers pass through the derivative rule. The rest stays concrete, and so spares the solver work.
    leaves, structure = jax.tree.flatten((vars(solver), vars(data)))
    tracers = [leaf for leaf in leaves if is_traced(leaf)]
    others = [None if is_traced(leaf) else leaf for leaf in leaves]
    rebuild = functools.partial(_rebuild, type(solver), structure, others)
    origin, y_origin = cast(data.origin, data.design.dtype), cast(data.y_origin, data.design.dtype)
    with beside(data.design):
        batch = data.batch()
        path = _solve_traced(rebuild, False, tracers) if tracers else _solve(solver, batch)
        path = _present(path, batch.problems.precise, origin, y_origin, single=not data.target_shape)
        return batch.with_fill(wait(path))


def _solve(solver: Solver[P], batch: Batch) -> P:
    grid = solver.grid(batch)
    batch.require_room(grid.shape[1])
    return solver.solve(batch, grid)


def _rebuild(kind: type, structure: Any, others: list[Any], tracers: list[Array]) -> tuple[Any, Data]:
    given = iter(tracers)
    options, data = structure.unflatten(next(given) if leaf is None else leaf for leaf in others)
    return kind(**options), Data(**data)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve_traced(rebuild: Callable[..., Any], sharp: bool, tracers: list[Array]) -> Any:
    solver, data = rebuild(tracers)
    return _solve(solver, dataclasses.replace(data.batch(), sharp=sharp))


@functools.partial(_solve_traced.defjvp, symbolic_zeros=True)
def _solve_and_differentiate(
    rebuild: Callable[..., Any], _: bool, primals: tuple[list[Array]], tangents: tuple[list[Any]]
) -> tuple[Any, Any]:
    (values,), (changes,) = primals, tangents
    moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
    inputs, changes = [values[i] for i in moving], [changes[i] for i in moving]

    def pose(*inputs: Array) -> Posed:
        replaced = dict(zip(moving, inputs, strict=True))
        solver, data = rebuild([replaced.get(i, value) for i, value in enumerate(values)])
        batch = _smooth_batch(data)
        grid = solver.grid(batch)
        return Posed(batch.design, solver.optimum(batch, grid), jnp.asarray(grid, batch.design.dtype))

    path = _solve_traced(rebuild, True, values)
    fields = differentiate(pose, inputs, changes, path)
    grid = fields.pop("level")
    fields |= {name: grid for name in GRID_FIELDS if hasattr(path, name)}
    return path, dataclasses.replace(jax.tree.map(_no_change, path), **fields)


def _no_change(field: Array) -> Any:
    inexact = jnp.issubdtype(field.dtype, jnp.inexact)
    return jnp.zeros_like(field) if inexact else np.zeros(field.shape, jax.dtypes.float0)


def _smooth_batch(data: Data) -> Batch:
    """The batch, with the right derivatives at two corners. A row of weight 0 is gone, so it has none."""
    weights = jnp.where(data.weights > 0, data.weights, lax.stop_gradient(data.weights))
    batch = dataclasses.replace(data, weights=weights).batch()
    return dataclasses.replace(batch, problems=_unscale_constant_targets(batch.problems, data.y))


@kernel()
@jax.vmap
def _unscale_constant_targets(problem: Problem, y: Array) -> Problem:
    """A constant y cannot be scaled to unit length, yet a ridge fit still responds to a change in it."""
    y = jnp.where(problem.valid & (problem.root_weight > 0), y - problem.target_origin, 0)
    target = problem.root_weight * y - matmul(inner(problem.root_weight * y, problem.basis), problem.basis)
    unscaled = (target - lax.stop_gradient(target), jnp.ones_like(problem.samples))
    target, scale = select(problem.target_scale > 0, (problem.target, problem.target_scale), unscaled)
    return problem._replace(target=target, target_scale=scale)


@kernel(static=("single",))
def _present(path: P, precise: Array, origin: Array, y_origin: Array, single: bool) -> P:
    valid = path.status != Status.INVALID_INPUT
    origin = jnp.where(valid.any(), origin, 0)
    intercept = jnp.where(valid, path.intercept + y_origin[:, None] - matmul(path.coef, origin), 0)
    path = dataclasses.replace(path, intercept=intercept, status=mark_imprecise(path.status, precise))
    return jax.tree.map(lambda field: field[0], path) if single else path
