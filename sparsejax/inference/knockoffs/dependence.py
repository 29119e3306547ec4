"""Columns that others determine, as those of a category do each other, or its parts a total.

A copy of such a column must be the column itself, so its effect could never be found. It is tested together
with those that determine it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

# Shares of a column's variance that other groups leave unexplained: none, and no more than rounding leaves.
EXACT, NEARLY_EXACT = 1e-5, 3e-3
RIDGE = 1e-10
SPARE_DIMENSIONS = 10  # With fewer, columns come near to determining each other by chance.


class Collinear(NamedTuple):
    """A set of columns, some of which the others determine."""

    columns: np.ndarray
    gram: np.ndarray
    precision: np.ndarray
    freedom: int  # The most dimensions that any columns could span.


def collinear_sets(X: np.ndarray, gram: np.ndarray, freedom: int) -> list[Collinear]:
    """Among standardised columns whose correlations are `gram`."""
    found = []
    for columns in _searched_sets(X, freedom):
        block = gram[np.ix_(columns, columns)] + RIDGE * np.eye(len(columns))
        if np.diag(precision := linalg.inv(block)).max() * NEARLY_EXACT > 1:
            found.append(Collinear(columns, block, precision, freedom))
    return found


def join_dependent(groups: np.ndarray, sets: list[Collinear], limit: float, mutual: bool) -> np.ndarray:
    """Group numbers, after each group that others determine to within `limit` has joined those others.

    With `mutual`, groups join only if every one of them is determined.
    """
    groups = groups.copy()
    for collinear in sets:
        own = groups[collinear.columns]
        whole = np.setdiff1d(own, np.delete(groups, collinear.columns))
        lost = [group for group in whole if _determined(collinear, own == group, limit)[0].all()]
        is_lost = np.isin(own, lost)
        for group in lost:
            # A column may be in several sums, as a region is of its sites, and with other regions of 1.
            while (members := groups[collinear.columns] == group).any():
                determined, slopes = _determined(collinear, members, limit)
                if not len(left := np.flatnonzero(determined & is_lost[members])):
                    break
                column = np.flatnonzero(members)[left[0]]
                parts = _fewest_parts(collinear.gram, column, slopes[left[0]], limit)
                if mutual and not is_lost[parts].all():
                    break
                groups[np.isin(groups, groups[collinear.columns[parts]])] = group
    return np.unique(groups, return_inverse=True)[1]


def _searched_sets(X: np.ndarray, freedom: int) -> Iterator[np.ndarray]:
    """All the columns. If the rows are too few for that, runs of neighbours, and of two-valued columns."""
    if X.shape[1] <= freedom - SPARE_DIMENSIONS:
        yield np.arange(X.shape[1])
        return
    two_valued, step = np.all((X.min(axis=0) == X) | (X.max(axis=0) == X), axis=0), freedom // 4
    for columns in (np.arange(X.shape[1]), np.flatnonzero(two_valued)):
        for first in range(0, max(len(columns) - 2 * step, min(len(columns), 1)), step):
            yield columns[first : first + 3 * step]


def _determined(collinear: Collinear, members: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `members` the other columns determine, and each one's slopes on those."""
    unexplained = np.linalg.inv(collinear.precision[members][:, members])
    left = collinear.freedom - np.sum(~members)
    slopes = unexplained @ collinear.precision[members] * ~members
    return np.diag(unexplained) * collinear.freedom / left <= limit, slopes


def _fewest_parts(gram: np.ndarray, column: int, slopes: np.ndarray, limit: float) -> np.ndarray:
    """The columns of the largest `slopes`, as many as it takes to determine this one."""
    order, count = np.argsort(-np.abs(slopes))[: np.count_nonzero(slopes)], 16
    while True:
        first = order[:count]
        root = linalg.cholesky(gram[np.ix_(first, first)], lower=True)
        left = 1 - np.cumsum(linalg.solve_triangular(root, gram[first, column], lower=True) ** 2)
        if left[-1] <= limit or count >= len(order):
            return first[: 1 + np.count_nonzero(left > limit)]
        count *= 2
