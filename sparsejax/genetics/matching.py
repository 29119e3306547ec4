"""Finding the variants of one cohort among those of another."""

import collections
from typing import Any, NamedTuple

import numpy as np

from sparsejax.genetics.labels import ALLELES, UNKNOWN, VARIANT_COLUMNS, Table, made_up_ids

UNSEEN_ALLELES = ("0", UNKNOWN)  # What PLINK 1 and 2 write for an allele that nobody in the file carries.
UNPLACED = ""
FOUND = ("same", "swapped", "flipped", "flipped and swapped")
# PLINK's numeric codes. Files differ in whether they split the pseudo-autosomal regions off X.
CHROMOSOMES = {"23": "X", "24": "Y", "25": "X", "26": "MT", "M": "MT", UNKNOWN: UNPLACED}
CHROMOSOMES |= dict.fromkeys(("XY", "PAR1", "PAR2"), "X")


class Matches(NamedTuple):
    """What became of each fitted variant."""

    place: np.ndarray  # Of the one with its id among the new ones, or −1.
    verdict: np.ndarray  # One of `FOUND`, or why not.

    @property
    def found(self) -> np.ndarray:
        return np.isin(self.verdict, FOUND)

    @property
    def swapped(self) -> np.ndarray:
        """Whether the new cohort counts the other allele."""
        return np.isin(self.verdict, FOUND[1::2])


def match_variants(fitted: Table, new: Table) -> Matches:
    count, new_count = len(fitted["id"]), len(new["id"])
    if all(np.array_equal(fitted[name], new[name]) for name in VARIANT_COLUMNS):
        return Matches(np.arange(count), np.full(count, "same"))
    if count != new_count and all(set(t["id"]) == set(made_up_ids(len(t["id"]))) for t in (fitted, new)):
        raise ValueError(
            f"X has {new_count} variants and the model has {count}, and neither has ids to match them by. "
            "Pass the same variants, or name them with Genotypes(calls, variants)."
        )
    ours, theirs = _respelled(fitted), _respelled(new)
    place, ambiguous = _find(ours, theirs)
    theirs = {name: column[place] for name, column in theirs.items()}
    placed = (ours["chromosome"] != UNPLACED) & (theirs["chromosome"] != UNPLACED)
    own, other = (np.stack([table[name] for name in ALLELES]) for table in (ours, theirs))
    # An A/T or C/G variant matches on either strand, so it never gets as far as being flipped.
    complement = np.select([other == base for base in "ACGT"], list("TGCA"), "")
    flips = (own == complement).all(axis=0), (own == complement[::-1]).all(axis=0)
    cases = [
        place < 0,
        ambiguous,
        placed & (ours["chromosome"] != theirs["chromosome"]),
        *_orient(own, other),
        *flips,
    ]
    return Matches(
        place, np.select(cases, ["absent", "ambiguous", "other chromosome", *FOUND], "other alleles")
    )


def require_matches(fitted: Table, new: Table, matches: Matches, selected: np.ndarray) -> None:
    """Raise if a variant that is `selected` is absent, differs, or cannot be told from another."""
    place, verdict = matches
    otherwise = " To go on without them, pass absent='mean'; model.match(X) lists them."
    if len(rows := np.flatnonzero(selected & (verdict == "absent"))):
        raise ValueError(
            f"X lacks {len(rows)} of the selected variants: {_describe(fitted, rows)}. "
            f"Impute them, or fit on the variants that both cohorts have.{otherwise}"
        )
    if len(rows := np.flatnonzero(selected & (verdict == "ambiguous"))):
        raise ValueError(
            f"{len(rows)} of the selected variants cannot be told from others of the same id, position and "
            f"alleles: {_describe(fitted, rows)}. Give each an id of its own in both cohorts.{otherwise}"
        )
    if len(rows := np.flatnonzero(selected & (verdict == "other chromosome"))):
        raise ValueError(
            f"{len(rows)} of the selected variants are on another chromosome in X: "
            f"{_describe(fitted, rows[:1])} is now {_describe(new, place[rows[:1]])}. "
            f"Give both cohorts the same ids, or fit without those variants.{otherwise}"
        )
    if len(rows := np.flatnonzero(selected & (verdict == "other alleles"))):
        old, now = (
            "/".join(t[name][at] for name in ALLELES) for t, at in [(fitted, rows[0]), (new, place[rows[0]])]
        )
        raise ValueError(
            f"{len(rows)} of the selected variants have other alleles in X: {_describe(fitted, rows[:1])} "
            f"was fitted as {old} and is now {now}. Put both cohorts on one build, or fit without those "
            f"variants.{otherwise}"
        )


def _respelled(table: Table) -> Table:
    """The table in one spelling of chromosomes and alleles, in ids such as chr1:100:a:g too."""

    def chromosome(text: str) -> str:
        text = text.upper().removeprefix("CHR").removesuffix(".0").lstrip("0")
        return CHROMOSOMES.get(text, text)

    def identifier(text: str) -> str:
        start, _, rest = text.partition(":")
        return f"{chromosome(start)}:{rest.upper()}" if rest[:1].isdigit() else text

    rules = {"id": identifier, "chromosome": chromosome} | dict.fromkeys(ALLELES, str.upper)
    return table | {name: np.array(list(map(rule, table[name])), object) for name, rule in rules.items()}


def _find(ours: Table, theirs: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's place among `theirs`, or −1, and whether another could be it just as well."""
    vague = {UNKNOWN}
    for table in (ours, theirs):
        vague |= {name for name, times in collections.Counter(table["id"]).items() if times > 1}
    candidates, twins = _rows_by_key(theirs, vague), []
    place, ambiguous = np.full(len(ours["id"]), -1), np.zeros(len(ours["id"]), bool)
    for key, rows in _rows_by_key(ours, vague).items():
        found = candidates.get(key, [])
        if len(found) == len(rows) == 1:
            place[rows[0]] = found[0]
        elif found:
            place[rows] = np.resize(found, len(rows))
            twins.append((rows, found))

    # Only their order tells twins apart, such as an insertion A/AT and a deletion AT/A.
    in_order = (np.diff(place[place >= 0]) > 0).all()
    for rows, found in twins:
        counted = ours["counted_allele"][rows].tolist(), theirs["counted_allele"][found].tolist()
        alike = len(rows) == len(found) and len(set(counted[0])) == len(set(counted[1])) == 1
        ambiguous[rows] = not (in_order and (alike or counted[0] == counted[1]))
    return place, ambiguous


def _rows_by_key(table: Table, vague: set[str]) -> dict[Any, list[int]]:
    """The key is the id, and if that does not single a variant out, its place and alleles too."""
    rows = collections.defaultdict(list)
    for row, key in enumerate(table["id"].tolist()):
        if key in vague:
            alleles = frozenset(table[column][row] for column in ALLELES)
            key = (key, table["chromosome"][row], table["position"][row], alleles)
        rows[key].append(row)
    return rows


def _orient(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether pairs of alleles (2, variants) are the same, and whether they are each other's reverse."""
    same, swapped = (ours == theirs).all(axis=0), (ours == theirs[::-1]).all(axis=0)
    # A variant that does not vary in the new cohort has one allele named, which must then tell the way round.
    unseen = np.isin(theirs, UNSEEN_ALLELES)
    inexact = ~same & ~swapped & ~unseen.all(axis=0)
    same |= inexact & ((ours == theirs) | unseen).all(axis=0)
    swapped |= inexact & ((ours == theirs[::-1]) | unseen[::-1]).all(axis=0)
    return same, swapped


def _describe(table: Table, rows: np.ndarray) -> str:
    names = [
        f"{table['id'][row]!r} at {table['chromosome'][row]}:{table['position'][row]}" for row in rows[:3]
    ]
    return ", ".join(names) + ", ..." * (len(rows) > 3)
