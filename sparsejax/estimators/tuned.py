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
from sparsejax.core.preparing import prepare
from sparsejax.estimators import inputs, labels, reporting
from sparsejax.estimators.base import LinearModel, options
from sparsejax.tuning.criteria import CRITERIA, criteria_of, criterion
from sparsejax.tuning.cross_validation import Fits, eligible, fit_folds, held_out_scores
from sparsejax.tuning.folds import make_folds
from sparsejax.tuning.selection import choose, is_densest

CROSS_VALIDATION = ("cv", "cv_1se")


@options
class PathEstimator(LinearModel, abc.ABC):
    """A subclass names its tuning parameter, lists any further options, and makes its solver."""

    _tuned: ClassVar[str]  # The parameter that is chosen when it is None.
    _denser: ClassVar[int]  # 1 if a larger value of it gives a denser model, else -1.
    _has_degrees: ClassVar[bool] = False  # Whether its solver counts degrees of freedom, for the criteria.
    _more_rules: ClassVar[tuple[str, ...]] = ()
    _counts_rows: ClassVar[bool] = False  # Whether the fit depends on N, the sum of the weights.

    _: KW_ONLY
    select: str = "cv"
    cv: Any = 5
    random_state: Any = 0
    keep: Any = None
    fit_intercept: bool = True
    max_size: int | None = None
    dtype: Any = None
    progress: bool = True

    @abc.abstractmethod
    def _solver(self, grid: np.ndarray | None) -> Solver:
        """Check the options' values and set up the solver. `grid` is the tuning value given, as one point."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit is left as it was.

        Args:
            X: (N, D): an array, a memory map, a pandas or polars frame, a SciPy sparse matrix or `Genotypes`.
            y: (N,), or (N, T) for T targets, each tuned on its own.
            sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
            groups: (N,) labels. Rows that share one stay in the same fold.
        """
        criteria = criteria_of(self._family) if self._has_degrees else ()
        check_choice("select", self.select, CROSS_VALIDATION + criteria + self._more_rules)
        matrix, target, weights, groups, fitted = self._check_data(X, y, sample_weight, groups)
        method = labels.with_options_matched(self, X, matrix.shape[1], y, target.shape)
        keep = inputs.column_indices(self.keep, inputs.column_names(X))
        return self._store(X, fitted | method._fit(matrix, target, weights, groups, keep))

    def _fit(self, X: Any, y: np.ndarray, weights: np.ndarray, groups: Any, keep: Any) -> dict[str, Any]:
        """The fitted attributes, from checked arrays."""
        value = getattr(self, self._tuned)
        rule = self.select if value is None else None
        solver = self._solver(None if value is None else self._one_point(value, y.shape[1:]))
        if not self._family.quadratic:
            remedy = f"Pass values that the {type(self._family).__name__} loss can fit."
            inputs.require("y", y, lambda y: self._family.admits(y) | (weights == 0), remedy)
        self._warn_of_options(weights, rule)
        folds = None
        if rule in CROSS_VALIDATION:
            if getattr(self, "init", None) is not None:
                raise ValueError(f"init has seen the held-out rows. Drop it, or give {self._tuned} as well.")
            present = weights.reshape(len(weights), -1).sum(axis=1) > 0
            folds = make_folds(self.cv, y, present, groups, self.random_state, is_classifier(self))

        dtypes = self._dtypes(X)
        for dtype in dtypes:
            with (
                jax.enable_x64(dtype == np.float64),
                beside(X),
                reporting.progress_bar(type(self).__name__, self.progress),
            ):
                data = self._prepare(X, y, weights, keep, dtype)
                fits = fit_folds(
                    solver,
                    data,
                    folds,
                    self._family,
                    rule in CRITERIA,
                    single=rule is None,
                    strict=dtype != dtypes[-1],
                )
                if fits is not None:
                    return inputs.widen(self._choose(fits, data, rule), X, self.dtype) | {"_fill": fits.mean}
        raise AssertionError("The last dtype is never given up.")

    def _dtypes(self, X: Any) -> list[np.dtype]:
        # float32 can certify a tenth of a method's default tolerance.
        tight = getattr(self, "tol", 1) < getattr(type(self), "tol", 1) / 10
        with beside(X):
            return inputs.dtypes_to_try(X, self.dtype, tight)

    def _warn_of_options(self, weights: np.ndarray, rule: str | None) -> None:
        if (self._counts_rows or rule in CRITERIA) and (weights % 1).any():
            reporting.warn(
                "sample_weight is not whole numbers. Weights count as repeated rows, so their sum is taken "
                "as the number of samples: scale them to sum to the number that you have."
            )
        for name, spacing in {
            "alphas": "geomspace(largest, smallest",
            "gammas": "linspace(sparsest, densest",
        }.items():
            grid = getattr(self, name, None)
            if isinstance(grid, numbers.Integral) and int(grid) > 1:
                reporting.warn(
                    f"{name}={grid} is one penalty of {grid}, not a grid of that many. For a grid of {grid}, "
                    f"pass {name}=numpy.{spacing}, {grid}), or None for the default. For one value, pass "
                    f"{name[:-1]}={grid}."
                )

    def _prepare(self, X: Any, y: np.ndarray, weights: np.ndarray, keep: Any, dtype: np.dtype) -> Data:
        return prepare(X, y, weights, keep, self.fit_intercept, dtype)

    def _one_point(self, value: Any, target_shape: tuple[int, ...]) -> np.ndarray:
        inputs.require(self._tuned, value, np.isfinite, "Pass a finite number, or None to have it chosen.")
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
            assert fits.degrees is not None
            scores = criterion(
                rule,
                self._family,
                fits.loss[:, 0],
                fits.degrees,
                null_loss=fits.null_loss[:, None],
                count=fits.weight[:, :1],
                features=fits.free[:, None],
                unpenalized=len(data.kept) + data.fit_intercept,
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
            densest = np.array(list(map(is_densest, choices, scores, density)))
            if hasattr(fits.path, "size"):  # Nothing lies beyond least squares on every feature.
                densest &= fits.path.size[np.arange(len(choices)), choices] < fits.free
            if densest.any():
                reporting.warn(
                    f"select={rule!r} chose the densest eligible point of the path, so a denser model may "
                    "be better still. Look at scores_, and pass a grid that goes further if they still fall."
                )
        elif flaw := reporting.why_no_solution(fits.status):
            reporting.warn(f"The fit at this {self._tuned} is not a solution: {flaw}.", ConvergenceWarning)

        chosen = np.arange(len(choices)), choices
        fitted = self._present(jax.tree.map(lambda field: field[chosen], fits.path))
        fitted |= {
            f"{self._tuned}_": fits.grid[chosen],
            "path_": fits.path,
            "scores_": scores,
            "scores_se_": errors,
        }
        if not data.target_shape:
            fitted = jax.tree.map(lambda value: value[0], fitted)
        return fitted | {"_spread": fits.spread}

    def _present(self, point: Any) -> dict[str, Any]:
        """The fitted attributes of the chosen point, whose fields have a leading axis T."""
        fields = ("coef", "intercept", "support", "inclusion")
        fitted = {f"{name}_": getattr(point, name) for name in fields if hasattr(point, name)}
        return fitted | ({"n_iter_": point.steps} if hasattr(point, "steps") else {})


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
