"""From genotypes to their design on the device, and to predictions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from sparsejax.core.arguments import on_host
from sparsejax.core.designs.dense import anchor_rows, dense_design
from sparsejax.core.designs.packed import Cohort, Packed
from sparsejax.core.designs.placing import multiply
from sparsejax.core.designs.sharded import Layout, Sharded
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.memory import require_memory
from sparsejax.core.linalg import divide, inner
from sparsejax.data.tables import is_traced
from sparsejax.genetics.calls import Calls

LARGEST_COPY = 2**26  # Bytes. Larger calls are not padded: a fit of them takes far longer than compiling.


def cohort_design(G: Calls, dtype: Any, uses: Any | None, shape: tuple[int, int]) -> tuple[Cohort, Any]:
    """The design, and the origin that is typical of the rows that have `uses`."""
    if not isinstance(G._calls, np.ndarray) or G._calls.size > LARGEST_COPY:
        shape = G.shape
    design = _calls(G, dtype, shape)
    variants = int(design.variants)
    origin: Any = np.zeros(variants, dtype)
    if uses is not None:
        # A rare variant whose common allele is counted is nearly all 2s, and must be shifted like a date.
        packed: Any = design.calls.whole if isinstance(design.calls, Sharded) else design.calls
        # JAX cannot split an origin that differs between the lanes of a `vmap`.
        present = np.ones(len(G), bool) if G._layout and is_traced(uses) else uses > 0
        padded = _typical_call(design, pad_to(present, shape[:1]))
        design, origin = _shifted(packed.calls, padded, G, shape), on_host(padded)[:variants]
    if count := len(G._labels.covariates):
        anchors = None if uses is None else anchor_rows(uses)
        covariates, more = dense_design(G._covariates, dtype, anchors, (shape[0], count))
        design = dataclasses.replace(design, covariates=covariates)
        origin = (jnp if is_traced((origin, more)) else np).concatenate([origin, more])
    return design, pad_to(origin, shape[1:])


def cohort_product(G: Calls, coef: Any, fill: Any | None, on_host: bool) -> Any:
    """`coef @ G.T`, with `fill` for missing calls."""
    if G._has_missing and fill is None:
        raise ValueError(
            "X has missing calls, but the model has no training means to put in their place, because it was "
            "not fitted on Genotypes. Fit it on those, or pass an array with the calls imputed."
        )
    variants = len(G._labels.variants["id"])
    coef, more = coef[..., :variants], coef[..., variants:]
    fill = None if fill is None else fill[..., :variants]
    if not on_host:
        calls = multiply(_calls(G, coef.dtype, (len(G), variants)), coef, fill)
        return calls + inner(jnp.asarray(more), jnp.asarray(G._covariates, coef.dtype))
    with jax.enable_x64(coef.dtype == np.float64):
        of_variants = np.asarray(multiply(_calls(G, coef.dtype, (len(G), variants)), coef, fill))
        return of_variants + more @ np.asarray(G._covariates).T


def _calls(G: Calls, dtype: Any, shape: tuple[int, int]) -> Cohort:
    """The calls alone, with no origin."""
    if G._layout is None:
        require_memory(G._calls.size, np.uint8, str(G), "Spread it over several devices with G.shard.")
    calls = G._calls
    if shape[0] > len(G) or shape[1] > G.shape[1]:
        calls = pad_to(calls, (shape[1], shape[0] // G._coding.per_byte))
    calls = calls if isinstance(calls, Array) else jax.device_put(calls)
    return _shifted(calls, np.zeros(len(calls), dtype), G, shape)


def _shifted(calls: Array, origin: Any, G: Calls, shape: tuple[int, int]) -> Cohort:
    design: Packed | Sharded
    if G._layout is None:
        design = Packed(calls, jax.device_put(origin), G._has_missing, G._coding)
    else:
        design = Sharded(Packed(calls, _split(origin, G._layout), G._has_missing, G._coding), G._layout)
    return Cohort(design, None, np.int32(len(G._labels.variants["id"])), *shape)


@kernel(static=("layout",))
def _split(origin: Array, layout: Layout) -> Array:
    return jax.device_put(origin, NamedSharding(layout.mesh, layout.transposed(1)))


@kernel()
def _typical_call(design: Cohort, present: Array) -> Array:
    """The count nearest to each variant's mean, for the padding too."""
    weights = jnp.pad(present.astype(design.dtype), (0, design.calls.shape[0] - design.samples))
    return jnp.round(design.calls.moments(divide(weights, weights.sum()))[0])
