"""The group and power penalties, in the terms of `penalties.Penalty`."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon, root

NEWTON_STEPS = 10


class GroupNorms(NamedTuple):
    """level × Σ weight ‖b_g‖ over groups g. The columns of a group must share one scale."""

    leader: Array  # (D,) one member of each feature's group, in whose row the group's sums are kept.
    weight: Array  # (D, 1), the same throughout a group.

    def restrict(self, members: Array) -> Self:
        leader = jnp.take(self.leader, members, fill_value=len(self.leader))
        slots = jnp.arange(len(members), dtype=leader.dtype)
        leader = jnp.zeros(len(self.leader) + 1, leader.dtype).at[leader].max(slots)[leader]
        return type(self)(leader, jnp.take(self.weight, members, axis=0, fill_value=0))

    def prox(self, point: Array, level: Array, step: Array | float) -> Array:
        length = jnp.sqrt(self._sums(point**2))
        return point * divide(jnp.maximum(length - step * level * self.weight, 0), length)[self.leader]

    def value(self, coef: Array, level: Array) -> Array:
        return level * jnp.sum(self.weight * root(self._sums(coef**2)), axis=0)

    def freedom(self, coef: Array, level: Array) -> Array:
        return ((self._sums(coef**2) > 0)[self.leader] | (level == 0)).astype(coef.dtype)

    def rise(self, coef: Array, move: Array, level: Array) -> Array:
        squares, growth = self._sums(coef**2), self._sums(move * (2 * coef + move))
        growth = divide(growth, root(squares) + root(squares + growth))  # Keeps the digits of a small move.
        return level * jnp.sum(self.weight * growth, axis=0)

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        violation = divide(jnp.sqrt(self._sums(gradient**2)), level * self.weight)
        # A working set must not split a group that is in use.
        return jnp.where(self._sums(coef**2) > 0, 1 + violation, violation)[self.leader]

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        violation = divide(jnp.sqrt(self._sums(gradient**2)), level * self.weight)
        scale = 1 / jnp.max(violation, axis=0, initial=1)
        return scale, self.value(coef, level) - scale * jnp.sum(coef * gradient, axis=0)

    def alpha_max(self, gradient: Array) -> Array:
        return jnp.max(divide(root(self._sums(gradient**2)), self.weight))

    def _sums(self, terms: Array) -> Array:
        return jax.ops.segment_sum(terms, self.leader, len(terms), mode="promise_in_bounds")


class Power(NamedTuple):
    """level × Σ weight |b|^q, with a column (D, 1) of weights. Only for q > 1 can the engine minimise it."""

    weight: Array
    q: Array

    def restrict(self, members: Array) -> Self:
        return type(self)(jnp.take(self.weight, members, axis=0, fill_value=0), self.q)

    def prox(self, point: Array, level: Array, step: Array | float) -> Array:
        """|b| + c |b|^(q − 1) = |point| is convex in s = |b|^(q − 1), so Newton's method is safe."""
        size, price, power = jnp.abs(point), step * level * self.weight * self.q, 1 / (self.q - 1)

        def newton(_: Array, s: Array) -> Array:
            slope = s ** (power - 1)
            return jnp.maximum(s - divide(s * slope + price * s - size, power * slope + price), 0)

        s = jnp.minimum(size ** (self.q - 1), jnp.where(price > 0, size / price, jnp.inf))
        s = lax.fori_loop(0, NEWTON_STEPS, newton, s)
        return jnp.sign(point) * jnp.where(price * s < size / 2, size - price * s, s**power)

    def value(self, coef: Array, level: Array) -> Array:
        return level * jnp.sum(self.weight * _power(coef, self.q), axis=0)

    def freedom(self, coef: Array, level: Array) -> Array:
        size = jnp.abs(coef)
        curvature = level * self.weight * self.q * jnp.maximum(self.q - 1, 0) * _power(size, self.q - 2)
        # Above q = 1 a coefficient can be so small that its curvature overflows. It then cannot move.
        return ((size > (self.q > 1) * epsilon(coef) ** 2) | (level == 0)) * lax.rsqrt(1 + curvature)

    def rise(self, coef: Array, move: Array, level: Array) -> Array:
        ratio = divide(move, coef)
        small = _power(coef, self.q) * jnp.expm1(self.q * jnp.log1p(ratio))
        large = _power(coef + move, self.q) - _power(coef, self.q)
        return level * jnp.sum(self.weight * jnp.where(jnp.abs(move) < jnp.abs(coef), small, large), axis=0)

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        return 2.0 * (gradient != 0).astype(coef.dtype)

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        best = divide(jnp.abs(gradient), level * self.weight * self.q) ** (1 / (self.q - 1))
        conjugate = (1 - 1 / self.q) * best * jnp.abs(gradient)
        return jnp.ones_like(level), self.value(coef, level) + jnp.sum(conjugate - coef * gradient, axis=0)


def _power(x: Array, exponent: Array) -> Array:
    """|x|^exponent, and 0 where x is 0, with finite derivatives there."""
    return jnp.where(x != 0, jnp.abs(jnp.where(x != 0, x, 1)) ** exponent, 0)
