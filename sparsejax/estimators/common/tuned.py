"""An estimator that fits a path, on all rows and on folds, and chooses a point of it."""

import abc
import numbers
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Data, Solver
from sparsejax.core.device.tuning import beside
from sparsejax.data.dataset import Dataset
from sparsejax.data.summary import Summary
from sparsejax.data.values import require
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.base import options
from sparsejax.estimators.common.options import GRIDS
from sparsejax.estimators.common.scoring import scorer_judge
from sparsejax.estimators.common.solved import Plan, SolverEstimator
from sparsejax.tuning.criteria import CRITERIA, criteria_of, criterion, refit_supports
from sparsejax.tuning.cross_validation import Fits, eligible, held_out_margins, held_out_scores
from sparsejax.tuning.folds import Folds, make_folds
from sparsejax.tuning.selection import choose, is_densest
from sparsejax.tuning.walk import Scores

CROSS_VALIDATION = ("cv", "cv_1se")


@options
class PathEstimator(SolverEstimator):
    """A subclass names its tuning parameter, lists any further options, and makes its solver."""

    _tuned: ClassVar[str]  # The parameter that is chosen when it is None.
    _denser: ClassVar[int]  # 1 if a larger value of it gives a denser model, else -1.
    _has_degrees: ClassVar[bool] = False  # Whether its solver counts degrees of freedom, for the criteria.
    _more_rules: ClassVar[tuple[str, ...]] = ()

    _: KW_ONLY
    select: str = "cv"
    cv: Any = 5
    random_state: Any = 0
    max_size: int | None = None
    scoring: Any = None

    @abc.abstractmethod
    def _solver(self, grid: np.ndarray | None) -> Solver:
        """Check the options' values and set up the solver. `grid` is the tuning value given, as one point."""

    def _plan(self, dataset: Dataset) -> Plan:
        criteria = criteria_of(self._family) if self._has_degrees else ()
        check_choice("select", self.select, CROSS_VALIDATION + criteria + self._more_rules)
        value = getattr(self, self._tuned)
        rule = self.select if value is None else None
        solver = self._solver(None if value is None else self._one_point(value, dataset.y.shape[1:]))
        if rule in CROSS_VALIDATION and isinstance(dataset.X, Summary):
            rule = "ebic"  # There are no rows to hold out.
        if rule not in CROSS_VALIDATION:
            if self.scoring is not None and rule is not None:
                raise ValueError(
                    f"scoring needs held-out rows, and {rule!r} has none. Drop it, or use select='cv' on "
                    "rows."
                )
            return Plan(solver, rule, degrees=rule in CRITERIA and self._has_degrees)
        if getattr(self, "init", None) is not None:
            raise ValueError(f"init has seen the held-out rows. Drop it, or give {self._tuned} as well.")
        judge = None if self.scoring is None else scorer_judge(self, self.scoring)
        return Plan(solver, rule, self._folds(dataset), judge)

    @property
    def _has_default_grid(self) -> bool:
        return all(getattr(self, name, None) is None for name in ("alphas", "gammas", "init"))

    def _guide(self, plan: Plan, data: Data) -> Scores | None:
        if (rule := plan.rule) is None or not self._has_default_grid:
            return None

        def scores(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
            # A scorer such as accuracy moves in jumps, so like a criterion it is never said to have turned.
            scores, smooth = self._scores(fits, data, rule)[0], rule in CROSS_VALIDATION and not plan.judge
            return scores, held_out_margins(fits) if smooth else np.zeros_like(scores)

        return scores

    def _folds(self, dataset: Dataset) -> Folds:
        return make_folds(self.cv, dataset, self.random_state, is_classifier(self))

    def _draft(self, *arguments: Any) -> tuple[Self, Dataset, dict[str, Any]]:
        """A grid that is given as a number of points runs between the ends of the default one."""
        method, dataset, fitted = super()._draft(*arguments)
        for name in GRIDS:
            count = getattr(method, name, None)
            if isinstance(count, numbers.Integral) and int(count) > 0:
                setattr(method, name, None)
                dtype = method._dtypes(dataset.X)[0]
                with jax.enable_x64(dtype == np.float64), beside(dataset.X):
                    ends = method._default_grid(method._prepare(dataset, dtype))[:, [0, -1]]
                spacing: Any = np.geomspace if (ends.prod(axis=1) > 0).all() else np.linspace
                setattr(method, name, spacing(*ends.T, int(count), axis=1).reshape(*dataset.y.shape[1:], -1))
        return method, dataset, fitted

    def _default_grid(self, data: Data) -> np.ndarray:
        """(T, L)"""
        return np.asarray(self._solver(None).grid(data.batch()), float)

    def _one_point(self, value: Any, target_shape: tuple[int, ...]) -> np.ndarray:
        require(self._tuned, value, np.isfinite, "Pass a finite number, or None to have it chosen.")
        if np.shape(value) not in ((), target_shape):
            raise ValueError(
                f"{self._tuned} has shape {np.shape(value)}. Pass one number, or one for each target; "
                "to choose among several, leave it None and pass them as the grid."
            )
        return np.asarray(value)[..., None]

    def _scores(self, fits: Fits, data: Data, rule: str) -> tuple[np.ndarray, np.ndarray]:
        """Each point's score (T, L), infinite if it cannot be chosen, and the score's standard error."""
        if rule in CROSS_VALIDATION:
            scores, errors = held_out_scores(fits)
        else:
            fits = fits if self._has_degrees else refit_supports(fits, data)
            assert fits.degrees is not None
            loss, null_loss = fits.loss[:, 0], fits.null_loss[:, None]
            if fits.path._background is not None and hasattr(
                fits.path, "rss"
            ):  # The background is not a fit.
                loss = fits.path.rss / fits.weight[:, :1]
                null_loss = loss.max(axis=1, keepdims=True)
            scores = criterion(
                rule,
                self._family,
                loss,
                fits.degrees,
                null_loss=null_loss,
                count=fits.weight[:, :1],
                features=fits.free[:, None],
                unpenalized=len(data.kept) + (data.fit_intercept and not data.family.has_events),
                rounding=float(np.finfo(data.design.dtype).eps),
            )
            errors = np.zeros_like(scores)
        return np.where(eligible(fits), scores, np.inf), errors

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        """The fitted attributes, after any warnings about them."""
        reporting.warn_imprecise(fits.status, data.design.dtype)
        scores = errors = None
        choices = np.zeros(len(fits.grid), int)
        if rule is not None:
            scores, errors = self._scores(fits, data, rule)
            density = self._denser * fits.grid
            for target, row in enumerate(scores):
                if not np.isfinite(row).any():
                    reason = (
                        reporting.why_no_solution(fits.status[target]) or "all are too dense to be scored"
                    )
                    raise ValueError(f"No point of the path can be chosen: {reason}.")
                choices[target] = choose(row, errors[target], density[target], rule == "cv_1se")
            if not self._has_default_grid and any(map(is_densest, choices, scores, density)):
                reporting.warn(
                    f"select={rule!r} chose the densest eligible point of the path, so a denser model may "
                    "be better still. Look at scores_, and pass a grid that goes further if they still fall."
                )
        elif flaw := reporting.why_no_solution(fits.status):
            reporting.warn(f"The fit at this {self._tuned} is not a solution: {flaw}.", ConvergenceWarning)

        chosen = {
            f"{self._tuned}_": fits.grid[np.arange(len(choices)), choices],
            "scores_": scores,
            "scores_se_": errors,
        }
        return self._attributes(fits, data, choices, chosen) | {"select_": rule}


@options
class IterativeEstimator(PathEstimator):
    """One whose solver is `Iterative`."""

    _: KW_ONLY
    init: Any = None
    tol: float = 1e-4
    max_steps: int = 10_000

    def _limits(self) -> tuple[int | None, Any, float, int]:
        return self.max_size, self.init, self.tol, self.max_steps

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        reporting.warn_unfinished(fits, self.tol, self.max_steps)
        return super()._choose(fits, data, rule)
