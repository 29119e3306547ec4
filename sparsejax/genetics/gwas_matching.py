"""Which of a study's variants can be used with a reference panel, and why the others cannot."""

import collections
from typing import NamedTuple

import numpy as np

from sparsejax.core.lanes import take
from sparsejax.data.tables import Table
from sparsejax.genetics.gwas_files import Study
from sparsejax.genetics.labels import ALLELES, UNKNOWN, Labels
from sparsejax.genetics.matching import (
    FOUND,
    STRAY,
    TELLING,
    Matches,
    complements,
    in_one_spelling,
    match_variants,
    shared_keys,
)

LEAST_MATCHED = 0.2  # Of the study's variants or of the panel's, whichever are fewer.
FREQUENCY_GAP = 0.3
FEWEST_TELLING = 10  # Variants far enough from 1/2 in both study and panel to say which allele is commoner.
# Shares of those that disagree on it.
MOST_OPPOSED = 1 / 3  # Unrelated frequencies give 1/2, and other continents far less.
REVERSED = 0.95
FOLDED = 0.03  # In a column that never exceeds 1/2, more than this shows that it is the minor allele's.
FEWEST_FAINT, LOPSIDED = 50, 0.4  # Variants with a z below 1; and a share of them, less 1/2.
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
    variants, undecided = _with_other_alleles(study.variants, panel)

    def match(own: np.ndarray) -> Matches:
        return match_variants(
            variants, panel, np.nan_to_num(own, nan=0.5), lambda columns: frequency[columns]
        )

    matches = match(study.frequency)
    found = matches.found
    if found.sum() < LEAST_MATCHED * min(len(found), len(frequency)):
        commonest = collections.Counter(matches.verdict[~found].tolist()).most_common(1)[0][0]
        raise ValueError(
            f"Only {found.sum():,} of the study's {len(found):,} variants match the panel's "
            f"{len(frequency):,}; most of the rest are {commonest!r}. They may be on "
            "different genome builds, or have different kinds of id. Give both the same ids, or positions "
            "on one build."
        )
    own = study.frequency
    if _is_minor_frequency(study, panel, matches, np.where(varies, frequency, np.nan)):
        own = np.full(len(own), np.nan)
        if np.isin(matches.verdict, FOUND[2:]).any():  # It may have been used to tell strands.
            matches = match(own)
    place, found, swapped, reasons = (
        matches.place,
        matches.found,
        matches.swapped,
        matches.verdict.astype(object),
    )
    reasons[undecided], found = "ambiguous", found & ~undecided
    if study.flaws is not None:
        flawed = found & (study.flaws != "")
        reasons[flawed], found = study.flaws[flawed], found & ~flawed
    own = np.where(swapped, 1 - own, own)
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
    z[place[found]] = np.where(swapped, -study.z, study.z)[found]
    _check_has_signs(study.z[found], swapped[found], frequency[place[found]])
    return Matched(reasons, row, z)


def _check_has_signs(z: np.ndarray, swapped: np.ndarray, frequency: np.ndarray) -> None:
    """Effects may all be positive, if each is for the allele that raises the trait.

    Where they are near 0, that is as often the rarer allele as not, and as often the panel's counted one.
    """
    if ((z < 0).any() and (z > 0).any()) or (faint := (z != 0) & (np.abs(z) < 1)).sum() < FEWEST_FAINT:
        return
    shares = np.mean(np.array([swapped, swapped != (frequency < 0.5)])[:, faint], axis=1)
    if (np.abs(shares - 0.5) > LOPSIDED).any():
        raise ValueError(
            "The effects all have one sign, yet their alleles are not those that would give them that sign. "
            "So the signs were dropped. Pass the study's own signed effects, odds ratios or z scores."
        )


def _is_minor_frequency(study: Study, panel: Labels, matches: Matches, frequency: np.ndarray) -> bool:
    """Whether the study's frequencies are the minor allele's. Those that contradict the panel are refused."""
    theirs = np.where(matches.swapped, 1 - frequency[matches.place], frequency[matches.place])
    telling = matches.found & (np.minimum(abs(study.frequency - 0.5), abs(theirs - 0.5)) > TELLING)
    if np.isin(matches.verdict, FOUND[2:]).any():  # The strand of A/T and C/G may come from the frequencies.
        first, second = (panel.variants[name][matches.place] for name in ALLELES)
        telling &= complements(first) != second
    opposed = ((study.frequency < 0.5) != (theirs < 0.5))[telling]
    if len(opposed) < FEWEST_TELLING:
        return False
    if not (study.frequency > 0.5).any() and FOLDED < opposed.mean() < REVERSED:
        return True
    if opposed.mean() > MOST_OPPOSED:
        raise _contradiction(study, opposed, "")
    # Each chromosome may have come from a file of its own.
    chromosomes = panel.variants["chromosome"][matches.place[telling]]
    codes, _ = shared_keys([chromosomes], [chromosomes[:0]])
    counts = np.bincount(codes)
    for code in np.flatnonzero(
        (counts >= 5 * FEWEST_TELLING) & (np.bincount(codes, opposed) > REVERSED * counts)
    ):
        raise _contradiction(study, opposed[codes == code], f" on chromosome {chromosomes[codes == code][0]}")
    return False


def _contradiction(study: Study, opposed: np.ndarray, where: str) -> ValueError:
    names, tested = study.headings, study.headings.get("effect_allele")
    pair = (names.get(key) for key in ("other_allele", "second_allele", "first_allele"))
    remedy = {"effect_allele": next((name for name in pair if name not in (None, tested)), ...)}
    if "frequency_allele" in names:  # Its heading would otherwise keep it with the wrong allele.
        remedy["frequency"] = names["frequency"]
    cause = (
        f"The frequencies contradict the panel's{where}: for {opposed.sum():,} of {len(opposed):,} variants, "
        f"the allele under {tested} is the commoner in one and the rarer in the other. "
    )
    if opposed.mean() < 1 - MOST_OPPOSED:
        return ValueError(
            f"{cause}Check that the panel is of the study's population, and that every row's numbers are for "
            "that allele. If only the frequencies are not, pass columns={'frequency': None}."
        )
    return ValueError(
        f"{cause}If the effects are the other allele's too, as MungeSumstats writes them, pass "
        f"columns={remedy}. If only the frequencies are, name their column as other_frequency."
    )


def _with_other_alleles(variants: Table, panel: Labels) -> tuple[Table, np.ndarray]:
    """The variants with the panel's other allele where they have none, and those that several would fit."""
    undecided = np.zeros(len(variants["id"]), bool)
    rows = np.flatnonzero((variants["other_allele"] == UNKNOWN) & (variants["counted_allele"] != UNKNOWN))
    if not len(rows):
        return variants, undecided
    ours, theirs = in_one_spelling(take(variants, rows), panel)
    alleles, partners = (
        np.concatenate([theirs[name] for name in order]) for order in (ALLELES, ALLELES[::-1])
    )
    other, fits = np.full(len(rows), UNKNOWN, object), np.zeros(len(rows), int)
    flipped = np.zeros(len(rows), bool)
    for names, known in [(["id"], ours["id"] != UNKNOWN), (["chromosome", "position"], ours["position"] > 0)]:
        for flip in (False, True):
            if not len(left := np.flatnonzero(known & (fits == 0))):
                continue
            turn = complements if flip else np.asarray
            own, keys = shared_keys([ours[name][left] for name in names], [theirs[name] for name in names])
            own, keys = shared_keys([own, turn(ours["counted_allele"][left])], [np.tile(keys, 2), alleles])
            lookup = np.zeros(len(own) + len(keys), int)
            lookup[keys] = np.arange(len(keys))
            fits[left], flipped[left] = np.bincount(keys, minlength=len(lookup))[own], flip
            other[left] = np.where(fits[left] == 1, turn(partners[lookup[own]]), UNKNOWN)
    flipped &= fits == 1
    if flipped.sum() <= STRAY * np.sum(fits == 1):  # So few are more likely third alleles than other strands.
        other[flipped] = UNKNOWN
    filled = variants["other_allele"].copy()
    filled[rows], undecided[rows] = other, fits > 1
    return variants | {"other_allele": filled}, undecided
