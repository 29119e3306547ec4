"""The options of the lasso family, which are the same under every loss."""

import copy
import dataclasses
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.driver import concatenate
from sparsejax.core.lanes import progress_span, take
from sparsejax.core.solver import Solver
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.model import options
from sparsejax.estimators.common.tuned import Iterating, is_count
from sparsejax.penalties.concave import as_shape
from sparsejax.penalties.options import PenaltyOptions, fix_only_signs, group_leaders
from sparsejax.penalties.overlap import Copies, lists_columns
from sparsejax.solvers.lasso import LassoSolver
from sparsejax.solvers.relaxed_lasso import BLENDS, RelaxedLasso
from sparsejax.tuning.criteria import CRITERIA
from sparsejax.tuning.cross_validation import Fits
from sparsejax.tuning.selection import Selection
from sparsejax.tuning.separated import PastSeparation


@options
class LassoOptions(Iterating, BaseEstimator):
    """They go with a `TunedEstimator`."""

    _rules: ClassVar[tuple[str, ...]] = CRITERIA
    _copies = None  # A draft's, if its groups are lists of columns.
    _turn = 0  # Which of `_ratios` a draft is fitting.

    feature_groups: Any = dataclasses.field(default=None, kw_only=True)
    alpha: Any = None
    _: KW_ONLY
    l1_ratio: Any = 1.0
    relax: bool = False
    alphas: Any = None
    standardize: bool | None = None
    penalty: Any = "l1"
    concavity: float | None = None
    penalty_factor: Any = None
    l1_share: float = 0.0
    positive: bool = False
    lower: Any = None
    upper: Any = None
    solver: str = "auto"

    def _draft(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Any:
        """Groups that are lists of columns become labels on `Copies`, which the draft then goes by."""
        if not lists_columns(groups := self.feature_groups):
            return super()._draft(X, y, sample_weight, **by_row)
        unlisted = copy.copy(self)
        unlisted.feature_groups = "listed"  # A scalar, so that it is not matched to the columns.
        draft, dataset, described = unlisted._draft(X, y, sample_weight, **by_row)
        if "_levels" in described:
            raise ValueError(
                "feature_groups lists columns, but X has text columns, which become several. Encode them "
                "with pandas.get_dummies, or pass a label for each column."
            )
        draft._copies = copies = Copies.of(groups, dataset.names, dataset.X.shape[1])
        draft.feature_groups, draft.init = copies.labels, copies.start(draft.init)
        for name in ("penalty_factor", "lower", "upper"):
            setattr(draft, name, copies.option(name, getattr(draft, name)))
        if not fix_only_signs(draft.lower, draft.upper) and len(copies.source) > copies.features:
            raise ValueError(
                "Where groups overlap, a coefficient is a sum over its groups, and bounds can only fix its "
                "sign. Pass a lower of 0 or -inf, and an upper of 0 or inf."
            )
        return draft, dataset, described | {"_copies": copies}

    def _check_outcome(self, dataset: Dataset) -> None:
        if not self._outcome.exposures:
            return
        fewest = np.min(np.count_nonzero((dataset.y > 0) & (dataset.weights > 0), axis=0))
        if not fewest:
            raise ValueError(
                "Every count or amount of y is 0, so its mean has no finite logarithm. Pass rows that have "
                "some events."
            )
        if fewest == 1 and self.alpha is None:
            raise ValueError(
                "One row of y has every event, and whatever sets that row apart would be selected. Pass "
                "more rows, or give alpha."
            )

    @property
    def _ratios(self) -> np.ndarray:
        """The values of `l1_ratio`. The sparsest is first, and so wins a tie."""
        if np.ndim(self.l1_ratio) > 1 or not np.size(self.l1_ratio):
            raise ValueError(f"l1_ratio is {self.l1_ratio!r}. Pass a number, or a list of some.")
        return np.unique(np.asarray(self.l1_ratio, float))[::-1]

    def _selection(self, dataset: Dataset) -> Selection:
        selection = super()._selection(dataset)
        if self.alpha is None or len(self._ratios) == 1:
            return selection
        tuned = copy.copy(self)  # A given penalty is a grid of one point, on which the ratios compete.
        tuned.alpha, tuned.alphas = None, [self.alpha]
        return tuned._selection(dataset)

    def _fits(self, data: Data, selection: Selection, strict: bool) -> Fits | None:
        """Each ratio has a grid of its own, and each target keeps the path that reaches the best score."""
        paths, count = [], len(self._ratios)
        for turn in range(count):
            self._turn = turn
            with progress_span(turn / count, (turn + 1) / count):
                if (fits := super()._fits(data, selection, strict)) is None:
                    return None
            paths.append(fits)
        self._best = np.zeros(len(data.y), int)
        if count == 1:
            return paths[0]
        self._best = np.argmin([selection.scores(fits, data)[0].min(axis=1) for fits in paths], axis=0)
        chosen = [take(paths[turn], np.s_[target : target + 1]) for target, turn in enumerate(self._best)]
        points = np.arange(max(fits.grid.shape[1] for fits in chosen))
        return concatenate([fits.at_points(points.clip(max=fits.grid.size - 1)[None]) for fits in chosen])

    def _to_device(self, dataset: Dataset, dtype: np.dtype) -> Data:
        data = super()._to_device(dataset, dtype)
        return data if self._copies is None else self._copies.data(data)

    def _store(self, X: Any, fitted: dict[str, Any]) -> Any:
        if (copies := fitted.pop("_copies", None)) is not None:
            for name in {"coef_", "support_", "_unbounded"} & set(fitted):
                fitted[name] = copies.summed(fitted[name])
            fitted |= {name: fitted[name][:, : copies.features] for name in ("_spread", "_fill")}
            fitted["path_"] = copies.result(fitted["path_"])
            del fitted["_group_labels"]
        return super()._store(X, fitted)

    def _solver(self) -> Solver:
        check_choice("relax", self.relax, (True, False))
        penalty = PenaltyOptions(
            l1_ratio=float(self._ratios[self._turn]),
            penalty_factor=self.penalty_factor,
            standardize=standardizes(self),
            positive=self.positive,
            lower=self.lower,
            upper=self.upper,
            leaders=None if self.feature_groups is None else group_leaders(self.feature_groups),
            l1_share=self.l1_share,
            shape=as_shape(self.penalty, self.concavity),
        )
        if self.feature_groups is not None and self.select in CRITERIA and self.alpha is None:
            raise ValueError(
                f"select is {self.select!r}, but the criteria are not defined for groups. Pass 'cv' or "
                "'cv_1se'."
            )
        if self.relax and penalty.bounded:
            raise ValueError(
                "relax refits with no penalty, which may undo positive or a bound. Set only one of them."
            )
        lasso = LassoSolver(self._grid, *self._limits, penalty, self.solver)
        is_concave = penalty.shape is not None and self.alpha is None
        solver = PastSeparation(lasso) if is_concave and self._loss.can_separate else lasso
        return RelaxedLasso(solver, self._blends) if self.relax else solver

    @property
    def _blends(self) -> tuple[float, ...]:
        return (0.0,) if not self.relax else BLENDS if self.alpha is None else (1.0,)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        fitted = {"standardize_": standardizes(self), "relaxation_": np.array(self._blends)[self._variant]}
        fitted["l1_ratio_"] = self._ratios[self._best]
        if self.feature_groups is not None:
            fitted["_group_labels"] = np.fromiter(self.feature_groups, object)
        return fitted

    def _summary_columns(self) -> dict[str, np.ndarray]:
        return {"group": self._group_labels} if hasattr(self, "_group_labels") else {}


def standardizes(estimator: Any) -> bool:
    """By default, if the penalty is learnt. One that is given keeps scikit-learn's meaning."""
    if estimator.standardize is not None:
        return estimator.standardize
    return estimator.alpha is None and (estimator.alphas is None or is_count(estimator.alphas))
