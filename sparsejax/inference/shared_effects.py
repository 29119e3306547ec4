"""Probabilities for a garrote whose switches are shared, as `conditional` finds them for single features.

Each switch that is on is turned off in turn, with the others held. Any switch may take its place, or none.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from sparsejax.core.batch import Batch, Data
from sparsejax.core.groups import Groups
from sparsejax.core.status import Status
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.inference.conditional import MOST_STAND_INS, Location, located
from sparsejax.inference.effects import EffectFinder, Effects, Judged, plain_variance
from sparsejax.inference.robust import falls_along, shares_on_rows
from sparsejax.inference.shared_odds import Scores, Target, directions_of, log_bayes_factor, log_prior
from sparsejax.inference.two_classes import LogisticModels
from sparsejax.losses.rowwise import Squared
from sparsejax.losses.working import working_problem

# Those that a fit passes over share the probability of one effect, and shared switches show many faint ones.
# So a few with these log-odds are followed as effects of their own. Any more would begin to fit the noise.
LEAST_ODDS, MOST_FAINT = -1.5, 3
MOST_REFITTED = 8  # Of the switches that a fit to two classes passed over.


def shared_effects(
    batch: Batch,
    point: Any,
    leaders: np.ndarray | None,
    offset: np.ndarray,
    noise_is_given: bool,
    only_selected: bool,
) -> Effects:
    """The effects of the one problem of `batch`, starting from what the fit at `point` selects.

    Every column of a group has the group's probability. `only_selected` is as for `EffectFinder.describe`.
    """
    data, free, features = batch.data, batch.first.free, batch.data.shape[1]
    finder = EffectFinder(data, offset, SubsetSearch())
    if not batch.first.valid or point.status == Status.INVALID_INPUT or not free.any():
        return finder.describe(batch, [], np.zeros(0, int))
    noise = point.noise_variance if noise_is_given else None
    if noise is None and batch.design.is_genome:  # That of z scores is at least 1.
        noise = max(point.noise_variance, 1)
    search = (Numbers if data.loss.additive else TwoClasses)(batch, leaders, offset, noise)
    group = np.asarray(search.groups.group)
    selected = np.unique(group[:features][(point.inclusion > 0.5) & free[:features]])

    # A switch is described at its first free column.
    switches, first = np.unique(group[free], return_index=True)
    stands_for = np.zeros(len(search.prior), int)
    stands_for[switches] = np.flatnonzero(free)[first]
    locations = [
        Location(None if switch is None else stands_for[switch], np.bincount(stands_for, shares, len(group)))
        for switch, shares in search.locations(selected)
    ]
    effects = finder.describe(batch, locations, stands_for[selected], only_selected, has_sets=leaders is None)
    source = np.where(free, stands_for[group], np.arange(len(group)))[:features]
    return effects._replace(inclusion=effects.inclusion[source], existence=effects.existence[source])


class Numbers:
    """The search among switches, under least squares. `members` are always the switches that are on."""

    leeway = np.log(MOST_STAND_INS)  # A member this improbable is dropped with no look at its stand-ins.

    def __init__(self, batch: Batch, leaders: np.ndarray | None, offset: np.ndarray, noise: Any) -> None:
        self.batch, self.leaders, self.noise, features = batch, leaders, noise, batch.design.shape[1]
        self.groups = Groups.of(np.arange(features) if leaders is None else leaders, features)
        self.prior = log_prior(self.groups, batch.first.free, offset.astype(float))
        self.widths = self.groups.counted(batch.first.free)
        self.targets = self._targets()

    def locations(self, members: np.ndarray) -> Iterator[tuple[int | None, np.ndarray]]:
        """For each effect, its member and its probability (G,) at each switch. The last was passed over."""
        while len(members) and (odds := self._member_odds(members) + self.leeway).min() < 0:
            members = _without_worse_half(members, odds)
        scores = self._scores(members)
        while len(members) and (odds := self._existence(scores)).min() < 0:
            scores = self._scores(members := _without_worse_half(members, odds))
        room = max(target.limits.largest_size for target in self.targets)
        faint = 0
        while (beside := self._beside(scores)).max() > LEAST_ODDS:
            faint += int(beside.max() <= 0)
            if faint > MOST_FAINT or self.widths[members].sum() + self.widths[beside.argmax()] > room:
                break
            scores = self._scores(members := np.append(members, beside.argmax()))

        for position, switch in enumerate(members):
            squares, effects = scores.without(position)
            own = self._log_odds(slice(None), len(members) - 1, squares, effects)
            if own[switch] == -np.inf:  # Later members span it.
                continue
            believed = self._believed(scores, position, squares[switch])
            doubt = own[switch] - self._log_odds(switch, len(members) - 1, believed, effects[switch])
            shares, odds = located(own, beside)
            yield switch, shares * expit(odds - doubt)
        yield None, np.exp(beside - np.logaddexp(0, logsumexp(beside)))

    def _targets(self) -> list[Target]:
        data = self.batch.data
        each = [self.batch]
        if data.outputs:
            apart = _separately(data)
            each = [apart.batch(np.array([target])) for target in range(len(apart.y))]
        noises = np.broadcast_to(0 if self.noise is None else self.noise, len(each))
        return [
            Target.of(batch, self.groups, self.leaders, plain_variance(batch.first, noise))
            for batch, noise in zip(each, noises, strict=True)
        ]

    def _scores(self, members: np.ndarray) -> Scores:
        return Scores(self.targets, self.groups, members)

    def _log_odds(self, index: Any, others: int, squares: Any, effects: Any) -> np.ndarray:
        samples = np.mean([target.limits.samples for target in self.targets])
        factor = log_bayes_factor(np.asarray(squares), np.asarray(effects), float(samples))
        return self.prior[index] + np.log1p(others) + factor

    def _beside(self, scores: Scores) -> np.ndarray:
        """(G,) the log-odds of joining the members."""
        odds = self._log_odds(slice(None), len(scores.members), *scores.without(None))
        odds[scores.members] = -np.inf
        return odds

    def _member_odds(self, members: np.ndarray) -> np.ndarray:
        """Each one's log-odds beside the others, with no pass over X."""
        squares, effects = np.zeros((2, len(members)))
        for target in self.targets:
            fit = target.fit(self.groups, members)
            for position, freed in enumerate(directions_of(fit, self.groups, members)):
                fall, others = np.sum((freed @ fit.explained) ** 2), len(fit.members) - len(freed)
                squares[position] += target.squared_score(fit.rss + fall, fall, others, len(freed))
                effects[position] += len(freed) * bool(target.batch.first.target_scale)
        return self._log_odds(members, len(members) - 1, squares, effects)

    def _existence(self, scores: Scores) -> np.ndarray:
        """The log-odds that each member's effect is there, at any switch."""
        beside, others = self._beside(scores), len(scores.members) - 1
        each = (self._log_odds(slice(None), others, *scores.without(at)) for at in range(others + 1))
        return np.array([located(own, beside)[1] if own.max() > -np.inf else -np.inf for own in each])

    def _believed(self, scores: Scores, position: int, squares: float) -> float:
        """A member's S, as far as `robust` lets each target's fit along it be believed."""
        if self.noise is not None or not self.batch.data.has_rows:
            return squares
        own, believed = 0.0, 0.0
        for target, fit, directions in zip(self.targets, scores.fits, scores.directions, strict=True):
            batch, along = target.batch, directions[position] @ fit.explained
            if not (fall := along @ along):
                continue
            added = [((along / fall**0.5) @ directions[position] @ fit.basis, fall**0.5, True)]
            if batch.data.full:
                share = shares_on_rows(batch, fit, fit.members, added)[0]
            else:
                share = (
                    falls_along(batch.first, batch.data.observations(batch.targets[0]), fit, added)[0] / fall
                )
            others = len(fit.members) - len(along)
            own += target.squared_score(fit.rss + fall, fall, others, len(along))
            believed += target.squared_score(fit.rss + share * fall, share * fall, others, len(along))
        return squares * min(believed / own, 1) if own else squares


class TwoClasses(Numbers):
    """Effects are placed by the quadratic approximation at the fit. The likelihood says if they exist."""

    leeway = 0.0

    def _targets(self) -> list[Target]:
        self.models = LogisticModels(self.batch)
        return [
            Target.of(self.batch, self.groups, None, 0)
        ]  # For its N, until there is a fit to approximate at.

    def _scores(self, members: np.ndarray) -> Scores:
        linear = self.models.fit(self._columns(members)).linear
        working = working_problem(self.batch.data, int(self.batch.targets[0]), linear)
        judged = Judged.of_classes(working.data.batch(), working, members)
        return Scores(
            [Target.of(judged.batch, self.groups, self.leaders, judged.noise)], self.groups, members
        )

    def _beside(self, scores: Scores) -> np.ndarray:
        """The approximation can be far too sure, so the most probable switches are fitted."""
        members, (_, effects), odds = scores.members, scores.without(None), super()._beside(scores)
        likely = np.argsort(-odds, kind="stable")[:MOST_REFITTED]
        likely, checked = likely[odds[likely] > -np.log(MOST_STAND_INS)], np.minimum(odds, LEAST_ODDS)
        squares = [self._deviance(members, switch) for switch in likely]
        checked[likely] = np.minimum(
            odds[likely], self._log_odds(likely, len(members), squares, effects[likely])
        )
        return checked

    def _member_odds(self, members: np.ndarray) -> np.ndarray:
        squares = [self._deviance(members, switch) for switch in members]
        ranks = directions_of(self.targets[0].fit(self.groups, members), self.groups, members)
        return self._log_odds(members, len(members) - 1, squares, list(map(len, ranks)))

    def _existence(self, scores: Scores) -> np.ndarray:
        """Far from its fit the approximation is no guide, so no member is dropped by it."""
        return np.zeros(len(scores.members))

    def _believed(self, scores: Scores, position: int, squares: float) -> float:
        return self._deviance(scores.members, scores.members[position])

    def _deviance(self, members: np.ndarray, switch: int) -> float:
        """How far a switch lowers it, beside the other members."""
        return 2 * self.models.joint_log_ratio(
            self._columns(members[members != switch]), self._columns(switch)
        )

    def _columns(self, members: Any) -> np.ndarray:
        return np.flatnonzero(np.isin(self.groups.group, members) & self.batch.first.free)


def _without_worse_half(members: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Of those whose log-odds are below 0. Two that stand in for each other both look improbable."""
    return np.delete(members, np.argsort(odds, kind="stable")[: (np.count_nonzero(odds < 0) + 1) // 2])


def _separately(data: Data) -> Data:
    """Targets that were fitted as one, as so many of their own, each on the rows that it has."""
    y, weights = np.asarray(data.y[0]), np.asarray(data.weights)
    return dataclasses.replace(
        data,
        y=y,
        weights=np.where(np.isnan(y), 0, weights),
        y_origin=data.y_origin[0],
        target_shape=data.outputs,
        loss=Squared(),
        full=data.full and _separately(data.full),
    )
