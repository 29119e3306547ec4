"""Finding the variants of one cohort among those of another."""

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
    ours, theirs = in_one_spelling(fitted, cohort, autosomes)
    place, ambiguous = _locate(ours, theirs)
    theirs = {name: column[place] for name, column in theirs.items() if name != "id"}
    placed = (ours["chromosome"] != UNPLACED) & (theirs["chromosome"] != UNPLACED)
    own, other = (np.stack([table[name] for name in ALLELES]) for table in (ours, theirs))
    complement = complements(other)
    flips = (own == complement).all(axis=0), (own == complement[::-1]).all(axis=0)
    moved = placed & (ours["chromosome"] != theirs["chromosome"])
    cases = [place < 0, ambiguous, moved, *_orient(own, other), *flips]
    verdicts = np.array(["absent", "ambiguous", "other chromosome", *FOUND, "other alleles"], object)
    verdict = verdicts[np.select(cases, range(len(cases)), len(cases))]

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


def in_one_spelling(fitted: Table, cohort: Labels, autosomes: int | None = None) -> tuple[Table, Table]:
    counts = sorted({HUMAN_AUTOSOMES, *filter(None, (autosomes, cohort.autosomes))}, reverse=True)
    codes = {code: name for each in counts for code, name in codes_after(each).items()}
    return _respelled(fitted, cohort.variants, codes), _respelled(cohort.variants, fitted, codes)


def complements(alleles: np.ndarray) -> np.ndarray:
    """Each base on the other strand, and "" for any other allele."""
    return _apply(lambda allele: COMPLEMENTS.get(allele, ""), alleles)


def shared_keys(ours: list[np.ndarray], theirs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers from 0 for the rows of two tables, which are equal where every column is."""
    import pandas as pd

    keys = None
    for pair in zip(ours, theirs, strict=True):
        codes, distinct = pd.factorize(np.concatenate(pair))
        keys = codes if keys is None else pd.factorize(keys * len(distinct) + codes)[0]
    assert keys is not None
    return keys[: len(ours[0])], keys[len(ours[0]) :]


def _apply(rule: Callable[[str], Any], values: np.ndarray, dtype: Any = object) -> np.ndarray:
    """The rule is asked once for each distinct value, since millions of variants share a few."""
    import pandas as pd

    codes, distinct = pd.factorize(values.ravel())
    return np.array([rule(value) for value in distinct.tolist()], dtype)[codes].reshape(values.shape)


def _among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """By hashing, where `np.isin` would sort."""
    import pandas as pd

    return pd.Index(values).isin(others)


def _respelled(table: Table, other: Table, codes: dict[str, str]) -> Table:
    """The table in one spelling of chromosomes and alleles, in ids such as chr1:100:a:g too.

    A number is one of PLINK's `codes` only if the other table has names in its place. Files differ in whether
    they split the pseudo-autosomal regions off X.
    """
    used = set(map(spelled, set(other["chromosome"])))
    names = {code: name for code, name in codes.items() if code not in used and used & {"X", "Y", "MT"}}

    @functools.cache
    def chromosome(text: str) -> str:
        name = names.get(spelled(text), spelled(text))
        return "X" if name in PSEUDOAUTOSOMAL else name

    def identifier(text: str) -> str:
        start, _, rest = text.partition(":")
        respelled = f"{chromosome(start)}:{rest.upper()}" if rest[:1].isdigit() else text
        return text if respelled == text else respelled  # A second copy of every id would be large.

    ids = np.array([identifier(text) if ":" in text else text for text in table["id"].tolist()], object)
    alleles = {name: _apply(str.upper, table[name]) for name in ALLELES}
    return table | alleles | {"id": ids, "chromosome": _apply(chromosome, table["chromosome"])}


def _locate(ours: Table, theirs: Table) -> tuple[np.ndarray, np.ndarray]:
    """By id; and where that finds nothing at the same position, by position and alleles, if those agree."""
    place, ambiguous = _find(ours, theirs)
    serial = all(_are_serial(table["id"]) for table in (ours, theirs))
    own, other = _sites(ours, serial), _sites(theirs, serial)
    settled = (place >= 0) & (own == other[place]) & (own != 0)
    free = _among(other, own[~settled]) & (other != 0)
    free[place[settled]] = False
    columns = np.flatnonzero(free)
    rows = np.flatnonzero(~settled & _among(own, other[columns]))
    parts = (
        take(table, at) | {"id": np.full(len(at), UNKNOWN, object)}
        for table, at in [(ours, rows), (theirs, columns)]
    )
    found, twins = _find(*parts)
    # Two builds share some positions by chance, but then the alleles often differ.
    agreeing, sited = settled.sum() + np.sum(found >= 0), rows[found >= 0]
    if len(sited) and agreeing >= ONE_BUILD * (settled.sum() + len(rows)):
        moved = (place >= 0) & ~settled & (own != 0) & (other[place] != 0)
        moved[sited] = False
        if agreeing > moved.sum():  # On one build, an id at another position names another variant.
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
    return np.where(known, _apply(hash, names, np.int64) ^ position, 0)


def _are_serial(ids: np.ndarray) -> bool:
    """Whether they are such as snp0, snp1 and so on. An rs number names a variant in every file."""
    prefix = ids[0].rstrip("0123456789")
    if prefix.lower() == "rs" or not all(re.fullmatch(re.escape(prefix) + r"\d+", name) for name in ids):
        return False
    numbers = sorted(int(name[len(prefix) :]) for name in ids)
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(ids)))


def _find(ours: Table, theirs: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's place among `theirs`, or −1, and whether another could be it just as well."""
    own, other = _keys(ours, theirs)
    size = max(own.max(initial=0), other.max(initial=0)) + 1
    rows_with, found_with = np.bincount(own, minlength=size), np.bincount(other, minlength=size)
    lookup = np.full(size, -1)
    lookup[other] = np.arange(len(other))
    place, ambiguous = lookup[own], np.zeros(len(own), bool)
    several = (rows_with * found_with) > 1
    twins = list(zip(_groups(own, several), _groups(other, several), strict=True))
    for rows, found in twins:
        place[rows] = np.resize(found, len(rows))

    # Only their order tells twins apart, such as an insertion A/AT and a deletion AT/A.
    in_order = (np.diff(place[place >= 0]) > 0).all()
    for rows, found in twins:
        counted = ours["counted_allele"][rows].tolist(), theirs["counted_allele"][found].tolist()
        alike = len(rows) == len(found) and len(set(counted[0])) == len(set(counted[1])) == 1
        ambiguous[rows] = not (in_order and (alike or counted[0] == counted[1]))
    return place, ambiguous


def _keys(ours: Table, theirs: Table) -> tuple[np.ndarray, np.ndarray]:
    """The key is the id, and if that does not single a variant out, its place and alleles too."""
    keys = shared_keys([ours["id"]], [theirs["id"]])
    size = sum(map(len, keys))
    vague = (np.bincount(keys[0], minlength=size) > 1) | (np.bincount(keys[1], minlength=size) > 1)
    for table, key in zip((ours, theirs), keys, strict=True):
        vague[key[table["id"] == UNKNOWN]] = True
    placed = ours["position"].any() and theirs["position"].any()
    rows, details = [np.flatnonzero(vague[key]) for key in keys], []
    for table, key, at in zip((ours, theirs), keys, rows, strict=True):
        # Where one table has no positions, alleles still tell apart the variants of one id.
        sited = placed | (table["id"][at] == UNKNOWN)
        place = np.where(sited, table["chromosome"][at], UNPLACED), table["position"][at] * sited
        details.append([key[at], *place, *_either_strand(*(table[name][at] for name in ALLELES))])
    for key, at, detailed in zip(keys, rows, shared_keys(*details), strict=True):
        key[at] = size + detailed
    return keys


def _either_strand(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of alleles in a form that is the same in either order, and on either strand."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    turned_low, turned_high = complements(high), complements(low)
    turn = (turned_low != "") & (turned_high != "") & (turned_low < low)
    return np.where(turn, turned_low, low), np.where(turn, turned_high, high)


def _groups(keys: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """The rows that have each of the wanted keys, in the order of the keys."""
    rows = np.flatnonzero(wanted[keys])
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1) if len(rows) else []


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
