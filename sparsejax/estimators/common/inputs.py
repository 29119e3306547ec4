"""Checking the values that users pass to estimators. Nothing here changes them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.utils import check_array

from sparsejax.core.designs import placing
from sparsejax.core.designs.sharded import layout_of
from sparsejax.core.designs.summary import Summary
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.preparing import column_labels
from sparsejax.core.tables import as_numbers, is_missing, missing_code, sparse_columns
from sparsejax.estimators.common import reporting
from sparsejax.estimators.common.cohorts import warn_of_bare_calls
from sparsejax.genetics.genotypes import Genotypes

_IMPUTE = "Drop or impute it, for example with sklearn.impute.SimpleImputer."


def column_names(table: Any) -> np.ndarray | None:
    """The names of a frame's columns, if they are all strings."""
    names = column_labels(table)
    return (
        names if names is not None and len(names) and all(isinstance(name, str) for name in names) else None
    )


def header(X: Any) -> Any:
    """What scikit-learn should read the names of X from. Not all its versions know every kind of frame."""
    names = column_names(X)
    return X if names is None or isinstance(X, pd.DataFrame) else pd.DataFrame(columns=names)


def check_matrix(X: Any) -> Any:
    """X as a matrix of finite numbers, copied only if it must be."""
    if isinstance(X, Genotypes | Summary):
        return X
    names, X = column_names(X), sparse_columns(X)
    if scipy.sparse.issparse(X):
        return _check_sparse(X, names)
    if isinstance(X, jax.Array) and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return _check_on_device(X)
    X = _numbers("X", X, ensure_2d=True)
    warn_of_bare_calls(X)
    if X.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            suspect = not np.isfinite(X.sum())  # One pass and no copy, when all is well.
        if suspect:
            require("X", X, np.isfinite, _IMPUTE, names)
    return X


def _check_sparse(X: Any, names: np.ndarray | None) -> Any:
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


@kernel()
def _all_finite(X: jax.Array) -> jax.Array:
    return jnp.isfinite(X).all()


def check_weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    """The weights, in the shape of y."""
    if sample_weight is None:
        return np.ones(y.shape)
    weights = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = _numbers("sample_weight", weights, ensure_2d=False).astype(np.float64)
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
    y = _numbers("y", y, ensure_2d=False).astype(np.float64)
    check_length("y", y, rows)
    weights = check_weights(sample_weight, y)
    remedy = "Drop that row, or give it a sample_weight of 0."
    if y.ndim == 2:
        remedy += " With sample_weight=~numpy.isnan(y), each target uses the rows that it has."
    require("y", y, lambda y: np.isfinite(y) | (weights == 0), remedy, names)
    return y, weights


def warn_of_missing_code(y: np.ndarray, weights: np.ndarray) -> None:
    for values, counts in zip(*np.atleast_2d(y.T, weights.T), strict=True):
        if warning := missing_code("y", values[counts > 0]):
            reporting.warn(warning)
            return


def check_offset(offset: Any, weights: np.ndarray) -> np.ndarray | None:
    if offset is None:
        return None
    offset = _numbers("offset", offset, ensure_2d=False).astype(np.float64)
    if offset.shape != weights.shape[:1]:
        raise ValueError(
            f"X has {len(weights)} rows but offset has shape {offset.shape}. Pass one value for each."
        )
    absent = ~weights.reshape(len(weights), -1).any(axis=1)
    require(
        "offset", offset, lambda o: np.isfinite(o) | absent, "Drop that row: an exposure must be positive."
    )
    return offset


def check_groups(groups: Any, weights: np.ndarray) -> np.ndarray:
    missing, groups = is_missing(groups), np.asarray(groups)
    check_length("groups", groups, len(weights))
    if len(rows := np.flatnonzero(missing.T & weights.reshape(len(weights), -1).any(axis=1))):
        raise ValueError(f"groups is missing at position {rows[0]}. Give that row a label of its own.")
    return groups


def check_length(name: str, value: np.ndarray, rows: int) -> None:
    if value.shape[:1] != (rows,):
        raise ValueError(
            f"X has {rows} rows but {name} has shape {value.shape}. Pass one entry for each row."
        )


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


def holds_exactly(X: Any) -> bool:
    """Whether float32 does."""
    return bool(X.dtype.itemsize <= (4 if X.dtype.kind == "f" else 2))


def widen(fitted: Any, X: Any, override: Any) -> Any:
    """Fitted arrays in the dtype that X calls for, whichever they were found in."""
    if override is not None or holds_exactly(X):
        return fitted
    return jax.tree.map(
        lambda x: x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x, fitted
    )


def dtypes_to_try(X: Any, override: Any, tight: bool = False) -> list[np.dtype]:
    """float32 where it may do, and then float64 in case that has too few digits for the fit.

    It may do for what it holds exactly. Where float64 is slow it may for anything, unless `tol` is `tight`.
    """
    if override is None:
        single = holds_exactly(X) or not (tuning().fast_float64 or tight)
        return [np.dtype(np.float32)] * single + [np.dtype(np.float64)]
    if not any(override == dtype for dtype in (np.dtype(np.float32), np.dtype(np.float64))):
        raise ValueError(f"dtype is {override!r}. Pass 'float32', 'float64' or None.")
    return [np.dtype(override)]


def column_indices(keep: Any, names: np.ndarray | None) -> Any:
    """`keep`, with any column names replaced by their positions."""
    if keep is None:
        return None
    entries = [keep] if np.isscalar(keep) else list(keep)
    positions = {name: position for position, name in enumerate([] if names is None else names)}
    unknown = [entry for entry in entries if isinstance(entry, str) and entry not in positions]
    if unknown:
        remedy = "Pass X as a frame, or keep as positions." if names is None else "Check the spelling."
        raise ValueError(f"keep names {unknown}, but X has no such columns. {remedy}")
    for entry in entries:
        if isinstance(entry, str) and (count := np.count_nonzero(names == entry)) > 1:
            raise ValueError(f"keep names {entry!r}, but {count} columns have that name. Pass a position.")
    return [positions[entry] if isinstance(entry, str) else entry for entry in entries]


def check_columns(names: np.ndarray | None, fitted: np.ndarray | None) -> None:
    """Name the first column that is out of order. scikit-learn's own check names missing and new ones."""
    if (
        names is not None
        and fitted is not None
        and sorted(names) == sorted(fitted)
        and (names != fitted).any()
    ):
        moved = np.flatnonzero(names != fitted)[:5]
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"X has {list(names[moved])} where the model has {list(fitted[moved])}. "
            "Reorder them with X[model.feature_names_in_]."
        )


def _numbers(name: str, table: Any, ensure_2d: bool) -> np.ndarray:
    if getattr(table, "shape", ())[:1] == (0,) or (isinstance(table, list) and not table):
        raise ValueError(f"{name} has no rows. Pass at least one; a filter may have removed them all.")
    try:
        array = as_numbers(table)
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
            f"Encode it, for example with pandas.get_dummies, or drop it. ({error})"
        ) from None
    return array


def _is_number(cell: Any) -> bool:
    """Text that spells a number is one, so that the stray word among such is what gets named."""
    if isinstance(cell, str):
        return bool(pd.notna(pd.to_numeric(cell, errors="coerce")))
    return isinstance(cell, int | float | complex | np.number | np.bool_)


def _place(index: Any, names: np.ndarray | None) -> str:
    if len(index) < 2:
        return "".join(f" at position {position}" for position in index)
    return f" at row {index[0]}, column {index[1] if names is None else repr(names[index[1]])}"


def product(X: Any, coef: np.ndarray) -> np.ndarray:
    """`X @ coef.T`, in float64 unless X is sharded. X is never expanded, gathered or copied whole."""
    if layout_of(X):
        with jax.enable_x64(coef.dtype == np.float64):
            return np.asarray(placing.product(X, coef, None), np.float64).T
    if not isinstance(X, np.ndarray | jax.Array):
        return placing.product(X, coef.astype(np.float64), None).T
    band = max(1, 2**22 // X.shape[1])
    coef = coef.T.astype(np.float64)
    return np.concatenate([np.asarray(X[row : row + band]) @ coef for row in range(0, X.shape[0], band)])
