"""One spelling for each chromosome, and which are not autosomes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

UNPLACED = ""
NAMES = {"M": "MT", ".": UNPLACED}
HUMAN_AUTOSOMES, FEWEST_AUTOSOMES = 22, 18  # The second is the pig's. With fewer, a count must be given.
PSEUDOAUTOSOMAL = ("XY", "PAR1", "PAR2")
NOT_AUTOSOMES, HAPLOID = ("X", "Y", "MT", "Z", "W", *PSEUDOAUTOSOMAL), ("Y", "MT")
SAMPLED = 100  # Variants that are read to tell whether calls are haploid.


def spelled(name: str) -> str:
    name = name.upper().removeprefix("CHR").removesuffix(".0").lstrip("0")
    return NAMES.get(name, name)


def codes_after(autosomes: int) -> dict[str, str]:
    """PLINK numbers the other chromosomes on from the autosomes."""
    return {str(autosomes + 1 + k): name for k, name in enumerate(("X", "Y", "XY", "MT"))}


def respell(chromosomes: np.ndarray, autosomes: int | None) -> np.ndarray:
    """With PLINK's codes as names. What was stored with no count of `autosomes` goes by its names alone.

    >>> respell(np.array(["chr01", "23"]), 22).tolist(), respell(np.array(["23", "27"]), 26).tolist()
    (['1', 'X'], ['23', 'X'])
    """
    codes = codes_after(autosomes or count_autosomes(chromosomes))
    names = {name: codes.get(spelled(name), spelled(name)) for name in set(chromosomes.tolist())}
    return np.array([names[name] for name in chromosomes.tolist()], object)


def count_autosomes(chromosomes: np.ndarray, read: Callable[[slice], Any] | None = None, sex: Any = 0) -> int:
    """22, unless the names show another species, or the calls that `read` gives as (variants, samples) do.

    The second and the fourth chromosome after the autosomes are haploid, as the first is in males. So they
    are far less often heterozygous than the rest.
    """
    numbers = {name: int(x) if (x := spelled(name)).isdigit() else 0 for name in set(chromosomes.tolist())}
    last = max(numbers.values())
    if {"X", "Z"} & set(map(spelled, numbers)) or last <= FEWEST_AUTOSOMES:
        return max(last, HUMAN_AUTOSOMES)
    if read is None:
        return HUMAN_AUTOSOMES if last <= 26 else last
    number = np.array([numbers[name] for name in chromosomes.tolist()])

    def heterozygotes(variants: np.ndarray, people: Any = True) -> np.ndarray:
        """How many there are, and how many diploid calls of the same frequencies would give."""
        totals = np.zeros(2)
        for j in np.flatnonzero(variants)[:: 1 + variants.sum() // SAMPLED]:
            calls = (values := read(slice(j, j + 1))[0])[(values >= 0) & people].astype(float)
            totals += np.sum(calls.round() == 1), calls.sum() * (1 - calls.sum() / max(2 * len(calls), 1))
        return totals

    @functools.cache
    def is_haploid(chromosome: int, in_males: bool) -> bool | None:
        """None if its calls cannot tell."""
        seen, expected = heterozygotes(number == chromosome, sex == 1 if in_males else True)
        return None if expected < 5 else bool(seen + 1 < expected * min(rate, 1) / 2)

    def signs(autosomes: int) -> set[bool | None]:
        return {is_haploid(autosomes + k, k == 1) for k in (1, 2, 4)} - {None}

    rate = np.divide(*np.maximum(heterozygotes(number <= min(last, 26) - 4), 1e-9))  # Inbred lines have few.
    if HUMAN_AUTOSOMES < last <= 26 and False not in signs(HUMAN_AUTOSOMES):
        return HUMAN_AUTOSOMES
    fitting = [count for count in range(max(last - 4, FEWEST_AUTOSOMES), last) if signs(count) == {True}]
    # Of several counts, the right one accounts for the most chromosomes.
    shown = [sum(bool(is_haploid(count + k, k == 1)) for k in (1, 2, 4)) for count in fitting]
    return fitting[int(np.argmax(shown))] if fitting else max(last, HUMAN_AUTOSOMES)
