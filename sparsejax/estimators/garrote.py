"""The Variational Garrote as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.driver import Job
from sparsejax.core.status import Status
from sparsejax.data import gaps, outcomes
from sparsejax.data.dataset import Dataset
from sparsejax.engines.posterior.credible_sets import Ranking
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating, TunedEstimator
from sparsejax.estimators.common.uncertainty import WithSets
from sparsejax.inference.garrote import garrote_effects, garrote_jobs
from sparsejax.inference.polygenic import backgrounds_of
from sparsejax.solvers.garrote import Garrote, refuse_overlaps, switch_leaders
from sparsejax.tuning.cross_validation import Fits
from sparsejax.tuning.selection import Selection
from sparsejax.tuning.weights import relative


@options
class GarroteOptions(WithSets, Iterating):
    """What the garrote's estimators share, whatever their loss. It goes with a `TunedEstimator`.

    Args:
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error.
        feature_groups: (D,) each column's group, as any labels. A group has one switch, so its columns are
            selected together and have one `inclusion_`. The levels of a text column share its group.

    Attributes:
        coef_: (D,) or (T, D), the mean effects. Those outside `support_` are small, and need not be zero.
        support_: a mask with one feature for each effect that was found.
        inclusion_: the probability of an effect at each feature. The garrote's m is in `path_.inclusion`.
        path_: the result of `garrote_path` on all rows, in NumPy arrays.
        scores_: the held-out loss of each point; infinite where a fold has no solution.
    """

    _tuned = "gamma"
    _leaders = None  # A draft's, if columns share switches.

    gamma: Any = None
    _: KW_ONLY
    gammas: Any = None
    gamma_offset: Any = None
    feature_groups: Any = None
    tol: float = 1e-3
    max_steps: int = 2000

    def _draft(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Any:
        refuse_overlaps(self.feature_groups)
        draft, dataset, described = super()._draft(X, y, sample_weight, **by_row)
        draft._leaders = switch_leaders(draft.feature_groups, dataset.X.shape[1])
        return draft, dataset, described

    def _solver(self) -> Garrote:
        prior = getattr(self, "noise_variance", None), self.gamma_offset
        search = self._search if self.gamma is None else None
        return Garrote(self._grid, *self._limits, *prior, search=search, leaders=self._leaders)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        is_given, backgrounds = self.gamma is not None, getattr(self, "_backgrounds", None)
        fitted = garrote_effects(self._solver(), data, backgrounds, self._search, point, is_given)
        if self._leaders is not None:
            del fitted["_sets"]
        if self.feature_groups is not None:
            fitted["_group_labels"] = np.fromiter(self.feature_groups, object)
        return fitted

    def _rankings(self) -> list[list[Ranking]]:
        if hasattr(self, "_group_labels") and not hasattr(self, "_sets"):
            raise ValueError(
                "A credible set is of single features, and these share their switches. Read each group's "
                "probability in inclusion_, or fit without feature_groups."
            )
        return super()._rankings()

    def _summary_columns(self) -> dict[str, np.ndarray]:
        if not hasattr(self, "_group_labels"):
            return super()._summary_columns()
        return {
            "effect_probability": self._existence,
            "group": self._group_labels,
        } | super()._summary_columns()


@options
class WithBackground(GarroteOptions):
    """A garrote whose targets each have their own switches, and may have a background.

    Args:
        polygenic: whether every feature also has a small effect, of a size that is learnt. With "auto" the
            data decide. `coef_` then holds both parts, and `support_` the large effects. Groups of several
            columns have no background.
    """

    _: KW_ONLY
    polygenic: bool | str = "auto"

    def _jobs(self, data: Data) -> list[Job]:
        check_choice("polygenic", self.polygenic, ("auto", True, False))
        if self._leaders is not None and self.polygenic != "auto" and self.polygenic:
            raise ValueError(
                "A background is told apart from single large effects, and not from a group's. Drop "
                "polygenic or feature_groups."
            )
        polygenic = self._leaders is None and self.polygenic
        self._backgrounds = backgrounds_of(data, polygenic, self._search, self.gamma_offset)
        return garrote_jobs(self._solver_for(data), data, self._backgrounds)


@options
class VariationalGarrote(Regressor, WithBackground, TunedEstimator):
    """Sparse regression by the Variational Garrote, tuned by cross-validation unless `gamma` is given.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.VariationalGarrote().fit(X, y)
    >>> bool((model.support_ == (coef != 0)).all())
    True
    """

    _: KW_ONLY
    noise_variance: Any = None


@options
class LogisticGarrote(Classifier, WithBackground, TunedEstimator):
    """The garrote for cases and controls, or any two labels. The coefficients are log-odds of `classes_[1]`.

    Cross-validation uses stratified folds and the log-loss.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(300, 50, effects=3, seed=0)
    >>> bool((sj.LogisticGarrote(-6.0).fit(X, y > 0).support_ == (coef != 0)).all())
    True
    """

    _most_classes = 2

    def _check_outcome(self, dataset: Dataset) -> None:
        if dataset.offset is not None:
            raise ValueError(
                "The logistic garrote takes no offset. Pass it as a kept column, or use LogisticLasso."
            )
        super()._check_outcome(dataset)


@options
class MultiTaskGarrote(Regressor, GarroteOptions, TunedEstimator):
    """The garrote for T targets that share one switch for each feature, and so borrow strength.

    y is (N, T), and a cell that is NaN is missing. Each target has its own effects, rows and noise variance,
    so its units do not matter.

    Args:
        gamma: the prior log-odds that a feature belongs: one number for all targets. None chooses it.
        noise_variance: a number or (T,), if it is known. None learns each target's.
        select: "cv" or "cv_1se", on the held-out squared errors, each over its target's variance.

    Attributes:
        coef_: (T, D), the mean effects. Those outside `support_` are small, and need not be zero.
        support_: (D,) a mask with one feature for each effect that was found.
        inclusion_: (D,) the probability that a feature has an effect on the targets.
        n_samples_: (T,) how many rows each target has.

    >>> import numpy as np, sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 50, effects=3, seed=0)
    >>> Y = np.outer(X @ coef, [1, -1]) + np.random.default_rng(0).normal(size=(100, 2))
    >>> Y[:30, 0] = np.nan
    >>> bool((sj.MultiTaskGarrote(-6.0).fit(X, Y).support_ == (coef != 0)).all())
    True
    """

    _outcome = outcomes.Reader(gaps.read_cells, "multitask", joint=False)

    _: KW_ONLY
    noise_variance: Any = None

    def _read_weights(self, dataset: Dataset) -> tuple[np.ndarray, str]:
        """Relative weights get one scale for all targets, whichever rows each has."""
        weights, reading = super()._read_weights(dataset)
        if reading == "relative":
            weights = relative(dataset.weights.max(axis=1))[:, None] * (weights > 0)
        return weights, reading

    def _check_outcome(self, dataset: Dataset) -> None:
        if self.scoring is not None and not dataset.weights[dataset.counted].all():
            raise ValueError("A scorer cannot skip the missing cells of y. Drop scoring, or those rows.")

    def _to_device(self, dataset: Dataset, dtype: np.dtype) -> Data:
        y, weights = gaps.as_gaps(dataset.y, dataset.weights)
        return super()._to_device(dataset._replace(y=y, weights=weights), dtype)

    def _choose(
        self, fits: Fits, data: Data, selection: Selection
    ) -> tuple[Fits, np.ndarray, dict[str, Any]]:
        fits, (point,), chosen = super()._choose(fits, data, selection)
        is_last = (fits.status[0, :, point + 1 : point + 2] == Status.TOO_DENSE).any()
        if is_last and 2 * self.n_samples_.min() < self.n_samples_.max():
            reporting.warn(
                f"Target {self.n_samples_.argmin()} has only {self.n_samples_.min()} rows, and a denser "
                "model would interpolate them. Drop that target, and the others may show more features."
            )
        return fits, np.array([point]), chosen

    def credible_sets(self, coverage: float = 0.95, min_correlation: float = 0.5) -> pd.DataFrame:
        """For each effect, the fewest features among which it lies. The sets are those of all targets.

        The arguments and the table are as for `VariationalGarrote`.
        """
        return super().credible_sets(coverage, min_correlation).drop(columns="target")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags
