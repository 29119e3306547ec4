"""PLINK's text tables of variants (.bim, .pvar) and of samples (.fam, .psam)."""

import re
from pathlib import Path

import numpy as np

from sparsejax.data.codes import PLINK_MISSING
from sparsejax.data.tables import Table
from sparsejax.data.text import MISSING, parse_numbers, read_text

SEXES = ("0", "1", "2", "-9", ".", "na", "nan", "m", "f", "male", "female", "u", "unknown")
BIM = ("chromosome", "id", "centimorgans", "position", "counted_allele", "other_allele")
FAM = ("fid", "iid", "father", "mother", "sex", "phenotype")
# PLINK 2 names its columns in a header. With none, its tables are as PLINK 1's.
PVAR = {"CHROM": "chromosome", "POS": "position", "ID": "id", "REF": "other_allele", "ALT": "counted_allele"}
PSAM = {"FID": "fid", "IID": "iid", "SID": "sid", "PAT": "father", "MAT": "mother", "SEX": "sex"}


def read_variants(file: Path) -> Table:
    """The columns of `Genotypes.variants`, and how many `alleles` each has."""
    has_header = file.name.lower().endswith((".pvar", ".pvar.zst"))
    table = _read_table(file, BIM, PVAR if has_header else {})
    position = parse_numbers(table["position"], "position")[0]  # R writes 100000 as 1e+05.
    for row in np.flatnonzero(~(np.abs(position) < 2**53) | (position != position.round())):
        raise ValueError(
            f"{file} gives variant {row + 1}, {table['id'][row]!r}, the position {table['position'][row]!r}. "
            "The fourth field must be a whole number of base pairs, and the file has no header."
        )
    commas = np.array([allele.count(",") for allele in table["counted_allele"]])
    table = {name: table[name] for name in PVAR.values()}
    return table | {"position": position.astype(np.int64), "alleles": 2 + commas * has_header}


def read_samples(file: Path) -> Table:
    """The columns of `Genotypes.samples`. The phenotype is the first: a number, unless it is categorical."""
    table = _read_table(file, FAM, PSAM if file.suffix.lower() == ".psam" else {})
    unknown = np.full(len(table["iid"]), "NA")
    phenotype = next((column for name, column in table.items() if name not in PSAM.values()), unknown)
    values, words = parse_numbers(phenotype, "phenotype", " ")
    if (words != "none").any():
        values = np.array([None if x.lower() in (*MISSING, "none") else x for x in phenotype], object)
    else:  # Where the others are 1 and 2, for controls and cases, 0 is missing too.
        status = set(values[~np.isnan(values)]) <= {PLINK_MISSING, 0, 1, 2} and (
            2 in values or 1 not in values
        )
        values[(values == PLINK_MISSING) | (status & (values == 0))] = np.nan
    return {
        "fid": table.get("fid", np.full(len(unknown), "0", object)),
        "iid": table["iid"],
        "sex": table.get("sex", unknown),
        "phenotype": values,
    } | ({"sid": table["sid"]} if "sid" in table else {})


def _read_table(file: Path, columns: tuple[str, ...], headings: dict[str, str]) -> Table:
    """The columns as text. A header that starts with one of the `headings` replaces `columns`."""
    cells, width = list[str](), 0
    for number, line in enumerate(read_text(file).split("\n"), 1):
        fields, comment = line.split(), line.startswith("#")
        if len(fields) == width == len(columns) and not comment and columns != FAM:
            cells += fields  # Nearly every line ends here.
            continue
        if comment and not cells and fields[0][1:] in headings:
            columns = tuple(headings.get(name, f"#{name}") for name in [fields[0][1:], *fields[1:]])
            if absent := [x for x in ("IID", *PVAR) if x in headings and headings[x] not in columns]:
                raise ValueError(f"The header of {file} lacks the columns {absent}. Export it again.")
            continue
        # A sample's line keeps its place in the .bed, even if its family id starts with #.
        is_sample = columns == FAM and len(fields) == len(FAM) and not _is_header(fields)
        if not fields or (comment and not is_sample):
            continue
        if columns != FAM and len(fields) > len(columns) == line.strip().count("\t") + 1:
            *fields, last = line.strip().split("\t")  # Text may hold spaces; a number or an allele may not.
            fields.append(last if headings == PSAM and last[0].isalpha() else last.split()[0])
        if not cells and columns == BIM and len(fields) == len(BIM) - 1:
            columns = BIM[:2] + BIM[3:]  # It has no centimorgans.
        # As in PLINK, further fields are ignored. But a .fam's are phenotypes, which everyone must have.
        width = width or max(len(columns), len(fields) * (columns == FAM))
        if len(fields) < width or (len(fields) > width and columns == FAM):
            raise ValueError(
                f"Line {number} of {file} has {len(fields)} fields: {line[:80]!r}. It needs {width}, between "
                f"tabs or spaces: {', '.join(columns)}."
            )
        if columns == FAM and not is_sample and _is_header(fields[: len(FAM)]):
            raise ValueError(
                f"Line {number} of {file} is a header, not a sample: {line[:80]!r}. It would give everyone "
                "after it a neighbour's calls. Delete it: a .fam has none."
            )
        cells += fields[: len(columns)]
    if not cells:
        raise ValueError(f"{file} is empty. Copy or export the data set again.")
    return dict(zip(columns, np.array(cells, object).reshape(-1, len(columns)).T, strict=True))


def _is_header(fields: list[str]) -> bool:
    """Whether a line of a .fam names its columns, or numbers them as pandas does."""
    _, _, father, mother, sex, phenotype = (field.strip('"').lower() for field in fields)
    has_value = phenotype in SEXES or re.fullmatch(r"[-+.\d][-+.\de]*", phenotype)
    return fields == list("012345") or not (sex in SEXES or has_value or father == mother)
