"""What every estimator does: check the input, store a fit, predict and summarise."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsejax.core.arguments import check_choice, unsharded
from sparsejax.core.designs.summary import Summary
from sparsejax.core.families import FAMILIES
from sparsejax.core.families.base import Family
from sparsejax.core.preparing import in_target_order
from sparsejax.estimators.common import cohorts, encoding, inputs, labels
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

    _loss = "squared"
    _offset: Any = None  # Only a draft holds one.
    _has_offset = False

    @property
    def _family(self) -> Family:
        return FAMILIES[self._loss]

    @property
    def _names(self) -> np.ndarray | None:
        """The name of each coefficient."""
        return getattr(self, "_encoded_names", getattr(self, "feature_names_in_", None))

    def summary(self) -> pd.DataFrame:
        """The selected features, indexed by name, with the largest effect first.

        `standardized_coef` is the effect of one standard deviation of the feature. With many targets, a
        `target` column says whose row it is. For genotypes, each variant's place and alleles are given, and
        `coef` is the effect of one more copy of its `counted_allele`.
        """
        check_is_fitted(self)
        coef = np.atleast_2d(self.coef_)
        columns = {"coef": coef, "standardized_coef": coef * self._spread}
        if self._family.ratio_name:
            columns[self._family.ratio_name] = np.exp(coef.clip(-700, 700), dtype=np.float64)
        columns |= {"inclusion": self.inclusion_} if hasattr(self, "inclusion_") else {}
        support = np.broadcast_to(self.support_, coef.shape)
        row, feature = np.nonzero(support)
        order = np.lexsort((-np.abs(columns["standardized_coef"][support]), row))
        row, feature = row[order], feature[order]
        table = self._feature_table(row, feature).set_index("feature")
        if self._names is None:
            table.index = pd.Index([f"x{j}" for j in feature], name="feature")
        columns |= self._summary_columns()
        return table.assign(
            **{name: np.broadcast_to(values, coef.shape)[row, feature] for name, values in columns.items()}
        )

    def write_scores(self, file: Any) -> None:
        """Write every variant's coefficient, for `plink2 --score file 1 2 3 header cols=+scoresums`.

        The columns are the id, the counted allele, and the coefficient for each target or class. The
        intercept and any covariates are not in the file.
        """
        check_is_fitted(self)
        cohorts.score_table(self).to_csv(file, sep="\t", index=False)

    def match(self, G: Genotypes) -> pd.DataFrame:
        """What `predict` would make of each fitted variant in these genotypes.

        Beside each variant are `selected`, its `column` in G, or −1, and its `match`: "same", "swapped" (the
        other allele is counted), "flipped" (the other strand), "flipped and swapped", "absent", "other
        alleles", "other chromosome" or "ambiguous".
        """
        check_is_fitted(self)
        return cohorts.match_table(self, G)

    @property
    def variants_(self) -> pd.DataFrame:
        """After a fit on genotypes, each coefficient's variant. The frame is not part of a pickle."""
        return cohorts.variant_frame(self, np.arange(len(self.feature_names_in_)))

    def _summary_columns(self) -> dict[str, np.ndarray]:
        """Any further columns of `summary`, each (D,) or (T, D)."""
        return {}

    def _row_labels(self) -> tuple[str, Any]:
        """What the rows of a two-dimensional `coef_` are, and their names if they have any."""
        return "target", self._target_names

    def _feature_table(self, row: np.ndarray, feature: np.ndarray) -> pd.DataFrame:
        """Whose these entries of `coef_` are: a "feature", by name or position, and any target or variant."""
        table = pd.DataFrame({"feature": feature if self._names is None else self._names[feature]})
        if hasattr(self, "_variants"):
            table = table.join(cohorts.variant_frame(self, feature).drop(columns="id"))
        if self.coef_.ndim == 2:
            title, names = self._row_labels()
            table.insert(0, title, row if names is None else names[row])
        return table

    def _check_data(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Any, ...]:
        """The arguments of `fit` as arrays, and the fitted attributes that describe y."""
        if isinstance(X, Summary):
            if self._loss != "squared" or groups is not None:
                raise ValueError(
                    "Summary statistics serve only the squared loss, and have no rows to group. Pass X and y."
                )
            return X, *X._as_data(y, sample_weight)[1:], None, {"_target_names": None}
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
        labelled = isinstance(X, Genotypes) or (isinstance(X, Summary) and X._names is not None)
        if labelled:
            fitted |= cohorts.remember(X)
        if not isinstance(X, Genotypes):
            del fitted["_fill"]
        elif "path_" in fitted:
            fitted["path_"] = dataclasses.replace(
                fitted["path_"], _fill=fitted["_fill"].reshape(fitted["support_"].shape)
            )
        validate_data(
            self,
            np.empty((0, X.shape[1])) if isinstance(X, Genotypes | Summary) else inputs.header(X),
            skip_check_array=True,
        )
        # Others may have put private attributes here, such as scikit-learn's requests for metadata.
        stale = {name for name in vars(self) if name.endswith("_")} - {"n_features_in_", "feature_names_in_"}
        for name in stale | {
            "_variants",
            "_fill",
            "_levels",
            "_encoded_names",
            "_sets",
            "_existence",
            "_kept",
            "_reduced",
            "_group_labels",
        }:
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

    def _linear_predictor(self, X: Any, absent: str = "error") -> np.ndarray:
        check_is_fitted(self)
        check_choice("absent", absent, ("error", "mean"))
        if isinstance(X, Genotypes) and hasattr(self, "_variants"):
            return cohorts.score(self, X, absent == "mean") + self.intercept_
        names = inputs.column_names(X)
        inputs.check_columns(names, getattr(self, "feature_names_in_", None))
        if names is not None:  # Wrong names explain wrong values, so they come first.
            named = not isinstance(X, Genotypes) or hasattr(self, "feature_names_in_")
            header = inputs.header(X) if named else X
            validate_data(self, header, skip_check_array=True, reset=False)
        if hasattr(self, "_levels"):
            if names is None:
                validate_data(self, X, skip_check_array=True, reset=False)
            return (
                inputs.product(inputs.check_matrix(encoding.apply_levels(X, self._levels)), self.coef_)
                + self.intercept_
            )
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

    def predict(self, X: Any, *, absent: str = "error") -> np.ndarray:
        """Predictions for the rows of X: (rows,), or (rows, T).

        With `absent="mean"`, a selected variant that genotypes X lack counts as its training mean in
        everyone.
        """
        return self._family.mean(self._linear_predictor(X, absent))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on these rows, averaged over targets. y and the weights are read as in `fit`."""
        return self._mean_score(r2_score, X, y, sample_weight, self.predict(X))

    def _mean_score(
        self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any, predictions: np.ndarray
    ) -> float:
        labels.check_rows(X, y=y, sample_weight=sample_weight)
        names = getattr(self, "_target_names", None)
        y = y if names is None else in_target_order(y, pd.DataFrame(columns=names))
        observed, weights = inputs.check_target(y, len(predictions), in_target_order(sample_weight, y))
        columns = (np.reshape(array, (len(observed), -1)).T for array in (observed, predictions, weights))
        scores = [
            metric(y[w > 0], fit[w > 0], sample_weight=w[w > 0]) for y, fit, w in zip(*columns, strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
