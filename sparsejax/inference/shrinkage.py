"""The large effects of a fit by adaptive shrinkage. It needs concrete arrays.

`annotations` is the table (at most D, A) that the fit learnt from, if any.
"""

import dataclasses
from typing import Any

import numpy as np

from sparsejax.core.batch import Batch, Data, each_problem
from sparsejax.core.lanes import take
from sparsejax.core.problem import plain_product
from sparsejax.engines.posterior.credible_sets import leads
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.posterior.stepwise import correlations
from sparsejax.inference.background import Backgrounds
from sparsejax.inference.effects import EffectFinder, Judged, effect_attributes, plain_variance
from sparsejax.inference.loci import Loci
from sparsejax.solvers.shrinkage import is_small
from sparsejax.solvers.susie import Susie

# A spike is a background if it explains this share, unless its effects are so many sampling variances wide
# that they can be found one by one.
LEAST_SHARE, WIDEST_SPIKE = 0.02, 8.0


def large_effects(
    data: Data, points: Any, offset: np.ndarray, annotations: np.ndarray | None, search: SubsetSearch
) -> dict[str, Any]:
    """The fitted attributes, from each target's point."""
    finder, effects = None, []
    for target, batch, _ in each_problem(data):
        point = take(points, target)
        if finder is None or annotations is not None:
            log_odds = _prior_log_odds(offset, annotations, point)
            backgrounds = Backgrounds(data, log_odds, search) if is_small(data.design) else None
            finder = EffectFinder(data, log_odds, search, backgrounds)
        has_background = bool(point._spike_share > LEAST_SHARE)
        judged = _roughly_whitened(batch, point) if has_background and not finder.backgrounds else None
        effects.append(finder.find(batch, point, has_background=has_background, judged=judged))
    return effect_attributes(effects, data)


def placed_loci(data: Data, point: Any, susie: Susie, annotations: np.ndarray | None) -> dict[str, Any]:
    """The same for a genome, whose large effects SuSiE places. A search would double the time."""
    log_odds = _prior_log_odds(susie.gamma_offset, annotations, point)
    loci = Loci(dataclasses.replace(susie, gamma_offset=log_odds), searches=False)
    inclusion = np.asarray(loci.solve(data.batch(), None).inclusion)[0]
    support = leads(loci.rankings, inclusion[0])[None]
    return {"inclusion_": inclusion, "support_": support, "_sets": [loci.rankings]}


def _prior_log_odds(offset: np.ndarray, annotations: np.ndarray | None, point: Any) -> np.ndarray:
    """(D,) the `offset` that was given, plus what each feature's annotations add."""
    if annotations is None:
        return offset
    log_odds = np.array(offset)
    for column, effect in zip(annotations.T, point.annotation_effects, strict=True):
        if (known := ~np.isnan(column)).any():
            log_odds[: len(column)][known] += effect * (column[known] - column[known].mean())
    return log_odds


def _roughly_whitened(batch: Batch, point: Any) -> Judged | None:
    """The problem beside the chains' background, unless its effects can be found one by one.

    That makes the noise's covariance σ²V. Here V⁻¹ is taken to shrink every column by one factor, which the
    residual's correlations give (as in GRAMMAR-Gamma: Svishcheva et al., 2012).
    """
    if point._spike_width > WIDEST_SPIKE:
        return None
    problem, residual = batch.first, point._residual.astype(float)
    noise = plain_variance(problem, point.noise_variance) if batch.data.loss.quadratic else 1.0
    squares = correlations(batch.design, problem, residual[None])[0, problem.free] ** 2
    factor = float(np.clip(problem.samples * squares.mean() / noise, 1e-3, 1))
    large = np.pad(point._large, (0, len(problem.scale) - len(point._large)))
    target = np.asarray(plain_product(batch.design, problem, large)) + residual / factor
    length = np.linalg.norm(target)
    problem = problem._replace(target=(target / length).astype(batch.design.dtype))
    # A feature's own small effect is no noise to it.
    inflation = max(1 / factor - float(point._spike_width), 1)
    return Judged(dataclasses.replace(batch, problems=take(problem, None)), noise * inflation / length**2)
