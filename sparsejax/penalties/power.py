"""The bridge penalty."""

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon
from sparsejax.penalties.base import Penalty

NEWTON_STEPS = 10


class Power(Penalty):
    """alpha × Σ weight |b|^q, with a column (D, 1) of weights. Only for q > 1 can the engine minimise it."""

    kind = "dense"

    weight: Array
    q: Array

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        """|b| + c |b|^(q − 1) = |point| is convex in s = |b|^(q − 1), so Newton's method is safe."""
        size, price, power = jnp.abs(point), step * alpha * self.weight * self.q, 1 / (self.q - 1)

        def newton(_: Array, s: Array) -> Array:
            slope = s ** (power - 1)
            return jnp.maximum(s - divide(s * slope + price * s - size, power * slope + price), 0)

        s = jnp.minimum(size ** (self.q - 1), jnp.where(price > 0, size / price, jnp.inf))
        s = lax.fori_loop(0, NEWTON_STEPS, newton, s)
        return jnp.sign(point) * jnp.where(price * s < size / 2, size - price * s, s**power)

    def value(self, coef: Array, alpha: Array) -> Array:
        return alpha * jnp.sum(self.weight * _power(coef, self.q), axis=0)

    def scaling(self, coef: Array, alpha: Array) -> Array:
        size = jnp.abs(coef)
        curvature = alpha * self.weight * self.q * jnp.maximum(self.q - 1, 0) * _power(size, self.q - 2)
        # Above q = 1 a coefficient can be so small that its curvature overflows. It then cannot move.
        return ((size > (self.q > 1) * epsilon(coef) ** 2) | (alpha == 0)) * lax.rsqrt(1 + curvature)

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        ratio = divide(move, coef)
        small = _power(coef, self.q) * jnp.expm1(self.q * jnp.log1p(ratio))
        large = _power(coef + move, self.q) - _power(coef, self.q)
        return alpha * jnp.sum(self.weight * jnp.where(jnp.abs(move) < jnp.abs(coef), small, large), axis=0)

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        return 2.0 * (gradient != 0).astype(coef.dtype)

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        best = divide(jnp.abs(gradient), alpha * self.weight * self.q) ** (1 / (self.q - 1))
        conjugate = (1 - 1 / self.q) * best * jnp.abs(gradient)
        return jnp.ones_like(alpha), self.value(coef, alpha) + jnp.sum(conjugate - coef * gradient, axis=0)


def _power(x: Array, exponent: Array) -> Array:
    """|x|^exponent, and 0 where x is 0, with finite derivatives there."""
    return jnp.where(x != 0, jnp.abs(jnp.where(x != 0, x, 1)) ** exponent, 0)
