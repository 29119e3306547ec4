"""The posterior odds of a shared switch, given which others are on. It works in NumPy, as `stepwise` does.

A switch's k effects have z scores whose squares sum to S. If each has a normal prior of variance g, in
standard errors, the Bayes factor is (1 + g)^(−k/2) exp(g S / 2(1 + g)). For one effect g is N, as for the
plain garrote. Many effects can be found when each is far smaller, so the factor is averaged over smaller g.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from sparsejax.core.batch import Batch
from sparsejax.core.groups import Groups
from sparsejax.core.switches import sharing_of
from sparsejax.engines.posterior.stepwise import InclusionOdds, SubsetFit, correlations, least_squares

WIDTHS = 8  # Values of g, evenly spaced in its logarithm.
LEAST_WIDTH = 2.0  # The least of them falls from N, for one effect, to this for many.
LEAST_SHRINKAGE = 0.01  # Of the noise's correlations, so that targets which are copies can be whitened.


class Target(NamedTuple):
    """One least-squares problem."""

    batch: Batch
    limits: InclusionOdds  # Its N, its noise if that is known, and its rounding.
    mixing: Sequence[np.ndarray]  # As in `Bases`.

    @classmethod
    def of(cls, batch: Batch, groups: Groups, leaders: np.ndarray | None, noise: float) -> "Target":
        sharing = sharing_of(batch, leaders)
        bases = sharing and sharing.switches.bases
        if bases:
            mixing = [np.asarray(block)[0] for block in bases.mixing]
        else:
            mixing = [np.append(batch.first.free, False)[table, None] for table in groups.tables]
        return cls(batch, InclusionOdds.of(batch.first, noise=noise), mixing)

    def fit(self, groups: Groups, members: np.ndarray) -> SubsetFit:
        """On the columns of these switches."""
        columns = np.flatnonzero(np.isin(groups.group, members) & self.batch.first.free)
        return least_squares(self.batch.design, self.batch.first, columns)

    def squared_score(self, before: float, fall: Any, others: int, columns: Any) -> np.ndarray:
        """S, where so many `columns` lower the RSS from `before`, beside so many `others`."""
        limits = self.limits
        before = max(before, limits.least_rss)
        after = np.maximum(before - fall, max(limits.least_rss, 10 * limits.rounding * before))
        if limits.noise:
            return limits.samples * (before - after) / limits.noise
        return np.maximum(limits.degrees - others - np.maximum(columns - 1, 0) / 2, 0) * np.log(
            before / after
        )


def directions_of(fit: SubsetFit, groups: Groups, members: np.ndarray) -> list[np.ndarray]:
    """For each switch, in the fit's basis, orthonormal rows that span what it adds to the others."""
    duals, owners = np.linalg.inv(fit.factor), np.asarray(groups.group)[fit.members]
    return [np.linalg.qr(duals[owners == switch].T)[0].T for switch in members]


def log_bayes_factor(squares: np.ndarray, effects: np.ndarray, samples: float) -> np.ndarray:
    """For so many `effects`, whose z scores have this sum of `squares`. With no effect it is −inf."""
    count = np.maximum(effects, 1)[..., None]
    least = np.log(LEAST_WIDTH) + np.log(samples / LEAST_WIDTH) / count**2
    widths = np.exp(least + (np.log(samples) - least) * np.linspace(0, 1, WIDTHS))
    factors = widths / (1 + widths) * squares[..., None] / 2 - count / 2 * np.log1p(widths)
    return np.where(effects > 0, np.logaddexp.reduce(factors, axis=-1) - np.log(WIDTHS), -np.inf)


def log_prior(groups: Groups, free: Any, offset: np.ndarray) -> np.ndarray:
    """(G,) the prior log-odds of a first switch: even odds of 1 to 2 in all, shared out by the offsets."""
    counts = groups.counted(free)
    prior = np.where(counts > 0, groups.counted(free * offset) / counts.clip(1), -np.inf)
    return prior - np.log(2) - logsumexp(prior) if free.any() else prior


class Scores:
    """Every switch's z scores beside the `members`, or in place of one. Each target takes a pass over X."""

    def __init__(self, targets: list[Target], groups: Groups, members: np.ndarray) -> None:
        self.targets, self.members = targets, members
        self.fits = [target.fit(groups, members) for target in targets]
        self.directions = [directions_of(fit, groups, members) for fit in self.fits]
        self._whitener = _whitener(targets, self.fits)
        self._tables = [_on_bases(*own, groups) for own in zip(targets, self.fits, strict=True)]

    def without(self, position: int | None) -> tuple[np.ndarray, np.ndarray]:
        """(G,) each switch's S and its number of effects, once the member at `position`, if any, is off."""
        squares, effects = [], []
        for table in range(len(self._tables[0])):
            scores, ranks = zip(*(self._of(at, table, position) for at in range(len(self.fits))), strict=True)
            squares.append(np.sum(np.tensordot(self._whitener, scores, 1) ** 2, axis=(0, 2)))
            effects.append(np.sum(ranks, axis=0))
        return np.concatenate(squares), np.concatenate(effects)

    def _of(self, at: int, table: int, position: int | None) -> tuple[np.ndarray, np.ndarray]:
        """One target's z scores (groups, width) in one table, and each group's rank."""
        target, fit, (correlation, cosines, left) = self.targets[at], self.fits[at], self._tables[at][table]
        before, others = fit.rss, len(fit.members)
        if position is not None:
            freed = self.directions[at][position]
            along, cosines = freed @ fit.explained, (cosines @ freed.T.astype(cosines.dtype)).astype(float)
            correlation, left = correlation + cosines @ along, left + cosines @ cosines.swapaxes(1, 2)
            before, others = before + along @ along, others - len(along)
        scores, ranks = _forward_solve(left, correlation, target.limits.spanned)
        falls = np.sum(scores**2, axis=1)
        squares = target.squared_score(before, falls, others, ranks)
        scores *= np.sqrt(squares / np.where(falls > 0, falls, np.inf))[:, None]
        return scores, ranks * (before > target.limits.least_rss)


def _on_bases(target: Target, fit: SubsetFit, groups: Groups) -> list[Any]:
    """For each table, its bases' products with the residual and with the fit's basis, and their Gram left."""
    products = correlations(target.batch.design, target.batch.first, np.vstack([fit.residual, fit.basis]))
    products, tables = np.pad(products.T, ((0, 1), (0, 0))), []
    for table, mixing in zip(groups.tables, target.mixing, strict=True):
        own = mixing @ products[np.asarray(table)]
        cosines, whole = (
            own[..., 1:].astype(float),
            np.eye(table.shape[1]) * mixing.any(axis=2, keepdims=True),
        )
        tables.append((own[..., 0].astype(float), own[..., 1:], whole - cosines @ cosines.swapaxes(1, 2)))
    return tables


def _forward_solve(grams: np.ndarray, vectors: np.ndarray, spanned: float) -> tuple[np.ndarray, np.ndarray]:
    """L⁻¹v for each Gram matrix LLᵀ, and the ranks. A direction with less than `spanned` left is skipped."""
    lower, solved = np.zeros_like(grams), np.zeros_like(vectors)
    for k in range(grams.shape[1]):
        column = grams[:, k:, k] - np.einsum("gij,gj->gi", lower[:, k:, :k], lower[:, k, :k])
        pivot = np.sqrt(np.where(column[:, 0] > spanned, column[:, 0], np.inf))
        solved[:, k] = (vectors[:, k] - np.einsum("gj,gj->g", lower[:, k, :k], solved[:, :k])) / pivot
        lower[:, k:, k] = column / pivot[:, None]
    return solved, np.count_nonzero(np.diagonal(lower, 0, 1, 2), axis=1)


def _whitener(targets: list[Target], fits: list[SubsetFit]) -> np.ndarray:
    """(T, T) what makes the targets' z scores independent. Else noise that they share would count T times.

    The residuals' correlations are shrunk by the share of them that is chance (Schäfer and Strimmer, 2005).
    """
    residuals = np.array([fit.residual / (fit.rss**0.5 or 1) for fit in fits])
    rows = np.array([target.batch.first.root_weight for target in targets], float)
    degrees = np.array(
        [max(t.limits.degrees - len(f.members), 1) for t, f in zip(targets, fits, strict=True)]
    )
    apart = 1 - np.eye(len(fits))
    found = apart * (residuals @ residuals.T)
    chance = apart * (1 - found**2) ** 2 * (rows @ rows.T) / np.sqrt(np.outer(degrees, degrees))
    kept = 1 - np.clip(chance.sum() / max(np.sum(found**2), 1e-300), LEAST_SHRINKAGE, 1)
    values, axes = np.linalg.eigh(np.eye(len(fits)) + kept * found)
    # A matrix that is estimated whitens new scores less well than the residuals that it came from.
    optimism = np.sum(1 - (1 - kept) / values) / degrees.mean() * (len(fits) > 1)
    return (axes / np.sqrt(values)).T * np.sqrt(max(1 - optimism, LEAST_SHRINKAGE))
