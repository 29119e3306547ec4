"""The posterior variance of a row's liability, with less Monte Carlo error than a few dozen draws give.

A probability is Φ(mean / √(1 + variance)). Where cases are rare every mean is far below 0, so an error in the
variance would reorder the rows. Rows' variances differ little if features are many, and are pooled.
"""

from typing import Any

import numpy as np
from scipy.special import log_ndtr

from sparsejax.core.batch import Batch
from sparsejax.core.designs.placing import multiply
from sparsejax.core.device.buckets import pad_to

MOST_MOVED = 3.0  # Standard errors. A row that is unlike those of the fit keeps its own variance.
LEAST_UNSEEN = 0.25


def pooling(batch: Batch, point: Any) -> np.ndarray:
    """The log of a typical new row's variance, how far to move towards that, and the Monte Carlo error."""
    data, (target,) = batch.data, batch.targets
    rows = np.asarray(data.weights[target]) > 0
    coef = pad_to(np.vstack([point.coef, point._draws]), batch.design.shape[1:])
    intercepts = np.append(
        point.intercept + point.coef @ data.origin[: data.shape[1]], point._draw_intercepts
    )
    mean, *shifts = (
        np.asarray(multiply(batch.design, coef, batch.first.mean), float)[:, rows] + intercepts[:, None]
    )
    variances = np.sum(np.square(shifts), axis=0).clip(1e-300)
    error = np.sqrt(2 / max(int(point._draws.any(axis=1).sum()), 1))
    # A fit is surer of the rows that it has seen, by the precision that each one's class gave.
    margin = np.where(data.y[target][rows] > 0, mean, -mean)
    slope = np.exp(-(margin**2) / 2 - log_ndtr(margin)) / np.sqrt(2 * np.pi)
    precision = data.weights[target][rows] * slope * (slope + margin)
    unseen = max(1 - np.mean(variances * precision), LEAST_UNSEEN)
    return np.array(
        [np.log(variances.mean() / unseen), error**2 / max(np.log(variances).var(), error**2), error]
    )


def pooled(variances: np.ndarray, typical: float, share: float, error: float) -> np.ndarray:
    excess = np.log(variances.clip(1e-300)) - typical
    return variances * np.exp(-np.clip(share * excess, -MOST_MOVED * error, MOST_MOVED * error))
