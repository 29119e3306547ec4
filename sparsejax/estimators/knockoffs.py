"""The knockoff filter as a scikit-learn feature selector."""

import math
import numbers
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.arguments import check_choice, check_count, kept_indices
from sparsejax.core.designs.operator import Operator
from sparsejax.core.lanes import progress_span
from sparsejax.data import outcomes
from sparsejax.data.dataset import Dataset, observe
from sparsejax.data.levels import source_columns
from sparsejax.data.tables import records_as_frame
from sparsejax.estimators.common import precision, reporting
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import LinearModel, options
from sparsejax.estimators.common.options import PER_FEATURE
from sparsejax.estimators.fused_lasso import FusedLasso
from sparsejax.estimators.selector import Selector
from sparsejax.inference.knockoffs import copies as knockoffs
from sparsejax.inference.knockoffs.curves import find_curves
from sparsejax.inference.knockoffs.filter import Filter
from sparsejax.penalties.options import group_leaders

MOST_FEATURES = 4000  # The work grows with the cube of this.
MOST_ENTRIES = 10**8  # Of X and its copies together.
MOST_COPIES = 1000


@options
class Knockoffs(Selector, BaseEstimator):
    """Select features with a bound on the false discovery rate: the expected share of false selections.

    Each feature gets copies that resemble it and have no effect on y. The estimator is fitted once to X and
    all the copies, and features that clearly beat their own are selected. Near-duplicates, and columns that
    determine each other, are tested and selected as a group, and the rate is of groups. It holds if the rows
    are independent and X is modelled well, whatever the model of y. X may have 4,000 columns, and 10⁸
    entries with its copies.

    Args:
        estimator: any estimator of this package but `FusedLasso`, `DebiasedLasso` and the selectors. Its
            options apply. Its `keep` columns are adjusted for and not tested. It is not changed.
        fdr: the false discovery rate.
        random_state: seeds the copies.
        copies: how many each feature gets, up to 1,000. Nothing is selected unless at least
            1 / (copies · fdr) groups are.
        correlation: columns are grouped while their mean absolute correlation is at least this. By default
            (None) 0.8, or less if the other groups would then explain over 90% of a typical column.
        check: whether to try the copies on simulated outcomes first, and raise an error if those have
            clearly too many false discoveries.

    Attributes:
        support_: a mask, (D,) or (T, D), true where `statistics_` reaches `threshold_`, and for kept columns.
        statistics_: in the same shape, the lead of each feature's group over its best copy, in absolute
            standardised coefficients. If a copy wins, minus its lead. 0 for untested columns.
        threshold_: a number, or (T,). It is infinite if nothing can be selected.
        feature_groups_: (D,) each feature's group, or −1 if it is kept or constant.
        correlation_: the value used for grouping.
        planted_fdr_: the rate on the simulated outcomes, at a target of `fdr` or 0.1, whichever is larger.
            NaN with `check=False`.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(200, 40, effects=8, seed=0)
    >>> int(sj.Knockoffs(sj.Lasso(0.1)).fit(X, y).support_[coef != 0].sum())
    8
    """

    estimator: Any
    fdr: float = 0.1
    random_state: Any = 0
    _: KW_ONLY
    copies: int = 5
    correlation: float | None = None
    check: bool = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **by_row: Any) -> Self:
        """Select features. The arguments are as for the estimator, such as `offset`.

        T targets share the copies, and each has its own rate. A row has one set of copies whatever its
        weight, so weights must not depend on the tested columns. `groups` of related rows are refused,
        and so are genotypes in families.
        """
        self._check_options(groups)
        with reporting.progress_bar(type(self).__name__, self.estimator.progress):
            return self._fit(X, y, sample_weight, **by_row)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Self:
        X = records_as_frame(X)
        method, dataset, described = self.estimator._draft(X, y, sample_weight, **by_row)
        self._check_data(dataset)
        generator = np.random.default_rng(check_random_state(self.random_state).randint(2**31, size=4))
        matrix, rows = _dense(dataset), dataset.counted
        kept = np.union1d(kept_indices(method.keep, matrix.shape[1]), getattr(X, "_kept", ())).astype(int)
        given_groups = _given_groups(method, described, matrix.shape[1])
        curves = find_curves(matrix[rows], *_targets(method, dataset), kept)
        own = Filter(matrix, rows, kept, curves, given_groups, self.correlation, generator)
        tested, labels = own.tested, own.labels
        self._check_group_count(int(labels.max()) + 1)
        versions = own.draw(self.copies)
        with progress_span(0.5, 0.7):
            planted = math.nan
            if self.check:
                planted = self._check_copies(versions, labels, _noise(method, dataset), generator)

        single = precision.suffices_beside_noise(
            dataset.X, method.dtype, matrix[rows][:, tested], own.spread, kept
        )
        wide, source, blocks = own.widen(versions, np.float32 if single else float)
        given = observe(X, y, sample_weight, method._outcome.joint, **by_row)
        with progress_span(0.7 if self.check else 0.5, 1):
            observed = {name: getattr(given, name) for name in by_row}
            widened = _widened(method, source, blocks, len(kept)).set_params(weights=described["weights_"])
            fit = widened.fit(wide, given.y, given.weights, **observed)

        effects = np.abs(fit.coef_ * wide[rows].std(axis=0))
        effects = np.linalg.norm(effects, axis=0) if effects.ndim > dataset.y.ndim else effects  # Classes.
        margins = own.margins(effects)
        thresholds = knockoffs.thresholds(margins, self.copies, self.fdr)
        self._warn_of_too_few(margins, thresholds)

        shape = (*dataset.y.shape[1:], matrix.shape[1])
        statistics, feature_groups = np.zeros((len(margins), shape[-1])), np.full(shape[-1], -1)
        statistics[:, tested], feature_groups[tested] = margins[:, labels], labels
        support = statistics >= thresholds[:, None]
        support[:, kept] = True
        # This knows the columns, as any fitted model does.
        columns = {"support_": support.reshape(shape), "coef_": support.reshape(shape) * 1.0}
        columns |= {"_fill": matrix[rows].mean(axis=0)[None], "_spread": matrix[rows].std(axis=0)[None]}
        model = LinearModel()._store(X, described | columns)
        return self._adopt(
            model,
            _columns=model,
            statistics_=statistics.reshape(shape),
            threshold_=thresholds.reshape(shape[:-1])[()],
            feature_groups_=feature_groups,
            correlation_=own.correlation,
            planted_fdr_=planted,
        )

    def summary(self) -> pd.DataFrame:
        """The discoveries, indexed by name, with each one's `group` and `statistic`, the largest first.

        Kept columns are left out. With many targets, a `target` column says whose row it is. For genotypes,
        each variant's place and alleles are given.
        """
        check_is_fitted(self)
        statistics = np.atleast_2d(self.statistics_)
        row, feature = np.nonzero(statistics >= np.reshape(self.threshold_, (-1, 1)))
        order = np.lexsort((-statistics[row, feature], row))
        row, feature = row[order], feature[order]
        table = self._model._feature_table(row, feature).set_index("feature")
        if self._model._names is None:
            table.index = pd.Index([f"x{j}" for j in feature], name="feature")
        return table.assign(group=self.feature_groups_[feature], statistic=statistics[row, feature])

    @property
    def _model(self) -> Any:
        return self._columns

    @property
    def _fewest(self) -> int:
        """How many discoveries the threshold needs."""
        return math.ceil(1 / (self.copies * self.fdr) - 1e-9)

    def _check_options(self, groups: Any) -> None:
        if not isinstance(self.estimator, Estimator):
            raise TypeError(
                f"estimator is {self.estimator!r}, and knockoffs need a sparse fit of this package. Pass one "
                "such as sj.Lasso() or sj.CoxLasso()."
            )
        if isinstance(self.estimator, FusedLasso):
            raise TypeError(
                "FusedLasso ties each column to the next, and copies have no such order. Use Lasso."
            )
        if getattr(self.estimator, "init", None) is not None:
            raise ValueError("The estimator's init knows the features from their copies. Drop it.")
        if not (isinstance(self.fdr, numbers.Real) and 0 < float(self.fdr) < 1):
            raise ValueError(f"fdr is {self.fdr!r}. Pass a number between 0 and 1, such as 0.1.")
        if not (
            self.correlation is None
            or (isinstance(self.correlation, numbers.Real) and 0 < float(self.correlation) <= 1)
        ):
            raise ValueError(f"correlation is {self.correlation!r}. Pass a number above 0 and at most 1.")
        check_count("copies", self.copies, 1)
        if self.copies > MOST_COPIES:
            raise ValueError(f"copies is {self.copies:,}. Pass at most {MOST_COPIES:,}; 5 is usually enough.")
        check_choice("check", self.check, (True, False))
        if groups is not None:
            raise ValueError(
                "groups says that rows are related, but each row's copies are drawn on their own, so the "
                "rate would not hold. Pass one row for each group, or use StabilitySelection."
            )

    def _check_data(self, dataset: Dataset) -> None:
        if isinstance(dataset.X, Operator):
            raise ValueError(
                "An operator's columns are not random variables, so they have no knockoffs. Pass a matrix."
            )
        if not dataset.has_rows:
            raise ValueError("Summary statistics have no rows to copy. Pass X and y.")
        rows, features = dataset.X.shape
        if features > MOST_FEATURES or rows * features * (1 + self.copies) > MOST_ENTRIES:
            raise ValueError(
                f"X is {rows:,} by {features:,}, and knockoffs take at most {MOST_FEATURES:,} columns and "
                f"{MOST_ENTRIES:,} entries, with the {self.copies} copies. Drop columns without looking at "
                "y, as Genotypes.prune does, or use StabilitySelection."
            )
        if dataset.families is not None:
            sizes = np.unique(dataset.families[dataset.counted], return_counts=True)[1]
            if len(sizes) > 1 and sizes.max() > 1:  # One id for everybody names a cohort.
                raise ValueError(
                    f"{sizes[sizes > 1].sum():,} samples are in families, but each row's copies are drawn on "
                    "their own, so the rate would not hold. Pass one sample of each family, or use "
                    "StabilitySelection. If the family ids do not mark relatives, set them to 0."
                )

    def _check_group_count(self, count: int) -> None:
        if count < self._fewest:
            raise ValueError(
                f"fdr={self.fdr} with {self.copies} copies needs at least {self._fewest} discoveries, but "
                f"the columns form only {count} group{'s' * (count != 1)}. Raise copies, fdr or correlation. "
                "If the columns have a fixed sum, as shares do, drop one."
            )

    def _check_copies(
        self, versions: np.ndarray, labels: np.ndarray, noise: np.ndarray, generator: np.random.Generator
    ) -> float:
        """The planted-effects check: the mean share of false discoveries, unless that is clearly too high."""
        level = max(self.fdr, 0.1)
        shares = knockoffs.planted_false_shares(versions, labels, noise, level, generator)
        if shares.mean() - 2 * shares.std() / np.sqrt(len(shares)) > 1.25 * level:
            raise ValueError(
                "The copies fail the planted-effects check: on outcomes simulated from X, "
                f"{shares.mean():.0%} of discoveries were false where {level:.0%} was the aim. Gaussian "
                "copies do not resemble these columns, as when rare values meet a skewed y. Transform "
                "skewed columns or y, drop columns that are nearly constant, or use StabilitySelection."
            )
        return float(shares.mean())

    def _warn_of_too_few(self, margins: np.ndarray, thresholds: np.ndarray) -> None:
        ahead = np.sum(margins > np.maximum(-margins.min(axis=1, keepdims=True), 0), axis=1)
        if count := ahead[np.isinf(thresholds)].max(initial=0):
            reporting.warn(
                f"Nothing was selected{' for some targets' * (len(margins) > 1)}: fdr={self.fdr} with "
                f"{self.copies} copies needs at least {self._fewest} discoveries, and only {count} stood "
                f"out. If you expect so few effects, use copies={math.ceil(1 / (count * self.fdr) - 1e-9)}."
            )


def _dense(dataset: Dataset) -> np.ndarray:
    """X in float64. A missing call is its variant's mean, as in any fit."""
    matrix = np.array(dataset.X.toarray() if sparse.issparse(dataset.X) else dataset.X, float)
    counted = matrix[dataset.counted]
    means = np.nansum(counted, axis=0) / np.maximum(np.isfinite(counted).sum(axis=0), 1)
    return np.where(np.isnan(matrix), means, matrix)


def _targets(method: Any, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """y (N, T) on the rows that count, and where it is known. Classes, times and events are targets here."""
    decoded, rows = method._outcome.decode(dataset), dataset.counted
    y = decoded.y if decoded.event is None else np.column_stack([decoded.y, decoded.event])
    y = y.reshape(len(rows), -1)[rows]
    if dataset.offset is not None and method._loss.additive:
        y = y - dataset.offset.reshape(len(rows), -1)[rows]
    return y, np.broadcast_to(dataset.weights.reshape(len(rows), -1)[rows] > 0, y.shape)


def _noise(method: Any, dataset: Dataset) -> np.ndarray:
    """The weighted values of the most heavy-tailed target. Its tails decide how much those of X matter."""
    y = dataset.y
    if method._outcome is outcomes.SURVIVAL and (y[dataset.counted] < 0).any():
        y = (y > 0) * 1.0  # The events.
    columns = zip(*(np.reshape(array, (len(y), -1)).T for array in (y, dataset.weights)), strict=True)
    targets = [(values[w > 0] - values[w > 0].mean()) * w[w > 0] for values, w in columns]
    return max((noise / (noise.std() or 1) for noise in targets), key=lambda noise: np.mean(noise**4))


def _given_groups(method: Any, described: dict[str, Any], features: int) -> list[np.ndarray]:
    """Labels of what must be tested together: a text column's indicators, and the estimator's own groups."""
    labels = [source_columns(described.get("_levels", {}), features)]
    if (given := getattr(method, "feature_groups", None)) is not None:
        labels.append(group_leaders(given))
    for name in PER_FEATURE:
        if (shape := np.shape(vars(method).get(name, 0))) and shape[-1] != features:
            raise ValueError(
                f"{name} has shape {shape}, but X has {features} columns. Pass a value for each."
            )
    return labels


def _widened(method: Any, source: np.ndarray, block: np.ndarray, kept: int) -> Any:
    """The estimator for the columns of `Filter.widen`. Each `block` has groups of its own."""
    changes: dict[str, Any] = {"keep": list(range(len(source) - kept, len(source))) or None}
    for name in PER_FEATURE:
        value: Any = getattr(method, name, None)
        if name == "feature_groups" and value is not None:
            changes[name] = group_leaders(value)[source] + block * len(value)
        elif np.ndim(value):
            changes[name] = np.asarray(value)[..., source]
    return clone(method).set_params(**changes)
