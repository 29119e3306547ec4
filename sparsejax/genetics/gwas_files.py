"""The results of an association study, as plink2 --glm, regenie and the GWAS Catalog's format give them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from sparsejax.data.tables import Table, as_pandas, is_frame
from sparsejax.data.text import MISSING, Header, find_header, parse_numbers, read_rows, read_text
from sparsejax.genetics.labels import variant_table

if TYPE_CHECKING:
    import pandas as pd

# The headings that each column may have, in lower case and with the preferred first.
HEADINGS = {
    "id": ("id", "rsid", "rs_id", "snp", "markername", "variant_id"),
    "chromosome": ("chrom", "chromosome", "chr"),
    "position": ("pos", "genpos", "base_pair_location", "position", "bp"),
    "counted_allele": ("a1", "allele1", "effect_allele", "counted_allele", "ea"),
    "other_allele": ("omitted", "allele0", "other_allele", "a2", "nea", "ax"),
    "z": ("t_stat", "z_stat", "z", "zscore"),
    "beta": ("beta",),
    "ratio": ("or", "odds_ratio", "hazard_ratio"),
    "error": ("se", "log(or)_se", "standard_error"),
    "p": ("p", "p_value", "pval"),
    "log_p": ("log10p", "log10_p", "neg_log10_p", "neg_log_10_p_value"),
    "samples": ("obs_ct", "n", "n_samples"),
    "frequency": ("a1_freq", "a1freq", "effect_allele_frequency", "eaf", "frequency"),
    **{name: (name,) for name in ("ref", "alt", "test", "allele2")},
}
TEXT = ("id", "chromosome", "counted_allele", "other_allele", "ref", "alt", "test", "allele2")
KNOWN = {heading for headings in HEADINGS.values() for heading in headings}


class Study(NamedTuple):
    """A row for each variant. What is not known is NaN."""

    variants: Table
    z: np.ndarray
    samples: np.ndarray
    frequency: np.ndarray  # Of the counted allele.


def read_study(source: Any, columns: dict[str, str] | None = None) -> Study:
    """From a path or a frame."""
    import pandas as pd

    frame, separator = (
        (as_pandas(source), None) if is_frame(source) else _read_file(Path(source).expanduser())
    )
    frame = frame.reset_index() if _heading(frame.index.name) in KNOWN - set(map(_heading, frame)) else frame
    given = {_heading(name): name for name in frame.columns}
    found = {key: given[name] for key, names in HEADINGS.items() for name in names[::-1] if name in given}
    if "counted_allele" not in found or (
        "allele2" in found and _heading(found["counted_allele"]) == "allele1"
    ):
        raise ValueError(
            f"The columns {list(frame.columns)} do not say which allele was tested: programs differ in "
            "whether that is ALT or REF, and Allele1 or Allele2. Name it effect_allele, and the other one "
            "other_allele."
        )
    if "id" not in found and not {"chromosome", "position"} <= found.keys():
        raise ValueError(
            f"The columns {list(frame.columns)} name no variants. Add id, or chromosome and position."
        )

    table = pd.DataFrame({key: _values(frame[name], key in TEXT, separator) for key, name in found.items()})
    table = table.dropna(how="all")
    if "chromosome" in table:
        table["chromosome"] = table["chromosome"].replace(r"\.0$", "", regex=True)
    if "test" in table and len(table):  # The other rows are for covariates, or for other models.
        tests, table = table["test"].unique().tolist(), table[table["test"].str.upper() == "ADD"]
        if table.empty:
            raise ValueError(
                f"The column TEST holds {tests[:5]}, and no ADD. Pass the results of the additive model."
            )
    if table.empty:
        raise ValueError("The summary statistics have a header and no variants. Pass the whole file.")
    if "other_allele" not in table and "ref" in table and "alt" in table:
        counts_ref = table["ref"].str.upper() == table["counted_allele"].str.upper()
        table["other_allele"] = table["alt"].where(counts_ref, table["ref"])
    labels = table.reindex(columns=[*TEXT[:4], "position"]).fillna({"position": 0})
    numbers = table.reindex(columns=[key for key in HEADINGS if key not in TEXT]).astype(float)
    variants = variant_table(labels, len(table))
    z = _z_scores(numbers, list(frame.columns))
    return Study(variants, z, numbers["samples"].to_numpy(), numbers["frequency"].to_numpy())


def _heading(name: Any) -> str:
    return str(name).strip().strip('"').lstrip("#").lower().replace(" ", "_")


def _read_file(file: Path) -> tuple["pd.DataFrame", str]:
    """The table and its separator. A header has three known headings."""

    def rank(header: Header, _: list[str]) -> int | None:
        return 0 if len(KNOWN.intersection(map(_heading, header.names))) >= 3 else None

    if (header := find_header(text := read_text(file), rank)) is None:
        raise ValueError(
            f"{file} has no header that names a variant, an allele and an effect. Pass a frame with such "
            "columns."
        )
    table = read_rows(file, text, header, lambda name: any(_heading(name) in HEADINGS[key] for key in TEXT))
    # A second header, as joining the files of several chromosomes leaves, is no variant.
    return table.loc[table.iloc[:, 0] != table.columns[0], ~table.columns.duplicated()], header.separator


def _values(column: "pd.Series", text: bool, separator: str | None) -> Any:
    column = column.reset_index(drop=True)
    if text:
        codes, distinct = column.factorize()
        spelled = map("{:.0f}".format if column.dtype.kind in "biuf" else str, distinct.tolist())
        return np.array([None if x.lower() in MISSING else x for x in map(str.strip, [*spelled, ""])])[codes]
    numbers, words = parse_numbers(column, column.name, separator)
    if len(words):
        raise ValueError(
            f"The column {column.name} should hold numbers, with a decimal point, but has "
            f"{column[words.index[0]]!r} in row {words.index[0] + 1}. Correct it, or write NA."
        )
    return numbers


def _z_scores(numbers: "pd.DataFrame", headings: list[Any]) -> np.ndarray:
    """As given; or an effect over its standard error; or from the p-value, with the effect's sign."""
    with np.errstate(divide="ignore", invalid="ignore"):
        effect = numbers["beta"].fillna(np.log(numbers["ratio"]))
        log_p = (-np.log(10) * numbers["log_p"].abs()).fillna(np.log(numbers["p"]))
        from_p = np.sign(effect) * -ndtri_exp(log_p - np.log(2))
        z = numbers["z"].fillna(effect / numbers["error"]).fillna(from_p)
    if not np.isfinite(z).any():
        raise ValueError(
            f"The columns {headings} give no z score. Pass z, or beta or odds_ratio with its standard error."
        )
    return z.to_numpy()
