"""Gaussian knockoffs of groups of columns, several at once, and the filter that compares them with X.

With M copies, X and its copies are exchangeable if each has covariance Σ and any two have Σ − S, where S is
block diagonal by group and S ≺ (1 + 1/M) Σ (Candès, Fan, Janson and Lv, 2018; Gimenez and Zou, 2019).
"""

import numpy as np
from scipy import linalg, sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from sparsejax.core.driver import fit_path
from sparsejax.engines.preparing import prepare
from sparsejax.inference.knockoffs.dependence import EXACT, NEARLY_EXACT, collinear_sets, join_dependent
from sparsejax.solvers.lasso import LassoSolver

CORRELATIONS = (0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
LEAST_UNEXPLAINED = 0.1  # With less of its variance its own, a column is hardly told from its copies.
PANEL = 96  # About this many columns of S are improved between updates of the whole inverse.
SWEEPS = 20
PLANTED_OUTCOMES = 64
PLANTED_ENTRIES = 2**17  # Rows × outcomes that are fitted at once. Each outcome holds hundreds of columns.


def group_columns(
    X: np.ndarray, covariance: np.ndarray, correlation: float | None, together: list[np.ndarray], freedom: int
) -> tuple[np.ndarray, float]:
    """(D,) group numbers for standardised columns, and the absolute correlation that average linkage reached.

    Columns that share a number in any of `together` share a group too, as do those that determine each other.
    With no `correlation` given, groups grow until the median column has enough variance that the other groups
    do not explain. X spans at most `freedom` dimensions.
    """
    levels = CORRELATIONS if correlation is None else (correlation,)
    if X.shape[1] == 1:
        return np.zeros(1, int), levels[0]
    gram, precision = X.T @ X / len(X), linalg.inv(covariance)
    tree = hierarchy.linkage(squareform(np.maximum(1 - np.abs(gram), 0), checks=False), "average")

    def groups_at(level: float, together: list[np.ndarray]) -> np.ndarray:
        clusters = hierarchy.fcluster(tree, 1 - level + 1e-9, "distance")
        members = sparse.hstack([indicators(labels) for labels in (clusters, *together)])
        return connected_components(members @ members.T)[1]

    # A category's indicators join first, or the groups would grow in vain. Any other dependence joins last,
    # since among linked variants it would chain small groups into one.
    collinear = collinear_sets(X, gram, freedom)
    categories = join_dependent(groups_at(levels[0], together), collinear, EXACT, mutual=True)
    for level in levels:
        groups = groups_at(level, [categories])
        if np.median(np.diag(_conditional(precision, groups))) >= LEAST_UNEXPLAINED:
            break
    groups = join_dependent(groups, collinear, NEARLY_EXACT, mutual=True)  # Such as rounded percentages.
    return join_dependent(groups, collinear, EXACT, mutual=False), level


def _conditional(precision: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Block diagonal: each group's covariance given all the others."""
    covariance = np.zeros_like(precision)
    for group in range(groups.max() + 1):
        block = np.ix_(*[groups == group] * 2)
        covariance[block] = np.linalg.inv(precision[block])
    return covariance


def indicators(labels: np.ndarray) -> sparse.csr_array:
    """(D, G), with a 1 where a column has a label."""
    return sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))


def maximum_entropy(covariance: np.ndarray, groups: np.ndarray, copies: int) -> np.ndarray:
    """The S that maximises M log det S + log det((1 + 1/M) Σ − S) (Spector and Janson, 2022).

    Given the others, a group's best block is M / (M + 1) of a Schur complement. Every step is feasible, so
    stopping early could cost power but never validity.
    """
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    edges = np.append(0, np.cumsum(sizes))
    firsts = np.flatnonzero(np.diff(edges[:-1] // PANEL, prepend=-1))
    bound = (1 + 1 / copies) * covariance[np.ix_(order, order)]
    # From zero, the first groups would take all the room. So start in proportion to conditional covariances.
    S = _conditional(linalg.inv(bound), groups[order])
    S *= 0.9 / linalg.eigvalsh(S, bound)[-1]  # Asked for the largest alone, LAPACK can fail on ties.
    inverse = linalg.inv(bound - S)
    for _ in range(SWEEPS):
        before = np.diag(S).copy()
        for first, last in zip(firsts, [*firsts[1:], len(sizes)], strict=True):
            panel = slice(edges[first], edges[last])
            local, change = inverse[panel, panel].copy(), np.zeros_like(S[panel, panel])
            for group in range(first, last):
                block = slice(edges[group] - edges[first], edges[group + 1] - edges[first])
                current = S[panel, panel][block, block]
                best = (current + np.linalg.inv(local[block, block])) * copies / (copies + 1)
                change[block, block] = (best + best.T) / 2 - current
                _downdate(local, block, change[block, block])
            S[panel, panel] += change
            _downdate(inverse, panel, change)
        if np.abs(before / np.diag(S) - 1).max() < 0.03:
            break
    back = np.argsort(order)
    return S[np.ix_(back, back)]


def _downdate(inverse: np.ndarray, block: slice, change: np.ndarray) -> None:
    """Woodbury's identity, in place, for subtracting `change` from a diagonal block of the matrix."""
    middle = np.linalg.solve(np.eye(len(change)) - change @ inverse[block, block], change)
    inverse += inverse[:, block] @ middle @ inverse[block]


def with_copies(
    X: np.ndarray, covariance: np.ndarray, S: np.ndarray, copies: int, generator: np.random.Generator
) -> np.ndarray:
    """(1 + M, N, D): centred columns X, and then their copies.

    A copy is X − XΣ⁻¹S, plus noise that they share, plus noise of covariance S less its mean over the copies.
    """
    root = linalg.cholesky(covariance, lower=True)
    whitened, reach = (linalg.solve_triangular(root, part, lower=True) for part in (X.T, S))
    shared = generator.standard_normal(X.shape) @ linalg.cholesky((1 + 1 / copies) * S - reach.T @ reach)
    own = generator.standard_normal((copies * len(X), len(S))) @ sparse.csr_array(linalg.cholesky(S))
    own = own.reshape(copies, *X.shape)
    own += shared - own.mean(axis=0)
    own *= _row_scales(whitened.T)[:, None]
    own += X - whitened.T @ reach
    return np.concatenate([X[None], own])


def _row_scales(whitened: np.ndarray) -> np.ndarray:
    """An outlying row needs outlying copies. Rows' variances are shrunk by the share that chance explains."""
    squares = whitened**2
    variance = squares.mean(axis=1)
    chance = squares.var(axis=1).mean() / max(squares.shape[1] - 1, 1) if squares.shape[1] > 1 else np.inf
    trust = 1 - chance / variance.var() if variance.var() > chance else 0
    return np.sqrt(1 + trust * (variance / variance.mean() - 1))


def margins(importance: np.ndarray) -> np.ndarray:
    """(T, G), the winner's lead among importances (T, 1 + M, G): positive if that is X, which comes first."""
    second, first = np.sort(importance, axis=1)[:, -2:].swapaxes(0, 1)
    return np.where(importance[:, 0] == first, first - second, second - first)


def thresholds(statistics: np.ndarray, copies: int, fdr: float) -> np.ndarray:
    """For each row W, the least t > 0 with (1 + #{W ≤ −t}) / (M #{W ≥ t}) ≤ fdr, or else infinity.

    A group with no effect wins with probability 1 / (1 + M), whatever the size of the lead.
    """
    found = []
    for row in statistics:
        wins, losses = np.sort(row[row > 0]), np.sort(-row[row < 0])
        selected, against = (len(side) - np.searchsorted(side, wins) for side in (wins, losses))
        found.append(wins[(1 + against) / (copies * selected) <= fdr].min(initial=np.inf))
    return np.array(found)


def planted_false_shares(
    versions: np.ndarray, groups: np.ndarray, noise: np.ndarray, fdr: float, generator: np.random.Generator
) -> np.ndarray:
    """The share of false discoveries on each of many outcomes with known effects.

    Each has effects of 8 standard errors at random columns, and draws from the standardised `noise`.
    """
    copies, (rows, features), members = len(versions) - 1, versions.shape[1:], indicators(groups)
    count = max(1, min(max(10, round(2 / (copies * fdr))), members.shape[1] // 3, rows // 10))
    coef = np.tile(np.arange(features) < count, (PLANTED_OUTCOMES, 1)) * 8 / np.sqrt(rows)
    coef = generator.permuted(coef, axis=1) * generator.choice([-1, 1], coef.shape)
    y = versions[0] @ coef.T + generator.choice(noise, (rows, PLANTED_OUTCOMES))
    wide = np.concatenate(versions, axis=1, dtype=np.float32)
    wide /= wide.std(axis=0)
    y, at_once = (y - y.mean(axis=0)).astype(np.float32), max(1, PLANTED_ENTRIES // rows)
    solver = LassoSolver(2 / np.sqrt(rows), max_size=None, init=None, tol=1e-3, max_steps=10_000)
    path = fit_path(solver, prepare(wide, y, None, None, True), at_once)
    importance = np.abs(np.asarray(path.coef)).reshape(-1, features) @ members
    statistics = margins(importance.reshape(PLANTED_OUTCOMES, 1 + copies, -1))
    selected = statistics >= thresholds(statistics, copies, fdr)[:, None]
    return np.sum(selected & (np.abs(coef) @ members == 0), axis=1) / np.maximum(selected.sum(axis=1), 1)
