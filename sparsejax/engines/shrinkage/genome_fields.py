"""Adaptive shrinkage on a genome's summary statistics. It needs concrete arrays."""

from typing import Any

import jax
import numpy as np

from sparsejax.core.batch import Batch
from sparsejax.core.designs.blocks import BlockDiagonal, factor_of, members_of
from sparsejax.core.problem import EXCLUDED, LARGEST_OFFSET
from sparsejax.engines.shrinkage.annotations import Annotations
from sparsejax.engines.shrinkage.genome import sample_genome


def genome_fields(
    batch: Batch, key: Any, offset: np.ndarray, annotations: Annotations | None, chains: int, draws: int
) -> dict[str, Any]:
    """Those of a `ShrinkagePath` of one problem, but for its status."""
    design: Any = batch.design
    target, spread = batch.data.y.reshape(design.gains.shape), np.asarray(design.spread)
    # A score depends on the mean square of the panel's errors, and not on their tails.
    scale = np.sqrt(np.asarray(design.marginals.caution))[:, None]
    design, target = design._replace(gains=jax.device_put(np.asarray(design.gains) * scale)), target * scale
    if (excluded := offset <= EXCLUDED).any():
        design, target = _without(jax.device_get(design), target, excluded)
    offset = np.where(excluded, -np.inf, offset.clip(-LARGEST_OFFSET, LARGEST_OFFSET))
    sample = sample_genome(key, design, target, offset, annotations, chains, draws)
    # All blocks have the same people in the panel, so its error does not average out over them.
    variance = sample.explained.var() + sample.explained.mean() ** 2 / float(design.marginals.people)
    interval = sample.explained.mean() + 1.645 * variance**0.5 * np.array([-1, 1])
    if interval[0] > 1:
        raise ValueError(
            f"The variants would explain {sample.explained.mean():.2g} times the variance of y. Check the "
            "sample size, that the study allowed for ancestry and relatives, and that the panel is of its "
            "population and has its covariates (panel.with_components)."
        )
    shifts, explained = sample.draws, min(sample.explained.mean(), 1)
    shifts -= sample.coef
    shifts /= spread * len(shifts) ** 0.5
    fields = {
        "coef": sample.coef / spread,
        "inclusion": sample.inclusion,
        "explained": explained,
        "explained_interval": interval.clip(0, 1),
        "noise_variance": 1 - explained,
        "slab_variances": sample.slabs,
        "disagreement": sample.disagreement,
        "_draws": shifts,
        "_draw_intercepts": np.zeros(len(shifts)),
        **dict.fromkeys(("intercept", "_spike_width", "_spike_share", "_large", "_residual"), 0),
    }
    if annotations is not None:
        fields["annotation_effects"] = sample.enrichment / annotations.spreads
    fields = {name: np.asarray(field, design.dtype) for name, field in fields.items()}
    return fields | {"support": sample.inclusion > 0.5, "steps": np.array(sample.steps, np.int32)}


def _without(design: Any, target: np.ndarray, excluded: np.ndarray) -> tuple[BlockDiagonal, np.ndarray]:
    """With those columns 0, and their blocks' rows rotated so that they are orthogonal again."""
    factor, gains, target = design.factor.copy(), design.gains.copy(), target.copy()
    for block, members in enumerate(members_of(design)):
        if excluded[members].any():
            rank = np.count_nonzero(gains[block])
            columns = (factor_of(design, members) * gains[block])[:, :rank] * ~excluded[members, None]
            rotation = np.linalg.eigh(columns.T @ columns)[1]
            gains[block, :rank], target[block, :rank] = gains[block].max(), target[block, :rank] @ rotation
            factor.reshape(-1, gains.shape[1])[design.slot[members], :rank] = (
                columns @ rotation / gains[block, 0]
            )
    return jax.device_put(design._replace(factor=factor, gains=gains)), target
