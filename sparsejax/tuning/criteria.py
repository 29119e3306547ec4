"""Information criteria, for any method that can count its degrees of freedom. Lower is better."""

import numpy as np
from scipy.special import gammaln

from sparsejax.core.batch import Data
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.families.base import Family
from sparsejax.core.problem import plain_columns
from sparsejax.tuning.cross_validation import Fits

CRITERIA = ("aic", "bic", "ebic", "mdl")


def criteria_of(family: Family) -> tuple[str, ...]:
    """gMDL is for Gaussian noise alone."""
    return CRITERIA if family.quadratic else CRITERIA[:-1]


def criterion(
    name: str,
    family: Family,
    loss: np.ndarray,
    degrees: np.ndarray,
    *,
    null_loss: np.ndarray,
    count: np.ndarray,
    features: np.ndarray,
    unpenalized: int,
    rounding: float,
) -> np.ndarray:
    """Score each point, with infinity for those too large to be eligible. The arrays broadcast.

    Args:
        name: one of `criteria_of(family)`.
        loss: the mean of the family's `error`.
        degrees: k, not counting the intercept and kept columns.
        null_loss: the mean squared error of the empty model.
        count: N.
        features: D, the number of columns that could be selected.
        unpenalized: how many coefficients are always fitted.
        rounding: the rounding unit of the fit, below which a loss is not to be believed.
    """
    k = np.minimum(degrees, features)
    subsets = gammaln(features + 1) - gammaln(k + 1) - gammaln(features - k + 1)
    null_loss = np.where(null_loss > 0, null_loss, 1)
    loss = np.maximum(loss, (100 * rounding) ** 2 * null_loss)
    if name == "mdl":
        scores = _description_length(loss, null_loss, k, count) + subsets
    else:
        price = 2 if name == "aic" else np.log(count)
        scores = family.deviance(loss, count) + price * (k + unpenalized) + 2 * subsets * (name == "ebic")
    # Every criterion falls without bound as k nears N.
    limit = np.where(features > count / 2, count / np.log(np.maximum(count, 3)), np.inf)
    return np.where((k <= limit) & ((k + unpenalized < count) | (k == 0)), scores, np.inf)


def _description_length(
    loss: np.ndarray, null_loss: np.ndarray, k: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Hansen and Yu's gMDL."""
    informative = (1 - loss / null_loss > k / count) & (k > 0) & (k < count)
    with np.errstate(divide="ignore", invalid="ignore"):  # Only where it is not informative.
        noise = count * loss / (count - k)
        fitted = count / 2 * np.log(noise) + k / 2 * np.log(count * (null_loss - loss) / (k * noise))
    return np.where(informative, fitted + np.log(count), count / 2 * np.log(null_loss) + np.log(count) / 2)


def refit_supports(fits: Fits, data: Data) -> Fits:
    """For a method with no degrees of freedom: the loss and rank of least squares on each support."""
    loss, degrees = np.zeros(fits.grid.shape), np.zeros(fits.grid.shape)
    for target, supports in enumerate(fits.path.support):
        batch = data.batch(fits.targets[target, None])
        problem = batch.first
        distinct, which = np.unique(supports & problem.free[: data.shape[1]], axis=0, return_inverse=True)
        used = np.flatnonzero(distinct.any(axis=0))
        columns = np.asarray(
            plain_columns(batch.design, problem, pad_to(used, (round_up(len(used), 1, 32),))), float
        )
        for row, support in enumerate(distinct):
            own = columns[: len(used)][support[used]].T
            coef, _, rank, _ = np.linalg.lstsq(own, problem.target, 100 * np.finfo(data.design.dtype).eps)
            at = target, which.ravel() == row
            loss[at], degrees[at] = np.sum((problem.target - own @ coef) ** 2) * fits.null_loss[target], rank
    return fits._replace(loss=loss[:, None], degrees=degrees)
