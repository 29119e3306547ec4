"""From genotypes to their design on the device, and to predictions."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from sparsejax.core.designs.dense import anchor_rows, dense_design
from sparsejax.core.designs.packed import Cohort, Packed
from sparsejax.core.designs.placing import multiply
from sparsejax.core.designs.sharded import Layout, Sharded
from sparsejax.core.device.compiling import is_traced, kernel
from sparsejax.core.device.memory import require_memory
from sparsejax.core.linalg import divide, inner

if TYPE_CHECKING:
    from sparsejax.genetics.genotypes import Genotypes


def cohort_design(G: "Genotypes", dtype: Any, uses: Any | None) -> tuple[Cohort, Any]:
    """The design, and the origin that is typical of the rows that have `uses`."""
    design = _calls(G, dtype)
    origin: Any = np.zeros(design.variants, dtype)
    if uses is not None:
        # A rare variant whose common allele is counted is nearly all 2s, and must be shifted like a date.
        packed: Any = design.calls.whole if isinstance(design.calls, Sharded) else design.calls
        padded = _typical_call(design, uses > 0)
        design, origin = _shifted(packed.calls, padded, G), padded[: design.variants]
    if G._labels.covariates:
        covariates, more = dense_design(G._covariates, dtype, None if uses is None else anchor_rows(uses))
        design = dataclasses.replace(design, covariates=covariates)
        origin = (jnp if is_traced((origin, more)) else np).concatenate([origin, more])
    return design, origin


def cohort_product(G: "Genotypes", coef: Any, fill: Any | None, on_host: bool) -> Any:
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
        calls = multiply(_calls(G, coef.dtype), coef, fill)
        return calls + inner(jnp.asarray(more), jnp.asarray(G._covariates, coef.dtype))
    with jax.enable_x64(coef.dtype == np.float64):
        return np.asarray(multiply(_calls(G, coef.dtype), coef, fill)) + more @ np.asarray(G._covariates).T


def _calls(G: "Genotypes", dtype: Any) -> Cohort:
    """The calls alone, with no origin."""
    if G._layout is None:
        require_memory(G._calls.size, np.uint8, str(G), "Spread it over several devices with G.shard.")
    calls = G._calls if isinstance(G._calls, Array) else jax.device_put(G._calls)
    return _shifted(calls, np.zeros(len(calls), dtype), G)


def _shifted(calls: Array, origin: Any, G: "Genotypes") -> Cohort:
    design: Packed | Sharded
    if G._layout is None:
        design = Packed(calls, jnp.asarray(origin), G._has_missing)
    else:
        design = Sharded(Packed(calls, _split(origin, G._layout), G._has_missing), G._layout)
    return Cohort(design, None, len(G), len(G._labels.variants["id"]))


@kernel(static=("layout",))
def _split(origin: Array, layout: Layout) -> Array:
    return jax.device_put(origin, NamedSharding(layout.mesh, layout.transposed(1)))


@kernel()
def _typical_call(design: Cohort, present: Array) -> Array:
    """The count nearest to each variant's mean, for the padding too."""
    weights = jnp.pad(present.astype(design.dtype), (0, design.calls.shape[0] - design.samples))
    return jnp.round(design.calls.moments(divide(weights, weights.sum()))[0])
