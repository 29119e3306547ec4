"""Genotype calls at two bits each, decoded a block of variants at a time inside every operation.

A byte holds four consecutive samples of one variant, the first in its lowest bits. The codes 0, 1 and 2 are
allele counts, and 3 is a missing call. Decoding into sample order is several times slower than decoding each
pair of bits in turn, so blocks stay in that order and the vectors, which are far smaller, are rearranged.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.compiling import on_cpu
from sparsejax.core.design import Dense, Design, Divisible
from sparsejax.core.linalg import divide, inner, matmul, root

MISSING = 3
PER_BYTE = 4


def pack(calls: np.ndarray) -> np.ndarray:
    """From int8 calls (variants, samples), negative where missing, to bytes. The padding is zeros."""
    codes = np.zeros((len(calls), calls.shape[1] + -calls.shape[1] % PER_BYTE), np.uint8)
    np.minimum(calls.view(np.uint8), MISSING, out=codes[:, : calls.shape[1]])
    # One multiplication moves the low bits of four bytes into the top byte.
    return ((codes.view("<u4") * np.uint32(0x01041040)) >> 24).astype(np.uint8)


def unpack(packed: np.ndarray, samples: int) -> np.ndarray:
    """The inverse of `pack`, with −1 for a missing call."""
    codes = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
    table = np.where(codes == MISSING, -1, codes).astype(np.int8).view(np.uint32)[:, 0]
    return np.ascontiguousarray(table[packed]).view(np.int8)[:, :samples]


def any_missing(packed: np.ndarray) -> bool:
    """Whether both bits of some call are set."""
    return bool((packed & (packed >> 1) & 0x55).any())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed(Divisible):
    """Calls less their variant's `origin`.

    The means that fill in missing calls may differ between the problems of a batch. Decoding them in would
    repeat the decoding for each, so unless there is just `one_mean` they enter through a second product, with
    the indicator of being missing.
    """

    calls: Array  # (D, N / 4) bytes.
    origin: Array  # (D,)
    has_missing: bool = dataclasses.field(metadata={"static": True})
    one_mean: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return PER_BYTE * self.calls.shape[1], self.calls.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.origin.dtype

    def multiply(self, coef: Array, mean: Array) -> Array:
        def add(total: Array, start: Any, size: int) -> Array:
            part = lax.dynamic_slice_in_dim(coef, start, size, -1)
            return total + sum(matmul(part * factor, term) for factor, term in self._terms(mean, start, size))

        return _by_sample(self._fold(add, jnp.zeros((*coef.shape[:-1], self.shape[0]), self.dtype)))

    def correlate(self, vectors: Array, mean: Array) -> Array:
        vectors = _by_bits(vectors)

        def of_block(start: Any, size: int) -> Any:
            terms = self._terms(mean, start, size)
            return sum(factor * jnp.moveaxis(inner(term, vectors), 0, -1) for factor, term in terms)

        return self._map(of_block, vectors.shape[:-1])

    def columns(self, index: Array, mean: Array) -> Array:
        return _by_sample(self._decode(self.calls[index], self.origin[index], mean[index][..., None])[0])

    def partial_moments(self, weights: Array) -> Array:
        weights = _by_bits(weights)
        total = jnp.sum(weights)

        def of_block(start: Any, size: int) -> Array:
            values, missing = self._block(start, size)
            everyone = jnp.full(size, total)
            called = inner(1 - missing, weights) if self.has_missing else everyone
            return jnp.stack([inner(values, weights), inner(values**2, weights), called, everyone])

        return self._map(of_block, (4,))

    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        sums, squares, called, everyone = parts.sum(axis=0)
        mean = divide(sums, called)
        return mean, root(squares + (everyone - called) * mean**2)

    def _decode(self, calls: Array, origin: Array, fill: Any) -> tuple[Array, Array]:
        """The values, with `fill` for a missing call, and the indicator of those, ordered by bits."""
        values, missing = [], []
        for shift in range(0, 8, 2):
            codes = (calls >> shift) & 3
            value = codes.astype(self.dtype) - origin[..., None]
            values.append(jnp.where(codes == MISSING, fill, value) if self.has_missing else value)
            missing.append((codes == MISSING).astype(self.dtype))
        return jnp.concatenate(values, axis=-1), jnp.concatenate(missing, axis=-1)

    def _block(self, start: Any, size: int, fill: Any = 0) -> tuple[Array, Array]:
        calls, origin = (lax.dynamic_slice_in_dim(x, start, size) for x in (self.calls, self.origin))
        return self._decode(calls, origin, fill)

    def _terms(self, mean: Array, start: Any, size: int) -> list[tuple[Any, Array]]:
        """A block with its missing calls filled in, as a sum of matrices with a factor for each variant."""
        mean = lax.dynamic_slice_in_dim(mean, start, size)
        if self.one_mean or not self.has_missing:
            return [(1, self._block(start, size, mean[:, None])[0])]
        return list(zip((1, mean), self._block(start, size), strict=True))

    def _fold(self, step: Callable[[Array, Any, int], Array], state: Array) -> Array:
        """Pass `state` through `step(state, start, size)` for each block of variants."""
        rows, features = self.shape
        size = min(features, max(16, (2**20 if on_cpu() else 2**26) // rows))
        # Reverse mode would otherwise keep every decoded block, which is the dense matrix.
        step = jax.checkpoint(step, prevent_cse=False, static_argnums=(2,))
        blocks, rest = divmod(features, size)
        state = lax.fori_loop(0, blocks, lambda block, state: step(state, block * size, size), state)
        return step(state, blocks * size, rest) if rest else state

    def _map(self, function: Callable[[Any, int], Array], leading: tuple[int, ...]) -> Array:
        def fill(out: Array, start: Any, size: int) -> Array:
            return lax.dynamic_update_slice_in_dim(out, function(start, size), start, -1)

        return self._fold(fill, jnp.zeros((*leading, self.shape[1]), self.dtype))


def _by_bits(vectors: Array) -> Array:
    quads = vectors.reshape(*vectors.shape[:-1], vectors.shape[-1] // PER_BYTE, PER_BYTE)
    return jnp.swapaxes(quads, -1, -2).reshape(vectors.shape)


def _by_sample(vectors: Array) -> Array:
    planes = vectors.reshape(*vectors.shape[:-1], PER_BYTE, vectors.shape[-1] // PER_BYTE)
    return jnp.swapaxes(planes, -1, -2).reshape(vectors.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cohort(Design):
    """Calls without their padding to whole bytes and equal shards, and then any columns of covariates."""

    calls: Design
    covariates: Dense | None
    samples: int = dataclasses.field(metadata={"static": True})
    variants: int = dataclasses.field(metadata={"static": True})
    means: Array | None = None  # (P, D), all alike. If given, they replace the operations' `mean`.

    def filled(self, means: Array) -> "Cohort":
        """The design for problems that share their means, which halves the cost of missing calls."""

        def tell(packed: Packed) -> Packed:
            return dataclasses.replace(packed, one_mean=packed.has_missing)

        calls = jax.tree.map(tell, self.calls, is_leaf=lambda node: isinstance(node, Packed))
        unchanged = jax.tree.structure(calls) == jax.tree.structure(self.calls)
        return self if unchanged else dataclasses.replace(self, calls=calls, means=means)

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples, self.variants + (0 if self.covariates is None else self.covariates.shape[1])

    @property
    def dtype(self) -> np.dtype:
        return self.calls.dtype

    def multiply(self, coef: Array, mean: Array) -> Array:
        product = self.calls.multiply(self._of_calls(coef), self._fill(mean))[..., : self.samples]
        if self.covariates is None:
            return product
        return product + self.covariates.multiply(coef[..., self.variants :], mean)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        products = self.calls.correlate(_pad(vectors, self.calls.shape[0]), self._fill(mean))
        return self._join(products, self.covariates and self.covariates.correlate(vectors, mean))

    def columns(self, index: Array, mean: Array) -> Array:
        index = jnp.asarray(index)
        calls = self.calls.columns(jnp.minimum(index, self.variants - 1), self._fill(mean))
        if self.covariates is None:
            return calls[..., : self.samples]
        covariates = self.covariates.columns(jnp.maximum(index - self.variants, 0), mean)
        return jnp.where((index < self.variants)[..., None], calls[..., : self.samples], covariates)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean, magnitude = self.calls.moments(_pad(weights, self.calls.shape[0]))
        more = (None, None) if self.covariates is None else self.covariates.moments(weights)
        return self._join(mean, more[0]), self._join(magnitude, more[1])

    def _fill(self, mean: Array) -> Array:
        return self._of_calls(mean if self.means is None else self.means[0])

    def _of_calls(self, values: Array) -> Array:
        return _pad(values[..., : self.variants], self.calls.shape[1])

    def _join(self, calls: Array, covariates: Array | None) -> Array:
        calls = calls[..., : self.variants]
        return calls if covariates is None else jnp.concatenate([calls, covariates], axis=-1)


def _pad(vectors: Array, length: int) -> Array:
    return jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, length - vectors.shape[-1])])
