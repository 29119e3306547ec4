"""A long X becomes a short one with the same moments, on which every squared-error fit is the same.

Squared error sees the rows z = (x, y) only through their weighted mean and covariance. With FᵀF that
covariance, and Q any r orthonormal columns that each sum to 0, the r rows of mean + √r Q F have both. Rows
that every fold treats alike get one such block, so that a fold is still a vector of row weights.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense, OnHost
from sparsejax.core.designs.placing import HostColumns, gather_columns
from sparsejax.core.device.buckets import padded_side
from sparsejax.core.device.compiling import kernel, tracing, wait
from sparsejax.core.device.threads import in_threads
from sparsejax.core.lanes import once, take
from sparsejax.core.linalg import factorize, matmul
from sparsejax.core.plan import is_long, plan_for
from sparsejax.core.spectrum import LANES, in_blocks
from sparsejax.data.tables import is_traced

THINNING = 64  # One row in this many gives each column's order of magnitude.


def shortened(data: Data, masks: np.ndarray | None = None, sweeps: bool = False) -> tuple[Data, Any]:
    """The data as their moments, with the row weights `masks` (K, N) to match; or both as they are.

    `sweeps` is that of the solver.
    """
    count, outputs = len(data.y), int(np.prod(data.outputs))
    plan = plan_for(data.design, problems=count * (1 if masks is None else 1 + len(masks) // 2))
    if not (data.loss.reads_moments and data.design.has_bands and is_long(*data.shape)):
        return data, masks
    if is_traced(data.weights) and count > 1:
        return data, masks
    groups = [np.arange(1)] if count == 1 else _alike(np.asarray(data.weights), count)
    cells = [slice(None)] if masks is None else _alike(masks.T, data.shape[0] // (data.shape[1] + 1))
    width = data.shape[1] + outputs * max(map(len, groups), default=0)
    # A fit must be seen to have more rows than columns, even on a fold's few blocks.
    rows = width + 1 if len(cells) >= 5 else 2 * width
    if not (groups and cells and plan.takes_moments(len(groups) * len(cells) * rows, width, sweeps)):
        return data, masks

    @np.errstate(all="ignore")
    def block(job: tuple[np.ndarray, Any]) -> tuple[Any, Any, Any]:
        return _block(data, *job, rows)

    each: Any = in_threads if isinstance(data.design, OnHost) and len(cells) > 1 else map
    blocks = list(each(block, itertools.product(groups, cells)))
    xp = _namespace(blocks)
    padding = padded_side(len(blocks) * rows) - len(blocks) * rows
    X, y, weights = (
        _padded(xp.concatenate(part, axis=-1), -1, padding) for part in zip(*blocks, strict=True)
    )
    with np.errstate(over="ignore"):
        X, y, weights = (part.astype(data.design.dtype) for part in (X, y, weights))
    if xp is np and not (np.isfinite(X).all() and np.isfinite(y).all()):
        return data, masks  # The fit then says which column is at fault.
    design = Dense(jax.device_put(_padded(X, 0, data.design.shape[1] - len(X))))
    if masks is not None:
        masks = np.tile(masks[:, [cell[0] for cell in cells]].repeat(rows, axis=1), len(groups))  # type: ignore[index]
        masks = _padded(masks, -1, padding)
    return dataclasses.replace(data, design=design, y=y, weights=weights, repeats=None, full=data), masks


class RealRows(NamedTuple):
    """The way back from one problem's moments: a blend of some of their columns, in the real rows."""

    full: Data
    target: int
    columns: HostColumns
    blends: np.ndarray  # (n, k + 2) makes a vector of the plain problem into a blend of those, y and 1.

    @classmethod
    def of(cls, batch: Batch, index: np.ndarray) -> "RealRows":
        problem, full, (target,), index = batch.first, batch.data.full, batch.targets, np.unique(index)
        assert full is not None
        gather = functools.partial(gather_columns, batch.design, mean=problem.mean)
        columns = in_blocks(gather, index.astype(np.int32), LANES) if len(index) else problem.basis[:0]
        parts = np.vstack([columns, batch.data.y[target], 1 + 0 * problem.target]).astype(float)
        parts = np.where(problem.root_weight > 0, parts, 0) * problem.root_weight
        lengths = np.linalg.norm(parts, axis=1).clip(1e-300)
        blends = np.linalg.pinv(parts / lengths[:, None], 10 * np.finfo(batch.design.dtype).eps) / lengths
        return cls(full, target, HostColumns.of(full.design, index), blends)

    @property
    def present(self) -> np.ndarray:
        return np.flatnonzero(np.asarray(self.full.weights[self.target]))

    def bands(self, vectors: np.ndarray) -> Iterator[np.ndarray]:
        """`vectors` (m, n) in the rows that are `present`, a band of those at a time."""
        blends, (y, weights) = vectors @ self.blends, take((self.full.y, self.full.weights), self.target)
        total = weights.sum(dtype=float)
        for rows, columns in self.columns.bands(self.present):
            blended = blends[:, :-2] @ columns + blends[:, -2:-1] * y[rows] + blends[:, -1:]
            yield blended * np.sqrt(weights[rows] / total)


def _alike(rows: np.ndarray, most: int) -> list[Any]:
    """The positions of each kind of row; or nothing, if there are more than `most` kinds."""
    keys = np.einsum("kn,n->k", rows, np.random.default_rng(0).random(rows.shape[1]))
    left, kinds = np.ones(len(keys), bool), list[Any]()
    while left.any() and len(kinds) < min(most, 1024):
        kinds.append(np.flatnonzero(keys == keys[left.argmax()]))
        left[kinds[-1]] = False
    return [] if left.any() else kinds


def _block(data: Data, targets: np.ndarray, cell: Any, count: int) -> tuple[Any, Any, Any]:
    """`count` rows that stand for those of a `cell`: X (D, count), y (T, *outputs, count) and the weights."""
    weights, y, features = data.weights[targets[0]], data.y[targets], data.shape[1]
    design = data.design
    if isinstance(design, OnHost) and not isinstance(cell, slice):
        design, weights, y = design._replace(rows=cell), weights[cell], y[..., cell]
    elif not isinstance(cell, slice):
        weights = weights * (np.bincount(cell, minlength=len(weights)) > 0)
    xp = _namespace((weights, y, data.design))
    total = weights.sum(dtype=float if xp is np else None)
    outcomes = y.reshape(-1, len(weights))
    is_bad = ((weights > 0) & ~xp.isfinite(outcomes)).any(axis=1)  # It must not spoil the other targets.
    outcomes = xp.where((weights > 0) & ~is_bad[:, None], outcomes, 0)
    # Where no row has any weight, the first one stands in, and the block gets no weight either.
    shares = xp.where(total > 0, weights / xp.where(total > 0, total, 1), xp.arange(len(weights)) == 0)
    mean, factor = _moments(design, xp.concatenate([xp.sqrt(shares)[None], outcomes]), features)

    # Q is all but the first column of the reflection that takes (1, 0, …, 0) to a constant vector.
    sums = factor.sum(axis=0)
    lower = _padded(count**0.5 * factor, 0, count - 1 - len(factor)) - sums / (count**0.5 - 1)
    rows = (mean + xp.concatenate([sums[None], lower])).T
    own = xp.where(is_bad[:, None], np.nan, rows[features:]).reshape(*y.shape[:-1], count)
    is_own = np.isin(np.arange(len(data.y)), targets)
    everyone = own[np.cumsum(is_own) - 1]  # The other targets give these rows no weight.
    return rows[:features], everyone, xp.outer(is_own, xp.full(count, total / count))


def _moments(design: Design, by_row: Any, features: int) -> tuple[Any, Any]:
    """The mean of z, and F. `by_row` (1 + T, N) holds the roots of the rows' shares, and then y."""
    xp = _namespace((design, by_row))
    # Subtracting one of the rows makes a constant column exactly 0, and the unit keeps squares in range.
    position = xp.arange(by_row.shape[1])
    heaviest = position == by_row[0].argmax()
    sample = heaviest | ((position % THINNING == 0) & (by_row[0] > 0))
    marks = xp.stack([sample, heaviest]).astype(by_row.dtype)
    shift, sizes = _summed(design, xp.concatenate([marks, by_row[1:]]), features, _sizes, ())
    unit = xp.where(sizes > 0, sizes / sample.sum(), 1).astype(shift.dtype)

    def gram(shift: Any, rotation: Any = None) -> Any:
        return _summed(design, by_row, features, _gram, (shift, unit, rotation))

    # The Gram matrix of (1, z) has a Cholesky factor whose first row is the mean, and whose rest is F.
    first = gram(shift)
    scaled, lengths = _unit_diagonal(first)
    upper = _cholesky(scaled).T
    has_digits = (xp.diagonal(upper) > np.finfo(design.dtype).eps ** (1 / 6)).all()
    found = (upper * lengths)[0, 1:], (upper * lengths)[1:, 1:]
    again = functools.partial(_along_axes, first, lambda mean, rotation: gram(shift + unit * mean, rotation))
    if xp is jnp:
        found = once(~has_digits, again, found)
    elif not has_digits and np.isfinite(first).all():
        found = again()
    return shift + unit * found[0], unit * found[1]


def _along_axes(first: Any, gram: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """The mean and F where columns are collinear, so that a Gram matrix has lost half of the digits.

    Along its eigenvectors the rows have nearly orthogonal columns, and a second pass measures those in full.
    """
    xp = _namespace(first)
    eigh = functools.partial(factorize, jnp.linalg.eigh) if xp is jnp else np.linalg.eigh

    def decomposed(gram: Any) -> tuple[Any, Any, Any, Any]:
        mean = gram[0, 1:]
        scaled, lengths = _unit_diagonal(gram[1:, 1:] - xp.outer(mean, mean))
        values, axes = eigh(scaled)
        return mean, lengths, xp.sqrt(xp.maximum(values, 0)), axes

    mean, lengths, _, axes = decomposed(first)
    rotation = axes * ((lengths > 0) / xp.where(lengths > 0, lengths, 1))[:, None]
    rest, own_lengths, values, own_axes = decomposed(gram(mean, rotation))
    back = axes.T * lengths
    return mean + _product(rest, back), _product(values[:, None] * own_axes.T * own_lengths, back)


def _cholesky(matrix: Any) -> Any:
    """NaN if it is not positive definite."""
    if _namespace(matrix) is jnp:
        return factorize(jnp.linalg.cholesky, matrix)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.nan * matrix


def _unit_diagonal(gram: Any) -> tuple[Any, Any]:
    xp = _namespace(gram)
    lengths = xp.sqrt(xp.maximum(xp.diagonal(gram), 0))
    divisor = xp.where(lengths > 0, lengths, 1)
    return gram / divisor / divisor[:, None], lengths


def _sizes(by_row: Any, X: Any) -> Any:
    """The row that `by_row[1]` marks, and each column's absolute sum over those that `by_row[0]` does."""
    parts = [[_product(by_row[1], z), _product(by_row[0], abs(z))] for z in (X, by_row[2:].T)]
    xp = _namespace(parts)
    return xp.concatenate([xp.stack(part) for part in parts], axis=1)


def _gram(by_row: Any, X: Any, shift: Any, unit: Any, rotation: Any) -> Any:
    """X and y are multiplied apart, so that a `vmap` over y leaves one XᵀX."""
    root, halves = by_row[0][:, None], (np.s_[: X.shape[1]], np.s_[X.shape[1] :])
    parts = [z - shift[own] for z, own in zip((X, by_row[1:].T), halves, strict=True)]
    for at, own in enumerate(halves):  # In NumPy, these need no new memory.
        parts[at] *= 1 / unit[own]
        parts[at] *= root
    if rotation is not None:
        parts = [_product(parts[0], rotation[halves[0]]) + _product(parts[1], rotation[halves[1]])]
    blocks = [[_product(left.T, right) for right in (root, *parts)] for left in (root, *parts)]
    return _namespace(blocks).block(blocks)


def _summed(design: Design, by_row: Any, features: int, term: Callable[..., Any], more: Any) -> Any:
    """One pass: the sum over bands of rows of `term(by_row, X, *more)`. It is float64 unless traced."""
    by_row, more = jax.tree.map(lambda array: array.astype(design.dtype), (by_row, more))
    if isinstance(design, OnHost):
        return design.sum_over_rows(term, by_row, *more)
    total = _on_device(design, by_row, features, jax.tree_util.Partial(term), more)
    return total if _namespace(total) is jnp else np.asarray(wait(total), float)


@kernel(static=("features",))
def _on_device(design: Design, by_row: Any, features: int, term: Any, more: Any) -> Any:
    return design.sum_over_rows(lambda own, X, *rest: term(own, X[:, :features], *rest), by_row, *more)


def _namespace(arrays: Any) -> Any:
    """NumPy, which compiles nothing and has float64, unless this is a trace."""
    return jnp if tracing() or is_traced(arrays) else np


def _product(left: Any, right: Any) -> Any:
    return matmul(left, right) if _namespace((left, right)) is jnp else left @ right


def _padded(array: Any, axis: int, count: int) -> Any:
    widths = [(0, count * (own == axis % array.ndim)) for own in range(array.ndim)]
    return _namespace(array).pad(array, widths)
