"""The results of an association study, as plink2 --glm, regenie and the GWAS Catalog's format give them."""

import csv
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from sparsejax.data.tables import Table, as_pandas, is_frame
from sparsejax.genetics.labels import UNKNOWN, variant_table
from sparsejax.genetics.phenotypes import LONGEST_TITLE, MISSING, SEPARATORS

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


def read_study(source: Any) -> Study:
    """From a path or a frame."""
    import pandas as pd

    frame = as_pandas(source) if is_frame(source) else _read_file(Path(os.fspath(source)).expanduser())
    frame = frame.reset_index() if _heading(frame.index.name) in KNOWN - set(map(_heading, frame)) else frame
    given = {_heading(name): name for name in frame.columns}
    found = {
        key: given[next(filter(given.get, names))]
        for key, names in HEADINGS.items()
        if given.keys() & set(names)
    }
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

    table = pd.DataFrame({key: _values(frame[name], key in TEXT) for key, name in found.items()})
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
    labels = {key: table[key].to_numpy(object) for key in TEXT[:4] if key in table}
    labels |= {
        "position": table["position"].fillna(0).to_numpy() if "position" in table else np.zeros(len(table))
    }
    numbers = table.reindex(columns=[key for key in HEADINGS if key not in TEXT]).astype(float)
    variants = variant_table({"id": np.full(len(table), UNKNOWN)} | labels, len(table))
    z = _z_scores(numbers, list(frame.columns))
    return Study(variants, z, numbers["samples"].to_numpy(), numbers["frequency"].to_numpy())


def _heading(name: Any) -> str:
    return str(name).strip().strip('"').lstrip("#").lower().replace(" ", "_")


def _read_file(file: Path) -> "pd.DataFrame":
    """The header is the first line that some separator splits into three known headings."""
    import pandas as pd

    compression = "gzip" if file.suffix.lower() == ".bgz" else "infer"
    options: dict[str, Any] = {"compression": compression, "encoding": "utf-8-sig"}
    try:
        head = pd.read_csv(
            file,
            sep="\x01",
            header=None,
            names=[0],
            nrows=LONGEST_TITLE,
            skip_blank_lines=False,
            quoting=csv.QUOTE_NONE,
            dtype=str,
            **options,
        )
        for number, line in enumerate(head[0].fillna("")):
            for separator in SEPARATORS:
                names = line.split(separator.strip(" ") or None)
                if len(KNOWN.intersection(map(_heading, names))) >= 3:
                    text = {
                        name.strip('"'): str
                        for name in names
                        if any(_heading(name) in HEADINGS[key] for key in TEXT)
                    }
                    separator = r"\s+" if separator == " " else separator
                    table = pd.read_csv(
                        file,
                        sep=separator,
                        skiprows=number,
                        dtype=text,
                        index_col=False,
                        low_memory=False,
                        **options,
                    )
                    # A second header, as joining the files of several chromosomes leaves, is no variant.
                    return table[table.iloc[:, 0].astype(str) != table.columns[0]]
    except (UnicodeError, pd.errors.ParserError, pd.errors.EmptyDataError, EOFError) as error:
        raise ValueError(
            f"{file} cannot be read as a table ({error}). Save it whole, as UTF-8 text."
        ) from None
    raise ValueError(
        f"{file} has no header that names a variant, an allele and an effect. Pass a frame with such columns."
    )


def _values(column: "pd.Series", text: bool) -> Any:
    import pandas as pd

    column = column.reset_index(drop=True)
    if pd.api.types.is_numeric_dtype(column):
        return column.map("{:.0f}".format, "ignore").astype(object) if text else column.astype(float)
    column = column.astype(object).map(lambda value: str(value).strip(), "ignore")
    column = column.mask(column.astype(str).str.lower().isin(MISSING[:-1]))
    if text:
        return column
    try:
        return pd.to_numeric(column.replace("−", "-", regex=True)).astype(float)
    except ValueError as error:
        raise ValueError(
            f"The column {column.name} should hold numbers, with a decimal point: {error}."
        ) from None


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
