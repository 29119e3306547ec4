"""An estimator that fits a path, on all rows and on folds, and chooses a point of it."""

import numbers
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data
from sparsejax.core.device.memory import require_memory, require_short_grid
from sparsejax.core.driver import Job
from sparsejax.core.solver import Solver
from sparsejax.data.dataset import Dataset
from sparsejax.data.values import require
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.estimator import Estimator
from sparsejax.estimators.common.model import options
from sparsejax.estimators.common.scoring import make_scorer
from sparsejax.tuning.cross_validation import Fits
from sparsejax.tuning.folds import Folds, make_folds
from sparsejax.tuning.selection import CROSS_VALIDATION, Selection

FOLD_BYTES = 40  # For each row of a fold: its counts in both sets, as they are made and as they are kept.


@options
class TunedEstimator(Estimator):
    """A subclass names its tuning parameter, and hands `_grid` to its solver."""

    _tuned: ClassVar[str] = "alpha"  # The option that is chosen when it is None. Its plural is the grid.
    _rules: ClassVar[tuple[str, ...]] = ()  # What `select` may be, beside cross-validation.
    _spaced = None  # A draft's grid, if that was asked for by its length.

    _: KW_ONLY
    select: str = "cv"
    cv: Any = 5
    random_state: Any = 0
    max_size: int | None = None
    scoring: Any = None

    @property
    def _given(self) -> Any:
        return getattr(self, self._tuned)

    @property
    def _choices(self) -> Any:
        """The option that holds the values to choose among, or how many."""
        return getattr(self, f"{self._tuned}s", None)

    @property
    def _grid(self) -> Any:
        """The values to fit, or None for the default ones."""
        if self._given is not None:
            return np.asarray(self._given)[..., None]
        return self._spaced if is_count(self._choices) else self._choices

    def _solver_for(self, data: Data) -> Solver:
        """A grid that is asked for by its length runs between the ends of the default one."""
        if self._given is None and self._choices is not None:
            points = self._choices if is_count(self._choices) else (np.shape(self._choices) or (1,))[-1]
            require_short_grid(f"{self._tuned}s", points)
        if self._given is None and is_count(self._choices):
            self._spaced = None
            ends = self._solver().grid_ends(data.batch())
            spacing: Any = np.geomspace if (ends.prod(axis=1) > 0).all() else np.linspace
            self._spaced = spacing(*ends.T, int(self._choices), axis=1).reshape(*data.target_shape, -1)
        return self._solver()

    def _jobs(self, data: Data) -> list[Job]:
        return [Job(self._solver_for(data), np.arange(len(data.y)))]

    def _selection(self, dataset: Dataset) -> Selection:
        # MDL is derived for Gaussian noise.
        rules = [rule for rule in self._rules if rule != "mdl" or self._loss.quadratic]
        check_choice("select", self.select, (*CROSS_VALIDATION, *rules))
        self._solver()  # Making it checks the other options.
        if self._given is not None:
            require(self._tuned, self._given, np.isfinite, "Pass a finite number, or None to have it chosen.")
            if np.shape(self._given) not in ((), () if self._loss.has_outputs else dataset.y.shape[1:]):
                raise ValueError(
                    f"{self._tuned} has shape {np.shape(self._given)}. Pass one number, or one for each "
                    "target; to choose among several, leave it None and pass them as the grid."
                )
            return Selection()

        warm = getattr(self, "init", None) is not None
        rule = self.select if dataset.has_rows or self.select not in CROSS_VALIDATION else "ebic"
        staged = self._choices is None and not warm
        if rule not in CROSS_VALIDATION:
            if self.scoring is not None:
                raise ValueError(
                    f"scoring needs held-out rows, and {rule!r} has none. Drop it, or use select='cv' on "
                    "rows."
                )
            return Selection(rule, staged)
        if warm:
            raise ValueError(f"init has seen the held-out rows. Drop it, or give {self._tuned} as well.")
        scorer = None if self.scoring is None else make_scorer(self, self.scoring)
        _require_room_for_folds(self.cv, dataset)
        return Selection(rule, staged, self._folds(dataset), scorer)

    def _folds(self, dataset: Dataset) -> Folds:
        return make_folds(self.cv, dataset, self.random_state, is_classifier(self))

    def _choose(
        self, fits: Fits, data: Data, selection: Selection
    ) -> tuple[Fits, np.ndarray, dict[str, Any]]:
        if selection.rule is None:
            reporting.warn_of_no_solution(fits.status, f" at this {self._tuned}")
        choice = selection.choose(fits, data, self._solver())
        if choice.at_end and not selection.staged:
            reporting.warn(
                f"select={selection.rule!r} chose the densest eligible point of the path, so a denser model "
                "may be better still. Look at scores_, and pass a grid that goes further if they still "
                "fall."
            )
        self._variant = choice.variant
        value = choice.fits.grid[np.arange(len(choice.point)), choice.point]
        why = {"scores_": choice.scores, "scores_se_": choice.errors, "select_": selection.rule}
        return choice.fits, choice.point, {f"{self._tuned}_": value} | why


@options
class Iterating:
    """The options of an `Iterative` solver."""

    _: KW_ONLY
    max_size: int | None = None
    init: Any = None
    tol: float = 1e-4
    max_steps: int = 10_000

    @property
    def _limits(self) -> tuple[int | None, Any, float, int]:
        return self.max_size, self.init, self.tol, self.max_steps


def is_count(grid: Any) -> bool:
    return isinstance(grid, numbers.Integral) and int(grid) > 0


def _require_room_for_folds(cv: Any, dataset: Dataset) -> None:
    """A fold is a weight for every row, so leaving one out takes memory in the square of the rows."""
    rows = len(dataset.y)
    if hasattr(cv, "get_n_splits"):
        folds = cv.get_n_splits(dataset.y, dataset.y, dataset.groups)
    else:
        folds = cv if is_count(cv) and cv <= rows else 0  # Making the folds says what else may be wrong.
    what = f"Making {folds:,} folds of {rows:,} rows"
    require_memory(FOLD_BYTES * folds * rows, np.int8, what, "Pass a cv with fewer, such as 10.", host=True)
