"""What the engine needs to know of a penalty, and the ℓ1 penalties.

Everything is in the plain problem of `core.problem`. `coef` and `gradient` (minus the loss's, so Xᵀr) are
(features, lanes), and `level` (lanes,) is each lane's α, or its bound.
"""

from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon


class Penalty(Protocol):
    def restrict(self, members: Array) -> Self:
        """The penalty on some features. An index past the last stands for a feature that must stay 0."""

    def prox(self, point: Array, level: Array, step: Array | float) -> Array:
        """The minimiser of step × penalty + half the squared distance to `point`."""

    def value(self, coef: Array, level: Array) -> Array:
        """(lanes,) the penalty, with finite derivatives everywhere."""

    def freedom(self, coef: Array, level: Array) -> Array:
        """For derivatives: 0 where the penalty pins a coefficient, and 1 where it has no curvature."""

    def rise(self, coef: Array, move: Array, level: Array) -> Array:
        """(lanes,) how far the penalty rises from `coef` to `coef + move`."""

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        """Each gradient over its KKT bound: a feature that is 0 should enter if this is above 1."""

    def alpha_max(self, gradient: Array) -> Array:
        """The least level that gives the empty model, whose gradient is given. Default grids need it."""

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        """What to scale the residual by to make it a dual point, and the penalty's share of the gap there."""


class ElasticNet(NamedTuple):
    """level × Σ (l1 |b| + l2 b²/2), with a column (D, 1) of each weight."""

    l1: Array
    l2: Array
    lower: Array  # At most 0: the least that a coefficient may be.
    upper: Array  # At least 0. Both are 0 for a feature that is excluded.
    mostly_ridge: Array

    def restrict(self, members: Array) -> Self:
        l1, l2, lower, upper = (jnp.take(column, members, axis=0, fill_value=0) for column in self[:4])
        return type(self)(l1, l2, lower, upper, self.mostly_ridge)

    def prox(self, point: Array, level: Array, step: Array | float) -> Array:
        threshold = step * level * self.l1
        shrunk = (point - jnp.clip(point, -threshold, threshold)) / (1 + step * level * self.l2)
        return jnp.clip(shrunk, self.lower, self.upper)

    def value(self, coef: Array, level: Array) -> Array:
        return level * jnp.sum(self.l1 * jnp.abs(coef) + self.l2 * coef**2 / 2, axis=0)

    def freedom(self, coef: Array, level: Array) -> Array:
        smooth = (level * self.l1 == 0) & (self.lower < 0) & (self.upper > 0)
        return (((coef != 0) | smooth) & ~self._pinned(coef)) * lax.rsqrt(1 + level * self.l2)

    def pin(self, coef: Array) -> Array:
        """For derivatives: a coefficient at its bound is that bound, and moves with it."""
        return jnp.where(self._pinned(coef), jnp.where(coef > 0, self.upper, self.lower), coef)

    def rise(self, coef: Array, move: Array, level: Array) -> Array:
        terms = self.l1 * absolute_growth(coef, move) + self.l2 * move * (coef + move / 2)
        room = 1 + 4 * epsilon(coef)  # For the rounding of a move to a bound.
        outside = (coef + move < room * self.lower) | (coef + move > room * self.upper)
        return jnp.sum(jnp.where(outside, jnp.inf, level * terms), axis=0)

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        force = gradient - level * self.l2 * coef
        push, threshold = self._push(force) * ~self._held(coef, force), level * self.l1
        # No scaling makes an unpenalised feature feasible, so its gradient must vanish to rounding.
        return push / jnp.where(threshold > 0, threshold, 8 * epsilon(push))

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        l1, l2 = level * self.l1, level * self.l2
        scale = 1 / jnp.max(self.violation(coef, gradient, level), axis=0, initial=1)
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
        ridge = self.mostly_ridge & (level > 0)
        return jnp.where(ridge, 1, scale), jnp.sum(jnp.where(ridge, conjugate, scaled), axis=0)

    def alpha_max(self, gradient: Array) -> Array:
        return jnp.max(divide(self._push(gradient), self.l1))

    def _push(self, gradient: Array) -> Array:
        """The part of the gradient that the bounds let a coefficient follow."""
        return jnp.maximum(gradient * (self.upper > 0), -gradient * (self.lower < 0))

    def _pinned(self, coef: Array) -> Array:
        """Where a coefficient is at a bound other than 0."""
        near = coef * (1 + 16 * epsilon(coef))
        return (coef != 0) & ((near >= self.upper) | (near <= self.lower))

    def _held(self, coef: Array, gradient: Array) -> Array:
        """Where a bound holds a coefficient back. Any such gradient is a feasible dual point."""
        return self._pinned(coef) & (coef * gradient > 0)


class L1Ball(NamedTuple):
    """The constraint Σ weight |b| ≤ level, with a column (D, 1) of weights. A weight of 0 excludes."""

    weight: Array

    def restrict(self, members: Array) -> Self:
        return type(self)(jnp.take(self.weight, members, axis=0, fill_value=0))

    def prox(self, point: Array, level: Array, step: Array | float) -> Array:
        """Soft-threshold at the multiplier that meets the bound. Newton's method finds it exactly."""
        size = jnp.abs(point) * (self.weight > 0)

        def newton(state: tuple[Array, Array]) -> tuple[Array, Array]:
            multiplier = state[0]
            active = self.weight * (size > multiplier * self.weight)
            update = divide(jnp.sum(active * size, axis=0) - level, jnp.sum(active**2, axis=0))
            return jnp.maximum(update, multiplier), jnp.any(update > multiplier)

        multiplier, _ = lax.while_loop(
            lambda state: state[1], newton, (jnp.zeros_like(level), jnp.bool_(True))
        )
        size = jnp.maximum(size - multiplier * self.weight, 0)
        used = self._size(size)
        return jnp.sign(point) * size * jnp.where(used > level, divide(level, used), 1)  # For rounding.

    def value(self, coef: Array, level: Array) -> Array:
        return jnp.zeros_like(coef[0])

    def freedom(self, coef: Array, level: Array) -> Array:
        return ((coef != 0) | ~self.binds(coef, level)).astype(coef.dtype)

    def binds(self, coef: Array, level: Array) -> Array:
        return self._size(coef) >= level * (1 - 100 * epsilon(coef))

    def rise(self, coef: Array, move: Array, level: Array) -> Array:
        room = jnp.maximum(level * (1 - 100 * epsilon(coef)) - self._size(coef), 0)
        return jnp.where(jnp.sum(self.weight * absolute_growth(coef, move), axis=0) > room, jnp.inf, 0)

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        push = divide(jnp.abs(gradient), self.weight)
        multiplier = divide(jnp.sum(coef * gradient, axis=0), level)
        return push / jnp.maximum(multiplier, 8 * epsilon(push) * divide(1.0, self.weight) + 1e-30)

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        # Inside the ball the gradient can only vanish to rounding, which a huge bound would magnify.
        inside = self._size(coef) < level / 2
        push = jnp.max(
            divide(jnp.maximum(jnp.abs(gradient) - 8 * epsilon(coef) * inside, 0), self.weight), axis=0
        )
        share = jnp.where(push > 0, level * push, 0) - jnp.sum(coef * gradient, axis=0)
        outside = self._size(coef) > level * (1 + 100 * epsilon(coef))
        return jnp.ones_like(level), jnp.where(outside, jnp.inf, share)

    def _size(self, coef: Array) -> Array:
        return jnp.sum(self.weight * jnp.abs(coef), axis=0)


def absolute_growth(coef: Array, move: Array) -> Array:
    """|coef + move| − |coef|, keeping the digits of a small move."""
    return jnp.where(
        jnp.abs(move) < jnp.abs(coef), jnp.sign(coef) * move, jnp.abs(coef + move) - jnp.abs(coef)
    )
