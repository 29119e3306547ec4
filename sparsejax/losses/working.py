"""Least squares in place of another loss: on y itself, or near a fit on Fisher's working response."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.compiling import rehearsing
from sparsejax.core.moments import shortened
from sparsejax.data.tables import is_traced
from sparsejax.losses.rowwise import Squared

LARGEST_RESIDUAL, LEAST_CURVATURE = 1e5, 1e-20


class Working(NamedTuple):
    data: Data  # Of one target, under the squared loss. The weights have the sum that they had.
    curvature: float  # Its mean, which is one over the noise variance of that target.
    dispersion: float  # The mean squared Pearson residual: about 1, unless the classes nearly separate.


def working_problem(data: Data, target: int, linear: np.ndarray) -> Working:
    """The quadratic approximation of one target's loss, where its log-odds are `linear` (N,)."""
    weights = np.asarray(data.weights[target], float)
    linear = np.where(weights > 0, linear, 0)
    errors = np.where(weights > 0, data.y[target] - expit(linear), 0)
    # A row that is far on the wrong side keeps its pull, and one far on the right side has next to no weight.
    curvature = np.maximum(expit(linear) * expit(-linear), np.abs(errors) / LARGEST_RESIDUAL).clip(
        LEAST_CURVATURE
    )
    mean, dispersion = np.average([curvature, errors**2 / curvature], axis=1, weights=weights)
    y, weights = np.array([[linear + errors / curvature], [weights * curvature / mean]], data.design.dtype)
    squared = dataclasses.replace(data, y=y, weights=weights, y_origin=np.zeros(1), loss=Squared())
    return Working(squared, float(mean), float(dispersion))


def as_least_squares(batch: Batch) -> Batch:
    """The same problems under the squared loss, on their moments if X is long and nothing is traced."""
    data = dataclasses.replace(batch.data, loss=Squared())
    if not (data.full or is_traced(batch.problems) or rehearsing()):
        masks = np.atleast_2d(batch.row_weights) if np.ndim(batch.row_weights) else None
        short, masks = shortened(data, masks)
        if short is not data:
            own = short.batch(batch.targets, 1 if masks is None else masks)
            # A fold that was cut down to some columns no longer knows its row weights.
            if np.allclose(own.problems.samples, batch.problems.samples, rtol=1e-3):
                return own
    return dataclasses.replace(batch, data=data)
