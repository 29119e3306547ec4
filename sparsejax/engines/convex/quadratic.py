"""Minimising a penalised quadratic on a working set, for all lanes at once.

Two kernels share this loop, which refreshes the gradient and tests the gap after each chunk of steps: "cd" is
`coordinate_descent`, with momentum for as long as that helps, and "proximal" is `admm`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import matmul
from sparsejax.engines.convex.admm import admm_steps
from sparsejax.engines.convex.coordinate_descent import sweeps
from sparsejax.engines.convex.penalties import ElasticNet, Penalty

CHUNK = {"cd": 5, "proximal": 10}
MOMENTUM = 0.5
LEAPS = (0, 2, 8, 32, 256)


class Quadratic(NamedTuple):
    gram: Array  # (K, K)
    inverse: Array | None  # None chooses coordinate descent.
    penalty: Penalty
    level: Array  # (lanes,)

    @property
    def chunk(self) -> int:
        return CHUNK["cd" if self.inverse is None else "proximal"]


class Iterate(NamedTuple):
    coef: Array  # (K, lanes)
    gradient: Array  # (K, lanes) Xᵀr.
    dual: Array  # (K, lanes) ADMM's estimate of the gradient at the solution.
    loss: Array  # (lanes,) half the RSS.


class _Loop(NamedTuple):
    iterate: Iterate
    move: Array  # What the last chunk did to `coef`,
    response: Array  # and the Gram matrix times that.
    momentum: Array
    unfinished: Array
    steps: Array


def squared_gap(penalty: Penalty, level: Array, coef: Array, gradient: Array, loss: Array) -> Array:
    """The duality gap of half the RSS plus the penalty, in a form that is free of cancellation."""
    scale, share = penalty.duality(coef, gradient, level)
    return (1 - scale) ** 2 * jnp.maximum(loss, 0) + share


def minimize(
    quadratic: Quadratic, start: Iterate, target: Array, max_steps: Array | int
) -> tuple[Iterate, Array]:
    """Iterate until every lane's gap on the working set is below its `target`. Also returns the steps."""
    gram, inverse, penalty, level = quadratic

    def run_chunk(loop: _Loop) -> _Loop:
        old = _leap(quadratic, loop)
        if inverse is None:
            assert isinstance(penalty, ElasticNet)
            coef = sweeps(gram, penalty, level, old.coef, old.gradient, loop.momentum, quadratic.chunk)
            dual = old.dual
        else:
            coef, dual = admm_steps(inverse, penalty, level, *old[:3], quadratic.chunk)
        move = coef - old.coef
        response = matmul(gram, move)
        fall = jnp.sum(move * (old.gradient - response / 2), axis=0)
        new = Iterate(coef, old.gradient - response, dual, old.loss - fall)
        unfinished = jnp.any(squared_gap(penalty, level, coef, new.gradient, new.loss) > target)
        momentum = (
            loop.momentum * (fall > penalty.rise(old.coef, move, level)) if inverse is None else loop.momentum
        )
        return _Loop(new, move, response, momentum, unfinished, loop.steps + quadratic.chunk)

    still = jnp.zeros_like(start.coef)
    loop = _Loop(start, still, still, jnp.full_like(level, MOMENTUM), jnp.bool_(True), jnp.int32(0))
    loop = lax.while_loop(lambda loop: loop.unfinished & (loop.steps < max_steps), run_chunk, loop)
    return loop.iterate, loop.steps


def minimize_together(
    quadratic: Quadratic, start: Iterate, target: Array, max_steps: Array
) -> tuple[Iterate, Array]:
    """The same for P problems on one Gram matrix, as P × W lanes. All else has a leading axis P."""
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
    quadratic = quadratic._replace(penalty=penalty, level=merge(quadratic.level))
    iterate, steps = minimize(quadratic, jax.tree.map(merge, start), merge(target), max_steps.min())
    return jax.tree.map(split, iterate), jnp.full(problems, steps)


def _leap(quadratic: Quadratic, loop: _Loop) -> Iterate:
    """Go on along the last chunk's move as far as pays. This disposes of a nearly flat direction at once."""
    (coef, gradient, dual, loss), move, response = loop[:3]
    leaps = jnp.array(LEAPS, coef.dtype)[:, None]
    slope, curvature = jnp.sum(move * gradient, axis=0), jnp.sum(move * response, axis=0)
    rises = jax.vmap(lambda leap: quadratic.penalty.rise(coef, leap * move, quadratic.level))(leaps)
    leap = leaps[jnp.argmax(leaps * (slope - leaps / 2 * curvature) - rises, axis=0), 0]
    return Iterate(
        coef + leap * move, gradient - leap * response, dual, loss - leap * (slope - leap / 2 * curvature)
    )
