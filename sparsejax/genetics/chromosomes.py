"""One spelling for each chromosome, and which are not autosomes."""

import numpy as np

UNPLACED = ""
NAMES = {"M": "MT", ".": UNPLACED}
HUMAN_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}  # PLINK's. In cattle they are autosomes.
PSEUDOAUTOSOMAL = ("XY", "PAR1", "PAR2")


def spelled(name: str) -> str:
    name = name.upper().removeprefix("CHR").removesuffix(".0").lstrip("0")
    return NAMES.get(name, name)


def respell(chromosomes: np.ndarray, codes: bool = True) -> np.ndarray:
    """With `codes`, 23 to 26 are read as PLINK's for humans, unless the other names show another species.

    >>> respell(np.array(["chr01", "23"])).tolist(), respell(np.array(["23", "x"])).tolist()
    (['1', 'X'], ['23', 'X'])
    """
    names = {name: spelled(name) for name in set(chromosomes.tolist())}
    if codes and not any(name == "X" or (name.isdigit() and int(name) > 26) for name in names.values()):
        names = {given: HUMAN_CODES.get(name, name) for given, name in names.items()}
    return np.array([names[name] for name in chromosomes.tolist()], object)


def is_autosome(chromosomes: np.ndarray) -> np.ndarray:
    """A variant with no chromosome counts as on one."""
    return ~np.isin(respell(chromosomes), ("X", "Y", "MT", "Z", "W", *PSEUDOAUTOSOMAL))


def is_haploid(chromosomes: np.ndarray) -> np.ndarray:
    return np.isin(respell(chromosomes), ("Y", "MT"))
