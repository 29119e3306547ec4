"""What can be checked of a .bed, which holds neither ids nor counts."""

from pathlib import Path

import numpy as np

from sparsejax.core.designs.packed import CALLS
from sparsejax.core.device.memory import fits_on_host

HEADER = b"\x6c\x1b\x01"  # Two magic bytes, and the mark of a file that is ordered by variant.
HETEROZYGOUS, FIRST_ALLELE, SECOND_ALLELE = 0b10, 0b00, 0b11
ENOUGH_VARIANTS = 100  # For one code throughout to be no accident.
MOST_CHECKED = 4096  # Variants of a file that stays on disk, where each takes a read of its own.


def check_bed(bed: Path, bim: Path, fam: Path, shape: tuple[int, int]) -> None:
    samples, variants = shape
    with bed.open("rb") as file:
        header = file.read(len(HEADER))
    if header == HEADER[:2] + b"\x00":
        raise ValueError(f"{bed} is ordered by sample, an old layout. Rewrite it with plink --make-bed.")
    if not HEADER.startswith(header):
        raise ValueError(
            f"{bed} is not a PLINK 1 .bed file: it starts with the bytes {header.hex(' ')}, not "
            f"{HEADER.hex(' ')}. Decompress it, or convert it with plink2 --make-bed."
        )
    width, size = -(-samples // CALLS.per_byte), bed.stat().st_size
    expected = len(HEADER) + variants * width
    if size != expected:
        cause = "The .bed is truncated, or the" if size < expected else "The"
        raise ValueError(
            f"{bed} has {size:,} bytes, but the {samples:,} samples in {fam} and the {variants:,} variants "
            f"in {bim} need {expected:,}. {cause} counts disagree: the three files must come from one export."
        )
    _check_padding(np.memmap(bed, np.uint8, "r", len(HEADER), (variants, width)), samples, bed, fam)


def _check_padding(calls: np.ndarray, samples: int, bed: Path, fam: Path) -> None:
    """A .bed does not count its samples. Up to three too few or too many show only in the last bytes."""
    calls = calls if fits_on_host(calls.size) else calls[:: 1 + len(calls) // MOST_CHECKED]
    codes = np.asarray(calls[:, -1:]) >> CALLS.shifts & 3
    last = (samples - 1) % CALLS.per_byte
    padding = codes[:, last + 1 :]
    found = set(np.unique(padding).tolist())
    remedy = "The three files must come from one export; if they do, rewrite them with plink2 --make-bed."
    # Writers differ in what they pad with. Padding that varies is an inbred line's calls, or was swapped with
    # the alleles, and nothing tells which.
    if found == {FIRST_ALLELE, SECOND_ALLELE} and (padding == padding[:, :1]).all():
        raise ValueError(f"{bed} may hold more than the {samples:,} samples in {fam}. {remedy}")
    if len(found) > 1 or HETEROZYGOUS in found:
        raise ValueError(f"{bed} holds calls for more than the {samples:,} samples in {fam}. {remedy}")
    if last and len(codes) >= ENOUGH_VARIANTS and np.ptp(codes[:, last:]) == 0 < np.ptp(calls[:, 0] & 3):
        raise ValueError(
            f"The last sample in {fam} has the same call at every variant, as the padding of {bed} would "
            f"if the .fam had a line too many. {remedy}"
        )
