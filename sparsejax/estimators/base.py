"""What every estimator does: check the input, fit a path, choose a point, and present it."""

import abc
import dataclasses
import numbers
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsejax.core.arguments import check_choice, unsharded
from sparsejax.core.batch import Data, Solver, in_target_order, prepare
from sparsejax.core.genotypes import Genotypes
from sparsejax.estimators import cohorts, inputs, labels, reporting
from sparsejax.tuning.criteria import CRITERIA, criterion
from sparsejax.tuning.cross_validation import Fits, eligible, fit_folds, held_out_scores, squared_error
from sparsejax.tuning.folds import make_folds
from sparsejax.tuning.selection import choose, is_densest

CROSS_VALIDATION = ("cv", "cv_1se")


class PathEstimator(BaseEstimator, abc.ABC):
    """A subclass names its tuning parameter, lists its options in `__init__`, and makes its solver.

    Fitted state is NumPy arrays and result dataclasses only, so that it pickles and needs no device.
    """

    _tuned: ClassVar[str]  # The parameter that is chosen when it is None.
    _denser: ClassVar[int]  # 1 if a larger value of it gives a denser model, else -1.
    _rules: ClassVar[tuple[str, ...]] = CROSS_VALIDATION + CRITERIA
    _counts_rows: ClassVar[bool] = False  # Whether the fit depends on N, the sum of the weights.
    _loss = staticmethod(squared_error)

    select: str
    cv: Any
    random_state: Any
    keep: Any
    fit_intercept: bool
    dtype: Any
    progress: bool
    tol: float
    max_steps: int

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
        check_choice("select", self.select, self._rules)
        matrix, target, weights, groups, fitted = self._check_data(X, y, sample_weight, groups)
        method = labels.with_options_matched(self, X, matrix.shape[1], y, target.shape)
        keep = inputs.column_indices(self.keep, inputs.column_names(X))
        return self._store(X, fitted | method._fit(matrix, target, weights, groups, keep))

    def _fit(self, X: Any, y: np.ndarray, weights: np.ndarray, groups: Any, keep: Any) -> dict[str, Any]:
        """The fitted attributes, from checked arrays."""
        value = getattr(self, self._tuned)
        rule = self.select if value is None else None
        solver = self._solver(None if value is None else self._one_point(value, y.shape[1:]))
        self._warn_of_options(weights, rule)
        folds = None
        if rule in CROSS_VALIDATION:
            if getattr(self, "init", None) is not None:
                raise ValueError(f"init has seen the held-out rows. Drop it, or give {self._tuned} as well.")
            present = weights.reshape(len(weights), -1).sum(axis=1) > 0
            folds = make_folds(self.cv, y, present, groups, self.random_state, is_classifier(self))

        dtypes = inputs.dtypes_to_try(X, self.dtype)
        for dtype in dtypes:
            with (
                jax.enable_x64(dtype == np.float64),
                reporting.progress_bar(type(self).__name__, self.progress),
            ):
                data = self._prepare(X, y, weights, keep, dtype)
                fits = fit_folds(
                    solver,
                    data,
                    folds,
                    self._loss,
                    rule in CRITERIA,
                    single=rule is None,
                    strict=dtype != dtypes[-1],
                )
                if fits is not None:
                    return self._choose(fits, data, rule) | {"_fill": fits.mean}
        raise AssertionError("The last dtype is never given up.")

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

    def summary(self) -> pd.DataFrame:
        """The selected features, indexed by name, with the largest effect first.

        `standardized_coef` is the effect of one standard deviation of the feature. With many targets, a
        `target` column says whose row it is. For genotypes, each variant's place and alleles are given, and
        `coef` is the effect of one more copy of its `counted_allele`.
        """
        check_is_fitted(self)
        coef, support = np.atleast_2d(self.coef_, self.support_)
        columns = {"coef": coef, "standardized_coef": coef * self._spread}
        if hasattr(self, "inclusion_"):
            columns["inclusion"] = np.atleast_2d(self.inclusion_)
        target, feature = np.nonzero(support)
        order = np.lexsort((-np.abs(columns["standardized_coef"][support]), target))
        target, feature = target[order], feature[order]
        names = getattr(self, "feature_names_in_", None)
        index = pd.Index([f"x{j}" for j in feature] if names is None else names[feature], name="feature")
        table = pd.DataFrame({name: values[target, feature] for name, values in columns.items()}, index)
        table = table.assign(**{name: values[feature] for name, values in self._summary_columns().items()})
        if hasattr(self, "_variants"):
            variants = cohorts.variant_frame(self, feature).drop(columns="id")
            table = pd.concat([variants.set_axis(index), table], axis=1)
        if self.coef_.ndim == 2:
            table.insert(0, "target", target if self._target_names is None else self._target_names[target])
        return table

    @property
    def variants_(self) -> pd.DataFrame:
        """After a fit on genotypes, each coefficient's variant. The frame is not part of a pickle."""
        return cohorts.variant_frame(self, np.arange(len(self.feature_names_in_)))

    def _summary_columns(self) -> dict[str, np.ndarray]:
        """Any further columns of `summary`, each with a value for every feature."""
        return {}

    def _check_data(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Any, ...]:
        """The arguments of `fit` as arrays, and the fitted attributes that describe y."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        matrix = inputs.check_matrix(X)
        labels.check_rows(X, y=y, sample_weight=sample_weight, groups=groups)
        sample_weight = in_target_order(sample_weight, y)
        y, sample_weight, groups = map(unsharded, (y, sample_weight, groups))
        target, weights, fitted = self._check_target(y, matrix.shape[0], sample_weight)
        groups = None if groups is None else inputs.check_groups(groups, weights)
        return matrix, target, weights, groups, fitted

    def _store(self, X: Any, fitted: dict[str, Any]) -> Self:
        """Replace any earlier fit. `_fill` (T, D) holds the means of each target's training rows."""
        if isinstance(X, Genotypes):
            fitted |= cohorts.remember(X)
            if "path_" in fitted:
                fill = fitted["_fill"].reshape(fitted["coef_"].shape)
                fitted["path_"] = dataclasses.replace(fitted["path_"], _fill=fill)
        else:
            del fitted["_fill"]
        validate_data(self, X if isinstance(X, Genotypes) else inputs.header(X), skip_check_array=True)
        stale = {name for name in vars(self) if name.endswith("_")} - {"n_features_in_", "feature_names_in_"}
        for name in stale | {"_variants", "_fill"}:
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)
        return self

    def _check_target(
        self, y: Any, rows: int, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """y as numbers, its weights, and the fitted attributes that describe it."""
        target, weights = inputs.check_target(y, rows, sample_weight)
        inputs.warn_of_missing_code(target, weights)
        return target, weights, {"_target_names": inputs.column_names(y)}

    def _prepare(self, X: Any, y: np.ndarray, weights: np.ndarray, keep: Any, dtype: np.dtype) -> Data:
        return prepare(X, y, weights, keep, self.fit_intercept, dtype, pad=True)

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
                fits.loss[:, 0],
                fits.degrees,
                null_loss=None if is_classifier(self) else fits.null_loss[:, None],
                count=fits.weight[:, :1],
                features=fits.free[:, None],
                unpenalized=len(data.kept) + data.fit_intercept,
                rounding=float(np.finfo(data.design.dtype).eps),
            )
            errors = np.zeros_like(scores)
        return np.where(eligible(fits), scores, np.inf), errors

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        """The fitted attributes, after any warnings about them."""
        if hasattr(self, "max_steps"):
            reporting.warn_unfinished(fits, self.tol, self.max_steps)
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

    def _linear_predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if isinstance(X, Genotypes) and hasattr(self, "_variants"):
            return cohorts.score(self, X) + self.intercept_
        names = inputs.column_names(X)
        inputs.check_columns(names, getattr(self, "feature_names_in_", None))
        if names is not None:  # Wrong names explain wrong values, so they come first.
            named = not isinstance(X, Genotypes) or hasattr(self, "feature_names_in_")
            header = inputs.header(X) if named else X
            validate_data(self, header, skip_check_array=True, reset=False)
        matrix = inputs.check_matrix(X)
        if names is None:
            validate_data(self, matrix, skip_check_array=True, reset=False)
        return inputs.product(matrix, self.coef_) + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class PathRegressor(RegressorMixin, PathEstimator):
    """A `PathEstimator` for one or many numeric targets."""

    def predict(self, X: Any) -> np.ndarray:
        """Predictions for the rows of X: (rows,), or (rows, T)."""
        return self._linear_predictor(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on these rows, averaged over targets. y and the weights are read as in `fit`."""
        labels.check_rows(X, y=y, sample_weight=sample_weight)
        names = getattr(self, "_target_names", None)
        y = y if names is None else in_target_order(y, pd.DataFrame(columns=names))
        predictions = self.predict(X)
        observed, weights = inputs.check_target(y, len(predictions), in_target_order(sample_weight, y))
        columns = (np.reshape(array, (len(observed), -1)).T for array in (observed, predictions, weights))
        scores = [
            r2_score(y[w > 0], fit[w > 0], sample_weight=w[w > 0]) for y, fit, w in zip(*columns, strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
