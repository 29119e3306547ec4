"""The lasso as a constraint."""

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon
from sparsejax.penalties.base import Penalty, absolute_growth, total


class L1Ball(Penalty):
    """The constraint Σ weight |b| ≤ alpha, with a column (D, 1) of weights. A weight of 0 excludes."""

    weight: Array

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        """Soft-threshold at the multiplier that meets the bound. Newton's method finds it exactly."""
        size = jnp.abs(point) * (self.weight > 0)

        def newton(state: tuple[Array, Array]) -> tuple[Array, Array]:
            multiplier = state[0]
            active = self.weight * (size > multiplier * self.weight)
            update = divide(jnp.sum(active * size, axis=0) - alpha, jnp.sum(active**2, axis=0))
            return jnp.maximum(update, multiplier), jnp.any(update > multiplier)

        first = jnp.zeros_like(alpha), jnp.bool_(True)
        multiplier, _ = lax.while_loop(lambda state: state[1], newton, first)
        size = jnp.maximum(size - multiplier * self.weight, 0)
        used = self._size(size)
        return jnp.sign(point) * size * jnp.where(used > alpha, divide(alpha, used), 1)  # For rounding.

    def value(self, coef: Array, alpha: Array) -> Array:
        return jnp.zeros_like(coef[0])

    def scaling(self, coef: Array, alpha: Array) -> Array:
        return ((coef != 0) | ~self._binds(coef, alpha)).astype(coef.dtype)

    def constrain(self, coef: Array, alpha: Array) -> Array:
        """Where the bound binds, the coefficients are projected on the ball's face."""
        normal = self.weight * jnp.sign(coef)
        room = jnp.where(self._binds(coef, alpha), alpha - total(normal * coef), 0)
        return coef + normal * divide(room, total(normal**2))

    def _binds(self, coef: Array, alpha: Array) -> Array:
        return self._size(coef) >= alpha * (1 - 100 * epsilon(coef))

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        room = jnp.maximum(alpha * (1 - 100 * epsilon(coef)) - self._size(coef), 0)
        return jnp.where(jnp.sum(self.weight * absolute_growth(coef, move), axis=0) > room, jnp.inf, 0)

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        push = divide(jnp.abs(gradient), self.weight)
        multiplier = divide(jnp.sum(coef * gradient, axis=0), alpha)
        return push / jnp.maximum(multiplier, 8 * epsilon(push) * divide(1.0, self.weight) + 1e-30)

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        # Inside the ball the gradient can only vanish to rounding, which a huge bound would magnify.
        inside = self._size(coef) < alpha / 2
        beyond_rounding = jnp.maximum(jnp.abs(gradient) - 8 * epsilon(coef) * inside, 0)
        push = jnp.max(divide(beyond_rounding, self.weight), axis=0)
        share = jnp.where(push > 0, alpha * push, 0) - jnp.sum(coef * gradient, axis=0)
        outside = self._size(coef) > alpha * (1 + 100 * epsilon(coef))
        return jnp.ones_like(alpha), jnp.where(outside, jnp.inf, share)

    def _size(self, coef: Array) -> Array:
        return jnp.sum(self.weight * jnp.abs(coef), axis=0)
