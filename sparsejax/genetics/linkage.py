"""A reference panel's linkage, which is computed once and can be kept on disk.

A saved one is a folder of `linkage.json`, which has the format's number and the labels, and of NumPy arrays.
"""

import itertools
import json
import math
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np

from sparsejax.genetics.blocks import Block, Decomposed, Link, decompose
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.labels import Labels

FORMAT, HEADER = 1, "linkage.json"
FEWEST_PEOPLE = 50


class Linkage:
    """The correlations between a panel's nearby variants, for `read_summary_statistics`.

    Args:
        panel: genotypes from the study's population. Their covariates, such as `with_components` gives, are
            taken out of the correlations, as they should be if the study adjusted for the like.

    >>> import sparsejax as sj
    >>> sj.Linkage(sj.Genotypes(sj.datasets.make_snps(100, 50)[0]))
    Linkage(100 people, 50 variants in 1 block)
    """

    def __init__(self, panel: Genotypes) -> None:
        if not isinstance(panel, Genotypes):
            raise TypeError(
                f"The reference is a {type(panel).__name__}. Pass sj.Genotypes, such as sj.read_plink gives, "
                "or sj.Linkage."
            )
        if panel._gaps:
            panel = panel[~panel._left_out(np.ones((1, len(panel)), bool))]
        if len(panel) < FEWEST_PEOPLE:
            raise ValueError(
                f"The reference has {len(panel)} people. Pass at least {FEWEST_PEOPLE}; 500 or more is usual."
            )
        self._labels = Labels(panel._labels.variants, {}, (), False, autosomes=panel._labels.autosomes)
        self._people, self._parts = len(panel), decompose(panel)

    def save(self, path: Any) -> None:
        """Write a folder, which replaces any linkage that was saved there. It names none of the people."""
        folder = Path(path).expanduser().resolve()
        header, arrays = self._plain()
        own_files = {HEADER, *(f"{name}.npy" for name in arrays)}
        if folder.is_file() or {file.name for file in folder.glob("*")} - own_files:
            raise FileExistsError(f"{folder} holds other files than a linkage's. Pass a new or empty folder.")
        # It is written beside its place, so that a failure loses nothing, and a mapped one stays readable.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (new := Path(scratch) / "new").mkdir()
            (new / HEADER).write_text(json.dumps(header), "utf-8")
            for name, parts in arrays.items():
                _write_joined(new / f"{name}.npy", parts)
            if folder.exists():
                shutil.move(folder, Path(scratch) / "old")
            new.rename(folder)

    @classmethod
    def load(cls, path: Any) -> Self:
        """What `save` wrote. Its arrays are mapped, and are read only as they are needed."""
        folder = Path(path).expanduser()
        if not (folder / HEADER).is_file():
            raise FileNotFoundError(f"{folder} has no {HEADER}. Pass the folder that Linkage.save wrote.")
        linkage = object.__new__(cls)
        try:
            header = json.loads((folder / HEADER).read_text("utf-8"))
            if header["format"] <= FORMAT:
                arrays = {file.stem: np.load(file, mmap_mode="r") for file in folder.glob("[!.]*.npy")}
                linkage.__setstate__(header | arrays)
                return linkage
        except (ValueError, KeyError, EOFError) as error:
            raise ValueError(f"{folder} is not whole ({error!r}). Copy it again, or save it anew.") from None
        raise ValueError(
            f"{folder} has format {header['format']}, which needs a later sparsejax. Upgrade it."
        )

    def __repr__(self) -> str:
        count = len(self._parts.blocks)
        blocks = f"{count:,} block{'s' * (count != 1)}"
        return f"Linkage({self._people:,} people, {len(self._parts.means):,} variants in {blocks})"

    def __getstate__(self) -> dict[str, Any]:
        header, arrays = self._plain()
        return header | {name: np.concatenate([x.ravel() for x in parts]) for name, parts in arrays.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = {name: np.array(column, object) for name, column in state["variants"].items()}
        table["position"] = table["position"].astype(np.int64)
        self._labels = Labels(table, {}, (), False, autosomes=state["autosomes"])
        self._people = state["people"]
        shapes, pairs = state["blocks"], state["links"]
        members = _split(state["members"], [shape[:1] for shape in shapes])
        blocks = list(map(Block, members, _split(state["factors"], shapes)))
        matrices = _split(
            state["matrices"], [(shapes[first][1], shapes[second][1]) for first, second in pairs]
        )
        links = [Link(*pair, matrix) for pair, matrix in zip(pairs, matrices, strict=True)]  # type: ignore
        self._parts = Decomposed(
            blocks, links, np.array(state["means"]), np.array(state["spreads"]), state["size"]
        )

    def _plain(self) -> tuple[dict[str, Any], dict[str, list[np.ndarray]]]:
        """The header, and the parts of each flat array."""
        blocks, links, means, spreads, size = self._parts
        header = {
            "format": FORMAT,
            "people": self._people,
            "size": size,
            "autosomes": self._labels.autosomes,
            "blocks": [block.factor.shape for block in blocks],
            "links": [link[:2] for link in links],
            "variants": {name: column.tolist() for name, column in self._labels.variants.items()},
        }
        return header, {
            "means": [means],
            "spreads": [spreads],
            "members": [np.zeros(0, np.int64), *(block.members for block in blocks)],
            "factors": [np.zeros(0, np.float16), *(block.factor for block in blocks)],
            "matrices": [np.zeros(0, np.float16), *(link.matrix for link in links)],
        }


_known: weakref.WeakKeyDictionary[object, Linkage] = weakref.WeakKeyDictionary()


def linkage_of(reference: Genotypes | Linkage) -> Linkage:
    """A panel's is kept for as long as the panel is, and so serves many traits."""
    if isinstance(reference, Linkage):
        return reference
    if not isinstance(reference, Genotypes) or reference._labels not in _known:
        linkage = Linkage(reference)
        _known[reference._labels] = linkage
    return _known[reference._labels]


def _write_joined(file: Path, parts: list[np.ndarray]) -> None:
    """As one flat array, which is never held in memory."""
    shape = (sum(part.size for part in parts),)
    with file.open("wb") as stream:
        header = {"descr": parts[0].dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for part in parts:
            stream.write(part.astype(parts[0].dtype, copy=False).tobytes())


def _split(flat: np.ndarray, shapes: list[Any]) -> list[np.ndarray]:
    flat, ends = np.asarray(flat), itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    return [flat[start:end].reshape(shape) for (start, end), shape in zip(ends, shapes, strict=True)]
