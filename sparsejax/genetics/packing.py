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
from sparsejax.core.device.memory import aligned_empty, require_memory


def pack_bands(
    read: Callable[[slice], np.ndarray], variants: int, samples: int, layout: Layout | None
) -> tuple[Any, bool, Coding]:
    """The bytes, whether any call is missing, and their coding. Each host reads its own devices' variants.

    Whole numbers take two bits. At the first value that is not one, it starts again with a byte for each.
    """
    what, remedy = f"Packing {samples:,} samples × {variants:,} variants", "Take one chromosome at a time."
    for coding in (CALLS, DOSAGES):
        block, places = blocks((variants, -(-samples // coding.per_byte)), layout)
        require_memory(block.prod(), np.uint8, what, remedy, host=True)
        parts = {
            corner: _pack(read, coding, corner, block, variants, samples) for corner in set(places.values())
        }
        flags = np.array([(part is None, part is not None and part[1]) for part in parts.values()])
        if layout is not None:
            flags = multihost_utils.process_allgather(flags.any(axis=0)).reshape(-1, 2)
        if not flags[:, 0].any():
            break
    packed = {corner: part[0] for corner, part in parts.items() if part}
    calls = packed[0, 0] if layout is None else on_mesh(layout, block, lambda corner: packed[corner])
    return calls, bool(flags[:, 1].any()), coding


def _pack(
    read: Callable[[slice], np.ndarray],
    coding: Coding,
    corner: tuple[int, int],
    block: np.ndarray,
    variants: int,
    samples: int,
) -> tuple[np.ndarray, bool] | None:
    """One block of bytes, and whether it has a missing call; or None if the coding cannot hold its values."""
    calls, has_missing, (first, byte) = aligned_empty(tuple(block.tolist()), np.uint8), False, corner
    calls[max(variants - first, 0) :] = 0
    size, end = max(1, hardware().unpacked_calls // samples), min(first + len(calls), variants)
    for start in range(first, end, size):
        values = read(slice(start, min(start + size, end)))
        if coding == CALLS and values.dtype.kind == "f" and (values != np.rint(values)).any():
            return None
        packed = pad_to(coding.pack(values)[:, byte : byte + calls.shape[1]], calls.shape[1:])
        calls[start - first :][: len(packed)], has_missing = packed, has_missing or coding.any_missing(packed)
    return calls, has_missing


def layout_of(sharding: Any) -> Layout:
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) > 2:
        raise TypeError(
            f"sharding is {sharding!r}. Pass jax.NamedSharding(mesh, jax.P(None, axis)) to split the "
            "variants, or with jax.P(axis) to split the samples."
        )
    return Layout.of(sharding)


def blocks(shape: tuple[int, ...], layout: Layout | None) -> tuple[np.ndarray, dict[Any, tuple[int, int]]]:
    """The shape of each device's bytes, and where those of this host's devices begin."""
    if layout is None:
        return np.array(shape), {None: (0, 0)}
    block = -(-np.array(shape) // layout.counts[::-1])
    sharding = NamedSharding(layout.mesh, layout.transposed())
    indices = sharding.addressable_devices_indices_map(tuple((block * layout.counts[::-1]).tolist()))
    return block, {device: _corner(index) for device, index in indices.items()}


def _corner(index: Any) -> tuple[int, int]:
    return index[0].start or 0, index[1].start or 0


def on_mesh(layout: Layout, block: np.ndarray, bytes_at: Callable[[tuple[int, int]], np.ndarray]) -> Any:
    shape = tuple((block * layout.counts[::-1]).tolist())
    sharding = NamedSharding(layout.mesh, layout.transposed())
    return jax.make_array_from_callback(shape, sharding, lambda index: bytes_at(_corner(index)))
