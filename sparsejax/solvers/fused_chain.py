"""What the fused lasso's two solvers share: the chain of columns, its dual norm, and a path in progress."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem


class Chain(NamedTuple):
    """The free columns, moved to the front, so that the neighbours of any other column become adjacent."""

    order: Array  # (D,) the column at each place.
    place: Array  # (D,) the place of each free column; for the others, that of the free one before.
    count: Array
    l1_weight: Array

    @property
    def present(self) -> Array:
        """(D,), true for the places in the chain."""
        return jnp.arange(len(self.order)) < self.count


class Points(NamedTuple):
    """A path in progress."""

    coef: Array  # (L, D)
    gap: Array  # (L,)
    steps: Array  # (L,)
    finished: Array  # (L,)


def make_chain(problem: Problem, l1_weight: Array) -> Chain:
    """An `l1_weight` out of range counts as 0 here, and becomes a status later."""
    rank, size = jnp.cumsum(problem.free), len(problem.free)
    order = jnp.zeros_like(rank).at[jnp.where(problem.free, rank - 1, size)].set(jnp.arange(size))
    l1_weight = jnp.where(jnp.isfinite(l1_weight) & (l1_weight > 0), l1_weight, 0)
    return Chain(order, jnp.maximum(rank - 1, 0), rank[-1], l1_weight)


def begin(chain: Chain, alphas: Array, valid: Array, emptying: Array) -> Points:
    """Zeros, with those points marked finished that need no search."""
    finished = ~valid | (alphas == 0) | (alphas >= emptying * (1 - 8 * epsilon(alphas)))
    coef = jnp.zeros((len(alphas), len(chain.order)), alphas.dtype)
    return Points(coef, jnp.zeros_like(alphas), jnp.zeros(len(alphas), jnp.int32), finished)


def dual_norm(chain: Chain, gradient: Array) -> Array:
    """The least α at which α (Σ |x_{i+1} − x_i| + l1_weight Σ |x_i|) outweighs `gradient` in every direction.

    It is the largest ratio, over intervals of the chain, of the gradient's sum to the penalty on
    lifting that interval by 1. With no L1 term the whole chain is free to move, and must have no gradient.
    """
    position = jnp.arange(len(gradient) + 1)
    sums = jnp.pad(jnp.cumsum(gradient), (1, 0))
    cut = ((position > 0) & (position < chain.count)).astype(gradient.dtype)
    along = chain.l1_weight * jnp.minimum(position, chain.count).astype(gradient.dtype)

    def best_interval(sums: Array, ratio: Array) -> Array:
        opening = sums + ratio * (cut - along)
        end = jnp.argmax(sums - ratio * (cut + along) - lax.cummin(opening))
        start = jnp.argmin(jnp.where(position <= end, opening, jnp.inf))
        return divide(sums[end] - sums[start], cut[start] + cut[end] + along[end] - along[start])

    def improve(ratios: tuple[Array, Array]) -> tuple[Array, Array]:
        """Dinkelbach's step: take the interval that most exceeds the best ratio so far."""
        return ratios[1], jax.vmap(best_interval, (0, None))(jnp.stack([sums, -sums]), ratios[1]).max()

    prefixes = jnp.max(divide(jnp.abs(sums), cut + along))  # With no L1 term, that is the answer.
    ratios = jnp.where(chain.l1_weight > 0, -1, prefixes), prefixes
    return lax.while_loop(lambda ratios: ratios[1] > ratios[0], improve, ratios)[0]
