"""The names of a cohort's variants and samples: checking them and finding them.

Tables are held as dictionaries of NumPy columns, which pickle plainly and need no pandas.
"""

import collections
import dataclasses
import numbers
from typing import Any

import numpy as np

from sparsejax.data.rows import ID_COLUMNS, OTHER_IDS, People, comparable, heading, is_default, match_rows
from sparsejax.data.tables import Table, as_numbers, column_labels, index_of, is_missing
from sparsejax.genetics.chromosomes import respell

ALLELES = ("counted_allele", "other_allele")
VARIANT_COLUMNS = ("id", "chromosome", "position", *ALLELES)
UNKNOWN = "."
SEXES = {"1": 1, "1.0": 1, "m": 1, "male": 1, "2": 2, "2.0": 2, "f": 2, "female": 2}


@dataclasses.dataclass(frozen=True, eq=False)
class Labels(People):
    """What is static about genotypes. It is compared by identity, which is quick at any size."""

    variants: Table
    samples: Table
    covariates: tuple[str, ...]
    samples_named: bool
    gaps: Table = dataclasses.field(default_factory=dict)  # Who lacks each covariate that someone does.
    coding: dict[str, Any] = dataclasses.field(default_factory=dict)  # See `covariates`.
    autosomes: int | None = None  # How many the species has. Higher numbers are PLINK's codes.

    @property
    def chromosomes(self) -> np.ndarray:
        """Each variant's, in one spelling."""
        return respell(self.variants["chromosome"], self.autosomes)

    @property
    def _ids(self) -> Table | None:
        if not self.samples_named:
            return None
        return {key: self.samples[key] for key in ID_COLUMNS if key in self.samples}

    @property
    def names(self) -> np.ndarray:
        """The name of every column: the variants, and then the covariates."""
        return np.append(self.variants["id"], np.array(self.covariates, object))


def variant_table(table: Any, count: int) -> Table:
    """The five columns, from a frame, a dictionary, a list of ids or None."""
    given = _columns("variants", table, count, "id", made_up_ids(count) if table is None else None)
    position = as_numbers(given.get("position", np.arange(count)))
    if position.dtype.kind not in "iuf" or not np.all(np.isfinite(position) & (position == position.round())):
        raise ValueError(
            "variants has a position that is not a whole number. Pass base pairs, or 0 if unknown."
        )
    defaults = {"chromosome": "0"} | dict.fromkeys(ALLELES, UNKNOWN)
    for name, default in (defaults | {"id": UNKNOWN}).items():
        column = given.get(name, np.full(count, None))
        given[name] = np.where(is_missing(column), default, np.asarray(column, object))
    return {
        name: position.astype(np.int64) if name == "position" else as_text(given[name])
        for name in VARIANT_COLUMNS
    }


def made_up_ids(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


def sample_table(table: Any, count: int) -> Table:
    """The columns fid and iid, and any sid, sex and phenotype. With no fid, each is its own family."""
    given = _columns("samples", table, count, "iid", np.arange(count) if table is None else None)
    more = {"sid": as_text(given["sid"])} if "sid" in given else {}
    if "sex" in given:
        more["sex"] = np.array([SEXES.get(text.lower(), np.nan) for text in as_text(given["sex"])], float)
    more |= {"phenotype": given["phenotype"]} if "phenotype" in given else {}
    return {"fid": as_text(given.get("fid", given["iid"])), "iid": as_text(given["iid"])} | more


def as_text(values: Any) -> np.ndarray:
    return np.array([str(value) for value in np.asarray(values).tolist()], object)


def _columns(name: str, table: Any, count: int, key: str, default: Any) -> Table:
    names = list(table) if isinstance(table, dict) else column_labels(table)
    if names is None:
        given = {key: np.asanyarray(default if table is None else table)}
    else:
        given = {column: np.asanyarray(table[column]) for column in names}
    if key not in given:
        raise ValueError(
            f"{name} has the columns {list(given)}, but no {key!r}. Add it, or pass a list of ids."
        )
    for values in given.values():
        if values.shape != (count,):
            raise ValueError(
                f"calls has {count} {name}, but {name} has a column of shape {values.shape}. "
                "Pass calls as (samples, variants), and one row of the table for each."
            )
    return given


def locate(key: Any, ids: np.ndarray, kind: str, families: np.ndarray | None = None) -> np.ndarray:
    """The positions meant by a slice, a mask, positions, ids or, with `families`, pairs (fid, iid).

    Numbers are ids if they are in pairs, or in an index or a series with a name such as IID.
    """
    everything = np.arange(len(ids))
    if key is Ellipsis or isinstance(key, slice):
        return everything[key]
    if np.ma.is_masked(key):
        raise IndexError(f"The choice of {kind}s has masked entries. Fill them, as with mask.filled(False).")
    named, key = heading(getattr(key, "name", "")) in ("iid", *OTHER_IDS), np.atleast_1d(key)
    if key.dtype == object and all(isinstance(entry, numbers.Integral | np.bool_) for entry in key.flat):
        key = np.array(key.tolist())
    if key.ndim == 1 and key.dtype.kind == "b" and len(key) != len(ids):
        raise IndexError(f"The mask has {len(key)} entries, but there are {len(ids)} {kind}s.")
    if key.ndim == 1 and (key.dtype.kind in ("b" if named else "biu") or not key.size):
        return everything[key if key.size else []]
    paired = families is not None and np.shape(key.tolist())[1:] == (2,)
    if not (paired or (key.ndim == 1 and (named or key.dtype.kind in "OU"))):
        raise IndexError(f"Choose {kind}s by a slice, a mask, or a list of positions or of ids.")
    levels = list(zip(*key.tolist(), strict=True)) if paired else [key.tolist()]
    wanted, known = comparable(levels, [families, ids] if paired else [ids])
    counts, positions = collections.Counter(known), dict(zip(known, everything, strict=True))
    for entry in (entry for entry in wanted if counts[entry] != 1):
        if not counts[entry]:
            raise KeyError(
                f"No {kind} has the id {' '.join(entry)!r}. Check it against the table of {kind}s."
            )
        other = "" if families is None or paired else ", or by (fid, iid) pairs"
        raise KeyError(
            f"{counts[entry]} {kind}s have the id {' '.join(entry)!r}. Choose by mask or position{other}."
        )
    return np.array([positions[entry] for entry in wanted])


def check_frame(name: str, index: Any, ids: np.ndarray) -> None:
    """Refuse an axis of a frame whose labels are these ids in another order."""
    given, wanted = comparable([index], [ids])
    if not is_default(index) and sorted(given) == sorted(wanted) and given != wanted:
        raise ValueError(f"{name} are the ids in another order. Align them with reindex, or use to_numpy().")


def mask_by_id(people: People, key: Any) -> Any:
    """A boolean series in the order of the people, and false for any that it lacks."""
    if index_of(key) is None or key.dtype.kind != "b":
        return key
    matched, absent = match_rows(people, mask=key)
    return np.asarray(matched["mask"], bool) & ~np.asarray(absent.get("mask", False))
