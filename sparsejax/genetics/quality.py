"""Quality control and population structure, on packed genotypes."""

import functools
from typing import Any

import jax
import numpy as np
from scipy.special import gammaln

from sparsejax.core.arguments import check_count
from sparsejax.core.designs.packed import CALLS, Coding
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.tuning import beside
from sparsejax.core.preparing import prepare
from sparsejax.core.spectrum import leading_eigenpairs, relate

BAND = 2**22  # Bytes that are counted at a time.
HARD_CALL = 0.1  # The furthest that a dosage may be from a whole number, and count as that call.
# Lanczos steps: as many as read this many entries, within these limits. Components that stand clear of the
# rest need few; those that do not are noise, and take many.
STEP_BUDGET, FEWEST_STEPS, MOST_STEPS = 2**35, 7, 60


def variant_statistics(packed: np.ndarray, samples: int, coding: Coding) -> dict[str, np.ndarray]:
    count = _count_calls if coding == CALLS else functools.partial(_count_dosages, coding)
    parts = [
        count(band, samples) for band in np.array_split(packed, min(len(packed), 1 + packed.size // BAND))
    ]
    none, one, two, missing, copies = np.concatenate(parts, axis=1)
    with np.errstate(invalid="ignore"):  # A variant with no calls has no frequency.
        frequency = copies / (2 * (samples - missing))
    return {
        "frequency": frequency,
        "missing": missing / samples,
        "hardy_weinberg_p": hardy_weinberg(none, one, two),
    }


def _count_calls(packed: np.ndarray, samples: int) -> np.ndarray:
    """For each variant: its calls of 0, 1 and 2, its missing ones, and its copies of the counted allele."""
    words = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
    low, high = (bits & np.uint64(0x5555555555555555) for bits in (words, words >> 1))
    odd, large, missing = (
        np.bitwise_count(bits).sum(axis=1, dtype=np.float64) for bits in (low, high, low & high)
    )
    one, two = odd - missing, large - missing
    return np.stack([samples - one - two - missing, one, two, missing, one + 2 * two])


def _count_dosages(coding: Coding, packed: np.ndarray, samples: int) -> np.ndarray:
    codes, values = np.arange(256), np.arange(256) / coding.steps
    called = codes != coding.missing
    terms = [*(called & (np.abs(values - call) <= HARD_CALL) for call in range(3)), ~called, called * values]
    return np.array(terms) @ np.array([np.bincount(row, minlength=256) for row in packed]).T


def hardy_weinberg(none: np.ndarray, one: np.ndarray, two: np.ndarray) -> np.ndarray:
    """The exact test (Wigginton et al., 2005): the chance of a count of heterozygotes that is no likelier.

    Each tail is summed outwards from where it begins, for all variants at once, until its terms vanish.

    >>> hardy_weinberg(np.array([1.0, 0]), np.array([0.0, 2]), np.array([1.0, 0])).round(3).tolist()
    [0.333, 1.0]
    """
    people, rare = none + one + two, one + 2 * np.minimum(none, two)
    common = 2 * people - rare
    constant = gammaln(people + 1) + gammaln(rare + 1) + gammaln(common + 1) - gammaln(2 * people + 1)

    def log_chance(pairs: np.ndarray) -> np.ndarray:
        """Of so many homozygotes of the rarer allele."""
        mixed = rare - 2 * pairs
        return (
            constant
            + mixed * np.log(2)
            - gammaln(pairs + 1)
            - gammaln(mixed + 1)
            - gammaln(people - mixed - pairs + 1)
        )

    bar, last = log_chance(np.minimum(none, two)) + 1e-7, rare // 2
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
            up, down = (
                mixed * (mixed - 1) / (4 * (pairs + 1) * (others + 1)),
                4 * pairs * others / ((mixed + 1) * (mixed + 2)),
            )
            term = term * (up if way > 0 else down)
            going = term > 1e-12 * total[at]
            at, pairs, term = at[going], pairs[going] + way, term[going]
    return np.minimum(total, 1)


def principal_components(G: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues (count,) and vectors (count, N), each with its largest entry positive."""
    check_count("count", count, 1)
    rows, features = G.shape
    if count > min(rows - 1, features):
        raise ValueError(f"{G} has at most {min(rows - 1, features)} components, not {count}. Ask for fewer.")
    data = prepare(G, np.zeros(rows, np.float32), None, None, True, np.float32)
    with beside(data.design):
        batch = data.batch()
        problem = batch.first
        copies = problem.mean + np.asarray(data.origin)
        scale = np.sqrt(np.maximum(copies * (1 - copies / 2), 0)) * problem.free
        steps = int(np.clip(STEP_BUDGET // batch.design.entries, FEWEST_STEPS, MOST_STEPS))
        scaled = problem._replace(scale=jax.device_put(scale.astype(np.float32)))
        values, vectors = leading_eigenpairs(
            functools.partial(relate, batch.design, scaled),
            scaled,
            count,
            round_up(count + 6, 32, 8),
            steps,
            1e-4,
        )
    signs = np.sign(vectors[np.arange(count), np.abs(vectors).argmax(axis=1)])
    return values * rows / max(1, np.count_nonzero(scale)), signs[:, None] * vectors[:, :rows]
