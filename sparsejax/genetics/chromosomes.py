"""One spelling for each chromosome, and which are not autosomes."""

from collections.abc import Callable
from typing import Any

import numpy as np

UNPLACED = ""
NAMES = {"M": "MT", ".": UNPLACED}
HUMAN_AUTOSOMES = 22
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

    In humans 24 and 26 are haploid, as 23 is in males, so they are far less often heterozygous than the rest.
    """
    numbers = {name: int(x) if (x := spelled(name)).isdigit() else 0 for name in set(chromosomes.tolist())}
    if (last := max(HUMAN_AUTOSOMES, *numbers.values())) > 26 or {"X", "Z"} & set(map(spelled, numbers)):
        return last
    if read is None or last == HUMAN_AUTOSOMES:
        return HUMAN_AUTOSOMES
    number = np.array([numbers[name] for name in chromosomes.tolist()])

    def heterozygotes(variants: np.ndarray, people: Any = True) -> np.ndarray:
        """How many there are, and how many diploid calls of the same frequencies would give."""
        totals = np.zeros(2)
        for j in np.flatnonzero(variants)[:: 1 + variants.sum() // SAMPLED]:
            calls = (values := read(slice(j, j + 1))[0])[(values >= 0) & people].astype(float)
            totals += np.sum(calls.round() == 1), calls.sum() * (1 - calls.sum() / max(2 * len(calls), 1))
        return totals

    seen, expected = heterozygotes(np.isin(number, (24, 26))) + heterozygotes(number == 23, sex == 1)
    usual = np.divide(*np.maximum(heterozygotes(number <= HUMAN_AUTOSOMES), 1e-9))  # Inbred lines have few.
    return last if expected >= 5 and seen + 1 >= expected * min(usual, 1) / 2 else HUMAN_AUTOSOMES
