"""A covariance of many columns from few rows: common factors, and a sparse regression for what they leave.

Plain shrinkage weakens strong correlations along with the noise, and knockoffs need those to be right.
"""

import numpy as np
from scipy import linalg

FACTORS = (0, 1, 2, 4, 8, 16, 32, 64)
SAMPLE_SHARES = (0.0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.99)
CANDIDATES = 24  # A column's predictors are sought among this many of its closest earlier columns.
RIDGE = 1e-3  # Duplicate columns would make the covariance singular.


def estimate_covariance(X: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Of standardised columns.

    The likelihood of a fifth of the rows chooses the number of factors, and then how much of the sample
    covariance to blend in.
    """
    test, train = np.split(generator.permutation(X), [len(X) // 5])
    sample, loadings = _moments(train)
    best, least = 0, np.inf
    for factors in (count for count in FACTORS if count <= loadings.shape[1]):
        candidate = _structured(sample, loadings[:, :factors], len(train))
        if (loss := _loss(candidate, test)) < least:
            best, least, structured = factors, loss, candidate
        elif factors > 2 * max(best, 1):
            break
    share = 0.0
    for larger in SAMPLE_SHARES[1:]:
        if (loss := _loss(larger * sample + (1 - larger) * structured, test)) >= least:
            break
        share, least = larger, loss
    sample, loadings = _moments(X)
    return share * sample + (1 - share) * _structured(sample, loadings[:, :best], len(X))


def covariance_given(X: np.ndarray, exact: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The same, but every covariance with the columns that `exact` marks is the sample's, however weak."""
    if exact.all() or not exact.any():
        return estimate_covariance(X, generator)
    basis = linalg.orth(X[:, exact])
    loadings = basis.T @ X
    left = (X - basis @ loadings)[:, ~exact]
    spread = np.sqrt(left.var(axis=0) + RIDGE**2)
    covariance = loadings.T @ loadings / len(X) + RIDGE * np.eye(len(exact))
    rest = estimate_covariance(left / spread, generator)
    covariance[np.ix_(~exact, ~exact)] += rest * np.outer(spread, spread)
    return covariance


def _moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sample covariance, and the loadings of its leading factors (Tipping and Bishop, 1999)."""
    sample, features = X.T @ X / len(X), X.shape[1]
    count = min(FACTORS[-1], min(X.shape) // 4)
    values, vectors = np.linalg.eigh(sample)  # Asked for the leading ones alone, LAPACK can fail on ties.
    leading, noise = values[::-1][:count], values[: features - count].mean()
    loadings = vectors[:, ::-1][:, :count] * np.sqrt(np.maximum(leading - noise, 0))
    return sample + RIDGE * np.eye(features), loadings


def _structured(sample: np.ndarray, loadings: np.ndarray, rows: int) -> np.ndarray:
    common = loadings @ loadings.T
    root = linalg.solve_triangular(_whitener(sample - common, rows), np.eye(len(sample)), lower=True)
    return common + root @ root.T


def _whitener(sample: np.ndarray, rows: int) -> np.ndarray:
    """A triangular matrix that turns each column into its scaled residual, given a few earlier columns.

    Forward selection finds those for all columns at once, and stops at the risk inflation criterion.
    """
    features, spread = len(sample), np.sqrt(np.diag(sample))
    each, count = np.arange(features), min(CANDIDATES, features)
    closeness = np.tril(np.abs(sample) / spread, -1)
    near = np.argpartition(-closeness, count - 1, axis=1)[:, :count]
    members = np.column_stack([near, each])
    left = sample[members[:, :, None], members[:, None, :]]  # Covariances given the predictors so far.
    filters = np.tile(np.eye(count + 1), (features, 1, 1))  # Each residual in terms of the members.
    free = near < each[:, None]
    for _ in range(min(count, rows // 5)):
        variance = np.einsum("jkk->jk", left)
        explained = free * left[:, -1, :-1] ** 2 / np.maximum(variance[:, :-1] * variance[:, -1:], RIDGE**2)
        growing = np.flatnonzero(explained.max(axis=1) > -np.expm1(-2 * np.log(features + 1) / rows))
        if not len(growing):
            break
        chosen = explained[growing].argmax(axis=1)
        slopes = (left[growing, chosen] / variance[growing, chosen, None])[:, :, None]
        left[growing] -= slopes * left[growing, chosen, None]
        filters[growing] -= slopes * filters[growing, chosen, None]
        free[growing, chosen] = False
    whitener = np.zeros_like(sample)
    np.add.at(whitener, (each[:, None], members), filters[:, -1] / np.sqrt(left[:, -1, -1:]))
    return whitener


def _loss(covariance: np.ndarray, X: np.ndarray) -> float:
    """Minus twice the Gaussian log-likelihood of a row, less a constant."""
    root = linalg.cholesky(covariance, lower=True)
    whitened = linalg.solve_triangular(root, X.T, lower=True)
    return float(2 * np.log(np.diag(root)).sum() + np.sum(whitened**2) / len(X))
