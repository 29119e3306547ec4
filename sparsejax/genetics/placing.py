"""From genotypes to their design on the device, and to predictions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from sparsejax.core.arguments import on_host
from sparsejax.core.designs.base import Divisible
from sparsejax.core.designs.cohort import Cohort
from sparsejax.core.designs.dense import anchor_rows, dense_design
from sparsejax.core.designs.packed import Packed
from sparsejax.core.designs.placing import multiply
from sparsejax.core.designs.sharded import Layout, Sharded
from sparsejax.core.designs.stream import streaming
from sparsejax.core.designs.streamed import Streamed
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import kernel, tracing, wait
from sparsejax.core.device.memory import fits_on_device, fits_on_host
from sparsejax.core.linalg import divide, inner
from sparsejax.data.tables import is_traced
from sparsejax.genetics.calls import Calls
from sparsejax.genetics.views import View, bands_of

LARGEST_COPY = 2**26  # Bytes. Larger calls are not padded: a fit of them takes far longer than compiling.


def cohort_design(G: Calls, dtype: Any, uses: Any | None, shape: tuple[int, int]) -> tuple[Cohort, Any]:
    """The design, and the origin that is typical of the rows that have `uses`."""
    if isinstance(view := G._calls, View) and G._layout is None and not tracing():
        G = G._loaded() if fits_on_device(view.size) and fits_on_host(view.store.held + view.size) else G
    if not isinstance(G._calls, np.ndarray) or G._calls.size > LARGEST_COPY or _streams(G):
        shape = G.shape
    design, variants = _calls(G, dtype, shape), len(G._labels.variants["id"])
    origin: Any = np.zeros(variants, dtype)
    if uses is not None:
        # A rare variant whose common allele is counted is nearly all 2s, and must be shifted like a date.
        # JAX cannot split an origin that differs between the lanes of a `vmap`.
        present = np.ones(len(G), bool) if G._layout and is_traced(uses) else uses > 0
        padded, has_missing = _typical_call(design, pad_to(present, shape[:1]))
        if _streams(G) and not is_traced(has_missing):
            G = G._replace(_has_missing=bool(wait(has_missing)))
        design, origin = _shifted(design, padded, G._has_missing), on_host(padded)[:variants]
    if count := len(G._labels.covariates):
        anchors = None if uses is None else anchor_rows(uses)
        covariates, more = dense_design(G._covariates, dtype, anchors, (shape[0], count))
        design = design._replace(covariates=covariates, places=G._kept)
        origin = (jnp if is_traced((origin, more)) else np).concatenate([origin, more])
    return design, pad_to(origin, shape[1:])


def cohort_product(G: Calls, coef: Any, fill: Any | None, on_host: bool) -> Any:
    """`coef @ G.T`, with `fill` for missing calls."""
    if G._has_missing and fill is None and _lacks_calls(G):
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
    with jax.enable_x64(coef.dtype == np.float64), streaming():
        of_variants = np.asarray(wait(multiply(_calls(G, coef.dtype, (len(G), variants)), coef, fill)))
        return of_variants + more @ np.asarray(G._covariates).T


def _streams(G: Calls) -> bool:
    if isinstance(G._calls, View):
        return True
    return isinstance(G._calls, np.ndarray) and not fits_on_device(G._calls.size)


def _lacks_calls(G: Calls) -> bool:
    """Of a view, it is not known until it is read."""
    view = G._calls
    return not isinstance(view, View) or any(G._coding.any_missing(view[band]) for band in bands_of(view))


def _calls(G: Calls, dtype: Any, shape: tuple[int, int]) -> Cohort:
    """The calls alone, with no origin."""
    calls, layout, rows = G._calls, G._layout, None
    design: Divisible
    origin: Any = None  # Until the number of columns is known.
    if _streams(G):
        view = G._view()
        # Whatever the layout, each device streams its own share of the variants.
        layout = layout and Layout(layout.mesh, (), layout.rows + layout.columns)
        store, rows = view.store, None if view.rows is None else view.rows.astype(np.int32)
        places: Any = np.pad(
            view.columns, (0, -len(view) % (layout.counts[1] if layout else 1)), constant_values=-1
        )
        empty: Any = np.zeros((len(places), 0), np.uint8)
        places, empty = _split((places, empty), layout) if layout else (places, empty)
        template = Packed(empty, origin, G._has_missing, G._coding)
        sizes = store.width * G._coding.per_byte, store.width
        design = Streamed(store.handle(), places, template, *sizes, store.callback())
    else:
        if shape[0] > len(G) or shape[1] > G.shape[1]:
            calls = pad_to(calls, (shape[1], shape[0] // G._coding.per_byte))
        calls = calls if isinstance(calls, Array) else jax.device_put(calls)
        design = Packed(calls, origin, G._has_missing, G._coding)
    cohort = Cohort(Sharded(design, layout) if layout else design, None, G._kept[:0], *shape, rows=rows)
    return _shifted(cohort, np.zeros(design.shape[1], dtype), G._has_missing)


def _shifted(cohort: Cohort, origin: Any, has_missing: bool) -> Cohort:
    def is_packed(node: Any) -> bool:
        return isinstance(node, Packed)

    def shift(node: Any) -> Any:
        return node._replace(origin=placed, has_missing=has_missing) if is_packed(node) else node

    placed = (
        _split(origin, cohort.calls.layout) if isinstance(cohort.calls, Sharded) else jax.device_put(origin)
    )
    return jax.tree.map(shift, cohort, is_leaf=is_packed)


@kernel(static=("layout",))
def _split(arrays: Any, layout: Layout) -> Any:
    """Over the devices, by variants."""
    return jax.tree.map(
        lambda x: jax.device_put(x, NamedSharding(layout.mesh, layout.transposed(x.ndim))), arrays
    )


@kernel()
def _typical_call(design: Cohort, present: Array) -> tuple[Array, Array]:
    """The count nearest to each variant's mean, for the padding too; and whether any call is missing."""
    whole, people = design._replace(features=design.calls.shape[1]), present.astype(design.dtype)
    fills = jnp.zeros(whole.features, design.dtype) + jnp.array([[0], [1]], design.dtype)
    sums, filled = jax.vmap(whole.correlate, (None, 0))(people, fills)
    missing = jnp.round(filled - sums)
    return jnp.round(divide(sums, people.sum() - missing)), missing.any()
