"""The lasso's kernel: sweeps of cyclic coordinate descent on a Gram matrix G, for all lanes at once.

Each coordinate in turn takes its best value with the others held still. With S the soft threshold,

    b_j ← S(x_jᵀr + G_jj b_j, level l1_j) / (G_jj + level l2_j).

One product brings x_jᵀr up to date for a block of coordinates. On a CPU, the loop inside a block is then
small enough for XLA to compile into a single native function. On an accelerator each update would be a kernel
launch, so all of a block move at once, with Σ_k |G_jk| over the block in place of G_jj: that bounds the
curvature of any joint move, and the objective still falls (Richtárik and Takáč, 2016).
"""

import functools

import chex
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.device.tuning import tuning
from sparsejax.core.linalg import matmul
from sparsejax.engines.convex.gram import ALIGNMENT
from sparsejax.engines.convex.penalties import ElasticNet

PARALLEL_BLOCKS = 16


def sweeps(
    gram: Array, penalty: ElasticNet, level: Array, start: Array, gradient: Array, momentum: Array, count: int
) -> Array:
    """The coefficients after `count` sweeps from `start`, where Xᵀr is `gradient`.

    Each sweep starts from the last one's end, carried on by `momentum` times its move.
    """
    chex.assert_shape([start, gradient], (len(gram), len(level)))
    chex.assert_is_divisible(len(gram), ALIGNMENT)
    size = ALIGNMENT if tuning().scalar_loops else len(gram) // PARALLEL_BLOCKS
    blocks = len(gram) // size
    rows = gram.reshape(blocks, size, -1)
    squares = jnp.einsum("bibj->bij", rows.reshape(blocks, size, blocks, size))
    diagonal = jnp.diag(gram) if tuning().scalar_loops else jnp.abs(squares).sum(axis=2).ravel()
    curvature = diagonal[:, None] + level * penalty.l2
    threshold = level * penalty.l1
    gain = jnp.where(curvature > 0, 1 / curvature, 0)
    rule = jnp.broadcast_arrays(threshold, gain, penalty.lower, penalty.upper)

    def update_block(block: Array, coef: Array) -> Array:
        def part(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, block * size, size, allow_negative_indices=False)

        square, old = squares[block], part(coef)
        correlation = part(gradient) - matmul(rows[block], coef - start)
        if not tuning().scalar_loops:
            new = _threshold(correlation + part(diagonal)[:, None] * old, *map(part, rule))
            return lax.dynamic_update_slice_in_dim(coef, new, block * size, 0)
        earlier, partial = jnp.tril(square, -1), correlation + matmul(jnp.tril(square), old)
        terms = jnp.stack([partial, *map(part, rule)], axis=1)

        def update(j: Array, new: Array) -> Array:
            at = functools.partial(
                lax.dynamic_index_in_dim, index=j, keepdims=False, allow_negative_indices=False
            )
            partial, *own = at(terms)
            value = _threshold(partial - jnp.sum(at(earlier)[:, None] * new, axis=0), *own)
            return lax.dynamic_update_index_in_dim(new, value, j, 0, allow_negative_indices=False)

        new = lax.fori_loop(0, size, update, old)
        return lax.dynamic_update_slice_in_dim(coef, new, block * size, 0)

    def sweep(_: Array, last_two: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, previous = last_two
        return lax.fori_loop(0, blocks, update_block, coef + momentum * (coef - previous)), coef

    return lax.fori_loop(0, count, sweep, (start, start))[0]


def _threshold(correlation: Array, threshold: Array, gain: Array, lower: Array, upper: Array) -> Array:
    """The soft threshold, over the curvature, within the bounds."""
    return jnp.clip((correlation - jnp.clip(correlation, -threshold, threshold)) * gain, lower, upper)
