"""How every estimator fits: one call into `data`, one into the driver, and one record of what was found."""

import abc
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import numpy as np

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.designs.operator import Operator
from sparsejax.core.designs.stream import reporting_reads, streaming
from sparsejax.core.device.hardware import beside, in_float64
from sparsejax.core.driver import Job
from sparsejax.core.lanes import progress_span, take
from sparsejax.core.solver import MonteCarlo, Solver
from sparsejax.data.dataset import Dataset, read_dataset
from sparsejax.data.summary import Summary
from sparsejax.data.tables import column_labels, records_as_frame
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.preparing import to_device
from sparsejax.estimators.common import precision, reporting
from sparsejax.estimators.common.model import LinearModel, options
from sparsejax.estimators.common.options import penalized_columns, with_options_matched
from sparsejax.tuning.cross_validation import Fits
from sparsejax.tuning.selection import Selection
from sparsejax.tuning.walk import fit_targets
from sparsejax.tuning.weights import are_counts, relative

# The shares of a fit's time that typically go on the search for a background, and on judging the effects.
BACKGROUND_TIME, JUDGING_TIME = 0.25, 0.1
USUAL_PASSES, SAMPLER_PASSES = 22, 300  # Over a streamed X.


@options
class Estimator(LinearModel, abc.ABC):
    """A subclass lists any further options, and makes its solver of them.

    Its methods run on a draft: a copy whose options go by position, so that a failed fit changes nothing.
    """

    _weighs_as_given = False  # Whether "auto" takes any weights for counts.
    _needs_references = False  # Whether a column of categories needs a reference level even when penalised.

    _: KW_ONLY
    keep: Any = None
    fit_intercept: bool = True
    weights: str = "auto"
    dtype: Any = None
    progress: bool = True

    @abc.abstractmethod
    def _solver(self) -> Solver:
        """The solver for these options. Making it checks how they go together."""

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit is left as it was.

        Args:
            X: (N, D): an array, a memory map, a pandas or polars frame, a SciPy sparse matrix, `Genotypes` or
                an `Operator`. Or `SummaryStatistics`, with no other argument. Labelled rows are matched by
                their labels.
            y: (N,), or (N, T) for T targets, each tuned on its own. With genotypes, people who have no
                value for a trait are left out of its fit.
            sample_weight: (N,) or (N, T), read as the option `weights` says. Where one is 0, y may be NaN.
            groups: (N,) labels. Rows that share one stay in the same fold.
            offset: (N,), added to the linear predictor; (N, K) for more than two classes. For counts it is
                the logarithm of each row's exposure. Predicting then needs one too.
        """
        return self._fit(X, y, sample_weight, groups=groups, offset=offset)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Self:
        X = records_as_frame(X)
        draft, dataset, described = self._draft(X, y, sample_weight, **by_row)
        asked, dtypes = draft._selection(dataset), draft._dtypes(dataset.X)
        for dtype in dtypes:
            with draft._placed(dataset, dtype, type(self).__name__) as placed:
                data, selection = asked.on_moments(placed, draft._solver())
                with progress_span(0, solved := 1 - JUDGING_TIME * hasattr(self, "polygenic")):
                    fits = draft._fits(data, selection, strict=dtype != dtypes[-1])
                if fits is None:  # float32 had too few digits, so float64 is next.
                    continue
                with progress_span(solved, 1):
                    fitted = precision.widen(draft._record(fits, data, selection), dataset.X, self.dtype)
            fitted |= X._attributes() if isinstance(X, Summary) else {}
            return self._store(X, described | fitted | {"_fill": fits.mean})
        raise AssertionError("The last dtype is never given up.")

    def _draft(
        self, X: Any, y: Any, sample_weight: Any, **by_row: Any
    ) -> tuple[Self, Dataset, dict[str, Any]]:
        """The draft, its data, and the fitted attributes that describe those."""
        intercept = bool(self.fit_intercept) or not self._loss.has_intercept
        penalized = functools.partial(penalized_columns, self)
        dataset, described = read_dataset(X, y, sample_weight, self._outcome, by_row, intercept, penalized)
        draft = with_options_matched(self, dataset, column_labels(X), described.get("_levels", {}))
        vars(draft).update(described)
        if isinstance(X, Operator) and getattr(draft, "standardize", False) is None:
            vars(draft)["standardize"] = False  # Its coefficients are one signal, in one unit.
        draft._check_outcome(dataset)
        weights, reading = draft._read_weights(dataset)
        repeats = dataset.weights if reading == "counts" else None
        return draft, dataset._replace(weights=weights, repeats=repeats), described | {"weights_": reading}

    @contextlib.contextmanager
    def _placed(self, dataset: Dataset, dtype: np.dtype, label: str) -> Iterator[Data]:
        """The data on the device, with JAX set to their precision and a progress bar open."""
        with (
            in_float64(dtype == np.float64),
            beside(dataset.X),
            streaming(),
            reporting.progress_bar(label, self.progress),
        ):
            data, solver = self._to_device(dataset, dtype), self._solver()
            passes = SAMPLER_PASSES if isinstance(solver, MonteCarlo) else USUAL_PASSES
            with reporting_reads(passes * data.design.entries * data.design.entry_bytes or 1):
                yield solver.adapt(data)

    @functools.cached_property
    def _search(self) -> SubsetSearch:
        """A draft's. Its stages share what it has found of X."""
        return SubsetSearch()

    def _dtypes(self, X: Any) -> list[np.dtype]:
        # float32 can certify a tenth of a method's default tolerance.
        tight = getattr(self, "tol", 1) < getattr(type(self), "tol", 1) / 10
        with beside(X):
            return precision.dtypes_to_try(X, self.dtype, tight)

    def _record(self, fits: Fits, data: Data, selection: Selection) -> dict[str, Any]:
        """The fitted attributes, after any warnings about them."""
        reporting.warn_of_statuses(fits, self._solver(), self.get_params(deep=False), data.design.dtype)
        fits, index, chosen = self._choose(fits, data, selection)
        point = take(fits.path, (np.arange(len(index)), index))
        names = ("coef", "intercept", "support", *point._attributes)
        fitted = chosen | {{"steps": "n_iter_"}.get(name, f"{name}_"): getattr(point, name) for name in names}
        # These may replace some of the above: a garrote's probabilities take the place of its switches.
        fitted |= self._describe(point, data) | {"path_": fits.path, "_spread": fits.spread}
        if "polygenic" in vars(self):
            share = point._background
            fitted.setdefault(
                "background_share_", np.zeros_like(point.coef[:, 0]) if share is None else share
            )
        fitted |= reporting.unbounded_effects(data, data.names)
        if not data.target_shape:
            public = {
                name: value
                for name, value in fitted.items()
                if name.endswith("_") and not name.endswith("names_")
            }
            fitted |= jax.tree.map(lambda field: field[0] if np.ndim(field) else field, public)
        return fitted

    # What a subclass may replace, in the order in which a fit calls them.

    def _check_outcome(self, dataset: Dataset) -> None:
        """Refuse a y that this method cannot fit."""

    def _read_weights(self, dataset: Dataset) -> tuple[np.ndarray, str]:
        """Weights whose sum is the N of every formula, and how the given ones were read."""
        check_choice("weights", self.weights, ("auto", "counts", "relative"))
        counts = self.weights == "counts" or not dataset.has_rows
        if self.weights == "auto":
            counts = counts or self._weighs_as_given or are_counts(dataset, self._loss)
        return (dataset.weights, "counts") if counts else (relative(dataset.weights), "relative")

    def _selection(self, dataset: Dataset) -> Selection:
        return Selection()

    def _to_device(self, dataset: Dataset, dtype: np.dtype) -> Data:
        return to_device(self._outcome.decode(dataset), self.keep, self.fit_intercept, dtype, self._loss)

    def _fits(self, data: Data, selection: Selection, strict: bool) -> Fits | None:
        """Every target's path. If `strict`, it is None where the dtype has too few digits."""
        begun = BACKGROUND_TIME if getattr(self, "polygenic", False) else 0
        with progress_span(0, begun):
            jobs = self._jobs(data)
        with progress_span(begun, 1):
            return fit_targets(jobs, data, selection, strict)

    def _jobs(self, data: Data) -> list[Job]:
        """Which solver fits which targets."""
        return [Job(self._solver(), np.arange(len(data.y)))]

    def _choose(
        self, fits: Fits, data: Data, selection: Selection
    ) -> tuple[Fits, np.ndarray, dict[str, Any]]:
        """The fits to keep, each target's point among them, and the attributes that say why."""
        reporting.warn_of_no_solution(fits.status)
        return fits, np.zeros(len(fits.grid), int), {}

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        """More attributes of the chosen points. Arrays have an axis T, which private ones always keep."""
        return {}
