"""The most probable few effects near a given support, by stepwise regression on the evidence.

This is asked before and after a fit, of one plain problem. It works in NumPy on a few columns at a time, so
that it has next to nothing to compile.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from jax import Array
from scipy.special import logsumexp

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.passes import shared
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem, plain_columns
from sparsejax.core.spectrum import LANES, MOST_LANES, in_blocks
from sparsejax.kernels.subset import least_remaining

POOL = 128  # Candidates that share one pass over X.


class InclusionOdds(NamedTuple):
    """The posterior log-odds that a feature belongs, given which others do."""

    prior: np.ndarray  # (D,) the prior log-odds, less the price of the slab's width; −inf if it is not free.
    shrinkage: np.ndarray  # (D,) the share of an effect's estimate that its slab lets through.
    by_count: bool  # Whether the prior odds are also multiplied by k + 1, for k others.
    samples: float
    degrees: float  # N, less the intercept and the kept columns.
    noise: float  # The noise variance, if it is known, and otherwise 0.
    rounding: float
    spanned: float  # A column with less than this left, in squared length, adds nothing.

    @classmethod
    def of(
        cls, problem: Problem, offset: Any = 0.0, gamma: Any = None, width: Any = None, noise: float = 0
    ) -> "InclusionOdds":
        """By default an effect has a unit-information prior, and the prior odds are (k + 1) / 2D.

        `offset` (D,) then shares those odds out unequally. `width` is a slab's variance in standard errors.
        """
        samples, offset = float(problem.samples), np.where(problem.free, offset, -np.inf).astype(float)
        prior = offset + (
            gamma if gamma is not None else -np.log(2) - logsumexp(offset) if problem.free.any() else 0
        )
        widths = np.broadcast_to(samples if width is None else width, offset.shape)
        shrinkage = np.ones_like(offset) if width is None else widths / (1 + widths)
        limits = float(np.finfo(problem.scale.dtype).eps), least_remaining(problem.scale)
        return cls(
            prior - np.log1p(widths) / 2, shrinkage, gamma is None, samples, problem.degrees, noise, *limits
        )

    @property
    def least_rss(self) -> float:
        """Rounding error is no effect."""
        return self.samples * (16 * self.rounding) ** 2

    @property
    def largest_size(self) -> int:
        """A fit on more features would be on its way to interpolating."""
        return int(self.degrees) // 2

    def less(self, handicap: float) -> "InclusionOdds":
        """With every feature's log-odds lower by so much."""
        return self._replace(prior=self.prior - handicap)

    def log_odds(self, index: Any, others: int, before: Any, after: Any) -> np.ndarray:
        """Of the features at `index`, which would lower the RSS from `before` to `after`."""
        before = np.maximum(before, self.least_rss)
        after = np.maximum(after + (1 - self.shrinkage[index]) * (before - after), self.least_rss)
        if self.noise:
            fit = self.samples * (before - after) / self.noise
        else:
            fit = max(self.degrees - others, 0) * np.log(before / after)
        return self.prior[index] + self.by_count * np.log1p(others) + fit / 2

    def log_posterior(self, fit: "SubsetFit") -> float:
        """Of a whole support, against the empty one, if its slab lets all of each effect through."""
        rss = max(fit.rss, self.least_rss)
        if self.noise:
            return self.log_prior(fit.members) + self.samples * (1 - rss) / self.noise / 2
        return self.log_prior(fit.members) - max(self.degrees - len(fit.members), 0) * np.log(rss) / 2

    def log_prior(self, members: np.ndarray) -> float:
        """Of a whole support, against the empty one."""
        return float(self.prior[members].sum() + self.by_count * np.log1p(np.arange(len(members))).sum())


class SubsetFit(NamedTuple):
    """A fit of the target on k independent columns, which are `factor.T @ basis`."""

    members: np.ndarray  # (k,)
    basis: np.ndarray  # (k, N), orthonormal.
    factor: np.ndarray  # (k, k), upper triangular.
    explained: np.ndarray  # (k,) the target in the basis.
    residual: np.ndarray

    @property
    def rss(self) -> float:
        return float(self.residual @ self.residual)

    @property
    def coef(self) -> np.ndarray:
        return np.linalg.solve(self.factor, self.explained)

    def first(self, count: int) -> "SubsetFit":
        """The fit on the first so many members."""
        residual = self.residual + self.explained[count:] @ self.basis[count:]
        part = slice(count)
        return SubsetFit(
            self.members[part], self.basis[part], self.factor[part, part], self.explained[part], residual
        )

    def novel_directions(self) -> np.ndarray:
        """(k, k), in the basis: the unit vector that each member adds to the span of the others."""
        duals = np.linalg.inv(self.factor)
        return duals / np.linalg.norm(duals, axis=1, keepdims=True)


def columns_of(design: Design, problem: Problem, index: np.ndarray) -> np.ndarray:
    """(k, N) in float64."""
    if not len(index):
        return np.zeros((0, design.shape[0]))
    gather = functools.partial(plain_columns, design, problem)
    return in_blocks(gather, index.astype(np.int32), columns_per_call(design)).astype(float)


def columns_per_call(design: Design) -> int:
    """Each call is padded to this many, which long columns make costly."""
    return POOL if design.shape[0] <= 4096 else LANES


def correlations(design: Design, problem: Problem, vectors: np.ndarray) -> np.ndarray:
    """(k, D) every column's product with each of the `vectors` (k, N)."""
    plan = plan_for(design)
    sizes = (LANES // 4, LANES, MOST_LANES) if plan.screens or plan.streamed else (LANES,)
    lanes = next((size for size in sizes if size >= len(vectors)), sizes[-1])
    return in_blocks(lambda part: _correlate(design, problem, part), vectors.astype(design.dtype), lanes)


def least_squares(design: Design, problem: Problem, members: np.ndarray) -> SubsetFit:
    """The fit on these columns, without any that those before it span."""
    return _fit(members, columns_of(design, problem, members), problem.target, least_remaining(problem.scale))


def eliminate(fit: SubsetFit, evidence: InclusionOdds, bonus: Any = 0.0) -> SubsetFit:
    """Drop the least probable member for as long as its log-odds, plus its `bonus`, are below 0."""
    duals, rss, stays = np.linalg.inv(fit.factor), fit.rss, np.ones(len(fit.members), bool)
    while stays.any():
        rises = (duals @ fit.explained) ** 2 / np.where(stays, np.sum(duals**2, axis=1), 1)
        odds = evidence.log_odds(fit.members, stays.sum() - 1, rss + rises, rss) + bonus
        worst = np.argmin(odds := np.where(stays, odds, np.inf))
        if odds[worst] >= 0:
            break
        direction = duals[worst] / np.linalg.norm(duals[worst])
        duals, rss, stays[worst] = duals - np.outer(duals @ direction, direction), rss + rises[worst], False
    if stays.all():
        return fit
    target = fit.residual + fit.explained @ fit.basis
    return _fit(fit.members[stays], fit.factor.T[stays] @ fit.basis, target, 0)


def extend(
    design: Design,
    problem: Problem,
    fit: SubsetFit,
    evidence: InclusionOdds,
    least: float = 0,
    most: float = np.inf,
) -> SubsetFit:
    """Add the most probable feature while its log-odds are above `least`, up to a size of `most`."""
    most = min(most, evidence.largest_size)
    remaining, seen = np.ones(design.shape[1]), 0  # Each column's squared length beside the first `seen`.
    while len(fit.members) < most and fit.rss > 0:
        products = correlations(design, problem, np.vstack([fit.residual, fit.basis[seen:]])).astype(float)
        remaining, seen = remaining - np.sum(products[1:] ** 2, axis=0), len(fit.members)
        remaining[fit.members] = 0
        # Twice the gain, since a candidate may become more useful as others of the pool are added.
        gains = 2 * products[0] ** 2 / np.where(remaining > evidence.spanned, remaining, np.inf)
        odds = evidence.log_odds(slice(None), len(fit.members), fit.rss, fit.rss - gains)
        pool = np.flatnonzero(odds > least)
        pool = pool[np.argsort(-odds[pool] - gains[pool], kind="stable")[:POOL]]
        columns = columns_of(design, problem, pool)
        added = _forward(fit, pool, columns, evidence, least, most)
        if not added:
            break
        columns = np.vstack([fit.factor.T @ fit.basis, columns[added]])
        fit = _fit(np.append(fit.members, pool[added]), columns, problem.target, 0)
    return fit


def stepwise(design: Design, problem: Problem, evidence: InclusionOdds, start: np.ndarray) -> SubsetFit:
    """From the features at `start`: backwards, forwards, and backwards again."""
    fit = eliminate(least_squares(design, problem, start), evidence)
    return eliminate(extend(design, problem, fit, evidence), evidence)


def clear_effects(design: Design, problem: Problem, evidence: InclusionOdds | None = None) -> SubsetFit:
    """The features whose odds are D to 1, added one by one."""
    evidence = evidence or InclusionOdds.of(problem)
    empty = least_squares(design, problem, np.zeros(0, int))
    return extend(design, problem, empty, evidence, float(np.log(problem.free.sum() or 1)))


def _forward(
    fit: SubsetFit, pool: np.ndarray, columns: np.ndarray, evidence: InclusionOdds, least: float, most: float
) -> list[int]:
    """Forward selection within a pool. The result is positions in it."""
    smallest = evidence.spanned * np.sum(columns**2, axis=1)
    columns, residual, added = columns - (columns @ fit.basis.T) @ fit.basis, fit.residual, list[int]()
    while len(pool) and (size := len(fit.members) + len(added)) < most:
        lengths, rss = np.einsum("kn,kn->k", columns, columns), residual @ residual
        gains = (columns @ residual) ** 2 / np.where(lengths > smallest, lengths, np.inf)
        odds = np.where(lengths > smallest, evidence.log_odds(pool, size, rss, rss - gains), -np.inf)
        if odds[best := int(np.argmax(odds))] <= least:
            break
        direction = columns[best] / np.sqrt(lengths[best])
        columns -= np.outer(columns @ direction, direction)
        residual = residual - (residual @ direction) * direction
        added.append(best)
    return added


def _fit(members: np.ndarray, columns: np.ndarray, target: Any, spanned: float) -> SubsetFit:
    basis, factor = scipy.linalg.qr(columns.T, mode="economic") if len(members) else (columns.T, np.eye(0))
    while True:
        novel = np.pad(np.diag(factor), (0, len(members) - min(factor.shape))) ** 2
        if not len(redundant := np.flatnonzero(novel <= spanned * np.sum(factor**2, axis=0))):
            break
        members = np.delete(members, redundant[0])
        rotation, factor = np.linalg.qr(np.delete(factor, redundant[0], axis=1))
        basis = basis @ rotation
    explained = target @ basis
    return SubsetFit(members, basis.T, factor, explained, target - basis @ explained)


@shared
@kernel()
def _correlate(design: Design, problem: Problem, vectors: Array) -> Array:
    return problem.correlate(design, problem.project(vectors))
