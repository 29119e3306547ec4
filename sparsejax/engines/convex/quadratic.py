"""Minimising a penalised quadratic on a working set, for all lanes at once.

This loop refreshes the gradient and tests the gap after each chunk of steps. The steps are those of
`kernels.admm`, or of `kernels.coordinate_descent` with momentum for as long as that helps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import matmul
from sparsejax.engines.convex.stopping import squared_gap
from sparsejax.kernels.admm import admm_steps
from sparsejax.kernels.coordinate_descent import cyclic_sweeps, parallel_sweeps

ADMM_CHUNK, SWEEP_CHUNK = 10, 5
MOMENTUM = 0.5
EXTRAPOLATIONS = (0, 2, 8, 32, 256)  # Multiples of the last chunk's move.


class Quadratic(NamedTuple):
    gram: Any  # (K, K)
    inverse: Array | None  # None chooses coordinate descent.
    penalty: Any
    alpha: Array  # (lanes,)


class Iterate(NamedTuple):
    coef: Array  # (K, lanes)
    correlation: Array  # (K, lanes) Xᵀr.
    dual: Array  # (K, lanes) ADMM's estimate of the gradient at the solution.
    loss: Array  # (lanes,) half the RSS.


class _Loop(NamedTuple):
    iterate: Iterate
    move: Array  # What the last chunk did to `coef`,
    response: Array  # and the Gram matrix times that.
    momentum: Array
    unfinished: Array
    steps: Array


def minimize(
    quadratic: Quadratic, start: Iterate, target: Array, max_steps: Array | int, method: str
) -> tuple[Iterate, Array]:
    """Iterate until every lane's gap on the working set is below its `target`. Also returns the steps."""
    gram, inverse, penalty, alpha = quadratic
    chunk = SWEEP_CHUNK if inverse is None else ADMM_CHUNK  # Coordinate descent needs no inverse.

    def run_chunk(loop: _Loop) -> _Loop:
        old = _extrapolate(quadratic, loop)
        convex, dual = penalty.near(old.coef, alpha), old.dual
        if inverse is None:
            sweeps = cyclic_sweeps if method == "cyclic" else parallel_sweeps
            coef = sweeps(gram, convex, alpha, old.coef, old.correlation, loop.momentum, chunk)
        else:
            coef, dual = admm_steps(inverse, convex, alpha, old.coef, old.correlation, old.dual, chunk)
        move = coef - old.coef
        response = matmul(gram, move)
        fall = jnp.sum(move * (old.correlation - response / 2), axis=0)
        new = Iterate(coef, old.correlation - response, dual, old.loss - fall)
        unfinished = jnp.any(squared_gap(penalty, alpha, coef, new.correlation, new.loss) > target)
        momentum = loop.momentum
        if inverse is None:
            momentum *= fall > penalty.increase(old.coef, move, alpha)
        return _Loop(new, move, response, momentum, unfinished, loop.steps + chunk)

    still = jnp.zeros_like(start.coef)
    loop = _Loop(start, still, still, jnp.full_like(alpha, MOMENTUM), jnp.bool_(True), jnp.int32(0))
    loop = lax.while_loop(lambda loop: loop.unfinished & (loop.steps < max_steps), run_chunk, loop)
    return loop.iterate, loop.steps


def minimize_together(
    quadratic: Quadratic, start: Iterate, target: Array, max_steps: Array, method: str
) -> tuple[Iterate, Array]:
    """The same for P problems on one Gram matrix, as P × W lanes. Other arrays have a leading axis P."""
    problems, width = target.shape

    def merge(field: Array) -> Array:
        lanes = jnp.broadcast_to(field, (*field.shape[:-1], width))
        return lax.collapse(jnp.moveaxis(lanes, 0, -2), field.ndim - 2)

    def split(field: Array) -> Array:
        return jnp.moveaxis(field.reshape(*field.shape[:-1], problems, width), -2, 0)

    # A penalty's fields are numbers, columns of weights, or indices that the problems have in common.
    penalty = jax.tree.map(
        lambda field: field[0] if field.ndim == 2 else merge(field[:, None] if field.ndim == 1 else field),
        quadratic.penalty,
    )
    quadratic = quadratic._replace(penalty=penalty, alpha=merge(quadratic.alpha))
    iterate, steps = minimize(quadratic, jax.tree.map(merge, start), merge(target), max_steps.min(), method)
    return jax.tree.map(split, iterate), jnp.full(problems, steps)


def _extrapolate(quadratic: Quadratic, loop: _Loop) -> Iterate:
    """A line search along the last chunk's move, which crosses a nearly flat direction in one jump."""
    (coef, correlation, dual, loss), move, response = loop[:3]
    lengths = jnp.array(EXTRAPOLATIONS, coef.dtype)[:, None]
    slope, curvature = jnp.sum(move * correlation, axis=0), jnp.sum(move * response, axis=0)
    moves = lengths[..., None] * move
    increases = jax.vmap(quadratic.penalty.increase, (None, 0, None))(coef, moves, quadratic.alpha)
    length = lengths[jnp.argmax(lengths * (slope - lengths / 2 * curvature) - increases, axis=0), 0]
    fall = length * (slope - length / 2 * curvature)
    return Iterate(coef + length * move, correlation - length * response, dual, loss - fall)
