"""From arrays and tables as users hold them to numbers, with NaN for every way of spelling a missing one."""

from typing import Any

import numpy as np
import scipy.sparse


def as_numbers(table: Any) -> np.ndarray:
    """A NumPy array, copied only if it must be. One that is not all numbers is left for the caller to refuse.

    >>> as_numbers(np.ma.masked_equal([1, -999], -999)).tolist(), as_numbers([True, None]).tolist()
    ([1.0, nan], [1.0, nan])
    """
    if isinstance(table, list | tuple) and any(map(np.ma.isMaskedArray, table)):
        return np.array([as_numbers(row) for row in table])
    dtype = _common_dtype(table)
    if dtype is not None:  # Left to itself, pandas would make an object of every cell of a mixed frame.
        return table.to_numpy(dtype, na_value=np.nan) if dtype.kind == "f" else table.to_numpy(dtype)
    array = np.asarray(table)
    if array.dtype.kind in "biuf" and np.ma.is_masked(table):
        return np.where(table.mask, np.float32(np.nan), array)
    if array.dtype == object:
        try:
            return np.where(is_missing(table), np.nan, array).astype(np.float64)
        except (TypeError, ValueError):
            pass
    return array


def is_missing(values: Any) -> np.ndarray:
    """Where entries of any type are masked, NaN, NaT, None or `pandas.NA`."""
    array = np.asarray(values)
    if array.dtype == object:
        import pandas as pd

        missing = pd.isna(array)
    else:
        missing = array != array
    return np.asarray(missing | np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else missing)


def missing_code(what: str, values: np.ndarray) -> str | None:
    """A warning, if PLINK's code for a missing value is the only negative one in a column."""
    if values.min() != -9 or values.max() <= 0 or ((values < 0) & (values != -9)).any():
        return None
    return (
        f"{what} holds -9 and no other negative value. That is PLINK's code for a missing value, but it is "
        "taken as a number here. If it means missing, drop those rows."
    )


def sparse_columns(table: Any) -> Any:
    """A pandas frame with any sparse column as a SciPy matrix, and anything else as it is."""
    dtype = _common_dtype(table)
    if dtype is None or not any(hasattr(kind, "fill_value") for kind in table.dtypes):
        return table
    rows, values = [], []
    for _, column in table.items():  # A sparse column's fill value need not be 0, so each is expanded.
        entries = as_numbers(column).astype(dtype)
        rows.append(np.flatnonzero(entries))
        values.append(entries[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    return scipy.sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), table.shape)


def _common_dtype(table: Any) -> np.dtype | None:
    """The dtype that holds every cell of a pandas frame, if it is of numbers and they differ in type."""
    kinds = set(table.dtypes) if hasattr(table, "iloc") and table.ndim == 2 else set()
    if len(kinds) <= 1 and all(isinstance(kind, np.dtype) for kind in kinds):
        return None
    plain = [getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)) for kind in kinds]
    if not all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in plain):
        return None
    may_be_missing = not all(isinstance(kind, np.dtype) for kind in kinds)
    return np.result_type(*plain, *[np.float32] * may_be_missing)
