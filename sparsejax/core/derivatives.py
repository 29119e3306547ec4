"""Derivatives of a solution, from the conditions that it meets and not from the steps that found it.

With its support held fixed, each point is a stationary point z of a smooth energy E(z, θ). A change in the
inputs θ therefore moves it by dz = −H⁺ d(∇E), where H is the Hessian in z. That is linear in dθ, so JAX
transposes it for reverse mode, and nothing of the solver is stored.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.krylov import solve_or_nan
from sparsejax.core.lanes import chunks, once, take
from sparsejax.core.linalg import strongest
from sparsejax.core.status import Status
from sparsejax.core.working_set import largest_support

SMALL_SUPPORT = 256


class Optimum(Protocol):
    """What the points of one problem's path minimise, as a pytree. `level` is a point's grid value.

    If supports are sparse, the first D unknowns should be the features', and the class can speed the
    solve with `restrict(design, members)`: the design and the optimum of those features alone.
    """

    def locate(self, design: Design, point: Any, level: Array) -> tuple[Array, Array]:
        """A point of a result as a vector of unknowns, and the freedom of each.

        That is 0 if it is held fixed, and otherwise about one over the root of the energy's curvature in it.
        """

    def energy(self, design: Design, unknowns: Array, level: Array) -> Array:
        """A scalar that is stationary in the free unknowns."""

    def fields(self, design: Design, unknowns: Array, level: Array) -> dict[str, Array]:
        """Those fields of the result that have derivatives."""


class Posed(NamedTuple):
    """P problems at L points each."""

    design: Design
    optima: Any  # An `Optimum` whose arrays have a leading axis P.
    levels: Array  # (P, L)

    def each(self, function: Callable[..., Any], *lanes: Any) -> Any:
        """`function(design, optimum, level, *arguments)` at every point, for `lanes` with axes (P, L)."""
        points = jax.vmap(functools.partial(function, self.design), (None, *[0] * (1 + len(lanes))))
        return jax.vmap(points)(self.optima, self.levels, *lanes)


def differentiate(
    pose: Callable[..., Posed], inputs: list[Array], changes: list[Array], path: Any
) -> dict[str, Array]:
    """The tangents of the fields of `path`, which solves `pose(*inputs)`, for `changes` in the inputs."""
    valid = path.status != Status.INVALID_INPUT
    # Transposed, this keeps a NaN in X from reaching inputs that other calls share.
    changes = [jnp.where(valid.any(), change, 0) for change in changes]

    def at_solution(*inputs: Array) -> tuple[Any, Any]:
        return _evaluate(pose(*inputs), unknowns, valid)

    posed = pose(*inputs)
    unknowns, freedom = _locate(posed, path, valid)
    imbalance, direct = jax.jvp(at_solution, inputs, changes)[1]
    return _respond(posed, unknowns, freedom, valid, imbalance, direct)


def _usable(posed: Posed, valid: Array) -> Posed:
    return posed._replace(levels=jnp.where(valid, posed.levels, 0))


def _fields(posed: Posed, unknowns: Array) -> dict[str, Array]:
    fields = posed.each(lambda design, optimum, level, z: optimum.fields(design, z, level), unknowns)
    return fields | {"level": posed.levels}


def _slope(design: Design, optimum: Optimum, level: Array, unknowns: Array) -> Array:
    return jax.grad(optimum.energy, 1)(design, unknowns, level)


@kernel()
def _locate(posed: Posed, path: Any, valid: Array) -> tuple[Array, Array]:
    unknowns, freedom = _usable(posed, valid).each(
        lambda design, optimum, level, point: optimum.locate(design, point, level), path
    )
    return unknowns, lax.stop_gradient(jnp.where(valid[..., None], freedom, 0))


@kernel()
def _evaluate(posed: Posed, unknowns: Array, valid: Array) -> tuple[Array, dict[str, Array]]:
    posed = _usable(posed, valid)
    return posed.each(_slope, unknowns), _fields(posed, unknowns)


@kernel()
def _respond(
    posed: Posed, unknowns: Array, freedom: Array, valid: Array, imbalance: Array, direct: dict[str, Array]
) -> dict[str, Array]:
    """Move the unknowns so as to cancel `imbalance`, and add the effect of that to the `direct` tangents."""
    posed = _usable(posed, valid)

    def multiply(vectors: Array) -> Array:
        return posed.each(lambda *lane: _hessian(*lane[:-1])(lane[-1]), unknowns, freedom, vectors)

    move = freedom * lax.custom_linear_solve(
        multiply,
        -freedom * imbalance,
        lambda _, vectors: _solve_in_turns(posed, unknowns, freedom, vectors),
        symmetric=True,
    )
    indirect = jax.jvp(functools.partial(_fields, posed), [unknowns], [move])[1]
    return jax.tree.map(lambda a, b: jnp.where(valid.T, (a + b).T, 0).T, direct, indirect)


def _hessian(
    design: Design, optimum: Optimum, level: Array, unknowns: Array, freedom: Array
) -> Callable[[Array], Array]:
    """The product with the Hessian, scaled by `freedom` on both sides."""
    linear = jax.linearize(functools.partial(_slope, design, optimum, level), unknowns)[1]
    return lambda vector: jnp.where(freedom > 0, freedom * linear(freedom * vector), 0)


def _solve_in_turns(posed: Posed, *lanes: Array) -> Array:
    """`_solve`, a few neighbouring points at a time: sparse ones need far fewer columns and steps."""
    problems, points = posed.levels.shape
    if points <= tuning().derivative_points:
        return _solve(posed, *lanes)

    def solve(index: Array) -> Array:
        levels, *chosen = take((posed.levels, *lanes), np.s_[:, index])
        return _solve(posed._replace(levels=levels), *chosen)

    index = np.stack([chunk for chunk, _ in chunks(points, tuning().derivative_points)])
    return jnp.moveaxis(lax.map(solve, index), 0, 1).reshape(problems, index.size, -1)[:, :points]


def _solve(posed: Posed, unknowns: Array, freedom: Array, vectors: Array) -> Array:
    """Apply the Hessians' pseudo-inverses, on just the columns in use if those are few."""
    rows, features = posed.design.shape
    vectors = jnp.where(freedom > 0, vectors, 0)

    def everywhere(posed: Posed, *lanes: Array) -> Array:
        return posed.each(lambda *lane: solve_or_nan(_hessian(*lane[:-1]), lane[-1]), *lanes)

    def within(capacity: int, optimum: Any, levels: Array, used: Array, *lanes: Array) -> Array:
        members = strongest(used, capacity)  # Far quicker than `flatnonzero`.
        members = jnp.where(used[members], members, features)
        index = jnp.concatenate([members, jnp.arange(features, unknowns.shape[-1])])
        present = jnp.pad(members < features, (0, len(index) - capacity), constant_values=True)
        design, optimum = optimum.restrict(posed.design, members)
        narrow = Posed(design, jax.tree.map(lambda leaf: leaf[None], optimum), levels[None])
        solved = everywhere(narrow, *(jnp.where(present, lane[None, :, index], 0) for lane in lanes))[0]
        return jnp.zeros_like(lanes[0]).at[:, index].add(solved)

    lanes, used = (unknowns, freedom, vectors), (freedom[..., :features] > 0).any(axis=1)
    capacities = sorted({min(SMALL_SUPPORT, largest_support(rows)), largest_support(rows)})
    capacities = [size for size in capacities if 4 * len(used) * size <= features]
    if not capacities or not hasattr(posed.optima, "restrict"):
        return everywhere(posed, *lanes)

    needed, solved, tried = used.sum(axis=1).max(), jnp.zeros_like(vectors), -1
    for capacity in capacities:
        narrow = functools.partial(jax.vmap(functools.partial(within, capacity)), *posed[1:], used, *lanes)
        solved, tried = once((tried < needed) & (needed <= capacity), narrow, solved), capacity
    return once(needed > tried, lambda: everywhere(posed, *lanes), solved)
