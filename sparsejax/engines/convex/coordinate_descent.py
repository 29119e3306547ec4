"""The lasso's kernel: sweeps of cyclic coordinate descent on a Gram matrix G, for all lanes at once.

Each coordinate in turn takes its best value with the others held still. With S the soft threshold,

    b_j ← S(x_jᵀr + G_jj b_j, level l1_j) / (G_jj + level l2_j).

One product brings x_jᵀr up to date for a block of coordinates. The loop inside a block is then small enough
for XLA to compile into a single native function.
"""

import functools

import chex
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import matmul
from sparsejax.engines.convex.gram import ALIGNMENT
from sparsejax.engines.convex.penalties import ElasticNet


def sweeps(
    gram: Array, penalty: ElasticNet, level: Array, start: Array, gradient: Array, momentum: Array, count: int
) -> Array:
    """The coefficients after `count` sweeps from `start`, where Xᵀr is `gradient`.

    Each sweep starts from the last one's end, carried on by `momentum` times its move.
    """
    chex.assert_shape([start, gradient], (len(gram), len(level)))
    chex.assert_is_divisible(len(gram), ALIGNMENT)
    blocks = len(gram) // ALIGNMENT
    rows = gram.reshape(blocks, ALIGNMENT, -1)
    squares = jnp.einsum("bibj->bij", rows.reshape(blocks, ALIGNMENT, blocks, ALIGNMENT))
    curvature = jnp.diag(gram)[:, None] + level * penalty.l2
    threshold = level * penalty.l1
    # A coordinate is 0 while its correlation with the partial residual is between `low` and `high`.
    low = jnp.where(penalty.lower < 0, -threshold, -jnp.inf)
    high = jnp.where(penalty.upper > 0, threshold, jnp.inf)
    gain = jnp.where(curvature > 0, 1 / curvature, 0)

    def update_block(block: Array, coef: Array) -> Array:
        def part(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, block * ALIGNMENT, ALIGNMENT, allow_negative_indices=False)

        square, old = squares[block], part(coef)
        earlier = jnp.tril(square, -1)
        partial = part(gradient) - matmul(rows[block], coef - start) + matmul(jnp.tril(square), old)
        terms = jnp.stack([partial, part(low), part(high), part(gain)], axis=1)

        def update(j: Array, new: Array) -> Array:
            at = functools.partial(
                lax.dynamic_index_in_dim, index=j, keepdims=False, allow_negative_indices=False
            )
            partial, low, high, gain = at(terms)
            partial -= jnp.sum(at(earlier)[:, None] * new, axis=0)
            value = (partial - jnp.clip(partial, low, high)) * gain  # The soft threshold.
            return lax.dynamic_update_index_in_dim(new, value, j, 0, allow_negative_indices=False)

        new = lax.fori_loop(0, ALIGNMENT, update, old)
        return lax.dynamic_update_slice_in_dim(coef, new, block * ALIGNMENT, 0)

    def sweep(_: Array, last_two: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, previous = last_two
        return lax.fori_loop(0, blocks, update_block, coef + momentum * (coef - previous)), coef

    return lax.fori_loop(0, count, sweep, (start, start))[0]
