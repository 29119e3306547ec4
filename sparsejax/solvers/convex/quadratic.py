"""Minimising a penalised quadratic on a working set, for all lanes at once.

Two methods share one loop, which refreshes the gradient and tests the gap after each chunk of steps:

- "cd" is cyclic coordinate descent with covariance updates, and momentum for as long as that helps.
- "proximal" is over-relaxed ADMM. Each step is one product with the working set's shifted inverse, which
  makes it nearly indifferent to the strong common directions of genotypes.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import matmul
from sparsejax.solvers.convex.penalties import ElasticNet, Penalty
from sparsejax.solvers.convex.working_set import ALIGNMENT, SHIFT

CHUNK = {"cd": 5, "proximal": 10}
RELAXATION = 1.8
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
            coef, dual = _descend(quadratic, old, loop.momentum), old.dual
        else:
            coef, dual = _split(quadratic, inverse, old)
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


def _split(quadratic: Quadratic, inverse: Array, start: Iterate) -> tuple[Array, Array]:
    """ADMM, written as a correction to `start` so that errors in the inverse shrink with the correction."""
    base, pull = start.coef, start.gradient

    def shrink(point: Array) -> Array:
        return quadratic.penalty.prox(point, quadratic.level, 1 / SHIFT)

    def step(_: Array, point: Array) -> Array:
        ahead = shrink(point) - base
        return point + RELAXATION * (matmul(inverse, pull + SHIFT * (2 * ahead + base - point)) - ahead)

    point = lax.fori_loop(0, quadratic.chunk, step, base + start.dual / SHIFT)
    coef = shrink(point)
    return coef, SHIFT * (point - coef)


def _descend(quadratic: Quadratic, start: Iterate, momentum: Array) -> Array:
    """Sweeps over the coordinates. One product brings a block's gradient up to date, and the loop inside a
    block is then small enough for XLA to compile into a single kernel."""
    gram, _, penalty, level = quadratic
    assert isinstance(penalty, ElasticNet)
    blocks = len(gram) // ALIGNMENT
    rows = gram.reshape(blocks, ALIGNMENT, -1)
    squares = jnp.einsum("bibj->bij", rows.reshape(blocks, ALIGNMENT, blocks, ALIGNMENT))
    curvature = jnp.diag(gram)[:, None] + level * penalty.l2
    threshold = level * penalty.l1
    # A coordinate is 0 while its field is between `low` and `high`.
    low = jnp.where(penalty.lower < 0, -threshold, -jnp.inf)
    high = jnp.where(penalty.upper > 0, threshold, jnp.inf)
    gain = jnp.where(curvature > 0, 1 / curvature, 0)

    def update_block(block: Array, coef: Array) -> Array:
        def part(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, block * ALIGNMENT, ALIGNMENT, allow_negative_indices=False)

        square, old = squares[block], part(coef)
        earlier = jnp.tril(square, -1)
        field = part(start.gradient) - matmul(rows[block], coef - start.coef) + matmul(jnp.tril(square), old)
        terms = jnp.stack([field, part(low), part(high), part(gain)], axis=1)

        def update(j: Array, new: Array) -> Array:
            at = functools.partial(
                lax.dynamic_index_in_dim, index=j, keepdims=False, allow_negative_indices=False
            )
            field, low, high, gain = at(terms)
            field -= jnp.sum(at(earlier)[:, None] * new, axis=0)
            value = (field - jnp.clip(field, low, high)) * gain
            return lax.dynamic_update_index_in_dim(new, value, j, 0, allow_negative_indices=False)

        return lax.dynamic_update_slice_in_dim(
            coef, lax.fori_loop(0, ALIGNMENT, update, old), block * ALIGNMENT, 0
        )

    def sweep(_: Array, last_two: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, previous = last_two
        return lax.fori_loop(0, blocks, update_block, coef + momentum * (coef - previous)), coef

    return lax.fori_loop(0, quadratic.chunk, sweep, (start.coef, start.coef))[0]
