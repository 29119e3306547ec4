"""Picking one point of a scored path, and telling whether the path has gone far enough."""

from typing import NamedTuple

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.core.loss import Loss
from sparsejax.core.moments import shortened
from sparsejax.core.solver import Solver
from sparsejax.core.stages import Stages
from sparsejax.core.status import why_no_solution
from sparsejax.solvers.greedy import GreedyPath
from sparsejax.tuning.criteria import criterion
from sparsejax.tuning.cross_validation import Fits, Scorer, eligible, held_out_margins, held_out_scores
from sparsejax.tuning.folds import Folds

CROSS_VALIDATION = ("cv", "cv_1se")
CLIMB, SHORT_CLIMB = 12, 4  # Points. A short one will do if it brings in
CROWD = 250  # this many features.
SEPARATED = 0.1  # Of the empty model's loss.
EXACT = 1e-12  # Likewise.
TIE = 1e-6
FLAT = 0.01  # Of a standard error.
DECISIVE = 100.0  # A rise in an information criterion.


class Choice(NamedTuple):
    """For T targets."""

    fits: Fits  # Of the best `variant` alone.
    variant: np.ndarray
    point: np.ndarray
    scores: np.ndarray | None = None
    errors: np.ndarray | None = None
    # Whether any is at the dense end of what could be chosen, so a better may lie beyond.
    at_end: bool = False


class Selection(NamedTuple):
    """How a point is chosen."""

    rule: str | None = None  # None if there is only one.
    staged: bool = False  # Whether the grid is the solver's default, so that the scores say how far it goes.
    folds: Folds | None = None
    scorer: Scorer | None = None  # By default, the loss's.
    full_folds: Folds | None = None  # If `folds` are of a long X's moments, those of its real rows.

    def on_moments(self, data: Data, solver: Solver) -> tuple[Data, "Selection"]:
        """The data as their moments, where the plan says so, and the selection for those rows."""
        if self.folds is None:
            return shortened(data, None, solver.sweeps)[0], self
        short, masks = shortened(data, np.concatenate(self.folds))
        return short, self if short is data else self._replace(
            folds=Folds(*np.split(masks, 2)), full_folds=self.folds
        )

    def scores(self, fits: Fits, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """Each point's score (T, L), infinite if it cannot be chosen, and the score's standard error."""
        if self.folds is not None:
            scores, errors = held_out_scores(fits)
        else:
            by_evidence = self.rule == "evidence"
            scores = -fits.path._log_evidence if by_evidence else _criterion(str(self.rule), fits, data)
            errors = np.zeros_like(scores)
        return np.where(eligible(fits), scores, np.inf), errors

    def scores_and_margins(self, fits: Fits, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The second is by how much a score must exceed each to be clearly worse."""
        scores = self.scores(fits, data)[0]
        if data.design.is_genome:  # Its noise has a floor, so a criterion that has risen far stays high.
            return scores, np.full_like(scores, DECISIVE)
        # Otherwise a criterion may fall again at any point, as may an accuracy, which moves in jumps.
        if self.folds is None or self.scorer:
            return scores, np.zeros_like(scores)
        return scores, held_out_margins(fits)

    def choose(self, fits: Fits, data: Data, solver: Solver) -> Choice:
        if self.rule is None:
            return Choice(fits, *np.zeros((2, len(fits.grid)), int))
        variant = np.argmin(self.scores(fits, data)[0], axis=1) % solver.variants
        fits = fits.at_points(variant[:, None] + np.arange(0, fits.grid.shape[1], solver.variants))
        (scores, errors), density = self.scores(fits, data), solver.denser * fits.grid
        if len(hopeless := np.flatnonzero(~np.isfinite(scores).any(axis=1))):
            reason = why_no_solution(fits.status[hopeless[0]]) or "all are too dense to be scored"
            raise ValueError(f"No point of the path can be chosen: {reason}.")
        by_target = zip(scores, errors, density, strict=True)
        index = np.array([choose(*rows, self.rule == "cv_1se") for rows in by_target])
        return Choice(fits, variant, index, scores, errors, any(map(_is_densest, index, scores, density)))


def choose(scores: np.ndarray, errors: np.ndarray, density: np.ndarray, one_standard_error: bool) -> int:
    """The sparsest point that ties with the best score, or is within one standard error of it.

    All arrays are (L,), in any order. An infinite score marks a point that cannot be chosen.

    >>> scores, errors, alphas = np.array([9, 5.4, 5.0, 5.2]), np.full(4, 0.5), np.array([4, 2, 1, 0.5])
    >>> choose(scores, errors, -alphas, False), choose(scores, errors, -alphas, True)
    (2, 1)
    """
    best = np.argmin(scores)
    bar = scores[best] + (errors[best] if one_standard_error else TIE * abs(scores[best]))
    return int(np.argmin(np.where(scores <= bar, density, np.inf)))


def _is_densest(choice: int, scores: np.ndarray, density: np.ndarray) -> bool:
    candidates = density[np.isfinite(scores)]
    return bool(candidates.min() < density[choice] == candidates.max())


def goes_on(
    stages: Stages,
    loss: Loss,
    scores: np.ndarray,
    margins: np.ndarray,
    fitted: np.ndarray,
    sizes: np.ndarray,
    samples: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """(T,) whether each target needs another stage; and whether one could help, should its fit leave signal.

    `scores` (T, L) are those of its points so far. `fitted` are their losses on its `samples` (T,) own rows,
    and `sizes` those of their supports.
    """
    points, span = scores.shape[1], max(2, stages.planned // 10)
    is_separated = np.zeros(scores.shape, bool)
    if loss.can_separate:
        # Once held-out rows are all but perfectly ordered, a longer grid would only inflate the coefficients.
        is_separated = (margins > 0) & (scores < SEPARATED * scores[:, :1])
        margins = np.where(is_separated, np.inf, margins)
    turned = has_turned(scores, margins, max(2, stages.planned // 25))
    turned |= has_climbed(scores, margins, CLIMB) & (points >= CLIMB)
    if stages.are_penalties:
        entered = sizes[:, -1] - sizes[np.arange(len(scores)), scores.argmin(axis=1)]
        turned |= has_climbed(scores, margins, SHORT_CLIMB) & (entered >= CROWD)
    turned &= points >= stages.fewest
    unfinished = (points < stages.planned) | is_falling(scores, margins, span)

    # Beside a huge effect, nothing more may enter until the penalty has fallen to the level of the noise.
    is_flat = ~is_falling(fitted, np.abs(fitted), span)
    if stages.are_penalties:
        left = np.maximum(fitted[:, -1] / np.where(fitted[:, 0] > 0, fitted[:, 0], np.inf), EXACT)
        is_coarse = stages.values[:, points - 1] > stages.values[:, 0] * np.sqrt(left / samples)
        unfinished |= is_flat & is_coarse & (left > EXACT) & ~is_separated[:, -1]
    may_help = ((points < stages.planned) | ~is_flat) & np.isfinite(scores[:, -1]) & ~is_separated[:, -1]
    return ~turned & unfinished, may_help


def has_turned(scores: np.ndarray, margins: np.ndarray, count: int) -> np.ndarray:
    """(T,) whether the last `count` of `scores` (T, L) are all clearly worse than the best.

    Where the best has no margin, only a point that cannot be chosen is clearly worse.
    """
    best = np.arange(len(scores)), scores.argmin(axis=1)
    bar = np.where(margins[best] > 0, scores[best] + margins[best], np.finfo(float).max)
    return np.isfinite(scores[best]) & (scores[:, -count:].min(axis=1) > bar)


def has_climbed(scores: np.ndarray, margins: np.ndarray, count: int) -> np.ndarray:
    """(T,) whether each of the last `count` of `scores` (T, L) is worse than the one before it.

    Along a smooth path that is a turn, well before the whole rise reaches a standard error.
    """
    best, last = (np.arange(len(scores)), scores.argmin(axis=1)), scores[:, -count:]
    risen = (margins[best] > 0) & (scores[:, -1] > scores[best] + margins[best] / 4)
    return risen & (last[:, 1:] > last[:, :-1]).all(axis=1)


def is_falling(scores: np.ndarray, margins: np.ndarray, count: int) -> np.ndarray:
    """(T,) whether the last `count` of `scores` (T, L) improve on the `count` before them."""
    last, before = scores[:, -count:].min(axis=1), scores[:, -2 * count : -count].min(axis=1, initial=np.inf)
    noticed = np.maximum(FLAT * margins[:, -count:].min(axis=1), TIE * np.abs(np.nan_to_num(last)))
    return last < before - noticed


def _criterion(rule: str, fits: Fits, data: Data) -> np.ndarray:
    assert fits.degrees is not None
    error, null_loss = fits.loss[:, 0], fits.null_loss[:, None]
    if data.design.is_genome:
        # The noise variance of z scores is at least 1. Below that, N ln(error) gives way to N (error − 1).
        error, null_loss = (np.maximum(x, np.exp(np.minimum(x - 1, 0))) for x in (error, null_loss))
    # A greedy path's predictions include its background, which must not count as fit.
    if fits.path._background is not None and isinstance(fits.path, GreedyPath):
        error = np.asarray(fits.path.rss) / fits.weight[:, :1]
        null_loss = error.max(axis=1, keepdims=True)
    if not data.loss.reads_moments:  # The squared error says nothing of the size of another loss.
        null_loss = error[:, :1]
    return criterion(
        rule,
        data.loss,
        error,
        fits.degrees,
        null_loss=null_loss,
        count=fits.weight[:, :1] * (data.outputs[0] if data.outputs and data.loss.additive else 1),
        features=fits.free[:, None],
        unpenalized=len(data.kept) + (data.fit_intercept and data.loss.has_intercept),
        rounding=float(np.finfo(data.design.dtype).eps),
    )
