"""The debiased lasso (Zhang and Zhang, 2014; van de Geer, Bühlmann, Ritov and Dezeure, 2014).

With r the lasso's residual, and z what a column holds that the others do not, its estimate is

    b = β + zᵀr / (‖z‖² (1 − k/N)),    with the standard error σ / (‖z‖ (1 − k/N)).

σ is the size of r. The divisor allows for the k features that the lasso has fitted (Bellec and Zhang, 2022).
Where rows are many, z is the residual on all other columns and needs no divisor, and b is least squares.
Under the logistic loss all this applies to the quadratic approximation at the lasso's fit.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, stdtr
from scipy.stats import false_discovery_control

from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.placing import multiply
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.lanes import progress_span
from sparsejax.core.problem import Problem
from sparsejax.inference.noise import Rows, after_lasso, after_least_squares
from sparsejax.inference.projections import SPANNED, AllColumns, Residuals, on_neighbours
from sparsejax.losses.working import working_problem

ROWS_PER_COLUMN = 4  # From here on, projecting on all columns widens an interval by 15% at most.


class Estimates(NamedTuple):
    """For D features. One that cannot be told from the others has an infinite error."""

    coef: np.ndarray
    intercept: np.ndarray
    errors: np.ndarray
    degrees: np.ndarray  # Of the t distribution of each estimate over its error.

    @property
    def p_values(self) -> np.ndarray:
        return 2 * stdtr(self.degrees, -np.abs(self.coef) / self.errors)

    def discoveries(self, rate: float, kept: np.ndarray) -> np.ndarray:
        """A mask of the `kept` features, and of those that Benjamini and Hochberg's rule finds."""
        found = np.isin(np.arange(len(self.coef)), kept)
        if (tested := ~found & np.isfinite(self.errors)).any():
            found[tested] = false_discovery_control(self.p_values[tested]) <= rate
        return found


def debias(data: Data, target: int, coef: np.ndarray, intercept: float, groups: Any) -> Estimates:
    """From one target's lasso, in the caller's units. Rows that share a label in `groups` may be related."""
    origin, coef = np.asarray(data.origin, float), pad_to(coef.astype(float), data.design.shape[1:])
    linear = _linear(data, target, coef, intercept + coef @ origin - data.y_origin[target])
    if data.loss.quadratic:
        own, curvature = dataclasses.replace(data, y=data.y[[target]], weights=data.weights[[target]]), None
    else:
        own, curvature, _ = working_problem(data, target, linear)
    batch = own.batch()
    problem, bare = batch.first, dataclasses.replace(own, kept=own.kept[:0]).batch()
    residual = np.where(problem.root_weight > 0, problem.root_weight * (own.y[0] - linear), 0)
    features, rows = data.shape[1], Rows.of(problem, data.observations(target), groups)

    if is_tall := problem.samples >= ROWS_PER_COLUMN * np.count_nonzero(bare.first.free):
        columns = AllColumns(bare.design, bare.first)
        noise = after_least_squares(columns, residual, rows, curvature)
        blocks: Any = ((bare.first, *block) for block in columns.residuals())
    else:
        noise = after_lasso(batch.design, problem, coef != 0, residual, rows)
        blocks = _with_kept(own, problem, batch.design)

    rounding = SPANNED * np.finfo(data.design.dtype).eps * float(bare.first.target_unit)
    step, errors, degrees = np.zeros(len(coef)), np.full(len(coef), np.inf), np.ones(len(coef))
    for its_problem, block, z in blocks:
        lengths = np.linalg.norm(z, axis=1)
        block, z, lengths = (part[lengths > 0] for part in (block, z, lengths))
        units, divisor = z / lengths[:, None], lengths * its_problem.scale[block] * noise.left
        variances, degrees[block] = noise.along(units)
        step[block] = units @ residual / divisor
        errors[block] = np.maximum(np.sqrt(variances), rounding) / divisor

    if not (data.loss.quadratic or is_tall):
        # Whether the lasso's own coefficient needs the stretch too is not known, so that counts as error.
        stretch = _stretch(data, target, linear, noise.left)
        step, errors = stretch * step, np.hypot(stretch * errors, (stretch - 1) * coef)
    if data.fit_intercept:
        intercept += float(problem.root_weight @ residual - step @ (problem.mean + origin))
    return Estimates((coef + step)[:features], np.array(intercept), errors[:features], degrees[:features])


def _with_kept(
    data: Data, problem: Problem, design: Design
) -> Iterator[tuple[Problem, np.ndarray, np.ndarray]]:
    """Each column's z is free of all the kept ones but itself. So each of those has a problem of its own."""

    def residuals(problem: Problem, features: np.ndarray) -> Residuals:
        return on_neighbours(design, problem, features[problem.free[features]])

    yield from ((problem, *block) for block in residuals(problem, np.arange(data.shape[1])))
    for feature in data.kept:
        others = np.where(data.kept == feature, design.shape[1], data.kept)
        own = dataclasses.replace(data, kept=others).batch().first
        with progress_span(1, 1):
            blocks = list(residuals(own, np.array([feature])))
        yield from ((own, *block) for block in blocks)


def _stretch(data: Data, target: int, linear: np.ndarray, left: float) -> float:
    """What lengthens a step from a logistic fit.

    A step divides by the mean curvature, p (1 − p), which shrunken log-odds overstate. The true one is the
    variance of y given X, and the squared errors estimate that.
    """
    weights = np.asarray(data.weights[target], float)
    errors = np.where(weights > 0, data.y[target] - expit(linear), 0)
    return max(left * (weights @ (expit(linear) * expit(-linear))) / (weights @ errors**2), 1)


def _linear(data: Data, target: int, coef: np.ndarray, intercept: float) -> np.ndarray:
    batch, offset = data.batch(np.array([target])), data.observed.offset
    product = multiply(batch.design, coef.astype(data.design.dtype), batch.first.mean)
    linear = np.asarray(product, float) + intercept + (0 if offset is None else offset)
    return np.where(data.weights[target] > 0, linear, 0)
