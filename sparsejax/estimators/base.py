"""What every estimator does: check the input, store a fit, predict and summarise."""

import dataclasses
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsejax.core.arguments import unsharded
from sparsejax.core.family import Family, Squared
from sparsejax.core.preparing import in_target_order
from sparsejax.estimators import cohorts, inputs, labels
from sparsejax.genetics.genotypes import Genotypes

Estimator = TypeVar("Estimator", bound=type)


@dataclass_transform(eq_default=False)
def options(cls: Estimator) -> Estimator:
    """Give an estimator an `__init__` that stores its annotated options, and those of its bases, unchanged.

    Defaults stay on the class, so an older pickle has the default of any option that was added since.
    """
    return dataclasses.dataclass(eq=False, repr=False)(cls)  # type: ignore[return-value]


class LinearModel(BaseEstimator):
    """An estimator that ends with `coef_`, `intercept_` and `support_`, however it finds them.

    Fitted state is NumPy arrays and result dataclasses only, so that it pickles and needs no device.
    """

    _family: ClassVar[Family] = Squared()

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


class Regressor(RegressorMixin, LinearModel):
    """A `LinearModel` of one or many numeric targets."""

    def predict(self, X: Any) -> np.ndarray:
        """Predictions for the rows of X: (rows,), or (rows, T)."""
        return self._family.mean(self._linear_predictor(X))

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
