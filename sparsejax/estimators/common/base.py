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

from sparsejax.core.arguments import check_choice
from sparsejax.core.designs.placing import precise_product
from sparsejax.core.families import FAMILIES
from sparsejax.core.families.base import Family
from sparsejax.core.result import fingerprints
from sparsejax.data import outcomes
from sparsejax.data.columns import check_columns, in_target_order
from sparsejax.data.dataset import Dataset, read_scored
from sparsejax.data.levels import Encoding
from sparsejax.data.summary import Summary
from sparsejax.data.tables import as_pandas, column_names, index_of, is_frame
from sparsejax.data.values import check_matrix
from sparsejax.estimators.common import cohorts
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.scoring import write_scores

# Private attributes that only some fits have. Others may have put their own on an estimator, such as
# scikit-learn's requests for metadata, so these are what a new fit must clear.
OPTIONAL_STATE = {
    "_variants",
    "_fill",
    "_coding",
    "_levels",
    "_references",
    "_encoded_names",
    "_compared_with",
    "_sets",
    "_existence",
    "_kept",
    "_reduced",
    "_group_labels",
}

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
    _outcome = outcomes.NUMBERS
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
        `coef` is the effect of one more copy of its `counted_allele`. A level of a category is compared
        with its `reference`.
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
        if compared := getattr(self, "_compared_with", None):
            table["reference"] = [compared.get(name) for name in table.index]
        columns |= self._summary_columns()
        return table.assign(
            **{name: np.broadcast_to(values, coef.shape)[row, feature] for name, values in columns.items()}
        )

    def write_scores(self, file: Any) -> None:
        """Write every variant's coefficient, for `plink2 --score file 1 2 header-read cols=+scoresums`.

        The columns are the id, the counted allele, and the coefficient for each target or class; for T of
        those, add `--score-col-nums 3-{2 + T}`. The intercept and any covariates are not in the file.
        """
        check_is_fitted(self)
        weights = cohorts.weights_of(self)
        names = self._row_labels()[1] if self.coef_.ndim == 2 else ["coef"]
        write_scores(
            file, weights, [f"coef_{row}" for row in range(len(weights.coef))] if names is None else names
        )

    def match(self, G: Genotypes) -> pd.DataFrame:
        """What `predict` would make of each fitted variant in these genotypes.

        Beside each variant are `selected`, its `column` in G, or −1, and its `match`: "same", "swapped" (the
        other allele is counted), "flipped" (the other strand), "flipped and swapped", "absent", "other
        alleles", "other chromosome", "strand unknown" or "ambiguous".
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

    def _store(self, X: Any, fitted: dict[str, Any]) -> Self:
        """Replace any earlier fit. `_fill` (T, D) holds the means of each target's training rows."""
        labelled = isinstance(X, Genotypes) or (isinstance(X, Summary) and X._names is not None)
        if labelled:
            fitted |= cohorts.remember(X)
        if not isinstance(X, Genotypes):
            del fitted["_fill"]
        if "path_" in fitted:
            shape, found = fitted["support_"].shape, fingerprints(X)
            fitted["path_"] = dataclasses.replace(
                fitted["path_"],
                _fill=fitted["_fill"].reshape(shape) if "_fill" in fitted else None,
                _fingerprints=None if found is None or "_levels" in fitted else np.array(found, np.uint32),
            )
        header = np.empty((0, X.shape[1])) if isinstance(X, Genotypes | Summary) else _header(X)
        validate_data(self, header, skip_check_array=True)
        stale = {name for name in vars(self) if name.endswith("_")} - {"n_features_in_", "feature_names_in_"}
        for name in stale | OPTIONAL_STATE:
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)
        return self

    def _scored(
        self, X: Any, y: Any, sample_weight: Any, offset: Any = None
    ) -> tuple[Dataset, dict[str, Any]]:
        """The arguments of `score`, read as those of `fit` are."""
        check_is_fitted(self)
        names = getattr(self, "_target_names", None)
        y = y if names is None else in_target_order(y, pd.DataFrame(columns=names))
        return read_scored(X, y, sample_weight, self._outcome, offset)

    def _linear_predictor(self, X: Any, absent: str = "error") -> np.ndarray:
        check_is_fitted(self)
        check_choice("absent", absent, ("error", "mean"))
        if isinstance(X, Genotypes) and hasattr(self, "_variants"):
            return cohorts.score(self, X, absent == "mean") + self.intercept_
        X, fitted = as_pandas(X), getattr(self, "feature_names_in_", None)
        if index_of(X) is not None and not is_frame(X) and len(X) == self.n_features_in_ > 1:
            X = X.to_frame().T.infer_objects()  # One row, as `X.iloc[0]` gives it.
        names = column_names(X)
        check_columns(names, fitted)
        if names is not None or is_frame(X):  # Wrong names explain wrong values, so they come first.
            named = not isinstance(X, Genotypes) or fitted is not None
            validate_data(self, _header(X) if named else X, skip_check_array=True, reset=False)
        matrix = check_matrix(self._encoded(X))
        if names is None and not is_frame(X):
            validate_data(self, matrix, skip_check_array=True, reset=False)
        if isinstance(X, Genotypes):
            X._require_covariates()
        return precise_product(matrix, self.coef_) + self.intercept_

    def _encoded(self, X: Any) -> Any:
        """X with its categories as the indicators that the model was fitted on."""
        if not hasattr(self, "_levels"):
            return X
        return Encoding(self._levels, getattr(self, "_references", {})).apply(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, LinearModel):
    """A `LinearModel` of one or many numeric targets."""

    def predict(self, X: Any, *, absent: str = "error") -> np.ndarray:
        """Predictions for the rows of X: (rows,), or (rows, T).

        A variant that genotypes X lack counts as its training mean in everyone. If such variants carry over
        5% of the prediction, that takes `absent="mean"`.
        """
        return self._family.mean(self._linear_predictor(X, absent))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on these rows, averaged over targets. y and the weights are read as in `fit`."""
        dataset, _ = self._scored(X, y, sample_weight)
        return self._mean_score(r2_score, dataset, self.predict(dataset.X))

    def _mean_score(self, metric: Callable[..., float], dataset: Dataset, predictions: np.ndarray) -> float:
        arrays = dataset.y, predictions, dataset.weights
        columns = (np.reshape(array, (len(predictions), -1)).T for array in arrays)
        scores = [
            metric(y[w > 0], fit[w > 0], sample_weight=w[w > 0]) for y, fit, w in zip(*columns, strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _header(X: Any) -> Any:
    """What scikit-learn should read the names of X from. Not all its versions know every kind of frame."""
    names = column_names(X)
    return X if names is None or isinstance(X, pd.DataFrame) else pd.DataFrame(columns=names)
