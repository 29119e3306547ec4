"""The lasso's certificate and optimality conditions, in plain float64 NumPy."""

import numpy as np

from benchmarks.lasso_peers import Task, worst_gap


def recomputed_gap(X, y, path, logistic=False, group_size=1):
    task = Task(np.asarray(X, float), np.asarray(y, float), np.asarray(path.alphas, float), logistic)
    return worst_gap(task._replace(group_size=group_size), path.coef, path.intercept)


def worst_violation(X, y, coef, intercept, l1, l2, positive=False):
    """How far any coordinate is from its optimality condition, for per-feature weights `l1` and `l2`."""
    residual = y - X @ coef - intercept
    gradient = X.T @ residual / len(y) - l2 * coef
    at_zero = np.maximum((gradient if positive else np.abs(gradient)) - l1, 0)
    return max(
        np.where(coef == 0, at_zero, np.abs(gradient - l1 * np.sign(coef))).max(), abs(residual.mean())
    )
