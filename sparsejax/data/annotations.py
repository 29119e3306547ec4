"""A table that describes the features, in the order of the columns of X."""

from typing import Any

import numpy as np

from sparsejax.data.rows import is_default
from sparsejax.data.tables import as_array, as_pandas, index_of, is_frame

LEAST_DESCRIBED = 0.5  # Of the features.
MOST_ANNOTATIONS = 500


def read_annotations(table: Any, names: Any, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """(count, A) numbers, with NaN where a feature has none; and their names, if they have any.

    Rows are matched to the features' `names` by the index, or by a column of those names. Otherwise they go
    by position. Text becomes an indicator for each of its values.
    """
    import pandas as pd

    table = as_pandas(table)
    if not (is_frame(table) or isinstance(table, dict) or index_of(table) is not None):
        numbers = as_array("annotations", table)
        return _checked(numbers[:, None] if numbers.ndim == 1 else numbers, count), None
    frame, wanted = pd.DataFrame(table), None if names is None else pd.Index(names).astype(str)
    text = [name for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)]
    if wanted is not None and is_default(frame.index):
        shares = {name: frame[name].isin(wanted).sum() / count for name in text}
        if shares and max(shares.values()) >= LEAST_DESCRIBED:
            frame = frame.set_index(key := max(shares, key=shares.__getitem__))
            text.remove(key)
    if wanted is not None and not is_default(frame.index):
        frame = _in_order(frame.set_axis(frame.index.astype(str)), wanted)
    if many := [name for name in text if frame[name].nunique() > MOST_ANNOTATIONS]:
        raise ValueError(
            f"The annotation {many[0]!r} has {frame[many[0]].nunique():,} values, as an id would. Drop it, "
            "or make it the index if it names the features."
        )
    frame = pd.get_dummies(frame, columns=text, prefix_sep="=")
    return _checked(frame.to_numpy(np.float32, na_value=np.nan), count), np.array(
        frame.columns.map(str), object
    )


def _in_order(frame: Any, wanted: Any) -> Any:
    """An indicator such as `site=Oslo` that has no row of its own takes that of its column."""
    if frame.index.equals(wanted):
        return frame
    if not frame.index.is_unique:
        frame = frame[frame.index.isin(wanted) & (frame.index != ".")]
        frame = frame[~frame.reset_index(allow_duplicates=True).duplicated().to_numpy()]
    if not frame.index.is_unique:
        raise ValueError(
            f"annotations has different rows for {frame.index[frame.index.duplicated()][0]!r}. Keep one."
        )
    if (absent := ~wanted.isin(frame.index)).any():
        labels = wanted.to_numpy(object, copy=True)
        labels[absent] = [name.partition("=")[0] for name in labels[absent]]
        absent, wanted = ~type(wanted)(labels).isin(frame.index), labels
    if absent.mean() > 1 - LEAST_DESCRIBED:
        raise ValueError(
            f"annotations has no row for {absent.sum():,} of the {len(absent):,} features, such as "
            f"{wanted[absent][0]!r}. Index it by their names, with zeros for those that are of no kind."
        )
    return frame.reindex(wanted)


def _checked(numbers: np.ndarray, count: int) -> np.ndarray:
    if numbers.ndim != 2 or len(numbers) != count or not 0 < numbers.shape[1] <= MOST_ANNOTATIONS:
        raise ValueError(
            f"annotations has shape {numbers.shape}. Pass a row for each of the {count:,} features and at "
            f"most {MOST_ANNOTATIONS} columns, or a frame whose index has the features' names."
        )
    if np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        raise ValueError(f"annotations is infinite in row {row}, column {column}. Correct it, or write NaN.")
    return numbers
