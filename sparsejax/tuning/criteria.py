"""Information criteria, for any method that can count its degrees of freedom. Lower is better."""

import numpy as np
from scipy.special import gammaln

from sparsejax.core.loss import Loss

CRITERIA = ("aic", "bic", "ebic", "mdl")


def criterion(
    name: str,
    loss: Loss,
    error: np.ndarray,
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
        name: one of `CRITERIA`; "mdl" is for the squared loss.
        error: the mean of the loss's `error`.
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
    error = np.maximum(error, (100 * rounding) ** 2 * null_loss)
    if name == "mdl":
        scores = _description_length(error, null_loss, k, count) + subsets
    else:
        price = 2 if name == "aic" else np.log(count)
        scores = loss.deviance(error, count) + price * (k + unpenalized) + 2 * subsets * (name == "ebic")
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
