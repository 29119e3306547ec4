"""An X that stays on the host or on disk. Each operation visits it a block at a time, for all lanes at once.

A block is an ordinary design, so every method takes such an X. The plan keeps the passes few.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design, Divisible
from sparsejax.core.designs.dense import Dense, RowMajor
from sparsejax.core.designs.stream import Stamp, Stream
from sparsejax.core.device.hardware import hardware
from sparsejax.core.device.memory import device_bytes, streamed_block
from sparsejax.core.lanes import in_any_lane
from sparsejax.core.linalg import map_blocks
from sparsejax.core.pytree import static


class Streamed(Divisible):
    """The columns are the rows of a `Stream`."""

    is_streamed = True

    handle: Any
    places: Array  # (D,) each column's row in the stream, or −1 for a column of zeros.
    template: Divisible  # The design of all columns, but that its first array is (D, 0).
    rows: int = static()
    width: int = static()  # Of the stream.
    callback: Callable[..., Any] = static()  # A program that holds one is not cached on disk.

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.template.kind

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.places)

    @property
    def dtype(self) -> np.dtype:
        return self.template.dtype

    def subset(self, index: Array, following: Array | None = None) -> Divisible:
        (empty, *rest), structure = jax.tree.flatten(self.template)
        places, ahead = (
            jnp.take(self.places, at, fill_value=-1)
            for at in (index, index[:0] if following is None else following)
        )
        read = functools.partial(_fetch, self, self.width, empty.dtype)
        is_one_block = len(index) <= self._size
        values = (
            read(places, ahead)
            if is_one_block
            else map_blocks(lambda at: read(at, at[:0]), places, self._size)
        )
        return jax.tree.unflatten(
            structure, [values, *(jnp.take(leaf, index, fill_value=0) for leaf in rest)]
        )

    def multiply(self, coef: Array, mean: Array) -> Array:
        return _multiply_used(self, coef, mean)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return self._by_column(lambda block, index: block.correlate(vectors, _at(mean, index)))

    def relate(self, vectors: Array, factors: Array, mean: Array) -> Array:
        def add(total: Array, blocks: tuple[Array, Array]) -> tuple[Array, None]:
            return total + self.subset(*blocks).relate(
                vectors, *(_at(x, blocks[0]) for x in (factors, mean))
            ), None

        blocks = _blocks(jnp.arange(len(factors)), len(factors), self._size)
        return lax.scan(_forgetting(add), jnp.zeros_like(vectors), blocks)[0]

    def columns(self, index: Array, mean: Array) -> Array:
        flat = jnp.ravel(index).clip(max=len(self.places) - 1)
        columns = self.subset(flat).columns(jnp.arange(len(flat)), mean[flat])
        return columns.reshape(*jnp.shape(index), self.rows)

    def partial_moments(self, weights: Array) -> Array:
        return self._by_column(lambda block, _: block.partial_moments(weights))

    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        return self.template.merge_moments(parts)

    @property
    def _size(self) -> int:
        return _block_size(len(self.places), self.width * jax.tree.leaves(self.template)[0].dtype.itemsize)

    def _by_column(self, function: Callable[[Divisible, Array], Array]) -> Array:
        def visit(blocks: tuple[Array, Array]) -> Array:
            return function(self.subset(*blocks), blocks[0])

        features = len(self.places)
        parts = lax.map(_forgetting(visit), _blocks(jnp.arange(features), features, self._size))
        return lax.collapse(jnp.moveaxis(parts, 0, -2), parts.ndim - 2)[..., :features]

    def _multiply(self, coef: Array, mean: Array, used: Array) -> Array:
        """From the columns that are `used` (D,) alone."""

        def add(total: Array, index: Array, following: Array) -> Array:
            return total + self.subset(index, following).multiply(_at(coef, index), _at(mean, index))

        def visit(total: Array, blocks: tuple[Array, Array]) -> tuple[Array, None]:
            return lax.cond(blocks[0][0] < len(used), add, lambda total, *_: total, total, *blocks), None

        order = jnp.sort(jnp.where(used, jnp.arange(len(used)), len(used)))
        zeros = jnp.zeros((*coef.shape[:-1], self.rows), self.dtype)
        return lax.scan(_forgetting(visit), zeros, _blocks(order, len(used), self._size))[0]


@jax.custom_jvp
def _multiply_used(design: Streamed, coef: Array, mean: Array) -> Array:
    """Only the columns that some lane uses are read, so a sparse model costs no pass."""
    return design._multiply(coef, mean, in_any_lane((coef != 0).reshape(-1, coef.shape[-1]).any(axis=0)))


@_multiply_used.defjvp
def _change_in_product(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    design, everything = primals[0], jnp.ones(primals[0].shape[1], bool)
    return jax.jvp(functools.partial(design._multiply, used=everything), primals[1:], tangents[1:])


class StreamedRows(Design):
    """A dense X whose rows are those of a `Stream`. Gathering columns then touches every row."""

    kind, is_streamed, has_bands = "dense", True, True

    handle: Any
    extent: tuple[int, int] = static()
    precision: Any = static()
    callback: Callable[..., Any] = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.extent

    @property
    def dtype(self) -> np.dtype:
        return self.precision

    def multiply(self, coef: Array, mean: Array) -> Array:
        parts = lax.map(_forgetting(lambda bands: self._band(*bands).multiply(coef, mean)), self._bands)
        return lax.collapse(jnp.moveaxis(parts, 0, -2), parts.ndim - 2)[..., : self.shape[0]]

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return self._sum(lambda band, index: band.correlate(_at(vectors, index), mean))

    def columns(self, index: Array, mean: Array) -> Array:
        index = jnp.asarray(index).clip(max=self.shape[1] - 1)
        return _fetch(self, self.shape[0], self.dtype, index, jnp.ravel(index)[:0], across=True)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return RowMajor.moments(self, weights)  # type: ignore[arg-type]

    def sum_over_rows(self, term: Callable[..., Array], vectors: Array, *more: Any) -> Array:
        return self._sum(lambda band, index: band.sum_over_rows(term, _at(vectors, index), *more))

    @property
    def _bands(self) -> tuple[Array, Array]:
        rows, features = self.shape
        return _blocks(jnp.arange(rows), rows, _block_size(rows, features * self.dtype.itemsize))

    def _band(self, *bands: Array) -> RowMajor:
        index, following = (jnp.where(at < self.shape[0], at, -1) for at in bands)
        return RowMajor(_fetch(self, self.shape[1], self.dtype, index, following))

    def _sum(self, term: Callable[[RowMajor, Array], Array]) -> Array:
        of_band = _forgetting(lambda bands: term(self._band(*bands), bands[0]))
        zeros = jnp.zeros_like(jax.eval_shape(of_band, [part[0] for part in self._bands]))
        return lax.scan(lambda total, bands: (total + of_band(bands), None), zeros, self._bands)[0]


class ArrayStream(Stream):
    """A NumPy matrix or memory map less its `origin`. It is read by rows or by columns, as it is stored."""

    def __init__(self, X: np.ndarray, origin: np.ndarray, dtype: Any) -> None:
        super().__init__()
        self._X, self._dtype, self._origin = X, dtype, origin.astype(np.promote_types(X.dtype, dtype))
        self.by_columns = X.strides[0] < X.strides[1]
        mapped: Any = X
        while mapped is not None and not isinstance(mapped, np.memmap):
            mapped = getattr(mapped, "base", None)
        self._stamp = Stamp(mapped.filename) if mapped is not None and mapped.filename else None

    def design(self) -> Design:
        (rows, features), handle = self._X.shape, self.handle()
        if not self.by_columns:
            return StreamedRows(handle, (rows, features), np.dtype(self._dtype), self.callback())
        places, empty = jax.device_put(
            (np.arange(features, dtype=np.int32), np.zeros((features, 0), self._dtype))
        )
        return Streamed(handle, places, Dense(empty), rows, rows, self.callback())

    def read(self, index: np.ndarray) -> np.ndarray:
        return self.across(index) if self.by_columns else self._shifted(_as_slice(index), slice(None))

    def across(self, index: np.ndarray) -> np.ndarray:
        return self._shifted(slice(None), _as_slice(index)).T

    def _shifted(self, rows: Any, columns: Any) -> np.ndarray:
        if self._stamp:  # Touching a mapped file that has shrunk would end the process.
            self._stamp.check()
        with np.errstate(invalid="ignore", over="ignore"):  # Values that are not finite become a status.
            return np.asarray(self._X[rows, columns] - self._origin[columns], self._dtype)


def _as_slice(index: np.ndarray) -> Any:
    return slice(index[0], index[-1] + 1) if len(index) and (np.diff(index) == 1).all() else index


def _fetch(
    design: Any, width: int, dtype: Any, index: Array, following: Array, across: bool = False
) -> Array:
    shape, callback = jax.ShapeDtypeStruct((*index.shape, width), dtype), design.callback
    callback = functools.partial(callback, across=True) if across else callback
    return jax.pure_callback(callback, shape, design.handle, index, following, vmap_method="expand_dims")


def _block_size(count: int, bytes_each: int) -> int:
    """That of the fewest equal blocks."""
    most = max(1, streamed_block(hardware(), device_bytes()) // bytes_each)
    return -(-count // -(-count // most))


def _blocks(order: Array, padding: int, size: int) -> tuple[Array, Array]:
    """(blocks, size) twice: each block, and the one that follows it."""
    order = jnp.pad(order.astype(jnp.int32), (0, -len(order) % size + size), constant_values=padding)
    return order.reshape(-1, size)[:-1], order.reshape(-1, size)[1:]


def _at(values: Array, index: Array) -> Array:
    return jnp.take(values, index, axis=-1, fill_value=0)


# Reverse mode would otherwise keep every block.
_forgetting = functools.partial(jax.checkpoint, prevent_cse=False)
