"""Single-site Gibbs sampling under a mixture of normals, a block of features at a time.

Columns have unit length, and an estimate has the sampling variance e = σ²/N. Given the other effects, the
estimate for feature j is w_j = x_jᵀr + b_j. If component k has the prior odds λ_k and the variance s_k, then
with q_k = s_k / (s_k + e)

    P(k | w_j) ∝ λ_k √(1 − q_k) exp(q_k w_j² / 2e),        b_j | k ~ N(q_k w_j, q_k e).

With its random numbers fixed, a sweep through a block is the triangular system

    b′ = draw(w − L (b′ − b)),

where L is the strict lower triangle of the block's Gram matrix. Iterating that on the whole block settles at
least one more feature each time, and all of them in a few steps if they are nearly uncorrelated. So it gives
the sequential sampler's own answer, from matrix products.
"""

import functools
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from sparsejax.core.lanes import lane_block
from sparsejax.core.linalg import epsilon, matmul

# Draws are clipped, since among strongly correlated columns those that have yet to settle could overflow.
LARGEST_EFFECT = 1e4


class Mixture(NamedTuple):
    """The prior of C chains, with K components."""

    log_odds: Array  # (K, C, 1), or (K, C, B) if it differs between features.
    variances: Array  # (K, C, 1)
    error: Array  # (C, 1) e, or (C, B) if it differs between features.

    @property
    def shrinkage(self) -> Array:
        """q, the factor by which each component shrinks an estimate."""
        return self.variances / (self.variances + self.error)

    def weights(self, estimate: Array) -> Array:
        """(K, C, B) P(k | w), up to a factor."""
        logs = self.log_odds - jnp.log1p(self.variances / self.error) / 2
        logs += self.shrinkage / (2 * self.error) * estimate**2
        return jnp.exp(logs - functools.reduce(jnp.maximum, logs))


class Draw(NamedTuple):
    """Each field is (C, B)."""

    coef: Array
    component: Array
    estimate: Array  # The w that it was drawn from.


def draw(mixture: Mixture, estimate: Array, uniform: Array, normal: Array) -> Draw:
    """Each effect from its own conditional distribution."""
    weights, shrinkages = mixture.weights(estimate), mixture.shrinkage
    left, component, shrinkage = uniform * functools.reduce(jnp.add, weights), jnp.int8(0), shrinkages[0]
    for k in range(1, len(weights)):
        left -= weights[k - 1]
        beyond = (left > 0) & (weights[k] > 0)
        component, shrinkage = jnp.where(beyond, k, component), jnp.where(beyond, shrinkages[k], shrinkage)
    coef = shrinkage * estimate + jnp.sqrt(shrinkage * mixture.error) * normal
    return Draw(coef.clip(-LARGEST_EFFECT, LARGEST_EFFECT), component, estimate)


def sweep_block(
    mixture: Mixture, upper: Array, old: Array, estimate: Array, uniform: Array, normal: Array, wanted: Array
) -> Draw:
    """The block's new effects, or the `old` ones if not `wanted`. `estimate` is w at the `old` effects.

    `upper` (B, B) is Lᵀ, by which a CPU multiplies three times as fast as by L. It is (C, B, B) if each
    chain has its own.
    """
    chex.assert_equal_shape([old, estimate, uniform, normal])
    rounding = 16 * epsilon(old) * (jnp.sqrt(mixture.error) + jnp.abs(estimate).max(axis=-1, keepdims=True))

    def iterate(state: tuple[Draw, Array]) -> tuple[Draw, Array]:
        moves = state[0].coef - old
        shift = matmul(moves, upper) if upper.ndim == 2 else matmul(moves[:, None], upper)[:, 0]
        new = draw(mixture, estimate - shift, uniform, normal)
        return new, jnp.any(jnp.abs(new.coef - state[0].coef) > rounding)

    start = Draw(old, jnp.zeros(old.shape, jnp.int8), estimate), wanted
    return lane_block(iterate, start, old.shape[-1] + 8, lambda state: state[1])[0]
