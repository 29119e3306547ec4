"""A dense X, and the origin that is subtracted from it before it is rounded."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from sparsejax.core.designs.base import Design, Divisible
from sparsejax.core.device.buckets import SMALL, pad_to
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.memory import aligned_empty
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import once
from sparsejax.core.linalg import banded_root, banded_squares, inner, map_blocks, matmul, norm


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dense(Divisible):
    """A dense matrix, held as its transpose: that halves the time of `correlate` on a CPU."""

    transposed: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.transposed.shape[1], self.transposed.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.transposed.dtype

    def multiply(self, coef: Array, mean: Array) -> Array:
        return matmul(coef, self.transposed)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return jnp.moveaxis(inner(self.transposed, vectors), 0, -1)

    def columns(self, index: Array, mean: Array) -> Array:
        return self.transposed[index]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        small = self.entries <= math.prod(SMALL)  # Then the quicker way is not worth compiling.
        return (_moments if small else _quick_moments)(self.transposed, weights)

    def partial_moments(self, weights: Array) -> Array:
        return jnp.stack(self.moments(weights))

    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        return parts[:, 0].sum(axis=0), norm(parts[:, 1].T)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowMajor(Design):
    """A few columns, held as they stand so that the reverse derivative of `multiply` need not copy them."""

    matrix: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def multiply(self, coef: Array, mean: Array) -> Array:
        return jnp.moveaxis(inner(self.matrix, coef), 0, -1)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return matmul(vectors, self.matrix)

    def columns(self, index: Array, mean: Array) -> Array:
        return self.matrix.T[index]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return Dense(self.matrix.T).moments(weights)


def _moments(transposed: Array, weights: Array) -> tuple[Array, Array]:
    def of_block(block: Array) -> tuple[Array, Array]:
        sums = jnp.stack([inner(squares, weights) for squares in banded_squares(block)], axis=-1)
        return inner(block, weights), banded_root(sums)

    return map_blocks(of_block, transposed, max(1, tuning().dense_block // len(weights)))


@jax.custom_jvp
def _quick_moments(transposed: Array, weights: Array) -> tuple[Array, Array]:
    """The same at half the cost, unless some column's squares are out of range."""
    least = float(jnp.finfo(transposed.dtype).tiny) ** 0.6  # It keeps a tiny column from passing for zeros.

    def of_block(block: Array) -> tuple[Array, Array]:
        squares = jnp.where(block != 0, jnp.maximum(block**2, least), 0)
        return inner(block, weights), jnp.sqrt(inner(squares, weights))

    mean, magnitude = map_blocks(of_block, transposed, max(1, tuning().dense_block // len(weights)))
    in_range = (magnitude == 0) | ((magnitude > least**0.3) & (magnitude < jnp.inf))
    return once(~in_range.all(), lambda: _moments(transposed, weights), (mean, magnitude))


@_quick_moments.defjvp
def _change_in_moments(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Any, Any]:
    return _quick_moments(*primals), jax.jvp(_moments, primals, tangents)[1]


def dense_design(
    X: Any, dtype: DTypeLike, anchors: Any | None, shape: tuple[int, int], absent: Any = ()
) -> tuple[Design, Any]:
    """Put X on the device, padded to `shape`, with the `origin` (D,) that was subtracted from its rows.

    Centring only inside products would lose every digit of a float32 column such as a date. So the origin
    is a typical value of each column, its median over the three rows `anchors`, and it is subtracted
    before any rounding to `dtype`. With no anchors the origin is zero. Rows that are `absent` from every
    fit need not be in the range of `dtype`.
    """
    if isinstance(X, Array) or isinstance(anchors, Array):
        transposed, origin = _shift(X, anchors, np.dtype(dtype), shape)
        return Dense(transposed), origin
    typical = np.zeros(X.shape[1]) if anchors is None else np.median(X[anchors].astype(np.float64), axis=0)
    shifted = _shift_on_host(X, typical, np.dtype(dtype), shape)
    if len(absent) and X.dtype.itemsize > shifted.dtype.itemsize:
        shifted[: X.shape[1], absent] = np.where(np.isfinite(X[absent]), 0, np.nan).T
    return Dense(jax.device_put(shifted)), pad_to(typical, shape[1:])


def anchor_rows(uses: Any) -> Any:
    """Three rows spread over those that count for the most targets. `uses` (N,) is of NumPy or JAX."""
    rank = (uses == uses.max()).cumsum()
    return (rank > (rank[-1] * np.array([[1], [3], [5]], np.int32)) // 6).argmax(axis=1)


def median_row(rows: Array) -> Array:
    """The median of three rows, with no gradient."""
    a, b, c = jax.lax.stop_gradient(rows)
    return jnp.clip(c, jnp.minimum(a, b), jnp.maximum(a, b))


@kernel(static=("dtype", "shape"))
def _shift(X: Array, anchors: Array | None, dtype: DTypeLike, shape: tuple[int, int]) -> tuple[Array, Array]:
    X = X.astype(jnp.promote_types(X.dtype, dtype))
    origin = jnp.zeros_like(X[0]) if anchors is None else median_row(X[anchors])
    rows, features = ((0, size - own) for size, own in zip(shape, X.shape, strict=True))
    return jnp.pad((X - origin).T.astype(dtype), (features, rows)), jnp.pad(origin.astype(dtype), features)


def _shift_on_host(X: np.ndarray, origin: np.ndarray, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
    """`(X - origin).T`, padded, as the only copy of X."""
    padded = aligned_empty(shape[::-1], dtype)
    shifted = padded[: X.shape[1], : len(X)]
    origin = origin.astype(np.promote_types(X.dtype, dtype))[:, None]
    # Transposing a band of rows at a time stays in the cache.
    band = len(X) if X.flags.f_contiguous else 128
    with np.errstate(invalid="ignore", over="ignore"):  # Values that are not finite become a status.
        for row in range(0, len(X), band):
            np.subtract(X[row : row + band].T, origin, out=shifted[:, row : row + band], casting="same_kind")
    padded[X.shape[1] :], padded[:, len(X) :] = 0, 0
    return padded
