"""The Variational Garrote as a scikit-learn estimator."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

import jax
import numpy as np

from sparsejax.core.batch import Batch, Data, solve_padded
from sparsejax.core.designs.placing import multiply
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.families import FAMILIES
from sparsejax.core.families.working import working_problem
from sparsejax.core.lanes import take
from sparsejax.data.values import require
from sparsejax.engines.mean_field.grid import SMALL_DESIGN
from sparsejax.engines.posterior.stepwise import Evidence
from sparsejax.estimators.common.background import WithBackground
from sparsejax.estimators.common.base import Regressor, options
from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.effects import Effects, describe_effects, effect_attributes, plain_variance
from sparsejax.estimators.common.tuned import IterativeEstimator
from sparsejax.estimators.common.uncertainty import WithSets, each_problem
from sparsejax.solvers.background import Rival
from sparsejax.solvers.garrote import Garrote

LARGE_DESIGN, MANY_FEATURES = 2**26, 8192  # From here on, tuning on all columns takes tens of seconds.


@options
class GarroteEstimator(WithSets, WithBackground, IterativeEstimator):
    """What the garrote's estimators share, whatever their loss."""

    _tuned = "gamma"
    _denser = 1

    gamma: Any = None
    _: KW_ONLY
    gammas: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 2000

    def _garrote(self, grid: np.ndarray | None, noise_variance: Any) -> Garrote:
        require("gammas", self.gammas, np.isfinite, "Pass finite log-odds.")
        require(
            "gamma_offset", self.gamma_offset, np.isfinite, "Pass finite log-odds; -1000 excludes a feature."
        )
        return Garrote(
            self.gammas if grid is None else grid, *self._limits(), noise_variance, self.gamma_offset
        )

    def _rival(self, solver: Garrote) -> Rival:
        def selections(batch: Batch) -> np.ndarray:
            """At the γ where useless features begin to pay. Least squares stands in for any other loss."""
            batch = dataclasses.replace(
                batch, data=dataclasses.replace(batch.data, family=FAMILIES["squared"])
            )
            gamma = np.full((1, 1), -np.log1p(batch.first.free.sum()), batch.design.dtype)
            path = jax.device_get(
                solve_padded(dataclasses.replace(solver, init=None, max_size=None), batch, gamma)[0]
            )
            return np.flatnonzero(path.support[0, 0] & batch.first.free & path.converged[0, 0])

        return selections

    def _without_dense_search(self, solver: Garrote, data: Data) -> Garrote:
        return dataclasses.replace(solver, restarts=False) if data.design.entries > SMALL_DESIGN else solver

    def _needs_candidates(self, data: Data) -> bool:
        large = data.design.entries >= LARGE_DESIGN and data.shape[1] >= MANY_FEATURES
        return large and self.gamma is None and self._has_default_grid

    def _remember(self, point: Any, data: Data) -> dict[str, Any]:
        return effect_attributes(
            [self._effects(batch, take(point, target)) for target, batch, _ in each_problem(data)]
        )

    def _effects(self, batch: Batch, point: Any) -> Effects:
        """The evidence is that of least squares, with a background whitened and a log-loss approximated."""
        (target,), judged, working, noise = batch.targets, batch, None, 0.0
        if self._backgrounds and target in self._backgrounds.found:
            judged, working = self._backgrounds.whitened(target), self._backgrounds.found[target].working
        elif not batch.data.family.quadratic:
            coef = pad_to(point.coef, batch.design.shape[1:])
            linear = np.asarray(multiply(batch.design, coef, batch.first.mean), float)
            working = working_problem(
                batch.data, target, linear + point.intercept + coef @ np.asarray(batch.data.origin, float)
            )
            judged = working.data.batch()
        if (
            working is not None
        ):  # Where classes nearly separate, the curvature alone would hide a clear effect.
            noise = plain_variance(judged.first, min(1, 2 * working.dispersion) / working.curvature)
        elif getattr(self, "noise_variance", None) is not None:
            noise = plain_variance(judged.first, point.noise_variance)
        offset = batch.per_feature("gamma_offset", self.gamma_offset, 0)
        return describe_effects(batch, judged, Evidence.of(judged.first, offset, noise=noise), point)


@options
class VariationalGarrote(Regressor, GarroteEstimator):
    """Sparse regression by the Variational Garrote, tuned by cross-validation unless `gamma` is given.

    Args:
        gamma: the prior log-odds that a feature belongs; more negative is sparser. None chooses it.
        gammas: the values to choose among. By default, from sparse to dense until the held-out loss has
            turned.
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error.
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one pair.
        random_state: seeds the folds.
        scoring: the name of a scikit-learn scorer, such as "r2", to judge the folds by. `scores_` is minus
            it.
        polygenic: whether every feature also has a small effect, of a size that is learnt. With "auto", the
            data decide. `coef_` then holds both parts, and `support_` the large effects. False is the
            published method.
        keep: names or positions of columns that are always in the model.
        dtype: "float32" or "float64". By default float32, unless X needs more.
        progress: whether a long fit shows a progress bar.

    The other arguments are those of `garrote_path`.

    Attributes:
        coef_: (D,) or (T, D), the mean effects. Those outside `support_` are small, not zero.
        intercept_: a number, or (T,).
        support_: a mask with one feature for each effect that was found.
        inclusion_: the probability of an effect at each feature. The garrote's m is in `path_.inclusion`.
        n_samples_: how many rows were used.
        gamma_: the value used, and select_: the rule that chose it.
        background_share_: the small effects' share of the variance of y, or 0 if there are none.
        path_: the result of `garrote_path` on all rows, in NumPy arrays.
        scores_: the held-out squared error of each point; infinite where a fold has no solution.
        scores_se_: its standard error. Both are None if `gamma` was given.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> model = sj.VariationalGarrote().fit(X, y)
    >>> bool((model.support_ == (coef != 0)).all())
    True
    """

    _: KW_ONLY
    noise_variance: Any = None

    def _solver(self, grid: np.ndarray | None) -> Garrote:
        require(
            "noise_variance",
            self.noise_variance,
            lambda v: np.isfinite(v) & (v > 0),
            "Pass a positive number.",
        )
        return self._garrote(grid, self.noise_variance)


@options
class LogisticGarrote(Classifier, GarroteEstimator):
    """The garrote for cases and controls, or any two labels. The coefficients are log-odds of `classes_[1]`.

    Cross-validation uses stratified folds and the log-loss. The arguments and attributes are those of
    `VariationalGarrote` with the same names.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(300, 50, effects=3, seed=0)
    >>> bool((sj.LogisticGarrote(-6.0).fit(X, y > 0).support_ == (coef != 0)).all())
    True
    """

    _most_classes = 2

    def _solver(self, grid: np.ndarray | None) -> Garrote:
        return self._garrote(grid, None)
