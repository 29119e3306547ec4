"""Two bits a call or a byte a dosage, decoded a block of variants at a time inside every operation.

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

from sparsejax.core.designs.base import Design, Divisible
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

    def multiply(self, coef: Array, mean: Array) -> Array:
        def add(totals: Planes, start: Array, fresh: Array) -> Planes:
            part = fresh * self._slice(coef, start, -1)
            for factor, planes in self._terms(mean, start):
                totals = [total + matmul(factor * part, x) for total, x in zip(totals, planes, strict=True)]
            return totals

        zeros = jnp.zeros((*coef.shape[:-1], self.calls.shape[1]), self.dtype)
        return _interleave(self._fold(add, [zeros] * self.coding.per_byte))

    def correlate(self, vectors: Array, mean: Array) -> Array:
        parts = self._split(vectors)

        def of_block(start: Array) -> Any:
            return sum(factor * _inner(planes, parts) for factor, planes in self._terms(mean, start))

        return self._map(of_block, vectors.shape[:-1])

    def columns(self, index: Array, mean: Array) -> Array:
        codes = (self.calls[index].astype(jnp.int32)[..., None] >> self.coding.shifts) & self.coding.missing
        return self._values(lax.collapse(codes, codes.ndim - 2), self.origin[index], mean[index][..., None])

    def partial_moments(self, weights: Array) -> Array:
        parts, total = self._split(weights), jnp.sum(weights)

        def of_block(start: Array) -> Array:
            values, missing = self._block(start)
            everyone = jnp.full(self._block_size, total)
            called = _inner([1 - x for x in missing], parts) if self.has_missing else everyone
            return jnp.stack([_inner(values, parts), _inner([x**2 for x in values], parts), called, everyone])

        return self._map(of_block, (4,))

    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        sums, squares, called, everyone = parts.sum(axis=0)
        mean = divide(sums, called)
        return mean, root(squares + (everyone - called) * mean**2)

    @property
    def _block_size(self) -> int:
        """On a CPU, a decoded plane of this many variants stays in the cache."""
        rows, features = self.shape
        return min(features, max(16, hardware().packed_block // rows))

    def _split(self, vectors: Array) -> Planes:
        return [vectors[..., k :: self.coding.per_byte] for k in range(self.coding.per_byte)]

    def _slice(self, array: Array, start: Array, axis: int = 0) -> Array:
        return lax.dynamic_slice_in_dim(array, start, self._block_size, axis)

    def _values(self, codes: Array, origin: Array, fill: Any) -> Array:
        # The origin goes first, so that a variant which never varies is exactly 0.
        values = (codes.astype(self.dtype) - self.coding.steps * origin[..., None]) / self.coding.steps
        return jnp.where(codes == self.coding.missing, fill, values) if self.has_missing else values

    def _block(self, start: Array, fill: Any = 0) -> tuple[Planes, Planes]:
        """The values, with `fill` for a missing call, and the indicator of those."""
        calls, origin = self._slice(self.calls, start).astype(jnp.int32), self._slice(self.origin, start)
        planes = [(calls >> shift) & self.coding.missing for shift in self.coding.shifts.tolist()]
        missing = [(codes == self.coding.missing).astype(self.dtype) for codes in planes]
        return [self._values(codes, origin, fill) for codes in planes], missing

    def _terms(self, mean: Array, start: Array) -> list[tuple[Any, Planes]]:
        """A block with its missing calls filled in, as a sum of matrices with a factor for each variant."""
        mean = self._slice(mean, start)
        if self.one_mean or not self.has_missing:
            return [(1, self._block(start, mean[:, None])[0])]
        return list(zip((1, mean), self._block(start), strict=True))

    def _fold(self, step: Callable[[Any, Array, Array], Any], state: Any) -> Any:
        """Pass `state` through `step(state, start, fresh)` for each block of variants.

        The last block overlaps the one before it, and `fresh` is false for the variants that it repeats.
        """
        size, features = self._block_size, self.shape[1]

        # Reverse mode would otherwise keep every decoded block, which is the dense matrix.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def visit(block: Array, state: Any) -> Any:
            start = jnp.minimum(block * size, features - size)
            return step(state, start, start + jnp.arange(size) >= block * size)

        return lax.fori_loop(0, -(-features // size), visit, state)

    def _map(self, function: Callable[[Array], Array], leading: tuple[int, ...]) -> Array:
        def fill(out: Array, start: Array, _: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(out, jnp.moveaxis(function(start), -1, 0), start, 0)

        return jnp.moveaxis(self._fold(fill, jnp.zeros((self.shape[1], *leading), self.dtype)), 0, -1)


def _interleave(planes: Planes) -> Array:
    return lax.collapse(jnp.stack(planes, axis=-1), planes[0].ndim - 1)


def _inner(block: Planes, vectors: Planes) -> Array:
    products = functools.reduce(jnp.add, map(inner, block, vectors))
    return jnp.moveaxis(products, 0, -1)


class Cohort(Design):
    """Calls, cut or padded to the design's shape, with any covariates after the last variant."""

    kind, fills = "packed", True

    calls: Design  # Zeros after the last variant.
    covariates: Design | None
    variants: Any  # Not static, so that cohorts of nearly the same shape share their programs.
    samples: int = static()
    features: int = static()
    means: Array | None = None  # (P, D), all alike. If given, they replace the operations' `mean`.

    def with_common_mean(self, means: Array) -> "Cohort":
        """This halves the cost of missing calls."""

        def tell(packed: Packed) -> Packed:
            return packed._replace(one_mean=packed.has_missing)

        calls = jax.tree.map(tell, self.calls, is_leaf=lambda node: isinstance(node, Packed))
        unchanged = len({jax.tree.structure(calls), jax.tree.structure(self.calls)}) == 1
        return self if unchanged else self._replace(calls=calls, means=means)

    def brief_columns(self, index: Array, mean: Array) -> tuple[Design | None, Array]:
        """They stay packed, since decoding into the order of the samples is several times slower."""
        if not isinstance(calls := self.calls, Packed):
            return None, mean[index]
        own = jnp.minimum(index, calls.shape[1] - 1)
        calls = calls._replace(calls=calls.calls[own], origin=calls.origin[own])
        means = None if self.means is None else self.means[:1, index]
        return Cohort(calls, None, len(index), self.samples, len(index), means), mean[index]

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples, self.features

    @property
    def dtype(self) -> np.dtype:
        return self.calls.dtype

    def multiply(self, coef: Array, mean: Array) -> Array:
        product = self.calls.multiply(self._of_calls(coef), self._fill(mean))[..., : self.samples]
        if self.covariates is None:
            return product
        return product + self.covariates.multiply(inner(coef, self._places(self.covariates.shape[1])), mean)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        products = self.calls.correlate(_pad(vectors, self.calls.shape[0]), self._fill(mean))
        of_covariates = None if self.covariates is None else self.covariates.correlate(vectors, mean)
        return self._join(products, of_covariates)

    def columns(self, index: Array, mean: Array) -> Array:
        index = jnp.asarray(index)
        calls = self.calls.columns(jnp.minimum(index, self.calls.shape[1] - 1), self._fill(mean))
        if self.covariates is None:
            return calls[..., : self.samples]
        own = (index >= self.variants) & (index < self.variants + self.covariates.shape[1])
        covariates = self.covariates.columns(jnp.maximum(index - self.variants, 0), mean)
        return jnp.where(own[..., None], covariates, calls[..., : self.samples])

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean, magnitude = self.calls.moments(_pad(weights, self.calls.shape[0]))
        more = (None, None) if self.covariates is None else self.covariates.moments(weights)
        return self._join(mean, more[0]), self._join(magnitude, more[1])

    def _fill(self, mean: Array) -> Array:
        return self._of_calls(mean if self.means is None else self.means[0])

    def _of_calls(self, values: Array) -> Array:
        return _pad(values, self.calls.shape[1])

    def _join(self, calls: Array, covariates: Array | None) -> Array:
        calls = _pad(calls, self.features)
        return calls if covariates is None else calls + matmul(covariates, self._places(covariates.shape[-1]))

    def _places(self, count: int) -> Array:
        """(C, D) one-hot. A dynamic slice would do, but its derivative is not well typed on a mesh."""
        return (jnp.arange(self.features) == self.variants + jnp.arange(count)[:, None]).astype(self.dtype)


def _pad(vectors: Array, length: int) -> Array:
    """Cut or extend the last axis."""
    vectors = vectors[..., :length]
    return jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, length - vectors.shape[-1])])
