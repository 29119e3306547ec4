"""Whether each target has a background of small effects, and how large it is. It needs concrete arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.hardware import hardware
from sparsejax.core.lanes import report, take
from sparsejax.core.problem import Problem
from sparsejax.engines.background import two_classes
from sparsejax.engines.background.kinship import Kinship, Spectrum, spectrum_of, with_gram
from sparsejax.engines.background.likelihood import RestrictedLikelihood, by_eigenvalues, by_quadrature
from sparsejax.engines.background.whitening import white_lengths, white_problem, whiten
from sparsejax.engines.posterior.stepwise import (
    InclusionOdds,
    SubsetFit,
    clear_effects,
    least_squares,
    stepwise,
)
from sparsejax.losses.datafit import EFFECT_SCALE
from sparsejax.losses.working import Working

SCREENING_STEPS, ESTIMATING_STEPS = 12, 40  # Of Lanczos, each a product with K.
RULED_OUT = 10.0  # A rise in the deviance.
PRIOR_ODDS = 0.05  # Of a background. Unless the evidence is strong, the model stays sparse.
NOT_SMALL = 16  # The squared z score of a typical effect, if a sparse method could find them one by one.
SIDE_PER_TARGET = 64
ROUNDS = 4
EXCLUDED = -100  # A feature whose `gamma_offset` is below this has no small effect either.
MEASURED, MEASURED_IN_PASSING = 1024, 256  # Whitened columns, where measuring all would cost too much.
HELD_ENTRIES = 2**27  # Of eigenvectors.
NONE = np.zeros(0, int)

Value = TypeVar("Value")
Rival = Callable[[Batch], np.ndarray]  # From one problem to the features of a purely sparse fit.


class Background(NamedTuple):
    ratio: float  # τ
    share: float  # Of the variance of y, once the kept columns are fitted.
    large: np.ndarray  # The features that were set aside while it was learnt.
    working: Working | None  # For two classes, the least-squares problem that stands for theirs.


class Screening(NamedTuple):
    """What a few passes over X say of the part of y that its clear effects leave."""

    clear: np.ndarray  # Their features.
    suggests_background: bool
    is_mostly_noise: bool  # Whether the features are known to explain less than half of it.


class Backgrounds:
    """The backgrounds of a data set's targets, in `found`, and its problems with their noise made white."""

    def __init__(self, data: Data, offset: np.ndarray) -> None:
        self.data, self.offset, self.found = data, offset, dict[int, Background]()
        everyone = data.weights.max(axis=0)[None]
        base = dataclasses.replace(data, y=0 * everyone, weights=everyone).batch()
        scale = base.first.scale * (offset > EXCLUDED)
        self._by_products = Kinship(base.design, base.first._replace(scale=scale))
        side, largest = min(data.design.shape), hardware().largest_kinship
        self._most_held = max(8, HELD_ENTRIES // (data.design.shape[0] * min(side, largest)))
        # For so small an X, or so many targets on the same rows, one decomposition costs less than products.
        alike = len(data.y) * bool((data.weights == everyone).all())
        self._decomposes = side <= min(largest, SIDE_PER_TARGET * alike)
        self._spectra: dict[bytes, Spectrum] = {}
        self._whitened: dict[tuple[int, bytes], Batch] = {}

    def screen(self, target: int) -> Screening:
        """The cheap test. It sets aside only the effects whose odds are D to 1."""
        batch = self.data.batch(np.array([target]))
        design, problem, evidence = batch.design, batch.first, InclusionOdds.of(batch.first, self.offset)
        if not self._has_candidates(problem):
            return Screening(NONE, False, False)
        clear = clear_effects(design, problem, evidence)
        if _is_exact(clear, evidence):
            return Screening(clear.members, False, True)
        if self._decomposes:
            likelihood = self._likelihood(problem, clear)
        else:
            likelihood = by_quadrature(problem, self._by_products, clear, SCREENING_STEPS)
        none, best, half = map(likelihood.deviance, (0, likelihood.best_ratio(), 1))
        return Screening(clear.members, none - best > np.log(evidence.samples), half - best > RULED_OUT)

    def learn(self, target: int, always: bool, rival: Rival | None) -> None:
        """Find the target's background. Unless it is `always` wanted, it must beat the best sparse model.

        Models are compared by BIC, with the prior on supports that `InclusionOdds` has.
        """
        batch = self.data.batch(np.array([target]))
        design, problem, evidence = batch.design, batch.first, InclusionOdds.of(batch.first, self.offset)
        if not self._has_candidates(problem):
            return
        sparse = stepwise(design, problem, evidence, NONE)
        if _is_exact(sparse, evidence):
            return
        report(0.1)
        start = self._best_start(batch, sparse, evidence)
        report(0.6)
        large = self._in_turns(batch, start)
        report(0.9)
        likelihood = self._likelihood(problem, large)
        ratio = likelihood.best_ratio()
        score = likelihood.deviance(ratio) - 2 * evidence.log_prior(large.members)
        score += np.log(evidence.samples) - 2 * np.log(PRIOR_ODDS)

        def is_beaten_by(other: SubsetFit) -> bool:
            deviance = (evidence.degrees - len(other.members)) * np.log(max(other.rss, 1e-300))
            return deviance - 2 * evidence.log_prior(other.members) <= score

        rows_per_feature = evidence.samples / problem.free.sum()
        are_large = rows_per_feature > 2 and ratio * rows_per_feature > NOT_SMALL
        if not ratio or (not always and (are_large or is_beaten_by(sparse))):
            return
        # Many effects that explain nearly everything look like a background until all of them are found.
        may_hide = not always and likelihood.deviance(max(ratio, 3)) - likelihood.deviance(ratio) < RULED_OUT
        if rival and may_hide and is_beaten_by(stepwise(design, problem, evidence, rival(batch))):
            return
        noise = likelihood.terms(ratio)[0] * evidence.samples / likelihood.degrees
        share, working = ratio * noise / max(1, (1 + ratio) * noise), None
        if not self.data.loss.quadratic:  # A line through 0s and 1s has the log-odds' slope times σ².
            variance = min(ratio / (noise * float(problem.target_scale) ** 2), EFFECT_SCALE**2)
            working = two_classes.approximate(self.data, target, self._kinship, large.members, variance)
            ratio = variance * working.curvature
        self.found[target] = Background(ratio, share, large.members, working)

    def whitened(self, target: int, rows: np.ndarray | None = None) -> Batch:
        """A target's problem with its noise made white, on all rows or on those weighted by `rows` (N,).

        A fold has the τ of all rows. The batch is held, with what it carries, for the path's next stage.
        """
        rows = None if rows is None or (rows == 1)[self.data.weights[target] > 0].all() else rows

        def make() -> Batch:
            ratio, _, _, working = self.found[target]
            data, own = (self.data, target) if working is None else (working.data, 0)
            if rows is None:
                white = self._whiten(data.batch(np.array([own])), ratio, thorough=True)
            else:
                white = self._whiten(data.batch(np.array([own]), rows), ratio, like=self.whitened(target))
            data = dataclasses.replace(self.data, design=white.design, loss=data.loss)
            return Batch(data, white.problems, np.array([target]), carried={})

        return self._held(self._whitened, (target, b"" if rows is None else rows.tobytes()), make)

    @functools.cached_property
    def _kinship(self) -> Kinship:
        return with_gram(self._by_products)

    def _has_candidates(self, problem: Problem) -> bool:
        return bool(problem.valid and (problem.free & self._by_products.base.free).any())

    def _best_start(self, batch: Batch, sparse: SubsetFit, evidence: InclusionOdds) -> SubsetFit:
        """The first 0, 1, 2, 4, … of a sparse fit. Among few features, a background alone would hide them."""

        def score(large: SubsetFit) -> float:
            likelihood = self._likelihood(batch.first, large)
            return likelihood.deviance(likelihood.best_ratio()) - 2 * evidence.log_prior(large.members)

        doublings = len(sparse.members).bit_length() if self._spectrum(batch.first).whole else 0
        starts = [sparse.first(size) for size in (0, *2 ** np.arange(doublings))]
        return min(starts, key=score) if doublings else starts[0]

    def _in_turns(self, batch: Batch, large: SubsetFit) -> SubsetFit:
        """Large effects and the background would each pass for the other, so they are found in turns."""
        for _ in range(ROUNDS):
            white = self._whiten(batch, self._likelihood(batch.first, large).best_ratio())
            evidence = InclusionOdds.of(white.first, self.offset)
            members = stepwise(white.design, white.first, evidence, large.members).members
            found = least_squares(batch.design, batch.first, members)
            if set(members) == set(large.members) or _is_exact(found, evidence):
                break
            large = found
        return large

    def _whiten(self, batch: Batch, ratio: float, thorough: bool = False, like: Any = None) -> Batch:
        """The columns' lengths are taken to change as they did in the batch that it is `like`, if any."""
        spectrum = self._spectrum(batch.first)
        design = whiten(batch.design, batch.first, self._kinship, spectrum, ratio)
        measured = (design.shape[1] if spectrum.whole else MEASURED) if thorough else MEASURED_IN_PASSING
        guess = np.ones(design.shape[1], design.dtype)
        if like is not None:
            np.divide(like.first.scale, np.asarray(like.design.problem.scale), guess, where=like.first.free)
        problem = jax.device_get(white_problem(design, white_lengths(design, guess**2, measured)))
        return Batch(dataclasses.replace(batch.data, design=design), take(problem, None), batch.targets)

    def _likelihood(self, problem: Problem, large: SubsetFit) -> RestrictedLikelihood:
        if (spectrum := self._spectrum(problem)).whole:
            return by_eigenvalues(problem, spectrum, large)
        return by_quadrature(problem, self._kinship, large, ESTIMATING_STEPS)

    def _spectrum(self, problem: Problem) -> Spectrum:
        """Targets with the same rows share it."""
        key = problem.root_weight.tobytes() + problem.samples.tobytes()
        return self._held(self._spectra, key, functools.partial(spectrum_of, self._kinship, problem))

    def _held(self, cache: dict[Any, Value], key: Any, make: Callable[[], Value]) -> Value:
        """What `make` gave for this key, if that is among the most recently used."""
        cache[key] = value = cache.pop(key) if key in cache else make()
        if len(cache) > self._most_held:
            del cache[next(iter(cache))]
        return value


def _is_exact(fit: SubsetFit, evidence: InclusionOdds) -> bool:
    """Whether nothing is left to learn a background from."""
    return fit.rss <= (1000 * evidence.rounding) ** 2 or evidence.degrees - len(fit.members) < 3
