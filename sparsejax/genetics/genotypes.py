"""The public matrix of genotype calls."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding

from sparsejax.core.alignment import by_name, index_of, is_default
from sparsejax.core.arguments import as_array
from sparsejax.core.designs.base import Design, Source
from sparsejax.core.designs.packed import CALLS, DOSAGES, Coding
from sparsejax.core.designs.sharded import Layout
from sparsejax.core.device.memory import aligned_empty, require_memory
from sparsejax.core.tables import as_numbers, is_missing, missing_code
from sparsejax.genetics.labels import Labels, check_frame, check_order, locate, sample_table, variant_table
from sparsejax.genetics.placing import cohort_design, cohort_product
from sparsejax.genetics.quality import principal_components, variant_statistics

if TYPE_CHECKING:
    import pandas as pd

BAND = 2**23  # Calls that the host unpacks at a time.


@jax.tree_util.register_pytree_node_class
class Genotypes(Source):
    """Allele counts at two bits each, with the names of their variants and samples.

    Dosages, which come from `read_plink`, take a byte each.

    Every path function and estimator takes it as X, and `jit` as an argument. A missing call counts as its
    variant's mean over the training rows. `G[rows, columns]` takes slices, masks, positions or ids, and
    `numpy.asarray(G)` expands the matrix, with NaN for a missing call.

    Args:
        calls: (samples, variants), each 0, 1 or 2. Anything negative, NaN or masked is missing.
            A frame's labels serve as ids where no table is given.
        variants: a frame or dictionary with `id`, and any of `chromosome`, `position`, `counted_allele` and
            `other_allele`; or just the ids.
        samples: likewise with `iid`, and perhaps `fid`, `sex` and `phenotype`.

    >>> G = Genotypes([[0, 2], [-1, 1], [2, 0]], ["rs1", "rs2"], ["ann", "bo", "cy"])
    >>> np.asarray(G[["cy", "bo"], "rs1"]).tolist()
    [[2.0], [nan]]
    """

    ndim = 2
    dtype = np.dtype(np.float32)

    _calls: Any  # (variants, samples / 4) bytes, padded further if they are on a mesh.
    _covariates: Any  # (samples, C)
    _labels: Labels
    _has_missing: bool
    _coding: Coding
    _layout: Layout | None

    def __init__(self, calls: Any, variants: Any = None, samples: Any = None) -> None:
        index, columns, calls = index_of(calls), getattr(calls, "columns", None), as_array("calls", calls)
        if calls.ndim != 2 or not calls.size:
            raise ValueError(
                f"calls has shape {calls.shape}. Pass (samples, variants), at least one of each."
            )
        if variants is None and columns is not None and not is_default(columns):
            variants = list(columns)
        if samples is None and index is not None and index.nlevels == 1 and index.dtype.kind == "O":
            samples = list(index)
        labels = make_labels(calls.shape, variants, samples)
        if columns is not None:
            check_frame("The columns of calls", columns, labels.variants["id"])
        if index is not None and samples is not None:
            check_frame("The rows of calls", index, labels.samples["iid"])
        packed = from_bands(labels, lambda band: _checked(np.asarray(calls[:, band]), band.start).T)
        self.__dict__ = packed.__dict__

    @property
    def shape(self) -> tuple[int, int]:
        """(samples, columns). Covariates are the last columns."""
        labels = self._labels
        return len(labels.samples["iid"]), len(labels.variants["id"]) + len(labels.covariates)

    @property
    def variants(self) -> "pd.DataFrame":
        """A row for each variant: id, chromosome, position, counted_allele and other_allele."""
        import pandas as pd

        return pd.DataFrame(self._labels.variants)

    @property
    def samples(self) -> "pd.DataFrame":
        """A row for each sample: fid and iid, as text, and any sex (1 male, 2 female) and phenotype."""
        import pandas as pd

        return pd.DataFrame(self._labels.samples)

    def with_covariates(self, table: Any) -> "Genotypes":
        """These genotypes with more columns after their own, which every fit keeps and never penalises.

        `table` is a frame, a named series or a dictionary of numeric columns, with a row for each sample.
        """
        check_order("table", table, self._labels)
        table = table.to_frame() if hasattr(table, "to_frame") else table
        keys = list(table) if isinstance(table, dict) else list(getattr(table, "columns", ()))
        if not keys:
            raise TypeError(
                "table has no named columns. Pass a frame, or a dictionary such as {'age': ages}."
            )
        names = [*self._labels.names, *map(str, keys)]
        columns = []
        for key in keys:
            if names.count(str(key)) > 1:
                raise ValueError(f"There is already a column named {key!r}. Rename the covariate.")
            check_order(f"table[{key!r}]", table[key], self._labels)
            columns.append(_covariate(str(key), table[key], self._labels.samples["iid"]))
        labels = dataclasses.replace(self._labels, covariates=(*self._labels.covariates, *map(str, keys)))
        return self._replace(_covariates=np.column_stack([self._covariates, *columns]), _labels=labels)

    def statistics(self) -> "pd.DataFrame":
        """By variant, over all samples: the counted allele's `frequency`, `missing` and `hardy_weinberg_p`.

        The test is exact. For dosages it counts those within 0.1 of a whole number, as PLINK does.
        """
        import pandas as pd

        columns = variant_statistics(self._on_host(), len(self), self._coding)
        return pd.DataFrame(columns, pd.Index(self._labels.variants["id"], name="id"))

    def principal_components(self, count: int = 10) -> "pd.DataFrame":
        """The leading eigenvectors of the relationship matrix, by sample, ready for `with_covariates`.

        As in PLINK, each variant is scaled by √(2p(1 − p)), and each component has unit length. Covariates
        play no part. The frame's `attrs["eigenvalues"]` has the eigenvalues.
        """
        import pandas as pd

        labels = dataclasses.replace(self._labels, covariates=())
        values, vectors = principal_components(
            self._replace(_labels=labels, _covariates=np.zeros((len(self), 0))), count
        )
        index = pd.Index(labels.samples["iid"], name="iid") if labels.samples_named else None
        table = pd.DataFrame(vectors.T, index, [f"PC{k + 1}" for k in range(count)])
        table.attrs["eigenvalues"] = values.tolist()
        return table

    def shard(self, sharding: NamedSharding) -> "Genotypes":
        """These genotypes on a mesh, split as an array of shape (samples, variants) would be.

        The sizes need not divide evenly. Covariates are not split. With several hosts, each makes this call.
        """
        if not isinstance(sharding, NamedSharding) or len(sharding.spec) > 2:
            raise TypeError(
                f"sharding is {sharding!r}. Pass jax.NamedSharding(mesh, jax.P(None, axis)) to split the "
                "variants, or with jax.P(axis) to split the samples."
            )
        layout, calls = Layout.of(sharding), self._on_host()
        block = -(-np.array(calls.shape) // layout.counts[::-1])
        require_memory(block.prod(), np.uint8, "Each shard of the calls", "Use a mesh of more devices.")

        def shard(index: Any) -> np.ndarray:
            return np.pad(calls[index], [(0, short) for short in block - calls[index].shape])

        shape = tuple((block * layout.counts[::-1]).tolist())
        placed = jax.make_array_from_callback(shape, NamedSharding(layout.mesh, layout.transposed()), shard)
        return self._replace(_calls=placed, _layout=layout)

    def __getitem__(self, key: Any) -> "Genotypes":
        """A copy of some samples and variants, on the host. Covariates always come along."""
        if isinstance(key, tuple) and len(key) != 2:
            raise IndexError("Index genotypes as G[rows] or G[rows, columns].")
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        old, calls = self._labels, self._on_host()
        if getattr(rows, "dtype", None) == np.dtype(bool):
            check_order("mask", rows, old)
        if getattr(columns, "dtype", None) == np.dtype(bool):
            columns = by_name("mask", columns, old.variants["id"], len(old.variants["id"]), "G")
        rows = locate(rows, old.samples["iid"], "sample", old.samples["fid"])
        columns = locate(columns, old.variants["id"], "variant")
        if not len(rows) or not len(columns):
            raise IndexError(
                f"That leaves {len(rows)} samples and {len(columns)} variants. Keep one of each."
            )
        labels = dataclasses.replace(
            old,
            variants={name: values[columns] for name, values in old.variants.items()},
            samples={name: values[rows] for name, values in old.samples.items()},
        )
        subset = from_bands(
            labels, lambda band: self._coding.unpack(calls[columns[band]], len(self)).take(rows, axis=1)
        )
        return subset._replace(_covariates=np.asarray(self._covariates)[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dtype = dtype or (np.float64 if self._labels.covariates else self.dtype)
        if copy is False or np.dtype(dtype).kind not in "fO":
            raise ValueError("Genotypes expand only into a new array of floats, with NaN for a missing call.")
        remedy = "Pass the genotypes themselves, or expand a subset."
        require_memory(self.shape[0] * self.shape[1], dtype, f"Expanding {self}", remedy, host=True)
        calls = self._coding.unpack(self._on_host(), len(self)).T
        expanded = np.concatenate([calls, self._covariates], axis=1, dtype=dtype)
        expanded[:, : calls.shape[1]][calls < 0] = np.nan
        return expanded

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        covariates = self._labels.covariates
        more = f", covariates {list(covariates)}" if covariates else ""
        return f"Genotypes({len(self)} samples, {self.shape[1] - len(covariates)} variants{more})"

    def __getstate__(self) -> dict[str, Any]:
        arrays = {"_calls": self._on_host(), "_covariates": np.asarray(self._covariates)}
        return (
            self.__dict__
            | arrays
            | {"_labels": vars(self._labels), "_layout": None, "_coding": self._coding == DOSAGES}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {
            "_labels": Labels(**state["_labels"]),
            "_coding": DOSAGES if state.get("_coding") else CALLS,
        }

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        return (self._calls, self._covariates), (self._labels, self._has_missing, self._coding, self._layout)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], arrays: tuple[Any, Any]) -> Self:
        genotypes = object.__new__(cls)
        genotypes._calls, genotypes._covariates = arrays
        genotypes._labels, genotypes._has_missing, genotypes._coding, genotypes._layout = static
        return genotypes

    @property
    def _names(self) -> np.ndarray:
        return self._labels.names

    @property
    def _kept(self) -> np.ndarray:
        return np.arange(len(self._labels.variants["id"]), self.shape[1], dtype=np.int32)

    def _check_rows(self, name: str, value: Any) -> None:
        check_order(name, value, self._labels)

    def _place(self, dtype: Any, uses: Any | None, shape: tuple[int, int]) -> tuple[Design, Any]:
        return cohort_design(self, dtype, uses, shape)

    def _product(self, coef: Any, fill: Any | None, on_host: bool) -> Any:
        return cohort_product(self, coef, fill, on_host)

    def _replace(self, **fields: Any) -> "Genotypes":
        genotypes = object.__new__(Genotypes)
        genotypes.__dict__ = self.__dict__ | fields
        return genotypes

    def _on_host(self) -> np.ndarray:
        return np.asarray(self._calls)[
            : len(self._labels.variants["id"]), : -(-len(self) // self._coding.per_byte)
        ]


def make_labels(shape: tuple[int, int], variants: Any, samples: Any) -> Labels:
    return Labels(variant_table(variants, shape[1]), sample_table(samples, shape[0]), (), samples is not None)


def from_bands(labels: Labels, read: Callable[[slice], np.ndarray]) -> Genotypes:
    """Pack what `read` gives, as (variants, samples), for one band of variants after another.

    Whole numbers take two bits. At the first value that is not one, it starts again with a byte for each.
    """
    samples, variants = len(labels.samples["iid"]), len(labels.variants["id"])
    what, remedy = f"Packing {samples:,} samples × {variants:,} variants", "Take one chromosome at a time."
    for coding in (CALLS, DOSAGES):
        shape = (variants, -(-samples // coding.per_byte))
        require_memory(shape[0] * shape[1], np.uint8, what, remedy, host=True)
        calls, has_missing, size = aligned_empty(shape, np.uint8), False, max(1, BAND // samples)
        for start in range(0, variants, size):
            band = slice(start, min(start + size, variants))
            values = read(band)
            if coding == CALLS and values.dtype.kind == "f" and (values != np.rint(values)).any():
                break
            calls[band] = coding.pack(values)
            has_missing = has_missing or coding.any_missing(calls[band])
        else:
            break
    return Genotypes.tree_unflatten((labels, has_missing, coding, None), (calls, np.zeros((samples, 0))))


def _checked(calls: np.ndarray, offset: int) -> np.ndarray:
    if calls.dtype == np.int8 and calls.max() <= 2:
        return calls
    called = calls >= 0
    if len(bad := np.argwhere(called & (calls != 0) & (calls != 1) & (calls != 2))):
        row, column = bad[0]
        raise ValueError(
            f"calls holds {calls[row, column]} at row {row}, column {offset + column}. Pass 0, 1 or 2, and a "
            "negative number for a missing call. Read dosages with read_plink, or fit them as an ordinary "
            "array."
        )
    return np.where(called, calls, np.int8(-1)).astype(np.int8)


def _covariate(name: str, column: Any, ids: np.ndarray) -> np.ndarray:
    if name.lower().lstrip("#") in ("fid", "iid"):
        raise ValueError(f"The column {name!r} holds sample ids. Make it the table's index, or drop it.")
    try:
        values = as_numbers(column)
        values = np.asarray(values if values.dtype.kind in "biuf" else column, np.float64)  # Dates too.
        values = np.where(is_missing(column), np.nan, values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The covariate {name!r} is not numeric ({error}). Encode it, as pandas.get_dummies does."
        ) from None
    if values.shape != ids.shape:
        raise ValueError(
            f"There are {len(ids)} samples, but the covariate {name!r} has shape {values.shape}. "
            "Pass one value for each, for example with table.reindex(G.samples['iid'])."
        )
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(
            f"The covariate {name!r} holds {values[bad[0]]} at row {bad[0]}, sample {ids[bad[0]]!r}. "
            "Impute it, or drop that sample."
        )
    if warning := missing_code(f"The covariate {name!r}", values):
        warnings.warn(warning, stacklevel=3)
    return values
