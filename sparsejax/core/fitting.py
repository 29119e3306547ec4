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
from sparsejax.core.batch import (
    LARGE_RESULT,
    Batch,
    Data,
    P,
    P_co,
    Solver,
    mark_imprecise,
    rehearsal_key,
    solve_padded,
    trim,
)
from sparsejax.core.derivatives import Optimum, Posed, differentiate
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense, RowMajor
from sparsejax.core.device.buckets import padded_problems
from sparsejax.core.device.compiling import kernel, rehearse, tracing, wait
from sparsejax.core.device.tuning import beside, tuning
from sparsejax.core.families.base import Family
from sparsejax.core.lanes import chunks, map_in_turns, select, take
from sparsejax.core.linalg import inner, matmul
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.data.tables import is_traced

GRID_FIELDS = ("alphas", "gammas", "bounds")


class Differentiable(Solver[P_co], Protocol):
    """A solver that is a dataclass, and can say what its answers minimise."""

    def optimum(self, batch: Batch, grid: Any) -> Optimum:
        """Each array of it has a leading axis P."""


def fit_path(solver: Differentiable[P], data: Data, at_once: int | None = None) -> P:
    """Run a solver on every target, by default all at once: the body of each path function."""
    with beside(data.design):
        if tracing():
            return _fit_traced(solver, data)
        count = len(data.y)
        if at_once is None or count <= max(at_once, 1):
            return _fit_targets(solver, data, np.arange(count))
        parts = [
            jax.device_get(_fit_targets(solver, data, chunk[:wanted]))
            for chunk, wanted in chunks(count, at_once)
        ]
        return jax.device_put(jax.tree.map(lambda *fields: np.concatenate(fields), *parts))


def _fit_targets(solver: Solver[P], data: Data, targets: np.ndarray) -> P:
    count, single = len(targets), not data.target_shape
    if data.design.entries < tuning().cached_entries:  # Beyond that, an extra problem is real work.
        targets = np.pad(targets, (0, padded_problems(count) - count), "edge")
    rehearse(rehearsal_key(solver, data, len(targets)), lambda: _solve_padded(solver, data.batch(targets)))
    batch = data.batch(targets)
    _refuse_invalid(batch)
    path, points = _solve_padded(solver, batch)
    shape = (count, points, data.shape[1])
    if path.coef.size <= LARGE_RESULT:
        # In NumPy, since a program that knew the caller's shape would have to be compiled for it.
        path = jax.device_put(trim(jax.device_get(wait(path)), shape, single))
    elif single or path.coef.shape != shape:
        path = _trim_on_device(path, shape, single)
    return batch.with_columns(wait(path))


def _refuse_invalid(batch: Batch) -> None:
    """Only a traced call needs a status for bad data. y and the weights were checked on the way in."""
    if np.asarray(wait(batch.problems.valid)).all():
        return
    design, names = batch.data.design, batch.data.names
    if (finite := np.asarray(_finite_columns(design))).all():
        raise ValueError(
            f"y or sample_weight is out of range for {design.dtype}. Rescale it, or use float64."
        )
    column = finite.argmin() if names is None else repr(names[finite.argmin()])
    raise ValueError(
        f"X holds NaN, an infinity or a value too large for {design.dtype} in column {column}. Drop or "
        "impute it."
    )


@kernel()
def _finite_columns(design: Design) -> Array:
    moments = design.moments(jnp.full(design.shape[0], 1 / design.shape[0], design.dtype))
    return jnp.isfinite(jnp.stack(moments)).all(axis=0)


def _fit_traced(solver: Differentiable[P], data: Data) -> P:
    # Only tracers pass through the derivative rule. The rest stays concrete, and so spares the solver work.
    leaves, structure = jax.tree.flatten((vars(solver), vars(data)))
    tracers = [leaf for leaf in leaves if is_traced(leaf)]
    others = [None if is_traced(leaf) else leaf for leaf in leaves]
    rebuild, batch = functools.partial(_rebuild, type(solver), structure, others), data.batch()
    path = _solve_traced(rebuild, False, tracers) if tracers else _solve_checked(solver, batch)
    # The statuses are marked already. Asking this batch's problems would cost a stack of X a copy.
    path = _present(batch, path, precise=np.ones(len(batch.targets), bool))
    return batch.with_columns(path if data.target_shape else take(path, 0))


def _solve_checked(solver: Solver[P], batch: Batch) -> P:
    path = solve_padded(solver, batch, pad=False)[0]
    return dataclasses.replace(path, status=mark_imprecise(path.status, batch.problems.precise))


def _solve_padded(solver: Solver[P], batch: Batch) -> tuple[P, int]:
    path, points = solve_padded(solver, batch)
    return _present(batch, path, batch.problems.precise), points


def _rebuild(kind: type, structure: Any, others: list[Any], tracers: list[Array]) -> tuple[Any, Data]:
    given = iter(tracers)
    options, data = structure.unflatten(next(given) if leaf is None else leaf for leaf in others)
    return kind(**options), Data(**data)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve_traced(rebuild: Callable[..., Any], sharp: bool, tracers: list[Array]) -> Any:
    def solve(stacked: bool, tracers: list[Array]) -> Any:
        solver, data = rebuild(tracers)
        return _solve_checked(solver, dataclasses.replace(data.batch(), sharp=sharp, stacked=stacked))

    solver, data = rebuild(tracers)
    dense = isinstance(data.design, Dense | RowMajor) and is_traced(data.design)
    if dense and tuning().problems_in_turns and getattr(solver, "takes_turns", False):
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


def _present(batch: Batch, path: P, precise: Any) -> P:
    origins = (
        cast(origin, batch.design.dtype) for origin in (batch.data.origin, batch.data.y_origin[batch.targets])
    )
    fields = path.coef, path.intercept, path.status
    intercept, status = _add_origins(batch.data.family, *fields, precise, *origins)
    return dataclasses.replace(path, intercept=intercept, status=status)


@kernel()
def _add_origins(
    family: Family,
    coef: Array,
    intercept: Array,
    status: Array,
    precise: Array,
    origin: Array,
    y_origin: Array,
) -> tuple[Array, Array]:
    valid = status != Status.INVALID_INPUT
    intercept = (intercept.T + y_origin).T - matmul(coef, jnp.where(valid.any(), origin, 0))
    return select(valid & (not family.has_events), intercept, jnp.zeros_like(intercept)), mark_imprecise(
        status, precise
    )


_trim_on_device = kernel(static=("shape", "single"))(trim)
