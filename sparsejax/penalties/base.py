"""What the convex engine needs to know of a penalty.

`coef` and `gradient` (minus the loss's, so Xᵀr) are (features, lanes), with an axis between those two if the
loss has several outputs. `alpha` (lanes,) is each lane's penalty, or its bound. Weights for each feature are
columns, which broadcast against `coef`.
"""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.core.pytree import Pytree


class Penalty(Pytree):
    """A subclass writes `value`, `prox`, `increase`, `violation` and `scaling`."""

    # As a `Plan` knows it: "l1" or "concave", whose supports are at most about N; "groups", or "dense".
    kind: ClassVar[str] = "l1"

    @property
    def convex(self) -> bool:
        return self.kind != "concave"

    def value(self, coef: Array, alpha: Array) -> Array:
        """(lanes,) the penalty, with finite derivatives everywhere."""
        raise NotImplementedError

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        """The minimiser of step × penalty + half the squared distance to `point`."""
        raise NotImplementedError

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        """(lanes,) how far the penalty rises from `coef` to `coef + move`, keeping a small move's digits."""
        raise NotImplementedError

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        """Each gradient over its bound in the optimality conditions. A 0 should enter if this is above 1."""
        raise NotImplementedError

    def scaling(self, coef: Array, alpha: Array) -> Array:
        """0 where the penalty holds a coefficient fixed, and elsewhere about 1/√(1 + its curvature)."""
        raise NotImplementedError

    def alpha_max(self, gradient: Array) -> Array:
        """The least α that gives the empty model, whose gradient is given. Only a default grid needs it."""
        raise NotImplementedError

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        """What to scale the residual by to make it a dual point, and the penalty's share of the gap there.

        With no dual, the distance from the gradient to the subdifferential stands in. Times the size of the
        coefficients, it is of the order of the lasso's gap at such a point.
        """
        moved = self.near(coef, alpha).prox(coef + gradient, alpha, 1.0) - coef
        distance = jnp.max(jnp.abs(moved), axis=tuple(range(coef.ndim - 1)))
        return jnp.ones_like(alpha), distance * (distance + total(jnp.abs(coef)))

    def near(self, coef: Array, alpha: Array, count: Array | int = 0) -> "Penalty":
        """A convex penalty that touches this one at `coef` and is nowhere below it, for step `count`."""
        return self

    def is_flat_at(self, coef: Array, alpha: Array) -> Array | bool:
        """(lanes,) whether it has levelled off, so that all of `coef` could grow at no cost."""
        return False

    def restrict(self, members: Array) -> Self:
        """The penalty on some features. An index past the last stands for a feature that must stay 0."""
        return jax.tree.map(
            lambda field: jnp.take(field, members, axis=0, fill_value=0) if jnp.ndim(field) > 1 else field,
            self,
        )

    def constrain(self, coef: Array, alpha: Array) -> Array:
        """For derivatives: `coef` again, as a function of any constraint that holds it."""
        return coef


def total(terms: Array) -> Array:
    """The sum for each lane."""
    return jnp.sum(terms, axis=tuple(range(terms.ndim - 1)))


def soft_threshold(point: Array, threshold: Array) -> Array:
    return point - jnp.clip(point, -threshold, threshold)


def absolute_growth(coef: Array, move: Array) -> Array:
    """|coef + move| − |coef|, keeping the digits of a small move."""
    small = jnp.abs(move) < jnp.abs(coef)
    return jnp.where(small, jnp.sign(coef) * move, jnp.abs(coef + move) - jnp.abs(coef))


def at_bound(coef: Array, lower: Array, upper: Array) -> Array:
    """Where a coefficient is at a bound other than 0."""
    near = coef * (1 + 16 * epsilon(coef))
    return (coef != 0) & ((near >= upper) | (near <= lower))


def plain_bound(bound: Array, units: Array, usable: Array) -> Array:
    """A bound on coefficients that are multiplied by `units`. Its derivatives are always finite."""
    finite = jnp.isfinite(bound)
    scaled = jnp.where(finite, jnp.where(finite, bound, 0) * units, jax.lax.stop_gradient(bound))
    return jnp.where(usable, scaled, 0)
