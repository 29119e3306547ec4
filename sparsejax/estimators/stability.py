"""Stability selection as a scikit-learn estimator and feature selector."""

import copy
import numbers
from dataclasses import KW_ONLY
from typing import Any, Self, cast

import jax
import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.arguments import check_count
from sparsejax.core.device.tuning import beside
from sparsejax.core.status import Status
from sparsejax.data.summary import Summary
from sparsejax.data.tables import as_numbers, as_pandas
from sparsejax.estimators.common import cohorts, precision, reporting
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.garrote import GarroteEstimator
from sparsejax.estimators.greedy import GreedySubset
from sparsejax.estimators.lasso import ElasticNetEstimator
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.tuning import stability
from sparsejax.tuning.folds import relatives

SUPPORTED = (ElasticNetEstimator, GarroteEstimator, GreedySubset)
LASSO_STRIDE = 4


@options
class StabilitySelection(SelectorMixin, Regressor):
    """Keep the features that a sparse method selects on most half-samples.

    On each half the method takes its first q = `max_size` features. Of the D features that could be
    selected, at most q² / ((2 · threshold − 1) · D) that do not belong are expected to reach `threshold`,
    provided that those are all equally likely to be taken, and the method is no worse than guessing.

    Args:
        estimator: a lasso or a garrote of any loss, or a `GreedySubset`. Its options apply, `keep` and
            `dtype` among them, but not those for choosing a point. It is not changed.
        max_size: q. By default the estimator's own, or else the largest that keeps the bound at most 1.
        threshold: the share of half-samples that must select a feature: above 1/2, and at most 1.
        pairs: how many times the rows are split in two.
        random_state: seeds the splits.
        progress: whether a long fit shows a progress bar, if the estimator's allows it too.

    Attributes:
        inclusion_: (D,) or (T, D), the share of half-samples that selected each feature; 1 for kept ones.
        support_: a mask, true where that reaches `threshold`.
        false_selection_bound_: the bound above: a number, or (T,).
        max_size_: the q used.
        coef_: least squares on `support_`, using all rows. Selection makes these effects look too large.
            For another loss it is that loss's fit, under a weak ridge, and `predict` and `score` are the
            estimator's.
        intercept_: a number, or (T,).

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.StabilitySelection(sj.GreedySubset("forward")).fit(X, y)
    >>> bool((model.support_ == (coef != 0)).all()), model.max_size_
    (True, 10)
    """

    estimator: Any
    max_size: int | None = None
    threshold: float = 0.6
    _: KW_ONLY
    pairs: int = 50
    random_state: Any = 0
    progress: bool = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Select features. X and y are as for the estimator, and T targets are selected for separately.

        A row goes into a half with its whole weight. Rows that share a label in `groups` stay together.
        """
        self._check_options()
        if isinstance(X, Summary):
            raise ValueError("Summary statistics have no rows to split in halves. Pass X and y.")
        if offset is not None and self.estimator._loss != "poisson":
            raise ValueError("Only sj.PoissonLasso takes an offset. Drop it.")
        method, dataset, fitted = self.estimator._draft(X, y, sample_weight, groups, offset)
        matrix, present, generator = dataset.X, dataset.counted, check_random_state(self.random_state)
        halves = stability.half_samples(present, relatives(dataset, 2), self.pairs, generator)

        for dtype in method._dtypes(matrix):
            with (
                jax.enable_x64(dtype == np.float64),
                beside(matrix),
                reporting.progress_bar(type(self).__name__, self.progress and method.progress),
            ):
                data = method._prepare(dataset, dtype)
                whole = data.batch()
                factor = whole.per_feature("penalty_factor", getattr(method, "penalty_factor", None), 1)
                features = np.count_nonzero(np.asarray(whole.problems.scale) * np.isfinite(factor), axis=1)
                size = self._size(features.min(), present.sum())
                tally = stability.count_selections(_plan(method, size, data.target_shape), data, halves)
                tally.frequency[:, data.kept] = 1
                support = tally.frequency >= self.threshold
                coef, intercept = (stability.refit if data.family.quadratic else stability.refit_likelihood)(
                    whole, support
                )
            if Status.ILL_CONDITIONED not in np.concatenate(tally.statuses):
                break
        _report(tally.statuses)
        reporting.warn_imprecise(np.concatenate(tally.statuses), dtype)

        by_target = {
            "inclusion_": tally.frequency,
            "support_": support,
            "false_selection_bound_": stability.false_selection_bound(size, features, self.threshold),
            "coef_": coef.astype(dtype),
            "intercept_": intercept,
        }
        fitted |= {name: rows if data.target_shape else rows[0] for name, rows in by_target.items()}
        fitted |= {"max_size_": size, "_spread": np.asarray(whole.problems.spread)[:, : data.shape[1]]}
        fitted = precision.widen(fitted, matrix, method.dtype)
        return self._store(X, fitted | {"_fill": whole.column_means()})

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """What the estimator would predict with these coefficients."""
        return self._as_estimator().predict(X, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> float:
        """Likewise its score."""
        return self._as_estimator().score(X, y, sample_weight, **options)

    @property
    def _loss(self) -> str:  # type: ignore[override]
        return self._as_estimator()._loss

    def _row_labels(self) -> tuple[str, Any]:
        return self._as_estimator()._row_labels()

    def _as_estimator(self) -> Any:
        check_is_fitted(self)
        model = clone(self.estimator)
        vars(model).update({name: value for name, value in vars(self).items() if "_" in (name[0], name[-1])})
        return model

    def transform(self, X: Any) -> Any:
        """The selected columns of X. Genotypes stay packed, and their variants are found by id."""
        if hasattr(self, "_levels"):
            return self._encoded(X).loc[:, self._get_support_mask()].set_axis(as_pandas(X).index)
        if not (isinstance(X, Genotypes) and hasattr(self, "_variants")):
            return super().transform(as_numbers(X) if np.ma.isMaskedArray(X) else X)
        return X[:, cohorts.selected_columns(self, X)]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the selected columns, or of the selected indicators of text columns."""
        if hasattr(self, "_encoded_names"):
            return self._encoded_names[self._get_support_mask()]
        return super().get_feature_names_out(input_features)

    def _check_options(self) -> None:
        if not isinstance(self.estimator, SUPPORTED):
            raise TypeError(
                f"estimator is {self.estimator!r}. "
                "Pass sj.Lasso(), sj.VariationalGarrote() or sj.GreedySubset(), or the lasso or garrote of "
                "another loss."
            )
        if getattr(self.estimator, "init", None) is not None:
            raise ValueError("The estimator's init has seen rows from both halves. Drop it.")
        if not (isinstance(self.threshold, numbers.Real) and 0.5 < float(self.threshold) <= 1):
            raise ValueError(f"threshold is {self.threshold!r}. Pass a number above 0.5 and at most 1.")
        if getattr(self.estimator, "polygenic", False) not in (False, "auto"):
            raise ValueError(
                "Each half-sample would need a background of its own. Drop the estimator's polygenic."
            )
        check_count("pairs", self.pairs, 1)

    def _size(self, features: int, rows: int) -> int:
        size = self.estimator.max_size if self.max_size is None else self.max_size
        if size is None:
            return stability.default_size(features, rows, self.threshold)
        check_count("max_size", size, 1)
        return int(size)

    def _get_support_mask(self) -> np.ndarray:
        """What `transform` keeps: the features selected for any target."""
        check_is_fitted(self)
        return np.asarray(np.atleast_2d(self.support_).any(axis=0))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags


def _plan(estimator: Any, size: int, target_shape: tuple[int, ...]) -> stability.Plan:
    method = copy.copy(estimator)
    # A greedy search ends at its cap. The others would only be cut down to it, which is done later anyway.
    method.max_size = size if isinstance(method, GreedySubset) else None
    stride = None
    if isinstance(method, ElasticNetEstimator):
        # Relaxing changes no selection. The dense end of the path costs the most, and is seldom reached.
        cast(Any, method).relax, stride = False, LASSO_STRIDE
    value = getattr(method, method._tuned)
    solver = method._solver(None if value is None else method._one_point(value, target_shape))
    thin = all(getattr(method, name, None) is None for name in ("alphas", "gammas"))
    return stability.Plan(solver, size, method._denser, thin, stride)


def _report(statuses: list[np.ndarray]) -> None:
    """Raise or warn about the fits of half-samples."""
    if any(Status.INVALID_INPUT in status for status in statuses):
        reason = reporting.why_no_solution(np.array(Status.INVALID_INPUT))
        raise ValueError(f"A half-sample could not be fitted: {reason}.")
    if stopped := sum(Status.MAX_STEPS in status for status in statuses):
        reporting.warn(
            f"{stopped} of {len(statuses)} half-samples have points that stopped at max_steps, so their "
            "selections may be off. Raise the estimator's max_steps or tol, or lower max_size.",
            ConvergenceWarning,
        )
