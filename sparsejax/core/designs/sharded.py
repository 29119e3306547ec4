"""X spread over the devices of a mesh, by samples, by features or by both.

Each device runs the ordinary operation on its own block, and only the small results travel. Vectors go in and
come out whole on every device, so solvers never see the mesh, and all hosts take the same decisions.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from sparsejax.core.designs.base import Design, Divisible
from sparsejax.core.designs.dense import Dense, median_row
from sparsejax.core.device.compiling import kernel
from sparsejax.core.pytree import static

Axes = tuple[str, ...]


class Layout(NamedTuple):
    """The axes of a mesh that split the rows of X, and those that split its columns."""

    mesh: Any
    rows: Axes
    columns: Axes

    @classmethod
    def of(cls, sharding: NamedSharding) -> "Layout":
        entries = (*sharding.spec, None, None)[:2]
        rows, columns = ((entry,) if isinstance(entry, str) else tuple(entry or ()) for entry in entries)
        return cls(sharding.mesh, rows, columns)

    @property
    def counts(self) -> tuple[int, int]:
        """Into how many parts the rows and the columns are split."""
        rows, columns = (math.prod(self.mesh.shape[name] for name in axes) for axes in self[1:])
        return rows, columns

    def transposed(self, ndim: int = 2) -> PartitionSpec:
        """The split of a (D, N) array, or of a (D,) one."""
        return PartitionSpec(*(self.columns or None, self.rows or None)[:ndim])


def layout_of(X: Any) -> Layout | None:
    """How a matrix is spread over devices, or None if it is not."""
    if not isinstance(X, Array):
        return None
    traced = isinstance(X, jax.core.Tracer)
    sharding = jax.typeof(X).sharding if traced else X.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1:
        return None
    layout = Layout.of(sharding)
    if layout.counts != (1, 1):
        return layout
    if traced and sharding.mesh.are_all_axes_auto:
        # A trace does not say how Auto axes are used. If this guess is wrong, XLA exchanges the blocks.
        for axis in (1, 0) if X.shape[1] >= X.shape[0] else (0, 1):
            if X.shape[axis] % sharding.mesh.size == 0:
                names = sharding.mesh.axis_names
                return Layout(sharding.mesh, () if axis else names, names if axis else ())
    return None


class Sharded(Design):
    """A design whose arrays, each (D,) or (D, N), are split as `layout` says."""

    whole: Divisible
    layout: Layout = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.shape

    @property
    def dtype(self) -> np.dtype:
        return self.whole.dtype

    @property
    def is_sharded(self) -> bool:
        return True

    @property
    def has_bands(self) -> bool:
        return self.whole.has_bands and not self.layout.columns

    def sum_over_rows(self, term: Callable[..., Array], vectors: Array, *more: Any) -> Array:
        rows = self.layout.rows

        def of_block(block: Divisible, vectors: Array, *more: Any) -> Array:
            return lax.psum(block.sum_over_rows(term, _mine(vectors, rows), *more), rows)

        return self._run(of_block, vectors, *more)

    def multiply(self, coef: Array, mean: Array) -> Array:
        _, rows, columns = self.layout

        def of_block(block: Divisible, coef: Array, mean: Array) -> Array:
            return _join(lax.psum(block.multiply(_mine(coef, columns), _mine(mean, columns)), columns), rows)

        return self._run(of_block, coef, mean)

    def correlate(self, vectors: Array, mean: Array) -> Array:
        _, rows, columns = self.layout

        def of_block(block: Divisible, vectors: Array, mean: Array) -> Array:
            return _join(lax.psum(block.correlate(_mine(vectors, rows), _mine(mean, columns)), rows), columns)

        return self._run(of_block, vectors, mean)

    def columns(self, index: Array, mean: Array) -> Array:
        _, rows, columns = self.layout

        def of_block(block: Divisible, index: Array, mean: Array) -> Array:
            found = _owned(lambda at: block.columns(at, _mine(mean, columns)), index, block.shape[1], columns)
            return _join(found, rows)

        return self._run(of_block, jnp.minimum(index, self.shape[1] - 1), mean)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        _, rows, columns = self.layout

        def of_block(block: Divisible, weights: Array) -> Array:
            part = block.partial_moments(_mine(weights, rows))
            parts = lax.all_gather(part, rows) if rows else part[None]
            return _join(jnp.stack(block.merge_moments(parts)), columns)

        mean, magnitude = self._run(of_block, weights)
        return mean, magnitude

    def _run(self, function: Callable[..., Array], *vectors: Array) -> Array:
        split = jax.tree.map(lambda leaf: self.layout.transposed(leaf.ndim), self.whole)
        specs = (split, *[PartitionSpec()] * len(vectors))
        # The check of which values vary by device would have every loop in a design know about the mesh.
        return jax.shard_map(
            function, mesh=self.layout.mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
        )(self.whole, *vectors)


@kernel(static=("layout", "dtype"))
def shard_dense(X: Array, anchors: Array | None, layout: Layout, dtype: Any) -> tuple[Sharded, Array]:
    """`dense_design`, with each device shifting and transposing its own block."""

    def shift(block: Array, anchors: Array | None) -> tuple[Array, Array]:
        block = block.astype(jnp.promote_types(block.dtype, dtype))
        origin = jnp.zeros(block.shape[1], block.dtype)
        if anchors is not None:
            origin = median_row(_owned(lambda at: block[at], anchors, len(block), layout.rows))
        return (block - origin).T.astype(dtype), _join(origin.astype(dtype), layout.columns)

    transposed, origin = jax.shard_map(
        shift,
        mesh=layout.mesh,
        in_specs=(PartitionSpec(*reversed(layout.transposed())), PartitionSpec()),
        out_specs=(layout.transposed(), PartitionSpec()),
        check_vma=False,
    )(X, anchors)
    return Sharded(Dense(transposed), layout), origin


def _mine(vectors: Array, axes: Axes) -> Array:
    """This device's part of the last axis."""
    if not axes:
        return vectors
    size = vectors.shape[-1] // lax.axis_size(axes)
    return lax.dynamic_slice_in_dim(vectors, lax.axis_index(axes) * size, size, -1)


def _join(part: Array, axes: Axes) -> Array:
    """The inverse of `_mine`."""
    return lax.all_gather(part, axes, axis=part.ndim - 1, tiled=True) if axes else part


def _owned(fetch: Callable[[Array], Array], index: Array, size: int, axes: Axes) -> Array:
    """The vectors at `index`, each from the device that has it, if every device has `size` of them."""
    if not axes:
        return fetch(index)
    owner, position = jnp.divmod(index, size)
    return lax.psum(jnp.where((owner == lax.axis_index(axes))[..., None], fetch(position), 0), axes)
