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

    dtype = np.dtype(np.float64)
    ndim = 2
    shape: tuple[int, int]  # Of the stand-in.
    _names: np.ndarray | None = None
    _table: np.ndarray  # The stand-in's X, and then its y.
    _samples: float

    def _as_data(self, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, y and weights."""
        if y is not None or sample_weight is not None:
            raise ValueError(
                "Summary statistics already hold y, and have no rows to weigh. Pass y=None, and no weights."
            )
        return (
            self._table[:, :-1],
            self._table[:, -1],
            np.full(len(self._table), self._samples / len(self._table)),
        )


def stand_in(values: np.ndarray, vectors: np.ndarray, marginal: np.ndarray, samples: float) -> np.ndarray:
    """The table (rows, D + 1) for R's positive eigenvalues, their vectors (D, rank), and ρ.

    A cosine transform spreads the rows out with a mean of 0, so that the intercept costs a degree of freedom
    and no more, and there are as many distinct rows as a model needs in order not to pass for interpolating.
    """
    rank, features = len(values), len(marginal)
    table = np.zeros((max(rank + 2, min(int(samples), features + 2)), features + 1))
    table[1 : rank + 1] = np.c_[(vectors * np.sqrt(values)).T, marginal @ vectors / np.sqrt(values)]
    table[rank + 1, -1] = np.sqrt(max(1 - np.sum(table[:, -1] ** 2), 0))
    return scipy.fft.idct(table, axis=0, norm="ortho") * np.sqrt(len(table))
