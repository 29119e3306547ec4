"""A whole study's summary statistics, matched to a reference panel, as a small data set for each block."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsejax.core.designs.blocks import BlockDiagonal, Marginals
from sparsejax.core.lanes import take
from sparsejax.data.summary import Summary
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.gwas_files import Study, read_study
from sparsejax.genetics.gwas_matching import STATUSES, match_study
from sparsejax.genetics.labels import Labels
from sparsejax.genetics.linkage import Linkage, linkage_of
from sparsejax.genetics.mismatch import SIGNIFICANT
from sparsejax.genetics.pseudo_data import pseudo_data
from sparsejax.genetics.summary_statistics import check_people

if TYPE_CHECKING:
    import pandas as pd

NEARBY, LEAD = 250_000, 6.0  # Base pairs; and a difference in z², which is odds of 20 to 1.


class GenomeStatistics(Summary):
    """What `read_summary_statistics` gives. Any squared-error estimator takes it as X, with no y.

    Attributes:
        report: a frame with a row for each of the study's variants, its `status` ("used", "recoded",
            "absent", "ambiguous" or "inconsistent") and the `reason`.
    """

    dtype = np.dtype(np.float32)
    _has_alleles = True

    def __init__(self, study: Study, linkage: Linkage) -> None:
        panel, parts = linkage._labels, linkage._parts
        reasons, row, z = match_study(study, panel, parts.means / 2, parts.spreads > 0)
        self._design, self._target, members, flaws = pseudo_data(
            parts, z, np.where(row >= 0, study.samples[row], 0)
        )
        for reason, columns in flaws.items():
            reasons[row[columns]] = reason
        self._labels = Labels(take(panel.variants, members), {}, (), False, autosomes=panel.autosomes)
        self._names, self.shape = self._labels.variants["id"], self._design.shape
        self._samples = float(np.median(study.samples[row[members]]))
        self._variants, self._reasons = study.variants, reasons
        _warn_of_lost_leads(study, reasons, np.bincount(row[members], minlength=len(reasons)) > 0)

    @property
    def report(self) -> "pd.DataFrame":
        import pandas as pd

        reasons = pd.Series(self._reasons, dtype=object)
        statuses = reasons.map(STATUSES).fillna("inconsistent")
        return pd.DataFrame(self._variants).assign(status=statuses, reason=reasons)

    def _attributes(self) -> dict[str, Any]:
        return {"_spread": self._design.spread[None]}

    def _as_data(self) -> tuple[Any, np.ndarray, np.ndarray]:
        return self._design, self._target, np.float32(self._design.gains > 0).ravel()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_weights" in state:
            del state["_weights"]
            state["_design"] = _from_one_tile_each(state["_design"], state)
        self.__dict__ = state

    def __repr__(self) -> str:
        used = f"{self.shape[1]:,} of {len(self._reasons):,} variants"
        return f"Summary statistics of {self._samples:,.0f} samples: {used}"


def read_summary_statistics(
    path: Any,
    reference: Genotypes | Linkage,
    n_samples: float | None = None,
    columns: dict[str, str] | None = None,
) -> GenomeStatistics:
    """Read an association study's results, and match them to a panel from the same population.

    The result stands for X and y in any squared-error estimator. Coefficients are then in standard deviations
    of y for one copy of the panel's counted allele, so the model predicts for `Genotypes`. Its `report` says
    what became of each variant.

    Args:
        path: a file as PLINK, regenie, SAIGE, BOLT-LMM, METAL or the like writes it, compressed or not; a
            frame; or a list of those. The manual lists the layouts.
        reference: the panel, or its `Linkage`. A panel's covariates, such as `with_components` gives, are
            taken out of its correlations, as they should be if the study adjusted for the like.
        n_samples: the size of the study, for variants whose own is not in the file.
        columns: the file's heading for any of our names, such as {"effect_allele": "A2"}.
    """
    if n_samples is not None:
        check_people("n_samples", n_samples)
    study = read_study(path, columns)
    if n_samples is None and np.isnan(study.samples).all():
        raise ValueError("The summary statistics have no column of sample sizes. Pass n_samples.")
    samples = np.where(np.isnan(study.samples), np.nan if n_samples is None else n_samples, study.samples)
    return GenomeStatistics(study._replace(samples=samples), linkage_of(reference))


def _warn_of_lost_leads(study: Study, reasons: np.ndarray, is_used: np.ndarray) -> None:
    """A strong variant that is not used would hand its effect to its neighbours, or lose it."""
    import pandas as pd

    strength = np.abs(np.nan_to_num(study.z))
    if not (strength[~is_used] > SIGNIFICANT).any():
        return
    rows = np.flatnonzero(strength > SIGNIFICANT)
    table = pd.DataFrame(take(study.variants, rows)).assign(
        z=strength[rows], reason=reasons[rows], used=is_used[rows]
    )
    leads = []
    for _, own in table.sort_values("position").groupby("chromosome"):
        position, of_used = own["position"].to_numpy(), (own["z"] * own["used"]).to_numpy()
        ends = np.searchsorted(position, position + np.array([[-NEARBY], [NEARBY + 1]]))
        for at in np.flatnonzero(~own["used"]):
            # Its effect is placed wrongly only if it would have been the likeliest by far.
            if own["z"].iat[at] ** 2 > of_used[ends[0, at] : ends[1, at]].max() ** 2 + LEAD:
                leads.append(own.iloc[at])
    if leads:
        leads.sort(key=lambda lead: -lead["z"])
        names = [
            f"{x['id']} at {x['chromosome']}:{x['position']} (|z| = {x['z']:.1f}, {x['reason']})"
            for x in leads[:3]
        ]
        warnings.warn(
            f"{len(leads):,} significant variants could not be used, and are stronger than any near them "
            f"that could: {', '.join(names)}. Their effects will go to neighbours, whose credible sets then "
            "miss the cause. See the result's report, and use a panel that has them.",
            stacklevel=4,
        )


def _from_one_tile_each(old: Any, state: dict[str, Any]) -> BlockDiagonal:
    """The design of statistics that were stored by 0.3.0."""
    shares, spread = vars(old)["row_shares"].reshape(len(old.member), 1, -1), state.pop("_spread")
    factor = old.transposed * np.sqrt(shares) / np.append(spread, [1])[old.member][..., None]
    gains = (shares[:, 0] > 0) / np.sqrt(shares[:, 0]).clip(1e-30)
    # They hold neither the z scores nor the panel's size. With all of z uncertain, no effect is placed again.
    nothing, samples = np.zeros(len(spread), np.float32), np.full(len(gains), state["_samples"], np.float32)
    marginals = Marginals(
        nothing, nothing + np.inf, 0 * samples, samples**0, samples, np.array(np.inf, np.float32)
    )
    blocks = np.arange(len(gains), dtype=np.int32)
    arrays: Any = (
        factor.astype(np.float16),
        blocks,
        gains,
        old.member,
        old.slot,
        spread,
        old.origin,
        marginals,
    )
    return BlockDiagonal(*arrays)
