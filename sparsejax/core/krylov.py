"""The pseudo-inverse and the eigenvectors of a symmetric operator, from products alone, under `jit` too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.lanes import block
from sparsejax.core.linalg import divide, epsilon, factorize, inner, matmul, norm

MAX_STEPS = 3000
USABLE = 1e-4  # The most of its residual that a solve which runs out of steps may leave.


class _State(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    response: Array  # The operator times `direction`.
    alignment: Array  # The residual's product with its image, one step ago.
    size: Array  # The most that the operator has stretched a residual.
    singular: Array  # Whether all that is left of the residual is in the null space.


def solve_symmetric(
    apply: Callable[[Array], Array], vector: Array, max_steps: Any, tolerance: Any
) -> tuple[Array, Array]:
    """The least-squares solution of `apply(x) = vector` of least norm, for a diagonal near 1.

    It stops at a residual of `tolerance` times the largest entry of `vector`. Also returned is the share of
    the residual that is left if it ran out of steps, and otherwise 0.

    Duplicate columns make a Hessian singular, and a cotangent need not lie in its range. Conjugate gradients
    then diverge. Conjugate residuals stop at a least-squares solution, whose part in the null space is a
    multiple of the last residual, and so can be removed (Liu, Milzarek and Roosta, 2023).
    """
    cutoff, unit = 30 * epsilon(vector), jnp.max(jnp.abs(vector))

    def unsolved(state: _State) -> Array:
        return (jnp.sum(state.residual**2) > tolerance**2) & ~state.singular

    def step(state: _State) -> _State:
        residual, image = state.residual, apply(state.residual)
        stretch = jnp.sqrt(divide(jnp.sum(image**2), jnp.sum(residual**2)))
        alignment, singular = jnp.sum(residual * image), stretch <= cutoff * state.size
        turn = divide(alignment, state.alignment)
        direction, response = residual + turn * state.direction, image + turn * state.response
        length = ~singular * divide(jnp.sum(residual * response), jnp.sum(response**2))
        return _State(
            solution=state.solution + length * direction,
            residual=residual - length * response,
            direction=direction,
            response=response,
            alignment=alignment,
            size=jnp.maximum(state.size, stretch),
            singular=singular,
        )

    zero, one = jnp.zeros_like(vector), jnp.ones_like(unit)
    state = _State(zero, divide(vector, unit), zero, zero, 0 * one, one, jnp.bool_(False))
    state = block(step, state, max_steps, unsolved)
    null = state.singular * state.residual
    solution = state.solution - null * divide(jnp.sum(null * state.solution), jnp.sum(null**2))
    return unit * solution, unsolved(state) * divide(norm(state.residual), norm(divide(vector, unit)))


def solve_or_nan(apply: Callable[[Array], Array], vector: Array) -> Array:
    """The solve behind a derivative, which has no status to carry a failure."""
    solution, left = solve_symmetric(apply, vector, MAX_STEPS, epsilon(vector) ** (2 / 3))
    return jnp.where(left > USABLE, jnp.nan, solution)


def ritz_pairs(apply: Callable[[Array], Array], start: Array, steps: int) -> tuple[Array, Array]:
    """The eigenvalues, rising, and the eigenvectors (steps, N) within the Krylov space of `start`."""
    values, mixing, basis = _lanczos(apply, start, steps, steps)
    return values, matmul(mixing.T, basis)


def quadrature(apply: Callable[[Array], Array], start: Array, steps: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights: with v the `start`, vᵀf(A)v is about Σ weight × f(node)."""
    values, mixing, _ = _lanczos(apply, start, steps, 2)
    return values, jnp.sum(start**2) * mixing[0] ** 2


def _lanczos(apply: Callable[[Array], Array], start: Array, steps: int, memory: int) -> tuple[Array, ...]:
    """The tridiagonal matrix's decomposition, and the last `memory` vectors, to which each is orthogonal."""

    def step(state: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        basis, vector = state
        basis, image = basis.at[at % memory].set(vector), apply(vector)
        rest = image - inner(image, vector) * vector
        for _ in range(2):  # The second projection removes the rounding error of the first.
            rest -= matmul(inner(basis, rest), basis)
        length = norm(rest) * (norm(rest) > 100 * epsilon(rest) * norm(image))  # Or the space is exhausted.
        return (basis, divide(rest, length)), (inner(image, vector), length)

    first = jnp.zeros((memory, len(start)), start.dtype), divide(start, norm(start))
    (basis, _), (diagonal, beside) = lax.scan(step, first, jnp.arange(steps))
    values, mixing = factorize(
        jnp.linalg.eigh, jnp.diag(diagonal) + jnp.diag(beside[:-1], 1) + jnp.diag(beside[:-1], -1)
    )
    return values, mixing, basis
