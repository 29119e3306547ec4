"""The elastic net within bounds, of which the lasso is a case."""

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon
from sparsejax.penalties.base import Penalty, absolute_growth, at_bound, soft_threshold


class ElasticNet(Penalty):
    """alpha × Σ (l1 |b| + l2 b²/2), with a column (D, 1) of each weight."""

    l1: Array
    l2: Array
    lower: Array  # At most 0: the least that a coefficient may be.
    upper: Array  # At least 0. Both are 0 for a feature that is excluded.
    mostly_ridge: Array  # Whether l1_ratio is so small that the gap needs its other form.

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        shrunk = soft_threshold(point, step * alpha * self.l1) / (1 + step * alpha * self.l2)
        return jnp.clip(shrunk, self.lower, self.upper)

    def value(self, coef: Array, alpha: Array) -> Array:
        terms = self.l1 * jnp.abs(coef) + self.l2 * coef**2 / 2
        # `where` changes nothing. Without it, a CPU writes out each factor at full size before it sums.
        return alpha * jnp.sum(jnp.where(jnp.isnan(coef), coef, terms), axis=0)

    def scaling(self, coef: Array, alpha: Array) -> Array:
        smooth = (alpha * self.l1 == 0) & (self.lower < 0) & (self.upper > 0)
        return (((coef != 0) | smooth) & ~self._pinned(coef)) * lax.rsqrt(1 + alpha * self.l2)

    def constrain(self, coef: Array, alpha: Array) -> Array:
        """A coefficient at its bound is that bound, and moves with it."""
        return jnp.where(self._pinned(coef), jnp.where(coef > 0, self.upper, self.lower), coef)

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        terms = self.l1 * absolute_growth(coef, move) + self.l2 * move * (coef + move / 2)
        room = 1 + 4 * epsilon(coef)  # For the rounding of a move to a bound.
        outside = (coef + move < room * self.lower) | (coef + move > room * self.upper)
        return jnp.sum(jnp.where(outside, jnp.inf, alpha * terms), axis=0)

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        force = gradient - alpha * self.l2 * coef
        push, threshold = self._push(force) * ~self._held(coef, force), alpha * self.l1
        # No scaling makes an unpenalised feature feasible, so its gradient must vanish to rounding.
        return push / jnp.where(threshold > 0, threshold, 8 * epsilon(push))

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        l1, l2 = alpha * self.l1, alpha * self.l2
        scale = 1 / jnp.max(self.violation(coef, gradient, alpha), axis=0, initial=1)
        # The ridge term is read as more rows of a lasso. That gap is first-order in the error, so it pins
        # down the support, but it is out of reach as l1 vanishes. There the conjugate's gap takes over.
        scaled = l1 * jnp.abs(coef) - scale * coef * gradient + (1 + scale**2) / 2 * l2 * coef**2
        force = gradient - l2 * coef
        scaled += self._held(coef, force) * jnp.abs(coef) * jnp.maximum(scale * jnp.abs(force) - l1, 0)
        best = jnp.sign(gradient) * divide(jnp.maximum(self._push(gradient) - l1, 0), l2)
        best = jnp.where(self._held(coef, gradient) & (l2 == 0), coef, jnp.clip(best, self.lower, self.upper))
        conjugate = l1 * (jnp.abs(coef) - jnp.abs(best)) + (best - coef) * (gradient - l2 * (best + coef) / 2)
        unbounded = (l2 == 0) & (self._push(gradient) > 8 * epsilon(coef)) & ~self._held(coef, gradient)
        conjugate += jnp.where(unbounded, jnp.inf, 0)
        ridge = self.mostly_ridge & (alpha > 0)
        return jnp.where(ridge, 1, scale), jnp.sum(jnp.where(ridge, conjugate, scaled), axis=0)

    def alpha_max(self, gradient: Array) -> Array:
        return jnp.max(divide(self._push(gradient), self.l1))

    def _push(self, gradient: Array) -> Array:
        """The part of the gradient that the bounds let a coefficient follow."""
        return jnp.maximum(gradient * (self.upper > 0), -gradient * (self.lower < 0))

    def _pinned(self, coef: Array) -> Array:
        return at_bound(coef, self.lower, self.upper)

    def _held(self, coef: Array, gradient: Array) -> Array:
        """Where a bound holds a coefficient back. Any such gradient is a feasible dual point."""
        return self._pinned(coef) & (coef * gradient > 0)
