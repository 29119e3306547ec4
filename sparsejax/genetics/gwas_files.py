"""The results of an association study, from files or frames, as one row for each variant."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsejax.core.lanes import take
from sparsejax.data.tables import Table, as_pandas, is_frame
from sparsejax.data.text import MISSING, Header, find_header, parse_numbers, read_pieces, read_text
from sparsejax.genetics.gwas_layouts import KNOWN, Columns, find_columns, plain
from sparsejax.genetics.gwas_scores import z_scores
from sparsejax.genetics.labels import UNKNOWN, VARIANT_COLUMNS

if TYPE_CHECKING:
    import pandas as pd

ALLELES = ("effect_allele", "other_allele", "first_allele", "second_allele", "frequency_allele")
TEXT = ("id", "chromosome", "test", "failure", *ALLELES)
PLACE_IN_ID = r"(?i)^(?:chr)?(\d{1,2}|X|Y|MT?)[:_](\d+)(?:[:_]|$)"
SHORTEST_CHROMOSOME = 10**6  # Base pairs. Mitochondria have far fewer.
VCF_FIELDS = ["ES", "SE", "LP", "AF", "SS", "EZ"]
FLAWS = np.array(["", "test failed", "no sign", "p is 0"], object)


class Study(NamedTuple):
    """A row for each variant. What is not known is NaN."""

    variants: Table
    z: np.ndarray
    samples: np.ndarray
    frequency: np.ndarray  # Of the counted allele.
    flaws: np.ndarray | None = None  # Why the file rules a variant out, or "". Its z is then only a guide.
    headings: Mapping[str, Any] = {}  # The file's for each of our names, for messages.


def read_study(source: Any, columns: Mapping[str, Any] | None = None) -> Study:
    """From a path or a frame, or a list of them. `columns` has the file's heading for any of our names."""
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns is {columns!r}. Pass a dictionary, such as {{'effect_allele': 'A2'}}.")
    several = isinstance(source, Iterable) and not isinstance(source, str) and not is_frame(source)
    parts = [_read_one(each, columns or {}) for each in (source if several else [source])]
    if not parts:
        raise ValueError("The list of files is empty. Check the folder and the pattern that made it.")
    names, table = parts[0][1].names, _join([table for table, _ in parts])
    if not len(table["z"]):
        raise ValueError("The summary statistics have a header and no variants. Pass the whole file.")
    if (np.isnan(table["z"]) | (FLAWS == "no sign")[table["flaw"]]).all():
        raise ValueError(
            f"The columns that were recognised, {names}, give no z score. Pass columns= with z, or with beta "
            "or odds_ratio and its standard_error or p."
        )
    table = _without_repeats(table)
    variants = {name: table[name] for name in VARIANT_COLUMNS}
    numbers = table["z"], table["samples"], table["frequency"]
    return Study(variants, *numbers, FLAWS[table["flaw"]], names)


def _read_one(source: Any, named: Mapping[str, Any]) -> tuple[Table, Columns]:
    if is_frame(source):
        frame = as_pandas(source)
        if plain(frame.index.name) in _known(named) - set(map(plain, frame)):
            frame = frame.reset_index()
        columns = find_columns(list(frame.columns), named)
        return _standardise(_cells(frame, columns, None), columns), columns
    file = Path(source).expanduser()
    header = _header(file, text := read_text(file), named)
    try:
        is_vcf = header.names[7:9] == ["INFO", "FORMAT"]
        columns = find_columns(header.names + VCF_FIELDS * is_vcf, named)
        # A p-value is read as text, since it may be too small for a float.
        as_text, pieces = {columns.names.get(key) for key in (*TEXT, "p")}, []
        for piece in read_pieces(file, text, header, as_text.__contains__):
            # A second header, as joining the files of several chromosomes leaves, is no variant.
            rows = piece[piece.iloc[:, 0] != piece.columns[0]]
            pieces.append(_cells(_unpacked(rows) if is_vcf else rows, columns, header.separator))
        del text  # It is as large as everything else together.
        return _standardise(_join(pieces), columns), columns
    except ValueError as error:  # Among many files, the user must know which.
        raise ValueError(str(error) if str(file) in str(error) else f"{file}: {error}") from None


def _known(named: Mapping[str, Any]) -> set[str]:
    return KNOWN | {plain(name) for name in named.values() if name is not None}


def _header(file: Path, text: str, named: Mapping[str, Any]) -> Header:
    """The line with most known headings, and at least three."""
    known = _known(named)

    def rank(header: Header, _: list[str]) -> int | None:
        count = len(known.intersection(map(plain, header.names)))
        return -count if count >= 3 else None

    if (header := find_header(text, rank)) is None:
        raise ValueError(
            f"{file} has no header that names a variant, an allele and an effect. Name its columns with "
            "columns=, or if it has no header, add one."
        )
    return header


def _unpacked(rows: "pd.DataFrame") -> "pd.DataFrame":
    """A VCF has all its numbers in one cell, in the order that each row's FORMAT gives."""
    import pandas as pd

    if len(traits := list(rows.columns[9:])) != 1:
        raise ValueError(f"The VCF has the traits {traits[:5]}. Keep one, as with bcftools view --samples.")
    fields = pd.DataFrame(index=rows.index, columns=VCF_FIELDS)
    for order, cells in rows[traits[0]].groupby(rows["FORMAT"]):
        for name, values in zip(
            order.split(":"), cells.astype(str).str.split(":", expand=True).T.to_numpy(), strict=False
        ):
            if name in VCF_FIELDS:
                fields.loc[cells.index, name] = values
    return pd.concat([rows, fields], axis=1)


def _join(tables: list[Table]) -> Table:
    """The tables are emptied on the way, so that no more than a column is held twice."""
    return {key: np.concatenate([table.pop(key) for table in tables]) for key in list(tables[0])}


def _cells(frame: "pd.DataFrame", columns: Columns, separator: str | None) -> Table:
    """The columns by our names, as text or as numbers, without empty rows."""
    frame = frame.loc[:, ~frame.columns.duplicated()]
    table, filled = {}, np.zeros(len(frame), bool)
    for key, name in columns.names.items():
        table[key] = _text(frame[name]) if key in TEXT else _numbers(frame[name], separator)
        filled |= table[key] != UNKNOWN if key in TEXT else ~np.isnan(table[key])
    if "p" in table:
        table["log_p"] = _logarithms(table["p"], frame[columns.names["p"]])
    return table if filled.all() else take(table, np.flatnonzero(filled))


def _text(column: "pd.Series") -> np.ndarray:
    """Equal cells share one string, which keeps alleles and chromosomes small."""
    codes, distinct = column.factorize()
    spelled = map("{:.0f}".format if column.dtype.kind in "biuf" else str, distinct.tolist())
    cells = [UNKNOWN if x.lower() in MISSING else x for x in map(str.strip, [*spelled, ""])]
    return np.array(cells, object)[codes]


def _numbers(column: "pd.Series", separator: str | None) -> np.ndarray:
    numbers, words = parse_numbers(column.reset_index(drop=True), column.name, separator)
    if len(words):
        row = words.index[0]
        label = column.index[row] if separator else row  # A file comes in pieces.
        raise ValueError(
            f"The column {column.name} should hold numbers, with a decimal point, but has "
            f"{column.iloc[row]!r} in row {label + 1}. Correct it, or write NA."
        )
    return numbers


@np.errstate(divide="ignore", invalid="ignore")
def _logarithms(p: np.ndarray, cells: "pd.Series") -> np.ndarray:
    """A p-value such as 1e-440 is 0 as a float, so its logarithm comes from its text."""
    logarithms, tiny = np.log(p), np.flatnonzero(p < 1e-300)
    text = cells.iloc[tiny].astype(str).str.replace(",", ".").str.replace("−", "-")
    digits, power = text.str.extract(r"^\s*(\d+\.?\d*)[eE](-\d+)\s*$").to_numpy(float).T
    logarithms[tiny] = np.where(np.isnan(power), logarithms[tiny], np.log(digits) + np.log(10) * power)
    return logarithms


def _standardise(table: Table, columns: Columns) -> Table:
    """The variant's columns, with z, samples, frequency and the number of its flaw."""
    if "test" in table and len(table["test"]):  # The other rows are for covariates, or for other models.
        additive = _upper(table["test"]) == "ADD"
        if not additive.any():
            raise ValueError(
                f"The column TEST holds {list(dict.fromkeys(table['test']))[:5]}, and no ADD. Pass the "
                "results of the additive model."
            )
        table = table if additive.all() else take(table, np.flatnonzero(additive))
    absent = np.broadcast_to(np.nan, len(table["effect_allele"]))
    samples = _samples(table, absent, columns.samples)
    z, unbounded, unsigned = z_scores(table, samples, columns)
    failed = table["failure"] == "TEST_FAIL" if "failure" in table else False
    flaw = np.select([failed, unsigned, unbounded], [1, 2, 3], 0).astype(np.int8)
    numbers = {"z": z, "samples": samples, "frequency": _frequency(table, absent), "flaw": flaw}
    return _variants(table, columns) | numbers


def _samples(table: Table, absent: np.ndarray, in_headings: float) -> np.ndarray:
    """The first size that is known. A meta-analysis has less power than its counts of people suggest."""
    total, effective, half, cases, controls = (
        table.get(key, absent) for key in ("n", "n_effective", "half_n_effective", "n_cases", "n_controls")
    )
    for others in (effective, 2 * half, cases + controls, in_headings):
        total = np.where(np.isnan(total), others, total)
    return total


def _frequency(table: Table, absent: np.ndarray) -> np.ndarray:
    """That of the effect allele."""
    given = table.get("frequency", table.get("other_frequency", absent))
    if np.sum(given > 1) > 0.5 * np.isfinite(given).sum() and not (given > 100).any():
        given = given / 100
    is_other: Any = "frequency" not in table
    if "frequency_allele" in table:
        is_other = _upper(table["frequency_allele"]) != _upper(table["effect_allele"])
    return np.where((given >= 0) & (given <= 1), np.where(is_other, 1 - given, given), np.nan)


def _variants(table: Table, columns: Columns) -> Table:
    import pandas as pd

    counted = table["effect_allele"]
    unknown = np.full(len(counted), UNKNOWN, object)
    ids, other = table.get("id", unknown), table.get("other_allele", unknown)
    if "first_allele" in table:
        is_second = _upper(table["second_allele"]) == _upper(counted)
        other = np.where(is_second, table["first_allele"], table["second_allele"])
    chromosome, position = table.get("chromosome", unknown), table.get("position", np.zeros(len(ids)))
    if "position" not in table and pd.Series(ids[:: 1 + len(ids) // 1000]).str.match(PLACE_IN_ID).any():
        places = pd.Series(ids).str.extract(PLACE_IN_ID)
        position = places[1].to_numpy(float)
        chromosome = np.where(chromosome == UNKNOWN, _text(places[0]), chromosome)
    position = np.nan_to_num(position, nan=0, posinf=0.5, neginf=0.5)
    for row in np.flatnonzero(position != position.round()):
        raise ValueError(
            f"The column {columns.names['position']} has {position[row]}, which is not a whole number of "
            "base pairs. Name the right column with columns=, or set it aside with {'position': None}."
        )
    codes, names = pd.factorize(chromosome)
    names = np.array(["0" if name == UNKNOWN else name.removesuffix(".0") for name in names], object)
    mitochondria = names == columns.layout.mitochondria
    if position[mitochondria[codes]].max(initial=0) < SHORTEST_CHROMOSOME:  # Other species have a 25th.
        names[mitochondria] = "MT"
    values = ids, names[codes], position.astype(np.int64), counted, other
    return dict(zip(VARIANT_COLUMNS, values, strict=True))


def _upper(cells: np.ndarray) -> np.ndarray:
    import pandas as pd

    codes, distinct = pd.factorize(cells)
    return np.array([cell.upper() for cell in distinct], object)[codes]


def _without_repeats(table: Table) -> Table:
    """Of rows that agree in every column, only the first."""
    import pandas as pd

    # Numbers are quicker to compare than text, and rule out nearly every row.
    rows = np.flatnonzero(pd.Series(table["position"] + table["z"]).duplicated(keep=False))
    repeats = rows[pd.DataFrame(take(table, rows)).duplicated().to_numpy()]
    return take(table, np.delete(np.arange(len(table["z"])), repeats)) if len(repeats) else table
