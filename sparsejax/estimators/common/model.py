"""A fitted linear model: how it is stored, what it predicts, and its summary."""

import dataclasses
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsejax.core.arguments import check_choice
from sparsejax.core.designs.placing import precise_product
from sparsejax.core.loss import Loss
from sparsejax.core.result import fingerprints
from sparsejax.data import outcomes
from sparsejax.data.columns import check_columns, in_target_order
from sparsejax.data.dataset import Dataset, read_offset, read_scored
from sparsejax.data.levels import encode
from sparsejax.data.tables import Checked, as_pandas, column_names, index_of, is_frame
from sparsejax.estimators.common import cohorts
from sparsejax.estimators.common.manual import explained
from sparsejax.estimators.common.scoring import default_metric
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.losses import LOSSES

Class = TypeVar("Class", bound=type)


@dataclass_transform(eq_default=False)
def options(cls: Class) -> Class:
    """Give an estimator an `__init__` that stores its annotated options, and those of its bases, unchanged.

    Defaults stay on the class, so an older pickle has the default of any option that was added since.
    Its docstring gets the entries that estimators share.
    """
    made: Any = dataclasses.dataclass(eq=False, repr=False)(cls)
    made._own_doc = made.__doc__
    made.__doc__ = explained(made)
    return made


class LinearModel(BaseEstimator):
    """An estimator that ends with `coef_`, `intercept_` and `support_`, however it finds them.

    Fitted state is NumPy arrays and result dataclasses only, so that it pickles and needs no device.
    """

    _outcome = outcomes.NUMBERS
    _has_offset = False

    @property
    def _loss(self) -> Loss:
        return LOSSES[self._outcome.loss]

    @property
    def _names(self) -> np.ndarray | None:
        """The name of each coefficient."""
        return getattr(self, "_encoded_names", getattr(self, "feature_names_in_", None))

    def summary(self) -> pd.DataFrame:
        """The selected features, indexed by name, with the largest effect first.

        `standardized_coef` is the effect of one standard deviation of the feature. With many targets, a
        `target` column says whose row it is. For genotypes, each variant's place and alleles are given, and
        `coef` is the effect of one more copy of its `counted_allele`. Any covariates follow the variants, and
        `kind` says which a row is. A level of a category is compared with its `reference`.
        """
        check_is_fitted(self)
        coef = np.atleast_2d(self.coef_)
        coef = np.where(getattr(self, "_unbounded", False), np.copysign(np.inf, coef), coef)
        columns = {"coef": coef, "standardized_coef": coef * np.where(np.isinf(coef), 1, self._spread)}
        if self._loss.ratio_name:
            bounded = np.where(np.isinf(coef), coef, coef.clip(-700, 700))
            columns[self._loss.ratio_name] = np.exp(bounded, dtype=np.float64)
        columns |= {"inclusion": self.inclusion_} if hasattr(self, "inclusion_") else {}
        support = np.broadcast_to(self.support_, coef.shape)
        row, feature = np.nonzero(support)
        variants = len(self._variants["id"]) if hasattr(self, "_variants") else coef.shape[1]
        order = np.lexsort((-np.abs(columns["standardized_coef"][support]), feature >= variants, row))
        row, feature = row[order], feature[order]
        table = self._feature_table(row, feature).set_index("feature")
        if self._names is None:
            table.index = pd.Index([f"x{j}" for j in feature], name="feature")
        if variants < coef.shape[1]:
            table.insert(self.coef_.ndim - 1, "kind", np.where(feature < variants, "variant", "covariate"))
        if compared := getattr(self, "_compared_with", None):
            table["reference"] = [compared.get(name) for name in table.index]
        columns |= self._summary_columns()
        shown = {name: np.broadcast_to(values, coef.shape)[row, feature] for name, values in columns.items()}
        return table.assign(**shown)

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
        if isinstance(X, Checked) and X._names is not None:
            fitted |= cohorts.remember(X)
        if not (isinstance(X, Checked) and X._has_alleles):
            del fitted["_fill"]
        if "path_" in fitted:
            shape, found = fitted["support_"].shape, fingerprints(X)
            fitted["path_"] = dataclasses.replace(
                fitted["path_"],
                _fill=fitted["_fill"].reshape(shape) if "_fill" in fitted else None,
                _fingerprints=None if found is None or "_levels" in fitted else np.array(found, np.uint32),
            )
        header = np.empty((0, X.shape[1])) if isinstance(X, Checked) else _header(X)
        validate_data(self, header, skip_check_array=True)
        names = fitted.pop("feature_names_in_", None)
        for name in vars(self).get("_fitted", ()):
            self.__dict__.pop(name, None)
        named = {} if names is None else {"feature_names_in_": names}
        self.__dict__.update(fitted | named, _fitted=tuple(fitted))
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "coef_" in state and "_fitted" not in state:  # Before 0.3.0. The exceptions are scikit-learn's.
            theirs = "_skl", "_metadata", "n_features_in_", "feature_names_in_"
            ours = (name for name in state if not name.startswith(theirs))
            state = state | {"_fitted": tuple(name for name in ours if "_" in (name[0], name[-1]))}
        super().__setstate__(state)

    def _scored(
        self, X: Any, y: Any, sample_weight: Any, offset: Any = None
    ) -> tuple[Dataset, dict[str, Any]]:
        """The arguments of `score`, read as those of `fit` are."""
        check_is_fitted(self)
        names = getattr(self, "_target_names", None)
        y = y if names is None else in_target_order(y, pd.DataFrame(columns=names))
        return read_scored(X, y, sample_weight, self._outcome, offset)

    def _linear_predictor(self, X: Any, absent: str = "error", offset: Any = None) -> np.ndarray:
        check_is_fitted(self)
        linear, exposures = self._product(X, absent) + self.intercept_, self._outcome.exposures
        if offset is None and self._has_offset:
            counts = self._outcome is outcomes.COUNTS
            raise ValueError(
                f"The model was fitted with an offset. Pass offset{' for counts' * counts}, or offset=0 "
                f"{'for rates' if exposures else 'to leave it out'}. In a scikit-learn search, call "
                "sklearn.set_config(enable_metadata_routing=True) and use "
                "model.set_fit_request(offset=True).set_score_request(offset=True)."
            )
        offset = read_offset(X, offset, len(linear), exposures)
        return linear if offset is None else (linear.T + offset.T).T

    def _product(self, X: Any, absent: str) -> np.ndarray:
        check_choice("absent", absent, ("error", "mean"))
        if isinstance(X, Genotypes) and hasattr(self, "_variants"):
            return cohorts.score(self, X, absent == "mean")
        X, fitted = as_pandas(X), getattr(self, "feature_names_in_", None)
        if index_of(X) is not None and not is_frame(X) and len(X) == self.n_features_in_ > 1:
            X = X.to_frame().T.infer_objects()  # One row, as `X.iloc[0]` gives it.
        names = column_names(X)
        check_columns(names, fitted)
        if names is not None or is_frame(X):  # Wrong names explain wrong values, so they come first.
            named = not isinstance(X, Genotypes) or fitted is not None
            validate_data(self, _header(X) if named else X, skip_check_array=True, reset=False)
        matrix = encode(X, vars(self))
        if names is None and not is_frame(X):
            validate_data(self, matrix, skip_check_array=True, reset=False)
        if isinstance(X, Genotypes):
            X._require_covariates()
        return precise_product(matrix, self.coef_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(cohorts.OnGenotypes, RegressorMixin):
    """What a `LinearModel` of one or many numeric targets adds."""

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """Predictions for the rows of X: (rows,), or (rows, T).

        After a fit with an `offset` it needs one. A variant that genotypes X lack counts as its training mean
        in everyone. If such variants carry over 5% of the prediction, that takes `absent="mean"`.
        """
        return self._loss.mean(self._linear_predictor(X, absent, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R² on these rows, or for counts, amounts and quantiles the share of the loss that is explained.

        With many targets it is their mean.
        """
        dataset, _ = self._scored(X, y, sample_weight, offset)
        predictions = self.predict(dataset.X, offset=dataset.offset)
        metric, arrays = default_metric(self._loss), (dataset.y, predictions, dataset.weights)
        columns = (np.reshape(array, (len(predictions), -1)).T for array in arrays)
        scores = [
            metric(y[w > 0], fit[w > 0], sample_weight=w[w > 0]) for y, fit, w in zip(*columns, strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self._outcome.exposures
        return tags


def _header(X: Any) -> Any:
    """What scikit-learn should read the names of X from. Not all its versions know every kind of frame."""
    names = column_names(X)
    return X if names is None or isinstance(X, pd.DataFrame) else pd.DataFrame(columns=names)
