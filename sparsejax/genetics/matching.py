"""Finding the variants of one cohort among those of another."""

import collections
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparsejax.core.lanes import take
from sparsejax.data.tables import Table
from sparsejax.genetics.chromosomes import HUMAN_AUTOSOMES, PSEUDOAUTOSOMAL, UNPLACED, codes_after, spelled
from sparsejax.genetics.labels import ALLELES, UNKNOWN, VARIANT_COLUMNS, Labels

UNSEEN_ALLELES = ("0", UNKNOWN)  # What PLINK 1 and 2 write for an allele that nobody in the file carries.
FOUND = ("same", "swapped", "flipped", "flipped and swapped")
COMPLEMENTS = dict(zip("ACGT", "TGCA", strict=True))
ONE_BUILD = 0.75  # Of the positions that two tables share, at least so many have the same alleles.
STRAY = 0.01  # With no more than this share of its variants on another strand, a cohort is on one.
TELLING = 0.1  # How far from 1/2 a frequency must be to tell the strand of an A/T or C/G variant.


class Matches(NamedTuple):
    """What became of each fitted variant."""

    place: np.ndarray  # Of the new one that has its id, or its position and alleles; or −1.
    verdict: np.ndarray  # One of `FOUND`, or why not.

    @property
    def found(self) -> np.ndarray:
        return np.isin(self.verdict, FOUND)

    @property
    def swapped(self) -> np.ndarray:
        """Whether the new cohort counts the other allele."""
        return np.isin(self.verdict, FOUND[1::2])


def match_variants(
    fitted: Table,
    cohort: Labels,
    frequency: np.ndarray,
    frequencies: Callable[[np.ndarray], np.ndarray],
    autosomes: int | None = None,
) -> Matches:
    """`frequency` is that of each fitted variant's counted allele, and `frequencies` gives new variants'."""
    count, new = len(fitted["id"]), cohort.variants
    if all(np.array_equal(fitted[name], new[name]) for name in VARIANT_COLUMNS):
        return Matches(np.arange(count), np.full(count, "same"))
    counts = sorted({HUMAN_AUTOSOMES, *filter(None, (autosomes, cohort.autosomes))}, reverse=True)
    codes = {code: name for each in counts for code, name in codes_after(each).items()}
    ours, theirs = _respelled(fitted, new, codes), _respelled(new, fitted, codes)
    place, ambiguous = _locate(ours, theirs)
    theirs = {name: column[place] for name, column in theirs.items()}
    placed = (ours["chromosome"] != UNPLACED) & (theirs["chromosome"] != UNPLACED)
    own, other = (np.stack([table[name] for name in ALLELES]) for table in (ours, theirs))
    complement = np.select([other == base for base in COMPLEMENTS], list(COMPLEMENTS.values()), "")
    flips = (own == complement).all(axis=0), (own == complement[::-1]).all(axis=0)
    moved = placed & (ours["chromosome"] != theirs["chromosome"])
    cases = [place < 0, ambiguous, moved, *_orient(own, other), *flips]
    verdicts = ["absent", "ambiguous", "other chromosome", *FOUND]
    verdict = np.select(cases, verdicts, "other alleles").astype(object)

    # An A/T or C/G variant matches on either strand, so the others must say which the cohort is on.
    straight, flipped = np.isin(verdict, FOUND[:2]), np.isin(verdict, FOUND[2:])
    either = np.flatnonzero(straight & (flips[0] | flips[1]))
    telling = straight & ~(flips[0] | flips[1]) & (own != UNKNOWN).all(axis=0)
    share = flipped.sum() / max(1, flipped.sum() + telling.sum())
    if len(either) and share > STRAY:
        turned, swapped, unknown = np.ones(len(either), bool), verdict[either] == "swapped", []
        if share < 1 - STRAY:
            before = frequency[either] - 0.5
            now = (frequencies(place[either]) - 0.5) * np.where(swapped, -1, 1)
            turned = before * now < 0
            unknown = either[~(np.minimum(abs(before), abs(now)) > TELLING)].tolist()
        verdict[either[turned]] = np.where(swapped[turned], *FOUND[2:])
        verdict[unknown] = "strand unknown"
    return Matches(place, verdict)


def why_unmatched(fitted: Table, new: Table, matches: Matches, importance: np.ndarray) -> str:
    """The cause and remedy, for the most important of the variants that were not found and those like it."""
    place, verdict = matches
    rows = np.flatnonzero(~matches.found & ((importance > 0) | ~matches.found.any()))
    rows = rows[np.argsort(-importance[rows], kind="stable")]
    rows = rows[verdict[rows] == verdict[rows[0]]]
    some = f"{len(rows)} of the selected variants"
    few = _describe(fitted, rows)
    first = _describe(fitted, rows[:1])
    old = "/".join(fitted[name][rows[0]] for name in ALLELES)
    now = "/".join(new[name][place[rows[0]]] for name in ALLELES)
    return {
        "absent": f"X lacks {some}: {few}. Give both cohorts the same ids or genome build, impute what it "
        "lacks, or fit on the variants that both have.",
        "ambiguous": f"{some} cannot be told from others of the same id, position and alleles: {few}. "
        "Give each an id of its own in both cohorts.",
        "other chromosome": f"{some} are on another chromosome in X: {first} is now "
        f"{_describe(new, place[rows[:1]])}. Give both cohorts the same ids, or fit without those variants.",
        "other alleles": f"{some} have other alleles in X: {first} was fitted as {old} and is now {now}. Put "
        "both cohorts on one build, or fit without those variants.",
        "strand unknown": f"X has variants on both strands, and {some} are A/T or C/G with a frequency "
        f"too near 1/2 to tell theirs: {few}. Put both cohorts on one strand.",
    }[verdict[rows[0]]]


def _respelled(table: Table, other: Table, codes: dict[str, str]) -> Table:
    """The table in one spelling of chromosomes and alleles, in ids such as chr1:100:a:g too.

    A number is one of PLINK's `codes` only if the other table has names in its place. Files differ in whether
    they split the pseudo-autosomal regions off X.
    """
    used = set(map(spelled, set(other["chromosome"])))
    names = {code: name for code, name in codes.items() if code not in used and used & {"X", "Y", "MT"}}

    def chromosome(text: str) -> str:
        name = names.get(spelled(text), spelled(text))
        return "X" if name in PSEUDOAUTOSOMAL else name

    def identifier(text: str) -> str:
        start, _, rest = text.partition(":")
        return f"{chromosome(start)}:{rest.upper()}" if rest[:1].isdigit() else text

    rules: dict[str, Any] = {"id": identifier, "chromosome": functools.cache(chromosome)}
    rules |= dict.fromkeys(ALLELES, str.upper)
    return table | {name: np.array(list(map(rule, table[name])), object) for name, rule in rules.items()}


def _locate(ours: Table, theirs: Table) -> tuple[np.ndarray, np.ndarray]:
    """By id; and where that finds nothing at the same position, by position and alleles, if those agree."""
    place, ambiguous = _find(ours, theirs)
    serial = all(_are_serial(table["id"]) for table in (ours, theirs))
    own, other = _sites(ours, serial), _sites(theirs, serial)
    settled = (place >= 0) & (own == other[place]) & (own != 0)
    columns = np.setdiff1d(np.flatnonzero(np.isin(other, own[~settled]) & (other != 0)), place[settled])
    rows = np.flatnonzero(~settled & np.isin(own, other[columns]))
    parts = (
        take(table, at) | {"id": np.full(len(at), UNKNOWN)} for table, at in [(ours, rows), (theirs, columns)]
    )
    found, twins = _find(*parts)
    # Two builds share some positions by chance, but then the alleles often differ.
    agreeing, sited = settled.sum() + np.sum(found >= 0), rows[found >= 0]
    if len(sited) and agreeing >= ONE_BUILD * (settled.sum() + len(rows)):
        moved = np.setdiff1d(
            np.flatnonzero((place >= 0) & ~settled & (own != 0) & (other[place] != 0)), sited
        )
        if agreeing > len(moved):  # On one build, an id at another position names another variant.
            place[moved] = -1
        place[sited], ambiguous[sited] = columns[found[found >= 0]], twins[found >= 0]
    elif serial and len(own) != len(other) and not (settled.any() and settled[place >= 0].all()):
        raise ValueError(
            f"X has {len(other)} variants and the model has {len(own)}, and their ids only number them. Pass "
            "the same variants, or give both cohorts lasting ids, or positions on one build."
        )
    return place, ambiguous


def _sites(table: Table, serial: bool) -> np.ndarray:
    """A number for each chromosome and position, or 0 if they and the alleles do not identify a variant."""
    position, names = table["position"], table["chromosome"]
    known = (names != UNPLACED) & (serial | (table["counted_allele"] != UNKNOWN))
    known &= (position > 0) | (np.sum(position == 0) == 1)  # Several at 0 have no known position.
    return np.where(known, np.array(list(map(hash, names))) ^ position, 0)


def _are_serial(ids: np.ndarray) -> bool:
    """Whether they are such as snp0, snp1 and so on. An rs number names a variant in every file."""
    prefix = ids[0].rstrip("0123456789")
    if prefix.lower() == "rs" or not all(re.fullmatch(re.escape(prefix) + r"\d+", name) for name in ids):
        return False
    numbers = sorted(int(name[len(prefix) :]) for name in ids)
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(ids)))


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
            alleles = sorted(table[column][row] for column in ALLELES)
            if all(allele in COMPLEMENTS for allele in alleles):  # The key is the same on either strand.
                alleles = min(alleles, sorted(COMPLEMENTS[allele] for allele in alleles))
            key = (key, table["chromosome"][row], table["position"][row], *alleles)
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
