"""What is computed on a path's supports: refits with no penalty, and degrees of freedom.

Their sizes depend on the path, so unlike the path functions these need concrete arrays.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.lanes import over_problems
from sparsejax.core.linalg import epsilon, factorize, inner, matmul
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, finish
from sparsejax.engines.convex import support as engine
from sparsejax.losses.measured import datafit_of

FLAT = 1e-5  # Of the curvature that a likelihood has before its kept columns are fitted.


def refit(batch: Batch, support: np.ndarray, start: Any = None) -> Path:
    """The fit on each `support` (P, L, D), from coefficients `start` or from 0, as a solver would give it."""
    if batch.data.loss.has_kink:
        raise ValueError(
            "relax and StabilitySelection refit by Newton's method, which the quantile loss does not allow. "
            "Drop them, or fit the selected columns again with alpha=0."
        )
    support = penalized(batch, support)
    members = _indices(support.any(axis=1))
    own = np.take_along_axis(pad_to(support, (support.shape[-1] + 1,)), members[:, None], axis=-1)
    if start is None:
        start = np.zeros((*support.shape[:2], *batch.data.outputs, support.shape[-1]), batch.design.dtype)
    by_problem = batch.targets, members, own, start
    return _refit(batch.design, batch.problems, batch.data.loss, batch.outcome, by_problem)


def penalized(batch: Batch, support: Any) -> np.ndarray:
    """The supports (P, L, D) without the kept columns, and as wide as the design."""
    free = np.asarray(batch.problems.scale) > 0
    return pad_to(np.asarray(support), batch.design.shape[1:]) & free[:, None]


def ranks_and_traces(batch: Batch, support: np.ndarray, ridge: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """(2, P, L) each support's rank, and the trace of its hat matrix under α times the `ridge` (P, D)."""
    members = _indices(support)
    counts = [  # A point at a time, so that Ctrl-C is heard.
        wait(_rank_and_trace(batch.design, batch.problems, members[:, point], ridge, alphas[:, point]))
        for point in range(alphas.shape[1])
    ]
    return np.moveaxis(np.array(counts), 0, -1)


def unbounded_columns(batch: Batch) -> np.ndarray:
    """(P, D) the kept columns along which a likelihood rises for ever, so that it ends up flat in them."""
    found = np.zeros((len(batch.targets), batch.data.shape[1]), bool)
    problems = jax.device_get(batch.problems)
    for row, (first, last) in enumerate(
        np.asarray(_kept_hessians(batch.problems, batch.targets, batch.data.loss, batch.outcome), float)
    ):
        values, vectors = np.linalg.eigh(first)
        informative = values > 1e-4 * values[-1]
        whitener = vectors[:, informative] / np.sqrt(values[informative])
        ratios, directions = np.linalg.eigh(whitener.T @ last @ whitener)
        flat = (whitener @ directions[:, ratios < FLAT]).T.reshape(-1, problems.mixing.shape[-1])
        effects = np.abs(flat @ problems.mixing[row])[:, 1:] * problems.spread[row, batch.data.kept]
        found[row, batch.data.kept] = (effects > 0.02 * effects.max(initial=0)).any(axis=0)
    return found


def _indices(mask: Any) -> np.ndarray:
    """Where `mask` (..., D) is true, padded with D to one of a few lengths so that few programs compile."""
    size = round_up(mask.sum(axis=-1).max(initial=32), 1)
    index = np.argsort(~mask, axis=-1, kind="stable")[..., :size]
    return np.where(np.take_along_axis(mask, index, axis=-1), index, mask.shape[-1])


@kernel()
def _refit(design: Design, problems: Problem, loss: Loss, outcome: Outcome, own: tuple[Array, ...]) -> Path:
    def one(problem: Problem, y: Any, target: Array, members: Array, support: Array, start: Array) -> Path:
        datafit, problem = datafit_of(loss.of_target(target), problem, outcome._replace(y=y))
        start = problem.standardize(start)
        coef, intercepts, status = engine.refit(design, problem, datafit, members, support, start)
        return Path(**finish(datafit.with_intercepts(problem, intercepts), coef, status, None))

    return over_problems(one)(problems, outcome.y, *own)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _rank_and_trace(
    design: Design, problem: Problem, members: Array, ridge: Array, alpha: Array
) -> tuple[Array, Array]:
    columns = problem.padded_columns(design, members)
    values, vectors = factorize(jnp.linalg.eigh, inner(columns, columns))
    spanned = values > 30 * epsilon(values) * values[-1]
    # With G = F Fᵀ and Λ the ridge terms, the trace is Σ e / (1 + e) over the eigenvalues of Fᵀ Λ⁻¹ F.
    penalty = alpha * ridge[members]
    factor = vectors * jnp.sqrt(jnp.where(spanned, values, 0)) / jnp.sqrt(jnp.maximum(penalty, 1e-6))[:, None]
    ratios = jnp.maximum(jnp.linalg.eigvalsh(matmul(factor.T, factor)), 0)
    return spanned.sum(), jnp.where(penalty.any(), jnp.sum(ratios / (1 + ratios)), spanned.sum())


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None, Outcome(0)))
def _kept_hessians(problem: Problem, target: Array, loss: Loss, outcome: Outcome) -> Array:
    """In the unpenalised coefficients: before they are fitted, and after."""
    datafit, problem = datafit_of(loss.of_target(target), problem, outcome)
    intercepts = jnp.stack([datafit.first_intercepts(problem), datafit.null(problem)[0]])
    return jax.vmap(datafit.intercept_hessian, (None, 0))(problem, datafit.linear(problem, 0.0, intercepts))
