"""From any kind of X that a caller may pass to its design on the device, and to predictions."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import NamedSharding

from sparsejax.core.arguments import as_array
from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design, anchor_rows, as_design
from sparsejax.core.genotypes import Genotypes
from sparsejax.core.lanes import is_traced
from sparsejax.core.linalg import divide, inner
from sparsejax.core.memory import require_memory
from sparsejax.core.packed import Cohort, Packed
from sparsejax.core.sharded import Layout, Sharded, layout_of, shard_dense
from sparsejax.core.sparse import sparse_design
from sparsejax.core.tables import sparse_columns


def as_matrix(X: Any) -> Any:
    """X as a design, genotypes, a sparse matrix or an array, of real numbers and never expanded."""
    X = sparse_columns(X)
    if scipy.sparse.issparse(X):
        as_array("X", np.zeros(0, X.dtype))
        return X
    return X if isinstance(X, Design | Genotypes) else as_array("X", X)


def covariate_columns(X: Any) -> np.ndarray:
    """The columns that are kept whatever the caller says."""
    count = len(X._labels.covariates) if isinstance(X, Genotypes) else 0
    return np.arange(X.shape[1] - count, X.shape[1], dtype=np.int32)


def place(X: Any, dtype: Any, uses: Any | None) -> tuple[Design, Any]:
    """The design, and the origin (D,) subtracted from it, which is typical of the rows that count.

    `uses` (N,) is how many targets each row counts for. Without it the origin is 0.
    """
    if isinstance(X, Design):
        return as_design(X, dtype, None)
    if isinstance(X, Genotypes):
        return _cohort(X, dtype, uses)
    if scipy.sparse.issparse(X):
        return sparse_design(X, dtype, np.ones(X.shape[0], int) if is_traced(uses) else uses)
    anchors, layout = None if uses is None else anchor_rows(uses), layout_of(X)
    absent = np.flatnonzero(uses == 0) if isinstance(uses, np.ndarray) else ()
    require_memory(
        math.prod(X.shape) / math.prod(layout.counts if layout else ()),
        dtype,
        f"A dense X of shape {X.shape} in {np.dtype(dtype)}",
        "Pass allele counts as sj.Genotypes, or mostly zeros as a SciPy sparse matrix, or shard X over more "
        "devices.",
    )
    return (
        shard_dense(X, anchors, layout, np.dtype(dtype)) if layout else as_design(X, dtype, anchors, absent)
    )


def product(X: Any, coef: Any, fill: Any | None) -> Any:
    """`coef @ X.T`, from (..., L, D) to (..., L, rows), with `fill` (..., D) for missing calls.

    NumPy coefficients are an estimator's, and may be float64, which JAX would round outside `enable_x64`.
    """
    on_host = isinstance(coef, np.ndarray) and not isinstance(X, Array) and not is_traced(X)
    if isinstance(X, Genotypes):
        return _cohort_product(X, coef, fill, on_host)
    if on_host:
        flat = coef.reshape(-1, coef.shape[-1])
        return (X @ flat.T).T.reshape(*coef.shape[:-1], X.shape[0])
    coef = jnp.asarray(coef)
    if scipy.sparse.issparse(X) or layout_of(X):
        return _multiply(place(X, coef.dtype, None)[0], coef, None)
    return inner(coef, jnp.asarray(X, coef.dtype))


def _cohort_product(G: Genotypes, coef: Any, fill: Any | None, on_host: bool) -> Any:
    if G._has_missing and fill is None:
        raise ValueError(
            "X has missing calls, but the model has no training means to put in their place, because it was "
            "not fitted on Genotypes. Fit it on those, or pass an array with the calls imputed."
        )
    variants = len(G._labels.variants["id"])
    coef, more, fill = (
        coef[..., :variants],
        coef[..., variants:],
        None if fill is None else fill[..., :variants],
    )
    if not on_host:
        calls = _multiply(_calls(G, coef.dtype), coef, fill)
        return calls + inner(jnp.asarray(more), jnp.asarray(G._covariates, coef.dtype))
    with jax.enable_x64(coef.dtype == np.float64):
        return np.asarray(_multiply(_calls(G, coef.dtype), coef, fill)) + more @ np.asarray(G._covariates).T


@kernel()
def _multiply(design: Design, coef: Array, fill: Array | None) -> Array:
    if fill is None:
        return design.multiply(coef, jnp.zeros(design.shape[1], design.dtype))
    multiply = jax.vmap(design.multiply) if fill.ndim == 2 else design.multiply
    return multiply(coef, fill.astype(design.dtype))


def _calls(G: Genotypes, dtype: Any) -> Cohort:
    """The calls alone, with no origin."""
    if G._layout is None:
        require_memory(G._calls.size, np.uint8, str(G), "Spread it over several devices with G.shard.")
    calls = G._calls if isinstance(G._calls, Array) else jax.device_put(G._calls)
    return _shifted(calls, np.zeros(len(calls), dtype), G)


def _shifted(calls: Array, origin: Any, G: Genotypes) -> Cohort:
    design: Packed | Sharded
    if G._layout is None:
        design = Packed(calls, jnp.asarray(origin), G._has_missing)
    else:
        design = Sharded(Packed(calls, _split(origin, G._layout), G._has_missing), G._layout)
    return Cohort(design, None, len(G), len(G._labels.variants["id"]))


@kernel(static=("layout",))
def _split(origin: Array, layout: Layout) -> Array:
    return jax.device_put(origin, NamedSharding(layout.mesh, layout.transposed(1)))


def _cohort(G: Genotypes, dtype: Any, uses: Any | None) -> tuple[Cohort, Any]:
    design = _calls(G, dtype)
    origin: Any = np.zeros(design.variants, dtype)
    if uses is not None:
        # A rare variant whose common allele is counted is nearly all 2s, and must be shifted like a date.
        packed: Any = design.calls.whole if isinstance(design.calls, Sharded) else design.calls
        padded = _typical_call(design, uses > 0)
        design, origin = _shifted(packed.calls, padded, G), padded[: design.variants]
    if G._labels.covariates:
        covariates, more = as_design(G._covariates, dtype, None if uses is None else anchor_rows(uses))
        design = dataclasses.replace(design, covariates=covariates)
        origin = (jnp if is_traced((origin, more)) else np).concatenate([origin, more])
    return design, origin


@kernel()
def _typical_call(design: Cohort, present: Array) -> Array:
    """The count nearest to each variant's mean, for the padding too."""
    weights = jnp.pad(present.astype(design.dtype), (0, design.calls.shape[0] - design.samples))
    return jnp.round(design.calls.moments(divide(weights, weights.sum()))[0])
