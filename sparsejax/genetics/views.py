"""Calls that are read only when they are needed: some variants and samples of files, or of an array."""

import abc
import functools
from typing import Any

import numpy as np

from sparsejax.core.designs.packed import Coding
from sparsejax.core.designs.stream import Stream
from sparsejax.core.device.hardware import hardware
from sparsejax.core.device.memory import aligned_empty
from sparsejax.core.device.threads import in_threads


class Store(Stream):
    """Its rows are the packed calls of variants, for all its samples."""

    held = 0  # Bytes of the host's memory that it takes.

    def __init__(self, samples: int, coding: Coding) -> None:
        super().__init__()
        self.samples, self.coding, self.width = samples, coding, -(-samples // coding.per_byte)

    @abc.abstractmethod
    def read(self, index: np.ndarray) -> np.ndarray:
        """(k, `width`) bytes."""


class InMemory(Store):
    def __init__(self, calls: np.ndarray, samples: int, coding: Coding) -> None:
        super().__init__(samples, coding)
        self._calls, self.held = calls, calls.nbytes

    def read(self, index: np.ndarray) -> np.ndarray:
        return self._calls[index]


class View:
    """It stands for an array of bytes (variants, samples / 4), and can be indexed on its first axis."""

    def __init__(self, store: Store, columns: np.ndarray, rows: np.ndarray | None = None) -> None:
        is_everyone = rows is None or np.array_equal(rows, np.arange(store.samples))
        self.store, self.columns, self.rows = store, columns.astype(np.int32), None if is_everyone else rows
        samples = store.samples if self.rows is None else len(self.rows)
        self.shape = len(columns), -(-samples // store.coding.per_byte)
        self.size = self.shape[0] * self.shape[1]

    @functools.cached_property
    def _bytes(self) -> np.ndarray | None:
        """The store's bytes, if the rows are just those in them."""
        assert self.rows is not None
        first, count = self.rows[:: self.store.coding.per_byte], self.store.coding.per_byte
        whole = np.array_equal(self.rows, (first[:, None] // count * count + np.arange(count)).ravel())
        return first // count if whole else None

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: Any) -> np.ndarray:
        store, columns = self.store, self.columns[index]
        if self.rows is None:
            return store.rows(columns)
        if self._bytes is not None:
            return store.rows(columns).take(self._bytes, axis=1)
        bands = np.array_split(columns, 1 + 8 * len(columns) * store.samples // hardware().unpacked_calls)
        unpacked = (store.coding.unpack(store.rows(band), store.samples) for band in bands)
        return np.concatenate([store.coding.pack(values.take(self.rows, axis=1)) for values in unpacked])

    def subset(self, rows: np.ndarray, columns: np.ndarray) -> "View":
        return View(self.store, self.columns[columns], rows if self.rows is None else self.rows[rows])

    def load(self) -> tuple[np.ndarray, bool]:
        """All the bytes, and whether any call is missing."""
        calls = aligned_empty(self.shape, np.uint8)

        def fill(band: slice) -> bool:
            calls[band] = packed = self[band]
            return self.store.coding.any_missing(packed)

        return calls, any(in_threads(fill, bands_of(self)))


def bands_of(calls: Any) -> list[slice]:
    """Of variants, each small enough to stay in the cache."""
    size = max(
        1, hardware().packed_block // 4 // (calls.store.width if isinstance(calls, View) else calls.shape[1])
    )
    return [slice(start, start + size) for start in range(0, len(calls), size)]
