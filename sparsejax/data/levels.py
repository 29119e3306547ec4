"""A column of categories as indicators named `column=level`, one for each level but a reference."""

import collections
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsejax.data.tables import as_pandas, is_frame

if TYPE_CHECKING:
    import pandas as pd

UNTREATED = {
    "placebo",
    "control",
    "reference",
    "baseline",
    "untreated",
    "vehicle",
    "sham",
    "healthy",
    "normal",
}
UNTREATED |= {"none", "no", "never", "false", "absent", "negative", "wt", "wild type", "wildtype"}


class Levels(NamedTuple):
    indicated: np.ndarray
    # Those with no indicator: the reference, then any that were declared and not seen.
    references: np.ndarray


def source_columns(indicated: dict[int, np.ndarray], features: int) -> np.ndarray:
    """For each of the `features` of an encoded X, the position of the column that it came from."""
    columns = range(features - sum(len(levels) - 1 for levels in indicated.values()))
    return np.repeat(columns, [len(indicated[j]) if j in indicated else 1 for j in columns])


class Encoding(NamedTuple):
    """The `Levels` of a frame's categories, by the position of each column, as a model stores them."""

    indicated: dict[int, np.ndarray]
    references: dict[int, np.ndarray]

    @classmethod
    def of(cls, X: Any, counted: np.ndarray, intercept: bool) -> "Encoding":
        """With no `intercept` to stand for it, the first such column keeps an indicator for its reference."""
        encoding = cls({}, {})
        for position in category_candidates(X):
            column = X.iloc[:, position]
            levels = find_levels(str(column.name), column, counted, intercept or bool(encoding.indicated))
            if levels is not None:
                encoding.indicated[position], encoding.references[position] = levels
        return encoding

    def apply(self, X: Any) -> "pd.DataFrame":
        import pandas as pd

        if not is_frame(X):
            raise ValueError("The model was fitted on a frame with categories. Pass X with the same columns.")
        parts = []
        for position, (name, column) in enumerate(as_pandas(X).reset_index(drop=True).items()):
            if position not in self.indicated:
                parts.append(column.rename(str(name)))
                continue
            if len(missing := np.flatnonzero(column.isna())):
                raise ValueError(
                    f"X is missing at row {missing[0]}, column {name!r}. Fill it with a level such as "
                    "'unknown'."
                )
            levels = Levels(self.indicated[position], self.references.get(position, np.zeros(0, object)))
            parts.append(pd.DataFrame(indicators(str(name), column, levels)))
        return pd.concat(parts, axis=1)


def category_candidates(X: Any) -> list[int]:
    """The columns of a pandas frame whose type is not that of a number or a time."""
    return [j for j, dtype in enumerate(X.dtypes) if dtype.kind not in "biufcmM"] if is_frame(X) else []


def is_category(column: Any) -> bool:
    """Text, or an unordered categorical. Numbers with a stray word among them are left to be refused."""
    import pandas as pd

    distinct, categorical = np.asarray(column.dropna().unique(), object), column.dtype == "category"
    if categorical and not column.cat.ordered:
        return True
    if not any(isinstance(value, str) for value in distinct):
        return False
    numeric = pd.to_numeric(pd.Series(distinct), errors="coerce").notna().mean()
    return bool(numeric < (1 if categorical else 0.5))


def find_levels(name: str, column: Any, counted: Any = True, reference: bool = True) -> Levels | None:
    """None if the series is no category. Only the rows that are `counted` have a say in the reference."""
    if not is_category(column):
        return None
    present = column.notna().to_numpy()
    declared = list(map(_text, column.cat.categories)) if column.dtype == "category" else []
    spelling = _spellings({*map(_text, column[present].unique()), *declared})
    counts = collections.Counter(spelling[_text(value)] for value in column[present & counted])
    seen = sorted({spelling[_text(value)] for value in column[present].unique()})
    if len(seen) > max(20, len(column) / 2):
        raise ValueError(
            f"The column {name!r} holds {len(seen)} levels in {len(column)} rows, as an id would. Make it "
            "the index, drop it, or merge its rare levels."
        )
    first = []
    if reference and len(counts) > 1:
        ordered = declared and (column.cat.ordered or not column.cat.categories.is_monotonic_increasing)
        first = [level for level in map(spelling.get, declared) if ordered and level in counts]
        first += [level for level in sorted(counts) if level.lower() in UNTREATED]
        first += sorted(counts, key=lambda level: (-counts[level] * (len(counts) > 2), level))
    unseen = sorted(set(spelling.values()) - set(seen))
    indicated = [level for level in seen if level not in first[:1]]
    return Levels(np.array(indicated, object), np.array([*(first[:1] or [None]), *unseen], object))


def indicators(name: str, column: Any, levels: Levels) -> dict[str, np.ndarray]:
    """By their names. A missing value has none set."""
    known = [level for part in levels for level in part if level is not None]
    codes, distinct = column.factorize()
    found = []
    for code, value in enumerate(distinct):
        alike = [level for level in known if level.strip().lower() == _text(value).lower()]
        alike = [level for level in alike if level in (value, _text(value))] or alike
        if len(alike) != 1:
            raise ValueError(
                f"X holds {_text(value)!r} at row {np.argmax(codes == code)}, column {name!r}, a level that "
                f"the fit never saw. Map it to one of {known[:8]}{' and so on' * (len(known) > 8)}, or drop "
                "that row."
            )
        found += alike
    labels = np.array([*found, None], object)[codes]
    return {f"{name}={level}": (labels == level).astype(np.int8) for level in levels.indicated}


def reference_of(name: str, levels: Levels) -> dict[str, str]:
    """The level that each indicator is compared with, if there is one."""
    first = levels.references[0]
    return {} if first is None else {f"{name}={level}": first for level in levels.indicated}


def _text(value: Any) -> str:
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    return str(int(value)) if whole else str(value).strip()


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
