"""The few sizes that shapes are padded to, so that a compiled program serves many.

Under a trace nothing is padded, since the caller's own program fixes its shapes.
"""

from typing import Any

import numpy as np

from sparsejax.core.device.compiling import tracing

SMALL = (256, 32)  # Every X up to this shape gets this shape: compiling is nearly all its cost.
POINTS = (1, 5, 10, 20, 32, 50, 64, 80, 100)  # The default grids, and their stages, are among them.


def round_up(count: int, bits: int, least_step: int = 1) -> int:
    """The next number with this many significant bits.

    >>> [round_up(count, 3) for count in (0, 7, 9, 100)]
    [1, 7, 10, 112]
    """
    step = max(least_step, 1 << max(0, int(count).bit_length() - bits))
    return max(1, -(-int(count) // step) * step)


def padded_shape(rows: int, features: int) -> tuple[int, int]:
    """The shape of X on the device. A side grows to a multiple of 32, or by at most a sixteenth.

    >>> padded_shape(71, 4088), padded_shape(1000, 20_000)
    ((96, 4096), (1024, 20480))
    """
    if tracing():
        return rows, features
    if rows <= SMALL[0] and features <= SMALL[1]:
        return SMALL
    return padded_side(rows), padded_side(features)


def padded_side(count: int) -> int:
    return count if tracing() else round_up(count, 5, 32)


def padded_points(count: int) -> int:
    """For the points of a path, or the slots of a search."""
    return count if tracing() else next((size for size in POINTS if size >= count), round_up(count, 4))


def padded_problems(count: int) -> int:
    """For targets and folds. An extra one is real work, so up to 16 are not padded."""
    return count if tracing() else round_up(count, 4)


def pad_to(array: Any, shape: tuple[int, ...], value: float = 0) -> Any:
    """Extend the last axes of an array to `shape`."""
    missing = np.subtract((*array.shape[: -len(shape)], *shape), array.shape)
    widths = [(0, int(count)) for count in missing]
    return np.pad(array, widths, constant_values=value) if missing.any() else array
