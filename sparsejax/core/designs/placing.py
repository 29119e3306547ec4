"""From any kind of X that a caller may pass to its design on the device, and to predictions."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from sparsejax.core.arguments import on_host
from sparsejax.core.designs.base import Design, Source
from sparsejax.core.designs.blocks import BlockDiagonal
from sparsejax.core.designs.dense import HOST_BAND, OnHost, anchor_rows, dense_design, typical_row
from sparsejax.core.designs.identity import Identity
from sparsejax.core.designs.operator import Operator
from sparsejax.core.designs.sharded import layout_of, shard_dense
from sparsejax.core.designs.sparse import sparse_design
from sparsejax.core.designs.streamed import ArrayStream
from sparsejax.core.device.buckets import SMALL, padded_shape, padded_side
from sparsejax.core.device.compiling import kernel, tracing
from sparsejax.core.device.memory import fits_on_device, require_memory
from sparsejax.core.linalg import inner
from sparsejax.data.tables import as_array, as_sparse, is_traced


def as_matrix(X: Any) -> Any:
    """X as a design, genotypes, a sparse matrix or an array, of real numbers and never expanded."""
    X = as_sparse(X)
    if scipy.sparse.issparse(X):
        as_array("X", np.zeros(0, X.dtype))
        return X
    return X if isinstance(X, Design | Source | Operator) else as_array("X", X)


def place(X: Any, dtype: Any, uses: Any | None, pad: bool = False, long: bool = False) -> tuple[Design, Any]:
    """The design, and the origin (D,) subtracted from it, which is typical of the rows that count.

    `uses` (N,) is how many targets each row counts for. Without it the origin is 0. With `pad`, the
    design may have more rows and columns than X. Those columns are zeros, and the rows must get no weight.
    `long` is as for `dense_design`.
    """
    shape = padded_shape(*X.shape) if pad else X.shape
    X = X._as_matrix(dtype) if isinstance(X, Operator) else X
    if isinstance(X, Identity) and pad:
        X = Identity(padded_side(X.size), X.dtype)
    if isinstance(X, BlockDiagonal):
        own = X._replace(**{name: getattr(X, name).astype(dtype) for name in ("gains", "spread", "origin")})
        return jax.device_put(own), X.origin
    if isinstance(X, Design):
        return X, np.zeros(X.shape[1], dtype)
    if isinstance(X, Source):
        return X._place(dtype, uses, shape)
    if scipy.sparse.issparse(X) and shape == SMALL:
        X = X.toarray()  # It then shares the programs of every small X.
    if scipy.sparse.issparse(X):
        return sparse_design(X, dtype, np.ones(X.shape[0], int) if is_traced(uses) else uses, shape)
    anchors, layout = None if uses is None else anchor_rows(uses), layout_of(X)
    absent = np.flatnonzero(uses == 0) if isinstance(uses, np.ndarray) else ()
    is_stored = isinstance(X, np.ndarray) and 0 not in X.strides  # A broadcast array may have any size.
    if is_stored and not (fits_on_device(X.size * np.dtype(dtype).itemsize) or is_traced(anchors)):
        origin = typical_row(X, anchors)
        stream = ArrayStream(X, origin, dtype)
        waiting = OnHost(X, origin, X.shape, np.dtype(dtype), functools.cache(stream.design))
        return waiting if long and not tracing() else stream.design(), origin
    require_memory(
        math.prod(X.shape) / math.prod(layout.counts if layout else ()),
        dtype,
        f"A dense X of shape {X.shape} in {np.dtype(dtype)}",
        "Pass allele counts as sj.Genotypes, or mostly zeros as a SciPy sparse matrix, or shard X over more "
        "devices.",
    )
    if layout:
        return shard_dense(X, anchors, layout, np.dtype(dtype))
    return dense_design(X, dtype, anchors, shape, absent, long)


def product(X: Any, coef: Any, fill: Any | None) -> Any:
    """`coef @ X.T`, from (..., L, D) to (..., L, rows), with `fill` (..., D) for missing calls.

    NumPy coefficients are an estimator's, and may be float64, which JAX would round outside `enable_x64`.
    """
    in_numpy = isinstance(coef, np.ndarray) and not isinstance(X, Array) and not is_traced(X)
    if isinstance(X, Source):
        return X._product(coef, fill, in_numpy)
    if isinstance(X, Operator):
        with jax.enable_x64(jax.enable_x64.value or X.dtype == np.float64):
            linear = multiply(X._design, coef, None)
        return on_host(linear) if in_numpy else linear
    if in_numpy:
        flat = coef.reshape(-1, coef.shape[-1])
        return (X @ flat.T).T.reshape(*coef.shape[:-1], X.shape[0])
    if scipy.sparse.issparse(X) or layout_of(X):
        return multiply(place(X, jax.dtypes.canonicalize_dtype(coef.dtype), None)[0], coef, None)
    return _dense_product(X, coef)


def precise_product(X: Any, coef: np.ndarray) -> np.ndarray:
    """`X @ coef.T`, in float64 unless X is sharded. X is never expanded, gathered or copied whole."""
    if layout_of(X):
        with jax.enable_x64(coef.dtype == np.float64):
            return np.asarray(product(X, coef, None), np.float64).T
    if not isinstance(X, np.ndarray | jax.Array):
        return product(X, coef.astype(np.float64), None).T
    band = max(1, 2**22 // X.shape[1])
    coef = coef.T.astype(np.float64)
    return np.concatenate([np.asarray(X[row : row + band]) @ coef for row in range(0, X.shape[0], band)])


class HostColumns(NamedTuple):
    """Some columns of a long, dense X, for work in NumPy. One that is still on the host is not copied."""

    matrix: np.ndarray
    members: np.ndarray  # (k,) their places in it.
    origin: np.ndarray  # (k,)

    @classmethod
    def of(cls, design: Design, members: np.ndarray) -> "HostColumns":
        if isinstance(design, OnHost):
            return cls(design.matrix, members, design.origin[members])
        columns = gather_columns(design, members.astype(np.int32), np.zeros(design.shape[1], design.dtype))
        return cls(np.asarray(columns).T, np.arange(len(members)), np.zeros(len(members)))

    def only(self, places: np.ndarray) -> "HostColumns":
        return HostColumns(self.matrix, self.members[places], self.origin[places])

    def bands(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each band of the rising `rows`, and its columns (k, n) in float64."""
        size = max(HOST_BAND // (len(self.members) + 1), len(self.members))
        for start in range(0, len(rows), size):
            band = rows[start : start + size]
            is_run = band[-1] - band[0] < len(band)
            values = self.matrix[np.s_[band[0] : band[-1] + 1] if is_run else band[:, None], self.members]
            yield band, (values - self.origin).T


@kernel()
def _dense_product(X: Array, coef: Array) -> Array:
    return inner(coef, X.astype(coef.dtype))


@kernel()
def multiply(design: Design, coef: Array, fill: Array | None) -> Array:
    """`product`, for a design."""
    if fill is None:
        return design.multiply(coef, jnp.zeros(design.shape[1], design.dtype))
    multiply = jax.vmap(design.multiply) if fill.ndim == 2 else design.multiply
    return multiply(coef, fill.astype(design.dtype))


@kernel()
def gather_columns(design: Design, index: Array, mean: Array) -> Array:
    return design.columns(index, mean)
