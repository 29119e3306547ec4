"""Tables of traits and covariates, as PLINK and regenie take them and as spreadsheets save them."""

import csv
import gzip
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsejax.data.codes import PLINK_MISSING, is_ambiguous
from sparsejax.data.rows import ID_COLUMNS, heading

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = "\t;,| "
OTHER_IDS = ("id", "sample", "sampleid", "samplename", "eid", "subject", "subjectid", "participantid", "name")
PARENTS = ("pat", "mat")
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", ".", "-9")
DECIMAL_COMMA = r"[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:e[-+]?\d+)?"
GROUPED = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+"
LONGEST_TITLE = 50  # Lines.


def read_phenotypes(path: str | os.PathLike[str]) -> "pd.DataFrame":
    """Read a table of traits or covariates: a frame by sample id, for `fit` or `Genotypes.with_covariates`.

    The header names an `IID` column, perhaps after `FID`, or one such as `ID` or `sample`; anything above it
    is a title. A table of FID, IID and numbers needs no header. Tabs, spaces, commas or semicolons separate
    the fields. The index is the `iid`, as text, and where that repeats the `fid` too.

    NA, an empty cell and PLINK's −9 become NaN. Other numbers stay, so a status is 1 for a control and 2 for
    a case. A column that has text stays text.
    """
    import pandas as pd
    from charset_normalizer import from_bytes

    file = Path(path).expanduser()
    content = gzip.decompress(file.read_bytes()) if file.suffix.lower() == ".gz" else file.read_bytes()
    decoded = from_bytes(content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    lines = str(decoded or "").removeprefix("\ufeff").splitlines(keepends=True)
    start, separator, header = _find_header(file, lines)
    rows = []
    for number, fields in _split(lines[start:], separator):
        if any(fields[len(header) :]) or (len(fields) < len(header) and separator == " "):
            raise ValueError(
                f"Line {start + number} of {file} has {len(fields)} fields, and the header has "
                f"{len(header)}. Write NA for a missing value, and put quotes around text that holds the "
                "separator."
            )
        rows.append((fields + [""] * len(header))[: len(header)])
    table = pd.DataFrame(rows, columns=header, dtype=object)
    table = table.loc[:, [name != "" or (column != "").any() for name, column in table.items()]]
    if table.columns.has_duplicates or "" in table.columns:
        raise ValueError(
            f"The columns of {file} are named {list(table.columns)}. Give each a name of its own."
        )
    index = _index(file, table)
    names = [name for name in table.columns if name not in ID_COLUMNS and heading(name) not in PARENTS]
    return pd.DataFrame({name: _values(file, table[name], separator) for name in names}, index)


def _split(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    lines = [line.replace("\t", " ").strip() for line in lines] if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for fields in reader:
        if any(fields := [field.strip() for field in fields]):
            yield reader.line_num, fields


def _find_header(file: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line at which the rows begin, the separator, and the columns' names, with ids as `ID_COLUMNS`."""
    found = []
    for separator in SEPARATORS:
        rows = list(_split(lines[:LONGEST_TITLE], separator))
        for (number, fields), (_, below) in itertools.pairwise(rows):
            names = [re.sub(r"[\W_]", "", heading(field)) for field in fields]
            if sum(map(bool, fields)) < 2 - (fields[0] == "") or len(below) < 2:
                continue
            header = [
                name if name in ID_COLUMNS else field for name, field in zip(names, fields, strict=True)
            ]
            ids = [
                names.index(name) for name in (*OTHER_IDS, "") if name in names[: 1 if name == "" else None]
            ]
            if "iid" not in names and ids and len(below) == len(fields) and (separator != " " or ids[0] < 2):
                header[ids[0]] = "iid"
            if "iid" in header and any(name not in (*ID_COLUMNS, "") for name in header):
                rank = len(below) != len(fields), "iid" not in names, separator == " ", number
                found.append((rank, (number, separator, header)))
    if found:
        return min(found)[1]
    first = next(_split(lines, " "), (0, []))[1]
    if len(first) > 2 and all(
        field.lower() in MISSING or re.fullmatch(r"[-+.\d][-+.\deE]*", field) for field in first[2:]
    ):
        return 0, " ", ["fid", "iid", *(f"PHENO{k + 1}" for k in range(len(first) - 2))]
    raise ValueError(
        f"{file} has no header that names a column of sample ids and a trait, above at least one row. Save "
        "it as text, and name that column IID."
    )


def _index(file: Path, table: "pd.DataFrame") -> Any:
    import pandas as pd

    if len(unnamed := table[table["iid"] == ""]):
        raise ValueError(
            f"The row {unnamed.iloc[0].tolist()} of {file} has no sample id. Give it one, or delete it."
        )
    index = pd.Index(table["iid"].tolist(), name="iid")
    if index.has_duplicates:
        index = pd.MultiIndex.from_frame(table[[name for name in ID_COLUMNS if name in table.columns]])
    if index.has_duplicates:
        repeated = " ".join(index[index.duplicated()][0])
        raise ValueError(f"{file} has several rows for the sample {repeated!r}. Keep one, or average them.")
    return index


def _values(file: Path, column: "pd.Series", separator: str) -> np.ndarray:
    """Numbers if all are, with a point or a comma for the decimals, and otherwise text."""
    import pandas as pd

    text = column.str.normalize("NFKC").str.lower().str.replace("−", "-")
    missing = text.isin(MISSING)
    text = text.str.replace(r"(?<=\d)[ '](?=\d{3})", "", regex=True)  # Other marks for thousands,
    text = text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # and for a minus.
    commas = text[text.str.contains(",")]
    if len(commas) and commas.str.fullmatch(GROUPED + r"(?:\.\d+)?").all():
        if separator != "," and not commas.str.contains(r"\.|,.*,").any():
            raise ValueError(
                f"The column {column.name!r} of {file} holds {commas.iloc[0]}, whose comma may mark "
                "decimals or thousands. Save it with a decimal point, and no mark for thousands."
            )
        text = text.str.replace(",", "")
    elif len(commas) and commas.str.fullmatch(DECIMAL_COMMA).all():
        text = text.mask(text.str.contains(","), text.str.replace(".", "").str.replace(",", "."))
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, copy=True)
    if (np.isnan(numbers) & ~missing & ((text != "none") | np.isnan(numbers).all())).any():
        return column.mask(missing, None).to_numpy()
    # A −9 among values near it is left for a fit to ask about, so that the other columns can still be used.
    return numbers if is_ambiguous(numbers) else np.where(numbers == PLINK_MISSING, np.nan, numbers)
