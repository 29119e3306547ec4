"""Penalties that level off, minimised as a sequence of weighted lassos (Zou and Li, 2008)."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.arguments import check_choice, shaped
from sparsejax.core.linalg import divide
from sparsejax.core.pytree import Pytree
from sparsejax.data.tables import is_traced
from sparsejax.penalties.base import Penalty, total
from sparsejax.penalties.elastic_net import ElasticNet


class ConcavePenalty(Pytree, abc.ABC):
    """A penalty on the size of each coefficient. Pass an instance of a subclass as `penalty=`.

    A subclass lists its parameters as annotated fields, and writes `value` with `jax.numpy`. That must be
    concave in the size, and start from 0 with the slope α, as the lasso does. Each fit is a stationary point.

    >>> import jax.numpy as jnp, sparsejax as sj
    >>> class Logarithmic(sj.ConcavePenalty):
    ...     knee: float
    ...     def value(self, size, alpha):
    ...         return alpha * self.knee * jnp.log1p(size / self.knee)
    >>> round(float(sj.lasso_path([[-1], [1]], [-2.5, 2.5], 1.5, penalty=Logarithmic(1.0)).coef[0, 0]), 2)
    2.0
    """

    @abc.abstractmethod
    def value(self, size: Array, alpha: Array) -> Array:
        """The penalty on coefficients of absolute value `size`. The two arrays broadcast."""

    def slope(self, size: Array, alpha: Array) -> Array:
        """The derivative of `value` in the size."""
        return jax.grad(lambda size: self.value(size, alpha).sum())(size)

    def is_valid(self) -> Any:
        """Whether its parameters are in range, in NumPy or JAX."""
        return True

    def unit(self, curvature: Array) -> Array | float:
        """What sizes are multiplied by, under a loss that has this mean curvature at the empty model."""
        return 1.0


class Levelling(ConcavePenalty):
    """A penalty that is flat past `concavity` × α, so that it leaves a large effect unshrunk."""

    usual: ClassVar[float]
    least: ClassVar[float]  # The concavity must be above this.

    concavity: Any
    # The usual concavities are for a curvature of 1. Taken literally, they would make a logistic fit leap,
    # and leave one of large counts no different from the lasso.
    relative: Any = False

    def unit(self, curvature: Array) -> Array:
        return jnp.where(self.relative & (curvature > 0), curvature, 1)

    def is_valid(self) -> Any:
        return (self.concavity > self.least) & (self.concavity < np.inf)


class MinimaxConcave(Levelling):
    """MCP (Zhang, 2010), whose slope falls evenly from α to 0."""

    usual, least = 3.0, 0.0

    def value(self, size: Array, alpha: Array) -> Array:
        size = jnp.minimum(size, self.concavity * alpha)
        return size * (alpha - size / (2 * self.concavity))

    def slope(self, size: Array, alpha: Array) -> Array:
        return jnp.maximum(alpha - size / self.concavity, 0)


class SmoothlyClipped(Levelling):
    """SCAD (Fan and Li, 2001), whose slope is α up to a size of α, and then falls evenly to 0."""

    usual, least = 3.7, 1.0

    def value(self, size: Array, alpha: Array) -> Array:
        size = jnp.minimum(size, self.concavity * alpha)
        return alpha * size - jnp.maximum(size - alpha, 0) ** 2 / (2 * (self.concavity - 1))

    def slope(self, size: Array, alpha: Array) -> Array:
        return jnp.clip((self.concavity * alpha - size) / (self.concavity - 1), 0, alpha)


SHAPES: dict[str, type[Levelling]] = {"mcp": MinimaxConcave, "scad": SmoothlyClipped}


def as_shape(penalty: Any, concavity: Any) -> ConcavePenalty | None:
    """A caller's `penalty`, which is a name or an instance. The lasso is None."""
    if not isinstance(penalty, ConcavePenalty):
        check_choice("penalty", penalty, ("l1", *SHAPES))
    if isinstance(penalty, ConcavePenalty) or penalty == "l1":
        if concavity is not None:
            raise ValueError(
                f"penalty is {penalty!r}, which has no concavity. Drop it, or pass 'mcp' or 'scad'."
            )
        return None if isinstance(penalty, str) else penalty
    kind = SHAPES[penalty]
    if concavity is None:
        return kind(kind.usual, relative=True)
    value = shaped("concavity", concavity, concavity.dtype if is_traced(concavity) else float, ())
    if is_traced(value):
        return kind(value)
    if not kind(value).is_valid():
        raise ValueError(
            f"concavity is {concavity}. For {penalty!r} pass a finite number above {kind.least:g}, such as "
            f"{kind.usual:g}."
        )
    return kind(float(value))


class Reweighted(Penalty):
    """A `ConcavePenalty` in place of an elastic net's ℓ1 term."""

    kind = "concave"

    net: ElasticNet
    shape: ConcavePenalty
    size: Array  # (D, 1) the size that `shape` sees, for a plain coefficient of 1,
    strength: Array  # (D, 1) and the α that it sees, for an α of 1.

    @property
    def l2(self) -> Array:
        return self.net.l2

    def value(self, coef: Array, alpha: Array) -> Array:
        weight = divide(self.net.l1, self.size * self.strength)
        terms = weight * self.shape.value(self.size * jnp.abs(coef), self._own(alpha))
        return total(terms * (alpha > 0) + alpha * self.net.l2 * coef**2 / 2)

    def near(self, coef: Array, alpha: Array, count: Array | int = 0) -> ElasticNet:
        share = self.shape.slope(self.size * jnp.abs(coef), self._own(alpha)) / self._own(alpha)
        return self.net._replace(l1=self.net.l1 * share)

    def is_flat_at(self, coef: Array, alpha: Array) -> Array:
        return (self.near(coef, alpha).value(coef, alpha) == 0) & (total(jnp.abs(coef)) > 0)

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        """The tangent's at 0. Steps use `near`, and this only keeps a point within its bounds."""
        return self.net.prox(point, alpha, step)

    def increase(self, coef: Array, move: Array, alpha: Array) -> Array:
        """The tangent's, which is no smaller."""
        return self.near(coef, alpha).increase(coef, move, alpha)

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        return self.net.violation(coef, gradient, alpha)

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        """The distance alone would miss a feature that should enter, if the loss is nearly straight."""
        violation = jnp.where(coef == 0, self.violation(coef, gradient, alpha), 0)
        return 1 / jnp.max(violation, axis=0, initial=1), super().duality(coef, gradient, alpha)[1]

    def scaling(self, coef: Array, alpha: Array) -> Array:
        return lax.stop_gradient(self.net.scaling(coef, alpha))

    def alpha_max(self, gradient: Array) -> Array:
        return self.net.alpha_max(gradient)

    def constrain(self, coef: Array, alpha: Array) -> Array:
        return self.net.constrain(coef, alpha)

    def _own(self, alpha: Array) -> Array:
        """The α that `shape` sees. Where there is no penalty, any will do."""
        return jnp.where(alpha * self.strength > 0, alpha * self.strength, 1)
