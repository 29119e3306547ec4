"""Probabilities for a point estimate: each selection is taken out in turn, with the others held.

Every feature may then take its place, or none may. With o_j the posterior odds of adding feature j, the
effect is at j with probability o_j / (1 + Σ o). One more effect stands for whatever the fit passed over.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from sparsejax.core.designs.base import Design
from sparsejax.core.problem import Problem
from sparsejax.engines.posterior.stepwise import (
    InclusionOdds,
    SubsetFit,
    correlations,
    eliminate,
    extend,
    least_squares,
)

MOST_STAND_INS = 100  # A selection whose own odds are below one in this many is not looked at further.
LOOK_ALIKE = 0.25  # A squared partial correlation.
LEAST_OWN = 0.25  # The share of a column that the other effects leave, below which SuSiE is too sure of it.
MOST_CHECKED = 64  # Of the features that a fit passed over.

# From a fit and some features to how far each can be believed to lower the RSS, beside the other members.
Check = Callable[[SubsetFit, np.ndarray], np.ndarray]


class Location(NamedTuple):
    feature: int | None  # The member that stands for it, or None if the fit passed it over.
    probability: np.ndarray  # (D,) of its being at each feature. The rest is that of there being no effect.


def effects_of(
    design: Design,
    problem: Problem,
    evidence: InclusionOdds,
    selected: np.ndarray,
    check: Check | None,
    held: np.ndarray,
) -> Iterator[Location]:
    """The effects in the data, from a fit's `selected` features, of which the more important come first.

    Selections that are more likely noise than an effect are dropped, and clear effects that were not selected
    are added. Either would otherwise distort the probabilities of the rest. A `check` may lower the odds that
    an effect is there at all. A member that fails it stays in the fit, where it absorbs its outlying rows.
    So do those that are `held`.
    """

    def pruned(fit: SubsetFit, bonus: Any) -> SubsetFit:
        return eliminate(fit, evidence, np.where(np.isin(fit.members, held), np.inf, bonus))

    fit = pruned(least_squares(design, problem, selected), np.log(MOST_STAND_INS))
    odds = _Odds(design, problem, evidence, fit)
    whole = extend(design, problem, pruned(fit, odds.support_of_stand_ins()), evidence)
    if whole is not fit:
        odds = _Odds(design, problem, evidence, whole)
    doubts, beside = (0 * odds.along, odds.beside) if check is None else odds.checked(check)
    for position, feature in enumerate(whole.members):
        share, log_odds = odds.location(position)
        yield Location(int(feature), share * expit(log_odds - doubts[position]))
    yield Location(None, np.exp(beside - np.logaddexp(0, logsumexp(beside))))


def checked_effects(
    design: Design,
    problem: Problem,
    evidence: InclusionOdds,
    probabilities: np.ndarray,
    check: Check | None,
    handicap: float,
) -> tuple[np.ndarray, np.ndarray]:
    """SuSiE's `probabilities` (E, D) of each effect's place, and (E,) how far each effect can be believed.

    SuSiE holds the other effects' sizes fixed. That makes it too sure of an effect whose column they mostly
    explain, so such an effect is placed again here, with their sizes fitted.
    """
    leads, probabilities, credence = (
        probabilities.argmax(axis=1),
        probabilities.copy(),
        np.ones(len(probabilities)),
    )
    surest = np.argsort(-probabilities.max(axis=1), kind="stable")
    fit = least_squares(design, problem, leads[surest])
    own, believed = member_odds(fit, evidence), member_odds(fit, evidence, check) - handicap
    is_explained = np.sum(np.linalg.inv(fit.factor) ** 2, axis=1) * LEAST_OWN > 1
    odds = _Odds(design, problem, evidence, fit) if is_explained.any() else None
    for position, feature in enumerate(fit.members):
        at = leads == feature
        # An effect's odds are those of its lead, over the lead's share of it.
        spread = -np.log(probabilities[at, feature], dtype=float)
        credence[at] = np.exp(log_expit(believed[position] + spread) - log_expit(own[position] + spread))
        if odds is not None and is_explained[position]:
            share, log_odds = odds.location(position)
            probabilities[at], credence[at] = share[: probabilities.shape[1]], 0
            credence[surest[at[surest]][0]] = expit(log_odds + believed[position] - own[position])
    return probabilities, credence


def member_odds(fit: SubsetFit, evidence: InclusionOdds, check: Check | None = None) -> np.ndarray:
    """(k,) each member's log-odds beside the others; with a `check`, as far as that lets them be believed."""
    falls = (fit.novel_directions() @ fit.explained) ** 2
    falls = falls if check is None else np.minimum(falls, check(fit, fit.members))
    return evidence.log_odds(fit.members, max(len(falls) - 1, 0), fit.rss + falls, fit.rss)


def located(own: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, float]:
    """Where an effect is and its log-odds of existing, from the log-odds in its place and `beside` it."""
    # Odds that a feature has even beside this selection belong to what the fit passed over.
    shares = np.exp(own - own.max()) - np.exp(np.minimum(own, beside) - own.max())
    total = max(shares.sum(), 1e-300)
    return shares / total, float(own.max() + np.log(total))


class _Odds:
    """Every feature's log-odds of joining a least-squares fit, from one pass over X."""

    def __init__(self, design: Design, problem: Problem, evidence: InclusionOdds, fit: SubsetFit) -> None:
        products = correlations(design, problem, np.vstack([fit.residual, fit.basis]))
        remaining = 1 - np.einsum("kd,kd->d", products[1:], products[1:], dtype=float)
        remaining[fit.members] = 0
        # Exact zeros give a member's duplicates exactly its odds, however large those are.
        novel = remaining > evidence.spanned
        self.remaining, self.correlation = novel * remaining, novel * products[0].astype(float)
        directions = fit.novel_directions()
        self.cosines, self.along = directions.astype(design.dtype) @ products[1:], directions @ fit.explained
        self.evidence, self.fit = evidence, fit
        self.gains = self.correlation**2 / np.where(novel, remaining, 1)
        self.beside = np.where(novel, self._log_odds(len(fit.members), fit.rss, self.gains), -np.inf)

    def in_place_of(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """(D,) the log-odds once that member is out, and the squared partial correlations with it."""
        along, correlation = self.along[position], self.correlation
        cosines = self.cosines[position].astype(float)
        lengths = self.remaining + cosines**2
        addable = (lengths > self.evidence.spanned) | (np.arange(len(lengths)) == self.fit.members[position])
        lengths = np.where(addable, lengths, np.inf)
        gains = (correlation * (correlation + 2 * along * cosines) - along**2 * self.remaining) / lengths
        odds = self._log_odds(len(self.along) - 1, self.fit.rss + along**2, gains)
        return np.where(addable, odds, -np.inf), cosines**2 / lengths

    def location(self, position: int) -> tuple[np.ndarray, float]:
        """(D,) where that member's effect is, if it exists; and the log-odds that it does."""
        return located(self.in_place_of(position)[0], self.beside)

    def support_of_stand_ins(self) -> np.ndarray:
        """(k,) how much its look-alikes add to the log-odds of each member that needs them."""
        own, bonus = member_odds(self.fit, self.evidence), np.zeros(len(self.along))
        for position in np.flatnonzero(own < np.log(MOST_STAND_INS)).tolist():
            odds, likeness = self.in_place_of(position)
            stand_ins = (likeness > LOOK_ALIKE) & (np.arange(len(odds)) != self.fit.members[position])
            bonus[position] = np.logaddexp(own[position], logsumexp(odds, b=stand_ins)) - own[position]
        return bonus

    def checked(self, check: Check) -> tuple[np.ndarray, np.ndarray]:
        """(k,) by how much the check lowers each member's log-odds, and (D,) what it leaves of `beside`."""
        fit, evidence, size = self.fit, self.evidence, len(self.along)
        own, believed = member_odds(fit, evidence), member_odds(fit, evidence, check)
        likely = np.argsort(-self.beside, kind="stable")[:MOST_CHECKED]
        likely, beside = likely[self.beside[likely] > -np.log(MOST_STAND_INS)], self.beside.copy()
        after = np.maximum(fit.rss - self.gains[likely], 0)
        falls = np.minimum(self.gains[likely], check(fit, likely))
        beside[likely] = evidence.log_odds(likely, size, after + falls, after)
        # The prior odds grow with the number of effects, and a member that failed is not one.
        failed = (believed < 0) & (own > 0)
        prior = evidence.by_count * np.log((size - failed.sum() + failed) / max(size, 1))
        return own - believed - prior, beside + evidence.by_count * np.log1p(-failed.sum() / (size + 1))

    def _log_odds(self, others: int, before: float, gains: np.ndarray) -> np.ndarray:
        """`gains` are on the RSS of the whole fit."""
        after = np.maximum(self.fit.rss - gains, 10 * self.evidence.rounding * self.fit.rss)
        return self.evidence.log_odds(slice(None), others, before, after)
