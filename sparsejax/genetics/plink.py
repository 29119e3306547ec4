"""PLINK 1 binary files: a .bed of calls, a .bim of variants and a .fam of samples."""

import os
import re
import warnings
from pathlib import Path

import numpy as np

from sparsejax.core.designs.packed import PER_BYTE, SHIFTS
from sparsejax.genetics.genotypes import Genotypes, from_bands, make_labels
from sparsejax.genetics.labels import Table

SUFFIXES = (".bed", ".bim", ".fam")
HEADER = b"\x6c\x1b\x01"  # Two magic bytes, and the mark of a file that is ordered by variant.
HETEROZYGOUS, FIRST_ALLELE, SECOND_ALLELE = 0b10, 0b00, 0b11
ENOUGH_VARIANTS = 100  # For one code throughout to be no accident.
SEXES = ("0", "1", "2", "-9", ".", "na", "nan", "m", "f", "male", "female", "u", "unknown")
BIM = ("chromosome", "id", "centimorgans", "position", "counted_allele", "other_allele")
FAM = ("fid", "iid", "father", "mother", "sex", "phenotype")


def read_plink(prefix: str | os.PathLike[str]) -> Genotypes:
    """Read `prefix`.bed, .bim and .fam, a band of variants at a time, so that the calls are never expanded.

    The counted allele is the .bim's first (A1). Ids, chromosomes and alleles are kept as the text in the
    files. As in PLINK, variants with a negative position are dropped.
    This needs bed-reader: `pip install 'sparsejax[plink]'`.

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
    kept = np.flatnonzero(variants["position"] >= 0)
    if not len(kept):
        raise ValueError(f"Every position in {bim} is negative, which marks a variant to drop. Correct them.")
    if dropped := shape[1] - len(kept):
        warnings.warn(f"{dropped} variants in {bim} have a negative position, and are dropped.", stacklevel=2)
    labels = make_labels(
        (shape[0], len(kept)), {name: column[kept] for name, column in variants.items()}, samples
    )
    with open_bed(bed, iid_count=shape[0], sid_count=shape[1], count_A1=True) as reader:
        return from_bands(labels, lambda band: reader.read(np.s_[:, kept[band]], dtype="int8", order="F").T)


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
        # A sample's line keeps its place in the .bed, even if its family id starts with #.
        is_sample = columns == FAM and len(fields) == len(FAM) and not _is_header(fields)
        if not fields or (line.startswith("#") and not is_sample):
            continue
        if len(fields) != len(columns):
            raise ValueError(
                f"Line {number} of {file} has {len(fields)} fields: {line[:80]!r}. It needs {len(columns)}, "
                f"between tabs or spaces: {', '.join(columns)}."
            )
        if columns == FAM and not is_sample:
            raise ValueError(
                f"Line {number} of {file} is a header, not a sample: {line[:80]!r}. It would give everyone "
                "after it a neighbour's calls. Delete it: a .fam has none."
            )
        rows.append(fields)
    if not rows:
        raise ValueError(f"{file} is empty. Copy or export the data set again.")
    return dict(zip(columns, np.array(rows, object).T, strict=True))


def _is_header(fields: list[str]) -> bool:
    """Whether a line of a .fam names its columns, or numbers them as pandas does."""
    _, _, father, mother, sex, phenotype = (field.strip('"').lower() for field in fields)
    has_value = phenotype in SEXES or re.fullmatch(r"[-+.\d][-+.\de]*", phenotype)
    return fields == list("012345") or not (sex in SEXES or has_value or father == mother)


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
    _check_padding(np.memmap(bed, np.uint8, "r", len(HEADER), (variants, width)), samples, bed, fam)


def _check_padding(calls: np.ndarray, samples: int, bed: Path, fam: Path) -> None:
    """A .bed does not count its samples. Up to three too few or too many show only in the last bytes."""
    codes = np.asarray(calls[:, -1:]) >> np.array(SHIFTS, np.uint8) & 3
    last = (samples - 1) % PER_BYTE
    padding = codes[:, last + 1 :]
    found = set(np.unique(padding).tolist())
    remedy = "The three files must come from one export; if they do, rewrite them with plink2 --make-bed."
    # Writers differ in what they pad with, and one that swaps alleles may swap the padding too.
    if found == {FIRST_ALLELE, SECOND_ALLELE} and (padding == padding[:, :1]).all():
        warnings.warn(f"{bed} may hold more than the {samples:,} samples in {fam}. {remedy}", stacklevel=4)
    elif len(found) > 1 or HETEROZYGOUS in found:
        raise ValueError(f"{bed} holds calls for more than the {samples:,} samples in {fam}. {remedy}")
    elif last and len(codes) >= ENOUGH_VARIANTS and np.ptp(codes[:, last:]) == 0 < np.ptp(calls[:, 0] & 3):
        warnings.warn(
            f"The last sample in {fam} has the same call at every variant, as the padding of {bed} would "
            f"if the .fam had a line too many. {remedy}",
            stacklevel=4,
        )
