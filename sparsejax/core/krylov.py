"""The pseudo-inverse of a symmetric operator, applied with products alone."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon, norm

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
    steps: Array


def solve_symmetric(apply: Callable[[Array], Array], vector: Array) -> Array:
    """The least-squares solution of `apply(x) = vector` of least norm, for a diagonal near 1.

    Duplicate columns make a Hessian singular, and a cotangent need not lie in its range. Conjugate gradients
    then diverge. Conjugate residuals stop at a least-squares solution, whose part in the null space is a
    multiple of the last residual, and so can be removed (Liu, Milzarek and Roosta, 2023).

    A derivative has no status to carry a failure, so a solve that ends far from its answer gives NaN.
    """
    rounding, unit = epsilon(vector), jnp.max(jnp.abs(vector))
    tolerance, cutoff = rounding ** (2 / 3), 30 * rounding

    def proceed(state: _State) -> Array:
        return (jnp.sum(state.residual**2) > tolerance**2) & ~state.singular & (state.steps < MAX_STEPS)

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
            steps=state.steps + 1,
        )

    zero, one = jnp.zeros_like(vector), jnp.ones_like(unit)
    state = _State(zero, divide(vector, unit), zero, zero, 0 * one, one, jnp.bool_(False), jnp.int32(0))
    state = lax.while_loop(proceed, step, state)
    null = state.singular * state.residual
    failed = proceed(state._replace(steps=0 * state.steps)) & (
        norm(state.residual) > USABLE * norm(divide(vector, unit))
    )
    return jnp.where(failed, jnp.nan, unit) * (
        state.solution - null * divide(jnp.sum(null * state.solution), jnp.sum(null**2))
    )
