"""The design matrix X, behind the four operations that engines may use."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.pytree import Pytree
from sparsejax.data.rows import People


class Design(Pytree, abc.ABC):
    """An N x D matrix.

    Vectors may have leading batch axes, and `vmap` over them also gives one product for the batch.
    `mean` (D,) is the first result of `moments`: a design with missing entries reads them as that.
    """

    kind: ClassVar[str] = "other"  # As a `Plan` knows it.
    fills: ClassVar[bool] = False  # Whether entries may be missing, so that a prediction needs the means.
    has_columns: ClassVar[bool] = True  # Whether a column costs far less than a product.
    is_genome: ClassVar[bool] = False  # Whether it is the block-diagonal stand-in for summary statistics.

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """(N, D)."""

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype:
        """The floating type that products are computed in."""

    @property
    def entries(self) -> int:
        """How many numbers a product reads."""
        return self.shape[0] * self.shape[1]

    @property
    def entry_bytes(self) -> float:
        """What an entry takes in memory."""
        parts = [part.entry_bytes for part in vars(self).values() if isinstance(part, Design)]
        return min(parts, default=self.dtype.itemsize)

    @property
    def is_sharded(self) -> bool:
        """Whether it, or any design that it holds, is split over a mesh."""
        return any(part.is_sharded for part in vars(self).values() if isinstance(part, Design))

    @property
    def is_streamed(self) -> bool:
        """Whether a product reads it, or any design that it holds, from the host or from disk."""
        return any(part.is_streamed for part in vars(self).values() if isinstance(part, Design))

    @property
    def has_bands(self) -> bool:
        """Whether it can `sum_over_rows`."""
        return False

    def sum_over_rows(self, term: Callable[..., Array], vectors: Array, *more: Any) -> Array:
        """The sum of `term(vectors (k, n), rows (n, D), *more)` over bands of rows, with no copy of X.

        A row must add nothing where the first of the `vectors` (k, N) is 0.
        """
        raise NotImplementedError

    def laid_out(self) -> "Design":
        """The design for a solver's many products, if making it has been put off."""
        return self

    def with_common_mean(self, means: Array) -> "Design":
        """The design for problems whose `means` (P, D) are all alike, if it can gain from knowing so."""
        return self

    def resident(self, members: np.ndarray) -> "Design":
        """The columns at `members`, in this design's own form, for the steps between two passes over X.

        An index of D gives zeros. It needs concrete arrays.
        """
        raise NotImplementedError

    def brief_columns(
        self, index: Array, mean: Array, following: Any = None
    ) -> tuple["Design | None", Array]:
        """A design of the columns at `index` (B,) and its `mean`, if one is quicker than `columns`.

        It need not be right for columns that are always kept. Those `following` may be read meanwhile.
        """
        return None, mean[index]

    def relate(self, vectors: Array, factors: Array, mean: Array) -> Array:
        """X diag(`factors`) Xᵀ times (..., N). A streamed X is read once for both products."""
        return self.multiply(factors * self.correlate(vectors, mean), mean)

    @abc.abstractmethod
    def multiply(self, coef: Array, mean: Array) -> Array:
        """X @ coef: (..., D) to (..., N)."""

    @abc.abstractmethod
    def correlate(self, vectors: Array, mean: Array) -> Array:
        """X.T @ vectors: (..., N) to (..., D)."""

    @abc.abstractmethod
    def columns(self, index: Array, mean: Array) -> Array:
        """The columns at `index` (...), as rows: (..., N)."""

    @abc.abstractmethod
    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Each column's mean and root mean square, under `weights` (N,) that sum to 1."""


class Divisible(Design):
    """A design whose arrays are all (D,) or (D, N), so that a block of each is a design too."""

    @abc.abstractmethod
    def partial_moments(self, weights: Array) -> Array:
        """What these rows, with their part of the weights, contribute to the moments: (sums, D)."""

    @abc.abstractmethod
    def merge_moments(self, parts: Array) -> tuple[Array, Array]:
        """The moments, from the contributions (blocks, sums, D) of all rows."""

    def subset(self, index: Array, following: Array | None = None) -> "Divisible":
        """The columns at `index` (K,), on the device. An index of D gives zeros.

        If they are streamed, those `following` are read while these are in use.
        """
        return jax.tree.map(lambda leaf: jnp.take(leaf, index, axis=0, fill_value=0), self)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self.merge_moments(self.partial_moments(weights)[None])


class Source(People, abc.ABC):
    """A public kind of X that makes its own design. Users see this class's methods, so they are private."""

    _has_alleles = True

    @property
    @abc.abstractmethod
    def _alleles(self) -> np.ndarray | None:
        """The allele that each variant counts, if known."""

    @property
    @abc.abstractmethod
    def _kept(self) -> np.ndarray:
        """The columns that are kept whatever the caller says."""

    @abc.abstractmethod
    def _place(self, dtype: Any, uses: Any | None, shape: tuple[int, int]) -> tuple[Design, Any]:
        """As `placing.place`, padded to `shape` unless that would cost too much."""

    @abc.abstractmethod
    def _product(self, coef: Any, fill: Any | None, on_host: bool) -> Any:
        """As `placing.product`."""
