"""A dense X, and the origin that is subtracted from it before it is rounded."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from sparsejax.core.designs.base import Design, Divisible
from sparsejax.core.device.buckets import SMALL, pad_to
from sparsejax.core.device.compiling import kernel, tracing
from sparsejax.core.device.hardware import hardware
from sparsejax.core.device.memory import aligned_empty
from sparsejax.core.lanes import once
from sparsejax.core.linalg import apply_rows, banded_root, banded_squares, inner, map_blocks, matmul, norm
from sparsejax.core.pytree import static
from sparsejax.data.tables import is_traced

HOST_BAND = 2**16  # Entries. A few such arrays stay in the cache.


class Dense(Divisible):
    """A dense matrix, held as its transpose: that halves the time of `correlate` on a CPU."""

    kind, has_bands = "dense", True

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
        return apply_rows(self.transposed, vectors)

    def columns(self, index: Array, mean: Array) -> Array:
        return self.transposed[index]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        small = self.entries <= math.prod(SMALL)  # Then the quicker way is not worth compiling.
        return (_moments if small else _quick_moments)(self.transposed, weights)

    def sum_over_rows(self, term: Callable[..., Array], vectors: Array, *more: Any) -> Array:
        def rows(start: Array, size: int) -> Array:
            return lax.dynamic_slice_in_dim(self.transposed, start, size, 1).T

        return _sum_over_bands(self, rows, term, vectors, more)

    def partial_moments(self, weights: Array) -> Array:
        return jnp.stack(self.moments(weights))

    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        return parts[:, 0].sum(axis=0), norm(parts[:, 1].T)


class RowMajor(Design):
    """A dense matrix as it stands: X where a copy would cost too much, or a few of its columns.

    An `origin` (D,) is subtracted from a band of rows at a time, so that no product loses digits to it.
    """

    has_bands = True

    matrix: Array
    origin: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def laid_out(self) -> Design:
        if not hardware().shares_memory:
            return self
        return Dense((self.matrix if self.origin is None else self.matrix - self.origin).T)

    def multiply(self, coef: Array, mean: Array) -> Array:
        if (origin := self.origin) is None:
            return apply_rows(self.matrix, coef)
        products = map_blocks(lambda rows: inner(rows - origin, coef), self.matrix, _band_size(self))
        return jnp.moveaxis(products, 0, -1)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        if self.origin is None:
            return matmul(vectors, self.matrix)
        return self.sum_over_rows(matmul, vectors)

    def columns(self, index: Array, mean: Array) -> Array:
        columns = jnp.moveaxis(self.matrix[:, index], 0, -1)
        return columns if self.origin is None else columns - self.origin[index][..., None]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        def sums(weights: Array, rows: Array) -> Array:
            return jnp.stack([matmul(weights, terms) for terms in (rows, *banded_squares(rows))], axis=-1)

        totals = self.sum_over_rows(sums, weights)
        return totals[:, 0], banded_root(totals[:, 1:])

    def sum_over_rows(self, term: Callable[..., Array], vectors: Array, *more: Any) -> Array:
        def rows(start: Array, size: int) -> Array:
            band = lax.dynamic_slice_in_dim(self.matrix, start, size)
            return band if self.origin is None else band - self.origin

        return _sum_over_bands(self, rows, term, vectors, more)


def _band_size(design: Design) -> int:
    return min(design.shape[0], max(1, hardware().dense_block // design.shape[1]))


def _sum_over_bands(
    design: Design, rows: Callable[[Array, int], Array], term: Callable[..., Array], vectors: Array, more: Any
) -> Array:
    total, size = design.shape[0], _band_size(design)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def of_band(band: Any) -> Array:
        start = jnp.minimum(band * size, total - size)  # The last band overlaps the one before it.
        unseen = start + jnp.arange(size) >= band * size
        return term(lax.dynamic_slice_in_dim(vectors, start, size, -1) * unseen, rows(start, size), *more)

    shape = jax.eval_shape(of_band, 0)
    bands = -(-total // size)
    return lax.fori_loop(0, bands, lambda band, sums: sums + of_band(band), jnp.zeros_like(shape))


class OnHost(Design):
    """A long NumPy matrix. It is placed when first needed, which is never if only its moments are."""

    kind, has_bands = "dense", True

    matrix: Any
    origin: Any  # (D,) in float64.
    padded: tuple[int, int] = static()
    precision: Any = static()
    place: Callable[[], Design] = static()
    rows: Any = None  # If given, `sum_over_rows` takes vectors for these rows alone.

    @property
    def shape(self) -> tuple[int, int]:
        return self.padded

    @property
    def dtype(self) -> np.dtype:
        return self.precision

    def laid_out(self) -> Design:
        return self.place().laid_out()

    def sum_over_rows(self, term: Callable[..., Any], vectors: Any, *more: Any) -> Any:
        """In NumPy, without the padding. The bands' terms are added in float64."""
        rows, size = np.flatnonzero(vectors[0]), max(HOST_BAND // self.shape[1], 2 * self.shape[1])
        origin = self.origin.astype(np.promote_types(self.matrix.dtype, self.dtype))

        def of_band(index: Any) -> np.ndarray:
            own = index if self.rows is None else self.rows[index]
            band = (self.matrix[_as_run(own)] - origin).astype(self.dtype, copy=False)
            return np.asarray(term(vectors[:, _as_run(index)], band, *more), float)

        return sum(map(of_band, np.split(rows, range(size, len(rows), size))))

    def multiply(self, coef: Array, mean: Array) -> Array:
        return self.laid_out().multiply(coef, mean)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return self.laid_out().correlate(vectors, mean)

    def columns(self, index: Array, mean: Array) -> Array:
        return self.laid_out().columns(index, mean)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self.laid_out().moments(weights)


def _as_run(index: np.ndarray) -> Any:
    """A rising index as a slice, if it is one."""
    return slice(index[0], index[-1] + 1) if index[-1] - index[0] < len(index) else index


def _moments(transposed: Array, weights: Array) -> tuple[Array, Array]:
    def of_block(block: Array) -> tuple[Array, Array]:
        sums = jnp.stack([inner(squares, weights) for squares in banded_squares(block)], axis=-1)
        return inner(block, weights), banded_root(sums)

    return map_blocks(of_block, transposed, max(1, hardware().dense_block // len(weights)))


@jax.custom_jvp
def _quick_moments(transposed: Array, weights: Array) -> tuple[Array, Array]:
    """The same at half the cost, unless some column's squares are out of range."""
    least = float(jnp.finfo(transposed.dtype).tiny) ** 0.6  # It keeps a tiny column from passing for zeros.

    def of_block(block: Array) -> tuple[Array, Array]:
        squares = jnp.where(block != 0, jnp.maximum(block**2, least), 0)
        return inner(block, weights), jnp.sqrt(inner(squares, weights))

    mean, magnitude = map_blocks(of_block, transposed, max(1, hardware().dense_block // len(weights)))
    in_range = (magnitude == 0) | ((magnitude > least**0.3) & (magnitude < jnp.inf))
    return once(~in_range.all(), lambda: _moments(transposed, weights), (mean, magnitude))


@_quick_moments.defjvp
def _change_in_moments(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Any, Any]:
    return _quick_moments(*primals), jax.jvp(_moments, primals, tangents)[1]


def dense_design(
    X: Any,
    dtype: DTypeLike,
    anchors: Any | None,
    shape: tuple[int, int],
    absent: Any = (),
    long: bool = False,
) -> tuple[Design, Any]:
    """Put X on the device, padded to `shape`, with the `origin` (D,) that was subtracted from its rows.

    Centring only inside products would lose every digit of a float32 column such as a date. So the origin
    is a typical value of each column, its median over the three rows `anchors`, and it is subtracted
    before any rounding to `dtype`. With no anchors the origin is zero. Rows that are `absent` from every
    fit need not be in the range of `dtype`. A `long` X, which may become its moments, is not copied yet.
    """
    as_it_stands = not hardware().shares_memory and X.size >= hardware().cached_entries
    # A small X may be one of a stack, each of which is best copied in its turn, within the cache.
    put_off = hardware().shares_memory and is_traced(X) and (X.size < hardware().cached_entries or long)
    if isinstance(X, Array) and X.dtype == dtype and (as_it_stands or put_off):
        return _in_place(X, anchors)
    if long and hardware().shares_memory and not tracing():
        X, anchors = jax.device_get((X, anchors))  # This copies nothing.
    if isinstance(X, Array) or isinstance(anchors, Array):
        transposed, origin = _shift(X, anchors, np.dtype(dtype), shape)
        return Dense(transposed), origin
    typical = typical_row(X, anchors)
    place = functools.partial(_from_host, X, typical, dtype, shape, absent, as_it_stands)
    design = (
        OnHost(X, typical, shape, np.dtype(dtype), functools.cache(place))
        if long and not tracing()
        else place()
    )
    return design, pad_to(typical, shape[1:])


def typical_row(X: np.ndarray, anchors: Any | None) -> np.ndarray:
    return np.zeros(X.shape[1]) if anchors is None else np.median(X[anchors].astype(np.float64), axis=0)


def _from_host(
    X: np.ndarray,
    origin: np.ndarray,
    dtype: DTypeLike,
    shape: tuple[int, int],
    absent: Any,
    as_it_stands: bool,
) -> Design:
    by_rows = as_it_stands and not X.flags.f_contiguous
    shifted = aligned_empty(shape, dtype) if by_rows else aligned_empty(shape[::-1], dtype).T
    _shift_on_host(X, origin, shifted)
    if len(absent) and X.dtype.itemsize > shifted.dtype.itemsize:
        shifted[absent, : X.shape[1]] = np.where(np.isfinite(X[absent]), 0, np.nan)
    return RowMajor(jax.device_put(shifted)) if by_rows else Dense(jax.device_put(shifted.T))


def _in_place(X: Array, anchors: Any | None) -> tuple[Design, Any]:
    """X with no copy. Subtracting the origin slows each product, so one that is known to be small stays."""
    if anchors is not None:
        origin, needed = _origin_of(X, anchors)
        if is_traced(needed) or needed:
            return RowMajor(X, origin), origin
    return RowMajor(X), np.zeros(X.shape[1], X.dtype)


@kernel()
def _origin_of(X: Array, anchors: Array) -> tuple[Array, Array]:
    """The origin, and whether in some column it dwarfs the deviations of a sample of rows."""
    origin = median_row(X[anchors])
    deviations = jnp.abs(X[(anchors[:, None] + jnp.arange(64)).ravel() % len(X)] - origin)
    # Capped, so that a far-off row of weight 0 cannot hide an offset.
    typical = jnp.minimum(deviations, jnp.abs(origin)).mean(axis=0)
    return origin, jnp.any(~(jnp.abs(origin) <= 8 * typical))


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


def _shift_on_host(X: np.ndarray, origin: np.ndarray, padded: np.ndarray) -> None:
    """Write `X - origin` and its padding, as the only copy of X."""
    shifted, origin = padded[: len(X), : X.shape[1]], origin.astype(np.promote_types(X.dtype, padded.dtype))
    band = len(X) if X.flags.f_contiguous else 128  # Transposing a band of rows at a time stays in the cache.
    with np.errstate(invalid="ignore", over="ignore"):  # Values that are not finite become a status.
        for row in range(0, len(X), band):
            rows = slice(row, row + band)
            np.subtract(X[rows].T, origin[:, None], out=shifted[rows].T, casting="same_kind")
    padded[len(X) :], padded[:, X.shape[1] :] = 0, 0
