"""PLINK's binary files: .bed, .bim and .fam, or .pgen, .pvar and .psam."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsejax.core.arguments import check_limit
from sparsejax.core.lanes import take
from sparsejax.data.tables import Table
from sparsejax.genetics.bed import check_bed
from sparsejax.genetics.genotypes import Genotypes, from_view, make_labels
from sparsejax.genetics.labels import Labels, locate, mask_by_id
from sparsejax.genetics.plink_calls import FileSet, PlinkCalls
from sparsejax.genetics.plink_tables import read_samples, read_variants
from sparsejax.genetics.views import View

FORMATS = ((".bed", ".bim", ".fam"), (".pgen", ".pvar", ".psam"))
Prefix = str | os.PathLike[str]


def read_plink(
    prefix: Prefix | Sequence[Prefix],
    samples: Any = None,
    variants: Any = None,
    *,
    autosomes: int | None = None,
    sharding: Any = None,
) -> Genotypes:
    """Read a PLINK 1 or 2 data set. Calls that would take over half of the memory stay on disk.

    The counted allele is a .bim's first (A1), or a .pvar's ALT. Dosages are kept to within 1/254. Ids,
    chromosomes and alleles are kept as the text in the files. A variant with several ALT alleles has a column
    for each. Those with a negative position are dropped, with a warning. A .pgen needs pgenlib: `pip install
    'sparsejax[plink]'`.

    Args:
        prefix: the path without its suffix, or the path of any of the three files. The .bed wins if a prefix
            has both. A list of them, such as one for each chromosome, gives their variants side by side.
        samples, variants: which to read, and in what order: ids, a mask, positions or a slice. By default,
            all.
        autosomes: how many the species has, such as 26 for sheep. The next four numbers are PLINK's codes for
            X, Y, XY and MT. By default 23 to 26 are those, unless the names or the calls show otherwise.
        sharding: as for `Genotypes.shard`. With several hosts each makes this call, and reads only the
            variants that its own devices hold.
    """
    check_limit("autosomes", autosomes, 1)
    prefixes = [prefix] if isinstance(prefix, str | os.PathLike) else list(prefix)
    if not prefixes:
        raise ValueError(
            "The list of prefixes is empty. Pass at least one; a pattern may have matched no file."
        )
    sets = [_read_tables(Path(each).expanduser()) for each in prefixes]
    people = _common_samples(sets)
    table = {name: np.concatenate([files.variants[name] for files in sets]) for name in sets[0].variants}
    samples = mask_by_id(Labels({}, people, (), True), slice(None) if samples is None else samples)
    rows = locate(samples, people["iid"], "sample", people["fid"])
    table, columns = _columns(sets, table, slice(None) if variants is None else variants)
    if not len(rows) or not len(columns):
        raise ValueError(f"That leaves {len(rows)} samples and {len(columns)} variants. Keep one of each.")
    labels = make_labels((len(rows), len(columns)), take(table, columns), take(people, rows), autosomes)
    store = PlinkCalls(sets, table["record"][columns], table["alt"][columns])
    return from_view(labels, View(store, np.arange(len(columns)), rows), sharding)


def _read_tables(prefix: Path) -> FileSet:
    # Not `with_suffix`, since a prefix such as study.chr2 has dots of its own.
    prefix = prefix.with_suffix("") if prefix.suffix.lower() == ".zst" else prefix
    named = [suffixes for suffixes in FORMATS if prefix.suffix.lower() in suffixes]
    stem = str(prefix).removesuffix(prefix.suffix) if named else str(prefix)
    choices = [[_as_saved(stem, suffix) for suffix in suffixes] for suffixes in named or FORMATS]
    files = max(choices, key=lambda files: sum(file.is_file() for file in files))
    genotypes, variants, samples = files
    if absent := [str(file) for file in files if not file.is_file()]:
        raise FileNotFoundError(
            f"Cannot find {', '.join(absent)}. A PLINK data set is a .bed, .bim and .fam, or a .pgen, .pvar "
            "and .psam, with one prefix. plink2 --make-pgen converts other formats."
        )
    found = FileSet(genotypes, variants, samples, read_variants(variants), read_samples(samples))
    if genotypes.suffix.lower() == ".bed":
        check_bed(genotypes, variants, samples, (len(found.samples["iid"]), len(found.variants["id"])))
    return found


def _as_saved(stem: str, suffix: str) -> Path:
    """In either letter case. PLINK may compress a table of variants."""
    suffixes = [suffix, suffix.upper(), *[f"{suffix}.zst"] * (suffix in (".bim", ".pvar"))]
    return next(filter(Path.is_file, (Path(stem + each) for each in suffixes)), Path(stem + suffix))


def _common_samples(sets: list[FileSet]) -> Table:
    for files in sets[1:]:
        if not all(np.array_equal(files.samples[name], sets[0].samples[name]) for name in ("fid", "iid")):
            raise ValueError(
                f"{files.sample_file} and {sets[0].sample_file} do not list the same samples in the same "
                "order. Export all the files with one --keep list and --indiv-sort."
            )
    if len({files.genotypes.resolve() for files in sets}) < len(sets):
        raise ValueError("The list of prefixes names a data set twice. Pass each once.")
    return sets[0].samples


def _columns(sets: list[FileSet], table: Table, wanted: Any) -> tuple[Table, np.ndarray]:
    """The table with a row for each ALT allele, and which rows to read. PLINK drops a negative position.

    A row's `record` is its variant's place in the files, and `alt` counts from 1, or is 0 for an only ALT.
    """
    counts, ids = table["alleles"] - 1, table["id"]
    firsts, records = np.cumsum(counts) - counts, np.repeat(np.arange(len(ids)), counts)
    table = take(table, records) | {"record": records}
    table["alt"] = (np.arange(len(records)) - firsts[records] + 1) * (counts[records] > 1)
    for row in np.flatnonzero(table["alt"]):
        table["counted_allele"][row] = table["counted_allele"][row].split(",")[table["alt"][row] - 1]
    if len(records) > len(ids) and isinstance(np.ravel(wanted)[0], str):  # An id brings all its alleles.
        chosen = locate(wanted, ids, "variant")
        columns = np.concatenate([firsts[record] + np.arange(counts[record]) for record in chosen])
    else:
        columns = locate(wanted, table["id"], "variant")
    where = sets[0].variant_file if len(sets) == 1 else "the files"
    if len(columns) and (table["position"][columns] < 0).all():
        raise ValueError(
            f"Every position in {where} is negative, which marks a variant to drop. Correct them."
        )
    if count := np.sum(table["position"][columns] < 0):
        warnings.warn(f"{count} variants in {where} have a negative position, and are dropped.", stacklevel=3)
    return table, columns[table["position"][columns] >= 0]
