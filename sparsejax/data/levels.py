"""A column of categories as indicators named `column=level`, one for each level but any reference."""

import collections
import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from sparsejax.data.rows import WHOLE_NUMBER
from sparsejax.data.tables import as_pandas, is_frame
from sparsejax.data.values import check_matrix

UNTREATED = {"placebo", "control", "reference", "baseline", "untreated", "vehicle", "sham", "healthy"}
UNTREATED |= {"normal", "none", "no", "never", "false", "absent", "negative", "wt", "wild type", "wildtype"}
MOST_DENSE, MOST_KEPT = 2**24, 2**27  # Entries: of an encoded X, and of one column's unpenalised indicators.


class Levels(NamedTuple):
    indicated: np.ndarray
    references: np.ndarray  # The reference or None, and then any levels that were declared and not seen.

    def names(self, column: Any) -> list[str]:
        return [f"{column}={level}" for level in self.indicated]

    def compared_with(self, column: Any) -> dict[str, str]:
        """The reference of each indicator, if there is one."""
        return {} if self.references[0] is None else dict.fromkeys(self.names(column), self.references[0])


def source_columns(indicated: dict[int, np.ndarray], features: int) -> np.ndarray:
    """For each of the `features` of an encoded X, the position of the column that it came from."""
    columns = range(features - sum(len(levels) - 1 for levels in indicated.values()))
    return np.repeat(columns, [len(indicated[j]) if j in indicated else 1 for j in columns])


def describe_levels(X: Any, counted: np.ndarray, intercept: bool, penalized: np.ndarray) -> dict[str, Any]:
    """The fitted attributes that encode a frame. With no `intercept`, its first category has no reference."""
    indicated, references = dict[int, np.ndarray](), dict[int, np.ndarray]()
    names, compared = [[str(name)] for name in X.columns], dict[str, str]()
    for position, column in categories(X).items():
        levels = find_levels(column, counted, intercept or bool(indicated), penalized[position])
        indicated[position], references[position] = levels
        names[position], compared = levels.names(column.name), compared | levels.compared_with(column.name)
    described = {"_levels": indicated, "_references": references, "_compared_with": compared}
    return described | {"_encoded_names": np.array([name for part in names for name in part], object)}


def encode(X: Any, fitted: Mapping[str, Any]) -> Any:
    """The checked matrix of numbers, by any levels in a model's attributes. Many levels make it sparse."""
    if not (indicated := fitted.get("_levels")) or np.shape(X)[:1] == (0,):
        return check_matrix(X)
    if not is_frame(X := as_pandas(X)):
        raise ValueError("The model was fitted on a frame with categories. Pass X with the same columns.")
    plain = [position for position in range(X.shape[1]) if position not in indicated]
    blocks, source = [check_matrix(X.iloc[:, plain])] if plain else [], list(plain)
    for position, levels in indicated.items():
        if len(missing := np.flatnonzero((column := X.iloc[:, position]).isna())):
            raise ValueError(
                f"X is missing at row {missing[0]}, column {column.name!r}. Fill it with a level such as "
                "'unknown'."
            )
        blocks.append(indicators(column, Levels(levels, fitted.get("_references", {}).get(position, []))))
        source += [position] * len(levels)
    order, many = np.argsort(source, kind="stable"), len(source) > max(10 * X.shape[1], MOST_DENSE / len(X))
    if many or (plain and scipy.sparse.issparse(blocks[0])):
        return scipy.sparse.hstack(list(map(scipy.sparse.csc_array, blocks)), "csc")[:, order]
    return np.hstack([x.toarray() if scipy.sparse.issparse(x) else x for x in blocks]).take(order, axis=1)


def categories(X: Any) -> dict[int, Any]:
    """The columns of a pandas frame that hold categories, by position."""
    other = [j for j, dtype in enumerate(X.dtypes) if dtype.kind not in "biufcmM"] if is_frame(X) else []
    return {j: X.iloc[:, j] for j in other if is_category(X.iloc[:, j])}


def is_category(column: Any) -> bool:
    """Words, codes such as "02139", or a categorical that is not ordered numbers.

    Text that spells fractions is numbers, and numbers with a stray word among them are left to be refused.
    """
    import pandas as pd

    distinct, categorical = (
        pd.Series(np.asarray(column.dropna().unique(), object)),
        column.dtype == "category",
    )
    if categorical and not column.cat.ordered:
        return True
    if not any(isinstance(value, str | pd.Interval) for value in distinct):
        return False
    text = distinct.astype(str).str.strip()
    if (pd.to_numeric(text, errors="coerce") % 1 == 0).all() or text.str.fullmatch(r"0\d{3,}").any():
        return True
    # Such as "26,3" or "26%", which would otherwise get a level for each value.
    spelled = pd.to_numeric(text.str.replace(",", ".").str.removesuffix("%"), errors="coerce")
    return bool(spelled.notna().mean() < (1 if categorical else 0.5))


def find_levels(column: Any, counted: Any = True, reference: bool = True, penalized: bool = False) -> Levels:
    """Only the rows that are `counted` have a say in the reference.

    A `penalized` column of three levels or more has only one that the user named or ordered. Any other might
    be the level that has the effect, which would then take all the other indicators to express.
    """
    codes, distinct = column.factorize()
    declared = list(map(_text, column.cat.categories)) if column.dtype == "category" else []
    spelling, counts = _spellings({*map(_text, distinct), *declared}), collections.Counter[str]()
    for code, size in enumerate(np.bincount(codes[(codes >= 0) & counted], minlength=len(distinct))):
        counts[spelling[_text(distinct[code])]] += size
    seen, counts = sorted(counts), +counts
    is_id = len(seen) > max(20, len(column) / 2)
    if is_id or (not penalized and len(seen) * len(column) > MOST_KEPT):
        raise ValueError(
            f"The column {column.name!r} holds {len(seen)} levels in {len(column)} rows, "
            f"{'as an id would' if is_id else 'too many to leave unpenalised'}. Make it the index, drop it, "
            "or merge its rare levels; or if it holds measurements, convert it with pandas.to_numeric."
        )
    first = []
    if reference and len(counts) > 1:
        ordered = declared and (column.cat.ordered or not column.cat.categories.is_monotonic_increasing)
        first = [level for level in map(spelling.get, declared) if ordered and level in counts]
        first += [level for level in sorted(counts) if level.lower() in UNTREATED]
        if len(counts) == 2 or not penalized:
            first += sorted(counts, key=lambda level: (-counts[level] * (len(counts) > 2), level))
    unseen = sorted(set(spelling.values()) - set(seen))
    indicated = [level for level in seen if level not in first[:1]]
    return Levels(np.array(indicated, object), np.array([*(first[:1] or [None]), *unseen], object))


def indicators(column: Any, levels: Levels) -> scipy.sparse.csc_array:
    """(N, indicated levels). A missing value has none set."""
    known, alike = [level for part in levels for level in part if level is not None], dict[str, list[int]]()
    for place, level in enumerate(known):
        alike.setdefault(_loosely(level), []).append(place)
    (codes, distinct), found = column.factorize(), []
    for code, value in enumerate(distinct):
        places = alike.get(_loosely(value), [])
        places = [place for place in places if known[place] in (value, _text(value))] or places
        if len(places) != 1:
            raise ValueError(
                f"X holds {_text(value)!r} at row {np.argmax(codes == code)}, column {column.name!r}, a "
                f"level that the fit never saw. Map it to one of {known[:8]}{' and so on' * (len(known) > 8)}"
                ", or drop that row."
            )
        found += places
    entries = np.ones(len(codes), np.int8), (np.arange(len(codes)), np.array([*found, len(known)])[codes])
    return scipy.sparse.csc_array(entries, (len(codes), len(known) + 1))[:, : len(levels.indicated)]


def _text(value: Any) -> str:
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    return str(int(value)) if whole else str(value).strip()


def _loosely(value: Any) -> str:
    """In any letter case, and with or without a code's leading zeros or the ".0" of an interval's ends."""
    return WHOLE_NUMBER.sub(r"\1", re.sub(r"(?<=\d)\.0(?=, |[])]$)", "", _text(value).lower()))


def _spellings(levels: set[str]) -> dict[str, str]:
    """One spelling for "Male", "male" and "MALE". Genotypes such as "AA", "Aa" and "aa" stay apart."""
    groups = collections.defaultdict(list)
    for level in sorted(levels):
        groups[level.lower()].append(level)
    spelling = dict[str, str]()
    for word, forms in groups.items():
        plain = len(set(word)) > 1 and set(forms) <= {word, word.upper(), word.capitalize(), word.title()}
        spelling |= {form: forms[-1] if plain else form for form in forms}
    return spelling
