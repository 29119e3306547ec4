"""What the fused lasso's two solvers share: the chain of columns, and its dual norm."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem


class Chain(NamedTuple):
    """The free columns, moved to the front, so that the neighbours of any other column become adjacent."""

    order: Array  # (D,) the column at each place.
    place: Array  # (D,) the place of each free column; for the others, that of the free one before.
    length: Array
    l1_weight: Array

    @property
    def present(self) -> Array:
        """(D,), true for the places in the chain."""
        return jnp.arange(len(self.order)) < self.length


def make_chain(problem: Problem, l1_weight: Array) -> Chain:
    """An `l1_weight` out of range counts as 0 here, and becomes a status later."""
    rank, size = jnp.cumsum(problem.free), len(problem.free)
    order = jnp.zeros_like(rank).at[jnp.where(problem.free, rank - 1, size)].set(jnp.arange(size))
    l1_weight = jnp.where(jnp.isfinite(l1_weight) & (l1_weight > 0), l1_weight, 0)
    return Chain(order, jnp.maximum(rank - 1, 0), rank[-1], l1_weight)


@jax.custom_jvp
def dual_norm(chain: Chain, gradient: Array) -> Array:
    """The least α at which α (Σ |x_{i+1} − x_i| + l1_weight Σ |x_i|) outweighs `gradient` in every direction.

    It is the largest ratio, over intervals of the chain, of the gradient's sum to the penalty on
    lifting that interval by 1. With no L1 term the whole chain is free to move, and must have no gradient.
    """
    sums, cut, along = _profile(chain, gradient)

    def improve(ratios: tuple[Array, Array]) -> tuple[Array, Array]:
        return ratios[1], _better_ratio(sums, cut, along, ratios[1])

    prefixes = jnp.max(divide(jnp.abs(sums), cut + along))  # With no L1 term, that is the answer.
    ratios = jnp.where(chain.l1_weight > 0, -1, prefixes), prefixes
    return lax.while_loop(lambda ratios: ratios[1] > ratios[0], improve, ratios)[0]


@dual_norm.defjvp
def _dual_norm_change(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """From just below the answer, one more step finds the best interval again, and needs no loop."""
    value = dual_norm(*primals)
    below = lax.stop_gradient(value) * (1 - epsilon(value) ** 0.5)
    return value, jax.jvp(lambda *given: _better_ratio(*_profile(*given), below), primals, tangents)[1]


def _profile(chain: Chain, gradient: Array) -> tuple[Array, Array, Array]:
    """At each of the D + 1 boundaries: the gradient so far, the price of a jump, and the L1 price so far."""
    position = jnp.arange(len(gradient) + 1)
    cut = ((position > 0) & (position < chain.length)).astype(gradient.dtype)
    along = chain.l1_weight * jnp.minimum(position, chain.length).astype(gradient.dtype)
    return jnp.pad(jnp.cumsum(gradient), (1, 0)), cut, along


def _better_ratio(sums: Array, cut: Array, along: Array, ratio: Array) -> Array:
    """Dinkelbach's step: the ratio of the interval that most exceeds `ratio`."""

    def best_interval(sums: Array) -> Array:
        opening = lax.stop_gradient(sums + ratio * (cut - along))
        end = jnp.argmax(sums - ratio * (cut + along) - lax.cummin(opening))
        start = jnp.argmin(jnp.where(jnp.arange(len(sums)) <= end, opening, jnp.inf))
        return divide(sums[end] - sums[start], cut[start] + cut[end] + along[end] - along[start])

    return jax.vmap(best_interval)(jnp.stack([sums, -sums])).max()
