"""The spike-and-slab model in plain float64 NumPy, one subset at a time."""

import itertools

import numpy as np
from scipy.special import expit, logsumexp, xlogy

import sparsejax as sj


def small_problem(seed=0):
    """Eight correlated columns in unequal units, few enough to enumerate here."""
    effects = [1, 0, 0, -0.5, 0, 0, 0.3, 0]
    X, y, _ = sj.datasets.make_regression(40, 8, effects=effects, correlation=0.6, seed=seed)
    return X * np.linspace(0.5, 2, 8) + 3, 2 * y - 5


def fit_model(X, y, mask, slab_variance=None, g=None, noise_variance=None):
    """The log evidence and posterior mean of one model, from the N x N covariance of y."""
    X, y, rows = (X - X.mean(axis=0))[:, mask], y - y.mean(), len(y)
    prior = slab_variance * np.eye(X.shape[1]) if g is None else g * np.linalg.pinv(X.T @ X, rcond=1e-10)
    covariance = np.eye(rows) + X @ prior @ X.T
    solved, coef = np.linalg.solve(covariance, y), np.zeros(len(mask))
    coef[mask] = prior @ X.T @ solved
    if noise_variance is None:
        misfit = (rows - 1) * np.log(y @ solved / (y @ y))
    else:
        misfit = y @ solved / noise_variance + rows * np.log(2 * np.pi * noise_variance)
    return -(misfit + np.linalg.slogdet(covariance)[1]) / 2, coef


def all_masks(features):
    return np.array(list(itertools.product([False, True], repeat=features)))


def posterior(X, y, log_odds, masks=None, **prior):
    """Inclusion, averaged coefficients, the best model, and the log evidence, over `masks` or all models."""
    masks = all_masks(X.shape[1]) if masks is None else masks
    evidence, coef = map(np.array, zip(*(fit_model(X, y, mask, **prior) for mask in masks), strict=True))
    scores = evidence + (masks * log_odds - np.logaddexp(0, log_odds)).sum(axis=1)
    weights = np.exp(scores - logsumexp(scores))
    return weights @ masks, weights @ coef, masks[scores.argmax()], logsumexp(scores)


def neighbours(mask):
    """The model, and then each model that is one change from it."""
    return np.vstack([mask, mask ^ np.eye(len(mask), dtype=bool)])


def mean_field_update(X, y, path, row, offset=0):
    """What the published updates make of one point of a path, and that point's ELBO."""
    names = ("coef", "inclusion", "noise_variance", "slab_variance", "gammas")
    coef, inclusion, noise, slab, gamma = (np.asarray(getattr(path, name)[row], float) for name in names)
    X, y, gamma = X - X.mean(axis=0), y - y.mean(), gamma + offset
    squares, residual = (X**2).sum(axis=0), y - X @ coef
    variance = noise / (squares + 1 / slab)
    mean = variance * (X.T @ residual + squares * coef) / noise
    moment = inclusion * ((coef / inclusion) ** 2 + variance)
    error = residual @ residual + squares @ (moment - coef**2)
    elbo = -error / (2 * noise) - len(y) / 2 * np.log(2 * np.pi * noise)
    elbo += np.sum(inclusion * (1 + np.log(variance / (noise * slab))) - moment / (noise * slab)) / 2
    elbo += np.sum(inclusion * gamma - np.logaddexp(0, gamma))
    elbo -= np.sum(xlogy(inclusion, inclusion) + xlogy(1 - inclusion, 1 - inclusion))
    return {
        "coef": inclusion * mean,
        "inclusion": expit(gamma + np.log(variance / (noise * slab)) / 2 + mean**2 / (2 * variance)),
        "noise_variance": (error + moment.sum() / slab) / (len(y) + inclusion.sum()),
        "slab_variance": moment.sum() / (noise * inclusion.sum()),
        "elbo": elbo,
    }
