"""Genotypes as a design: calls, however they are held, and covariates beside them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design, Divisible
from sparsejax.core.designs.packed import Packed
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import inner, matmul
from sparsejax.core.pytree import static


class Cohort(Design):
    """The calls are cut or padded to the design's shape."""

    kind, fills = "packed", True

    calls: Design  # Zeros in the columns of the covariates.
    covariates: Design | None
    places: Any  # (C,) the column of each covariate, or −1.
    samples: int = static()
    features: int = static()
    means: Array | None = None  # (P, D), all alike. If given, they replace the operations' `mean`.
    rows: Any = None  # (N,) where each sample is among the calls', if they hold other samples too.

    def with_common_mean(self, means: Array) -> "Cohort":
        """This halves the cost of missing calls."""

        def tell(packed: Packed) -> Packed:
            return packed._replace(one_mean=packed.has_missing)

        def is_packed(node: Any) -> bool:
            return isinstance(node, Packed)

        calls = jax.tree.map(
            lambda node: tell(node) if is_packed(node) else node, self.calls, is_leaf=is_packed
        )
        unchanged = len({jax.tree.structure(calls), jax.tree.structure(self.calls)}) == 1
        return self if unchanged else self._replace(calls=calls, means=means)

    def resident(self, members: Any) -> "Cohort":
        return _resident(self, members, None)

    def brief_columns(self, index: Array, mean: Array, following: Any = None) -> tuple[Design | None, Array]:
        """They stay packed, since decoding into the order of the samples is several times slower."""
        if not isinstance(self.calls, Divisible):
            return None, mean[index]
        return _resident(self._replace(covariates=None), index, following), mean[index]

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples, self.features

    @property
    def dtype(self) -> np.dtype:
        return self.calls.dtype

    def multiply(self, coef: Array, mean: Array) -> Array:
        product = self._of_samples(self.calls.multiply(self._of_calls(coef), self._fill(mean)))
        if self.covariates is None:
            return product
        return product + self.covariates.multiply(inner(coef, self._one_hot), mean)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        products = self.calls.correlate(self._spread(vectors), self._fill(mean))
        of_covariates = None if self.covariates is None else self.covariates.correlate(vectors, mean)
        return self._join(products, of_covariates)

    def relate(self, vectors: Array, factors: Array, mean: Array) -> Array:
        images = self._of_samples(
            self.calls.relate(self._spread(vectors), self._of_calls(factors), self._fill(mean))
        )
        if self.covariates is None:
            return images
        return images + self.covariates.relate(vectors, inner(factors, self._one_hot), mean)

    def columns(self, index: Array, mean: Array) -> Array:
        index = jnp.asarray(index)
        calls = self._of_samples(
            self.calls.columns(jnp.minimum(index, self.calls.shape[1] - 1), self._fill(mean))
        )
        if self.covariates is None:
            return calls
        own = index[..., None] == self.places
        return jnp.where(
            own.any(axis=-1, keepdims=True), self.covariates.columns(own.argmax(axis=-1), mean), calls
        )

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean, magnitude = self.calls.moments(self._spread(weights))
        more = (None, None) if self.covariates is None else self.covariates.moments(weights)
        return self._join(mean, more[0]), self._join(magnitude, more[1])

    def _spread(self, vectors: Array) -> Array:
        """From (..., N) to the samples of the calls."""
        if self.rows is None:
            return _pad(vectors, self.calls.shape[0])
        return (
            jnp.zeros((*vectors.shape[:-1], self.calls.shape[0]), vectors.dtype)
            .at[..., self.rows]
            .add(vectors)
        )

    def _of_samples(self, vectors: Array) -> Array:
        return vectors[..., : self.samples] if self.rows is None else vectors[..., self.rows]

    def _fill(self, mean: Array) -> Array:
        return self._of_calls(mean if self.means is None else self.means[0])

    def _of_calls(self, values: Array) -> Array:
        return _pad(values, self.calls.shape[1])

    def _join(self, calls: Array, covariates: Array | None) -> Array:
        calls = _pad(calls, self.features)
        return calls if covariates is None else calls + matmul(covariates, self._one_hot)

    @property
    def _one_hot(self) -> Array:
        """(C, D). A gather would do, but its derivative is not well typed on a mesh."""
        return (jnp.arange(self.features) == self.places[:, None]).astype(self.dtype)


@kernel()
def _resident(cohort: Cohort, members: Array, following: Array | None) -> Cohort:
    assert isinstance(cohort.calls, Divisible)
    found = members == cohort.places[:, None]
    return cohort._replace(
        calls=cohort.calls.subset(members, following),
        places=jnp.where(found.any(axis=1), found.argmax(axis=1), -1).astype(jnp.int32),
        features=len(members),
        means=None if cohort.means is None else jnp.take(cohort.means[:1], members, axis=1, fill_value=0),
    )


def _pad(vectors: Array, length: int) -> Array:
    """Cut or extend the last axis."""
    vectors = vectors[..., :length]
    return jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, length - vectors.shape[-1])])
