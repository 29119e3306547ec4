"""The public form of a study that is known only by its z scores and its variants' correlations."""

import numbers
from typing import Any

import numpy as np

from sparsejax.data.columns import by_name
from sparsejax.data.rows import is_default
from sparsejax.data.summary import Summary, stand_in
from sparsejax.data.tables import as_array, as_pandas, column_labels, index_of, is_frame
from sparsejax.genetics.labels import Labels, variant_table

SHRINKAGES = np.append(0, np.geomspace(1e-6, 0.9, 120))  # Of the correlations towards 0.
ROUNDING = 1e-6  # Of an eigenvalue over the largest, and of y's variance.


class SummaryStatistics(Summary):
    """A stand-in for X and y, which any squared-error method takes as X, with y=None.

    The coefficients are in standard deviations of y for one of each variant. If the correlations are the
    study's own, the answers are those for its standardised data. If they cannot have given these z scores, as
    those of a reference panel may not, they are shrunk towards 0 by a `shrinkage` that allows it. An
    error names any variants whose z scores fit far better with the other sign.

    Args:
        z: (D,) each variant's marginal t or z score.
        correlation: (D, D), of the same counted alleles. It may be singular, or slightly indefinite.
        n_samples: the size of the study.
        variants: as for `Genotypes`. By default, the labels of z or of a frame of correlations.

    >>> import sparsejax as sj
    >>> R = [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
    >>> S = sj.SummaryStatistics([9.0, 4.6, 0.3], R, 1000, ["rs1", "rs2", "rs3"])
    >>> sj.GreedySubset().fit(S).summary().index.tolist()
    ['rs1']
    """

    def __init__(self, z: Any, correlation: Any, n_samples: float, variants: Any = None) -> None:
        z, correlation, ids = _aligned(z, correlation, variants)
        if not (isinstance(n_samples, numbers.Real) and 3 <= float(n_samples) < np.inf):
            raise ValueError(
                f"n_samples is {n_samples!r}. Pass the size of the study, one number of at least 3."
            )
        table = variant_table(ids, len(z))
        self._labels, self._samples = Labels(table, {}, (), False), float(n_samples)
        self._names = None if ids is None else table["id"]
        _check_values(z, correlation, table["id"])
        values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
        if values[0] < -0.1 * values[-1]:
            raise ValueError(
                f"correlation has the eigenvalue {values[0]:.3g}, so no data can have given it. "
                "Pass correlations r, not r², all from one set of samples."
            )
        # Negative eigenvalues show how much is rounding. Tight linkage gives tiny ones that are real.
        noise = np.clip(-2 * values[0], 1e-9 * values[-1], ROUNDING * values[-1])
        values = np.where(values > noise, values, 0)
        marginal = z / np.sqrt(z**2 + self._samples - 2)
        _check_signs(marginal * np.sqrt(self._samples), values, vectors, table["id"])
        self.shrinkage = _shrinkage(values, marginal @ vectors, self._samples)
        values = (1 - self.shrinkage) * values + self.shrinkage
        self._table = stand_in(values[values > 0], vectors[:, values > 0], marginal, self._samples)
        self.shape = len(self._table), len(z)

    def __repr__(self) -> str:
        return f"SummaryStatistics({self._samples:g} samples, {self.shape[1]} variants)"


def _aligned(z: Any, correlation: Any, variants: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """The arrays in one order, and what names the variants."""
    columns, index = column_labels(correlation), index_of(z)
    if variants is None:
        variants = next(
            (list(labels) for labels in (index, columns) if labels is not None and not is_default(labels)),
            None,
        )
    shape, count = np.shape(correlation), len(np.atleast_1d(z))
    if np.ndim(z) != 1 or not count or shape != (count, count):
        raise ValueError(
            f"z has shape {np.shape(z)} and correlation {shape}. Pass (variants,) and (variants, variants)."
        )
    if variants is not None:
        ids = variant_table(variants, count)["id"]
        z = by_name("z", z, ids, count, "the study")
        if is_frame(correlation):
            correlation = as_pandas(correlation)
            order = correlation.iloc[0].copy()
            order[:] = np.arange(count)
            positions = np.asarray(by_name("correlation", order, ids, count, "the study"), int)
            correlation = correlation.iloc[positions, positions]
    return (
        as_array("z", np.asarray(z)).astype(float),
        as_array("correlation", np.asarray(correlation)).astype(float),
        variants,
    )


def _check_values(z: np.ndarray, correlation: np.ndarray, ids: np.ndarray) -> None:
    for name, flaw, bad in [
        ("z", "is not finite", ~np.isfinite(z)),
        ("correlation", "is not finite", ~np.isfinite(np.diag(correlation))),
        ("correlation", "is not finite", ~np.isfinite(correlation).all(axis=0)),
        ("correlation", "does not have 1 on its diagonal", np.abs(np.diag(correlation) - 1) > 0.01),
        ("correlation", "is not symmetric", (np.abs(correlation - correlation.T) > 0.01).any(axis=0)),
    ]:
        if bad.any():
            raise ValueError(
                f"{name} {flaw} at the variant {ids[bad.argmax()]!r}. Correct it, or drop that variant from "
                "both."
            )


def _shrinkage(values: np.ndarray, rotated: np.ndarray, samples: float) -> float:
    """0 if that leaves y some variance. Otherwise the likeliest of those that do, were z all noise.

    The least of them would leave y no noise at all, and a sparse fit would take the mismatch for effects.
    """
    shrunk = (1 - SHRINKAGES[:, None]) * values + SHRINKAGES[:, None]
    shrunk = np.where(values > 0, shrunk, np.maximum(shrunk, ROUNDING * values[-1]))
    explained = np.sum(rotated**2 / shrunk, axis=1)  # It is not monotone in the shrinkage.
    if (works := explained <= 1 + 100 * ROUNDING).any():
        misfit = np.log(shrunk).sum(axis=1) + len(values) * np.log(np.maximum(explained, 1 / samples))
        return 0.0 if works[0] else float(SHRINKAGES[np.argmin(np.where(works, misfit, np.inf))])
    raise ValueError(
        f"With these correlations the z scores explain {explained.min():.2g} times the variance of y. Check "
        "n_samples and the alleles, or use a larger reference panel."
    )


def _check_signs(z: np.ndarray, values: np.ndarray, vectors: np.ndarray, ids: np.ndarray) -> None:
    """Predict each z from the others, under the least shrinkage at which most such predictions are good."""
    squares, rotated = vectors**2, z @ vectors
    for shrinkage in np.geomspace(1e-3, 0.5, 10):
        inverse = 1 / ((1 - shrinkage) * values + shrinkage)
        precision = squares @ inverse
        surprise = vectors @ (inverse * rotated) / np.sqrt(precision)
        if np.median(np.abs(surprise)) < 1 or len(z) < 20:
            break
    flipped = np.abs(surprise - 2 * z * np.sqrt(precision))
    # A true effect is a surprise too, but one that the other sign would not cure.
    suspects = np.flatnonzero((np.abs(surprise) > 4.5) & (flipped < np.abs(surprise) / 3) & (np.abs(z) > 2))
    if len(suspects):
        suspects = suspects[np.argsort(flipped[suspects] ** 2 - surprise[suspects] ** 2)]
        raise ValueError(
            f"The z scores of {len(suspects)} variants contradict the correlations, and would fit them with "
            f"the other sign: {', '.join(map(repr, ids[suspects[:10]]))}. Check that both count the same "
            "allele, or drop those variants."
        )
