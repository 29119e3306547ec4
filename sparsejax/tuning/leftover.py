"""Whether a fit has left signal that least squares on all columns would find.

Where columns nearly cancel, a held-out loss rises as noise is fitted, and falls only far along the grid.
"""

from typing import Any

import numpy as np
from jax import Array
from scipy.special import betaincc

from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import divide, norm
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem, weigh
from sparsejax.engines.posterior.masking import SubsetSearch, is_tall

LEVEL = 0.05  # A false alarm costs only one more stage.


def leaves_signal(data: Data, target: int, point: Any, search: SubsetSearch) -> bool:
    """By the F test of its residual, or of the gradient of another loss. X must be tall."""
    if data.shape[1] >= data.shape[0]:
        return False
    batch = data.batch(np.array([target]))
    design, problem = batch.design, batch.first
    if not is_tall(design, problem) or (overlaps := search.overlaps(design, problem)) is None:
        return False
    assert overlaps.whitener is not None
    intercept = (
        point.intercept - data.y_origin[target] + point.coef @ np.asarray(data.origin, float)[: data.shape[1]]
    )
    fit = (np.asarray(part, design.dtype) for part in (pad_to(point.coef, design.shape[1:]), intercept))
    products = np.asarray(_products(design, problem, data.loss.of_target(target), data.outcome(target), *fit))
    share, rank = np.sum((products @ overlaps.whitener.T) ** 2, axis=-1).max(), len(overlaps.whitener)
    return bool(rank and betaincc(rank / 2, (problem.degrees - rank) / 2, min(share, 1)) < LEVEL)


@kernel()
def _products(
    design: Design, problem: Problem, loss: Loss, outcome: Outcome, coef: Array, intercept: Array
) -> Array:
    """(*outputs, D) each column's correlation with the gradient of the loss."""
    linear = design.multiply(coef, problem.mean) + intercept[..., None]
    linear += 0 if outcome.offset is None else outcome.offset
    gradient = loss.gradient(loss.bind(outcome, problem.root_weight**2), linear)
    residual = problem.project(weigh(problem.root_weight, gradient))
    return problem.correlate(design, divide(residual, norm(residual)[..., None]))
