"""Checking the values that users pass. Nothing here changes them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from sparsejax.data import codes
from sparsejax.data.tables import Checked, as_numbers, as_sparse, column_names, is_missing

_IMPUTE = "Drop or impute it, for example with sklearn.impute.SimpleImputer."


def check_matrix(X: Any) -> Any:
    """X as a matrix of finite numbers, copied only if it must be."""
    if isinstance(X, Checked):
        return X
    names, X = column_names(X), as_sparse(X)
    if scipy.sparse.issparse(X):
        return _check_sparse(X, names)
    if isinstance(X, jax.Array) and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return _check_on_device(X)
    X = read_numbers("X", X, ensure_2d=True)
    with np.errstate(over="ignore", invalid="ignore"):
        if X.dtype.kind == "f" and not np.isfinite(X.sum()):  # One pass and no copy, when all is well.
            require("X", X, np.isfinite, _IMPUTE, names)
    return X


def _check_sparse(X: Any, names: np.ndarray | None) -> Any:
    from sklearn.utils import check_array

    X = check_array(X, accept_sparse=("csr", "csc"), ensure_all_finite=False, input_name="X")
    if not np.isfinite(X.data).all():
        entries = X.tocoo()
        first = np.argmin(np.isfinite(entries.data))
        raise _bad_entry("X", entries.data[first], [axis[first] for axis in entries.coords], names, _IMPUTE)
    return X


def _check_on_device(X: jax.Array) -> jax.Array:
    """Only counts leave the device, since X may be spread over several and fit on none."""
    if not _all_finite(X):
        bad = ~jnp.isfinite(X)
        row = jnp.where(bad, jnp.arange(len(X))[:, None], len(X)).min()
        bad &= jnp.arange(len(X))[:, None] == row
        column = jnp.where(bad, jnp.arange(X.shape[1]), X.shape[1]).min()
        entry = jnp.where(bad & (jnp.arange(X.shape[1]) == column), X, 0).sum()
        raise _bad_entry("X", float(entry), (int(row), int(column)), None, _IMPUTE)
    return X


@jax.jit
def _all_finite(X: jax.Array) -> jax.Array:
    return jnp.isfinite(X).all()


def check_weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    """The weights, in the shape of y."""
    if sample_weight is None:
        return np.ones(y.shape)
    weights = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = read_numbers("sample_weight", weights).astype(np.float64)
    if weights.shape not in (y.shape, y.shape[:1]):
        raise ValueError(
            f"sample_weight has shape {weights.shape} but y has shape {y.shape}. "
            "Pass a weight for each row, or one for each entry of y."
        )
    require("sample_weight", weights, lambda w: np.isfinite(w) & (w >= 0), "Use finite weights of 0 or more.")
    if not weights.any(axis=0).all():
        raise ValueError("Every sample_weight of a target is zero. Give at least one row a positive weight.")
    return np.broadcast_to(weights.T, y.shape[::-1]).T


def check_target(y: Any, rows: int, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """y in float64, and its weights in the same shape."""
    names = column_names(y)
    y = one_for_each_row("y", read_numbers("y", y).astype(np.float64), rows, 2)
    weights = check_weights(sample_weight, y)
    remedy = "Drop that row, or give it a sample_weight of 0."
    if y.ndim == 2:
        remedy += " With sample_weight=~numpy.isnan(y), each target uses the rows that it has."
    require("y", y, lambda y: np.isfinite(y) | (weights == 0), remedy, names)
    return y, weights


def check_offset(offset: Any, counted: np.ndarray, exposures: bool) -> np.ndarray | None:
    """(N,) or (N, K), from that or from one value for all rows. It may be the logarithms of `exposures`."""
    if offset is None:
        return None
    offset = read_numbers("offset", np.full(len(counted), offset) if np.isscalar(offset) else offset)
    offset = one_for_each_row("offset", offset.astype(np.float64), len(counted), 1 if exposures else 2)
    remedy = "Drop that row: an exposure must be positive." if exposures else "Drop that row."
    require("offset", offset, lambda offset: (np.isfinite(offset).T | ~counted).T, remedy)
    if exposures:
        codes.refuse_exposures(offset[counted])
    return offset


def check_groups(groups: Any, counted: np.ndarray) -> np.ndarray | None:
    if groups is None:
        return None
    missing, groups = is_missing(groups), one_for_each_row("groups", np.asarray(groups), len(counted), 2)
    if len(rows := np.flatnonzero(missing.T & counted)):
        raise ValueError(f"groups is missing at position {rows[0]}. Give that row a label of its own.")
    return groups


def one_for_each_row(name: str, value: Any, rows: int, axes: int = 1) -> Any:
    if value.shape[:1] != (rows,) or value.ndim > axes:
        raise ValueError(f"X has {rows} rows but {name} has shape {value.shape}. Pass one value for each.")
    return value


def require(
    name: str, value: Any, test: Callable[[np.ndarray], Any], remedy: str, names: np.ndarray | None = None
) -> None:
    """Raise at the first entry of `value` that fails `test`. None passes."""
    if value is None:
        return
    value = as_numbers(value)
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{name} is not numeric: {value.tolist()!r}. {remedy}")
    bad = np.argwhere(~np.asarray(test(value)))
    if len(bad):
        raise _bad_entry(name, value[tuple(bad[0])], bad[0], names, remedy)


def _bad_entry(name: str, entry: Any, index: Any, names: np.ndarray | None, remedy: str) -> ValueError:
    return ValueError(f"{name} holds {'NaN' if np.isnan(entry) else entry}{_place(index, names)}. {remedy}")


def read_numbers(name: str, table: Any, ensure_2d: bool = False) -> np.ndarray:
    if getattr(table, "shape", ())[:1] == (0,) or (isinstance(table, list) and not table):
        raise ValueError(f"{name} has no rows. Pass at least one; a filter may have removed them all.")
    try:
        array = as_numbers(table)
        if array.dtype.kind in "biuf" and array.size and array.ndim in (2, 1 + ensure_2d):
            return array
        from sklearn.utils import check_array  # Its estimator checks expect its own messages.

        array = array if array.dtype.kind in "biuf" else table
        array = check_array(array, ensure_2d=ensure_2d, ensure_all_finite=False, input_name=name)
        if array.dtype.kind not in "biuf":
            array = np.where(is_missing(table), np.nan, array.astype(object)).astype(np.float64)
    except (ValueError, TypeError) as error:
        cells = np.asarray(table).astype(object)
        place = next((at for at, cell in np.ndenumerate(cells) if not _is_number(cell)), None)
        if not place:
            raise
        raise (ValueError if isinstance(error, ValueError) else TypeError)(
            f"{name} holds {cells[place]!r}{_place(place, column_names(table))}, which is not a number. "
            f"Correct it; or if its column is of levels, pass a frame with that as astype('category'). "
            f"({error})"
        ) from None
    return array


def _is_number(cell: Any) -> bool:
    """Text that spells a number is one, so that the stray word among such is what gets named."""
    if isinstance(cell, str):
        import pandas as pd

        return bool(pd.notna(pd.to_numeric(cell, errors="coerce")))
    return isinstance(cell, int | float | complex | np.number | np.bool_)


def _place(index: Any, names: np.ndarray | None) -> str:
    if len(index) < 2:
        return "".join(f" at position {position}" for position in index)
    return f" at row {index[0]}, column {index[1] if names is None else repr(names[index[1]])}"
