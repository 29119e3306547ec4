"""Cox's partial likelihood.

With w the weights, d the events, and S_i = Σ w_j exp(η_j) over the rows at risk at row i's time, the loss is
Σ w_i d_i (ln S_i − η_i). Its gradient is w_i (μ_i − d_i), where μ_i, the expected number of events, is
exp(η_i) times the cumulative hazard Σ w_k d_k / S_k over the times at which row i is at risk.

That is Breslow's rule for ties. By Efron's, the k-th of d tied events sees only 1 − k/d of their part of S.
Dividing by that constant, S grows by k / (d − k) times its other part. Each ln S has the d's mean weight.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.arguments import check_choice
from sparsejax.core.linalg import divide
from sparsejax.core.loss import Loss, Outcome, weighted_moments
from sparsejax.core.pytree import static
from sparsejax.losses.risk_sets import RiskSets, log_at_risk, spans


class Cox(Loss):
    """The loss for survival times, to pass as `loss=`. The name "cox" stands for `Cox()`.

    y is the time of the event or of censoring, and η the logarithm of the relative hazard.

    Args:
        ties: the rule for events at the same time: "breslow", the default, or "efron".
    """

    is_built_in = True
    scores_rows_alone = False
    observes = "times"
    separable = False
    has_intercept = False
    error_name = "half partial deviance"
    ratio_name = "hazard_ratio"

    ties: str = static(default="breslow")

    def __post_init__(self) -> None:
        check_choice("ties", self.ties, ("breslow", "efron"))

    def bind(self, outcome: Outcome, shares: Array) -> RiskSets:
        return RiskSets.of(outcome, shares, self.ties == "efron")

    def null(self, y: RiskSets, shares: Array) -> Array:
        return jnp.zeros_like(shares)

    def value(self, y: RiskSets, linear: Array) -> Array:
        """Less that of the saturated model, as for a deviance."""
        linear = y.centre(linear)
        total = jnp.where(y.event > 0, y.at_risk(jnp.exp(linear)), 1)
        terms = _shared(y, jnp.log(total) - jnp.log(jnp.where(y.event > 0, y.tied, 1))) - linear
        return y.event * jnp.where(total > 0, terms, jnp.inf)  # An underflow must not pass for a fit.

    def gradient(self, y: RiskSets, linear: Array) -> Array:
        return self.curvature(y, linear) - y.event

    def curvature(self, y: RiskSets, linear: Array) -> Array:
        """μ."""
        risk = jnp.exp(y.centre(linear))
        return risk * y.so_far(_shared(y, y.event) * _reciprocal(jnp.where(y.event > 0, y.at_risk(risk), 1)))

    def dual(self, y: RiskSets, linear: Array, residual: Array, scale: Array) -> Array:
        """The model gives each event a distribution over its risk set, and so does a dual point.

        Scaling the gradient mixes that distribution with certainty about the row itself. The gap is the
        divergence of the mixture. That is concave in S, so the mean S of Efron's tied events bounds theirs.
        A residual that is not quite the gradient adds a Newton decrement.
        """
        risk, expected = jnp.exp(y.centre(linear)), self.curvature(y, linear)
        own = jnp.where(y.event > 0, divide(y.weight * risk, y.at_risk(risk, averaged=True)), 1)
        moved = (1 - scale) * (1 - own)
        divergence = (1 - own) * jax.scipy.special.xlogy(scale, scale)
        divergence += (own + moved) * jnp.log1p(moved / own)
        return y.event * divergence + divide((residual + expected - y.event) ** 2, expected)

    def contrasts(self, y: RiskSets, columns: Array, weights: Array) -> Array:
        """Centred within each stratum."""
        if y.stratum is None:
            return columns
        ones = jnp.sqrt(y.weight)
        products = (weights * ones * jnp.vstack([ones, columns])).T
        sums = jax.ops.segment_sum(products, y.stratum, len(ones))[y.stratum].T
        return columns - ones * divide(sums[1:], sums[0])

    def error(self, y: tuple[Outcome, np.ndarray], linear: np.ndarray) -> np.ndarray:
        """Each row's part of `value`, among the rows that have weight."""
        outcome, weights = y
        rows, place, totals, _ = self._totals(outcome, weights, linear)
        sums, errors = np.zeros((len(weights), *linear.shape[:-1])), np.zeros(linear.shape)
        np.add.at(sums, place, totals.T)
        count, tied = np.bincount(place)[place], np.bincount(place, weights[rows])[place]
        errors[..., rows] = sums[place].T / count - linear[..., rows] - np.log(tied)
        return errors

    def held_out(self, outcome: Outcome, linear: np.ndarray, seen: np.ndarray, scored: np.ndarray) -> Any:
        """The deviance of all rows less that of the training rows (Verweij and van Houwelingen, 1993)."""
        together, before = (self.error((outcome, weights), linear) for weights in (seen + scored, seen))
        mean, variance = weighted_moments(together, scored)
        return mean + (together - before) @ seen / (scored.sum() or 1), variance

    def log_hazards(self, outcome: Outcome, weights: np.ndarray, linear: np.ndarray) -> Any:
        """The rows of the events, by stratum and time, and the logarithm of each one's step of hazard."""
        rows, place, totals, odds = self._totals(outcome, weights, linear)
        mean_weight = np.bincount(place, weights[rows])[place] / np.bincount(place)[place]
        return rows, np.log(mean_weight * (1 + odds)) - totals

    def _totals(self, outcome: Outcome, weights: np.ndarray, linear: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of the events, in order: their rows, a number that tied ones share, ln S, and k / (d − k)."""
        (start, own), event = spans(outcome), outcome.event * weights > 0
        rows = np.flatnonzero(event)[np.argsort(own[event])]
        place, odds = own[rows], np.zeros(len(rows))
        with np.errstate(divide="ignore"):
            logs = linear + np.log(weights)
            totals = log_at_risk(start, own + 1, logs, own.max() + 1)[..., place]
            if self.ties == "efron":
                rank = np.arange(len(rows)) - np.searchsorted(place, place)
                odds = rank / (np.bincount(place)[place] - rank)
                rest = log_at_risk(start, own + 1 - event, logs, own.max() + 1)[..., place]
                totals = np.logaddexp(totals, np.log(odds) + rest)
        return rows, place, totals, odds


def _shared(y: RiskSets, terms: Array) -> Array:
    """Terms that will be multiplied by each row's weight, where Efron's rule wants the mean of its ties."""
    return terms if y.ties is None else y.ties.share * terms


@jax.custom_jvp
def _reciprocal(x: Array) -> Array:
    """JAX's own derivative squares x, which would halve the range of hazards that a dtype can hold."""
    return 1 / x


_reciprocal.defjvps(lambda change, _, x: -(change / x) / x)
