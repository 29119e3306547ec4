"""Subset selection by brute force in float64: a refit for every candidate."""

import numpy as np

import sparsejax as sj


def least_squares(X, y, index):
    """The intercept and coefficients on the columns at `index`, and the residual sum of squares."""
    design = np.column_stack([np.ones(len(X)), X[:, list(index)]]).astype(np.float64)
    solution = np.linalg.lstsq(design, y.astype(np.float64))[0]
    return solution, np.sum((y - design @ solution) ** 2)


def rss(X, y, index):
    return least_squares(X, y, index)[1]


def forward(X, y, size, keep=()):
    """The columns in the order that forward selection takes them."""
    chosen = list(keep)
    for _ in range(size):
        chosen.append(min(set(range(X.shape[1])) - set(chosen), key=lambda j: rss(X, y, [*chosen, j])))
    return chosen[len(keep) :]


def best_single_change(X, y, support, alpha):
    """How far rss / (2N) + alpha × size can fall by one addition or removal, in units of alpha."""
    members = set(np.flatnonzero(support))

    def objective(index):
        return rss(X, y, index) / (2 * len(X)) + alpha * len(index)

    return (objective(members) - min(objective(members ^ {j}) for j in range(X.shape[1]))) / alpha


def correlated(seed=0, dtype=np.float64):
    """40 rows and 12 strongly correlated columns. Most tests use this shape, so that it compiles once."""
    X, y, _ = sj.datasets.make_regression(40, 12, effects=4, correlation=0.9, seed=seed)
    return X.astype(dtype), y.astype(dtype)


def with_decoy(dtype=np.float64):
    """y depends on columns 0 and 1, but column 2, a noisy sum of them, is the best single predictor."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((40, 12))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.5 * X[:, 2]
    return X.astype(dtype), (X[:, 0] + X[:, 1] + 0.05 * generator.standard_normal(40)).astype(dtype)


def order(path):
    """The columns in the order that they enter a path that only adds."""
    return np.nonzero(np.diff(np.asarray(path.support, int), axis=0))[1].tolist()
