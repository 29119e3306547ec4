"""Passing on the selected columns, as a step of a scikit-learn pipeline."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsejax.core.device.memory import require_memory
from sparsejax.data.columns import check_columns
from sparsejax.data.levels import encode, source_columns
from sparsejax.data.tables import as_numbers, as_pandas, column_names, records_as_frame
from sparsejax.estimators.common import cohorts
from sparsejax.estimators.common.model import LinearModel, options
from sparsejax.genetics.genotypes import Genotypes


class Selector(SelectorMixin):
    """`transform`, `get_support` and `get_feature_names_out` for the `support_` of a fitted `LinearModel`."""

    @property
    def _model(self) -> Any:
        return self

    def transform(self, X: Any) -> Any:
        """The selected columns of X, or of a text column its selected indicators.

        Genotypes stay packed, and their variants are found by id.
        """
        X, mask, model = records_as_frame(X), self._get_support_mask(), self._model
        if hasattr(model, "_levels"):
            X = as_pandas(X)
            if (names := column_names(X)) is not None:
                check_columns(names, getattr(self, "feature_names_in_", None))
            validate_data(self, X, skip_check_array=True, reset=False)
            return _selected_indicators(X, model, mask)
        if not (isinstance(X, Genotypes) and hasattr(model, "_variants")):
            return super().transform(as_numbers(X) if np.ma.isMaskedArray(X) else X)
        return X[:, cohorts.selected_columns(model, X)]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the selected columns, or of the selected indicators of text columns."""
        mask = self._get_support_mask()
        if hasattr(self._model, "_encoded_names"):
            return self._model._encoded_names[mask]
        return super().get_feature_names_out(input_features)

    def get_metadata_routing(self) -> Any:
        """What `fit` asks scikit-learn for: whatever its estimator does, unless it was told otherwise."""
        routing = super().get_metadata_routing()
        for name, alias in get_routing_for_object(self.estimator).fit.requests.items():
            if routing.fit.requests.get(name) is None:
                routing.fit.add_request(param=name, alias=alias)
        return routing

    def _get_support_mask(self) -> np.ndarray:
        """What `transform` keeps: the features selected for any target."""
        check_is_fitted(self)
        return np.asarray(np.atleast_2d(self._model.support_).any(axis=0))

    def _adopt(self, model: LinearModel, **fitted: Any) -> Self:
        """Replace any earlier fit by these attributes, and the model's support and columns."""
        self.__dict__.pop("feature_names_in_", None)
        shared = ("support_", "weights_", "n_features_in_", "feature_names_in_")
        self.__dict__.update(fitted, **{name: vars(model)[name] for name in shared if name in vars(model)})
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags


def _selected_indicators(X: pd.DataFrame, model: Any, mask: np.ndarray) -> pd.DataFrame:
    """The selected features of a frame with categories. Its other columns are passed on as they are."""
    chosen, sources = encode(X, vars(model))[:, mask], source_columns(model._levels, len(mask))[mask]
    require_memory(len(X) * len(sources), chosen.dtype, "The selection", "Merge the rare levels.", host=True)
    columns = (chosen.toarray() if issparse(chosen) else chosen).T
    table = {
        name: column.astype(np.int8) if source in model._levels else X.iloc[:, source].array
        for name, source, column in zip(model._encoded_names[mask], sources, columns, strict=True)
    }
    return pd.DataFrame(table, X.index)


@options
class SelectSupport(Selector, BaseEstimator):
    """A pipeline step that passes on exactly the features in an estimator's `support_`.

    scikit-learn's `SelectFromModel` goes by the size of `coef_` instead, which keeps too many wherever the
    other coefficients are small but not zero, as the garrote's are.

    Args:
        estimator: any estimator of this package. A copy is fitted. To use one that is fitted already, wrap
            it in `sklearn.frozen.FrozenEstimator`.

    Attributes:
        estimator_: the fitted copy.
        support_: its mask, (D,) or (T, D). A text column has an entry for each of its indicators. With many
            targets, a feature is passed on if any of them selects it.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> sj.SelectSupport(sj.VariationalGarrote()).fit_transform(X, y).shape
    (100, 3)
    """

    estimator: Any

    # So that `set_fit_request` knows the arguments that `fit` only passes on.
    __metadata_request__fit = dict.fromkeys(("groups", "offset", "strata", "entry"))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **by_row: Any) -> Self:
        """Fit the estimator. All arguments are its own, such as `groups` and `offset`."""
        frozen = isinstance(self.estimator, FrozenEstimator)
        model = self.estimator.estimator if frozen else self.estimator
        if not isinstance(model, LinearModel):
            raise TypeError(
                f"estimator is {model!r}. Pass one such as sj.VariationalGarrote(). sj.Knockoffs is a "
                "selector already, and scikit-learn's estimators go in its SelectFromModel."
            )
        model = model if frozen else clone(model).fit(X, y, sample_weight, **by_row)
        check_is_fitted(model)
        return self._adopt(model, estimator_=model)

    @property
    def _model(self) -> Any:
        return self.estimator_
