"""Refusing a request that cannot fit in memory, before any of it is allocated."""

import functools
import math
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from sparsejax.core.device.hardware import Hardware, device, hardware

LONGEST_GRID = 100_000  # Points. The time of a path grows faster than its length.


def host_bytes() -> float:
    return min(_machine_bytes(), hardware().memory_bytes)


@functools.cache
def _machine_bytes() -> float:
    """The machine's memory, or a container's or a job's share of it. On Windows nothing is refused."""
    physical = (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    )
    return min(physical, control_group_bytes(Path("/")))


def control_group_bytes(root: Path) -> float:
    """The least limit on this process's Linux control group and those above it, in either version."""
    membership, limits = root / "proc/self/cgroup", [math.inf]
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            file = root / "sys/fs/cgroup" / controllers / folder.relative_to("/") / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def device_bytes() -> float:
    """The memory of one device. A CPU has no limit of its own."""
    own = (device().memory_stats() or {}).get("bytes_limit")
    return min(own, hardware().memory_bytes) if own else host_bytes()


def fits_on_device(count: float) -> bool:
    """Whether an X of this many bytes leaves room for a fit."""
    return count <= hardware().share_for_x * device_bytes()


def fits_on_host(count: float) -> bool:
    """The same, where the other half is left to the fit and to other programs."""
    return count <= min(hardware().share_for_x, 0.5) * host_bytes()


def streamed_block(record: Hardware, memory: float) -> int:
    """The bytes of a streamed X that are read together. A few such blocks are held at once, on each side."""
    return int(min(record.streamed_bytes, memory / 32))


def held_bytes(arrays: Any) -> int:
    """What the arrays of a pytree take on one device."""

    def shape(array: Any) -> tuple[int, ...]:
        placed = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
        return array.sharding.shard_shape(array.shape) if placed else np.shape(array)

    return sum(math.prod(shape(array)) * array.dtype.itemsize for array in jax.tree.leaves(arrays))


def chunk_entries(design: Any) -> int:
    """How large the main array of a chunk of problems may be. A solver holds up to a dozen such."""
    room = (device_bytes() - held_bytes(design)) / (12 * design.dtype.itemsize)
    return int(max(1, min(hardware().chunk_entries, room)))


def require_memory(entries: float, dtype: DTypeLike, what: str, remedy: str, host: bool = False) -> None:
    """Raise if `what` is sure not to fit. `entries` is a lower bound, so nothing feasible is refused."""
    needed, limit = entries * np.dtype(dtype).itemsize, host_bytes() if host else device_bytes()
    if needed > limit:
        bound = "just over" if as_size(needed) == as_size(limit) else "at least"
        raise MemoryError(
            f"{what} needs {bound} {as_size(needed)}, and the {'machine' if host else 'device'} has "
            f"{as_size(limit)}. {remedy}"
        )


def require_short_grid(name: str, points: int) -> None:
    """Raise if the option `name` asks for too many points. Call it before the grid is made."""
    if points > LONGEST_GRID:
        raise ValueError(
            f"{name} asks for {points:,} points on a path. Ask for at most {LONGEST_GRID:,}, or pass None."
        )


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that a CPU device adopts without a copy, because it is aligned to 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def as_size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.2g} MB"
