"""The calls in .bed and .pgen files."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsejax.core.designs.packed import CALLS, DOSAGES
from sparsejax.core.designs.stream import Stamp
from sparsejax.core.device.hardware import hardware
from sparsejax.data.tables import Table
from sparsejax.genetics.bed import HEADER
from sparsejax.genetics.views import Store

PGEN_BLOCK = 2**16  # Variants, whose types a .pgen's header lists together.


class FileSet(NamedTuple):
    genotypes: Path
    variant_file: Path
    sample_file: Path
    variants: Table
    samples: Table

    @property
    def is_bed(self) -> bool:
        return self.genotypes.suffix.lower() == ".bed"


class PlinkCalls(Store):
    """Row j is allele `alts[j]` of the variant `records[j]`, counting through the files. 0 is an only ALT."""

    def __init__(self, sets: list[FileSet], records: np.ndarray, alts: np.ndarray) -> None:
        self._sets, self._stamps = sets, [Stamp(files.genotypes) for files in sets]
        starts = np.cumsum([0, *(len(files.variants["id"]) for files in sets)])
        self._file = np.searchsorted(starts, records, "right") - 1
        self._records, self._alts = records - starts[self._file], alts
        self._readers = [None if files.is_bed else _open(files) for files in sets]
        self._lock = threading.Lock()  # pgenlib's readers serve one thread at a time.
        has_dosages = np.concatenate([_have_dosages(files) for files in sets])[records]
        super().__init__(len(sets[0].samples["iid"]), DOSAGES if has_dosages.any() else CALLS)

    def read(self, index: np.ndarray) -> np.ndarray:
        calls, files, alts = (
            np.empty((len(index), self.width), np.uint8),
            self._file[index],
            self._alts[index],
        )
        for run in _runs(np.diff(files) | np.diff(alts), len(index)):
            file, records = files[run.start], self._records[index[run]]
            try:
                if not self._sets[file].is_bed:
                    self._read_pgen(file, records, alts[run.start], calls[run])
                elif self.coding == CALLS:
                    _read_bed(self._stamps[file].path, records, self.samples, calls[run])
                else:
                    packed = np.empty((len(records), -(-self.samples // CALLS.per_byte)), np.uint8)
                    _read_bed(self._stamps[file].path, records, self.samples, packed)
                    calls[run] = DOSAGES.pack(CALLS.unpack(packed, self.samples))
            finally:  # A change to the file is the cause of any other error.
                self._stamps[file].check()
        return calls

    def _read_pgen(self, file: int, records: np.ndarray, alt: int, calls: np.ndarray) -> None:
        """A variant with several ALT alleles has no dosages."""
        reader: Any = self._readers[file]
        is_whole, size = alt or self.coding == CALLS, max(1, hardware().unpacked_calls // 8 // self.samples)
        for start in range(0, len(records), size):
            band = records[start : start + size].astype(np.uint32)
            values = np.empty((len(band), self.samples), np.int8 if is_whole else np.float32)
            with self._lock, _naming(self._sets[file]):
                (reader.read_list if is_whole else reader.read_dosages_list)(
                    band, values, allele_idx=max(alt, 1)
                )
            calls[start : start + size] = self.coding.pack(values)


def _runs(breaks: np.ndarray, count: int) -> list[slice]:
    ends = [0, *(np.flatnonzero(breaks) + 1).tolist(), count] if count else []
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _read_bed(path: Path, records: np.ndarray, samples: int, calls: np.ndarray) -> None:
    """A .bed's codes for 0, 1, 2 and missing are 11, 10, 00 and 01."""
    # Not a memory map, which would end the process if the file shrank.
    width, memory = calls.shape[1], calls.reshape(-1).data
    offsets = (len(HEADER) + records.astype(np.int64) * width).tolist()
    with path.open("rb") as file:
        for run in _runs(np.diff(records) != 1, len(records)):
            file.seek(offsets[run.start])
            file.readinto(memory[run.start * width : run.stop * width])
    flat = calls.reshape(-1)
    for part in np.split(flat, range(2**17, flat.size, 2**17)):  # Each stays in the cache.
        words = part if part.size % 8 else part.view(np.uint64)
        low_bits = words.dtype.type(0x5555555555555555 >> (64 - 8 * words.itemsize))
        flips = words >> 1
        flips &= low_bits
        flips |= ~low_bits
        words ^= flips
    calls[:, -1] &= 0xFF >> (2 * (-samples % CALLS.per_byte))


def _have_dosages(files: FileSet) -> np.ndarray:
    """For each variant, whether it may. A .pgen's header says so, in the bits 0x60 of its type."""
    count = len(files.variants["id"])
    with files.genotypes.open("rb") as file:
        header = file.read(12)
        if files.is_bed or header[2] not in (0x10, 0x11):  # Modes 1 and 2 hold only calls.
            return np.full(count, not files.is_bed and header[2] > 2)
        storage, allele_bytes, has_flags = header[11] & 15, header[11] >> 4 & 3, header[11] >> 6 == 3
        if not 4 <= storage < 8:  # Types then have fewer bits.
            return np.zeros(count, bool)
        file.seek(8 * -(-count // PGEN_BLOCK), os.SEEK_CUR)
        types = []
        for first in range(0, count, PGEN_BLOCK):
            types.append(np.frombuffer(file.read(size := min(PGEN_BLOCK, count - first)), np.uint8))
            file.seek(size * (storage - 3 + allele_bytes) + has_flags * -(-size // 8), os.SEEK_CUR)
    return np.concatenate(types) & 0x60 > 0


def _open(files: FileSet) -> Any:
    try:
        import pgenlib
    except ImportError as error:
        raise ImportError("Reading a .pgen needs pgenlib: pip install 'sparsejax[plink]'.") from error
    alleles, options = files.variants["alleles"], {}
    if alleles.max() > 2:
        options["allele_idx_offsets"] = np.append(0, np.cumsum(alleles)).astype(np.uintp)
    with _naming(files):
        return pgenlib.PgenReader(
            os.fsencode(files.genotypes), len(files.samples["iid"]), len(alleles), **options
        )


@contextlib.contextmanager
def _naming(files: FileSet) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ValueError(
            f"{files.genotypes} is truncated or damaged, or does not hold the {len(files.samples['iid']):,} "
            f"samples in {files.sample_file} and the {len(files.variants['id']):,} variants in "
            f"{files.variant_file}. The three files must come from one export. ({error})"
        ) from None
