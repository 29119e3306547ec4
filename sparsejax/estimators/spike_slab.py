"""Spike-and-slab regression as a scikit-learn estimator."""

import numbers
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.estimators.base import Regressor, options
from sparsejax.estimators.inputs import require
from sparsejax.estimators.tuned import IterativeEstimator
from sparsejax.solvers.averaging import Averaging
from sparsejax.solvers.spike_slab import PairedMeanField, SpikeSlabPath
from sparsejax.tuning.cross_validation import Fits, eligible


@options
class SpikeSlab(Regressor, IterativeEstimator):
    """Bayesian variable selection: the probability that each feature belongs, and three models from it.

    Args:
        method: "exact" enumerates all models, for up to 25 free features. "mean_field" is `spike_slab_path`.
            "em" searches for the best model and looks only around it. "auto" is exact for up to 20 features
            that are not kept, and mean field beyond; with `g`, exact up to 25 and EM beyond.
        gamma: the prior log-odds that a feature belongs; more negative is sparser. None chooses it.
        slab_variance: σ_w²: effects have prior variance σ²σ_w², in the units of X. None learns it.
        g: use Zellner's g-prior in place of the slab. It ignores the units of X; N is the usual value.
        threshold: `support_` holds the features whose inclusion is above this.
        gammas: the values to choose among. By default, 20 from sparse to dense.
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error, or
            "evidence" for the highest marginal likelihood (in mean field, its bound), which needs no folds.
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one pair.
        random_state: seeds the folds.
        noise_variance: σ². If None, mean field learns it and the other methods integrate it out.
        keep: names or positions of columns that are always in the model.
        dtype: "float32" or "float64". By default float32, unless X needs more.
        progress: whether a long fit shows a progress bar.

    The other arguments are those of `spike_slab_path`. `init`, `tol` and `max_steps` are for mean field.

    Attributes:
        coef_: (D,) or (T, D), the average over models. Entries outside `support_` are small, not zero.
        intercept_: a number, or (T,).
        inclusion_: each feature's posterior probability. Only "exact" shares it among correlated columns.
        support_: the median model: a mask, true where `inclusion_` is above `threshold`.
        map_support_: the most probable model found. No single change improves its exact posterior.
        gamma_, slab_variance_, noise_variance_: the values used or learnt. Under `g` the slab's is 0.
        method_: the method that ran.
        path_: the fits on all rows at every γ, in NumPy arrays.
        scores_: each point's held-out squared error, or minus its log evidence.
        scores_se_: its standard error. Both are None if `gamma` was given.

    >>> import sparsejax as sj
    >>> X, y, _ = sj.datasets.make_regression(100, 4, effects=[1, 0, 0, 1])
    >>> sj.SpikeSlab(gamma=-1.0).fit(X, y).map_support_
    array([ True, False, False,  True])
    """

    _tuned = "gamma"
    _denser = 1
    _more_rules = ("evidence",)
    _counts_rows = True

    method: str = "auto"
    gamma: Any = None
    slab_variance: Any = None
    g: Any = None
    threshold: float = 0.5
    _: KW_ONLY
    gammas: Any = None
    noise_variance: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 2000

    def _solver(self, grid: np.ndarray | None) -> Averaging:
        for name in ("gammas", "gamma_offset"):
            require(name, getattr(self, name), np.isfinite, "Pass finite log-odds; -1000 excludes a feature.")
        for name in ("slab_variance", "g", "noise_variance"):
            require(name, getattr(self, name), lambda v: np.isfinite(v) & (v > 0), "Pass a positive number.")
        if not (isinstance(self.threshold, numbers.Real) and 0 <= self.threshold < 1):
            raise ValueError(
                f"threshold is {self.threshold!r}. Pass a probability of at least 0 and below 1."
            )
        shared = (*self._limits(), self.noise_variance, self.gamma_offset)
        mean_field = PairedMeanField(self.gammas if grid is None else grid, *shared, self.slab_variance)
        return Averaging(self.method, self.g, mean_field)

    def _scores(self, fits: Fits, data: Data, rule: str) -> tuple[np.ndarray, np.ndarray]:
        if rule != "evidence":
            return super()._scores(fits, data, rule)
        evidence = fits.path.elbo if isinstance(fits.path, SpikeSlabPath) else fits.path.log_evidence
        return np.where(eligible(fits), -evidence, np.inf), np.zeros_like(evidence)

    def _present(self, point: Any) -> dict[str, Any]:
        names = ("slab_variance", "noise_variance", "map_support")
        fitted = {f"{name}_": getattr(point, name) for name in names if hasattr(point, name)}
        return super()._present(point) | fitted | {"support_": point.inclusion > self.threshold}

    def _choose(self, fits: Fits, data: Data, rule: str | None) -> dict[str, Any]:
        fitted, solver = super()._choose(fits, data, rule), self._solver(None)
        if "map_support_" not in fitted:  # Mean field has none, and it is wanted only at the chosen γ.
            gammas, slab_variance = np.atleast_1d(fitted["gamma_"], fitted["slab_variance_"])
            models = solver.best_models(data, gammas, slab_variance, np.atleast_2d(fitted["inclusion_"]))
            fitted["map_support_"] = models.reshape(fitted["support_"].shape)
        return fitted | {"method_": solver.method_for(data)}
