"""Finding effects that mask each other, which stepwise regression passes over.

Two correlated columns with opposite effects each look useless alone, and so does each of many effects that
share a signal. Like `stepwise`, this works in NumPy, on one plain problem.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import wait
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem, gram_rows
from sparsejax.engines.posterior.stepwise import (
    POOL,
    InclusionOdds,
    SubsetFit,
    columns_of,
    correlations,
    eliminate,
    extend,
    least_squares,
    stepwise,
)
from sparsejax.kernels.subset import least_remaining

# XᵀX is worth finding for so many columns, however many rows they have, or at so many multiplications.
MOST_COLUMNS, MOST_WORK = 2048, 2**33
LOOK_AHEAD = 8  # Features, beyond half as many again as the fit has.
PAIRS = 4
GAIN = 1.0  # In the log posterior: the least that is worth a move.
MOST_PRUNING, PRUNING_STEPS = 2**27, 25  # The first is the multiplications in a step.
ASSUMED_NOISE = 0.05  # Its share of the variance. With much more, no search finds so many effects.
SUGGESTIVE = 2.5  # A t statistic.


class Overlaps(NamedTuple):
    """What XᵀX says of one problem's rows. It serves every target that has them."""

    partner: np.ndarray  # (D,) each column's closest correlate that is not a duplicate,
    correlation: np.ndarray  # and their correlation.
    # (rank, D) W, such that W Xᵀ has orthonormal rows; if X `is_tall`.
    whitener: np.ndarray | None

    @classmethod
    def of(cls, design: Design, problem: Problem) -> "Overlaps | None":
        """None if that would cost too much."""
        features, spanned = design.shape[1], least_remaining(problem.scale)
        if not design.has_columns or (
            features > MOST_COLUMNS and plan_for(design).product_cost * features > MOST_WORK
        ):
            return None
        tall, size = is_tall(design, problem), min(POOL, features)
        partner, correlation, blocks = np.zeros(features, int), np.zeros(features), []
        for first in range(0, features, size):
            index = np.arange(first, first + size, dtype=np.int32)
            block = np.asarray(wait(gram_rows(design, problem, index)))[: features - first]
            closeness = np.abs(block)
            closeness *= closeness < 1 - spanned
            partner[first : first + size] = closest = closeness.argmax(axis=1)
            at = np.arange(len(block)), closest
            correlation[first : first + size] = np.copysign(closeness[at], block[at])
            blocks += [block] if tall else []
        return cls(
            partner, correlation, _whitener(np.vstack(blocks).astype(float), spanned) if tall else None
        )

    def best_pairs(self, products: np.ndarray) -> np.ndarray:
        """The partners that together explain most of a vector, given its `products` (D,) with the columns."""
        other = products[self.partner]
        gains = other**2 + (products - self.correlation * other) ** 2 / (1 - self.correlation**2)
        best = np.argsort(-gains, kind="stable")[: 2 * PAIRS]  # Most pairs are listed twice.
        return np.column_stack([best, self.partner[best]]).ravel()

    def suggestive(self, products: np.ndarray, degrees: float) -> np.ndarray:
        """The features that least squares on all columns gives a large t, the largest first."""
        if self.whitener is None:
            return np.zeros(0, int)
        explained = self.whitener @ products
        noise = max(1 - explained @ explained, 0) / (degrees - len(explained))
        squares = (explained @ self.whitener) ** 2 / np.sum(self.whitener**2, axis=0).clip(1e-300)
        return np.argsort(-squares, kind="stable")[: np.sum(squares > SUGGESTIVE**2 * noise)]


class SubsetSearch:
    """The searches of one fit. It remembers where each ended, and the `Overlaps` of the last rows it saw."""

    def __init__(self) -> None:
        self._rows = b""
        self._overlaps: Overlaps | None = None
        self._ends: dict[int, tuple[np.ndarray, float, bool]] = {}  # Members, log posterior, and `prune`.

    def overlaps(self, design: Design, problem: Problem) -> Overlaps | None:
        if (rows := problem.root_weight.tobytes() + problem.scale.tobytes()) != self._rows:
            self._rows, self._overlaps = rows, Overlaps.of(design, problem)
        return self._overlaps

    def best(
        self,
        design: Design,
        problem: Problem,
        evidence: InclusionOdds,
        start: np.ndarray,
        prune: bool = False,
    ) -> SubsetFit:
        """Stepwise regression from `start`, and then leaps to larger subsets for as long as those pay.

        With `prune`, one leap is to the features that `most_relevant` leaves, which costs more.
        """
        fit = stepwise(design, problem, evidence, start)
        if plan_for(design).screens:  # N is then large, and forward selection seldom stalls.
            return fit
        key = hash(
            (problem.target.tobytes(), problem.scale.tobytes(), evidence.prior.tobytes(), evidence.noise)
        )
        members, score, pruned = self._ends.get(key, (start, -np.inf, False))
        if pruned >= prune and evidence.log_posterior(fit) < score + GAIN:
            return (
                fit if evidence.log_posterior(fit) > score - GAIN else least_squares(design, problem, members)
            )
        while fit.rss > evidence.least_rss:
            leaps = (eliminate(leap, evidence) for leap in self._leaps(design, problem, evidence, fit, prune))
            if (
                evidence.log_posterior(best := max(leaps, key=evidence.log_posterior))
                < evidence.log_posterior(fit) + GAIN
            ):
                break
            fit = max(
                best, eliminate(extend(design, problem, best, evidence), evidence), key=evidence.log_posterior
            )
        self._ends[key] = fit.members, evidence.log_posterior(fit), prune
        return fit

    def widened(self, design: Design, problem: Problem, evidence: InclusionOdds, fit: SubsetFit) -> SubsetFit:
        """Backward elimination from a fit and all that least squares on every column suggests, if X is tall.

        Where most features matter, each may be clear beside the others though their subset is improbable.
        """
        if not is_tall(design, problem) or (overlaps := self.overlaps(design, problem)) is None:
            return fit
        products = correlations(design, problem, np.array([problem.target]))[0]
        more = overlaps.suggestive(products, evidence.degrees)
        members = np.append(fit.members, more[~np.isin(more, fit.members)])[: evidence.largest_size]
        fit = least_squares(design, problem, members)
        return eliminate(extend(design, problem, fit, evidence, -np.inf, len(members) + LOOK_AHEAD), evidence)

    def _leaps(
        self, design: Design, problem: Problem, evidence: InclusionOdds, fit: SubsetFit, prune: bool
    ) -> Iterator[SubsetFit]:
        """Larger fits, whose new members may pay only together."""
        yield extend(design, problem, fit, evidence, -np.inf, len(fit.members) * 3 // 2 + LOOK_AHEAD)
        proposals = []
        if (overlaps := self.overlaps(design, problem)) is not None:
            products = correlations(design, problem, np.array([fit.residual, problem.target]))
            proposals += [
                overlaps.best_pairs(products[0]),
                overlaps.suggestive(products[1], evidence.degrees),
            ]
            if prune and overlaps.whitener is None and design.shape[0] * design.entries <= MOST_PRUNING:
                proposals.append(most_relevant(design, problem, fit))
        for more in proposals:
            if len(more := more[np.isfinite(evidence.prior[more]) & ~np.isin(more, fit.members)]):
                members = np.append(fit.members, list(dict.fromkeys(more)))
                yield least_squares(design, problem, members[: evidence.largest_size])


def is_tall(design: Design, problem: Problem) -> bool:
    """Whether least squares on all columns is affordable, and leaves rows to measure the noise."""
    rows = min(problem.degrees, float(np.count_nonzero(problem.root_weight)))
    return bool(design.shape[1] <= MOST_COLUMNS and problem.free.sum() < 0.8 * rows)


def most_relevant(design: Design, problem: Problem, fit: SubsetFit) -> np.ndarray:
    """The features that explain a fit's residual, the largest first, by sparse Bayesian learning.

    Every feature starts in a ridge fit, with a prior variance of its own, and most of those shrink to 0
    (Tipping, 2001). With barely enough rows, this finds many equal effects that no forward search does.
    """
    members = np.setdiff1d(np.flatnonzero(problem.free), fit.members)
    rows = np.asarray(problem.root_weight) > 0
    columns = columns_of(design, problem, members)
    columns = (columns - (columns @ fit.basis.T) @ fit.basis)[:, rows]
    residual, variances, coef = fit.residual[rows] / np.sqrt(fit.rss), np.ones(len(members)), np.zeros(0)
    variances /= np.sum(columns**2) or 1
    for _ in range(PRUNING_STEPS if len(members) else 0):
        covariance = (columns.T * variances) @ columns + ASSUMED_NOISE / len(residual) * np.eye(len(residual))
        solved = columns @ np.linalg.inv(covariance)
        coef = variances * (slopes := solved @ residual)
        variances = coef * slopes / np.einsum("dn,dn->d", solved, columns).clip(1e-300)
        stays = variances >= 1e-6 * variances.max()
        members, columns, variances, coef = members[stays], columns[stays], variances[stays], coef[stays]
    return members[np.argsort(-np.abs(coef), kind="stable")]


def _whitener(gram: np.ndarray, spanned: float) -> np.ndarray:
    """A pivoted Cholesky factor leaves out the columns that others span."""
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, spanned, lower=True)
    whitener = np.zeros((rank, len(gram)))
    whitener[:, order[:rank] - 1] = scipy.linalg.solve_triangular(
        factor[:rank, :rank], np.eye(rank), lower=True
    )
    return whitener
