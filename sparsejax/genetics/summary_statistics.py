"""The public form of a study that is known only by its z scores and its variants' correlations."""

import numbers
from typing import Any

import numpy as np

from sparsejax.data.columns import order_of
from sparsejax.data.rows import is_default
from sparsejax.data.summary import Summary, stand_in
from sparsejax.data.tables import as_array, column_labels, index_of
from sparsejax.genetics import mismatch
from sparsejax.genetics.labels import Labels, variant_table

ROUNDING = 1e-6  # Of an eigenvalue over the largest.


class SummaryStatistics(Summary):
    """A stand-in for X and y, which any squared-error method takes as X, with y=None.

    The coefficients are in standard deviations of y for one of each variant. If the correlations are the
    study's own, the answers are those for its standardised data. A reference panel's differ by chance, and
    that counts as more noise. An error names any variants whose z scores fit far better with the other sign.

    Args:
        z: (D,) each variant's marginal t or z score.
        correlation: (D, D), of the same counted alleles. It may be singular, or slightly indefinite.
        n_samples: the size of the study.
        variants: as for `Genotypes`. By default, the labels of z or of a frame of correlations.
        reference_size: how many people the correlations come from. `n_samples` says that they are the study's
            own. None finds out from how well they fit z.

    Attributes:
        shrinkage: the share of a panel's variance that was left out, being too faint to trust; or, for a
            panel too small to span z, that was spread evenly. It is 0 for the study's own correlations.

    >>> import sparsejax as sj
    >>> R = [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
    >>> S = sj.SummaryStatistics([9.0, 4.6, 0.3], R, 1000, ["rs1", "rs2", "rs3"])
    >>> sj.GreedySubset().fit(S).summary().index.tolist()
    ['rs1']
    """

    def __init__(
        self,
        z: Any,
        correlation: Any,
        n_samples: float,
        variants: Any = None,
        *,
        reference_size: float | None = None,
    ) -> None:
        z, correlation, ids = _aligned(z, correlation, variants)
        check_people("n_samples", n_samples)
        check_people("reference_size", n_samples if reference_size is None else reference_size)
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
        spanned = values > max(noise, -2 * values[0])
        values = np.where(values > noise, values, 0)
        marginal = z / np.sqrt(z**2 + self._samples - 2)
        scores = marginal * np.sqrt(self._samples)
        _check_fit(scores, correlation, (vectors * np.sqrt(values))[:, values > 0], table["id"])
        if reference_size is None:
            foreign = mismatch.is_foreign(scores, values, vectors, correlation, self._samples)
        else:
            foreign = reference_size != n_samples
        more, self.shrinkage = 0.0, 0.0
        if foreign:
            outside = scores @ vectors[:, ~spanned]
            values, self.shrinkage, people = mismatch.trusted(values, outside, reference_size)
        values, vectors = values[values > 0], vectors[:, values > 0]
        if foreign:
            roots = np.sqrt(values)
            more = _panel_noise(scores @ vectors / roots, (vectors * roots).T, self._samples, people)
        self._table = stand_in(values, vectors, marginal, self._samples, more)
        self.shape = len(self._table), len(z)

    def __repr__(self) -> str:
        return f"SummaryStatistics({self._samples:g} samples, {self.shape[1]} variants)"


def check_people(name: str, size: Any) -> None:
    if not (isinstance(size, numbers.Real) and 3 <= float(size) < np.inf):
        raise ValueError(f"{name} is {size!r}. Pass a number of people, which is at least 3.")


def _aligned(z: Any, correlation: Any, variants: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """The arrays in one order, and what names the variants."""
    labels = index_of(z), column_labels(correlation), index_of(correlation)
    of_z, columns, rows = (None if x is None or is_default(x) else list(map(str, x)) for x in labels)
    variants = (of_z or columns or rows) if variants is None else variants
    shape, count = np.shape(correlation), len(np.atleast_1d(z))
    if np.ndim(z) != 1 or not count or shape != (count, count):
        raise ValueError(
            f"z has shape {np.shape(z)} and correlation {shape}. Pass (variants,) and (variants, variants)."
        )
    z, correlation = as_array("z", np.asarray(z)), as_array("correlation", np.asarray(correlation))
    ids = variant_table(variants, count)["id"].tolist()

    def order(name: str, given: Any) -> Any:
        numbered = given is None or (set(given).isdisjoint(ids) and all(map(str.isdecimal, given)))
        return range(count) if numbered or given == ids else order_of(name, given, ids, "the study")

    # An axis of the correlations that does not carry the ids is in the order of the one that does.
    axes: Any = [axis for axis in (rows, columns) if set(axis or ()) == set(ids)] or [columns or rows]
    correlation = correlation[np.ix_(order("correlation", axes[0]), order("correlation", axes[-1]))]
    return z[order("z", of_z)].astype(float), correlation.astype(float), variants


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


def _panel_noise(white: np.ndarray, rows: np.ndarray, samples: float, size: float | None) -> float:
    """What the panel adds to the noise variance. With no size, the clear effects' residual says."""
    residual = mismatch.unexplained(rows, white)
    if (explained := (white @ white - residual @ residual) / samples) > 1.2:
        raise ValueError(
            f"With these correlations the z scores explain {explained:.2g} times the variance of y. Check "
            "n_samples and the alleles, or use a larger reference panel."
        )
    more = mismatch.panel_noise(white, size) if size else max(np.mean(residual**2) - max(1 - explained, 0), 0)
    # With about as many variants as samples, the noise along these rows would be all that y has.
    return more + max(white @ white - samples, 0) / samples + min(len(white) / samples, 1)


def _check_fit(z: np.ndarray, correlation: np.ndarray, factor: np.ndarray, ids: np.ndarray) -> None:
    if mismatch.is_squared(z, correlation):
        raise ValueError(
            "correlation is never negative, and its square roots fit z far better. Pass r, with its signs, "
            "and not r²."
        )
    if len(suspects := np.flatnonzero(mismatch.contrary_signs(z, factor))):
        suspects = suspects[np.argsort(-np.abs(z[suspects]))]
        raise ValueError(
            f"The z scores of {len(suspects)} variants contradict the correlations, and would fit them with "
            f"the other sign: {', '.join(map(repr, ids[suspects[:10]]))}. Check that both count the same "
            "allele, and that the correlations are r and not r²; or drop those variants."
        )
