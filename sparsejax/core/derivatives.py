"""Derivatives of a solution, from the conditions that it meets and not from the steps that found it.

With its support held fixed, each point is a stationary point z of a smooth energy E(z, θ). A change in the
inputs θ therefore moves it by dz = −H⁺ d(∇E), where H is the Hessian in z. That is linear in dθ, so JAX
transposes it for reverse mode, and nothing of the solver is stored.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import hardware
from sparsejax.core.krylov import solve_or_nan
from sparsejax.core.lanes import chunks, once, take
from sparsejax.core.linalg import strongest
from sparsejax.core.pytree import Pytree
from sparsejax.core.status import Status
from sparsejax.core.working_set import largest_support

SMALL_SUPPORT = 256


class Optimum(Pytree, abc.ABC):
    """What the points of one problem's path minimise. `parameter` is a point's value on the grid."""

    @property
    def is_sparse(self) -> bool:
        """Whether the first D unknowns are the features', few of them are free, and `restrict` is written."""
        return False

    def restrict(self, design: Design, members: Array) -> tuple[Design, Self]:
        """The design and the optimum of some features alone."""
        raise NotImplementedError

    @abc.abstractmethod
    def locate(self, design: Design, point: Any, parameter: Array) -> tuple[Array, Array]:
        """A point of a result as a vector of unknowns, and the scaling of each.

        That is 0 if it is held fixed, and otherwise about one over the root of the energy's curvature in it.
        """

    @abc.abstractmethod
    def energy(self, design: Design, unknowns: Array, parameter: Array) -> Array:
        """A scalar that is stationary in the free unknowns."""

    @abc.abstractmethod
    def fields(self, design: Design, unknowns: Array, parameter: Array) -> dict[str, Array]:
        """Those fields of the result that have derivatives."""


class Optima(NamedTuple):
    """P problems at L points each."""

    design: Design
    each_problem: Any  # An `Optimum` whose arrays have a leading axis P.
    grid: Array  # (P, L)

    def each(self, function: Callable[..., Any], *lanes: Any) -> Any:
        """`function(design, optimum, parameter, *arguments)` at every point, for `lanes` with axes (P, L)."""
        points = jax.vmap(functools.partial(function, self.design), (None, *[0] * (1 + len(lanes))))
        return jax.vmap(points)(self.each_problem, self.grid, *lanes)


def differentiate(
    optima_of: Callable[..., Optima], inputs: list[Array], changes: list[Array], path: Any
) -> dict[str, Array]:
    """The tangents of the fields of `path`, which solves `optima_of(*inputs)`, for `changes` in those."""
    valid = path.status != Status.INVALID_INPUT
    # Transposed, this keeps a NaN in X from reaching inputs that other calls share.
    changes = [jnp.where(valid.any(), change, 0) for change in changes]

    def at_solution(*inputs: Array) -> tuple[Any, Any]:
        return _evaluate(optima_of(*inputs), unknowns, valid)

    optima = optima_of(*inputs)
    unknowns, scaling = _locate(optima, path, valid)
    imbalance, direct = jax.jvp(at_solution, inputs, changes)[1]
    return _respond(optima, unknowns, scaling, valid, imbalance, direct)


def _usable(optima: Optima, valid: Array) -> Optima:
    return optima._replace(grid=jnp.where(valid, optima.grid, 0))


def _fields(optima: Optima, unknowns: Array) -> dict[str, Array]:
    fields = optima.each(lambda design, optimum, parameter, z: optimum.fields(design, z, parameter), unknowns)
    return fields | {"parameter": optima.grid}


def _slope(design: Design, optimum: Optimum, parameter: Array, unknowns: Array) -> Array:
    return jax.grad(optimum.energy, 1)(design, unknowns, parameter)


@kernel()
def _locate(optima: Optima, path: Any, valid: Array) -> tuple[Array, Array]:
    unknowns, scaling = _usable(optima, valid).each(
        lambda design, optimum, parameter, point: optimum.locate(design, point, parameter), path
    )
    return unknowns, lax.stop_gradient(jnp.where(valid[..., None], scaling, 0))


@kernel()
def _evaluate(optima: Optima, unknowns: Array, valid: Array) -> tuple[Array, dict[str, Array]]:
    optima = _usable(optima, valid)
    return optima.each(_slope, unknowns), _fields(optima, unknowns)


@kernel()
def _respond(
    optima: Optima, unknowns: Array, scaling: Array, valid: Array, imbalance: Array, direct: dict[str, Array]
) -> dict[str, Array]:
    """Move the unknowns so as to cancel `imbalance`, and add the effect of that to the `direct` tangents."""
    optima = _usable(optima, valid)

    def multiply(vectors: Array) -> Array:
        return optima.each(lambda *lane: _hessian(*lane[:-1])(lane[-1]), unknowns, scaling, vectors)

    move = scaling * lax.custom_linear_solve(
        multiply,
        -scaling * imbalance,
        lambda _, vectors: _solve_in_turns(optima, unknowns, scaling, vectors),
        symmetric=True,
    )
    indirect = jax.jvp(functools.partial(_fields, optima), [unknowns], [move])[1]
    return jax.tree.map(lambda a, b: jnp.where(valid.T, (a + b).T, 0).T, direct, indirect)


def _hessian(
    design: Design, optimum: Optimum, parameter: Array, unknowns: Array, scaling: Array
) -> Callable[[Array], Array]:
    """The product with the Hessian, scaled by `scaling` on both sides."""
    linear = jax.linearize(functools.partial(_slope, design, optimum, parameter), unknowns)[1]
    return lambda vector: jnp.where(scaling > 0, scaling * linear(scaling * vector), 0)


def _solve_in_turns(optima: Optima, *lanes: Array) -> Array:
    """`_solve`, a few neighbouring points at a time: sparse ones need far fewer columns and steps."""
    problems, points = optima.grid.shape
    if points <= hardware().derivative_points:
        return _solve(optima, *lanes)

    def solve(index: Array) -> Array:
        grid, *chosen = take((optima.grid, *lanes), np.s_[:, index])
        return _solve(optima._replace(grid=grid), *chosen)

    index = np.stack([chunk for chunk, _ in chunks(points, hardware().derivative_points)])
    return jnp.moveaxis(lax.map(solve, index), 0, 1).reshape(problems, index.size, -1)[:, :points]


def _solve(optima: Optima, unknowns: Array, scaling: Array, vectors: Array) -> Array:
    """Apply the Hessians' pseudo-inverses, on just the columns in use if those are few."""
    rows, features = optima.design.shape
    vectors = jnp.where(scaling > 0, vectors, 0)

    def everywhere(optima: Optima, *lanes: Array) -> Array:
        return optima.each(lambda *lane: solve_or_nan(_hessian(*lane[:-1]), lane[-1]), *lanes)

    def within(capacity: int, optimum: Any, grid: Array, used: Array, *lanes: Array) -> Array:
        members = strongest(used, capacity)  # Far quicker than `flatnonzero`.
        members = jnp.where(used[members], members, features)
        index = jnp.concatenate([members, jnp.arange(features, unknowns.shape[-1])])
        present = jnp.pad(members < features, (0, len(index) - capacity), constant_values=True)
        design, optimum = optimum.restrict(optima.design, members)
        narrow = Optima(design, jax.tree.map(lambda leaf: leaf[None], optimum), grid[None])
        solved = everywhere(narrow, *(jnp.where(present, lane[None, :, index], 0) for lane in lanes))[0]
        return jnp.zeros_like(lanes[0]).at[:, index].add(solved)

    lanes, used = (unknowns, scaling, vectors), (scaling[..., :features] > 0).any(axis=1)
    capacities = sorted({min(SMALL_SUPPORT, largest_support(rows)), largest_support(rows)})
    capacities = [size for size in capacities if 4 * len(used) * size <= features]
    if not (capacities and optima.each_problem.is_sparse and optima.design.has_columns):
        return everywhere(optima, *lanes)

    needed, solved, tried = used.sum(axis=1).max(), jnp.zeros_like(vectors), -1
    for capacity in capacities:
        narrow = functools.partial(jax.vmap(functools.partial(within, capacity)), *optima[1:], used, *lanes)
        solved, tried = once((tried < needed) & (needed <= capacity), narrow, solved), capacity
    return once(needed > tried, lambda: everywhere(optima, *lanes), solved)
