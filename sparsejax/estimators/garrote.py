"""The Variational Garrote as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

from sparsejax.core.batch import Data
from sparsejax.core.driver import Job
from sparsejax.data.dataset import Dataset
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating, TunedEstimator
from sparsejax.estimators.common.uncertainty import WithSets
from sparsejax.inference.garrote import garrote_effects, garrote_jobs
from sparsejax.inference.polygenic import backgrounds_of
from sparsejax.solvers.garrote import Garrote


@options
class GarroteOptions(WithSets, Iterating):
    """What the garrote's estimators share, whatever their loss. It goes with a `TunedEstimator`.

    Args:
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error.

    Attributes:
        coef_: (D,) or (T, D), the mean effects. Those outside `support_` are small, and need not be zero.
        support_: a mask with one feature for each effect that was found.
        inclusion_: the probability of an effect at each feature. The garrote's m is in `path_.inclusion`.
        path_: the result of `garrote_path` on all rows, in NumPy arrays.
        scores_: the held-out loss of each point; infinite where a fold has no solution.
    """

    _tuned = "gamma"

    gamma: Any = None
    _: KW_ONLY
    polygenic: bool | str = "auto"
    gammas: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 2000

    def _solver(self) -> Garrote:
        prior = getattr(self, "noise_variance", None), self.gamma_offset
        return Garrote(self._grid, *self._limits, *prior, search=self._search if self.gamma is None else None)

    def _jobs(self, data: Data) -> list[Job]:
        self._backgrounds = backgrounds_of(data, self.polygenic, self._search, self.gamma_offset)
        return garrote_jobs(self._solver_for(data), data, self._backgrounds)

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        is_given = self.gamma is not None
        return garrote_effects(self._solver(), data, self._backgrounds, self._search, point, is_given)


@options
class VariationalGarrote(Regressor, GarroteOptions, TunedEstimator):
    """Sparse regression by the Variational Garrote, tuned by cross-validation unless `gamma` is given.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.VariationalGarrote().fit(X, y)
    >>> bool((model.support_ == (coef != 0)).all())
    True
    """

    _: KW_ONLY
    noise_variance: Any = None


@options
class LogisticGarrote(Classifier, GarroteOptions, TunedEstimator):
    """The garrote for cases and controls, or any two labels. The coefficients are log-odds of `classes_[1]`.

    Cross-validation uses stratified folds and the log-loss.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(300, 50, effects=3, seed=0)
    >>> bool((sj.LogisticGarrote(-6.0).fit(X, y > 0).support_ == (coef != 0)).all())
    True
    """

    _most_classes = 2

    def _check_outcome(self, dataset: Dataset) -> None:
        if dataset.offset is not None:
            raise ValueError(
                "The logistic garrote takes no offset. Pass it as a kept column, or use LogisticLasso."
            )
        super()._check_outcome(dataset)
