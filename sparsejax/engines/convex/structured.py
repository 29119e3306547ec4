"""The group and power penalties, in the terms of `penalties.Penalty`."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon, root
from sparsejax.engines.convex.penalties import absolute_growth

NEWTON_STEPS = 10


class GroupNorms(NamedTuple):
    """level × Σ (weight ‖b_g‖ + l1 ‖b_g‖₁ + l2 ‖b_g‖²/2) over groups g, whose columns must share one scale.

    Each factor is a column (D, 1) that is the same throughout a group. A term that is absent is None.
    """

    leader: Array  # (D,) one member of each feature's group, in whose row the group's sums are kept.
    weight: Array
    l1: Array | None = None
    l2: Array | None = None
    mostly_ridge: Any = None

    def restrict(self, members: Array) -> Self:
        leader = jnp.take(self.leader, members, fill_value=len(self.leader))
        slots = jnp.arange(len(members), dtype=leader.dtype)
        leader = jnp.zeros(len(self.leader) + 1, leader.dtype).at[leader].max(slots)[leader]
        factors = jax.tree.map(lambda column: jnp.take(column, members, axis=0, fill_value=0), self[1:4])
        return type(self)._make((leader, *factors, self.mostly_ridge))

    def prox(self, point: Array, level: Array, step: Array | float) -> Array:
        point = self._shrink(point, step * level)
        return point if self.l2 is None else point / (1 + step * level * self.l2)

    def value(self, coef: Array, level: Array) -> Array:
        return level * jnp.sum(self.weight * root(self._sums(coef**2)) + self._entrywise(coef), axis=0)

    def freedom(self, coef: Array, level: Array) -> Array:
        free = (self._sums(coef**2) > 0)[self.leader] | (level * self.weight == 0)
        if self.l1 is not None:
            free &= (coef != 0) | (level * self.l1 == 0)
        return free.astype(coef.dtype)

    def rise(self, coef: Array, move: Array, level: Array) -> Array:
        squares, entries = self._sums(coef**2), move * (2 * coef + move)
        growth = self._sums(entries)
        terms = self.weight * divide(
            growth, root(squares) + root(squares + growth)
        )  # Keeps a small move's digits.
        if self.l1 is not None:
            terms += self.l1 * absolute_growth(coef, move)
        return level * jnp.sum(terms if self.l2 is None else terms + self.l2 * entries / 2, axis=0)

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        violation = self._violation(coef, gradient, level)
        # A working set must not split a group that is in use.
        return jnp.where(self._sums(coef**2) > 0, 1 + violation, violation)[self.leader]

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        scale = 1 / jnp.max(self._violation(coef, gradient, level), axis=0, initial=1)
        value, product = self.value(coef, level), jnp.sum(coef * gradient, axis=0)
        if self.l2 is None:
            return scale, value - scale * product
        # The two forms are those of `ElasticNet.duality`.
        scaled = value - scale * product + scale**2 / 2 * level * jnp.sum(self.l2 * coef**2, axis=0)
        excess = self._shrink(gradient, level)
        terms = jnp.where(jnp.abs(excess) > 8 * epsilon(coef), excess**2 / (2 * level * self.l2), 0)
        ridge = (level > 0) & self.mostly_ridge
        return jnp.where(ridge, 1, scale), jnp.where(ridge, value - product + terms.sum(axis=0), scaled)

    def alpha_max(self, gradient: Array) -> Array:
        if (l1 := self.l1) is None:
            return jnp.max(divide(root(self._sums(gradient**2)), self.weight))

        def newton(_: Array, level: Array) -> Array:
            """The excess over the bound is convex in the level, so each group's rises to its root."""
            shrunk = jnp.abs(self._soften(gradient, level[self.leader]))
            length = root(self._sums(shrunk**2))
            slope = self.weight + divide(self._sums(l1 * shrunk), length)
            return level + divide(length - level * self.weight, slope) * (length > 0)

        return jnp.max(lax.fori_loop(0, 3 * NEWTON_STEPS, newton, jnp.zeros_like(gradient)))

    def _violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        """At each leader: if over 1, dividing the gradient by this makes it a dual point."""
        force = gradient if self.l2 is None else gradient - level * self.l2 * coef
        length, entrywise = (
            jnp.sqrt(self._sums(self._soften(force, level) ** 2)),
            0 if self.l1 is None else self.l1,
        )
        bound = level * (self.weight + entrywise)
        return (length + level * entrywise) / jnp.where(bound > 0, bound, 8 * epsilon(length))

    def _soften(self, point: Array, level: Array) -> Array:
        return point if self.l1 is None else point - jnp.clip(point, -level * self.l1, level * self.l1)

    def _shrink(self, point: Array, level: Array) -> Array:
        point = self._soften(point, level)
        length = jnp.sqrt(self._sums(point**2))
        return point * divide(jnp.maximum(length - level * self.weight, 0), length)[self.leader]

    def _entrywise(self, coef: Array) -> Array | float:
        l1 = 0.0 if self.l1 is None else self.l1 * jnp.abs(coef)
        return l1 if self.l2 is None else l1 + self.l2 * coef**2 / 2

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
