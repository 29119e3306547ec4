"""Information criteria, for any method that can count its degrees of freedom. Lower is better."""

import numpy as np
from scipy.special import gammaln

CRITERIA = ("aic", "bic", "ebic", "mdl")


def criterion(
    name: str,
    loss: np.ndarray,
    degrees: np.ndarray,
    *,
    null_loss: np.ndarray | None,
    count: np.ndarray,
    features: np.ndarray,
    unpenalized: int,
    rounding: float,
) -> np.ndarray:
    """Score each point, with infinity for those too large to be eligible. The arrays broadcast.

    Args:
        name: one of `CRITERIA`.
        loss: the mean squared error, or the mean log-loss.
        degrees: k, not counting the intercept and kept columns.
        null_loss: the mean squared error of the empty model, or None for log-loss.
        count: N.
        features: D, the number of columns that could be selected.
        unpenalized: how many coefficients are always fitted.
        rounding: the rounding unit of the fit, below which a squared error is not to be believed.
    """
    k = np.minimum(degrees, features)
    subsets = gammaln(features + 1) - gammaln(k + 1) - gammaln(features - k + 1)
    if null_loss is None:
        scores = _penalize(name, 2 * count * loss, k + unpenalized, count, subsets)
    else:
        null_loss = np.where(null_loss > 0, null_loss, 1)
        loss = np.maximum(loss, (100 * rounding) ** 2 * null_loss)
        if name == "mdl":
            scores = _description_length(loss, null_loss, k, count) + subsets
        else:
            scores = _penalize(name, count * np.log(loss), k + unpenalized, count, subsets)
    # Every criterion falls without bound as k nears N.
    limit = np.where(features > count / 2, count / np.log(np.maximum(count, 3)), np.inf)
    return np.where((k <= limit) & ((k + unpenalized < count) | (k == 0)), scores, np.inf)


def _penalize(
    name: str, deviance: np.ndarray, parameters: np.ndarray, count: np.ndarray, subsets: np.ndarray
) -> np.ndarray:
    price = 2 if name == "aic" else np.log(count)
    return deviance + price * parameters + (2 * subsets if name == "ebic" else 0)


def _description_length(
    loss: np.ndarray, null_loss: np.ndarray, k: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Hansen and Yu's gMDL."""
    informative = (1 - loss / null_loss > k / count) & (k > 0) & (k < count)
    with np.errstate(divide="ignore", invalid="ignore"):  # Only where it is not informative.
        noise = count * loss / (count - k)
        fitted = count / 2 * np.log(noise) + k / 2 * np.log(count * (null_loss - loss) / (k * noise))
    return np.where(informative, fitted + np.log(count), count / 2 * np.log(null_loss) + np.log(count) / 2)
