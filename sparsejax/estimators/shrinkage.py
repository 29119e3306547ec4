"""Adaptive shrinkage as scikit-learn estimators."""

import copy
import numbers
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.special import ndtr

from sparsejax.core.batch import Data
from sparsejax.core.lanes import take
from sparsejax.data.annotations import read_annotations
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.uncertainty import WithSets, seed_words
from sparsejax.estimators.susie import SuSiE
from sparsejax.inference.predictive import pooled, pooling
from sparsejax.inference.prevalence import for_population
from sparsejax.inference.shrinkage import large_effects, placed_loci
from sparsejax.losses.rowwise import Probit
from sparsejax.solvers.shrinkage import ShrinkageSampler


@options
class ShrinkageOptions(WithSets):
    """What the two estimators share. It goes with an `Estimator`.

    Args:
        draws: for each chain, after warm-up. None runs until the chains' predictions agree.
        annotations: (D, A), a table that describes the features, by their names or in their order. The model
            learns which kinds have effects.

    Attributes:
        coef_: the posterior mean. No coefficient is exactly zero.
        support_: a mask with one feature for each large effect.
        inclusion_: the probability of a large effect at each feature.
        explained_: the features' share of the variance of y, once the kept columns are fitted. For genotypes
            it is the SNP heritability.
        explained_interval_: (2,) or (T, 2), its central 90% interval.
        noise_variance_: its posterior mean.
        disagreement_: the Monte Carlo variance of a prediction, over the noise variance.
        annotation_effects_: (A,) or (T, A), what a unit of each annotation adds to the log-odds of an effect.
        annotation_names_: (A,) their names, if the table has any.
        path_: the result of `sample_shrinkage`, in NumPy arrays.
    """

    chains: int = 4
    draws: int | None = None
    random_state: Any = 0
    _: KW_ONLY
    gamma_offset: Any = None
    annotations: Any = None

    _table = _table_names = None  # A draft's annotations, in the order of its columns.

    def _solver(self) -> ShrinkageSampler:
        key, table = seed_words(self.random_state), self._table
        return ShrinkageSampler(key, self.chains, self.draws, self.gamma_offset, table, self._search)

    def _to_device(self, dataset: Dataset, dtype: np.dtype) -> Data:
        if self.annotations is not None and self._table is None:
            self._table, self._table_names = read_annotations(
                self.annotations, dataset.names, dataset.X.shape[1]
            )
        return super()._to_device(dataset, dtype)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        # The draws' intercepts are for the columns less their origins.
        shift = np.einsum("tkd,d->tk", point._draws, np.asarray(data.origin, float)[: data.shape[1]])
        fitted = {"_draw_intercepts": point._draw_intercepts - shift}
        if self._table is not None:
            fitted["annotation_effects_"] = point.annotation_effects
            fitted |= {} if self._table_names is None else {"annotation_names_": self._table_names}
        offset = data.per_feature("gamma_offset", self.gamma_offset, 0)
        if data.design.is_genome:
            return fitted | placed_loci(
                data, take(point, 0), SuSiE(gamma_offset=offset)._solver(), self._table
            )
        return fitted | large_effects(data, point, offset, self._table, self._search)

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

    Args:
        prevalence: the share of `classes_[1]` in the population, if the study has more or fewer. With it,
            `explained_`, its interval and the predictions are the population's. With None they are the
            study's. The coefficients are the study's either way.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(300, 50, effects=3, seed=0)
    >>> bool((sj.AdaptiveShrinkageClassifier().fit(X, y > 0).support_ == (coef != 0)).all())
    True
    """

    _most_classes = 2
    _given = True  # Nothing is tuned.
    _loss = Probit()
    _risk_line = 1.0, 0.0  # From the study's probits to the population's.

    _: KW_ONLY
    prevalence: float | None = None

    def decision_function(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The probit of the probability of `classes_[1]`, for each row."""
        linear, variance = self._linear_predictor(X, absent, offset), self._variance(X)
        variance = pooled(variance, *self._pooling) if hasattr(self, "_pooling") else variance
        return self._risk_line[0] * linear / np.sqrt(1 + variance) + self._risk_line[1]

    def predict_proba(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """(rows, 2) probabilities, in the order of `classes_`."""
        return ndtr(np.outer(self.decision_function(X, offset=offset, absent=absent), [-1, 1]))

    def summary(self) -> Any:
        """The large effects, the largest first. `favours` is the class that each coefficient favours."""
        return super().summary().drop(columns="log_odds_of")

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        batch = data.batch()
        fitted = super()._describe(point, data) | {"_pooling": pooling(batch, take(point, 0))}
        if self.prevalence is None:
            return fitted
        return fitted | for_population(batch, take(point, 0), np.exp(fitted["_pooling"][0]), self.prevalence)

    def _check_outcome(self, dataset: Dataset) -> None:
        if not (
            self.prevalence is None or (isinstance(self.prevalence, numbers.Real) and 0 < self.prevalence < 1)
        ):
            raise ValueError(f"prevalence is {self.prevalence!r}. Pass a share such as 0.02 for 2%, or None.")
        if dataset.offset is not None:
            raise ValueError("The probit takes no offset. Pass it as a kept column.")
        super()._check_outcome(dataset)
