"""Tables of traits and covariates, as PLINK and regenie take them and as spreadsheets save them."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsejax.data.codes import PLINK_MISSING, PLINK_NO_LEVEL, is_ambiguous
from sparsejax.data.rows import ID_COLUMNS, OTHER_IDS, heading
from sparsejax.data.text import (
    DECIMAL_COMMA,
    GROUPED,
    MISSING,
    Header,
    find_header,
    parse_numbers,
    read_rows,
    read_text,
    split,
)

if TYPE_CHECKING:
    import pandas as pd


def read_phenotypes(path: str | os.PathLike[str]) -> "pd.DataFrame":
    """Read a table of traits or covariates: a frame by sample id, for `fit` or `Genotypes.with_covariates`.

    The header names an `IID` column, perhaps after `FID`, or one such as `ID` or `sample`; anything above it
    is a title. A table of FID, IID and numbers needs no header. Tabs, spaces, commas or semicolons separate
    the fields. The index is the `iid`, as text, and where that repeats the `fid` too.

    NA, an empty cell and PLINK's −9 and NONE become NaN. Other numbers stay, so a status is 1 for a control
    and 2 for a case. A column that has text stays text, as do codes with leading zeros.
    """
    import pandas as pd

    text = read_text(file := Path(path).expanduser())
    header = find_header(text, _rank) or _no_header(file, text)
    table = read_rows(file, text, header._replace(names=_with_ids(header))).map(str.strip)
    table = table.loc[(table != "").any(axis=1), (table.columns != "") | (table != "").any().to_numpy()]
    if table.columns[0] == "" and table.iloc[:, 0].is_unique:  # Row names, as R and pandas write them.
        table = table.iloc[:, 1:]
    if table.columns.has_duplicates or "" in table.columns:
        raise ValueError(
            f"The columns of {file} are named {list(table.columns)}. Give each a name of its own."
        )
    index = _index(file, table)
    names = [name for name in table.columns if heading(name) not in (*ID_COLUMNS, "pat", "mat")]
    table = _with_decimal_points(table[names])
    return pd.DataFrame({name: _values(table[name], header.separator) for name in names}, index)


def _with_decimal_points(table: "pd.DataFrame") -> "pd.DataFrame":
    """A file has one decimal mark. If some cells show that it is a comma, 3.250 is 3250 and 20,125 is not."""
    import pandas as pd

    cells = pd.Series(table.to_numpy().ravel(), dtype=object)
    if not (has_comma := cells.str.contains(",", regex=False)).any():
        return table
    decimal, grouped = (has_comma & cells.str.fullmatch(form) for form in (DECIMAL_COMMA, GROUPED))
    thousands = cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
    if not (decimal & ~grouped).any() or (cells.str.fullmatch(r"[-+]?[\d,]*\.\d+") & ~thousands).any():
        return table
    cells = cells.mask(decimal | thousands, cells.str.replace(".", "").str.replace(",", "."))
    return pd.DataFrame(cells.to_numpy().reshape(table.shape), table.index, table.columns)


def _with_ids(header: Header) -> list[str]:
    """The names, with those of ids as `ID_COLUMNS`. An unnamed first column holds ids, as R writes them."""
    keys = list(map(heading, header.names))
    names = [key if key in ID_COLUMNS else name for key, name in zip(keys, header.names, strict=True)]
    others = [keys.index(key) for key in OTHER_IDS if key in keys] + [0] * (keys[0] == "")
    if "iid" not in names and others and (header.separator != " " or others[0] < 2):
        names[others[0]] = "iid"
    return names


def _rank(header: Header, below: list[str]) -> int | None:
    """A header names ids and a trait. A word such as ID may be a title's, so the next row must be as wide."""
    names, plain = _with_ids(header), "iid" in map(heading, header.names)
    named = "iid" in names and set(names) - {*ID_COLUMNS, ""}
    return int(not plain) if named and (len(below) > 1 if plain else len(below) == len(names)) else None


def _no_header(file: Path, text: str) -> Header:
    first = next(split(text.split("\n"), " "), (0, []))[1]
    if first[2:] and all(x.lower() in MISSING or re.fullmatch(r"[-+.\d][-+.\deE]*", x) for x in first[2:]):
        return Header(0, " ", ["fid", "iid", *(f"PHENO{k + 1}" for k in range(len(first) - 2))])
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


def _values(column: "pd.Series", separator: str) -> np.ndarray:
    """A column of a file as numbers if all are, and otherwise as text. Among numbers, "none" is missing."""
    numbers, words = parse_numbers(column, column.name, separator)
    found = column[~np.isnan(numbers) & (numbers != PLINK_MISSING)]
    are_codes = all(map(str.isdecimal, found)) and any(x[0] == "0" and x != "0" for x in found)
    if are_codes or (words != "none").any() or (len(words) and np.isnan(numbers).all()):
        missing = column.str.lower().isin(MISSING) | (column == PLINK_NO_LEVEL) | (numbers == PLINK_MISSING)
        return column.astype(object).mask(missing, None).to_numpy()
    # A −9 among values near it is left for a fit to ask about, so that the other columns can still be used.
    return numbers if is_ambiguous(numbers) else np.where(numbers == PLINK_MISSING, np.nan, numbers)
