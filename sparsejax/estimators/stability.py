"""Stability selection as a scikit-learn estimator and feature selector."""

import numbers
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.arguments import check_count, check_limit
from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import rehearse
from sparsejax.core.driver import fetch
from sparsejax.core.lanes import take
from sparsejax.core.loss import Loss
from sparsejax.core.status import Status, why_no_solution
from sparsejax.data.tables import records_as_frame
from sparsejax.engines.convex.refit import refit
from sparsejax.estimators.common import precision, reporting
from sparsejax.estimators.common.model import LinearModel, Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.garrote import GarroteOptions
from sparsejax.estimators.greedy import GreedySubset
from sparsejax.estimators.selector import Selector
from sparsejax.inference import stability
from sparsejax.penalties.overlap import lists_columns
from sparsejax.tuning.folds import relatives

SUPPORTED = (LassoOptions, GarroteOptions, GreedySubset)


@options
class StabilitySelection(Selector, Regressor, LinearModel):
    """Keep the features that a sparse method selects on most half-samples.

    On each half the method takes its first q = `max_size` features. Of the D features that could be
    selected, at most q² / ((2 · threshold − 1) · D) that do not belong are expected to reach `threshold`,
    provided that those are all equally likely to be taken, and the method is no worse than guessing.

    Args:
        estimator: a lasso or a garrote of any loss, or a `GreedySubset`. Its options apply, `keep` and
            `dtype` among them, but not those for choosing a point. It is not changed.
        max_size: q. By default the estimator's own, or else the largest that keeps the bound at most 1;
            if the data have more clear effects than that, a quarter more than those.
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
            For another loss it is that loss's fit, under a weak ridge, and `predict`, `score` and a
            classifier's `predict_proba` are the estimator's.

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
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
        entry: Any = None,
    ) -> Self:
        """Select features. The arguments are as for the estimator, and T targets are selected for separately.

        A row goes into a half with its whole weight. Rows that share a label in `groups` stay together.
        """
        self._check_options()
        if (strata is not None or entry is not None) and self.estimator._loss.observes != "times":
            raise ValueError("strata and entry belong to survival times. Drop them, or pass sj.CoxLasso().")
        X = records_as_frame(X)
        by_row = {"groups": groups, "offset": offset, "strata": strata, "entry": entry}
        method, dataset, fitted = self.estimator._draft(X, y, sample_weight, **by_row)
        if not dataset.has_rows:
            raise ValueError("Summary statistics have no rows to split in halves. Pass X and y.")
        if method._given is not None:
            method._selection(dataset)
        matrix, generator = dataset.X, check_random_state(self.random_state)
        halves = stability.half_samples(dataset.counted, relatives(dataset, 2), self.pairs, generator)
        # Relaxing changes no selection.
        method.relax, method.progress = False, self.progress and method.progress
        size = self.max_size or method.max_size
        for dtype in method._dtypes(matrix):
            with method._placed(dataset, dtype, type(self).__name__) as data:
                whole = _whole(data)
                factor = data.per_feature("penalty_factor", getattr(method, "penalty_factor", None), 1)
                features = np.count_nonzero(np.asarray(whole.problems.scale) * np.isfinite(factor), axis=1)
                size = int(size or stability.default_size(data, features.min(), self.threshold))
                # A greedy search ends at its cap. The others would only be cut down to it, as they are later.
                method.max_size = size if isinstance(method, GreedySubset) else None
                solver = method._solver_for(data)
                tally = stability.count_selections(solver, data, halves, size, thin=method._choices is None)
                tally.frequency[:, data.kept] = 1
                support = tally.frequency >= self.threshold
                point = take(fetch(whole, refit(whole, support[:, None]), slice(None), 1), np.s_[:, 0])
            if Status.ILL_CONDITIONED not in np.concatenate(tally.statuses):
                break
        _report(tally.statuses)
        reporting.warn_imprecise(np.concatenate(tally.statuses), dtype)

        by_target = {
            "inclusion_": tally.frequency,
            "support_": support,
            "false_selection_bound_": stability.false_selection_bound(size, features, self.threshold),
            "coef_": point.coef,
            "intercept_": point.intercept,
        }
        fitted |= {name: rows if data.target_shape else rows[0] for name, rows in by_target.items()}
        fitted |= {"max_size_": size, "_spread": np.asarray(whole.problems.spread)[:, : data.shape[1]]}
        fitted = precision.widen(fitted, matrix, method.dtype)
        return self._store(X, fitted | {"_fill": whole.column_means()})

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """What the estimator would predict with these coefficients."""
        return self._as_estimator().predict(X, **options)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        """For a classifier, (rows, K) probabilities in the order of `classes_`."""
        return self._as_estimator().predict_proba(X, **options)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any, **options: Any) -> np.ndarray:
        """For a classifier, the log-odds of `classes_[1]`, or (rows, K) scores for more than two classes."""
        return self._as_estimator().decision_function(X, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> float:
        """The estimator's score with these coefficients."""
        return self._as_estimator().score(X, y, sample_weight, **options)

    @property
    def _loss(self) -> Loss:
        return self._as_estimator()._loss

    def _row_labels(self) -> tuple[str, Any]:
        return self._as_estimator()._row_labels()

    def _as_estimator(self) -> Any:
        check_is_fitted(self)
        model = clone(self.estimator)
        vars(model).update({name: value for name, value in vars(self).items() if "_" in (name[0], name[-1])})
        return model

    def _check_options(self) -> None:
        if not isinstance(self.estimator, SUPPORTED):
            raise TypeError(
                f"estimator is {self.estimator!r}. "
                "Pass sj.Lasso(), sj.VariationalGarrote() or sj.GreedySubset(), or the lasso or garrote of "
                "another loss."
            )
        if lists_columns(getattr(self.estimator, "feature_groups", None)):
            raise ValueError("Copies of a column would split its selections. Pass feature_groups as labels.")
        if np.size(getattr(self.estimator, "l1_ratio", 1)) > 1:
            raise ValueError("Half-samples choose no l1_ratio. Give the estimator one number.")
        if getattr(self.estimator, "init", None) is not None:
            raise ValueError("The estimator's init has seen rows from both halves. Drop it.")
        if not (isinstance(self.threshold, numbers.Real) and 0.5 < float(self.threshold) <= 1):
            raise ValueError(f"threshold is {self.threshold!r}. Pass a number above 0.5 and at most 1.")
        if getattr(self.estimator, "polygenic", False) not in (False, "auto"):
            raise ValueError(
                "Each half-sample would need a background of its own. Drop the estimator's polygenic."
            )
        check_limit("max_size", self.estimator.max_size if self.max_size is None else self.max_size, 1)
        check_count("pairs", self.pairs, 1)
        if self.pairs > stability.MOST_PAIRS:
            raise ValueError(
                f"pairs is {self.pairs:,}. Pass at most {stability.MOST_PAIRS:,}; 50 is usually enough."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        if isinstance(self.estimator, SUPPORTED) and (inner := get_tags(self.estimator)).classifier_tags:
            tags.estimator_type, tags.regressor_tags = inner.estimator_type, None
            tags.classifier_tags, tags.target_tags = inner.classifier_tags, inner.target_tags
        return tags


def _whole(data: Data) -> Batch:
    """The problems on all rows. While their program compiles, that of the last refit is made."""
    empty = np.zeros((len(data.y), 1, data.shape[1]), bool)
    rehearse((refit, *data.signature, len(data.y)), lambda: refit(data.batch(), empty))
    return data.batch()


def _report(statuses: list[np.ndarray]) -> None:
    """Raise or warn about the fits of half-samples."""
    if any(Status.INVALID_INPUT in status for status in statuses):
        reason = why_no_solution(np.array(Status.INVALID_INPUT))
        raise ValueError(f"A half-sample could not be fitted: {reason}.")
    if stopped := sum(Status.MAX_STEPS in status for status in statuses):
        reporting.warn(
            f"{stopped} of {len(statuses)} half-samples have points that stopped at max_steps, so their "
            "selections may be off. Raise the estimator's max_steps or tol, or lower max_size.",
            ConvergenceWarning,
        )
