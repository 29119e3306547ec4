"""Whether each target has a background of small effects, and how large it is. It needs concrete arrays.

A background of all the features predicts best. But it can also stand for clear effects, and would then hide
them. So a list of effects is judged beside a second one, of the features that are unlike any clear effect.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparsejax.core.batch import Batch, Data
from sparsejax.core.lanes import report
from sparsejax.core.problem import EXCLUDED
from sparsejax.engines.background import two_classes
from sparsejax.engines.background.likelihood import RestrictedLikelihood
from sparsejax.engines.background.mixed_model import NONE, MixedModel
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.posterior.stepwise import (
    InclusionOdds,
    SubsetFit,
    clear_effects,
    correlations,
    least_squares,
    stepwise,
)
from sparsejax.losses.datafit import EFFECT_SCALE
from sparsejax.losses.working import Working

RULED_OUT = 10.0  # A rise in the deviance,
HINT = 2.0  # and a fall that is worth following up.
PRIOR_ODDS = 0.05  # Of a background. Unless the evidence is strong, the model stays sparse.
ROUNDS = 4
CANCELLING = 10.0  # A sum of squared standardised effects, over the variance of y.
ALIKE = 0.75  # A feature that correlates this much with a clear effect could take it into the background.
HANDICAP = 3.0  # In log-odds. An effect with a t of 5 has about twice as much to spare.

Rival = Callable[[Batch], np.ndarray]  # From one problem to the features of a purely sparse fit.


class Background(NamedTuple):
    target: int
    ratio: float  # τ
    share: float  # Of the variance of y, once the kept columns are fitted.
    large: np.ndarray  # The features that were set aside while it was learnt,
    apart: np.ndarray  # and those that have no small effect in it.
    working: Working | None  # For two classes, the least-squares problem that stands for theirs.


class Screening(NamedTuple):
    """What a few passes over X say of the part of y that its clear effects leave."""

    clear: np.ndarray  # Their features.
    suggests_background: bool
    is_mostly_noise: bool  # Whether the features are known to explain less than half of it.


class Backgrounds:
    """Finds the backgrounds of a data set's targets. If one is `always` wanted, it needs no evidence."""

    def __init__(self, data: Data, offset: np.ndarray, search: SubsetSearch, always: bool = False) -> None:
        self.data, self.offset, self.always = data, offset, always
        self.model, self.search = MixedModel(data, offset > EXCLUDED), search

    def screen(self, target: int) -> Screening:
        """The cheap test. It sets aside only the effects whose odds are D to 1."""
        batch = self.data.batch(np.array([target]))
        design, problem, evidence = batch.design, batch.first, InclusionOdds.of(batch.first, self.offset)
        if not self.model.has_features(problem):
            return Screening(NONE, False, False)
        clear = clear_effects(design, problem, evidence)
        if _is_exact(clear, evidence):
            return Screening(clear.members, False, True)
        likelihood = self.model.rough_likelihood(problem, clear)
        none, best, half = map(likelihood.deviance, (0, likelihood.best_ratio(), 1))
        # Effects that cancel show collinear columns, along whose faint directions a few passes see nothing.
        is_suggested = none - best > np.log(evidence.samples) or clear.coef @ clear.coef > CANCELLING
        return Screening(clear.members, bool(is_suggested), half - best > RULED_OUT)

    def of_all_features(self, target: int, rival: Rival | None) -> Background | None:
        """Unless it is `always` wanted, it must beat the best sparse model."""
        batch = self.data.batch(np.array([target]))
        design, problem, evidence = batch.design, batch.first, InclusionOdds.of(batch.first, self.offset)
        if not self.model.has_features(problem):
            return None
        sparse = self.search.best(design, problem, evidence, NONE, prune=True)
        if _is_exact(sparse, evidence):
            return None
        report(0.1)
        start = self._best_start(batch, sparse, evidence)
        report(0.6)
        large = self._in_turns(batch, start, lambda _: NONE)
        report(0.9)
        likelihood = self.model.likelihood(problem, large)
        ratio = likelihood.best_ratio()
        is_beaten_by = functools.partial(_loses, likelihood, large, evidence=evidence)
        if not ratio or (not self.always and is_beaten_by(sparse)):
            return None
        # Many effects that explain nearly everything look like a background until all of them are found.
        may_hide = (
            not self.always and likelihood.deviance(max(ratio, 3)) - likelihood.deviance(ratio) < RULED_OUT
        )
        if rival and may_hide and is_beaten_by(stepwise(design, problem, evidence, rival(batch))):
            return None
        return self._background(batch, likelihood, large.members, NONE)

    def beside_effects(self, target: int) -> tuple[Background | None, Background | None]:
        """Two backgrounds: one apart from the clear effects, and one of all the features."""
        if not (self.always or self.screen(target).suggests_background):
            return None, None
        if (background := self.of_all_features(target, None)) is None:
            return None, None
        batch = self.data.batch(np.array([target]))
        evidence = InclusionOdds.of(batch.first, self.offset)
        large = self.search.best(batch.design, batch.first, evidence, NONE, prune=True)
        return self.apart_from_effects(target, self.with_others(batch, large.members)), background

    def with_others(self, batch: Batch, effects: np.ndarray) -> np.ndarray:
        """These features, and others that are clear only together, and would pass for a background."""
        design, problem, evidence = batch.design, batch.first, InclusionOdds.of(batch.first, self.offset)
        wider = self.search.widened(
            design, problem, evidence, least_squares(design, problem, effects)
        ).members
        return np.append(effects, wider[~np.isin(wider, effects)])

    def apart_from_effects(self, target: int, start: np.ndarray) -> Background | None:
        """Of the features that are unlike those effects at `start` which stand out beside it."""
        batch = self.data.batch(np.array([target]))
        design, problem, evidence = batch.design, batch.first, InclusionOdds.of(batch.first, self.offset)

        def alike(large: SubsetFit) -> np.ndarray:
            if not len(large.members):
                return NONE
            products = correlations(design, problem, large.factor.T @ large.basis)
            return np.flatnonzero(np.abs(products).max(axis=0) > ALIKE)

        large = least_squares(design, problem, start)
        if _is_exact(large, evidence) or not self.model.has_features(problem, apart := alike(large)):
            return None
        # The selections have taken up some of any background, so a hint of one is enough to test them.
        if not self.always and self.model.rough_likelihood(problem, large, apart).gain() < HINT:
            return None
        sparse, large = large, self._in_turns(batch, large, alike)
        if not self.model.has_features(problem, apart := alike(large)):
            return None
        likelihood = self.model.likelihood(problem, large, apart)
        if not likelihood.best_ratio() or (not self.always and _loses(likelihood, large, sparse, evidence)):
            return None
        return self._background(batch, likelihood, large.members, apart)

    def whitened(self, background: Background, rows: np.ndarray | None = None) -> Batch:
        """A target's problem with its noise made white, on all rows or on those weighted by `rows` (N,).

        A fold has the τ of all rows. The batch is held for the path's next stage.
        """
        target, ratio, _, _, apart, working = background
        rows = None if rows is None or (rows == 1)[self.data.weights[target] > 0].all() else rows

        def make() -> Batch:
            data, own = (self.data, target) if working is None else (working.data, 0)
            batch = data.batch(np.array([own]), 1 if rows is None else rows)
            like = None if rows is None else self.whitened(background)
            white = self.model.whiten(batch, ratio, apart, thorough=rows is None, like=like)
            data = dataclasses.replace(self.data, design=white.design, loss=data.loss)
            return Batch(data, white.problems, np.array([target]))

        key = target, ratio, apart.tobytes(), b"" if rows is None else rows.tobytes()
        return self.model.held("whitened", key, make)

    def _background(
        self, batch: Batch, likelihood: RestrictedLikelihood, large: np.ndarray, apart: np.ndarray
    ) -> Background:
        problem, target, ratio = batch.first, int(batch.targets[0]), likelihood.best_ratio()
        noise = likelihood.terms(ratio)[0] * float(problem.samples) / likelihood.degrees
        share, working = ratio * noise / max(1, (1 + ratio) * noise), None
        design: Any = self.data.design
        if design.is_genome:  # A genome is fitted through a synthetic y, whose variance is not the trait's.
            share *= float(problem.target_scale**2 * np.asarray(design.row_shares).sum())
        if not self.data.loss.quadratic:  # A line through 0s and 1s has the log-odds' slope times σ².
            variance = min(ratio / (noise * float(problem.target_scale) ** 2), EFFECT_SCALE**2)
            working = two_classes.approximate(self.data, target, self.model.kinship(apart), large, variance)
            ratio = variance * working.curvature
        return Background(target, ratio, float(share), large, apart, working)

    def _best_start(self, batch: Batch, sparse: SubsetFit, evidence: InclusionOdds) -> SubsetFit:
        """The first 0, 1, 2, 4, … of a sparse fit. Among few features, a background alone would hide them."""

        def score(large: SubsetFit) -> float:
            likelihood = self.model.likelihood(batch.first, large)
            return likelihood.deviance(likelihood.best_ratio()) - 2 * evidence.log_prior(large.members)

        doublings = len(sparse.members).bit_length() if self.model.spectrum(batch.first).whole else 0
        starts = [sparse.first(size) for size in (0, *2 ** np.arange(doublings))]
        return min(starts, key=score) if doublings else starts[0]

    def _in_turns(
        self, batch: Batch, large: SubsetFit, apart_of: Callable[[SubsetFit], np.ndarray]
    ) -> SubsetFit:
        """Large effects and the background would each pass for the other, so they are found in turns."""
        for _ in range(ROUNDS):
            if not self.model.has_features(batch.first, apart := apart_of(large)):
                break
            white = self.model.whiten(
                batch, self.model.likelihood(batch.first, large, apart).best_ratio(), apart
            )
            evidence = InclusionOdds.of(white.first, self.offset).less(handicap(white) * bool(len(apart)))
            members = stepwise(white.design, white.first, evidence, large.members).members
            found = least_squares(batch.design, batch.first, members)
            if set(members) == set(large.members) or _is_exact(found, evidence):
                break
            large = found
        return large


def handicap(white: Batch) -> float:
    """What an effect's log-odds lose for being judged apart from the background that whitened this batch.

    The largest of many small effects gain from that too, and the more so the wider the background is. With
    many rows for each feature nothing is lost, since the evidence is then that of least squares.
    """
    whitener = white.design.whitener  # type: ignore[attr-defined]
    rows_per_feature = float(white.first.samples) / np.count_nonzero(whitener.kinship.base.scale)
    width = float(whitener.ratio) * rows_per_feature  # In sampling variances.
    return float(HANDICAP * width / (width + 0.25) / max(rows_per_feature, 1))


def _loses(
    likelihood: RestrictedLikelihood, large: SubsetFit, sparse: SubsetFit, evidence: InclusionOdds
) -> bool:
    """Whether a background and its `large` effects fail to beat a `sparse` fit, by BIC."""
    deviance = likelihood.deviance(likelihood.best_ratio()) + np.log(evidence.samples)
    return bool(
        evidence.log_prior(large.members) + np.log(PRIOR_ODDS) - deviance / 2
        <= evidence.log_posterior(sparse)
    )


def _is_exact(fit: SubsetFit, evidence: InclusionOdds) -> bool:
    """Whether nothing is left to learn a background from."""
    return fit.rss <= (1000 * evidence.rounding) ** 2 or evidence.degrees - len(fit.members) < 3
