"""Coordinate descent for the elastic net on a Gram matrix G, for all lanes at once.

It minimises ‖r‖² / 2 + α Σ (l1_j |b_j| + l2_j b_j² / 2), where r is the residual. Each coefficient in turn
takes its best value with the others held still. With S the soft threshold,

    b_j ← S(x_jᵀr + G_jj b_j, α l1_j) / (G_jj + α l2_j),    clipped to its bounds.

Coefficients are taken a block at a time, so that one product with G brings x_jᵀr up to date for the block.
The equation is `Update`, and `_sweeps` visits the blocks. A CPU and a GPU differ only within a block.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import matmul
from sparsejax.penalties.base import soft_threshold
from sparsejax.penalties.elastic_net import ElasticNet

BLOCK = 32  # Coefficients in a block of `cyclic_sweeps`.
PARALLEL_BLOCKS = 16  # The number of blocks in `parallel_sweeps`.


class Update(NamedTuple):
    """The constants of the update above: (K, lanes) each."""

    threshold: Array
    inverse_curvature: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, diagonal: Array, penalty: ElasticNet, alpha: Array) -> "Update":
        curvature = diagonal[:, None] + alpha * penalty.l2
        inverse_curvature = jnp.where(curvature > 0, 1 / curvature, 0)
        return cls(*jnp.broadcast_arrays(alpha * penalty.l1, inverse_curvature, penalty.lower, penalty.upper))

    def __call__(self, partial: Array) -> Array:
        """The new coefficients, from x_jᵀr + G_jj b_j."""
        unbounded = soft_threshold(partial, self.threshold) * self.inverse_curvature
        return jnp.clip(unbounded, self.lower, self.upper)


def _sweeps(
    update_block: Callable[[Array, Array, Array, Update], Array],
    size: int,
    gram: Array,
    update: Update,
    start: Array,
    correlation: Array,
    momentum: Array,
    count: int,
) -> Array:
    """The coefficients (K, lanes) after `count` sweeps from `start`, where Xᵀr is `correlation`.

    Each sweep starts where the last one ended, plus `momentum` times the change that the last one made.
    `update_block` gets a block's part of G, its coefficients and their current Xᵀr.
    """
    chex.assert_equal_shape([start, correlation])
    chex.assert_is_divisible(len(gram), size)
    rows, block_grams = gram.reshape(-1, size, len(gram)), _diagonal_blocks(gram, size)

    def visit(block: Array, coef: Array) -> Array:
        def part(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, block * size, size, allow_negative_indices=False)

        current = part(correlation) - matmul(rows[block], coef - start)
        new = update_block(block_grams[block], part(coef), current, Update(*map(part, update)))
        return lax.dynamic_update_slice_in_dim(coef, new, block * size, 0)

    def sweep(_: Array, last_two: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, previous = last_two
        return lax.fori_loop(0, len(rows), visit, coef + momentum * (coef - previous)), coef

    return lax.fori_loop(0, count, sweep, (start, start))[0]


def cyclic_sweeps(
    gram: Array,
    penalty: ElasticNet,
    alpha: Array,
    start: Array,
    correlation: Array,
    momentum: Array,
    count: int,
) -> Array:
    """For a CPU: one coefficient after another. XLA compiles the loop over a block into one function."""

    def update_block(block_gram: Array, old: Array, current: Array, update: Update) -> Array:
        # x_jᵀr + G_jj b_j = current_j + Σ_(k≤j) G_jk old_k − Σ_(k<j) G_jk new_k. Only the last sum changes.
        # The rest is stacked with the update's constants, so that one slice fetches all that j needs.
        earlier = jnp.tril(block_gram, -1)
        terms = jnp.stack([current + matmul(jnp.tril(block_gram), old), *update], axis=1)

        def update_one(j: Array, new: Array) -> Array:
            row_j = functools.partial(
                lax.dynamic_index_in_dim, index=j, keepdims=False, allow_negative_indices=False
            )
            fixed_part, *constants = row_j(terms)
            value = Update(*constants)(fixed_part - jnp.sum(row_j(earlier)[:, None] * new, axis=0))
            return lax.dynamic_update_index_in_dim(new, value, j, 0, allow_negative_indices=False)

        return lax.fori_loop(0, BLOCK, update_one, old)

    update = Update.of(jnp.diag(gram), penalty, alpha)
    return _sweeps(update_block, BLOCK, gram, update, start, correlation, momentum, count)


def parallel_sweeps(
    gram: Array,
    penalty: ElasticNet,
    alpha: Array,
    start: Array,
    correlation: Array,
    momentum: Array,
    count: int,
) -> Array:
    """For an accelerator, where each update would launch a kernel: a block's coefficients all move at once.

    Σ_k |G_jk| over the block replaces G_jj. That bounds the curvature of any joint move, so the objective
    still falls (Richtárik and Takáč, 2016).
    """

    def update_block(block_gram: Array, old: Array, current: Array, update: Update) -> Array:
        return update(current + jnp.abs(block_gram).sum(axis=1, keepdims=True) * old)

    size = len(gram) // PARALLEL_BLOCKS
    update = Update.of(jnp.abs(_diagonal_blocks(gram, size)).sum(axis=2).ravel(), penalty, alpha)
    return _sweeps(update_block, size, gram, update, start, correlation, momentum, count)


def _diagonal_blocks(gram: Array, size: int) -> Array:
    return jnp.einsum("bibj->bij", gram.reshape(-1, size, len(gram) // size, size))
