"""Finding the columns that y is curved in, and the pairs that interact.

Gaussian copies share a column's correlations and nothing more. If y and some other columns are all curves in
age, those columns know of y what neither age's straight line nor their own copies do, and they win. So the
copies are drawn given terms for the curves in age, and share that part of every column exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg, stats

from sparsejax.inference.knockoffs.curve_terms import (
    ROWS_PER_DEGREE,
    Shape,
    polynomials,
    shape_of,
    standardised,
)

DEGREES = np.array([2, 4, 8, 16])  # Of the polynomials in a column's ranks that are tested.
# How many curves may be found by chance, each at the cost of a few rows: in the residual of y, and in each
# other series, where it counts only if it also undoes an effect.
FALSE_ALARMS = 0.05, 1.0
# A column may stand in for a curve that leaves less than this share of its z², if that was notable.
UNDONE, NOTABLE = 0.4, 4
MOST_EFFECTS = 100
MOST_PRODUCTS, CANDIDATES = 10, 16  # Of two columns: those that get a term, and those tested for each.
# A function of a column, such as its square, is explained this far by the polynomials, and typically moves
# by less than so many standard deviations from one value of that column to the next.
FUNCTION_SHARE, FUNCTION_STEP = 0.9, 0.07
# A row gets a term of its own if, in both y and such a column, it is so many standard deviations out and has
# this share of the variance. Any column that shares the curve could pick that row out.
SPIKE_SIZE, SPIKE_SHARE = 3.5, 0.02


class Curves(NamedTuple):
    terms: np.ndarray  # (N, K), standardised.
    parents: np.ndarray  # (K,) the column that each is a curve in.
    # Labels (D,) that join such a column and its functions. The terms leave those out, to be tested with it.
    together: list[np.ndarray]


def find_curves(X: np.ndarray, y: np.ndarray, counts: np.ndarray, kept: np.ndarray) -> Curves:
    """Those that any target has, where y (N, T) is known if `counts` is true."""
    X, y = standardised(X), np.where(counts, y, np.nan)
    usable = np.nanmax(y, axis=0) > np.nanmin(y, axis=0)
    usable &= counts.sum(axis=0) >= len(kept) + DEGREES[0] * ROWS_PER_DEGREE
    y, counts = y[:, usable], counts[:, usable]
    y = np.nan_to_num((y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0))
    shapes, spikes = dict[int, Shape](), np.zeros(len(X), bool)
    for target, rows in zip(y.T, counts.T, strict=True):
        order = np.random.default_rng(0).permutation(np.flatnonzero(rows))  # It breaks ties among ranks.
        for column, shape in _shapes(X[order], target[order], kept, y.shape[1]).items():
            shapes[column] = shape.joined(shapes.get(column, Shape()))
            spikes |= np.minimum(target**2, X[:, column] ** 2) > max(SPIKE_SIZE**2, SPIKE_SHARE * len(order))

    terms, parents, together = [np.equal.outer(range(len(X)), np.flatnonzero(spikes))], list[int](), []
    parents += list(shapes)[:1] * spikes.sum()
    for column, shape in shapes.items():
        functions = _functions_of(X, column)
        own = _residuals(standardised(shape.terms(X[:, column])), X[:, functions])
        terms.append(own[:, own.std(axis=0) > 1e-6])
        parents += [column] * terms[-1].shape[1]
        together.append(np.where(functions, column, np.arange(X.shape[1])))
    for target, rows in zip(y.T, counts.T, strict=True):
        given = np.hstack([np.ones((len(X), 1)), X[:, kept], *terms])
        for first, second in _products(X[rows], target[rows], given[rows], y.shape[1]):
            terms.append(_residuals(standardised(X[:, [first]] * X[:, [second]]), X[:, [first, second]]))
            parents.append(first)
    return Curves(standardised(np.hstack(terms, dtype=float)), np.array(parents, int), together)


def _selected(X: np.ndarray, y: np.ndarray, adjusted: np.ndarray) -> np.ndarray:
    """By forward selection and the risk inflation criterion. `forward_path` would compile for seconds."""
    basis = linalg.orth(adjusted).T
    residual, lengths = y - basis @ y @ basis, np.sum(X**2, axis=0) - np.sum((basis @ X) ** 2, axis=0)
    covariances, order, rss = residual @ X, list[int](), [residual @ residual]
    for _ in range(min(MOST_EFFECTS, (len(X) - len(basis)) // 4)):
        gains = covariances**2 / np.where(lengths > 1e-8 * len(X), lengths, np.inf)
        if gains.max() <= 1e-10 * len(X):
            break
        order.append(column := int(gains.argmax()))
        direction = (X[:, column] - basis @ X[:, column] @ basis) / np.sqrt(lengths[column])
        basis, overlaps = np.vstack([basis, direction]), direction @ X
        covariances, lengths = covariances - (direction @ y) * overlaps, lengths - overlaps**2
        rss.append(rss[-1] - gains[column])
    scores = len(X) * np.log(np.maximum(rss, 1e-10 * len(X))) + _entry_price(X) * np.arange(len(rss))
    return np.array(order[: scores.argmin()], int)


def _entry_price(X: np.ndarray) -> float:
    """The z² that a column needs to be selected."""
    return 2 * np.log(X.shape[1] + 1)


def _shapes(X: np.ndarray, y: np.ndarray, kept: np.ndarray, targets: int) -> dict[int, Shape]:
    """One target's curves, the clearest first.

    A column has one if the residual of y is curved in it. Or a selected column is, and has no clear effect
    once that curve is allowed for: it may have been standing in for the curve.
    """
    adjusted, shapes, tried = np.column_stack([np.ones(len(X)), X[:, kept]]), dict[int, Shape](), set[int]()
    selected = _selected(X, y, adjusted)
    suspects = everything = list(range(X.shape[1]))
    while True:
        left, chosen = _residuals(y, adjusted), _residuals(X[:, selected], adjusted)
        effects = _least_squares(chosen, left)[0]
        residual, marginal = left - chosen @ effects, left @ X / (np.linalg.norm(left) + 1e-9)
        # The sum of the columns that correlate with y shows a curve that they share, with less noise.
        pooled = standardised(_residuals(X @ (marginal * (marginal**2 > _entry_price(X))), adjusted))
        series = np.column_stack([residual, pooled, chosen])
        evidence = _evidence(X, [column for column in suspects if column not in tried], series, targets)
        curved = sorted((j for j in evidence if evidence[j].max() > 1), key=lambda j: -evidence[j].max())
        for column in curved:
            tried.add(column)
            in_residual, in_pooled = evidence[column][:2] > 1
            bent = evidence[column][2:] > (0.5 if in_pooled else 1)
            if not (in_residual or bent.any()):
                continue
            shape = shape_of(X[:, column], residual + chosen @ (bent * effects))
            wider = np.column_stack([adjusted, shape.terms(X[:, column])])
            rivals = X[:, np.append(selected, np.setdiff1d(column, selected))]
            before, after = (
                _least_squares(_residuals(rivals, given), _residuals(y, given))[1][: len(selected)]
                for given in (adjusted, wider)
            )
            clear = after > _entry_price(X)
            undone = bent & ~clear & (after < UNDONE * before) & (before > NOTABLE)
            if shape != Shape() and (in_residual or undone.any()):
                shapes[column], adjusted = shape, wider
                selected = np.setdiff1d(np.append(selected[clear], column), kept)
                suspects = curved  # The others may only have echoed this curve.
                break
        else:
            if suspects is everything:
                return shapes
            suspects = everything  # With those curves gone, a fainter one may show.


def _products(X: np.ndarray, y: np.ndarray, adjusted: np.ndarray, targets: int) -> list[tuple[int, int]]:
    """The pairs whose product has a clear effect beside the selected columns, the clearest first."""
    narrow, pairs = X.astype(np.float32), list[tuple[int, int]]()
    price = 2 * np.log(targets * X.shape[1] ** 2 / FALSE_ALARMS[0])
    lengths = np.sqrt((narrow**2).T @ narrow**2) + 1e-6
    while len(pairs) < min(MOST_PRODUCTS, len(X) // ROWS_PER_DEGREE - adjusted.shape[1]):
        given = np.column_stack([adjusted, X[:, _selected(X, y, adjusted)]])
        residual, candidates = _residuals(y, given), list[int]()
        # Selected columns may have taken up most of a product, so y itself is searched too.
        for series in (residual, _residuals(y, adjusted)):
            scores = np.triu(np.abs((narrow.T * series.astype(np.float32)) @ narrow) / lengths, 1).ravel()
            candidates += np.argpartition(-scores, min(CANDIDATES, len(scores) - 1))[:CANDIDATES].tolist()
        first, second = np.divmod(candidates, X.shape[1])
        products = standardised(X[:, first] * X[:, second])
        novel = _residuals(products, given)
        squares = (residual @ novel) ** 2 / ((residual**2 @ novel**2) + 1e-8)
        is_a_column = np.max((products.T @ X / len(X)) ** 2, axis=1) > FUNCTION_SHARE
        if (squares := squares * ~is_a_column * (first < second)).max() <= price:
            break
        pairs.append((int(first[best := squares.argmax()]), int(second[best])))
        adjusted = np.column_stack([adjusted, products[:, best]])
    return pairs


def _evidence(X: np.ndarray, columns: list[int], series: np.ndarray, targets: int) -> dict[int, np.ndarray]:
    """For each column, how curved each of the series (N, S) is in it. Above 1 is significant.

    Each polynomial's score has its own sandwich variance, so that outliers and unequal noise are not curves.
    """
    degrees = DEGREES[len(X) >= DEGREES * ROWS_PER_DEGREE]
    levels = np.repeat(FALSE_ALARMS, [1, series.shape[1] - 1]) / (targets * (X.shape[1] + 1) * len(degrees))
    limits = stats.chi2.isf(levels, degrees[:, None])
    by_rank = np.linalg.qr(legvander(np.linspace(-1, 1, len(X)), degrees[-1]))[0][:, 1:].astype(np.float32)
    basis, series, evidence = np.empty(by_rank.shape, np.float32), series.astype(np.float32), {}
    for column in columns:
        x = standardised(X[:, column]).astype(np.float32)
        basis[np.argsort(x, kind="stable")] = by_rank
        basis -= np.outer(x, x @ basis / len(x))
        weights, squares = basis**2, (series - np.outer(x, x @ series / len(x))) ** 2
        variances = weights.T @ squares / (weights.sum(axis=0)[:, None] + 1e-12)
        scores = (basis.T @ series) ** 2 / (variances + 1e-8)  # Less than that is rounding error.
        evidence[column] = np.max(scores.cumsum(axis=0)[degrees - 1] / limits, axis=0)
    return evidence


def _functions_of(X: np.ndarray, column: int) -> np.ndarray:
    """A mask of the columns that this one determines, itself among them."""
    basis = np.column_stack([X[:, column], polynomials(X[:, column])])
    functions = np.sum((basis.T @ X / len(X)) ** 2, axis=0) > FUNCTION_SHARE
    steps = np.diff(X[:, functions][np.argsort(X[:, column])], axis=0)
    functions[functions] = np.median(np.abs(steps), axis=0) < FUNCTION_STEP
    return functions | (np.arange(X.shape[1]) == column)


def _least_squares(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and their z²."""
    inverse = np.linalg.inv(X.T @ X + 1e-8 * len(X) * np.eye(X.shape[1]))
    coef = inverse @ (y @ X)
    noise = np.sum((y - X @ coef) ** 2) / max(len(X) - len(coef), 1) + 1e-10
    return coef, coef**2 / np.diag(inverse) / noise


def _residuals(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    basis = linalg.orth(columns)
    return values - basis @ (basis.T @ values)
