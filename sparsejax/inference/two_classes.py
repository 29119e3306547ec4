"""Evidence for an effect on two classes, by the likelihood ratio of small logistic regressions.

Features are searched for and placed in the quadratic approximation of the log-loss. That approximation can
be far too sure when cases or carriers are few, so the likelihood itself says whether an effect is there.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.placing import gather_columns
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import divide, inner, map_blocks, root
from sparsejax.core.spectrum import in_blocks
from sparsejax.engines.posterior.stepwise import POOL, InclusionOdds, columns_per_call
from sparsejax.losses.datafit import EFFECT_SCALE

NEWTON_STEPS, TOLERANCE = 50, 0.01  # The second is in log-likelihood.
MOST_RANKED = 2**28  # Entries of X.
BY_RANK, NOTABLE = 3, 3.5  # How many features ranks may put forward, and their least z score.


class LogisticFit(NamedTuple):
    coef: np.ndarray
    linear: np.ndarray  # (N,) log-odds.
    loss: float  # Minus the log of the likelihood and of the prior.


class LogisticModels:
    """One target's logistic regressions on a few features, beside its intercept and kept columns."""

    def __init__(self, batch: Batch) -> None:
        self.batch, (target,) = batch, batch.targets
        self.weights = np.asarray(batch.data.weights[target], float)
        self.y = np.where(self.weights > 0, batch.data.y[target], 0).astype(float)
        basis, root_weight = np.asarray(batch.first.basis, float), batch.first.root_weight
        self._unpenalized = basis / np.where(root_weight > 0, root_weight, np.inf)
        # Weights that are not repeats make the likelihood too sure, by this factor (Rao and Scott, 1984).
        squares = self.weights * (self.y - np.average(self.y, weights=self.weights)) ** 2
        self._design_effect = (
            squares @ (self.weights / batch.data.observations(target)) / (squares.sum() or 1) or 1
        )

    def fit(self, members: np.ndarray) -> LogisticFit:
        return self._newton(columns := self._columns(members), np.zeros(len(columns)))

    def log_ratios(self, members: np.ndarray, features: np.ndarray) -> np.ndarray:
        """How much each of the `features` raises the log-likelihood, beside the other `members`."""
        others = features[~np.isin(features, members)]
        everyone, count = np.append(members, others), len(self._unpenalized) + len(members)
        columns = self._columns(everyone)
        base, ratios = self._newton(columns[:count], np.zeros(count)), []
        for feature in features:
            row = len(self._unpenalized) + everyone.tolist().index(feature)
            if row < count:
                without = self._newton(np.delete(columns[:count], row, axis=0), np.delete(base.coef, row))
                ratios.append(without.loss - base.loss)
            else:
                ratios.append(
                    base.loss - self._newton(columns[[*range(count), row]], np.append(base.coef, 0)).loss
                )
        return np.maximum(ratios, 0) / self._design_effect

    def joint_log_ratio(self, members: np.ndarray, features: np.ndarray) -> float:
        """How much the `features` together raise the log-likelihood, beside the `members`."""
        columns, count = self._columns(np.append(members, features)), len(self._unpenalized) + len(members)
        without = self._newton(columns[:count], np.zeros(count))
        gain = without.loss - self._newton(columns, np.pad(without.coef, (0, len(features)))).loss
        return max(gain, 0) / self._design_effect

    def most_probable(self, candidates: np.ndarray, evidence: InclusionOdds) -> np.ndarray:
        """Those that are left once the improbable ones are dropped, the worse half of them at a time."""
        while len(candidates):
            odds = (
                evidence.prior[candidates] + np.log(len(candidates)) + self.log_ratios(candidates, candidates)
            )
            if not (improbable := np.count_nonzero(odds < 0)):
                break
            candidates = np.delete(candidates, np.argsort(odds, kind="stable")[: (improbable + 1) // 2])
        return candidates

    def by_rank(self, linear: np.ndarray) -> np.ndarray:
        """Features whose order goes with the residuals'. A few wild values would hide them from the score."""
        design, problem, rows = self.batch.design, self.batch.first, np.flatnonzero(self.weights)
        if not design.has_columns or design.shape[0] * design.shape[1] > MOST_RANKED:
            return np.zeros(0, int)
        partner = np.arange(len(linear), dtype=np.int32)
        partner[rows] = np.random.default_rng(0).permutation(rows)
        residual = np.sqrt(self.weights) * (self.y - expit(linear))
        differences = (residual - residual[partner]).astype(design.dtype)
        scores = np.abs(_concordance(design, problem.mean, partner, differences)) * problem.free
        best = np.argsort(-scores, kind="stable")[:BY_RANK]
        return best[scores[best] > NOTABLE]

    def _columns(self, members: np.ndarray) -> np.ndarray:
        """The unpenalised ones, and then the members in units of a spread that a wild value hardly moves."""
        if not len(members):
            return self._unpenalized
        design, mean = self.batch.design, self.batch.first.mean
        columns = in_blocks(
            lambda index: gather_columns(design, index, mean),
            members.astype(np.int32),
            columns_per_call(design),
        )
        columns = np.where(self.weights > 0, columns, 0).astype(float)
        centres = np.quantile(columns, 0.5, axis=1, weights=self.weights, method="inverted_cdf")
        deviations = columns - centres[:, None]
        spreads = np.average(np.abs(deviations), axis=1, weights=self.weights)
        columns = deviations if self.batch.data.fit_intercept else columns
        return np.vstack([self._unpenalized, columns / np.where(spreads > 0, spreads, 1)[:, None]])

    def _newton(self, columns: np.ndarray, coef: np.ndarray) -> LogisticFit:
        """Effects have the logistic garrote's weak prior, so that separable classes have a finite fit."""
        precision = np.where(np.arange(len(coef)) < len(self._unpenalized), 1e-6, EFFECT_SCALE**-2)

        def at(coef: np.ndarray) -> LogisticFit:
            linear = coef @ columns
            loss = self.weights @ (np.logaddexp(0, linear) - self.y * linear) + precision @ coef**2 / 2
            return LogisticFit(coef, linear, float(loss))

        fit = at(coef)
        for _ in range(NEWTON_STEPS):
            chance = expit(fit.linear)
            gradient = columns @ (self.weights * (chance - self.y)) + precision * fit.coef
            hessian = (columns * (self.weights * chance * expit(-fit.linear))) @ columns.T + np.diag(
                precision
            )
            step = np.linalg.solve(hessian, gradient)
            new = at(fit.coef - step)
            # A wild value that is already well fitted makes the step far too short, so longer ones are tried.
            while (longer := at(fit.coef - 2 * step)).loss < new.loss:
                new, step = longer, 2 * step
            while new.loss > fit.loss + TOLERANCE / 2:
                new = at(fit.coef - (step := step / 2))
            fit, gain = new, fit.loss - new.loss
            if gain < TOLERANCE:
                break
        return fit


@kernel()
def _concordance(design: Design, mean: Array, partner: Array, differences: Array) -> Array:
    """(D,) z scores, from whether each row's value is above or below that of a random partner."""

    def of_block(index: Array) -> Array:
        columns = design.columns(index, mean)
        signs = jnp.sign(columns - columns[:, partner])
        # Each row is in two pairs, which adds a third to the variance.
        return divide(inner(signs, differences), root(4 / 3 * inner(signs**2, differences**2)))

    return map_blocks(of_block, jnp.arange(design.shape[1]), POOL)
