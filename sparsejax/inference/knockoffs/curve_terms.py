"""Terms that span a curve in one column: polynomials in its ranks, and steps."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import stats

HIGHEST_DEGREE, MOST_STEPS = 32, 16
ROWS_PER_DEGREE = 10


class Shape(NamedTuple):
    """The terms that a curve needs. The default is a straight line, which needs none."""

    degree: int = 0
    steps: tuple[float, ...] = ()  # Where it jumps, or leaves the polynomials behind in a tail.

    def terms(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([polynomials(x)[:, : self.degree], x[:, None] > np.array(self.steps)])

    def joined(self, other: "Shape") -> "Shape":
        return Shape(max(self.degree, other.degree), self.steps + other.steps)


def shape_of(x: np.ndarray, y: np.ndarray) -> Shape:
    """Twice the degree that AIC gives y, since too few terms cost more than too many; and any clear steps."""
    basis = np.column_stack([np.ones_like(x), standardised(x), polynomials(x)]) / np.sqrt(len(x))
    rss = np.maximum(y @ y - np.cumsum((y @ basis) ** 2)[1:], 1e-8 * len(x))
    degree = min(2 * int(np.argmin(len(x) * np.log(rss) + 2 * np.arange(len(rss)))), len(rss) - 1)
    order, steps = np.argsort(x), list[float]()
    x, y, basis = x[order], y[order], basis[order, : 2 + degree]
    while len(steps) < min(MOST_STEPS, len(x) // (2 * ROWS_PER_DEGREE)):
        y = y - basis @ (y @ basis)
        # For a step after each row: its squared length outside the basis, and its z².
        lengths = np.arange(1, len(x)) - np.sum(basis.cumsum(axis=0)[:-1] ** 2, axis=1)
        scores = y.cumsum()[:-1] ** 2 / np.maximum(lengths, 1e-3) / (np.mean(y**2) + 1e-8)
        scores *= np.diff(x) > 0
        if scores.max() < 2 * np.log(len(x)):
            break
        steps.append(float(x[scores.argmax()]))
        step = (x > steps[-1]) - basis @ ((x > steps[-1]) @ basis)
        basis = np.column_stack([basis, step / np.linalg.norm(step)])
    return Shape(degree, tuple(steps))


def polynomials(x: np.ndarray) -> np.ndarray:
    """Standardised polynomials in the ranks of x, each orthogonal to x and to those before it."""
    degree = min(HIGHEST_DEGREE, len(x) // ROWS_PER_DEGREE)
    basis = np.column_stack([np.ones_like(x), standardised(x)])
    for term in legvander(2 * stats.rankdata(x) / (len(x) + 1) - 1, degree).T[1:]:
        for _ in range(2):  # The second projection removes the rounding error of the first.
            term = term - basis @ (basis.T @ term) / len(x)
        if term.std() > 1e-6:  # A column of few values has few terms.
            basis = np.column_stack([basis, term / term.std()])
    return basis[:, 2:]


def standardised(columns: np.ndarray) -> np.ndarray:
    """A constant column becomes exactly 0."""
    columns = columns - columns[0]
    spread = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(spread > 0, spread, 1)
