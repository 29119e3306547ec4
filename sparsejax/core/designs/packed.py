"""Two bits a call or a byte a dosage, decoded a tile at a time inside every operation.

A byte of calls holds four consecutive samples of one variant, the first in its lowest bits. The codes 0, 1
and 2 are allele counts, and 3 is a missing call. Decoding into sample order is several times slower than
decoding each pair of bits in turn, so a product is one with each such plane, and it is the vectors that are
rearranged. A dosage's byte is 127 times its value, or 255 if it is missing, and there is one plane.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Divisible
from sparsejax.core.designs.integers import integer_inner
from sparsejax.core.device.hardware import hardware
from sparsejax.core.linalg import divide, inner, matmul, root
from sparsejax.core.pytree import static

Planes = list[Array]  # Of calls, plane k holds the samples k, k + 4, k + 8 and so on.


@dataclasses.dataclass(frozen=True)
class Coding:
    """How values from 0 to 2 are held in bytes. Unpacked, they are (variants, samples), and −1 if missing."""

    bits: int
    steps: int  # Codes for one copy of the allele.

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def missing(self) -> int:
        return 2**self.bits - 1

    @property
    def shifts(self) -> np.ndarray:
        return np.arange(0, 8, self.bits, dtype=np.int32)

    def pack(self, values: np.ndarray) -> np.ndarray:
        """Any negative value is missing. The padding is zeros."""
        if self.per_byte == 1:
            rounded = np.rint(values * np.float32(self.steps))
            return np.where(values < 0, self.missing, rounded).astype(np.uint8)
        codes = np.zeros((len(values), values.shape[1] + -values.shape[1] % self.per_byte), np.uint8)
        unsigned = values.astype(np.int8, copy=False).view(np.uint8)
        np.minimum(unsigned, self.missing, out=codes[:, : values.shape[1]])
        # One multiplication moves the low bits of four bytes into the top byte.
        return ((codes.view("<u4") * np.uint32(0x01041040)) >> 24).astype(np.uint8)

    def unpack(self, packed: np.ndarray, samples: int) -> np.ndarray:
        """The inverse of `pack`: int8 calls, or float32 dosages."""
        codes = (np.arange(256)[:, None] >> self.shifts) & self.missing
        dtype = np.float32 if self.steps > 1 else np.int8
        table = np.where(codes == self.missing, -1, codes / self.steps).astype(dtype).view(np.uint32)[:, 0]
        return np.ascontiguousarray(table[packed]).view(dtype)[:, :samples]

    def any_missing(self, packed: np.ndarray) -> bool:
        return bool((packed == self.missing if self.per_byte == 1 else packed & (packed >> 1) & 0x55).any())


CALLS, DOSAGES = Coding(2, 1), Coding(8, 127)


class Packed(Divisible):
    """Calls less their variant's `origin`.

    The means that fill in missing calls may differ between the problems of a batch. Decoding them in would
    repeat the decoding for each, so unless there is just `one_mean` they enter through a second product, with
    the indicator of being missing.
    """

    calls: Array  # (D, N / 4) bytes, or (D, N) of dosages.
    origin: Array  # (D,)
    has_missing: bool = static()
    coding: Coding = static(default=CALLS)
    one_mean: bool = static(default=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.coding.per_byte * self.calls.shape[1], self.calls.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.origin.dtype

    @property
    def entry_bytes(self) -> float:
        return 1 / self.coding.per_byte

    def multiply(self, coef: Array, mean: Array) -> Array:
        def write(products: Array, byte: Array, _: Array) -> Array:
            def add(totals: Planes, start: Array, fresh: Array) -> Planes:
                part = fresh * self._slice(coef, start, -1)
                for factor, planes in self._terms(mean, start, byte):
                    totals = [
                        total + _times(factor * part, x) for total, x in zip(totals, planes, strict=True)
                    ]
                return totals

            zeros = jnp.zeros((*coef.shape[:-1], self._band_size), self.dtype)
            band = _interleave(_fold(add, [zeros] * self.coding.per_byte, self._block_size, self.shape[1]))
            return lax.dynamic_update_slice_in_dim(products, band, self.coding.per_byte * byte, -1)

        zeros = jnp.zeros((*coef.shape[:-1], self.shape[0]), self.dtype)
        return _fold(write, zeros, self._band_size, self.calls.shape[1])

    def correlate(self, vectors: Array, mean: Array) -> Array:
        def of_tile(start: Array, byte: Array, parts: Planes) -> Any:
            return sum(factor * _inner(planes, parts) for factor, planes in self._terms(mean, start, byte))

        return self._sum(of_tile, vectors, vectors.shape[:-1])

    def columns(self, index: Array, mean: Array) -> Array:
        codes = (self.calls[index].astype(jnp.int32)[..., None] >> self.coding.shifts) & self.coding.missing
        return self._values(lax.collapse(codes, codes.ndim - 2), self.origin[index], mean[index][..., None])

    def partial_moments(self, weights: Array) -> Array:
        def of_tile(start: Array, byte: Array, parts: Planes) -> Array:
            values, missing = self._tile(start, byte)
            everyone = jnp.full(self._block_size, jnp.sum(jnp.stack(parts)))
            called = _inner([1 - x for x in missing], parts) if self.has_missing else everyone
            return jnp.stack([_inner(values, parts), _inner([x**2 for x in values], parts), called, everyone])

        return self._sum(of_tile, weights, (4,))

    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        sums, squares, called, everyone = parts.sum(axis=0)
        mean = divide(sums, called)
        return mean, root(squares + (everyone - called) * mean**2)

    @property
    def _in_integers(self) -> bool:
        """Whether tiles are decoded to a byte a call. Calls less their origin are whole numbers."""
        return hardware().integer_products and self.coding == CALLS and self.dtype == np.float32

    @property
    def _band_size(self) -> int:
        """In bytes. On a CPU, the lanes' vectors for so many samples stay in the cache."""
        width = self.calls.shape[1]
        return -(-width // max(1, round(width * self.coding.per_byte / hardware().packed_band)))

    @property
    def _block_size(self) -> int:
        """So does a decoded plane of this many variants."""
        size = hardware().packed_block // (self.coding.per_byte * self._band_size)
        # cuBLAS wants sides of bytes that are multiples of 4, and padding them would take a copy.
        return min(self.shape[1], max(16, 4 * size if self._in_integers else size))

    def _slice(self, array: Array, start: Array, axis: int = 0) -> Array:
        return lax.dynamic_slice_in_dim(array, start, self._block_size, axis)

    def _values(self, codes: Array, origin: Array, fill: Any) -> Array:
        # The origin goes first, so that a variant which never varies is exactly 0.
        values = (codes.astype(self.dtype) - self.coding.steps * origin[..., None]) / self.coding.steps
        return jnp.where(codes == self.coding.missing, fill, values) if self.has_missing else values

    def _tile(self, start: Array, byte: Array, fill: Any = 0) -> tuple[Planes, Planes]:
        """A block's values in a band, with `fill` for a missing call; and the indicator of those."""
        calls = lax.dynamic_slice(self.calls, (start, byte), (self._block_size, self._band_size))
        calls, origin = calls.astype(jnp.int32), self._slice(self.origin, start)
        planes = [(calls >> shift) & self.coding.missing for shift in self.coding.shifts.tolist()]
        dtype = np.dtype(np.int8) if self._in_integers else self.dtype
        missing = [(codes == self.coding.missing).astype(dtype) for codes in planes]
        return [self._values(codes, origin, fill).astype(dtype) for codes in planes], missing

    def _terms(self, mean: Array, start: Array, byte: Array) -> list[tuple[Any, Planes]]:
        """A tile with its missing calls filled in, as a sum of matrices with a factor for each variant."""
        mean = self._slice(mean, start)
        if (self.one_mean and not self._in_integers) or not self.has_missing:
            return [(1, self._tile(start, byte, mean[:, None])[0])]
        return list(zip((1, mean), self._tile(start, byte), strict=True))

    def _sum(self, of_tile: Callable[..., Array], vectors: Array, leading: tuple[int, ...]) -> Array:
        """(*leading, D) the sum over bands of `of_tile(start, byte, the planes of the vectors there)`."""
        count, features = self.coding.per_byte, self.shape[1]

        def add(total: Array, byte: Array, fresh: Array) -> Array:
            band = lax.dynamic_slice_in_dim(vectors, count * byte, count * self._band_size, -1)
            parts = [jnp.where(fresh, band[..., k::count], 0) for k in range(count)]

            def fill(out: Array, start: Array, _: Array) -> Array:
                return lax.dynamic_update_slice_in_dim(
                    out, jnp.moveaxis(of_tile(start, byte, parts), -1, 0), start, 0
                )

            return total + _fold(fill, jnp.zeros_like(total), self._block_size, features)

        zeros = jnp.zeros((features, *leading), self.dtype)
        return jnp.moveaxis(_fold(add, zeros, self._band_size, self.calls.shape[1]), 0, -1)


def _fold(step: Callable[[Any, Any, Any], Any], state: Any, size: int, length: int) -> Any:
    """Pass `state` through `step(state, start, fresh)` for each piece of this `size`.

    The last piece overlaps the one before it, and `fresh` is false for what it repeats.
    """
    if size == length:
        return step(state, jnp.int32(0), np.True_)

    # Reverse mode would otherwise keep every decoded tile, which is the dense matrix.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def visit(piece: Array, state: Any) -> Any:
        start = jnp.minimum(piece * size, length - size).astype(jnp.int32)
        return step(state, start, start + jnp.arange(size) >= piece * size)

    return lax.fori_loop(0, -(-length // size), visit, state)


def _interleave(planes: Planes) -> Array:
    return lax.collapse(jnp.stack(planes, axis=-1), planes[0].ndim - 1)


def _inner(block: Planes, vectors: Planes) -> Array:
    products = functools.reduce(
        jnp.add, map(integer_inner if block[0].dtype == np.int8 else inner, block, vectors)
    )
    return jnp.moveaxis(products, 0, -1)


def _times(coef: Array, plane: Array) -> Array:
    return _inner([plane.T], [coef]) if plane.dtype == np.int8 else matmul(coef, plane)
