"""The likelihood of τ and the whitened problem, for any target or fold of one data set."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from sparsejax.core.batch import Batch, Data
from sparsejax.core.lanes import take
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.engines.background.kinship import (
    Kinship,
    Spectrum,
    for_many_products,
    spectrum_of,
    without_features,
)
from sparsejax.engines.background.likelihood import RestrictedLikelihood, by_eigenvalues, by_quadrature
from sparsejax.engines.background.whitening import white_lengths, white_problem, whiten
from sparsejax.engines.posterior.stepwise import SubsetFit

SCREENING_STEPS, ESTIMATING_STEPS = 12, 40  # Of Lanczos, each a product with K.
SIDE_PER_TARGET = 64
MEASURED, MEASURED_IN_PASSING = 1024, 256  # Whitened columns, where measuring all would cost too much.
HELD_ENTRIES = 2**27  # Of eigenvectors.
NONE = np.zeros(0, int)

Value = TypeVar("Value")


class MixedModel:
    """The columns that are `included` (D,) have small effects, but for any that a method is told are `apart`.

    It holds the kinships and the decompositions that it used last.
    """

    def __init__(self, data: Data, included: np.ndarray) -> None:
        everyone = data.weights.max(axis=0)[None]
        base = dataclasses.replace(data, y=0 * everyone, weights=everyone).batch()
        self._by_products = Kinship(base.design, base.first._replace(scale=base.first.scale * included))
        side, largest = min(data.design.shape), plan_for(data.design).largest_kinship
        self._most_held = max(8, HELD_ENTRIES // (data.design.shape[0] * min(side, largest)))
        # For so small an X, or so many targets on the same rows, one decomposition costs less than products.
        alike = len(data.y) * bool((data.weights == everyone).all())
        self._decomposes = side <= min(largest, SIDE_PER_TARGET * alike)
        self._held: dict[str, dict[Any, Any]] = {}
        self._reduced = b"", self._by_products

    def has_features(self, problem: Problem, apart: np.ndarray = NONE) -> bool:
        return bool(problem.valid and np.delete(problem.free & self._by_products.base.free, apart).any())

    def kinship(self, apart: np.ndarray = NONE) -> Kinship:
        if len(apart) and self._reduced[0] != apart.tobytes():
            self._reduced = apart.tobytes(), without_features(self._kinship, apart)
        return self._reduced[1] if len(apart) else self._kinship

    def spectrum(self, problem: Problem, apart: np.ndarray = NONE) -> Spectrum:
        """Targets with the same rows share it."""
        key = problem.root_weight.tobytes(), problem.samples.tobytes(), apart.tobytes()
        return self.held("spectra", key, lambda: spectrum_of(self.kinship(apart), problem))

    def likelihood(
        self, problem: Problem, large: SubsetFit, apart: np.ndarray = NONE
    ) -> RestrictedLikelihood:
        if (spectrum := self.spectrum(problem, apart)).whole:
            return by_eigenvalues(problem, spectrum, large)
        return by_quadrature(problem, self.kinship(apart), large, ESTIMATING_STEPS)

    def rough_likelihood(
        self, problem: Problem, large: SubsetFit, apart: np.ndarray = NONE
    ) -> RestrictedLikelihood:
        """From a few passes over X, unless the exact one is cheaper."""
        if self._decomposes and not len(apart):
            return self.likelihood(problem, large)
        return by_quadrature(problem, without_features(self._by_products, apart), large, SCREENING_STEPS)

    def whiten(
        self, batch: Batch, ratio: float, apart: np.ndarray = NONE, thorough: bool = False, like: Any = None
    ) -> Batch:
        """The columns' lengths are taken to change as they did in the batch that it is `like`, if any."""
        spectrum = self.spectrum(batch.first, apart)
        design = whiten(batch.design, batch.first, self.kinship(apart), spectrum, ratio)
        measured = (design.shape[1] if spectrum.whole else MEASURED) if thorough else MEASURED_IN_PASSING
        guess = np.ones(design.shape[1], design.dtype)
        if like is not None:
            np.divide(like.first.scale, np.asarray(like.design.problem.scale), guess, where=like.first.free)
        problem = jax.device_get(white_problem(design, white_lengths(design, guess**2, measured)))
        return Batch(dataclasses.replace(batch.data, design=design), take(problem, None), batch.targets)

    def held(self, kind: str, key: Any, make: Callable[[], Value]) -> Value:
        """What `make` gave for this key, if that is among the most recently used of its kind."""
        cache = self._held.setdefault(kind, {})
        cache[key] = value = cache.pop(key) if key in cache else make()
        if len(cache) > self._most_held:
            del cache[next(iter(cache))]
        return value

    @functools.cached_property
    def _kinship(self) -> Kinship:
        return for_many_products(self._by_products)
