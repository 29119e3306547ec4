"""Tweedie's losses, for amounts whose variance is a power of their mean. The Gamma's is one of them.

With μ = e^η and p the power, half the deviance is μ^(2−p) / (2 − p) + y μ^(1−p) / (p − 1), less its value at
μ = y. That is a rising exponential in η plus a falling one, and every method here treats the two in turn.
"""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import divide
from sparsejax.core.loss import Outcome
from sparsejax.core.pytree import static
from sparsejax.losses.rowwise import LogLink


class Tweedie(LogLink):
    """The loss for amounts such as costs, to pass as `loss=`. The name "gamma" stands for `Tweedie(2)`.

    η is the logarithm of the mean, and the variance of y is in proportion to a power of that mean.

    Args:
        power: from 1 to 2; the default is 1.5. Below 2, y may be exactly 0, as insurance claims often are.
            At 2, which is the Gamma distribution, y must be positive.

    >>> import sparsejax as sj
    >>> model = sj.Lasso(0, loss=sj.Tweedie(1.5), tol=1e-8).fit([[0.0], [0], [1], [1]], [0, 40, 10, 110])
    >>> model.predict([[0], [1]]).round(1).tolist()
    [20.0, 60.0]
    """

    ratio_name = "mean_ratio"

    power: float = static(default=1.5)

    def __post_init__(self) -> None:
        if not (isinstance(self.power, numbers.Real) and 1 <= self.power <= 2):
            raise ValueError(
                f"power is {self.power!r}. Pass a plain number from 1 (Poisson) to 2 (Gamma); outside those "
                "the loss is not convex."
            )
        object.__setattr__(self, "power", float(self.power))  # A NumPy scalar would widen float32.

    @property
    def observes(self) -> str:  # type: ignore[override]
        return "amounts" if self.power < 2 else "positive amounts"

    @property
    def degree(self) -> float:
        return 2 - self.power

    def admits(self, y: Any) -> Any:
        return super().admits(y) & ((y > 0) | (self.power < 2))

    def bind(self, outcome: Outcome, shares: Array) -> Array:
        """Rows of weight 0 arrive with a y of 0, which the Gamma cannot hold."""
        return outcome.y if self.power < 2 else jnp.where(outcome.y > 0, outcome.y, 1)

    def value(self, y: Array, linear: Array) -> Array:
        return self._half_deviance(y, linear, jnp)

    def gradient(self, y: Array, linear: Array) -> Array:
        rising, falling = self._slopes(y, linear)
        return rising - falling

    def curvature(self, y: Array, linear: Array) -> Array:
        rising, falling = self._slopes(y, linear)
        return (2 - self.power) * rising + (self.power - 1) * falling

    def increase(self, y: Array, linear: Array, shift: Array) -> Array:
        rising, falling = self._slopes(y, linear)
        return rising * _growth(2 - self.power, shift, jnp) - falling * _growth(1 - self.power, shift, jnp)

    def dual(self, y: Array, linear: Array, residual: Array, scale: Array) -> Array:
        """A bound, since the conjugate has no closed form. It is exact at the powers 1 and 2.

        Each exponential takes the part of the dual point that a Newton step towards it would give it.
        """
        step = divide(-self.gradient(y, linear) - scale * residual, self.curvature(y, linear))
        rising, falling = self._slopes(y, linear)
        return rising * _divergence(2 - self.power, step) + falling * _divergence(self.power - 1, -step)

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return self._half_deviance(y, linear.clip(-200, 200), np)  # So that its square is finite.

    def _slopes(self, y: Array, linear: Array) -> tuple[Array, Array]:
        """The sizes of the two exponentials' derivatives."""
        rising = jnp.exp((2 - self.power) * linear) if self.power < 2 else jnp.ones_like(linear)
        return rising, y * jnp.exp((1 - self.power) * linear)

    def _half_deviance(self, y: Any, linear: Any, xp: Any) -> Any:
        """In terms of the ratio of the mean to y, which keeps the digits of a close fit."""
        up, down, logarithm = 2 - self.power, 1 - self.power, xp.log(xp.where(y > 0, y, 1))
        excess = linear - logarithm
        if not up:
            return excess + xp.expm1(-excess)
        # One form serves both kinds of row: where y is 0, only the rising exponential is left.
        rising = _growth(up, excess, xp)
        falling = _growth(down, xp.where(y > 0, excess, 0), xp)
        return xp.where(y > 0, xp.exp(up * logarithm) * (rising - falling), rising + 1 / up)


def _growth(rate: float, shift: Any, xp: Any) -> Any:
    """The integral of e^(rate × t) from 0 to `shift`."""
    return xp.expm1(rate * shift) / rate if rate else shift


def _divergence(rate: float, step: Array) -> Array | float:
    """The duality gap of e^(rate × η) / rate at η = 0, where the dual point is 1 + rate × `step`."""
    if not rate:
        return 0.0
    change = jnp.maximum(rate * step, -1)
    return (jax.scipy.special.xlog1py(1 + change, change) - change) / rate
