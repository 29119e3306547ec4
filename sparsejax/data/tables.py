"""From arrays and tables as users hold them to numbers, with NaN for every way of spelling a missing one."""

from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from jax import Array

Table = dict[str, np.ndarray]  # Columns of one length, which pickle plainly and need no pandas.


class Checked:
    """A kind of X of our own, whose values were checked when it was made."""

    # Whether coefficients are for copies of an allele, so that a model can score genotypes.
    _has_alleles = False

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def _names(self) -> np.ndarray | None:
        """(D,) the label of each column."""
        raise NotImplementedError


def is_frame(value: Any) -> bool:
    return bool(nw.dependencies.is_into_dataframe(value))


def index_of(value: Any) -> Any:
    """The labels of the rows. Only a pandas object has any."""
    known = nw.dependencies
    return value.index if known.is_pandas_dataframe(value) or known.is_pandas_series(value) else None


def column_labels(table: Any) -> np.ndarray | None:
    if isinstance(table, Checked):
        return table._names
    if not is_frame(table):
        return None
    return np.fromiter((nw.from_native(table) if index_of(table) is None else table).columns, object)


def column_names(table: Any) -> np.ndarray | None:
    """The labels of the columns, if they are all text."""
    names = column_labels(table)
    return names if names is not None and len(names) and all(isinstance(x, str) for x in names) else None


def as_pandas(value: Any) -> Any:
    """Any library's frame or series, or an array of records, as pandas's. Anything else is left as it is."""
    records = isinstance(value, np.ndarray) and value.dtype.names
    is_table = records or is_frame(value) or nw.dependencies.is_into_series(value)
    if index_of(value) is not None or not is_table:
        return value
    import pandas as pd

    def convert(column: Any) -> Any:
        values = pd.Series(column.to_numpy(), name=column.name)
        if column.dtype == nw.Enum:
            return values.astype(pd.CategoricalDtype(list(column.dtype.categories)))
        return values.astype("category") if column.dtype == nw.Categorical else values

    if records:
        return pd.DataFrame(value)
    table = nw.from_native(value, allow_series=True)
    if isinstance(table, nw.Series):
        return convert(table)
    if all(dtype.is_numeric() for dtype in table.schema.dtypes()):
        return pd.DataFrame(table.to_numpy(), columns=table.columns, copy=False)
    return pd.DataFrame({column.name: convert(column) for column in table.iter_columns()})


def records_as_frame(X: Any) -> Any:
    """The fields of an array of records name its columns. Any other X is left as it is."""
    return as_pandas(X) if isinstance(X, np.ndarray) else X


def as_numbers(table: Any) -> np.ndarray:
    """A NumPy array, copied only if it must be. One that is not all numbers is left for the caller to refuse.

    >>> as_numbers(np.ma.masked_equal([1, -999], -999)).tolist(), as_numbers([True, None]).tolist()
    ([1.0, nan], [1.0, nan])
    """
    if isinstance(table, list | tuple) and any(map(np.ma.isMaskedArray, table)):
        return np.array([as_numbers(row) for row in table])
    table = as_pandas(table)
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


def as_array(name: str, value: Any) -> Any:
    """A real NumPy or JAX array, left where it is."""
    if not isinstance(value, Array):
        traced = isinstance(value, list | tuple) and any(isinstance(x, Array) for x in jax.tree.leaves(value))
        value = jax.numpy.asarray(value) if traced else as_numbers(value)
    if not (jax.numpy.issubdtype(value.dtype, np.floating) or value.dtype.kind in "biu"):
        raise TypeError(f"{name} has dtype {value.dtype}. Pass an array of real numbers.")
    return value


def is_traced(tree: Any) -> bool:
    """Whether any array in a pytree is abstract, as it is under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def unsharded(value: Any) -> Any:
    """An array that is split over a mesh, made whole on each of its devices. Only X stays split."""
    if not isinstance(value, Array):
        return value
    traced = is_traced(value)
    sharding = jax.typeof(value).sharding if traced else value.sharding
    if not isinstance(sharding, jax.NamedSharding) or not any(sharding.spec):
        return value
    whole = jax.NamedSharding(sharding.mesh, jax.P())
    return jax.sharding.reshard(value, whole) if traced else jax.device_put(value, whole)


def is_missing(values: Any) -> np.ndarray:
    """Where entries of any type are masked, NaN, NaT, None or `pandas.NA`."""
    array = np.asarray(values)
    if array.dtype == object:
        import pandas as pd

        missing = pd.isna(array)
    else:
        missing = array != array
    return np.asarray(missing | np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else missing)


def as_sparse(X: Any) -> Any:
    """A pandas frame with any sparse column, or a sparse matrix of JAX's, as SciPy's; all else as it is."""
    if hasattr(X, "rmatvec"):
        raise TypeError(
            f"X is a {type(X).__name__}, whose products JAX cannot trace. Write its matvec with jax.numpy "
            "and pass sj.Operator(matvec, X.shape); or if it is small, pass X @ numpy.eye(X.shape[1])."
        )
    if type(X).__module__.startswith("jax.experimental.sparse"):
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        if X.n_sparse != 2 or X.ndim != 2 or is_traced(X):
            raise ValueError("X is a BCOO matrix that is batched or traced. Pass a SciPy sparse matrix.")
        stored, index = np.asarray(X.data), np.asarray(X.indices)
        real = (index < X.shape).all(axis=1)  # The rest is padding.
        return scipy.sparse.csc_array((stored[real], index[real].T), X.shape)
    dtype = _common_dtype(X)
    if dtype is None:
        return X
    import pandas as pd

    if not any(isinstance(kind, pd.SparseDtype) for kind in X.dtypes):
        return X
    rows, values = [], []
    for _, column in X.items():  # A sparse column's fill value need not be 0, so each is expanded.
        entries = as_numbers(column).astype(dtype)
        rows.append(np.flatnonzero(entries))
        values.append(entries[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    return scipy.sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), X.shape)


def _common_dtype(table: Any) -> np.dtype | None:
    """The dtype that holds every cell of a pandas frame, if it is of numbers and they differ in type."""
    kinds = set(table.dtypes) if nw.dependencies.is_pandas_dataframe(table) else set()
    if len(kinds) <= 1 and all(isinstance(kind, np.dtype) for kind in kinds):
        return None
    plain = [getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)) for kind in kinds]
    if not all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in plain):
        return None
    may_be_missing = not all(isinstance(kind, np.dtype) for kind in kinds)
    return np.result_type(*plain, *[np.float32] * may_be_missing)
