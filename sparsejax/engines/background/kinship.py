"""The kinship K of the rows, and its eigenvectors."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, padded_side
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.linalg import apply_rows, divide, epsilon, factorize, inner, matmul, root
from sparsejax.core.passes import shared
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.spectrum import leading_eigenpairs, relate

RANK, LANCZOS_STEPS = 64, 4
COLUMNS_PER_BLOCK = 2048


class Kinship(NamedTuple):
    """K for every target and fold. Their columns are those of `base`, weighted and projected again."""

    design: Design
    base: Problem  # Of all the rows that count. Columns that are not free have no small effect.
    gram: Array | None = None  # (N, N) its X Xᵀ, where that makes products cheaper.
    resident: tuple[Design, Any] | None = None  # Of a streamed X, the columns that are free and their places.

    def size(self, problem: Problem) -> Array:
        """N/D."""
        return problem.samples / jnp.maximum(self.base.free.sum(), 1)

    def column_variances(self, problem: Problem) -> Array:
        """(D,) K is X diag(these) Xᵀ, for the problem's own plain columns."""
        return self.size(problem) * divide(problem.scale, self.base.scale) ** 2

    def times(self, problem: Problem, vectors: Array) -> Array:
        """The problem's K times `vectors` (..., N)."""
        weights = divide(problem.root_weight, self.base.root_weight)
        vectors = weights * problem.project(vectors)
        if self.gram is not None:
            images = apply_rows(self.gram, vectors)
        elif self.resident is not None:
            images = relate(self.resident[0], self.base.of_columns(self.resident[1]), vectors)
        else:
            images = relate(self.design, self.base, vectors)
        return self.size(problem) * problem.project(weights * images)


class Spectrum(NamedTuple):
    """Eigenvectors (R, N) of K and their values (R,). If it is `whole`, the other values are 0."""

    vectors: Array
    values: Array
    whole: bool


kinship_times = shared(kernel()(Kinship.times))


def for_many_products(kinship: Kinship) -> Kinship:
    """The same, or nearly. X Xᵀ is formed once, unless it is larger than X or too large to hold."""
    (rows, features), plan = kinship.design.shape, plan_for(kinship.design)
    if _is_tall(kinship.design):
        return kinship
    if rows > plan.largest_kinship and rows**2 > plan.largest_gram:
        return (
            _thinned(kinship, plan.resident_columns) if plan.streamed and plan.kind == "packed" else kinship
        )
    gram = np.zeros((rows, rows), kinship.design.dtype)
    return kinship._replace(gram=_with_columns(kinship, gram, np.arange(features), 1))


def _thinned(kinship: Kinship, most: int) -> Kinship:
    """From evenly spaced variants that stay in memory, since each of hundreds of products would be a pass.

    Linkage lets them carry most of their neighbours' small effects.
    """
    free = np.flatnonzero(kinship.base.scale)
    members = free[np.linspace(0, len(free) - 1, min(most, len(free))).round().astype(int)].astype(np.int32)
    base = kinship.base._replace(
        scale=kinship.base.scale * np.isin(np.arange(kinship.design.shape[1]), members)
    )
    return Kinship(kinship.design, base, None, (kinship.design.resident(members), members))


def without_features(kinship: Kinship, features: np.ndarray) -> Kinship:
    """The same, where these features have no small effect."""
    scale: Any = np.array(kinship.base.scale)
    scale[features] = 0
    gram = None if kinship.gram is None else _with_columns(kinship, np.array(kinship.gram), features, -1)
    return kinship._replace(base=kinship.base._replace(scale=scale), gram=gram)


def _with_columns(kinship: Kinship, gram: Any, index: np.ndarray, sign: int) -> Array:
    """`gram` plus or minus those columns' part of X Xᵀ: a block at a time, so that Ctrl-C is heard."""
    features = kinship.design.shape[1]
    size = min(features, COLUMNS_PER_BLOCK)
    for first in range(0, len(index), size):
        block = pad_to(index[first : first + size].astype(np.int32), (size,), features)
        gram = wait(_add_columns(kinship._replace(gram=None), gram, block, np.array(sign, gram.dtype)))
    return gram


def spectrum_of(kinship: Kinship, problem: Problem) -> Spectrum:
    """All of K's eigenvectors where that is affordable, and otherwise the leading ones."""
    design = kinship.design
    if _is_tall(design):
        return Spectrum(*_from_columns(kinship, problem), whole=True)
    if design.shape[0] <= plan_for(design).largest_kinship:
        absent = np.asarray(problem.root_weight) == 0
        rows = np.argsort(absent, kind="stable")[: padded_side(int((~absent).sum()))]
        return Spectrum(*_from_gram(kinship, problem, rows.astype(np.int32)), whole=True)
    times = functools.partial(kinship_times, kinship, problem)
    values, vectors = leading_eigenpairs(times, problem, RANK, RANK, LANCZOS_STEPS, 0)
    placed = jax.device_put((vectors.astype(design.dtype), values.clip(0).astype(design.dtype)))
    return Spectrum(placed[0], placed[1], whole=False)


def _is_tall(design: Design) -> bool:
    (rows, features), plan = design.shape, plan_for(design)
    return (
        features < rows
        and features <= plan.largest_kinship
        and rows * features <= plan.device.kinship_entries
    )


@kernel(donate=("gram",))
def _add_columns(kinship: Kinship, gram: Array, index: Array, sign: Array) -> Array:
    columns = kinship.base.padded_columns(kinship.design, index)
    rows = lax.optimization_barrier(columns.T)
    return gram + sign * inner(rows, rows)


@kernel()
def _from_gram(kinship: Kinship, problem: Problem, rows: Array) -> tuple[Array, Array]:
    """On the `rows` that count. A fold has four fifths of them, which halves the work."""
    assert kinship.gram is not None
    weights = divide(problem.root_weight, kinship.base.root_weight)
    gram = problem.project(problem.project(weights[:, None] * kinship.gram * weights).T)
    values, vectors = factorize(jnp.linalg.eigh, gram[rows][:, rows])
    padded = jnp.zeros((len(gram), len(rows)), gram.dtype).at[rows].set(vectors)
    return padded.T, kinship.size(problem) * jnp.maximum(values, 0)


@kernel()
def _from_columns(kinship: Kinship, problem: Problem) -> tuple[Array, Array]:
    """By way of the D × D Gram matrix, which has the same eigenvalues."""
    design = kinship.design
    columns = problem.columns(design, jnp.arange(design.shape[1]))
    columns *= root(kinship.column_variances(problem))[:, None]
    values, mixing = factorize(jnp.linalg.eigh, inner(columns, columns))
    values = jnp.where(values > 10 * epsilon(values) * values[-1], values, 0)
    return matmul(divide(mixing, root(values)).T, columns), values
