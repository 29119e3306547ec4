"""Spike-and-slab regression as a scikit-learn estimator."""

import numbers
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sparsejax.core.batch import Batch, Data, each_problem
from sparsejax.core.lanes import take
from sparsejax.data.dataset import Dataset
from sparsejax.engines.posterior.credible_sets import Ranking
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.tuned import Iterating, TunedEstimator
from sparsejax.estimators.common.uncertainty import (
    WithIntervals,
    WithSets,
    seed_words,
)
from sparsejax.inference import states
from sparsejax.inference.effects import EffectFinder, Effects, effect_attributes
from sparsejax.inference.intervals import kept_posterior
from sparsejax.solvers.averaging import Averaging
from sparsejax.solvers.sampling import Sampler
from sparsejax.solvers.spike_slab import PairedMeanField
from sparsejax.tuning.selection import Selection


@options
class SpikeSlab(WithSets, WithIntervals, Regressor, Iterating, TunedEstimator):
    """Bayesian variable selection: the probability that each feature belongs, and three models from it.

    Args:
        method: "exact" enumerates all models, for up to 25 free features. "mean_field" is `spike_slab_path`.
            "em" searches for the best model and looks only around it. "sample" is `sample_spike_slab`, the
            true posterior at any size. "auto" is exact for up to 20 features that are not kept, and mean
            field beyond; with `g`, exact up to 25 and EM beyond.
        gamma: the prior log-odds that a feature belongs; more negative is sparser. None chooses it,
            or for "sample" integrates it out.
        slab_variance: σ_w²: effects have prior variance σ²σ_w², in the units of X. None learns it.
        standardize: whether the slab is on the effect of one standard deviation of each column. None is on
            if the slab is learnt; `standardize_` records it.
        g: use Zellner's g-prior in place of the slab. It ignores the units of X; N is the usual value.
        threshold: `support_` holds the features whose inclusion is above this.
        gammas: the values to choose among. By default, 20 from sparse to dense.
        select: "cv" for the lowest held-out error, "cv_1se" for the sparsest within one standard error, or
            "evidence" for the highest marginal likelihood (in mean field, its bound), which needs no folds.
        chains: for "sample". Chains that disagree give a `ConvergenceWarning`.
        draws: for each chain. None runs until `inclusion_se_` is at most 0.01, or for 40,000 draws.
        noise_variance: σ². If None, mean field learns it and the other methods integrate it out.

    Attributes:
        coef_: (D,) or (T, D), the average over models. Entries outside `support_` are small, not zero.
        inclusion_: each feature's posterior probability.
        inclusion_se_: for "sample", its Monte Carlo error.
        support_: the median model: a mask, true where `inclusion_` is above `threshold`. For mean field and
            EM, one feature for each effect that is so probable.
        map_support_: the most probable model found. No single change improves its exact posterior.
        slab_variance_: the value used or learnt; 0 under `g`.
        noise_variance_: the value used or learnt.
        method_: the method that ran.
        path_: the fits on all rows at every γ, in NumPy arrays.
        scores_: each point's held-out squared error, or minus its log evidence.

    >>> import sparsejax as sj
    >>> X, y, _ = sj.datasets.make_regression(100, 4, effects=[1, 0, 0, 1])
    >>> sj.SpikeSlab(gamma=-1.0).fit(X, y).map_support_
    array([ True, False, False,  True])
    """

    _tuned = "gamma"
    _rules = ("evidence",)

    method: str = "auto"
    gamma: Any = None
    slab_variance: Any = None
    g: Any = None
    threshold: float = 0.5
    _: KW_ONLY
    gammas: Any = None
    standardize: bool | None = None
    noise_variance: Any = None
    gamma_offset: Any = None
    tol: float = 1e-3
    max_steps: int = 2000
    chains: int = 8
    draws: int | None = None

    def _selection(self, dataset: Dataset) -> Selection:
        if self.method != "sample" and self.draws is not None:
            raise ValueError("Only the sampler takes draws. Drop it, or pass method='sample'.")
        if self.method == "sample" and (
            self.gammas is not None or self.select != "cv" or self.scoring is not None
        ):
            raise ValueError(
                "The sampler integrates γ out, and chooses nothing. Drop gammas, select and scoring."
            )
        return Selection() if self.method == "sample" and self.gamma is None else super()._selection(dataset)

    def _solver(self) -> Averaging | Sampler:
        averaging = self._averaging()
        if self.method != "sample":
            return averaging
        prior = self.gamma, self.slab_variance, self.g, self.noise_variance, self.gamma_offset
        key = seed_words(self.random_state)
        return Sampler(key, self.chains, self.draws, *prior, self.max_size, self._standardizes)

    @property
    def _standardizes(self) -> bool:
        return self.slab_variance is None and self.g is None if self.standardize is None else self.standardize

    def _averaging(self) -> Averaging:
        if not (isinstance(self.threshold, numbers.Real) and 0 <= self.threshold < 1):
            raise ValueError(
                f"threshold is {self.threshold!r}. Pass a probability of at least 0 and below 1."
            )
        prior = self.noise_variance, self.gamma_offset, self.slab_variance, self._standardizes
        return Averaging(
            PairedMeanField(
                self._grid, *self._limits, *prior, search=self._search if self.gamma is None else None
            ),
            self.method,
            self.g,
        )

    def _describe(self, point: Any, data: Data) -> dict[str, Any]:
        solver = self._averaging()
        method = solver.method_for(data)
        fitted = {"method_": method, "gamma_": point.gammas, "standardize_": self._standardizes}
        if "map_support" not in point._attributes:  # It is wanted only at the chosen γ.
            chosen = point.gammas, point.slab_variance, point.inclusion
            fitted["map_support_"] = solver.best_models(data, *chosen)
        return fitted | {"support_": point.inclusion > self.threshold} | self._posterior(method, point, data)

    def _posterior(self, method: str, point: Any, data: Data) -> dict[str, Any]:
        """What `credible_sets` and `intervals` will need."""
        degrees = states.residual_degrees(data) + (0 if self.noise_variance is None else np.inf)
        finder = EffectFinder(data, data.per_feature("gamma_offset", self.gamma_offset, 0), self._search)
        if method == "exact":
            g = np.broadcast_to(np.asarray(0 if self.g is None else self.g, float), len(data.y))
            reduced = states.reduce(data, self.gamma_offset, self._standardizes)
            fitted = {"_reduced": reduced, "_degrees": degrees, "_g": g.copy()}
            if self.method == "auto" and all(
                x is None for x in (self.gamma, self.slab_variance, self.g, self.noise_variance)
            ):
                # The user has asked for no particular model's posterior.
                inclusion = np.array(
                    [finder.believed(batch, point.inclusion[at]) for at, batch, _ in each_problem(data)]
                )
                fitted |= {"inclusion_": inclusion, "support_": inclusion > self.threshold}
            return fitted
        if method != "sample":
            effects = [
                self._effects(finder, batch, take(point, target)) for target, batch, _ in each_problem(data)
            ]
            fitted = effect_attributes(effects, data, self.max_size, self.threshold)
            if self.threshold < 0.5:  # So low a bar admits more than one feature for an effect.
                fitted["support_"] |= fitted["inclusion_"] > self.threshold
            return fitted
        sets, kept = [], []
        for target, batch, problem in each_problem(data):
            sets.append(states.sampled_sets(batch, take(point, target)))
            kept.append(kept_posterior(problem, data.shape[1]))
        return {"_sets": sets, "_kept": kept, "_degrees": degrees}

    def _effects(self, finder: EffectFinder, batch: Batch, point: Any) -> Effects:
        """Whatever part of the prior was given holds for the probabilities too."""
        problem, width = batch.first, None
        if self.g is not None:
            width = batch.per_target("g", self.g)[0]
        elif self.slab_variance is not None:
            units = np.where(self._standardizes & (problem.spread > 0), problem.spread, 1)
            lengths = problem.scale.astype(float) / units
            width = float(point.slab_variance) * float(problem.samples) * lengths**2
        noise = None if self.noise_variance is None else point.noise_variance
        gamma = None if self.gamma is None else point.gammas
        return finder.find(batch, point, noise_variance=noise, gamma=gamma, width=width)

    def _rankings(self) -> list[list[Ranking]]:
        if not hasattr(self, "_reduced"):
            return super()._rankings()
        inclusion = np.atleast_2d(self.inclusion_)
        return [states.reduced_sets(*self._exact(at), inclusion[at]) for at in range(len(inclusion))]

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        if hasattr(self, "_kept"):
            point = self._path_of(target)
            return states.sampled_quantiles(point, self._kept[target], self._degrees[target], shares)
        if not hasattr(self, "_reduced"):
            raise ValueError("Intervals need the true posterior. Fit again with method='sample' or 'exact'.")
        quantiles = np.zeros((2, self.coef_.shape[-1]))
        found = states.reduced_quantiles(*self._exact(target), self._degrees[target], shares)
        quantiles[:, self._reduced[target]["used"]] = found
        return quantiles

    def _exact(self, target: int) -> tuple[dict[str, Any], float, dict[str, Any]]:
        """What was enumerated: the reduced problem, γ, and the rest of the prior."""
        learnt = self.gamma_, self.slab_variance_, self.noise_variance_
        gamma, slab, noise = (np.ravel(value)[target] for value in learnt)
        prior = {"g": self._g[target] or None, "slab_variance": slab or None}
        prior["noise_variance"] = noise if self._degrees[target] == np.inf else None
        return self._reduced[target], gamma, prior

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_degrees" in state:  # Before 0.4.0.dev2, a known noise added 10⁹ to them.
            state = state | {"_degrees": np.where(state["_degrees"] >= 1e9, np.inf, state["_degrees"])}
        super().__setstate__(state)
