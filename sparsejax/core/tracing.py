"""A path function under `jit`, `vmap` or `grad`: where JAX's derivatives enter."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from sparsejax.core.arguments import cast
from sparsejax.core.batch import Batch, Data
from sparsejax.core.derivatives import Optima, differentiate
from sparsejax.core.designs.dense import Dense, RowMajor
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import hardware
from sparsejax.core.device.meshes import without_mesh_types
from sparsejax.core.lanes import map_in_turns, select, take
from sparsejax.core.linalg import inner, matmul
from sparsejax.core.moments import shortened
from sparsejax.core.problem import Problem
from sparsejax.core.solver import Solver
from sparsejax.core.status import Status, mark_imprecise
from sparsejax.data.tables import is_traced


def fit_traced(solver: Solver, data: Data) -> Any:
    """What `fit_path` does under a trace."""
    if data.design.is_sharded:  # It runs its own `shard_map`, on the caller's mesh.
        return _fit(solver, data)
    tracers, rebuild = _split(solver, data)
    return without_mesh_types(lambda tracers: _fit(*rebuild(tracers)), tracers)


def _split(solver: Solver, data: Data) -> tuple[list[Array], Callable[..., Any]]:
    """Their tracers, and a function that puts others in their place. The rest stays concrete."""
    leaves, structure = jax.tree.flatten((vars(solver), vars(data)))
    others = [None if is_traced(leaf) else leaf for leaf in leaves]
    return list(filter(is_traced, leaves)), functools.partial(_rebuild, type(solver), structure, others)


def _fit(solver: Solver, data: Data) -> Any:
    data = solver.adapt(data)
    (tracers, rebuild), batch = _split(solver, data), data.batch()
    path = _solve_traced(rebuild, False, tracers) if tracers else _solve_checked(solver, data)
    path = with_origins(batch, path)
    return batch.with_columns(path if data.target_shape else take(path, 0))


def _solve_checked(solver: Solver, data: Data, **circumstances: bool) -> Any:
    batch = dataclasses.replace(shortened(data, None, solver.sweeps)[0].batch(), **circumstances)  # type: ignore[arg-type]
    solver.require_columns(batch.data)
    grid = solver.grid(batch)
    batch.require_room(grid.shape[1])
    path = solver.solve(batch, grid)
    return dataclasses.replace(path, status=mark_imprecise(path.status, batch.problems.precise))


def _rebuild(kind: type, structure: Any, others: list[Any], tracers: list[Array]) -> tuple[Any, Data]:
    given = iter(tracers)
    options, data = structure.unflatten(next(given) if leaf is None else leaf for leaf in others)
    return kind(**options), Data(**data)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve_traced(rebuild: Callable[..., Any], differentiated: bool, tracers: list[Array]) -> Any:
    def solve(stacked: bool, tracers: list[Array]) -> Any:
        return _solve_checked(*rebuild(tracers), differentiated=differentiated, stacked=stacked)

    solver, data = rebuild(tracers)
    dense = isinstance(data.design, Dense | RowMajor) and is_traced(data.design)
    if dense and hardware().problems_in_turns and solver.takes_turns:
        of_X = [any(tracer is leaf for leaf in jax.tree.leaves(data.design)) for tracer in tracers]
        path = map_in_turns(solve, of_X)(tracers)
    else:
        path = solve(False, tracers)
    # Under `vmap`, a function and its derivative rule must map the same fields. So every field is mapped.
    mapped = path.coef.ravel()[0] == path.status.ravel()[0]
    return jax.tree.map(lambda field: jnp.where(mapped, field, field), path)


@functools.partial(_solve_traced.defjvp, symbolic_zeros=True)
def _solve_and_differentiate(
    rebuild: Callable[..., Any], _: bool, primals: tuple[list[Array]], tangents: tuple[list[Any]]
) -> tuple[Any, Any]:
    (values,), (changes,) = primals, tangents
    moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
    inputs, changes = [values[i] for i in moving], [changes[i] for i in moving]

    def optima_of(*inputs: Array) -> Optima:
        replaced = dict(zip(moving, inputs, strict=True))
        solver, data = rebuild([replaced.get(i, value) for i, value in enumerate(values)])
        batch = _smooth_batch(data)
        grid = solver.grid(batch)
        return Optima(batch.design, solver.optimum(batch, grid), jnp.asarray(grid, batch.design.dtype))

    path = _solve_traced(rebuild, True, values)
    fields = differentiate(optima_of, inputs, changes, path)
    grid = fields.pop("parameter")
    fields |= {path._grid: grid} if path._grid else {}
    return path, dataclasses.replace(jax.tree.map(_no_change, path), **fields)


def _no_change(field: Array) -> Any:
    inexact = jnp.issubdtype(field.dtype, jnp.inexact)
    return jnp.zeros_like(field) if inexact else np.zeros(field.shape, jax.dtypes.float0)


def _smooth_batch(data: Data) -> Batch:
    """The batch, with the right derivatives at two corners. A row of weight 0 is gone, so it has none."""
    weights = jnp.where(data.weights > 0, data.weights, lax.stop_gradient(data.weights))
    batch = dataclasses.replace(data, weights=weights).batch()
    if data.outputs:
        return batch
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


def with_origins(batch: Batch, path: Any) -> Any:
    """A solver's result, with the origins of X and y put back into its intercepts."""
    data = batch.data
    origins = (cast(origin, batch.design.dtype) for origin in (data.origin, data.y_origin[batch.targets]))
    intercept = _add_origins(path.coef, path.intercept, path.status, *origins, data.loss.has_intercept)
    return dataclasses.replace(path, intercept=intercept)


@kernel()
def _add_origins(
    coef: Array, intercept: Array, status: Array, origin: Array, y_origin: Array, wanted: bool
) -> Array:
    valid = status != Status.INVALID_INPUT
    intercept += y_origin[:, None] - matmul(coef, jnp.where(valid.any(), origin, 0))
    return select(valid & wanted, intercept, jnp.zeros_like(intercept))
