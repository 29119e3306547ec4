"""A whole study's summary statistics, matched to a reference panel, as a small data set for each block."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsejax.core.designs.blocks import BlockDiagonal
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.memory import aligned_empty
from sparsejax.core.lanes import take
from sparsejax.data.summary import Summary
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.gwas_files import Study, read_study
from sparsejax.genetics.gwas_matching import STATUSES, match_study
from sparsejax.genetics.labels import Labels
from sparsejax.genetics.linkage import LONGEST, Block, Linkage, linkage_of
from sparsejax.genetics.mismatch import contrary_signs, leading, panel_noise
from sparsejax.genetics.summary_statistics import check_people

if TYPE_CHECKING:
    import pandas as pd

FEWEST_PEOPLE = 50
LEAST_SAMPLES = 0.6  # Of those of its block's typical variant.


class GenomeStatistics(Summary):
    """What `read_summary_statistics` gives. Any squared-error estimator takes it as X, with no y.

    Attributes:
        report: a frame with a row for each of the study's variants, its `status` ("used", "recoded",
            "absent", "ambiguous" or "inconsistent") and the `reason`.
    """

    dtype = np.dtype(np.float32)
    _has_alleles = True

    def __init__(self, study: Study, panel: Genotypes) -> None:
        linkage = linkage_of(panel)
        reasons, row, z = match_study(study, panel._labels, linkage.means / 2, linkage.spreads > 0)
        parts = [
            part
            for block in linkage.blocks
            if (part := _pseudo_data(block, linkage.size, row, z, study.samples, reasons))
        ]
        if not parts:
            raise ValueError(
                "No variant of the study is consistent with the panel. Check their alleles and frequencies."
            )
        members = np.concatenate([part.members for part in parts])
        self._labels = Labels(
            take(panel._labels.variants, members), {}, (), False, autosomes=panel._labels.autosomes
        )
        self._names = self._labels.variants["id"]
        self._samples = float(np.median(study.samples[row[members]]))
        self._spread, self._variants, self._reasons = linkage.spreads[members], study.variants, reasons
        self._design, self._target, self._weights = _stack(parts, linkage)
        self.shape = self._design.shape

    @property
    def report(self) -> "pd.DataFrame":
        import pandas as pd

        reasons = pd.Series(self._reasons, dtype=object)
        statuses = reasons.map(STATUSES).fillna("inconsistent")
        return pd.DataFrame(self._variants).assign(status=statuses, reason=reasons)

    def _attributes(self) -> dict[str, Any]:
        return {"_spread": self._spread[None]}

    def _as_data(self) -> tuple[Any, np.ndarray, np.ndarray]:
        return self._design, self._target, self._weights

    def __repr__(self) -> str:
        used = f"{self.shape[1]:,} of {len(self._reasons):,} variants"
        return f"Summary statistics of {self._samples:,.0f} samples: {used}"


def read_summary_statistics(
    path: Any, reference: Genotypes, n_samples: float | None = None, columns: dict[str, str] | None = None
) -> GenomeStatistics:
    """Read an association study's results, and match them to a panel from the same population.

    The result stands for X and y in any squared-error estimator. Coefficients are then in standard deviations
    of y for one copy of the panel's counted allele, so the model predicts for `Genotypes`. Its `report` says
    what became of each variant.

    Args:
        path: what plink2 --glm or regenie writes, or the GWAS Catalog's format, compressed or not; or a frame
            with such columns. Effects may be z scores, or betas or odds ratios with their standard errors.
        reference: the panel. Its covariates, such as `with_components` gives, are taken out of its
            correlations, as they should be if the study adjusted for the like. Its blocks are found once, and
            serve every trait.
        n_samples: the size of the study, for variants whose own is not in the file.
        columns: the file's heading for any of our names, such as {"effect_allele": "A2"}.
    """
    if not isinstance(reference, Genotypes):
        raise TypeError(
            f"reference is a {type(reference).__name__}. Pass sj.Genotypes, such as sj.read_plink gives."
        )
    if len(reference) < FEWEST_PEOPLE:
        raise ValueError(
            f"reference has {len(reference)} people. Pass at least {FEWEST_PEOPLE}; 500 or more is usual."
        )
    if n_samples is not None:
        check_people("n_samples", n_samples)
    study = read_study(path, columns)
    if n_samples is None and np.isnan(study.samples).all():
        raise ValueError("The summary statistics have no column of sample sizes. Pass n_samples.")
    samples = np.where(np.isnan(study.samples), np.nan if n_samples is None else n_samples, study.samples)
    return GenomeStatistics(study._replace(samples=samples), reference)


class _Part(NamedTuple):
    """One block as K rows with white noise of variance 1, for standardised effects."""

    members: np.ndarray  # (M,)
    factor: np.ndarray  # (M, K), which `gains` scale into the rows' columns.
    gains: np.ndarray  # (K,)
    target: np.ndarray  # (K,)


def _pseudo_data(
    block: Block, size: int, row: np.ndarray, z: np.ndarray, samples: np.ndarray, reasons: np.ndarray
) -> _Part | None:
    """Variants that cannot be used get their `reasons`."""
    used = row[block.members] >= 0
    if not used.any():
        return None
    rows, own = row[block.members], samples[row[block.members]]
    typical = np.median(own[used])
    few = used & (own < LEAST_SAMPLES * typical)
    reasons[rows[few]], used = "few samples", used & ~few
    scores = z[block.members]
    marginal = scores * np.sqrt(typical / (scores**2 + np.where(used, own, typical) - 2))
    contrary = np.flatnonzero(used)[contrary_signs(marginal[used], block.factor[used])]
    reasons[rows[contrary]], used[contrary] = "sign", False

    factor = block.factor
    if not used.all():
        values, rotation = np.linalg.eigh(factor[used].T @ factor[used])
        factor = factor[used] @ rotation[:, leading(values)]
    values = np.sum(factor**2, axis=0)
    white = marginal[used] @ factor / values
    # A variant with fewer samples than its neighbours has noise of its own.
    noise = 1 + panel_noise(white, size) + np.abs(typical / own[used] - 1) @ factor**2 / values**2
    return _Part(block.members[used], factor, np.sqrt(typical / noise), white / np.sqrt(noise))


def _stack(parts: list[_Part], linkage: Linkage) -> tuple[BlockDiagonal, np.ndarray, np.ndarray]:
    """The design in units of alleles, y, and weights that are 0 for padding."""
    sizes = np.array([len(part.members) for part in parts])
    rows = round_up(max(len(part.target) for part in parts), 3, 32)
    present = np.arange(min(LONGEST, round_up(sizes.max(), 3, 32))) < sizes[:, None]
    transposed = aligned_empty((*present.shape, rows), np.float32)
    target, weights, shares = np.zeros((3, len(parts), rows), np.float32)
    transposed[:] = 0
    for at, (members, factor, gains, own) in enumerate(parts):
        transposed[at, : len(members), : len(own)] = factor * gains * linkage.spreads[members, None]
        target[at, : len(own)], weights[at, : len(own)], shares[at, : len(own)] = own, 1, gains**-2
    member = np.where(present, np.cumsum(present).reshape(present.shape) - 1, sizes.sum()).astype(np.int32)
    origin = linkage.means[np.concatenate([part.members for part in parts])]
    arrays: Any = transposed, member, np.flatnonzero(present).astype(np.int32), origin, shares.ravel()
    return BlockDiagonal(*arrays), target.ravel(), weights.ravel()
