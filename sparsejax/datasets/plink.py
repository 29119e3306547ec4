"""PLINK 1 binary files: a .bed of calls, a .bim of variants and a .fam of samples."""

import os
from pathlib import Path

import numpy as np

from sparsejax.core.genotypes import Genotypes, from_bands, make_labels
from sparsejax.core.labels import Table
from sparsejax.core.packed import PER_BYTE

SUFFIXES = (".bed", ".bim", ".fam")
HEADER = b"\x6c\x1b\x01"  # Two magic bytes, and the mark of a file that is ordered by variant.
PADDING_CHECKS = 10_000  # Variants. Looking at all would read the file twice.
BIM = ("chromosome", "id", "centimorgans", "position", "counted_allele", "other_allele")
FAM = ("fid", "iid", "father", "mother", "sex", "phenotype")


def read_plink(prefix: str | os.PathLike[str]) -> Genotypes:
    """Read `prefix`.bed, .bim and .fam, a band of variants at a time, so that the calls are never expanded.

    The counted allele is the .bim's first (A1). Ids, chromosomes and alleles are kept as the text in the
    files. This needs bed-reader: `pip install 'sparsejax[plink]'`.

    Args:
        prefix: the path without its suffix, or the path of any of the three files.
    """
    try:
        from bed_reader import open_bed
    except ImportError as error:
        raise ImportError("read_plink needs bed-reader: pip install 'sparsejax[plink]'.") from error

    bed, bim, fam = _files(Path(prefix).expanduser())
    variants, samples = _read_table(bim, BIM), _read_table(fam, FAM)
    variants["position"] = _positions(bim, variants)
    shape = (len(samples["iid"]), len(variants["id"]))
    _check_bed(bed, bim, fam, shape)
    with open_bed(bed, iid_count=shape[0], sid_count=shape[1], count_A1=True) as reader:
        labels = make_labels(shape, variants, samples)
        return from_bands(labels, lambda band: reader.read(np.s_[:, band], dtype="int8", order="F").T)


def _files(prefix: Path) -> list[Path]:
    # Not `with_suffix`, since a prefix such as study.chr2 has dots of its own.
    stem = str(prefix).removesuffix(prefix.suffix) if prefix.suffix in SUFFIXES else str(prefix)
    files = [Path(stem + suffix) for suffix in SUFFIXES]
    if absent := [str(file) for file in files if not file.is_file()]:
        raise FileNotFoundError(
            f"Cannot find {', '.join(absent)}. A PLINK data set is a .bed, .bim and .fam with one prefix; "
            "plink2 --make-bed converts other formats."
        )
    return files


def _read_table(file: Path, columns: tuple[str, ...]) -> Table:
    """The columns as text. bed-reader's own parser takes only tabs in a .bim, and gives no line numbers."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 text ({error}). Save it as that.") from None
    rows = []
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if not fields or line.startswith("#"):
            continue
        if len(fields) != len(columns):
            raise ValueError(
                f"Line {number} of {file} has {len(fields)} fields: {line[:80]!r}. It needs {len(columns)}, "
                f"between tabs or spaces: {', '.join(columns)}."
            )
        rows.append(fields)
    if not rows:
        raise ValueError(f"{file} is empty. Copy or export the data set again.")
    return dict(zip(columns, np.array(rows, object).T, strict=True))


def _positions(bim: Path, variants: Table) -> np.ndarray:
    positions = np.empty(len(variants["id"]), np.int64)
    for row, text in enumerate(variants["position"]):
        try:
            value = float(text)  # R writes 100000 as 1e+05.
        except ValueError:
            value = np.nan
        if not (value.is_integer() and abs(value) < 2**53):
            raise ValueError(
                f"{bim} gives variant {row + 1}, {variants['id'][row]!r}, the position {text!r}. "
                "The fourth field must be a whole number of base pairs, and the file has no header."
            )
        positions[row] = value
    return positions


def _check_bed(bed: Path, bim: Path, fam: Path, shape: tuple[int, int]) -> None:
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
    width, size = -(-samples // PER_BYTE), bed.stat().st_size
    expected = len(HEADER) + variants * width
    if size != expected:
        cause = "The .bed is truncated, or the" if size < expected else "The"
        raise ValueError(
            f"{bed} has {size:,} bytes, but the {samples:,} samples in {fam} and the {variants:,} variants "
            f"in {bim} need {expected:,}. {cause} counts disagree: the three files must come from one export."
        )
    # Up to three lines lost from the .fam leave the size right, but calls where there should be padding.
    if spare := -samples % PER_BYTE:
        last = np.memmap(bed, np.uint8, "r", len(HEADER), (variants, width))[:PADDING_CHECKS, -1]
        # Writers differ in what they pad with, but none uses three different codes.
        if len(np.unique((last >> 2 * (PER_BYTE - spare)) & 3)) > 2:
            raise ValueError(
                f"{bed} holds calls for more than the {samples:,} samples in {fam}. The counts disagree: the "
                "three files must come from one export."
            )
