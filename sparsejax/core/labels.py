"""The names of a cohort's variants and samples: checking them, finding them, and matching two cohorts'.

Tables are held as dictionaries of NumPy columns, which pickle plainly and need no pandas.
"""

import collections
import dataclasses
import numbers
from typing import Any

import numpy as np

Table = dict[str, np.ndarray]

ALLELES = ("counted_allele", "other_allele")
VARIANT_COLUMNS = ("id", "chromosome", "position", *ALLELES)
UNKNOWN = "."
UNSEEN_ALLELES = ("0", UNKNOWN)  # What PLINK 1 and 2 write for an allele that nobody in the file carries.


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """What is static about genotypes. It is compared by identity, which is quick at any size."""

    variants: Table
    samples: Table
    covariates: tuple[str, ...]
    samples_named: bool

    @property
    def names(self) -> np.ndarray:
        """The name of every column: the variants, and then the covariates."""
        return np.append(self.variants["id"], np.array(self.covariates, object))


def variant_table(table: Any, count: int) -> Table:
    """The five columns, from a frame, a dictionary, a list of ids or None."""
    given = _columns(
        "variants", table, count, "id", [f"x{j}" for j in range(count)] if table is None else None
    )
    position = np.asarray(given.get("position", np.arange(count)))
    if position.dtype.kind not in "iuf" or not np.all(np.isfinite(position) & (position == position.round())):
        raise ValueError(
            "variants has a position that is not a whole number. Pass base pairs, or 0 if unknown."
        )
    defaults = {"chromosome": "0"} | dict.fromkeys(ALLELES, UNKNOWN)
    given = {name: np.full(count, value, object) for name, value in defaults.items()} | given
    return {
        name: position.astype(np.int64) if name == "position" else as_text(given[name])
        for name in VARIANT_COLUMNS
    }


def sample_table(table: Any, count: int) -> Table:
    """The columns fid and iid, likewise. With no fid, each sample is its own family."""
    given = _columns("samples", table, count, "iid", np.arange(count) if table is None else None)
    return {"fid": as_text(given.get("fid", given["iid"])), "iid": as_text(given["iid"])}


def as_text(values: Any) -> np.ndarray:
    return np.array([str(value) for value in np.asarray(values).tolist()], object)


def _columns(name: str, table: Any, count: int, key: str, default: Any) -> Table:
    names = list(table) if isinstance(table, dict) else getattr(table, "columns", None)
    if names is None:
        given = {key: np.asarray(default if table is None else table)}
    else:
        given = {column: np.asarray(table[column]) for column in names}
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
    """The positions meant by a slice, a mask, positions, ids or, with `families`, pairs (fid, iid)."""
    everything = np.arange(len(ids))
    if key is Ellipsis or isinstance(key, slice):
        return everything[key]
    key = np.atleast_1d(key)
    if key.dtype == object and all(isinstance(entry, numbers.Integral | np.bool_) for entry in key.flat):
        key = np.array(key.tolist())
    if key.ndim == 1 and key.dtype.kind == "b" and len(key) != len(ids):
        raise IndexError(f"The mask has {len(key)} entries, but there are {len(ids)} {kind}s.")
    if key.ndim == 1 and (key.dtype.kind in "biu" or not key.size):
        return everything[key if key.size else []]
    wanted = key.tolist()
    paired = families is not None and np.ndim(wanted) == 2
    if key.dtype.kind not in "OU" or (key.ndim != 1 and not paired):
        raise IndexError(f"Choose {kind}s by a slice, a mask, or a list of positions or of ids.")
    known = list(zip(families, ids, strict=True)) if paired and families is not None else ids.tolist()
    wanted = [tuple(map(str, pair)) for pair in wanted] if paired else wanted
    counts, positions = collections.Counter(known), dict(zip(known, everything, strict=True))
    for entry in wanted:
        if not counts[entry]:
            raise KeyError(f"No {kind} has the id {entry!r}. Check it against the table of {kind}s.")
        if counts[entry] > 1:
            other = "" if families is None or paired else ", or by (fid, iid) pairs"
            raise KeyError(
                f"{counts[entry]} {kind}s have the id {entry!r}. Choose by mask or position{other}."
            )
    return np.array([positions[entry] for entry in wanted])


def check_order(name: str, value: Any, labels: Labels) -> None:
    """Refuse a pandas object whose index names the samples, but not in their order."""
    index = getattr(value, "index", None)
    if not labels.samples_named or not hasattr(index, "nlevels") or index is None or index.nlevels > 2:
        return
    columns = ("fid", "iid")[-index.nlevels :]
    given = list(
        zip(*(as_text(index.get_level_values(level)) for level in range(index.nlevels)), strict=True)
    )
    ids = list(zip(*(labels.samples[column] for column in columns), strict=True))
    shared = set(given) & set(ids)
    if index.dtype.kind in "iu" and len(shared) < min(len(set(given)), len(set(ids))):
        return  # Row numbers, which only happen to overlap numeric ids.
    if index.dtype.kind in "iu" and len(given) == len(ids) and set(given) != set(ids):
        return
    for position, (found, wanted) in enumerate(zip(given, ids, strict=False)):
        if found != wanted and (found in shared or wanted in shared):
            keys = "G.samples['iid']"
            if index.nlevels == 2 or len(set(ids)) < len(ids):
                keys = "pandas.MultiIndex.from_frame(G.samples)"
            raise ValueError(
                f"{name} is indexed by sample ids, but not in the genotypes' order: its row {position} is "
                f"{' '.join(found)!r}, and theirs is {' '.join(wanted)!r}. Make its index text and align "
                f"it with {name}.reindex({keys}), or pass {name}.to_numpy() if the order is right."
            )


def match_variants(fitted: Table, new: Table, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each fitted variant is among the `new` ones, or −1, and whether they count its other allele.

    Raises if one that is `selected` is absent or has other alleles.
    """
    count = len(fitted["id"])
    if all(np.array_equal(fitted[name], new[name]) for name in VARIANT_COLUMNS):
        return np.arange(count), np.zeros(count, bool)
    vague = {UNKNOWN}
    for table in (fitted, new):
        vague |= {name for name, times in collections.Counter(table["id"]).items() if times > 1}
    places = {key: place for place, key in enumerate(_keys(new, vague))}
    place = np.array([places.get(key, -1) for key in _keys(fitted, vague)])

    ours, theirs = (np.stack([table[name] for name in ALLELES]) for table in (fitted, new))
    theirs = theirs[:, place]
    same, swapped = (ours == theirs).all(axis=0), (ours == theirs[::-1]).all(axis=0)
    # A variant that does not vary in the new cohort has one allele named, which must then tell the way round.
    unseen, inexact = np.isin(theirs, UNSEEN_ALLELES), ~same & ~swapped
    same |= inexact & ((ours == theirs) | unseen).all(axis=0) & ~unseen.all(axis=0)
    swapped |= inexact & ((ours == theirs[::-1]) | unseen[::-1]).all(axis=0) & ~unseen.all(axis=0)

    if len(absent := np.flatnonzero(selected & (place < 0))):
        raise ValueError(
            f"X lacks {len(absent)} of the selected variants: {_describe(fitted, absent)}. "
            "Impute them, or fit on the variants that both cohorts have."
        )
    if len(other := np.flatnonzero(selected & ~same & ~swapped)):
        first = other[0]
        raise ValueError(
            f"{len(other)} of the selected variants have other alleles in X: {_describe(fitted, other[:1])} "
            f"was fitted as {'/'.join(ours[:, first])} and is now {'/'.join(theirs[:, first])}. "
            "Put both cohorts on one strand and build, or fit without those variants."
        )
    return np.where(same | swapped, place, -1), swapped & ~same


def _keys(table: Table, vague: set[str]) -> list[Any]:
    """Each id, and if that does not single a variant out, its place, alleles and rank among its likes."""
    keys, seen = table["id"].tolist(), collections.Counter[Any]()
    for row, name in enumerate(keys):
        if name in vague:
            alleles = frozenset(table[column][row] for column in ALLELES)
            key = (name, table["chromosome"][row], table["position"][row], alleles)
            keys[row] = (key, seen[key])
            seen[key] += 1
    return keys


def _describe(table: Table, rows: np.ndarray) -> str:
    names = [
        f"{table['id'][row]!r} at {table['chromosome'][row]}:{table['position'][row]}" for row in rows[:3]
    ]
    return ", ".join(names) + ", ..." * (len(rows) > 3)
