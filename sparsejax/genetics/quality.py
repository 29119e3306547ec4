"""Quality control of packed genotypes, as PLINK 2 counts it."""

import functools
from typing import Any

import numpy as np
from scipy.special import gammaln

from sparsejax.core.designs.packed import CALLS, Coding
from sparsejax.core.device.threads import in_threads
from sparsejax.data.tables import Table
from sparsejax.genetics.labels import Labels
from sparsejax.genetics.views import bands_of

HARD_CALL = 0.1  # The furthest that a dosage may be from a whole number, and count as that call.
TESTED_AT_ONCE = 2**14  # Variants, whose terms then stay in the cache.
TIE = 1e-7  # In the logarithm of a chance.


def variant_statistics(packed: Any, labels: Labels, coding: Coding) -> Table:
    samples, chromosomes = len(labels.samples["iid"]), labels.chromosomes
    sex = np.asarray(labels.samples.get("sex", np.full(samples, np.nan)))

    def among(variants: np.ndarray, people: np.ndarray) -> np.ndarray:
        """The counts, with everyone else's calls made missing."""
        others = coding.pack(np.where(people, 0, -1)[None])
        counts = count_calls(packed, samples, coding, np.flatnonzero(variants), others)
        counts[3] -= np.count_nonzero(~people)
        return counts

    none, one, two, missing, copies = count_calls(packed, samples, coding)
    people, alleles = np.full(len(packed), samples), 2 * (samples - missing)
    chance, diploid = np.ones(len(packed)), ~np.isin(chromosomes, ("X", "Y", "MT"))
    pieces = np.array_split(np.stack([none, one, two])[:, diploid], 1 + len(packed) // TESTED_AT_ONCE, axis=1)
    chance[diploid] = np.concatenate(in_threads(lambda counts: hardy_weinberg(*counts), pieces))
    if (on := chromosomes == "X").any():
        males = among(on, sex == 1)
        copies[on] -= males[4] / 2
        alleles[on] -= np.sum(sex == 1) - males[3]
        chance[on] = hardy_weinberg_on_x(males[0], males[2], *among(on, sex == 2)[:3])
    if (on := chromosomes == "Y").any():
        # Where no sex is known, whoever has a call on Y is male.
        recorded = np.isin(sex, (1, 2)).any()
        male = sex == 1 if recorded else (coding.unpack(packed[on], samples) >= 0).any(axis=0)
        missing[on], copies[on] = among(on, np.asarray(male))[3:]
        people[on], alleles[on] = male.sum(), 2 * (male.sum() - missing[on])
    with np.errstate(invalid="ignore"):  # A variant with no calls has no frequency.
        return {"frequency": copies / alleles, "missing": missing / people, "hardy_weinberg_p": chance}


def count_calls(
    packed: Any, samples: int, coding: Coding, only: Any = None, hidden: Any = None
) -> np.ndarray:
    """(5, variants) the calls of 0, 1 and 2, the missing ones, and the copies of the counted allele.

    The bytes may be a view. They are of the variants at `only`, if given, with the bits of `hidden` set.
    """
    count = _count_calls if coding == CALLS else functools.partial(_count_dosages, coding)

    def of_band(band: slice) -> np.ndarray:
        return count(packed[band] if only is None else packed[only[band]] | hidden, samples)

    bands = [band for band in bands_of(packed) if only is None or band.start < len(only)]
    return np.concatenate(in_threads(of_band, bands), axis=1)


def _count_calls(packed: np.ndarray, samples: int) -> np.ndarray:
    words = np.zeros((len(packed), -(-packed.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    high = (words >> 1) & np.uint64(0x5555555555555555)
    every, large, missing = (
        np.bitwise_count(bits).sum(axis=1, dtype=np.uint32).astype(float)
        for bits in (words, high, words & high)
    )
    one, two = every - large - missing, large - missing
    return np.stack([samples - one - two - missing, one, two, missing, one + 2 * two])


def _count_dosages(coding: Coding, packed: np.ndarray, samples: int) -> np.ndarray:
    codes, values = np.arange(256), np.arange(256) / coding.steps
    called = codes != coding.missing
    terms = [*(called & (np.abs(values - call) <= HARD_CALL) for call in range(3)), ~called, called * values]
    return np.array(terms) @ np.array([np.bincount(row, minlength=256) for row in packed]).T


def hardy_weinberg(none: np.ndarray, one: np.ndarray, two: np.ndarray) -> np.ndarray:
    """The exact test (Wigginton et al., 2005): the chance of a count of heterozygotes that is no likelier.

    >>> hardy_weinberg(np.array([1.0, 0]), np.array([0.0, 2]), np.array([1.0, 0])).round(3).tolist()
    [0.333, 1.0]
    """
    people, rare = none + one + two, one + 2 * np.minimum(none, two)
    return _no_likelier(people, rare, _log_chance(people, rare, np.minimum(none, two)) + TIE)


def hardy_weinberg_on_x(
    male_none: np.ndarray, male_two: np.ndarray, none: np.ndarray, one: np.ndarray, two: np.ndarray
) -> np.ndarray:
    """Graffelman and Weir's (2016) exact test, of males' alleles and females' heterozygotes together."""
    males, females, copies = male_none + male_two, none + one + two, male_two + one + 2 * two
    chances = []
    for band in np.array_split(np.arange(len(males)), 1 + int(len(males) * (1 + males.max())) // 2**20):
        carriers = np.arange(males[band].max(initial=0) + 1)[:, None]
        left, alleles = copies[band] - carriers, 2 * females[band]
        split = _log_choose(males[band], carriers) + _log_choose(alleles, left)
        split -= _log_choose(males[band] + alleles, copies[band])
        rare, people = np.minimum(left, alleles - left), np.broadcast_to(females[band], left.shape)
        seen = male_two[band].astype(int), np.arange(len(band))
        bar = split[seen] + _log_chance(people[seen], rare[seen], np.minimum(none, two)[band]) + TIE - split
        # Where the split between the sexes is itself no likelier, neither is any table that has it.
        tails, likely = np.ones(split.shape), bar < 0
        tails[likely] = _no_likelier(people[likely], rare[likely], bar[likely])
        chances.append(np.sum(np.exp(split) * tails, axis=0))
    return np.minimum(np.concatenate(chances), 1)


def _log_choose(count: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    others = np.maximum(count - chosen + 1, 0)
    return gammaln(count + 1) - gammaln(np.maximum(chosen + 1, 0)) - gammaln(others)


def _log_chance(people: np.ndarray, rare: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Of so many homozygotes of the rarer allele, given its number of copies."""
    mixed = rare - 2 * pairs
    ways = _log_choose(people, mixed) + _log_choose(people - mixed, pairs) + mixed * np.log(2)
    return ways - _log_choose(2 * people, rare)


def _no_likelier(people: np.ndarray, rare: np.ndarray, bar: np.ndarray) -> np.ndarray:
    """The total chance of the counts whose own has a logarithm of at most `bar`.

    Each tail is summed outwards from where it begins, for all variants at once, until its terms vanish.
    """
    log_chance, last = functools.partial(_log_chance, people, rare), rare // 2
    mode = np.minimum(np.floor((rare + 1) * (rare + 2) / (4 * people + 6)), last)
    total = np.where(log_chance(mode) <= bar, np.exp(log_chance(mode)), 0)
    for way, end in ((-1, np.full_like(last, -1)), (1, last + 1)):
        inner, outer = mode, end
        while (np.abs(outer - inner) > 1).any():  # Bisect for the first count that is in the tail.
            middle = np.where(np.abs(outer - inner) > 1, (inner + outer) // 2, inner)
            beyond = (log_chance(middle) <= bar) & (middle != inner)
            inner, outer = np.where(beyond, inner, middle), np.where(beyond, middle, outer)
        at = np.flatnonzero(outer != end)
        pairs, term = outer[at], np.exp(log_chance(outer.clip(0, last)))[at]
        while len(at):
            total[at] += term
            mixed = rare[at] - 2 * pairs
            others = people[at] - mixed - pairs
            up = mixed * (mixed - 1) / (4 * (pairs + 1) * (others + 1))
            down = 4 * pairs * others / ((mixed + 1) * (mixed + 2))
            term = term * (up if way > 0 else down)
            going = term > 1e-12 * total[at]
            at, pairs, term = at[going], pairs[going] + way, term[going]
    return np.minimum(total, 1)
