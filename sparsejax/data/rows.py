"""Putting everything that has rows in the order of the rows of X, by their labels."""

import collections
import itertools
import numbers
import re
from typing import Any

import numpy as np

from sparsejax.data.tables import Checked, Table, as_pandas, index_of, is_frame

ID_COLUMNS = ("fid", "iid", "sid")
OTHER_IDS = ("id", "sample", "sampleid", "samplename", "eid", "subject", "subjectid", "participantid", "name")
LARGEST_ROW_NUMBER = 100_000  # A larger label that is also someone's id is taken to be that.
WHOLE_NUMBER = re.compile(r"^0*(\d+)(\.0)?$")

Keys = list[tuple[str, ...]]


class People(Checked):
    """An X whose rows are people, as PLINK has them: a table may list others, and may lack some."""

    @property
    def _ids(self) -> Table | None:
        """Their `ID_COLUMNS`, unless they have no ids."""
        raise NotImplementedError

    @property
    def _gaps(self) -> Table:
        """For each covariate that someone lacks, a mask of who does."""
        raise NotImplementedError

    def _who(self, mask: np.ndarray) -> str:
        """For a message."""
        first, more = int(mask.argmax()), int(mask.sum()) - 1
        name = f"row {first}" if self._ids is None else f"sample {self._ids['iid'][first]!r}"
        return name + f" and {more} more" * bool(more)

    def _left_out(self, used: np.ndarray) -> np.ndarray:
        """Who lacks a covariate. That may be up to a fifth of those who are `used` (T, N) for a trait."""
        gaps = np.any([np.zeros(self.shape[0], bool), *self._gaps.values()], axis=0)
        for people in used[5 * (used & gaps).sum(axis=1) > used.sum(axis=1)]:
            self._require_covariates(people, why=" Over a fifth of the people would be left out.")
        return gaps

    def _require_covariates(self, used: Any = True, names: Any = None, why: str = "") -> None:
        """Of the people who are `used`, and by default every covariate."""
        for name, gaps in sorted(self._gaps.items(), key=lambda item: -np.sum(item[1] & used)):
            if (names is None or name.partition("=")[0] in names) and (gaps & used).any():
                raise ValueError(
                    f"The covariate {name.partition('=')[0]!r} is missing for {self._who(gaps & used)}.{why} "
                    "Impute it, or leave them out of the genotypes."
                )


def match_rows(X: Any, **given: Any) -> tuple[dict[str, Any], Table]:
    """The values in the order of X, and for any that lacks some of its people, a mask of those.

    Their rows are filled with another's. A value goes by position unless its labels say otherwise.
    """
    ids = X._ids if isinstance(X, People) else None
    by_position, absent = {} if index_of(X) is None else {"X": X.index}, {}
    for name, value in given.items():
        if isinstance(X, People):
            given[name] = value = indexed_by_id(name, value, ids)
        if (index := index_of(value)) is None:
            continue
        rows = None if ids is None else _find_people(name, index, ids)
        for other, reference in by_position.items():
            rows = _find(name, index, other, reference) if rows is None else rows
        if rows is None:
            by_position[name] = index
            continue
        given[name] = value.iloc[rows.clip(0)]
        if (rows < 0).any():
            absent[name] = rows < 0
    return given, absent


def is_default(labels: Any) -> bool:
    """Whether the labels are only 0, 1, 2 and so on."""
    return list(labels) == list(range(len(labels)))


def is_numbering(index: Any) -> bool:
    """Whether an index may be no more than the row numbers of some table, as a splitter leaves them."""
    return index.name is None and index.dtype.kind in "iu"


def heading(label: Any) -> str:
    """A column's name in one spelling: its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", str(label).lower())


def comparable(*sides: list[Any]) -> list[Keys]:
    """Two lists of levels as text. If a reader took ids for numbers, then 7, 7.0 and "007" are one id."""
    texts: list[list[Any]] = [[], []]
    for levels in zip(*sides, strict=True):
        numeric = any(all(isinstance(label, numbers.Real) for label in level) for level in levels)
        for side, level in zip(texts, levels, strict=True):
            labels = [str(label).strip() for label in level]
            side.append([WHOLE_NUMBER.sub(r"\1", label) for label in labels] if numeric else labels)
    return [list(zip(*side, strict=True)) for side in texts]


def _find(name: str, index: Any, other: str, reference: Any) -> np.ndarray | None:
    """The row of `index` for each label of `reference`, or None if it goes by position."""
    if index.equals(reference):
        return None
    depth = min(index.nlevels, reference.nlevels)
    shared = [level for level in index.names if level is not None and level in reference.names]
    levels = shared if len(shared) == depth else range(-depth, 0)
    given, wanted = comparable(*([side.get_level_values(k) for k in levels] for side in (index, reference)))
    shuffled = collections.Counter(given) == collections.Counter(wanted)
    numbered = [side for side in (index, reference) if is_numbering(side)]
    default = any(map(is_default, numbered))
    if given == wanted or (numbered and not shuffled and (default or not _are_same_ids(given, wanted))):
        return None
    if default:
        raise _ambiguous(name, other)
    _require_all(name, other, set(given), wanted)
    return _positions(name, given, wanted)


def _are_same_ids(given: Keys, wanted: Keys) -> bool:
    """Whether most labels are shared, unless one side only renumbers the same rows in the same order."""
    pairs = sorted(
        (int(a), int(b)) for (*_, a), (*_, b) in zip(given, wanted, strict=False) if (a + b).isdecimal()
    )
    renumbered = len(given) == len(wanted) and all(a[1] < b[1] for a, b in itertools.pairwise(pairs))
    return 2 * len(set(given) & set(wanted)) > len(wanted) and not renumbered


def _require_all(name: str, other: str, given: set[Any], wanted: Keys) -> None:
    if absent := [key for key in wanted if key not in given]:
        raise ValueError(
            f"{other} has a row labelled {' '.join(absent[0])!r}, and {name} has none: it lacks "
            f"{len(absent)} of the {len(wanted)}. Give both the same labels, or pass {name}.to_numpy() if "
            "the order is right."
        )


def _find_people(name: str, index: Any, ids: Table) -> np.ndarray | None:
    """Each person's row, or −1. The result is None if the index does not hold ids."""
    own = id_levels(index)
    keys = [key for key in ID_COLUMNS if key == "iid" or all(_tells_apart(key, side) for side in (own, ids))]
    given, wanted = comparable([own[key] for key in keys], [ids[key] for key in keys])
    if given == wanted:
        return np.arange(len(given))
    shared = set(given) & set(wanted)
    if is_numbering(index) and is_default(index):
        if collections.Counter(given) == collections.Counter(wanted):
            raise _ambiguous(name, "the genotypes")
        return None
    large = is_numbering(index) and any(int(label) > LARGEST_ROW_NUMBER for (label,) in shared)
    if is_numbering(index) and not (large or (shared and len(given) != len(wanted))):
        if not _are_same_ids(given, wanted):
            return None
        _require_all(name, "X", shared, wanted)  # These could be row numbers, so none may be absent.
    if not shared:
        raise ValueError(
            f"{name} and the genotypes share no sample id: one has {' '.join(given[0])!r}, and the other "
            f"{' '.join(wanted[0])!r}. Index {name} by G.samples['iid'], or pass {name}.to_numpy() if the "
            "order is right."
        )
    people = collections.Counter(key for key, *_ in set(zip(wanted, *ids.values(), strict=True)))
    if twins := [key for key in wanted if key in shared and people[key] > 1]:
        raise ValueError(
            f"Several samples have the id {' '.join(twins[0])!r}. Index {name} by family too, with a "
            "pandas.MultiIndex of fid and iid."
        )
    return _positions(name, given, wanted)


def id_levels(index: Any) -> dict[str, Any]:
    """An index's levels by their headings. If none is the IID, the last ones are FID and IID."""
    names = list(map(heading, index.names))
    names = names if "iid" in names else [*names[:-2], "fid", "iid"][-len(names) :]
    return {name: index.get_level_values(level) for level, name in enumerate(names)}


def _tells_apart(key: str, ids: dict[str, Any]) -> bool:
    """Files that have no families fill that column with zeros, or with the sample's own id."""
    return any(str(x) not in ("0", str(own)) for x, own in zip(ids.get(key, ()), ids["iid"], strict=False))


def _positions(name: str, given: Keys, wanted: Keys) -> np.ndarray:
    counts, rows = collections.Counter(given), {key: row for row, key in enumerate(given)}
    if repeated := [key for key in wanted if counts[key] > 1]:
        raise ValueError(
            f"{name} has {counts[repeated[0]]} rows labelled {' '.join(repeated[0])!r}, and is not in the "
            "order of X. Give each row a label of its own, or put both in one order."
        )
    return np.array([rows.get(key, -1) for key in wanted], int)


def _ambiguous(name: str, other: str) -> ValueError:
    return ValueError(
        f"The row labels of {name} and {other} are the numbers from 0 in two orders, so rows could go by "
        f"label or by position. For the first, align {name} with reindex; for the second, pass "
        f"{name}.to_numpy()."
    )


def indexed_by_id(name: str, value: Any, ids: Table | None) -> Any:
    """A frame's columns of ids become its index."""
    if not is_frame(value):
        return value
    value = as_pandas(value)
    if not (columns := [label for label in value.columns if heading(label) in ID_COLUMNS]):
        return value
    if "iid" not in map(heading, columns):
        return value.drop(columns=[label for label in columns if heading(label) == "fid"])
    if ids is None:
        raise ValueError(
            f"{name} has a column of sample ids, but the genotypes have no ids. Drop it, or name them."
        )
    return value.set_index(columns)
