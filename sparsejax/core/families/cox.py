"""Cox's partial likelihood, with Breslow's rule for ties. After one sort, each η costs O(N).

With w the weights, d the events, and S_i = Σ w_j exp(η_j) over the rows still at risk at row i's time, the
loss is Σ w_i d_i (ln S_i − η_i). Its gradient is w_i (μ_i − d_i), where μ_i, the expected number of events,
is exp(η_i) times the cumulative hazard Σ w_k d_k / S_k up to that time.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.families.base import Family, Outcome, weighted_moments
from sparsejax.core.linalg import divide


class RiskSets(NamedTuple):
    """Every field is (N,)."""

    order: Array  # The rows by time,
    first: Array  # and where in that each row's ties begin
    last: Array  # and end.
    weight: Array
    event: Array
    tied: Array  # The weight of the events at each row's time.

    def at_risk(self, values: Array) -> Array:
        """Weighted sums of `values` (..., N) over the rows whose time is no earlier."""
        ordered = (self.weight * values)[..., self.order]
        return lax.cumsum(ordered, ordered.ndim - 1, reverse=True)[..., self.first]

    def so_far(self, values: Array) -> Array:
        """The same over the rows whose time is no later."""
        return jnp.cumsum((self.weight * values)[..., self.order], axis=-1)[..., self.last]

    def centre(self, linear: Array) -> Array:
        """The loss ignores a shift, and this one keeps the exponentials in range."""
        present = self.weight > 0
        top, bottom = (
            jnp.max(jnp.where(present, x, -jnp.inf), axis=-1, keepdims=True) for x in (linear, -linear)
        )
        return jnp.where(present, linear - lax.stop_gradient(top - bottom) / 2, 0)


class Cox(Family):
    """y is the time of the event or of censoring, and η the logarithm of the relative hazard."""

    separable = False
    has_events = True
    error_name = "− log partial likelihood"
    ratio_name = "hazard_ratio"

    def admits(self, y: Any) -> Any:
        return abs(y) < np.inf

    def bind(self, outcome: Outcome, shares: Array) -> RiskSets:
        time, position = lax.stop_gradient(outcome.y), jnp.arange(len(shares))
        order = jnp.argsort(time)
        ordered, place = time[order], jnp.argsort(order)
        begins = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), position, 0))
        ends = lax.cummin(jnp.where(ordered != jnp.roll(ordered, -1), position, len(time) - 1), reverse=True)
        first, event = begins[place], outcome.event * (shares > 0)
        tied = lax.stop_gradient(jnp.zeros_like(shares).at[first].add(shares * event))[first]
        return RiskSets(order, first, ends[place], shares, event, tied)

    def null(self, y: RiskSets, shares: Array) -> Array:
        return jnp.zeros_like(shares)

    def value(self, y: RiskSets, linear: Array) -> Array:
        """Less that of the saturated model, as for a deviance."""
        linear = y.centre(linear)
        total = jnp.where(y.event > 0, y.at_risk(jnp.exp(linear)), 1)
        terms = jnp.log(total) - jnp.log(jnp.where(y.event > 0, y.tied, 1)) - linear
        return y.event * jnp.where(
            total > 0, terms, jnp.inf
        )  # A sum that underflows must not pass for a fit.

    def gradient(self, y: RiskSets, linear: Array) -> Array:
        return self.curvature(y, linear) - y.event

    def curvature(self, y: RiskSets, linear: Array) -> Array:
        """μ."""
        risk = jnp.exp(y.centre(linear))
        return risk * y.so_far(y.event / jnp.where(y.event > 0, y.at_risk(risk), 1))

    def dual(self, y: RiskSets, linear: Array, residual: Array, scale: Array) -> Array:
        """The model gives each event a distribution over its risk set, and so does a dual point.

        Scaling the gradient mixes that distribution with certainty about the row itself. The gap is the
        divergence of the mixture. A residual that is not quite the gradient adds a Newton decrement.
        """
        risk, expected = jnp.exp(y.centre(linear)), self.curvature(y, linear)
        own = jnp.where(y.event > 0, divide(y.weight * risk, y.at_risk(risk)), 1)
        moved = (1 - scale) * (1 - own)
        divergence = (1 - own) * jax.scipy.special.xlogy(scale, scale) + (own + moved) * jnp.log1p(
            moved / own
        )
        return y.event * divergence + divide((residual + expected - y.event) ** 2, expected)

    def error(self, y: tuple[Outcome, np.ndarray], linear: np.ndarray) -> np.ndarray:
        """Each row's term, among the rows that have weight."""
        outcome, weights = y
        return np.where(outcome.event * weights > 0, log_at_risk(outcome.y, weights, linear) - linear, 0)

    def held_out(self, outcome: Outcome, linear: np.ndarray, seen: np.ndarray, scored: np.ndarray) -> Any:
        """The loss of all rows less that of the training rows (Verweij and van Houwelingen, 1993)."""
        together, before = (self.error((outcome, weights), linear) for weights in (seen + scored, seen))
        mean, variance = weighted_moments(together, scored)
        return mean + (together - before) @ seen / (scored.sum() or 1), variance


def log_at_risk(time: np.ndarray, weights: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """ln S (..., N), in NumPy."""
    order = np.argsort(-time)
    with np.errstate(divide="ignore"):
        sums = np.logaddexp.accumulate((linear + np.log(weights))[..., order], axis=-1)
    return sums[..., np.searchsorted(-time[order], -time, "right") - 1]
