"""From a fit's selections to what an estimator reports: effects, probabilities and credible sets."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_expit

from sparsejax.core.batch import Batch, Data
from sparsejax.core.moments import shortened
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.engines.posterior.credible_sets import Ranking, pure_sets, rank
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.posterior.stepwise import InclusionOdds, SubsetFit, least_squares
from sparsejax.inference.background import Backgrounds, handicap
from sparsejax.inference.conditional import (
    MOST_STAND_INS,
    Check,
    Location,
    checked_effects,
    effects_of,
    member_odds,
)
from sparsejax.inference.robust import believed_falls, believed_on_rows
from sparsejax.inference.two_classes import LogisticModels
from sparsejax.losses.working import Working, as_least_squares, working_problem

FAVOURED = 20  # A fit's own selection stands for an effect, unless another is this many times as probable.
ROUNDS = 3  # Of searching for two classes, each about the last one's fit.


class Effects(NamedTuple):
    """Of one target. Kept columns are certain."""

    inclusion: np.ndarray  # (D,) the probability of an effect at each feature.
    existence: np.ndarray  # (D,) at the feature that stands for an effect, that of its being anywhere; or 0.
    sets: list[Ranking]
    background_share: float = 0  # Of the small effects that are beside these.


class Judged(NamedTuple):
    """A least-squares problem that stands for a target's own, with white noise."""

    batch: Batch
    noise: float = 0  # Its variance in the plain problem, if that is known.
    handicap: float = 0  # What every feature's log-odds lose there.
    background_share: float = 0
    # The features of the fit that the problem is an approximation about. Far from that fit it is no guide.
    held: np.ndarray = np.zeros(0, int)

    @classmethod
    def of_classes(cls, batch: Batch, working: Working, members: np.ndarray) -> "Judged":
        # Where classes nearly separate, the curvature alone would hide a clear effect.
        noise = plain_variance(batch.first, min(1, 2 * working.dispersion) / working.curvature)
        return cls(batch, noise, held=members)


class EffectFinder:
    """For the targets of one fit. `offset` (D,) is added to each feature's prior log-odds."""

    def __init__(
        self, data: Data, offset: np.ndarray, search: SubsetSearch, backgrounds: Backgrounds | None = None
    ) -> None:
        self.data, self.offset, self.search, self.backgrounds = data, offset, search, backgrounds

    def find(
        self,
        batch: Batch,
        point: Any,
        *,
        has_background: bool = False,
        judged: Judged | None = None,
        noise_variance: Any = None,
        only_selected: bool = False,
        **prior: Any,
    ) -> Effects:
        """The effects of the one target of `batch`, starting from what the fit at `point` selects.

        They are judged on its own problem, or beside any background, unless one to be `judged` is given. A
        `noise_variance` that the user knows is taken on trust. Where the user has set how sparse the fit
        is, `only_selected` effects are listed. `prior` is as for `InclusionOdds.of`.
        """
        problem, features = batch.first, self.data.shape[1]
        if not problem.valid or point.status == Status.INVALID_INPUT:
            return self.describe(batch, [], np.zeros(0, int))
        selected = np.flatnonzero((point.inclusion > 0.5) & problem.free[:features])
        sizes = np.abs(point.coef * problem.scale[:features])[selected]
        selected = candidates = selected[np.argsort(-sizes, kind="stable")]

        models = None if self.data.loss.quadratic else LogisticModels(batch)
        if judged is None:
            candidates = _joined(selected, self._search(Judged(as_least_squares(batch)), selected, **prior))
            if has_background and self.backgrounds:
                judged, candidates = self._beside_background(self.backgrounds, batch, candidates)
        if judged is None and models is not None:
            judged, found = self._about_best_fit(models, selected, candidates)
            candidates = _joined(selected, found)
        judged = judged or Judged(batch)
        if noise_variance is None and batch.design.is_genome:  # That of z scores is at least 1.
            noise_variance = max(point.noise_variance, 1)
        if noise_variance is not None:
            judged = judged._replace(noise=plain_variance(judged.batch.first, noise_variance))
        evidence = InclusionOdds.of(judged.batch.first, self.offset, noise=judged.noise, **prior).less(
            judged.handicap
        )
        check = None if noise_variance is not None else self._check(judged, models)
        locations = effects_of(
            judged.batch.design, judged.batch.first, evidence, candidates, check, judged.held
        )
        effects = self.describe(batch, list(locations), selected, only_selected)
        return effects._replace(background_share=judged.background_share)

    def checked(self, judged: Judged, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`checked_effects`, for SuSiE's `probabilities`."""
        design, problem, check = judged.batch.design, judged.batch.first, self._check(judged, None)
        return checked_effects(
            design, problem, InclusionOdds.of(problem, self.offset), probabilities, check, judged.handicap
        )

    def believed(self, batch: Batch, inclusion: np.ndarray) -> np.ndarray:
        """(D,) a posterior's `inclusion`, less what the check of its noise takes from probable features."""
        members = np.argsort(-inclusion, kind="stable")[: np.count_nonzero(inclusion > 0.5)]
        fit, evidence = (
            least_squares(batch.design, batch.first, members),
            InclusionOdds.of(batch.first, self.offset),
        )
        own, checked = (
            member_odds(fit, evidence),
            member_odds(fit, evidence, self._check(Judged(batch), None)),
        )
        believed = inclusion.copy()
        believed[fit.members] *= np.exp(log_expit(checked) - log_expit(own))
        return believed

    def _search(self, judged: Judged, start: np.ndarray, **prior: Any) -> np.ndarray:
        problem = judged.batch.first
        evidence = InclusionOdds.of(problem, self.offset, noise=judged.noise, **prior)
        return self.search.best(judged.batch.design, problem, evidence, start).members

    def _beside_background(
        self, backgrounds: Backgrounds, batch: Batch, candidates: np.ndarray
    ) -> tuple[Judged | None, np.ndarray]:
        """The problem whitened by any background that the clear effects leave, and those effects."""
        candidates = backgrounds.with_others(batch, candidates)
        if (background := backgrounds.apart_from_effects(int(batch.targets[0]), candidates)) is None:
            return None, candidates
        white, working = backgrounds.whitened(background), background.working
        judged = Judged(white) if working is None else Judged.of_classes(white, working, background.large)
        judged = judged._replace(handicap=handicap(white), background_share=background.share)
        return judged, _joined(background.large, candidates)

    def _about_best_fit(
        self, models: LogisticModels, selected: np.ndarray, candidates: np.ndarray
    ) -> tuple[Judged, np.ndarray]:
        """The log-loss as least squares about the most probable logistic fit, and that fit's features."""
        batch, members = models.batch, np.zeros(0, int)
        evidence = InclusionOdds.of(batch.first, self.offset)
        candidates = _joined(candidates, models.by_rank(models.fit(selected).linear))
        for round in range(ROUNDS):
            before, members = members, models.most_probable(candidates, evidence)
            working = working_problem(self.data, int(batch.targets[0]), models.fit(members).linear)
            judged = Judged.of_classes(shortened(working.data)[0].batch(), working, members)
            if round and set(members) == set(before):
                break
            candidates = _joined(members, self._search(judged, members))
            if len(candidates) == len(members):
                break
        return judged, members

    def _check(self, judged: Judged, models: LogisticModels | None) -> Check | None:
        """Summary statistics have no rows, and keep the model's evidence."""
        problem = judged.batch.first
        if models is not None:

            def by_likelihood(fit: SubsetFit, features: np.ndarray) -> np.ndarray:
                return 2 * judged.noise / float(problem.samples) * models.log_ratios(fit.members, features)

            return by_likelihood
        if not self.data.has_rows:
            return None
        if self.data.full:
            return functools.partial(believed_on_rows, judged.batch, self.data.batch(judged.batch.targets))
        repeats = self.data.observations(judged.batch.targets[0])
        return functools.partial(believed_falls, judged.batch.design, problem, repeats)

    def describe(
        self,
        batch: Batch,
        locations: list[Location],
        selected: np.ndarray,
        only_selected: bool = False,
        has_sets: bool = True,
    ) -> Effects:
        """From where each effect may be. With `only_selected`, only those near the `selected` are listed."""
        problem, features = batch.first, self.data.shape[1]
        absent, existence, sets = np.ones(len(problem.scale)), np.zeros(len(problem.scale)), []
        for member, probability in locations:
            absent *= 1 - probability
            ranking = (
                rank(batch.design, problem, probability) if has_sets and probability.sum() > 0.5 else None
            )
            sets += [] if ranking is None else [ranking]
            if only_selected and probability[selected].sum() < 1 / MOST_STAND_INS:
                continue
            # What a fit passed over is spread thinly over unrelated features, unless it has a set.
            if member is not None or (ranking is not None and pure_sets([ranking], 0.95, 0.5)):
                claims = probability * (existence == 0)
                claims[selected] *= FAVOURED if probability.max() < 0.501 else 1
                existence[claims.argmax()] = probability.sum()
        absent[problem.kept], existence[problem.kept] = 0, 1
        inclusion, existence = (
            x[:features].clip(0, 1).astype(batch.design.dtype) for x in (1 - absent, existence)
        )
        return Effects(inclusion, existence, sets)


def effect_attributes(
    targets: list[Effects], data: Data, most: int | None = None, threshold: float = 0.5
) -> dict[str, Any]:
    """The fitted attributes. `support_` has the kept columns, and a feature for each probable effect."""
    inclusion, existence, sets, _ = zip(*targets, strict=True)
    support = np.array(existence) > threshold
    for mask, own in zip(support, existence, strict=True) if most is not None else ():
        mask[np.setdiff1d(np.argsort(-own, kind="stable"), data.kept, assume_unique=True)[most:]] = False
    return {
        "inclusion_": np.array(inclusion),
        "support_": support,
        "_existence": np.array(existence),
        "_sets": list(sets),
    }


def plain_variance(problem: Problem, variance: Any) -> float:
    """From the units of y squared to those of the plain problem."""
    return float(variance) / float(problem.target_scale or 1) ** 2


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.append(first, second[~np.isin(second, first)])
