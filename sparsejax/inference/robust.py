"""Evidence for an effect that does not rest on the noise being normal and equal in every row.

A feature lowers the RSS by (aᵀy)², where a is the unit vector that it adds to the other features. Under no
effect, aᵀy is a weighted sum of the rows' errors, and the model takes that to be normal with variance σ².
Two things can make it far larger:

- The rows that a weighs most may have the largest errors. The sandwich (White, 1980) measures that.
- If a rests on few rows, the sum has the errors' own tails. A saddlepoint approximation (as in Bi, Fritsche,
  Mukherjee, Kim and Lee, 2020) finds those from the residuals.

The evidence that is believed is the least of the three.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.moments import RealRows
from sparsejax.core.problem import Problem
from sparsejax.engines.posterior.stepwise import SubsetFit, columns_of, least_squares

ALLOWANCE = 2.0  # Standard errors by which the sandwich exceeds the model's variance by chance.
TAIL_ALLOWANCE = (
    1.0  # Likewise for the saddlepoint, in log-odds. Normal errors then keep the model's evidence.
)
CERTAIN = 200  # An effect whose squared z score is surely above this needs no closer look.
BINS, NODES = 48, 64
TILTS = np.linspace(0, 1, 17)[1:]  # In units of the tilt that is best for normal errors.

Addition = tuple[np.ndarray, float, bool]  # a, aᵀy, and whether the fit already has it.


class Histogram(NamedTuple):
    """A few values that stand for many."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "Histogram":
        """Each bin becomes two values, which have its mean and its variance."""
        bins = ((values - values.min()) * (BINS / (np.ptp(values) or 1))).astype(int)
        total, first, second = (np.bincount(bins, counts * values**power) for power in range(3))
        total, first, second = (sums[total > 0] for sums in (total, first, second))
        mean = first / total
        spread = np.sqrt(np.maximum(second / total - mean**2, 0))
        return cls(np.append(mean - spread, mean + spread), np.tile(total / 2, 2))


def believed_falls(
    design: Design, problem: Problem, repeats: np.ndarray, fit: SubsetFit, features: np.ndarray
) -> np.ndarray:
    """For each of the `features`, the part of its fall in the RSS that can be believed.

    Each is judged beside the fit's other members. `repeats` (N,) is the number of observations in each row.
    """
    return falls_along(problem, repeats, fit, _additions(design, problem, fit, features))


def falls_along(
    problem: Problem, repeats: np.ndarray, fit: SubsetFit, additions: Iterable[Addition]
) -> np.ndarray:
    """The same for any directions."""
    rows = np.asarray(problem.root_weight) > 0
    leverage = (np.sum(fit.basis**2, axis=0) + np.sum(np.asarray(problem.basis, float) ** 2, axis=0))[rows]
    residual, repeats, falls = fit.residual[rows], repeats[rows], []
    for added, along, is_member in additions:
        added = added[rows]
        if is_member:
            falls.append(_believed(added, along, residual, leverage, repeats))
        else:
            falls.append(_believed(added, along, residual - along * added, leverage + added**2, repeats))
    return np.array(falls, float)


def believed_on_rows(judged: Batch, plain: Batch, fit: SubsetFit, features: np.ndarray) -> np.ndarray:
    """The same for a `judged` fit on the moments of a long X, whose rows say what share of each fall holds.

    Those rows are not whitened, and `plain` is their moments' own problem.
    """
    if not len(features):
        return np.zeros(0)
    own = least_squares(plain.design, plain.first, fit.members)
    shares = shares_on_rows(plain, own, features, _additions(plain.design, plain.first, own, features))
    return shares * [along**2 for _, along, _ in _additions(judged.design, judged.first, fit, features)]


def shares_on_rows(
    plain: Batch, own: SubsetFit, features: np.ndarray, additions: Iterable[Addition]
) -> np.ndarray:
    """Those shares, for directions that the members of its `own` fit and the `features` span."""
    problem, full, (target,) = plain.first, plain.data.full, plain.targets
    assert full is not None
    rows = RealRows.of(plain, np.concatenate([problem.kept, own.members, features]))
    bands = rows.bands(np.vstack([own.residual, own.basis, problem.basis]))
    residual, leverage = np.hstack([(band[0], np.einsum("kn,kn->n", band[1:], band[1:])) for band in bands])
    repeats = full.observations(target)[rows.present]
    # Neither check can divide a fall by more than the largest squared error, in units of the noise.
    squares = residual**2 / repeats
    largest = 2 * np.max(squares / (1 - leverage / repeats).clip(1e-12) ** 2)

    shares = []
    for added, along, is_member in additions:
        if is_member and along**2 > CERTAIN * largest > 0:
            shares.append(min(1, own.rss / repeats.sum() / largest))
        elif along:
            (added,) = np.hstack(list(rows.bands(added[None])))
            with_it = (residual, leverage) if is_member else (residual - along * added, leverage + added**2)
            shares.append(_believed(added, along, *with_it, repeats) / along**2)
        else:
            shares.append(1)
    return np.array(shares, float)


def _additions(design: Design, problem: Problem, fit: SubsetFit, features: np.ndarray) -> Iterator[Addition]:
    members, directions = fit.members.tolist(), fit.novel_directions()
    columns = iter(columns_of(design, problem, features[~np.isin(features, members)]))
    for feature in features:
        if feature in members:
            direction = directions[members.index(feature)]
            yield direction @ fit.basis, direction @ fit.explained, True
        else:
            column = next(columns)
            added = column - (fit.basis @ column) @ fit.basis
            added /= np.linalg.norm(added) or 1
            yield added, added @ fit.residual, False


def _believed(
    added: np.ndarray, along: float, residual: np.ndarray, leverage: np.ndarray, repeats: np.ndarray
) -> float:
    """The `residual` and the `leverage` are those of the fit that has the feature."""
    # From here on, an entry is that of one of the row's observations.
    added, residual, leverage = added / np.sqrt(repeats), residual / np.sqrt(repeats), leverage / repeats
    noise = repeats @ residual**2 / max(repeats @ (1 - leverage), 1)
    unseen = 1 - leverage > 1e-4
    if not (noise and along and unseen.any()):
        return along**2
    # Each error is measured by a fit that has not seen it. A row that alone sets the effect is all error.
    errors = np.where(unseen, residual / np.where(unseen, 1 - leverage, 1), along / np.where(added, added, 1))
    errors *= np.sqrt(
        (1 - leverage + added**2).clip(0, 1)
    )  # The other features' leverage inflates all alike.
    inflation = repeats @ (added * errors) ** 2 / noise
    chance = np.sqrt(2 * max(repeats @ added**4 - 1 / repeats.sum(), 0))
    by_sandwich = along**2 / max(inflation - ALLOWANCE * chance, 1)

    standardized = residual / np.sqrt(noise * (1 - leverage).clip(1e-4))
    of_errors = Histogram.of(standardized[unseen], repeats[unseen])
    tail = tail_exponent(
        Histogram.of(added * np.sign(along), repeats), of_errors, abs(along) / np.sqrt(noise)
    )
    return min(by_sandwich, 2 * (tail + TAIL_ALLOWANCE) * noise)


def tail_exponent(weights: Histogram, errors: Histogram, z: float) -> float:
    """Minus the log of Chernoff's bound on the chance that Σ weight × error reaches z.

    Normal errors give z²/2.
    """
    shares = errors.counts / errors.counts.sum()
    values = errors.values - shares @ errors.values
    values /= np.sqrt(shares @ values**2) or 1
    arguments = (z * TILTS)[:, None] * weights.values
    # The errors' cumulant function, over its value for normal ones, is smooth enough to interpolate.
    nodes = np.sinh(np.arcsinh(max(np.abs(arguments).max(), 0.1)) * np.linspace(-1, 1, NODES))
    exponents = nodes[:, None] * values
    largest = exponents.max(axis=1)
    ratios = (largest + np.log(np.exp(exponents - largest[:, None]) @ shares)) / nodes**2
    cumulants = (arguments**2 * np.interp(arguments, nodes, ratios)) @ weights.counts
    return float(np.max(z**2 * TILTS - cumulants))
