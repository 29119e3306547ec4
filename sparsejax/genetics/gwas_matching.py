"""Which of a study's variants can be used with a reference panel, and why the others cannot."""

from typing import NamedTuple

import numpy as np

from sparsejax.genetics.gwas_files import Study
from sparsejax.genetics.labels import Labels
from sparsejax.genetics.matching import match_variants

LEAST_MATCHED = 0.2  # Of the study's variants or of the panel's, whichever are fewer.
FREQUENCY_GAP = 0.3
STATUSES = {
    "same": "used",
    **dict.fromkeys(("swapped", "flipped", "flipped and swapped"), "recoded"),
    **dict.fromkeys(("absent", "constant in the panel"), "absent"),
    **dict.fromkeys(("ambiguous", "strand unknown", "repeated"), "ambiguous"),
}  # Any other reason is "inconsistent".


class Matched(NamedTuple):
    reasons: np.ndarray  # What became of each of the study's variants.
    row: np.ndarray  # For each of the panel's variants, its row in the study, or −1 if it has none to use;
    z: np.ndarray  # and its z score, for the panel's counted allele.


def match_study(study: Study, panel: Labels, frequency: np.ndarray, varies: np.ndarray) -> Matched:
    """`frequency` is that of each of the panel's counted alleles, and `varies` whether it has both."""
    matches = match_variants(
        study.variants,
        panel,
        np.nan_to_num(study.frequency, nan=0.5),
        lambda columns: frequency[columns],
    )
    place, found, reasons = matches.place, matches.found, matches.verdict.astype(object)
    if found.sum() < LEAST_MATCHED * min(len(place), len(frequency)):
        names, counts = np.unique(reasons[~found].astype(str), return_counts=True)
        raise ValueError(
            f"Only {found.sum():,} of the study's {len(place):,} variants match the panel's "
            f"{len(frequency):,}; most of the rest are {str(names[counts.argmax()])!r}. They may be on "
            "different genome builds, or have different kinds of id. Give both the same ids, or positions "
            "on one build."
        )
    own = np.where(matches.swapped, 1 - study.frequency, study.frequency)
    flaws = {
        "no statistic": ~(np.isfinite(study.z) & (study.samples >= 3)),
        "constant in the panel": ~varies[place],
        "frequency": np.abs(own - frequency[place]) > FREQUENCY_GAP,
    }
    for reason, flawed in flaws.items():
        reasons[found & flawed], found = reason, found & ~flawed
    repeated = found & (np.bincount(place[found], minlength=len(frequency))[place] > 1)
    reasons[repeated], found = "repeated", found & ~repeated
    row, z = np.full(len(frequency), -1), np.zeros(len(frequency))
    row[place[found]] = np.flatnonzero(found)
    z[place[found]] = np.where(matches.swapped, -study.z, study.z)[found]
    return Matched(reasons, row, z)
