"""Whether an estimator's weights count repeated rows, or only say how much each row matters."""

import numpy as np

from sparsejax.core.designs.base import Source
from sparsejax.core.designs.placing import precise_product, product
from sparsejax.core.loss import Loss
from sparsejax.data.dataset import Dataset

MOST_REPEATS = 5  # On average. Larger whole numbers are more often a survey's.


def are_counts(dataset: Dataset, loss: Loss) -> bool:
    """Whether it is credible that a weight of 2 is the row twice. All targets share one reading."""
    counted = dataset.weights > 0
    y, weights = dataset.y[counted], dataset.weights[counted]
    # Least squares learns its noise from the proportions themselves, so there the trials are precisions.
    if loss.observes in ("proportions", "counts") and _whole(y * weights) and not _whole(y):
        return True
    return _whole(weights) and (weights.mean() <= MOST_REPEATS or _is_table(dataset))


def relative(weights: np.ndarray) -> np.ndarray:
    """Scaled to count the rows that each target uses."""
    return weights * (np.count_nonzero(weights, axis=0) / weights.sum(axis=0))


def _whole(values: np.ndarray) -> bool:
    return np.allclose(values, values.round(), rtol=1e-6, atol=0)


def _is_table(dataset: Dataset) -> bool:
    """Whether each row of X that recurs does so with several outcomes, and with each equally often.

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
    return bool(even.all() and expected >= min(5, len(outcome) / 10))


def _pairs(labels: np.ndarray) -> float:
    sizes = np.bincount(labels).astype(float)
    return float(sizes @ (sizes - 1) / 2)
