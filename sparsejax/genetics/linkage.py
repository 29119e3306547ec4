"""A reference panel's genome, cut into blocks where little correlation crosses."""

import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.mismatch import cleaned, leading

LONGEST, FLANK = 256, 128  # Variants: in a block, and beyond it, whose correlations decide where it ends.


class Block(NamedTuple):
    members: np.ndarray  # (M,) columns of the panel, in order along a chromosome.
    factor: np.ndarray  # (M, K) UΛ^½, for the leading eigenvectors of their correlations.


class Linkage(NamedTuple):
    blocks: list[Block]  # Of the variants that vary.
    means: np.ndarray  # (D,)
    spreads: np.ndarray  # (D,) standard deviations, once any covariates are fitted.
    size: int  # How many people, less the covariates.


_known: weakref.WeakKeyDictionary[object, Linkage] = weakref.WeakKeyDictionary()


def linkage_of(panel: Genotypes) -> Linkage:
    """It is kept for as long as the panel is, and so serves many traits."""
    if panel._labels not in _known:
        _known[panel._labels] = _find(panel)
    return _known[panel._labels]


def _find(panel: Genotypes) -> Linkage:
    if panel._gaps:
        panel = panel[~panel._left_out(np.ones((1, len(panel)), bool))]
    variants, calls = panel._labels.variants, panel._on_host()
    covariates = np.asarray(panel._covariates, float)
    basis = scipy.linalg.orth(covariates - covariates.mean(axis=0)).astype(np.float32)
    size, (means, spreads) = len(panel) - basis.shape[1], np.zeros((2, len(variants["id"])))

    def standardized(members: np.ndarray) -> np.ndarray:
        values = panel._coding.unpack(calls[members], len(panel)).astype(np.float32)
        called = values >= 0
        means[members] = np.sum(values * called, axis=1) / called.sum(axis=1).clip(1)
        values = (values - means[members, None].astype(np.float32)) * called
        values -= (values @ basis) @ basis.T
        lengths = np.linalg.norm(values, axis=1)
        spreads[members] = np.where(lengths > 1e-2, lengths, 0) / np.sqrt(size)
        return values / np.where(lengths > 1e-2, lengths, np.inf)[:, None]

    def blocks_of(order: np.ndarray) -> Iterator[Block]:
        while len(order):
            columns = standardized(order[: LONGEST + FLANK])
            correlation = columns @ columns.T
            end = len(order) if len(order) <= LONGEST else _best_cut(correlation)
            if len(varying := np.flatnonzero(spreads[order[:end]])):
                values, vectors = np.linalg.eigh(correlation[np.ix_(varying, varying)])
                kept = leading(values, size)
                roots = np.sqrt(cleaned(values, size)[kept]).astype(np.float32)
                yield Block(order[varying], vectors[:, kept] * roots)
            order = order[end:]

    chromosome = np.unique(variants["chromosome"].astype(str), return_inverse=True)[1]
    order = np.lexsort((variants["position"], chromosome))
    parts = np.split(order, np.flatnonzero(np.diff(chromosome[order])) + 1)
    return Linkage([block for part in parts for block in blocks_of(part)], means, spreads, size)


def _best_cut(correlation: np.ndarray) -> int:
    """Fourth powers count the strong correlations, and hardly the many that are chance."""
    weights = np.triu(correlation**2, 1) ** 2
    crossing = np.cumsum(weights.sum(axis=1, dtype=float) - weights.sum(axis=0, dtype=float))
    return LONGEST // 2 + int(np.argmin(crossing[LONGEST // 2 - 1 : LONGEST]))
