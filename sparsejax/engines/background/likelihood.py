"""The restricted likelihood of τ, given some large effects. With ν degrees of freedom, its deviance is

    ν ln rᵀV⁻¹r + ln det V,

where the intercept, the kept columns and the large effects have been projected out of r and of V.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from sparsejax.core.problem import Problem
from sparsejax.core.spectrum import LANES, lanczos, random_signs
from sparsejax.engines.background.kinship import Kinship, Spectrum, kinship_times
from sparsejax.engines.posterior.stepwise import SubsetFit

# The largest τ, with all of K's eigenvectors and without them. The second makes the background 98% of what
# the large effects leave, and a larger one would take a long series to whiten.
LARGEST, LARGEST_BY_PRODUCTS = 5000.0, 50.0
SETTLED = 0.2


class RestrictedLikelihood(NamedTuple):
    terms: Callable[[float], tuple[float, float]]  # From τ to rᵀV⁻¹r and ln det V.
    degrees: float
    largest: float = LARGEST_BY_PRODUCTS

    def deviance(self, ratio: float) -> float:
        error, volume = self.terms(ratio)
        return self.degrees * np.log(error) + volume

    def gain(self) -> float:
        """By how much the best τ lowers the deviance."""
        return self.deviance(0) - self.deviance(self.best_ratio())

    def best_ratio(self) -> float:
        ratios = np.geomspace(1e-6, self.largest, 24)
        deviances = [self.deviance(ratio) for ratio in ratios]
        if (best := int(np.argmin(deviances))) == 0:
            return 0.0
        bounds = np.log(ratios[[best - 1, min(best + 1, len(ratios) - 1)]])
        found = minimize_scalar(
            lambda log: self.deviance(np.exp(log)), bounds=bounds, options={"xatol": 1e-3}
        )
        return float(np.exp(found.x))


def by_eigenvalues(problem: Problem, spectrum: Spectrum, large: SubsetFit) -> RestrictedLikelihood:
    """Exactly, from a whole spectrum."""
    values, vectors = np.asarray(spectrum.values, float), np.asarray(spectrum.vectors)
    rss = large.rss
    table = np.vstack([large.basis, large.residual / np.sqrt(rss)])
    rotated = (table.astype(vectors.dtype) @ vectors.T).astype(float)

    def terms(ratio: float) -> tuple[float, float]:
        gram = np.eye(len(table)) - (rotated * (ratio * values / (1 + ratio * values))) @ rotated.T
        whole, fixed = (np.linalg.slogdet(part)[1] for part in (gram, gram[:-1, :-1]))
        return rss * np.exp(whole - fixed), np.log1p(ratio * values).sum() + fixed

    # Most eigenvalues of collinear columns are tiny. τ may reach those, if the dtype has the digits.
    faint = (
        np.median(values[values > 1e3 * np.finfo(vectors.dtype).eps * values.max()]) if values.any() else 1
    )
    largest = min(max(LARGEST, LARGEST_BY_PRODUCTS / faint), max(LARGEST, 1e-7 / np.finfo(vectors.dtype).eps))
    return RestrictedLikelihood(terms, problem.degrees - len(large.members), float(largest))


def by_quadrature(
    problem: Problem, kinship: Kinship, large: SubsetFit, most_steps: int
) -> RestrictedLikelihood:
    """From products with K alone, by stochastic Lanczos quadrature (Ubaru, Chen and Saad, 2017).

    Both terms are sums over K's eigenvalues: the first as r weighs them, and the second as random vectors do.
    """
    basis, present = large.basis.astype(kinship.design.dtype), np.asarray(problem.root_weight) > 0
    fixed = np.vstack([np.asarray(problem.basis), basis])
    dimensions, rss = present.sum() - problem.unpenalized - len(basis), large.rss

    def project(vectors: np.ndarray) -> np.ndarray:
        return vectors - (vectors @ fixed.T) @ fixed

    def times(vectors: np.ndarray) -> np.ndarray:
        return project(np.asarray(kinship_times(kinship, problem, vectors)))

    probes = np.vstack([large.residual / np.sqrt(rss), random_signs(LANES - 1, present)])
    starts = project(probes.astype(basis.dtype))

    def terms(nodes: np.ndarray, weights: np.ndarray, ratio: float) -> tuple[float, float]:
        variances = 1 + ratio * nodes.clip(0)
        volumes = np.sum(weights[1:] * np.log(variances[1:]), axis=1)
        return rss * np.sum(weights[0] / variances[0]), dimensions * volumes.mean()

    before = None
    for rule in lanczos(times, starts, most_steps):
        likelihood = RestrictedLikelihood(
            functools.partial(terms, *rule), problem.degrees - len(large.members)
        )
        # Too few steps flatter a large τ, so the deviance must have settled well beyond the best one.
        far = 3 * min((1 / 3, 2, 16), key=likelihood.deviance)
        if before and abs(likelihood.deviance(far) - before.deviance(far)) < SETTLED:
            break
        before = likelihood
    return likelihood
