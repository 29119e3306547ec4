"""Independent answers, in float64 SciPy."""

import numpy as np
from scipy.optimize import lsq_linear

from sparsejax.datasets.simulate import make_regression


def penalty_matrix(size, l1_weight=0.0):
    differences = np.diff(np.eye(size), axis=0)
    return np.vstack([differences, l1_weight * np.eye(size)]) if np.any(l1_weight) else differences


def generalized_lasso(X, y, penalties):
    """The minimiser of ½‖y − Xb‖² + ‖penalties @ b‖₁ for X of full column rank, from its box-bounded dual."""
    q, r = np.linalg.qr(X)
    operator = np.linalg.solve(r.T, penalties.T)
    dual = lsq_linear(operator, q.T @ y, (-1, 1), method="bvls", tol=1e-14).x
    return np.linalg.solve(r, q.T @ y - operator @ dual)


def denoised(y, weights, penalty):
    return generalized_lasso(np.diag(weights**0.5), weights**0.5 * y, penalty * penalty_matrix(len(y)))


def regression(X, y, alpha, l1_weight=0.0):
    centred = [(part - part.mean(axis=0)) / len(y) ** 0.5 for part in (X, y)]
    return generalized_lasso(*centred, alpha * penalty_matrix(X.shape[1], l1_weight))


def objective(X, y, coef, alpha, l1_weight=0.0):
    coef = np.asarray(coef, float)
    return np.var(y - X @ coef) / 2 + alpha * (np.abs(np.diff(coef)).sum() + l1_weight * np.abs(coef).sum())


def blocks(rows, columns, seed=0, correlation=0.5):
    """A regression whose coefficients are 0, 2, −1 and 0 on the four quarters of its columns."""
    effects = np.array([0.0, 2, -1, 0])[np.arange(columns) * 4 // columns]
    return make_regression(rows, columns, effects=effects, correlation=correlation, seed=seed)
