"""The Variational Garrote as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.placing import multiply
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.driver import Job
from sparsejax.core.lanes import take
from sparsejax.data.dataset import Dataset
from sparsejax.engines.posterior.stepwise import InclusionOdds
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.effects import Effects, describe_effects, effect_attributes, plain_variance
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating, TunedEstimator
from sparsejax.estimators.common.uncertainty import WithSets, each_problem
from sparsejax.losses.working import working_problem
from sparsejax.solvers.garrote import Garrote
from sparsejax.solvers.polygenic import background_jobs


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
        return Garrote(self._grid, *self._limits, getattr(self, "noise_variance", None), self.gamma_offset)

    def _jobs(self, data: Data) -> list[Job]:
        solver = self._solver_for(data)
        jobs, self._backgrounds = background_jobs(solver, data, self.polygenic, self.gamma_offset)
        return jobs

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        effects = [self._effects(batch, take(point, target)) for target, batch, _ in each_problem(data)]
        return effect_attributes(effects)

    def _effects(self, batch: Batch, point: Any) -> Effects:
        """The evidence is that of least squares, with a background whitened and a log-loss approximated."""
        (target,), judged, working, noise = batch.targets, batch, None, 0.0
        if self._backgrounds and target in self._backgrounds.found:
            judged, working = self._backgrounds.whitened(target), self._backgrounds.found[target].working
        elif not batch.data.loss.quadratic:
            coef = pad_to(point.coef, batch.design.shape[1:])
            linear = np.asarray(multiply(batch.design, coef, batch.first.mean), float)
            linear = linear + point.intercept + coef @ np.asarray(batch.data.origin, float)
            working = working_problem(batch.data, target, linear)
            judged = working.data.batch()
        if working is not None:
            # Where classes nearly separate, the curvature alone would hide a clear effect.
            noise = plain_variance(judged.first, min(1, 2 * working.dispersion) / working.curvature)
        elif getattr(self, "noise_variance", None) is not None:
            noise = plain_variance(judged.first, point.noise_variance)
        offset = batch.data.per_feature("gamma_offset", self.gamma_offset, 0)
        return describe_effects(batch, judged, InclusionOdds.of(judged.first, offset, noise=noise), point)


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
