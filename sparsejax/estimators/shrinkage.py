"""Adaptive shrinkage as scikit-learn estimators."""

import copy
import dataclasses
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.special import ndtr

from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.placing import multiply
from sparsejax.core.lanes import take
from sparsejax.core.problem import plain_product
from sparsejax.data.dataset import Dataset
from sparsejax.engines.posterior.credible_sets import leads
from sparsejax.engines.posterior.stepwise import correlations
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.uncertainty import WithSets, each_problem, seed_words
from sparsejax.estimators.susie import SuSiE
from sparsejax.inference.effects import EffectFinder, Judged, effect_attributes, plain_variance
from sparsejax.inference.predictive import pooled, pooling
from sparsejax.solvers.background import Backgrounds
from sparsejax.solvers.loci import Loci
from sparsejax.solvers.shrinkage import ShrinkageSampler, is_small

# A spike is a background if it explains this share, unless its effects are so many sampling variances wide
# that they can be found one by one.
LEAST_SHARE, WIDEST_SPIKE = 0.02, 8.0


@options
class ShrinkageOptions(WithSets):
    """What the two estimators share. It goes with an `Estimator`.

    Args:
        draws: for each chain, after warm-up. None runs until the chains' predictions agree.

    Attributes:
        coef_: the posterior mean. No coefficient is exactly zero.
        support_: a mask with one feature for each large effect.
        inclusion_: the probability of a large effect at each feature.
        explained_: the features' share of the variance of y, once the kept columns are fitted. For genotypes
            it is the SNP heritability.
        explained_interval_: (2,) or (T, 2), its central 90% interval.
        noise_variance_: its posterior mean.
        disagreement_: the Monte Carlo variance of a prediction, over the noise variance.
        path_: the result of `sample_shrinkage`, in NumPy arrays.
    """

    chains: int = 4
    draws: int | None = None
    random_state: Any = 0
    _: KW_ONLY
    gamma_offset: Any = None

    def _solver(self) -> ShrinkageSampler:
        return ShrinkageSampler(
            seed_words(self.random_state), self.chains, self.draws, self.gamma_offset, self._search
        )

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        # The draws' intercepts are for the columns less their origins.
        intercepts = point._draw_intercepts - point._draws @ np.asarray(data.origin, float)[: data.shape[1]]
        if data.design.reach:
            return _of_genome(point, data, self.gamma_offset) | {"_draw_intercepts": intercepts}
        offset = data.per_feature("gamma_offset", self.gamma_offset, 0)
        backgrounds = Backgrounds(data, offset, self._search) if is_small(data.design) else None
        finder, effects = EffectFinder(data, offset, self._search, backgrounds), []
        for target, batch, _ in each_problem(data):
            own = take(point, target)
            has_background = bool(own._spike_share > LEAST_SHARE)
            judged = _roughly_whitened(batch, own) if has_background and not backgrounds else None
            effects.append(finder.find(batch, own, has_background=has_background, judged=judged))
        return effect_attributes(effects, data) | {"_draw_intercepts": intercepts}

    def _variance(self, X: Any) -> np.ndarray:
        """Of the linear predictor, under the posterior: (rows,), or (rows, T)."""
        draws, stand_in = self.path_._draws, copy.copy(self)
        count = draws.shape[-2]
        stand_in.coef_ = draws.reshape(-1, draws.shape[-1])
        for name in ("_fill", "_spread"):
            if hasattr(self, name):
                setattr(stand_in, name, np.repeat(getattr(self, name), count, axis=0))
        # Whether too much is absent was judged on the mean.
        shifts = stand_in._product(X, "mean") + self._draw_intercepts.ravel()
        return np.sum(shifts.reshape(len(shifts), *self.coef_.shape[:-1], count) ** 2, axis=-1)


def _roughly_whitened(batch: Batch, point: Any) -> Judged | None:
    """The problem beside the chains' background, unless its effects can be found one by one.

    That makes the noise's covariance σ²V. Here V⁻¹ is taken to shrink every column by one factor, which the
    residual's correlations give (as in GRAMMAR-Gamma: Svishcheva et al., 2012).
    """
    if point._spike_width > WIDEST_SPIKE:
        return None
    problem, residual = batch.first, point._residual.astype(float)
    noise = plain_variance(problem, point.noise_variance) if batch.data.loss.quadratic else 1.0
    squares = correlations(batch.design, problem, residual[None])[0, problem.free] ** 2
    factor = float(np.clip(problem.samples * squares.mean() / noise, 1e-3, 1))
    large = np.pad(point._large, (0, len(problem.scale) - len(point._large)))
    target = np.asarray(plain_product(batch.design, problem, large)) + residual / factor
    length = np.linalg.norm(target)
    problem = problem._replace(target=(target / length).astype(batch.design.dtype))
    # A feature's own small effect is no noise to it.
    inflation = max(1 / factor - float(point._spike_width), 1)
    return Judged(dataclasses.replace(batch, problems=take(problem, None)), noise * inflation / length**2)


def _of_genome(point: Any, data: Data, gamma_offset: Any) -> dict[str, Any]:
    """The stand-in's y is not the trait, so the share is found anew. SuSiE places the large effects."""
    design: Any = data.design
    shifts = point._draws[0][point._draws[0].any(axis=1)]
    fitted = np.asarray(multiply(design, point.coef + len(shifts) ** 0.5 * shifts, None))
    shares = fitted**2 @ np.asarray(design.row_shares)
    loci = Loci(SuSiE()._solver(), data.per_feature("gamma_offset", gamma_offset, 0))
    inclusion = np.asarray(loci.solve(data.batch(), None).inclusion)[0]
    return {
        "explained_": shares.mean(keepdims=True),
        "explained_interval_": shares.mean() + 1.645 * shares.std() * np.array([[-1, 1]]),
        "noise_variance_": np.maximum(1 - shares.mean(keepdims=True), 0),
        "inclusion_": inclusion,
        "support_": leads(loci.rankings, inclusion[0])[None],
        "_sets": [loci.rankings],
    }


@options
class AdaptiveShrinkage(Regressor, ShrinkageOptions, Estimator):
    """Bayesian regression that learns whether the signal is sparse, dense or both. There is nothing to tune.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> bool((sj.AdaptiveShrinkage().fit(X, y).support_ == (coef != 0)).all())
    True
    """

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error", return_std: bool = False) -> Any:
        """Predictions for the rows of X. With `return_std`, also the standard deviation of a new y."""
        mean = super().predict(X, offset=offset, absent=absent)
        return (mean, np.sqrt(self._variance(X) + self.noise_variance_)) if return_std else mean


@options
class AdaptiveShrinkageClassifier(Classifier, ShrinkageOptions, Estimator):
    """`AdaptiveShrinkage` for cases and controls, or any two labels, by a probit model.

    The coefficients are effects on a liability that is positive for `classes_[1]`, in standard deviations of
    its noise, and `explained_` is a share of that liability. `predict_proba` allows for the posterior's
    spread.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(300, 50, effects=3, seed=0)
    >>> bool((sj.AdaptiveShrinkageClassifier().fit(X, y > 0).support_ == (coef != 0)).all())
    True
    """

    _most_classes = 2
    _given = True  # Nothing is tuned.

    def decision_function(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The probit of the probability of `classes_[1]`, for each row."""
        linear, variance = self._linear_predictor(X, absent, offset), self._variance(X)
        return linear / np.sqrt(
            1 + (pooled(variance, *self._pooling) if hasattr(self, "_pooling") else variance)
        )

    def predict_proba(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """(rows, 2) probabilities, in the order of `classes_`."""
        return ndtr(np.outer(self.decision_function(X, offset=offset, absent=absent), [-1, 1]))

    def summary(self) -> Any:
        """The large effects, the largest first. `favours` is the class that each coefficient favours."""
        return super().summary().drop(columns=["odds_ratio", "log_odds_of"])

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        return super()._describe(point, data) | {"_pooling": pooling(data.batch(), take(point, 0))}

    def _check_outcome(self, dataset: Dataset) -> None:
        if dataset.offset is not None:
            raise ValueError("The probit takes no offset. Pass it as a kept column.")
        super()._check_outcome(dataset)
