"""Applying weights that were fitted on one cohort's variants to another cohort, here or by PLINK."""

import collections
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsejax.core.designs.placing import product
from sparsejax.data.tables import Table
from sparsejax.genetics.calls import Calls
from sparsejax.genetics.chromosomes import HAPLOID, respell
from sparsejax.genetics.labels import UNKNOWN
from sparsejax.genetics.matching import Matches, match_variants, why_unmatched
from sparsejax.genetics.quality import variant_statistics

MOST_LOST = 0.05  # Of the variance of a score, for variants that a cohort lacks.
FORMULA = re.compile(r"""^(?=[=@"]|[-+].)""")  # What a spreadsheet would not take for text.


class Weights(NamedTuple):
    """T scores over V variants."""

    variants: Table
    coef: np.ndarray  # (T, V)
    means: np.ndarray  # (T, V) or (1, V), in training. They stand in for missing calls.
    spread: np.ndarray  # The standard deviations, which broadcast likewise.
    autosomes: int | None = None


def match_cohort(G: Calls, weights: Weights) -> Matches:
    def frequencies(columns: np.ndarray) -> np.ndarray:
        some = G[:, columns]
        return variant_statistics(some._on_host(), some._labels, some._coding)["frequency"]

    return match_variants(weights.variants, G._labels, weights.means[0] / 2, frequencies, weights.autosomes)


def score(G: Calls, weights: Weights, tolerant: bool) -> np.ndarray:
    """(N, T). A variant that G lacks is missing in everyone; unless `tolerant`, that must matter little.

    The weights are rearranged to suit G, so that its calls are neither copied nor recoded.
    """
    matches, coef, means = match_cohort(G, weights), weights.coef, weights.means
    found, swapped, place = matches.found, matches.swapped, matches.place
    variances = (coef * weights.spread) ** 2
    variances /= variances.sum(axis=1, keepdims=True).clip(1e-300)
    lost = variances[:, ~found].sum(axis=1)
    if not found.any() or (lost.max() > MOST_LOST and not tolerant):
        reason = why_unmatched(weights.variants, G._labels.variants, matches, variances[lost.argmax()])
        otherwise = " To go on without them, pass absent='mean'; model.match(X) lists them."
        otherwise *= bool(found.any())
        raise ValueError(f"{reason} What cannot be matched is {lost.max():.0%} of the prediction.{otherwise}")
    constant = (coef * means)[:, ~found].sum(axis=1) + 2 * coef[:, swapped].sum(axis=1)
    moved, moved_means = np.zeros((len(coef), G.shape[1])), np.zeros((len(means), G.shape[1]))
    np.add.at(moved.T, place[found], np.where(swapped, -coef, coef)[:, found].T)
    moved_means[:, place[found]] = np.where(swapped, 2 - means, means)[:, found]
    scores = product(G, moved.reshape(len(means), -1, G.shape[1]), moved_means)
    return scores.reshape(len(coef), -1).T + constant


def write_scores(file: Any, weights: Weights, names: list[str]) -> None:
    """Every variant that has an effect, however small. PLINK counts Y and MT from 0 to 1, and we to 2."""
    variants, used = weights.variants, weights.coef.any(axis=0)
    ids, alleles = (list(map(_field, variants[name])) for name in ("id", "counted_allele"))
    sites = zip(ids, *(variants[name] for name in ("chromosome", "position", "other_allele")), strict=True)
    unnamed = _repeated(ids, set(sites)) | _repeated(list(zip(ids, alleles, strict=True)))
    unnamed |= (variants["id"] == UNKNOWN) | (variants["counted_allele"] == UNKNOWN)
    if len(rows := np.flatnonzero(used & unnamed)):
        raise ValueError(
            f"A score file finds a variant by its id and allele, and {len(rows)} have no id of their own or "
            f"no counted allele, such as {variants['id'][rows[0]]!r} in column {rows[0]}. Name them, as "
            "plink2 --set-all-var-ids does, and fit again."
        )
    coef = (weights.coef * (1 + np.isin(respell(variants["chromosome"], weights.autosomes), HAPLOID))).T
    lines = [["id", "counted_allele", *map(_field, names)]]
    lines += [[ids[row], alleles[row], *(f"{x:.9g}" for x in coef[row])] for row in np.flatnonzero(used)]
    text = "".join("\t".join(line) + "\n" for line in lines)
    if hasattr(file, "write"):
        file.write(text)
    else:
        Path(file).expanduser().write_text(text, "utf-8")


def _field(text: Any) -> str:
    """One word, which neither PLINK splits nor a spreadsheet runs."""
    return FORMULA.sub("'", "_".join(str(text).split())) or UNKNOWN


def _repeated(keys: list[Any], owners: Any = None) -> np.ndarray:
    """Which keys occur twice: among themselves, or as the first entries of the `owners`."""
    counts = collections.Counter(keys if owners is None else (owner[0] for owner in owners))
    return np.array([counts[key] > 1 for key in keys])
