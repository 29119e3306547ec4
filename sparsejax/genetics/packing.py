"""Packing calls into bytes, on the host or on the devices of a mesh."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding

from sparsejax.core.designs.packed import CALLS, DOSAGES, Coding
from sparsejax.core.designs.sharded import Layout
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.hardware import hardware
from sparsejax.core.device.memory import aligned_empty, fits_on_device, require_memory
from sparsejax.genetics.views import View, bands_of


def pack_bands(read: Callable[[slice], np.ndarray], samples: int, variants: int) -> tuple[Any, bool, Coding]:
    """The bytes, whether any call is missing, and their coding. `read` gives (some variants, samples).

    Whole numbers take two bits. At the first value that is not one, it starts again with a byte for each.
    """
    what = f"Packing {samples:,} samples × {variants:,} variants"
    size = max(1, hardware().unpacked_calls // samples)
    for coding in (CALLS, DOSAGES):
        shape, has_missing = (variants, -(-samples // coding.per_byte)), False
        require_memory(shape[0] * shape[1], np.uint8, what, "Write PLINK files, for read_plink.", host=True)
        calls = aligned_empty(shape, np.uint8)
        for band in (slice(start, start + size) for start in range(0, variants, size)):
            values = read(band)
            if coding == CALLS and values.dtype.kind == "f" and (values != np.rint(values)).any():
                break
            calls[band] = coding.pack(values)
            has_missing = has_missing or coding.any_missing(calls[band])
        else:
            return calls, has_missing, coding
    raise AssertionError("A byte holds any dosage.")


def layout_of(sharding: Any) -> Layout:
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) > 2:
        raise TypeError(
            f"sharding is {sharding!r}. Pass jax.NamedSharding(mesh, jax.P(None, axis)) to split the "
            "variants, or with jax.P(axis) to split the samples."
        )
    return Layout.of(sharding)


def fits_on_mesh(view: View, layout: Layout) -> bool:
    """The devices of a CPU all share its memory."""
    sharing = len(layout.mesh.local_devices) if hardware().shares_memory else 1
    return fits_on_device(sharing * _block(view, layout).prod())


def on_mesh(view: View, layout: Layout) -> tuple[Any, bool]:
    """The bytes, and whether any call is missing. Each host reads only its own devices' variants."""
    block, missing = _block(view, layout), [False]

    def bytes_at(index: Any) -> np.ndarray:
        calls, (first, byte) = aligned_empty(tuple(block.tolist()), np.uint8), (at.start or 0 for at in index)
        own = View(view.store, view.columns[first : first + len(calls)], view.rows)
        calls[len(own) :] = 0
        for band in bands_of(own):
            calls[: len(own)][band] = packed = pad_to(
                own[band][:, byte : byte + calls.shape[1]], calls.shape[1:]
            )
            missing.append(view.store.coding.any_missing(packed))
        return calls

    shape = tuple((block * layout.counts[::-1]).tolist())
    placed = jax.make_array_from_callback(shape, NamedSharding(layout.mesh, layout.transposed()), bytes_at)
    return placed, bool(multihost_utils.process_allgather(np.any(missing)).any())


def _block(view: View, layout: Layout) -> np.ndarray:
    """The shape of each device's bytes."""
    return -(-np.array(view.shape) // layout.counts[::-1])
