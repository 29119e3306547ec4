"""The debiased lasso as a scikit-learn estimator."""

import math
import numbers
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.arguments import check_choice
from sparsejax.core.device.memory import fits_on_device
from sparsejax.core.lanes import progress_span, take
from sparsejax.core.loss import Loss
from sparsejax.core.solver import require_resident
from sparsejax.data.summary import Summary
from sparsejax.data.tables import records_as_frame
from sparsejax.estimators.common.model import LinearModel, options
from sparsejax.estimators.common.uncertainty import WithIntervals
from sparsejax.estimators.lasso import Lasso
from sparsejax.estimators.logistic import LogisticLasso
from sparsejax.inference.debiasing import debias
from sparsejax.losses import LOSSES
from sparsejax.tuning.folds import relatives

OF_THE_LASSO = ("alpha_", "path_", "n_iter_")


@options
class DebiasedLasso(WithIntervals, LinearModel):
    """An estimate, a confidence interval and a p-value for every feature, even with more features than rows.

    It fits a lasso, and then undoes the shrinkage of each coefficient in turn. That is sound if the effects
    are few beside the rows. With four rows or more for each column it assumes no such thing, and for numbers
    it is then least squares.

    Args:
        loss: "squared" for numbers, or "logistic" for two classes.
        fdr: the false discovery rate of `support_`, between 0 and 1.
        alpha: the lasso's penalty, on standardised columns. None chooses it by cross-validation.
        random_state: seeds the folds.
        dtype: "float32" or "float64". None debiases in float64.

    Attributes:
        coef_: (D,) the debiased estimates, in your units; (T, D) for T targets. Each is noisy and none is
            exactly 0, so `predict` and `score` use `lasso_` instead.
        standard_errors_: those of `coef_`. A column that the others span has an infinite one.
        p_values_: two-sided, for no effect of a feature given all the others. They are not adjusted.
        support_: a mask of the features that Benjamini and Hochberg's rule finds at `fdr`, and the kept ones.
        lasso_: the fitted `Lasso` or `LogisticLasso`.
        classes_: for "logistic", the two labels. The coefficients are log-odds of the second.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 300, effects=3, seed=0)
    >>> model = sj.DebiasedLasso().fit(X, y)
    >>> bool((model.p_values_[coef != 0] < 1e-6).all()), model.intervals().shape
    (True, (300, 2))
    """

    loss: str = "squared"
    fdr: float = 0.05
    _: KW_ONLY
    alpha: Any = None
    keep: Any = None
    fit_intercept: bool = True
    weights: str = "auto"
    cv: Any = 5
    random_state: Any = 0
    dtype: Any = None
    progress: bool = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Fit the lasso, and debias it. The arguments are as for `Lasso.fit`, but X must have rows.

        Rows that share a label in `groups`, or a family in genotypes, stay in one fold. Their errors may be
        related, and the standard errors allow for that.
        """
        X = records_as_frame(X)
        method, dataset, fitted = self._draft(X, y, sample_weight, groups=groups, offset=offset)
        dtype = method._dtypes(dataset.X)[-1]
        if not fits_on_device(math.prod(dataset.X.shape) * dtype.itemsize):  # Refuse it before the lasso.
            with method._placed(dataset, dtype, type(self).__name__) as data:
                require_resident(data)
        lasso = self._lasso().fit(X, y, sample_weight, groups, offset=offset)
        points, found = zip(np.atleast_2d(lasso.coef_), np.atleast_1d(lasso.intercept_), strict=True), []
        with method._placed(dataset, dtype, type(self).__name__) as data:
            if not data.design.has_columns:
                raise ValueError(
                    "Each column of X is read, and the operator is too large for that. Use Lasso."
                )
            for target, point in enumerate(points):
                with progress_span(target / len(data.y), (target + 1) / len(data.y)):
                    found.append(debias(data, target, *point, relatives(dataset, 2)))
            fill = data.batch().column_means()

        estimates = jax.tree.map(lambda *fields: np.array(fields), *found)
        by_target = {
            "coef_": estimates.coef,
            "intercept_": estimates.intercept,
            "standard_errors_": estimates.errors,
            "p_values_": estimates.p_values,
            "support_": np.array([own.discoveries(self.fdr, data.kept) for own in found]),
        }
        fitted |= by_target if data.target_shape else take(by_target, 0)
        fitted |= {name: getattr(lasso, name) for name in (*OF_THE_LASSO, "_spread")}
        return self._store(X, fitted | {"lasso_": lasso, "_degrees": estimates.degrees, "_fill": fill})

    def predict(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The lasso's predictions."""
        return self._fitted_lasso.predict(X, offset=offset, absent=absent)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any, *, offset: Any = None, absent: str = "error") -> np.ndarray:
        """The lasso's (rows, 2) probabilities, in the order of `classes_`."""
        return self._fitted_lasso.predict_proba(X, offset=offset, absent=absent)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The lasso's R², or its accuracy."""
        return self._fitted_lasso.score(X, y, sample_weight, offset=offset)

    @property
    def variants_(self) -> pd.DataFrame:
        """After a fit on genotypes, each coefficient's variant."""
        return self._fitted_lasso.variants_

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's confidence interval: a row for each feature, with `lower` and `upper`."""
        return super().intervals(level)

    def summary(self) -> pd.DataFrame:
        """The features of `support_`, each with its `standard_error`, 95% interval and `p_value`."""
        table = super().summary()
        return table.assign(log_odds_of=self.classes_[1]) if hasattr(self, "classes_") else table

    def _summary_columns(self) -> dict[str, np.ndarray]:
        bounds = {name: end.to_numpy().reshape(self.coef_.shape) for name, end in self.intervals().items()}
        return {"standard_error": self.standard_errors_, **bounds, "p_value": self.p_values_}

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        coef, errors = (np.atleast_2d(field)[target] for field in (self.coef_, self.standard_errors_))
        return coef + stdtrit(self._degrees[target], shares[:, None]) * errors

    @property
    def _loss(self) -> Loss:
        return LOSSES[self.loss]

    @property
    def _fitted_lasso(self) -> Any:
        check_is_fitted(self)
        return self.lasso_

    def _lasso(self) -> Any:
        shared = {
            name: value for name, value in self.get_params(False).items() if name not in ("loss", "fdr")
        }
        lasso: Any = (LogisticLasso if self.loss == "logistic" else Lasso)(standardize=True, **shared)
        lasso._needs_references = True  # With an indicator for every level, none has an effect of its own.
        return lasso

    def _draft(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Any:
        """The lasso's, once the options and the data are known to suit."""
        check_choice("loss", self.loss, ("squared", "logistic"))
        if not (isinstance(self.fdr, numbers.Real) and 0 < float(self.fdr) < 1):
            raise ValueError(f"fdr is {self.fdr!r}. Pass a number between 0 and 1, such as 0.05.")
        if isinstance(X, Summary):
            raise ValueError("Summary statistics have no rows to judge the noise by. Pass X and y.")
        method, dataset, fitted = self._lasso()._draft(X, y, sample_weight, **by_row)
        if (count := len(fitted.get("classes_", ()))) > 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {count} classes. Compare two at a time."
            )
        return method, dataset, fitted

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(self._lasso())
        if tags.classifier_tags:
            tags.classifier_tags.multi_class = False
        return tags
