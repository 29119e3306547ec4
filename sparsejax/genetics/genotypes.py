"""The public matrix of genotype calls."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.packed import CALLS, DOSAGES, Coding
from sparsejax.core.device.memory import fits_on_host, require_memory
from sparsejax.data.columns import by_name
from sparsejax.data.rows import id_levels, is_default
from sparsejax.data.tables import as_array, column_labels, index_of
from sparsejax.genetics import covariates, packing, structure
from sparsejax.genetics.calls import Calls
from sparsejax.genetics.chromosomes import count_autosomes
from sparsejax.genetics.labels import (
    Labels,
    check_frame,
    locate,
    mask_by_id,
    sample_table,
    variant_table,
)
from sparsejax.genetics.placing import cohort_design, cohort_product
from sparsejax.genetics.quality import variant_statistics
from sparsejax.genetics.views import View

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_pytree_node_class
class Genotypes(Calls):
    """Allele counts at two bits each, with the names of their variants and samples.

    Dosages take a byte each, and are kept to within 1/254.

    Every path function and estimator takes it as X, and `jit` as an argument. A missing call counts as its
    variant's mean over the training rows. `G[rows, columns]` takes slices, masks, positions or ids, and
    `numpy.asarray(G)` expands the matrix, with NaN for a missing call.

    Args:
        calls: (samples, variants), each 0, 1 or 2, or a dosage between them. Anything negative, NaN or
            masked is missing.
            A frame's labels serve as ids where no table is given.
        variants: a frame or dictionary with `id`, and any of `chromosome`, `position`, `counted_allele` and
            `other_allele`; or just the ids.
        samples: likewise with `iid`, and perhaps `fid`, `sex` and `phenotype`.

    >>> G = Genotypes([[0, 2], [-1, 1], [2, 0]], ["rs1", "rs2"], ["ann", "bo", "cy"])
    >>> np.asarray(G[["cy", "bo"], "rs1"]).tolist()
    [[2.0], [nan]]
    """

    def __init__(self, calls: Any, variants: Any = None, samples: Any = None) -> None:
        index, columns, calls = index_of(calls), column_labels(calls), as_array("calls", calls)
        if calls.ndim != 2 or not calls.size:
            raise ValueError(
                f"calls has shape {calls.shape}. Pass (samples, variants), at least one of each."
            )
        if variants is None and columns is not None and not is_default(columns):
            variants = list(columns)
        if samples is None and index is not None and not (index.name is None and is_default(index)):
            samples = id_levels(index)
        labels = make_labels(calls.shape, variants, samples)
        if columns is not None:
            check_frame("The columns of calls", columns, labels.variants["id"])
        if index is not None and samples is not None:
            check_frame("The rows of calls", index.get_level_values(-1), labels.samples["iid"])
        _refuse_centred(calls)
        packed = packing.pack_bands(
            lambda band: _checked(np.asarray(calls[:, band]), band.start).T, *calls.shape
        )
        self.__dict__ = _assembled(labels, *packed).__dict__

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

        `table` is a frame, a named series or a dictionary of columns. If it is indexed by sample ids, as one
        from `read_phenotypes` is, its rows are matched by them. Text and unordered categoricals become
        indicators. People who lack a value are left out of a fit, unless they are over a fifth of them.
        """
        return self._with_columns(*covariates.read_covariates(self, table))

    def with_components(self, count: int = 10, prune: bool = True) -> "Genotypes":
        """These genotypes with their `principal_components` as covariates.

        A model that is fitted on them keeps the loadings, and its `predict` projects any cohort itself.
        """
        if "PC1" in self._labels.covariates:
            raise ValueError("These genotypes already have components. Add them once.")
        projection = structure.principal_components(self, count, prune)[2]
        return self._with_columns(covariates.project(self, projection, False), {"projection": projection})

    def statistics(self) -> "pd.DataFrame":
        """By variant: the counted allele's `frequency`, the share of calls `missing`, and `hardy_weinberg_p`.

        The test is exact. For dosages it counts those within 0.1 of a whole number. As in PLINK 2, a male has
        one copy of X and the test allows for that, and only males count on Y. On Y and MT the test gives 1.
        """
        import pandas as pd

        columns = variant_statistics(self._on_host(), self._labels, self._coding)
        return pd.DataFrame(columns, pd.Index(self._labels.variants["id"], name="id"))

    def prune(self, r2: float = 0.2, window: int = 200) -> np.ndarray:
        """A mask of variants that are nearly unlinked, for `G[:, mask]`.

        No two of them within `window` variants of each other on a chromosome have a squared correlation above
        `r2`. Of such a pair the one with the rarer minor allele goes, as does any variant that never varies.
        """
        return structure.prune(self, r2, window)

    def principal_components(self, count: int = 10, prune: bool = True) -> "pd.DataFrame":
        """The leading eigenvectors of the relationship matrix, by sample, from the autosomes.

        With `prune` only variants that are nearly unlinked count, so that no block of linkage passes for
        ancestry. As in PLINK, each variant is scaled by √(2p(1 − p)), and each component has unit length. The
        frame's `attrs["eigenvalues"]` has the eigenvalues.
        """
        import pandas as pd

        values, vectors, projection = structure.principal_components(self, count, prune)
        index = None if self._ids is None else pd.Index(self._ids["iid"], name="iid")
        table = pd.DataFrame(vectors.T, index, projection["names"])
        table.attrs["eigenvalues"] = values.tolist()
        return table

    def shard(self, sharding: NamedSharding) -> "Genotypes":
        """These genotypes on a mesh, split as an array of shape (samples, variants) would be.

        The sizes need not divide evenly. Covariates are not split. With several hosts, each makes this call.
        """
        layout, view = packing.layout_of(sharding), self._view()
        if not packing.fits_on_mesh(view, layout):
            return self._replace(_calls=view, _layout=layout)
        placed, has_missing = packing.on_mesh(view, layout)
        return self._replace(_calls=placed, _has_missing=has_missing, _layout=layout)

    def __getitem__(self, key: Any) -> "Genotypes":
        """Some samples and variants, with every covariate. Calls on disk, or very many, are not copied."""
        if isinstance(key, tuple) and len(key) != 2:
            raise IndexError("Index genotypes as G[rows] or G[rows, columns].")
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        old = self._labels
        if getattr(columns, "dtype", None) == np.dtype(bool):
            columns = by_name("mask", columns, old.variants["id"], len(old.variants["id"]), "G")
        rows = locate(mask_by_id(old, rows), old.samples["iid"], "sample", old.samples["fid"])
        columns = locate(columns, old.variants["id"], "variant")
        if not len(rows) or not len(columns):
            raise IndexError(
                f"That leaves {len(rows)} samples and {len(columns)} variants. Keep one of each."
            )
        labels = dataclasses.replace(
            old,
            variants={name: values[columns] for name, values in old.variants.items()},
            samples={name: values[rows] for name, values in old.samples.items()},
            gaps={name: gaps[rows] for name, gaps in old.gaps.items() if gaps[rows].any()},
        )
        view, covariates = self._view().subset(rows, columns), np.asarray(self._covariates)[rows]
        subset = self._replace(_calls=view, _covariates=covariates, _labels=labels)
        is_light = not isinstance(self._calls, View) and fits_on_host(view.store.held + view.size)
        return subset._loaded() if is_light else subset

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dtype = dtype or (np.float64 if self._labels.covariates else self.dtype)
        if copy is False or np.dtype(dtype).kind not in "fO":
            raise ValueError("Genotypes expand only into a new array of floats, with NaN for a missing call.")
        remedy = "Pass the genotypes themselves, or expand a subset."
        require_memory(self.shape[0] * self.shape[1], dtype, f"Expanding {self}", remedy, host=True)
        calls = self._coding.unpack(self._on_host()[:], len(self)).T
        expanded = np.concatenate([calls, self._covariates], axis=1, dtype=dtype)
        expanded[:, : calls.shape[1]][calls < 0] = np.nan
        for name, gaps in self._gaps.items():
            expanded[gaps, calls.shape[1] + self._labels.covariates.index(name)] = np.nan
        return expanded

    def __repr__(self) -> str:
        covariates = self._labels.covariates
        more = f", covariates {list(covariates)}" if covariates else ""
        return f"Genotypes({len(self)} samples, {self.shape[1] - len(covariates)} variants{more})"

    def __getstate__(self) -> dict[str, Any]:
        own = self._loaded()
        arrays = {"_calls": own._on_host(), "_covariates": np.asarray(self._covariates)}
        plain = {"_labels": vars(self._labels), "_layout": None, "_coding": self._coding == DOSAGES}
        return own.__dict__ | arrays | plain

    def __setstate__(self, state: dict[str, Any]) -> None:
        coding = DOSAGES if state.get("_coding") else CALLS
        self.__dict__ = state | {"_labels": Labels(**state["_labels"]), "_coding": coding}

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        calls, view = (None, self._calls) if isinstance(self._calls, View) else (self._calls, None)
        return (calls, self._covariates), (self._labels, self._has_missing, self._coding, self._layout, view)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], arrays: tuple[Any, Any]) -> Self:
        genotypes = object.__new__(cls)
        genotypes._labels, genotypes._has_missing, genotypes._coding, genotypes._layout, view = static
        genotypes._calls, genotypes._covariates = arrays[0] if view is None else view, arrays[1]
        return genotypes

    def _place(self, dtype: Any, uses: Any | None, shape: tuple[int, int]) -> tuple[Design, Any]:
        return cohort_design(self, dtype, uses, shape)

    def _product(self, coef: Any, fill: Any | None, on_host: bool) -> Any:
        return cohort_product(self, coef, fill, on_host)


def make_labels(shape: tuple[int, int], variants: Any, samples: Any, autosomes: int | None = None) -> Labels:
    tables = variant_table(variants, shape[1]), sample_table(samples, shape[0])
    return Labels(*tables, (), samples is not None, autosomes=autosomes)


def from_view(labels: Labels, view: View, sharding: NamedSharding | None = None) -> Genotypes:
    """Genotypes whose calls are in memory, or on the mesh, if they fit there."""
    G = _assembled(labels, view, True, view.store.coding)
    if sharding is not None:
        return G.shard(sharding)
    return G._loaded() if fits_on_host(view.size) else G


def _assembled(labels: Labels, calls: Any, has_missing: bool, coding: Coding) -> Genotypes:
    samples = len(labels.samples["iid"])
    if labels.autosomes is None:
        chromosomes, sex = labels.variants["chromosome"], labels.samples.get("sex")
        count = count_autosomes(chromosomes, lambda band: coding.unpack(calls[band], samples), sex)
        labels = dataclasses.replace(labels, autosomes=count)
    return Genotypes.tree_unflatten(
        (labels, has_missing, coding, None, None), (calls, np.zeros((samples, 0)))
    )


def _checked(calls: np.ndarray, offset: int) -> np.ndarray:
    if calls.dtype == np.int8 and calls.max() <= 2:
        return calls
    fractions = calls > np.floor(calls)  # On both sides of 0, they show centred genotypes.
    if len(bad := np.argwhere((calls > 2) | (fractions & (calls < 0) & (fractions & (calls > 0)).any()))):
        row, column = bad[0]
        raise ValueError(
            f"calls holds {calls[row, column]} at row {row}, column {offset + column}. Pass counts or "
            "dosages from 0 to 2, and NaN or -1 for a missing call. Fit centred or "
            "scaled genotypes as an ordinary array."
        )
    return np.where(calls >= 0, calls, np.int8(-1)).astype(np.float32 if calls.dtype.kind == "f" else np.int8)


def _refuse_centred(calls: np.ndarray) -> None:
    """Calls of −1, 0 and 1 have no 2, and too many of −1, or of 1, for counts with some missing."""
    sample = np.asarray(calls[:: max(1, len(calls) // 1000), :: max(1, calls.shape[1] // 1000)])
    negative, none, one = (np.count_nonzero(sample == call) for call in (-1, 0, 1))
    # If nearly all are −1, they are missing: a coded variant would hardly ever be so.
    many = 2 < negative < 0.8 * sample.size
    if many and one and (negative > sample.size / 20 or one > none) and not (calls == 2).any():
        raise ValueError(
            "calls holds -1, 0 and 1 and no 2, as if the genotypes were coded so. Pass calls + 1 if they "
            "are, or replace -1 by -9 if it marks a missing call."
        )
