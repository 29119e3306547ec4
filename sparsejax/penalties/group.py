"""The group lasso's penalty, which also joins the outputs of a feature."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, epsilon, root
from sparsejax.penalties.base import Penalty, absolute_growth, at_bound, soft_threshold, total

NEWTON_STEPS = 30


class GroupNorms(Penalty):
    """α Σ (weight ‖b_g‖ + l1 ‖b_g‖₁ + l2 ‖b_g‖²/2) over groups g, whose columns must share one scale.

    Each factor is a column that is the same throughout a group. A term that is absent is None.
    """

    kind = "groups"

    # (D,) one member of each feature's group, in whose row the group's sums are kept. None leaves each alone.
    leader: Array | None
    weight: Array
    l1: Array | None = None
    l2: Array | None = None
    mostly_ridge: Any = None
    signs: tuple[Array, Array] | None = None  # Bounds on each coefficient, which are 0 or infinite.

    def restrict(self, members: Array) -> Self:
        if self.leader is None:
            return super().restrict(members)
        leader = jnp.take(self.leader, members, fill_value=len(self.leader))
        slots = jnp.arange(len(members), dtype=leader.dtype)
        leader = jnp.zeros(len(self.leader) + 1, leader.dtype).at[leader].max(slots)[leader]
        return super().restrict(members)._replace(leader=leader)

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        point = self._shrink(point, step * alpha)
        return point if self.l2 is None else point / (1 + step * alpha * self.l2)

    def value(self, coef: Array, alpha: Array) -> Array:
        return alpha * (total(self.weight * root(self._sums(coef**2))) + total(self._entrywise(coef)))

    def scaling(self, coef: Array, alpha: Array) -> Array:
        free = self._of_group(self._sums(coef**2) > 0) | (alpha * self.weight == 0)
        if self.l1 is not None:
            free &= (coef != 0) | (alpha * self.l1 == 0)
        if self.signs is not None:
            free &= (coef != 0) | ((self.signs[0] < 0) & (self.signs[1] > 0))
        return free.astype(coef.dtype)

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        squares, entries = self._sums(coef**2), move * (2 * coef + move)
        growth = self._sums(entries)
        terms = total(self.weight * divide(growth, root(squares) + root(squares + growth)))
        if self.l1 is not None:
            terms += total(self.l1 * absolute_growth(coef, move))
        if self.signs is not None:
            terms += total(jnp.where(self._allowed(coef + move) != coef + move, jnp.inf, 0))
        return alpha * (terms if self.l2 is None else terms + total(self.l2 * entries) / 2)

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        violation = self._violation(coef, gradient, alpha)
        # A working set must not split a group that is in use.
        return self._of_group(jnp.where(self._sums(coef**2) > 0, 1 + violation, violation))

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        scale = 1 / jnp.max(self._violation(coef, gradient, alpha).reshape(-1, len(alpha)), axis=0, initial=1)
        value, product = self.value(coef, alpha), total(coef * gradient)
        if self.l2 is None:
            return scale, value - scale * product
        # The two forms are those of `ElasticNet.duality`.
        scaled = value - scale * product + scale**2 / 2 * alpha * total(self.l2 * coef**2)
        excess = self._shrink(gradient, alpha)
        terms = jnp.where(jnp.abs(excess) > 8 * epsilon(coef), excess**2 / (2 * alpha * self.l2), 0)
        ridge = (alpha > 0) & self.mostly_ridge
        return jnp.where(ridge, 1, scale), jnp.where(ridge, value - product + total(terms), scaled)

    def alpha_max(self, gradient: Array) -> Array:
        if (l1 := self.l1) is None:
            return jnp.max(divide(root(self._sums(self._allowed(gradient) ** 2)), self.weight))

        def newton(_: Array, alpha: Array) -> Array:
            """The excess over the bound is convex in the alpha, so each group's rises to its root."""
            shrunk = jnp.abs(self._soften(gradient, self._of_group(alpha)))
            length = root(self._sums(shrunk**2))
            slope = self.weight + divide(self._sums(l1 * shrunk), length)
            return alpha + divide(length - alpha * self.weight, slope) * (length > 0)

        return jnp.max(lax.fori_loop(0, NEWTON_STEPS, newton, jnp.zeros_like(self.weight)))

    def _violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        """At each leader: if over 1, dividing the gradient by this makes it a dual point."""
        force = gradient if self.l2 is None else gradient - alpha * self.l2 * coef
        length = jnp.sqrt(self._sums(self._soften(force, alpha) ** 2))
        entrywise = 0 if self.l1 is None else self.l1
        bound = alpha * (self.weight + entrywise)
        return (length + alpha * entrywise) / jnp.where(bound > 0, bound, 8 * epsilon(length))

    def _soften(self, point: Array, alpha: Array) -> Array:
        return self._allowed(point if self.l1 is None else soft_threshold(point, alpha * self.l1))

    def _allowed(self, point: Array) -> Array:
        return point if self.signs is None else jnp.clip(point, *self.signs)

    def _shrink(self, point: Array, alpha: Array) -> Array:
        point = self._soften(point, alpha)
        length = jnp.sqrt(self._sums(point**2))
        return point * self._of_group(divide(jnp.maximum(length - alpha * self.weight, 0), length))

    def _entrywise(self, coef: Array) -> Array:
        l1 = jnp.zeros_like(coef[:1]) if self.l1 is None else self.l1 * jnp.abs(coef)
        return l1 if self.l2 is None else l1 + self.l2 * coef**2 / 2

    def _sums(self, terms: Array) -> Array:
        terms = terms.sum(axis=tuple(range(1, terms.ndim - 1)), keepdims=True)
        if self.leader is None:
            return terms
        return jax.ops.segment_sum(terms, self.leader, len(terms), mode="promise_in_bounds")

    def _of_group(self, values: Array) -> Array:
        return values if self.leader is None else values[self.leader]


class BoundedGroups(GroupNorms):
    """The same within bounds that need not be `signs` alone."""

    box: Any = None  # The least and the most that each coefficient may be.

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        """It is `point` times a factor for each group, clipped. Bisection finds the length that gives it."""
        level, softened = step * alpha, self._soften(point, step * alpha)

        def at(length: Array) -> Array:
            ridge = 1 if self.l2 is None else 1 + level * self.l2
            share = divide(length, ridge * length + level * self.weight)
            return jnp.clip(softened * self._of_group(share), *self.box)

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            longer = self._sums(at(middle) ** 2) > middle**2
            return jnp.where(longer, middle, ends[0]), jnp.where(longer, ends[1], middle)

        most = jnp.sqrt(self._sums(softened**2))
        return at(lax.fori_loop(0, jnp.finfo(point.dtype).nmant + 2, halve, (0 * most, most))[0])

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        near = (coef + move) * (1 - 4 * epsilon(coef))  # For the rounding of a move to a bound.
        outside = total(jnp.clip(near, *self.box) != near) > 0
        return jnp.where(outside, jnp.inf, super().increase(coef, move, alpha))

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        return super().violation(coef, self._relieved(coef, gradient, alpha), alpha)

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        return super().duality(coef, self._relieved(coef, gradient, alpha), alpha)

    def scaling(self, coef: Array, alpha: Array) -> Array:
        return super().scaling(coef, alpha) * ~at_bound(coef, *self.box)

    def constrain(self, coef: Array, alpha: Array) -> Array:
        return jnp.where(at_bound(coef, *self.box), jnp.where(coef > 0, self.box[1], self.box[0]), coef)

    def _relieved(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        """Less what the bounds bear, which adds nothing to the gap."""
        own = jax.grad(lambda coef: self.value(coef, alpha).sum())(coef)
        return jnp.where(at_bound(coef, *self.box) & (coef * (gradient - own) > 0), own, gradient)
