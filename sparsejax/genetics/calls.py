"""What `Genotypes` holds, for the modules that compute on it."""

import abc
import dataclasses
from typing import Any, Self

import numpy as np

from sparsejax.core.designs.base import Source
from sparsejax.core.designs.packed import Coding
from sparsejax.core.designs.sharded import Layout
from sparsejax.core.device.memory import require_memory
from sparsejax.data.tables import Table
from sparsejax.genetics.labels import UNKNOWN, Labels
from sparsejax.genetics.views import InMemory, View


class Calls(Source):
    """Packed calls, their labels and any covariates."""

    ndim = 2
    dtype = np.dtype(np.float32)

    _calls: Any  # (variants, samples / 4) bytes, padded further if they are on a mesh; or a `View`.
    _covariates: Any  # (samples, C)
    _labels: Labels
    _has_missing: bool  # For a view, whether any may be.
    _coding: Coding
    _layout: Layout | None

    @property
    def shape(self) -> tuple[int, int]:
        """(samples, columns). Covariates are the last columns."""
        labels = self._labels
        return len(labels.samples["iid"]), len(labels.variants["id"]) + len(labels.covariates)

    @abc.abstractmethod
    def __getitem__(self, key: Any) -> Self:
        """Some samples and variants."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def _names(self) -> np.ndarray:
        return self._labels.names

    @property
    def _kept(self) -> np.ndarray:
        return np.arange(len(self._labels.variants["id"]), self.shape[1], dtype=np.int32)

    @property
    def _ids(self) -> Table | None:
        return self._labels._ids

    @property
    def _gaps(self) -> Table:
        return self._labels.gaps

    @property
    def _alleles(self) -> np.ndarray | None:
        alleles = self._labels.variants["counted_allele"]
        return None if (alleles == UNKNOWN).all() else alleles

    def _with_columns(self, columns: Table, coding: dict[str, Any]) -> Self:
        """A gap holds some other value of its column, which no fit sees."""
        old, gaps = self._labels, {name: np.isnan(column) for name, column in columns.items()}
        filled = [np.nan_to_num(x, nan=np.nan_to_num(x[gaps[name].argmin()])) for name, x in columns.items()]
        labels = dataclasses.replace(
            old,
            covariates=(*old.covariates, *columns),
            gaps=old.gaps | {name: mask for name, mask in gaps.items() if mask.any()},
            coding=old.coding | {key: old.coding.get(key, {}) | part for key, part in coding.items()},
        )
        return self._replace(_covariates=np.column_stack([self._covariates, *filled]), _labels=labels)

    def _without_covariates(self) -> Self:
        labels = dataclasses.replace(self._labels, covariates=(), gaps={}, coding={})
        return self._replace(_labels=labels, _covariates=np.zeros((len(self), 0)))

    def _replace(self, **fields: Any) -> Self:
        genotypes = object.__new__(type(self))
        genotypes.__dict__ = self.__dict__ | fields
        return genotypes

    def _on_host(self) -> Any:
        """The bytes, or a view that reads some when it is indexed."""
        if isinstance(self._calls, View):
            return self._calls
        variants, width = len(self._labels.variants["id"]), -(-len(self) // self._coding.per_byte)
        return np.asarray(self._calls)[:variants, :width]

    def _view(self) -> View:
        if isinstance(self._calls, View):
            return self._calls
        calls = self._on_host()
        return View(InMemory(calls, len(self), self._coding), np.arange(len(calls)))

    def _loaded(self) -> Self:
        """With the calls of a view in memory."""
        if not isinstance(self._calls, View):
            return self
        remedy = "Keep the files, and read them again with read_plink."
        require_memory(2 * self._calls.size, np.uint8, f"A copy of {self}", remedy, host=True)
        calls, has_missing = self._calls.load()
        return self._replace(_calls=calls, _has_missing=has_missing, _layout=None)
