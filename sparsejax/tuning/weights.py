"""Whether an estimator's weights count repeated rows, or only say how much each row matters."""

import numpy as np
from scipy.special import chdtr

from sparsejax.core.designs.base import Source
from sparsejax.core.designs.placing import precise_product, product
from sparsejax.core.loss import Loss
from sparsejax.data.dataset import Dataset

MOST_REPEATS = 5  # On average. Larger whole numbers are more often a survey's.
MOST_OUTCOMES = 20  # In a table that has empty cells.
BY_CHANCE = 1e-4  # A pattern is believed if other weights would show it less often than this.


def are_counts(dataset: Dataset, loss: Loss) -> bool:
    """Whether it is credible that a weight of 2 is the row twice. All targets share one reading."""
    counted = dataset.weights > 0
    y, weights = dataset.y[counted], dataset.weights[counted]
    # Least squares learns its noise from the proportions themselves, so there the trials are precisions.
    if loss.observes in ("proportions", "counts") and not _whole(y) and _give_events(y, weights):
        return True
    return _whole(weights) and (weights.mean() <= MOST_REPEATS or _is_table(dataset))


def counts_of_table(dataset: Dataset) -> np.ndarray | None:
    """(N,) how many people each row stands for, if the data were read as a table of counts."""
    counts = dataset.repeats
    if counts is None or counts.ndim > 1 or counts.max() <= 1 or not _whole(counts) or not _is_table(dataset):
        return None
    return counts.round().astype(np.int64)


def relative(weights: np.ndarray) -> np.ndarray:
    """Scaled to count the rows that each target uses."""
    return weights * (np.count_nonzero(weights, axis=0) / weights.sum(axis=0))


def _whole(values: np.ndarray) -> bool:
    return np.array_equal(values, values.round()) or np.allclose(values, values.round(), rtol=1e-6, atol=0)


def _give_events(rates: np.ndarray, weights: np.ndarray) -> bool:
    """Whether their products are whole numbers, as nearly as the rates' rounding allows and not by chance."""
    events = rates * weights
    if _whole(events):
        return bool(np.gcd.reduce(events.round().astype(np.int64), axis=None) % 100)  # Not rates per 1,000.
    decimals = next((places for places in range(1, 9) if _whole(rates * 10**places)), 9)
    slack = weights * 0.5 / 10**decimals + 1e-6 * events
    is_telling = np.log((2 * slack[rates > 0]).clip(max=1)).sum() < np.log(BY_CHANCE)
    return bool(is_telling and (np.abs(events - events.round()) <= slack).all())


def _is_table(dataset: Dataset) -> bool:
    """Whether each row of X that recurs does so with several outcomes, and with each about equally often.

    In a survey, two people who give the same answers often have the same outcome too.
    """
    X, rows = dataset.X, dataset.counted
    outcome = np.unique(np.nan_to_num(dataset.y[rows]), axis=0, return_inverse=True)[1].ravel()
    mix = np.sin(np.arange(1.0, X.shape[1] + 1))[None]  # Equal rows, and only those, have equal products.
    keys = product(X, mix, np.full(X.shape[1], -1.0)) if isinstance(X, Source) else precise_product(X, mix)
    keys = keys.ravel()[rows]
    pattern = np.unique((keys / (np.abs(keys).max() or 1)).round(12), return_inverse=True)[1]
    cells, repeats = np.unique(np.c_[pattern, outcome], axis=0, return_counts=True)
    sizes, outcomes = np.bincount(pattern)[cells[:, 0]], np.bincount(cells[:, 0])[cells[:, 0]]
    even = (repeats * outcomes == sizes) & ((outcomes > 1) | (sizes == 1))
    # So many pairs would share a cell by chance. With few, as when y is continuous, evenness shows nothing.
    expected = _pairs(pattern) * _pairs(outcome) / max(_pairs(0 * outcome), 1)
    if even.all():
        return expected >= min(5, len(outcome) / 10)
    # With a few empty cells, the outcomes are still spread more evenly than independent draws would be.
    kinds, recurs = outcome.max() + 1, np.bincount(pattern) > 1
    pearson = np.bincount(cells[:, 0], repeats**2 * kinds / sizes) - np.bincount(pattern)
    return bool(
        expected >= 5
        and kinds <= MOST_OUTCOMES
        and chdtr(recurs.sum() * (kinds - 1), pearson[recurs].sum()) < BY_CHANCE
    )


def _pairs(labels: np.ndarray) -> float:
    sizes = np.bincount(labels).astype(float)
    return float(sizes @ (sizes - 1) / 2)
