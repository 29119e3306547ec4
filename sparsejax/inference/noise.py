"""The variance of zᵀr in the debiased lasso, where r is a fit's residual and z a vector of unit length.

The usual variance takes the rows' errors to be alike and independent. But the rows that z weighs most may
have the largest errors, or related ones. The sandwich (White, 1980) measures that, and is believed as far as
it exceeds chance. If z rests on few rows, zᵀr also has the errors' own tails. Where those are heavy, it gets
the degrees of freedom of so few rows.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from sparsejax.core.designs.base import Design
from sparsejax.core.problem import Problem
from sparsejax.engines.posterior.stepwise import columns_of
from sparsejax.inference.projections import SPANNED, AllColumns
from sparsejax.inference.robust import ALLOWANCE

HEAVY_TAILS = 2.0  # An excess kurtosis. From here on, a sum over m rows gets only m degrees of freedom.
FITTED_EXACTLY = 1e-4  # A leverage this near to 1 leaves a residual that says nothing of the error.


class Rows(NamedTuple):
    repeats: np.ndarray  # (N,) how many observations each stands for.
    counted: np.ndarray  # (N,) whether it has any weight.
    groups: Any  # (N, G) sparse indicators of the rows that may be related, or None.

    @classmethod
    def of(cls, problem: Problem, repeats: np.ndarray, labels: Any) -> "Rows":
        counted = np.asarray(problem.root_weight) > 0
        if labels is None:
            return cls(repeats, counted, None)
        rows = np.flatnonzero(counted)
        places = rows, pd.factorize(np.ravel(labels)[rows])[0]
        shape = len(counted), places[1].max() + 1
        return cls(repeats, counted, scipy.sparse.csc_array((np.ones(len(rows)), places), shape))


class Noise(NamedTuple):
    """What a fit leaves, in the weighted rows of the plain problem."""

    rows: Rows
    variance: float  # The usual one.
    errors: np.ndarray  # (N,) each row's, over the root of that.
    degrees: float
    left: float = 1.0  # The divisor of a lasso's step, 1 − k/N.
    holds_effects: bool = False  # Whether the errors hold what a lasso has shrunk off the effects.

    def along(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each z (B, N), the variance of zᵀr and its degrees of freedom."""
        (repeats, counted, groups), errors, shares = self.rows, self.errors, units**2
        if self.holds_effects:
            errors = errors - (units @ errors)[:, None] * units
            errors /= np.sqrt((1 - shares / repeats).clip(FITTED_EXACTLY))
        if groups is None:
            sandwich, concentration = (units * errors) ** 2 @ (1 / repeats), shares**2 @ (1 / repeats)
            squares = self.errors**2 / repeats
            second, fourth = (np.average(squares**power, weights=repeats * counted) for power in (1, 2))
            heaviness = np.clip((fourth / (second**2 or 1) - 3) / HEAVY_TAILS, 0, 1)
            chance = np.sqrt(2 * (concentration - 1 / (repeats @ counted)).clip(0))
        else:  # The caller has said that the usual variance is not to be expected.
            sandwich, concentration = (np.sum((x @ groups) ** 2, axis=1) for x in (units * errors, shares))
            heaviness, chance = 1, 0
        degrees = 1 / (1 / self.degrees + heaviness * concentration).clip(1e-12)
        return self.variance * np.maximum(sandwich - ALLOWANCE * chance, 1), degrees


def after_least_squares(
    columns: AllColumns, residual: np.ndarray, rows: Rows, curvature: float | None
) -> Noise:
    """The `residual` may be any fit's. A likelihood's variance follows from its `curvature`."""
    problem, leverage, fitted = columns.problem, np.zeros(len(residual)), np.zeros(len(residual))
    for basis in itertools.chain([np.asarray(problem.basis)], columns.basis()):
        leverage += np.sum(basis**2, axis=0)
        fitted += (basis @ residual) @ basis
    samples, degrees = float(problem.samples), max(problem.degrees - columns.whitener.shape[1], 1)
    residual = residual - fitted
    variance = float(residual @ residual) / degrees if curvature is None else 1 / (curvature * samples)
    if rows.groups is None:
        errors = residual / np.sqrt((1 - leverage / rows.repeats).clip(FITTED_EXACTLY))
    else:
        basis = np.vstack([problem.basis, *columns.basis()])
        errors = np.sqrt(degrees / samples) * _without_own_group(residual, basis, rows.groups)
    return Noise(rows, variance, errors / np.sqrt(variance or 1), degrees if curvature is None else np.inf)


def after_lasso(
    design: Design, problem: Problem, support: np.ndarray, residual: np.ndarray, rows: Rows
) -> Noise:
    """k/N is the mean leverage of the lasso's columns. A row counts as it typically does in z: by weight."""
    columns = np.vstack([problem.basis, columns_of(design, problem, np.flatnonzero(support & problem.free))])
    _, values, basis = np.linalg.svd(columns, full_matrices=False)
    basis = basis[values**2 > SPANNED * np.finfo(design.dtype).eps]
    shares, samples = np.asarray(problem.root_weight) ** 2 / rows.repeats, float(problem.samples)
    left, variance = max(1 - shares @ np.sum(basis**2, axis=0), 1 / samples), shares @ residual**2
    errors = residual if rows.groups is None else left * _without_own_group(residual, basis, rows.groups)
    return Noise(rows, variance, errors / np.sqrt(variance or 1), left * samples, left, True)


def _without_own_group(residual: np.ndarray, basis: np.ndarray, groups: Any) -> np.ndarray:
    """Each row's residual from a fit on the `basis` (k, N) that has not seen its group.

    A fit can absorb what a group's errors share with far fewer columns than there are rows.
    """
    errors, sizes = residual.copy(), np.diff(groups.indptr)
    for size in np.unique(sizes):
        members = groups.indices[groups.indptr[:-1][sizes == size, None] + np.arange(size)]
        directions, values, _ = np.linalg.svd(basis.T[members], full_matrices=False)
        growth = np.where(1 - values**2 > FITTED_EXACTLY, values**2, 0) / (1 - values**2).clip(FITTED_EXACTLY)
        parts = growth * np.einsum("gnk,gn->gk", directions, residual[members])
        errors[members] += np.einsum("gnk,gk->gn", directions, parts)
    return errors
