"""Summary statistics as a small data set that has the same means, variances and correlations.

With R = UΛUᵀ and ρ the correlations with y, the rows Λ^½Uᵀ and targets Λ^(−½)Uᵀρ give every model the RSS
that the real data would, once one more row holds the rest of y's variance, 1 − ρᵀR⁺ρ. Every method then
applies unchanged.
"""

from typing import Any

import numpy as np
import scipy.fft

from sparsejax.data.tables import Checked


class Summary(Checked):
    """What `prepare` needs of summary statistics. Users see a subclass, so these are private."""

    dtype: np.dtype = np.dtype(np.float64)
    ndim = 2
    shape: tuple[int, int] = (0, 0)  # Of the stand-in.
    _names: np.ndarray | None = None
    _table: np.ndarray  # The stand-in's X, and then its y.
    _samples: float

    def _attributes(self) -> dict[str, Any]:
        """Fitted attributes that the stand-in would get wrong."""
        return {}

    def _as_data(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """X, y and weights."""
        weights = np.full(len(self._table), self._samples / len(self._table))
        return self._table[:, :-1], self._table[:, -1], weights


def stand_in(
    values: np.ndarray, vectors: np.ndarray, marginal: np.ndarray, samples: float, more_noise: float
) -> np.ndarray:
    """The table (rows, D + 1) for R's positive eigenvalues, their vectors (D, rank), and ρ.

    `more_noise` is added to the variance of y. A cosine transform spreads the rows out with a mean of 0, so
    that the intercept costs a degree of freedom and no more, and there are as many distinct rows as a model
    needs in order not to pass for interpolating.
    """
    rank, features = len(values), len(marginal)
    table = np.zeros((max(rank + 2, min(int(samples), features + 2)), features + 1))
    table[1 : rank + 1] = np.c_[(vectors * np.sqrt(values)).T, marginal @ vectors / np.sqrt(values)]
    table[rank + 1, -1] = np.sqrt(max(1 - np.sum(table[:, -1] ** 2), 0) + more_noise)
    return scipy.fft.idct(table, axis=0, norm="ortho") * np.sqrt(len(table))
